//! The agent that an executor steps to move frames between rings and the transport.

mod receiving;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microburst_transport::{Batch, IConnection, IContext, PeerId};

use super::message::{Phase, Sender};
use super::peer::{Downlink, Local, Peer, Uplink};
use super::recovery::{Generation, Recovery};
use super::terms::Terms;
use super::traffic;
use super::wire::Wire;
use crate::engine::base::TaskId;
use crate::engine::flow::{Inlet, LinkId, Outbox};
use crate::engine::plan::{Cluster, Problem, StartError};
use crate::engine::run::{Mode, RunState};

/// How long the last word to a peer may take, in good order and after an abort.
const FAREWELL: Duration = Duration::from_secs(2);
const HASTY_FAREWELL: Duration = Duration::from_millis(50);
/// How far the connections' counters in a snapshot may lag.
const STATS_INTERVAL: Duration = Duration::from_millis(100);

/// The network's ends of the worker's rings.
pub(crate) struct NetworkWiring {
    /// Its links to the local tasks.
    pub(crate) outbox: Outbox,
    /// The rings of each remote task.
    pub(crate) outgoing: BTreeMap<TaskId, Vec<Inlet>>,
    /// By worker, the local tasks that it sends to.
    pub(crate) fed_by_worker: Vec<Vec<TaskId>>,
    pub(crate) fed_by_guests: Vec<TaskId>,
}

pub(crate) struct Network {
    run: Arc<RunState>,
    local: Local,
    cluster: Cluster,
    context: Box<dyn IContext>,
    server: Box<dyn IConnection>,
    batch: Batch,
    outbox: Outbox,
    peers: BTreeMap<usize, Peer>,
    /// The connections to us that are up, other than guests'.
    members: BTreeSet<PeerId>,
    /// Something has happened that may have made or broken a contact.
    review_due: bool,
    recovery: Recovery<LinkId>,
    stats_due: Option<Instant>,
    guests: Guests,
    /// The number of messages that could not be used, and why the last one could not.
    discarded: (u64, &'static str),
}

#[derive(Default)]
struct Guests {
    /// Emptied when the run drains, which lets the bolts end.
    links: BTreeMap<TaskId, LinkId>,
    connected: BTreeSet<PeerId>,
    /// Connections that have ended, whose last messages may not have been received yet.
    departed: Vec<PeerId>,
}

impl Network {
    pub(crate) fn start(
        run: &Arc<RunState>,
        cluster: &Cluster,
        mut context: Box<dyn IContext>,
        wiring: NetworkWiring,
    ) -> Result<Self, StartError> {
        let NetworkWiring { mut outbox, mut outgoing, fed_by_worker, fed_by_guests } = wiring;
        let mut feed = |task: TaskId| {
            let link = outbox.link_to(task).expect("every task that the network feeds is wired");
            outbox.add_writer(link);
            link
        };
        let handshake = traffic::handshake(&run.graph);
        let server = context.bind(&handshake, cluster.endpoint(cluster.worker)?.1)?;
        let sender = Sender { worker: cluster.worker as u16, incarnation: run.next_seed() as u32 };

        let mut peers = BTreeMap::new();
        let mut reach = BTreeMap::<TaskId, BTreeSet<usize>>::new();
        for (worker, fed) in
            fed_by_worker.into_iter().enumerate().filter(|(it, _)| *it != cluster.worker)
        {
            let (host, port) = cluster.endpoint(worker)?;
            let wire = Wire::new(context.connect(&handshake, host, port)?, sender);
            // A worker sends a spout acks, and so feeds those whose trees can reach it.
            for &spout in fed.iter().filter(|&&task| run.graph.component_of(task).is_spout) {
                reach.entry(spout).or_default().extend([cluster.worker, worker]);
            }
            let theirs =
                outgoing.iter_mut().filter(|(task, _)| run.placement.worker_of(**task) == worker);
            let uplinks = theirs.map(|(&task, inlets)| {
                (task, Uplink { inlets: std::mem::take(inlets), flow: Default::default() })
            });
            let downlinks = fed
                .into_iter()
                .map(|task| (task, Downlink { link: feed(task), flow: Default::default() }));
            let name = (worker, cluster.addresses[worker].as_str());
            let peer =
                Peer::new(name, wire, uplinks.collect(), downlinks.collect(), run.clock.now());
            peers.insert(worker, peer);
        }
        let links = fed_by_guests.into_iter().map(|task| (task, feed(task))).collect();
        let spouts =
            reach.into_iter().filter_map(|(task, reach)| Some((outbox.link_to(task)?, reach)));
        let spouts: Vec<_> = spouts.collect();
        let mark = |link, kind| outbox.push_marker(link, kind);
        let recovery = Recovery::new(cluster.addresses.len(), spouts, mark);
        outbox.publish();
        run.set_connected(peers.is_empty());

        let local = Local {
            sender,
            terms: Terms::new(run, cluster),
            window: cluster.credit_bytes,
            phase: Phase::Running,
            asks_to_drain: false,
            allows_restarts: cluster.allow_restarts,
            view: Vec::new(),
        };
        Ok(Self {
            run: Arc::clone(run),
            local,
            cluster: cluster.clone(),
            context,
            server,
            batch: Batch::new(),
            outbox,
            peers,
            members: BTreeSet::new(),
            review_due: false,
            recovery,
            stats_due: None,
            guests: Guests { links, ..Guests::default() },
            discarded: (0, ""),
        })
    }

