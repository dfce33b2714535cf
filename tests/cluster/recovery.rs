//! A spout, a middle bolt and a last bolt in three workers, with a relay on each link. Messages never
//! time out, so only the network's word can make the spout replay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microburst::prelude::*;
use microburst::transport::{self, IContext, Role, TcpContext};
use microburst::{Cluster, Problem, Running};

use crate::relay::Relay;
use crate::server::comes_true;
use crate::support::*;

const MESSAGES: u64 = 20;

struct Chain {
    addresses: Vec<String>,
    relays: BTreeMap<(usize, usize), Relay>,
    /// Until this is set, the last bolt swallows its tuples.
    is_acking: Arc<AtomicBool>,
    swallowed: Log<DetachedReceipt>,
    tune: fn(Cluster) -> Cluster,
}

impl Chain {
    fn new(tune: fn(Cluster) -> Cluster) -> Self {
        let addresses = free_addresses(5);
        let links = (0..3).flat_map(|from| (0..3).map(move |to| (from, to)));
        let relays = links.map(|(from, to)| ((from, to), Relay::to(&addresses[to]))).collect();
        Self { addresses, relays, is_acking: Arc::default(), swallowed: Log::default(), tune }
    }

    /// Starts `worker` at the address of number `home`. Those from 3 up are spare.
    fn start(&self, worker: usize, home: usize, middle_tasks: usize) -> Running {
        let (mut topology, source, _) = scripted(0..MESSAGES, 1, Style::Replaying);
        let middle = witness(&mut topology, "middle", middle_tasks, &Log::default());
        let middle = middle.shuffle_grouping(&source).output();
        let (is_acking, swallowed) = (Arc::clone(&self.is_acking), self.swallowed.clone());
        let last = move |_, receipt: Receipt, _: &mut Emitter<u64>| match is_acking
            .load(Ordering::SeqCst)
        {
            true => receipt.ack(),
            false => swallowed.push(receipt.detach()),
        };
        full_bolt(&mut topology, "last", last).shuffle_grouping(&middle);

        let address = |to| match to == worker {
            true => &self.addresses[home],
            false => &self.relays[&(worker, to)].address,
        };
        let cluster = Cluster::new(worker, (0..3).map(address)).peer_timeout(PATIENCE);
        let config = Config::default().executors(1).pin(false).message_timeout(None);
        let config = config.place_on_workers("source", [0]).place_on_workers("middle", [1]);
        let config = config.place_on_workers("last", [2]).cluster((self.tune)(cluster));
        topology.build().unwrap().start(config).unwrap()
    }

    /// Returns once every message is pending in the last bolt, which will ack the next ones.
    fn start_all(&self) -> [Running; 3] {
        let workers = [0, 1, 2].map(|worker| self.start(worker, worker, 1));
        self.swallowed.wait_for(MESSAGES as usize);
        self.is_acking.store(true, Ordering::SeqCst);
        assert!(comes_true(|| workers.iter().all(|worker| worker.is_ready())));
        workers
    }

    fn lead(&self, worker: usize, home: usize) {
        (0..3).for_each(|from| self.relays[&(from, worker)].lead_to(&self.addresses[home]));
    }

    /// Ends a worker that has no way to say so.
    fn kill(&self, worker: usize, running: Running) {
        let links = self.relays.iter().filter(|((from, to), _)| [*from, *to].contains(&worker));
        links.for_each(|(_, relay)| relay.cut());
        drop(running);
        (0..3).for_each(|other| self.lead(other, other));
    }
}

fn all_have_failed(spout: &Running) -> bool {
    comes_true(|| spout.metrics().of("source").failed == MESSAGES)
}

fn assert_complete(workers: impl IntoIterator<Item = Running>) {
    let acked = |worker: Running| worker.wait().unwrap().metrics.of("source").acked;
    assert_eq!(workers.into_iter().map(acked).sum::<u64>(), MESSAGES);
}

#[test]
fn a_break_of_any_one_link_fails_the_trees_at_once_and_they_replay_when_it_is_mended() {
    for (from, to) in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)] {
        let chain = Chain::new(|it| it);
        let workers = chain.start_all();
        chain.relays[&(from, to)].cut();
        assert!(all_have_failed(&workers[0]), "from {from} to {to}");
        assert!(comes_true(|| !workers[from].is_ready() && !workers[to].is_ready()));
        assert_eq!(workers[0].metrics().of("source").emitted, MESSAGES);
        chain.lead(to, to);
        assert_complete(workers);
    }
}

