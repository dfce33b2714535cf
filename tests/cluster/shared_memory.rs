//! Two workers on one host, which may talk through shared memory.

use microburst::prelude::*;
use microburst::transport::{Medium, Obstacle, SharedMemory};
use microburst::{Cluster, Running};

use crate::server::comes_true;
use crate::support::*;

/// From nothing, past the size from which a message is a loan, to more than the whole loan area.
const LENGTHS: [usize; 8] = [0, 1, 37, 20_000, 32 << 10, 300_000, 2 << 20, 9 << 20];

fn tuples() -> impl Iterator<Item = String> {
    let lengths = LENGTHS.into_iter().chain((0..2000).map(|n| n % 100)).chain(LENGTHS);
    lengths.zip(('a'..='z').cycle()).map(|(len, letter)| letter.to_string().repeat(len))
}

fn start(settings: [SharedMemory; 2], seen: &Log<(usize, String)>) -> [Running; 2] {
    let addresses = free_addresses(2);
    [0, 1].map(|worker| {
        let (mut topology, source, _) = scripted(tuples(), 1, Style::StayingOpen);
        witness(&mut topology, "remote", 1, seen).shuffle_grouping(&source);
        let cluster = Cluster::new(worker, &addresses).shared_memory(settings[worker]);
        let config =
            Config::default().place_on_workers("source", [0]).place_on_workers("remote", [1]);
        let config = config.cluster(cluster.credit_bytes(10_000).drain_together());
        topology.build().unwrap().start(config).unwrap()
    })
}

fn medium(worker: &Running) -> Option<Medium> {
    Some(worker.metrics().peers.first()?.1.peers.first()?.medium)
}

#[test]
fn tuples_of_any_size_their_acks_and_credits_go_the_way_that_the_metrics_say() {
    use SharedMemory::{Off, Required, WhenPossible};
    for (settings, media) in [
        ([Required, WhenPossible], [Medium::SharedMemory; 2]),
        ([WhenPossible, Off], [Medium::Tcp(Obstacle::PeerOff), Medium::Tcp(Obstacle::Off)]),
    ] {
        let seen = Log::default();
        let workers = start(settings, &seen);
        seen.wait_for(tuples().count());
        assert!(comes_true(|| workers.iter().all(|worker| medium(worker).is_some())));
        assert_eq!(workers.each_ref().map(medium), media.map(Some));

        let [sender, receiver] = workers;
        let counts = sender.stop(PATIENCE).unwrap().metrics.of("source");
        receiver.wait().unwrap();
        assert_eq!((counts.acked, counts.failed), (tuples().count() as u64, 0));
        assert!(seen.take().into_iter().map(|(_, text)| text).eq(tuples()));
    }
}

#[test]
fn where_it_is_required_and_cannot_be_had_the_run_ends_with_the_reason() {
    let workers = start([SharedMemory::Required, SharedMemory::Off], &Log::default());
    let error = crate::first_error(workers);
    assert!(
        error.contains("shared memory is required, but") && !error.contains("unreachable"),
        "{error}"
    );
}