    /// Sends first, since a task has just produced; then receives, for the tasks' next turns.
    pub(crate) fn step(&mut self, now: Instant, mode: Mode) -> bool {
        let mut worked = self.outbox.drain_spills();
        self.local.asks_to_drain = mode == Mode::Draining && self.cluster.drain_together;
        for peer in self.peers.values_mut() {
            worked |= peer.send(&self.local, &self.outbox, &self.run);
        }
        worked |= self.drive(Duration::ZERO);
        let received = self.receive();
        for peer in self.peers.values_mut() {
            self.review_due |= peer.watch(now, self.cluster.peer_timeout, &self.run);
        }
        if std::mem::take(&mut self.review_due) {
            self.review_contacts(now);
            worked = true;
        }

        if mode == Mode::Draining && received == Some(0) {
            let links = std::mem::take(&mut self.guests.links);
            links.into_values().for_each(|link| self.outbox.remove_writer(link));
        }
        let is_running = self.local.phase == Phase::Running;
        if is_running
            && self.run.all_tasks_closed()
            && self.peers.values().all(Peer::has_sent_everything)
        {
            self.report_discarded();
            (self.local.phase, worked) = (Phase::Done, true);
        }
        worked |= self.outbox.publish() | received.is_some_and(|messages| messages > 0);
        match self.stats_due {
            Some(due) if due <= now => self.record_stats(),
            None if worked => self.stats_due = Some(now + STATS_INTERVAL),
            _ => {}
        }
        worked
    }

    #[cold]
    fn record_stats(&mut self) {
        self.stats_due = None;
        for (&worker, peer) in &self.peers {
            self.run.record_peer(worker, peer.wire.stats());
        }
    }

    /// Brings our view up to date, and the spouts and the peers with it.
    #[cold]
    fn review_contacts(&mut self, now: Instant) {
        let own = self.cluster.worker;
        let mut view = vec![Generation::default(); self.cluster.addresses.len()];
        let mut mark = |link, kind| self.outbox.push_marker(link, kind);
        for (&worker, peer) in &mut self.peers {
            if peer.contact.take_redial() {
                let connection = self.cluster.endpoint(worker).and_then(|(host, port)| {
                    Ok(self.context.connect(&traffic::handshake(&self.run.graph), host, port)?)
                });
                match connection {
                    Ok(connection) => peer.redial(connection),
                    Err(error) => self.run.abort(transport_failed(error)),
                }
            }
            peer.note_contact(now);
            view[worker] = peer.contact.generation();
            // What it said before we lost touch no longer holds, and it will say what does.
            let was_in_touch =
                self.recovery.view(own).get(worker).is_some_and(|it| it.is_in_touch());
            if was_in_touch && !view[worker].is_in_touch() {
                self.recovery.update(worker, Vec::new(), &mut mark);
            }
        }
        if view != self.recovery.view(own) {
            self.local.view = view.iter().map(|generation| generation.0.to_le_bytes()).collect();
            self.peers.values_mut().for_each(|peer| peer.view_due = true);
            self.run.set_connected(self.peers.keys().all(|&worker| view[worker].is_in_touch()));
            self.recovery.update(own, view, mark);
        }
        self.record_stats();
    }

    fn drive(&mut self, timeout: Duration) -> bool {
        self.context.drive(timeout).unwrap_or_else(|error| {
            self.run.abort(transport_failed(error));
            true
        })
    }

    /// Sleeps until the transport has news or the executor's bell rings.
    pub(crate) fn sleep(&mut self, timeout: Duration) {
        self.drive(timeout);
    }

    fn report_discarded(&mut self) {
        if let (messages @ 1.., cause) = std::mem::take(&mut self.discarded) {
            self.run.report(Problem::Discarded { messages, cause: cause.into() });
        }
    }

    pub(crate) fn timer(&self) -> Option<Instant> {
        let deadlines = self.peers.values().filter_map(|it| it.deadline(self.cluster.peer_timeout));
        deadlines.chain(self.stats_due).min()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.local.phase == Phase::Done && self.peers.values().all(Peer::has_passed_barrier)
    }

    /// Says a last word to every peer. Before the barrier, that word is that we have aborted.
    pub(crate) fn close(mut self) {
        let timeout = if self.is_finished() { FAREWELL } else { HASTY_FAREWELL };
        if !self.is_finished() {
            self.local.phase = Phase::Aborted;
        }
        self.report_discarded();
        let deadline = self.run.clock.now() + timeout;
        for peer in self.peers.into_values() {
            peer.close(
                &self.local,
                deadline.saturating_duration_since(self.run.clock.now()),
                &self.run,
            );
        }
        // Whatever arrives now is from a guest that came too late, and that sees the connection end.
        drop(self.server.close(Duration::ZERO));
        self.context.term();
    }
}

fn transport_failed(error: impl Display) -> Problem {
    Problem::Engine(format!("the transport failed: {error}"))
}