#[test]
fn a_restart_is_replayed_and_is_a_problem_unless_it_is_allowed() {
    for victim in 0..3 {
        let chain = Chain::new(Cluster::allow_restarts);
        let mut workers = Vec::from(chain.start_all());
        chain.kill(victim, workers.remove(victim));
        assert!(victim == 0 || all_have_failed(&workers[0]));
        workers.push(chain.start(victim, victim, 1));
        assert_complete(workers);
    }

    let chain = Chain::new(|it| it);
    let [spout, middle, _last] = chain.start_all();
    chain.kill(1, middle);
    let _middle = chain.start(1, 1, 1);
    let error = spout.wait().unwrap_err();
    assert!(error.to_string().contains("it restarted, and lost what its tasks held"), "{error}");
    assert_eq!(error.report().unwrap().metrics.of("source").acked, MESSAGES);
}

#[test]
fn a_replacement_that_differs_is_refused_and_the_others_wait_for_a_right_one() {
    let mut chain = Chain::new(Cluster::allow_restarts);
    let [spout, middle, last] = chain.start_all();
    chain.kill(1, middle);

    let error = chain.start(1, 1, 2).wait().unwrap_err().to_string();
    assert!(error.contains(r#""tasks of middle" differs"#), "{error}");
    chain.tune = |it| it.credit_bytes(7);
    let error = chain.start(1, 1, 1).wait().unwrap_err().to_string();
    assert!(error.contains("its credit_bytes differs: 1048576 there, 7 here"), "{error}");

    chain.tune = Cluster::allow_restarts;
    assert_complete([spout, chain.start(1, 1, 1), last]);
}

#[test]
fn of_two_claims_to_an_index_only_the_one_at_its_address_is_heard() {
    let mut chain = Chain::new(Cluster::allow_restarts);
    let [spout, deposed, last] = chain.start_all();
    chain.lead(1, 3);
    let successor = chain.start(1, 3, 1);
    assert_complete([spout, successor, last]);
    assert_eq!(deposed.metrics().of("middle").executed, MESSAGES);

    chain = Chain::new(|it| it);
    let workers = [1, 2].map(|worker| chain.start(worker, worker, 1));
    let spout = chain.start(0, 0, 1);
    chain.swallowed.wait_for(MESSAGES as usize);
    chain.tune = |it| it.peer_timeout(SECOND);
    let error = chain.start(0, 4, 1).wait().unwrap_err();
    assert!(error.to_string().contains("it does not call back"), "{error}");
    assert_eq!(error.report().unwrap().metrics.of("source").emitted, 0);

    // The rival's last word was that it had aborted.
    chain.is_acking.store(true, Ordering::SeqCst);
    chain.relays[&(0, 1)].cut();
    chain.lead(1, 1);
    assert_complete(workers.into_iter().chain([spout]));
}

#[test]
fn one_worker_can_drain_them_all() {
    let addresses = free_addresses(2);
    let [first, second] = [0, 1].map(|worker| {
        let (mut topology, source, _) = scripted(0..MESSAGES, 2, Style::StayingOpen);
        witness(&mut topology, "bolt", 2, &Log::default()).shuffle_grouping(&source);
        let config = Config::default().cluster(Cluster::new(worker, &addresses).drain_together());
        topology.build().unwrap().start(config).unwrap()
    });
    second.stop(PATIENCE).unwrap();
    first.wait().unwrap();
}

#[test]
fn the_markers_of_a_cut_are_not_taken_from_the_wire() {
    let address = free_addresses(1).remove(0);
    let (mut topology, source, _) = numbers(0);
    witness(&mut topology, "bolt", 1, &Log::default()).shuffle_grouping(&source);
    let topology = topology.build().unwrap();
    let handshake = topology.handshake().with_role(Role::Guest);
    let cluster = Cluster::new(0, [&address]).admit_guests();
    let running = topology.start(Config::default().cluster(cluster)).unwrap();

    let (host, port) = address.rsplit_once(':').unwrap();
    let mut context = TcpContext::new(transport::Config::default()).unwrap();
    let mut guest = context.connect(&handshake, host, port.parse().unwrap()).unwrap();
    // A flush, which may travel, and then the two markers.
    for kind in [5, 8, 9] {
        let mut data = [0; 32];
        (data[0], data[1], data[16], data[28]) = (1, 1, kind, 16);
        guest.send(2, &data).unwrap();
    }
    assert!(guest.close(PATIENCE).is_clean());
    let error = running.stop(PATIENCE).unwrap_err();
    assert!(matches!(
        error.report().unwrap().problems[..],
        [Problem::Discarded { messages: 2, .. }]
    ));
}
