//! The agent that an executor steps to move frames between rings and the transport.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Cluster;
use super::message::{Message, Phase, Sender};
use super::peer::{Downlink, Local, Peer, Uplink};
use crate::flow::{Inlet, Kind, LinkId, Outbox};
use crate::runtime::{Mode, RunState};
use crate::transport::{Batch, Event, IConnection, IContext, MessageRef, PeerId, Reason, Role};
use crate::tuple::{Key, KeyHasher};
use crate::{Problem, StartError, TaskId, traffic};

/// How long the last word to a peer may take, in good order and after an abort.
const FAREWELL: Duration = Duration::from_secs(2);
const HASTY_FAREWELL: Duration = Duration::from_millis(50);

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
    peer_timeout: Duration,
    context: Box<dyn IContext>,
    server: Box<dyn IConnection>,
    batch: Batch,
    outbox: Outbox,
    peers: BTreeMap<usize, Peer>,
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
        for (worker, fed) in
            fed_by_worker.into_iter().enumerate().filter(|(it, _)| *it != cluster.worker)
        {
            let (host, port) = cluster.endpoint(worker)?;
            let connection = context.connect(&handshake, host, port)?;
            let theirs =
                outgoing.iter_mut().filter(|(task, _)| run.placement.worker_of(**task) == worker);
            let uplinks = theirs.map(|(&task, inlets)| {
                (task, Uplink { inlets: std::mem::take(inlets), flow: Default::default() })
            });
            let downlinks = fed
                .into_iter()
                .map(|task| (task, Downlink { link: feed(task), flow: Default::default() }));
            let name = (worker, cluster.addresses[worker].as_str());
            let peer = Peer::new(
                name,
                connection,
                sender,
                uplinks.collect(),
                downlinks.collect(),
                run.clock.now(),
            );
            peers.insert(worker, peer);
        }
        let links = fed_by_guests.into_iter().map(|task| (task, feed(task))).collect();

        let mut hasher = KeyHasher::default();
        run.placement.hash(&mut hasher);
        [cluster.addresses.len() as u64, run.config.acks.into(), cluster.credit_bytes]
            .hash_key(&mut hasher);
        let (placement, window) = (hasher.finish(), cluster.credit_bytes);
        Ok(Self {
            run: Arc::clone(run),
            local: Local { sender, placement, window, phase: Phase::Running },
            peer_timeout: cluster.peer_timeout,
            context,
            server,
            batch: Batch::new(),
            outbox,
            peers,
            guests: Guests { links, ..Guests::default() },
            discarded: (0, ""),
        })
    }

    /// Sends first, since a task has just produced; then receives, for the tasks' next turns.
    pub(crate) fn step(&mut self, now: Instant, mode: Mode) -> bool {
        let mut worked = self.outbox.drain_spills();
        for peer in self.peers.values_mut() {
            worked |= peer.send(&self.local, &self.outbox, &self.run);
        }
        worked |= self.drive(Duration::ZERO);
        let received = self.receive();
        for peer in self.peers.values_mut() {
            worked |= peer.watch(now, self.peer_timeout, &self.run);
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
        worked | self.outbox.publish() | received.is_some_and(|messages| messages > 0)
    }

    fn drive(&mut self, timeout: Duration) -> bool {
        self.context.drive(timeout).unwrap_or_else(|error| {
            self.run.abort(Problem::Engine(format!("the transport failed: {error}")));
            true
        })
    }

    /// Sleeps until the transport has news or the executor's bell rings.
    pub(crate) fn sleep(&mut self, timeout: Duration) {
        self.drive(timeout);
    }

    /// Handles one batch and returns its size, or `None` while guests are being held back.
    fn receive(&mut self) -> Option<usize> {
        // Guests take no credits, so not reading is the only way to slow them. Peers share the socket
        // and must be heard, so with peers a guest's excess is discarded instead.
        if self.peers.is_empty() && !self.outbox.is_drained() {
            return None;
        }
        let mut batch = std::mem::take(&mut self.batch);
        let messages = self.server.recv_batch(&mut batch, Duration::ZERO).unwrap_or(0);
        if messages == 0 {
            self.guests
                .departed
                .drain(..)
                .for_each(|guest| _ = self.guests.connected.remove(&guest));
        }
        while let Some(event) = self.server.next_event() {
            self.on_server_event(event);
        }
        for message in batch.iter() {
            if let Err(cause) = self.deliver(message) {
                self.discarded = (self.discarded.0 + 1, cause);
            }
        }
        batch.clear();
        self.batch = batch;
        Some(messages)
    }

    fn on_server_event(&mut self, event: Event) {
        match event {
            Event::Up { peer, handshake: Some(handshake), .. } if handshake.role == Role::Guest => {
                self.guests.connected.insert(peer);
            }
            Event::Down { peer, .. } => self.guests.departed.push(peer),
            Event::Refused { address, reason } => {
                tracing::warn!(%address, %reason, "refused a connection");
                // It may be a stranger, so it only serves to explain a peer that never comes up.
                if matches!(reason, Reason::Mismatch(_)) {
                    self.peers
                        .values_mut()
                        .for_each(|peer| peer.last_reason = Some(reason.clone()));
                }
            }
            _ => {}
        }
    }

    fn deliver(&mut self, received: MessageRef) -> Result<(), &'static str> {
        let (sender, message) = Message::parse(received.payload).ok_or("was malformed")?;
        let task =
            TaskId(received.task.try_into().map_err(|_| "was for a task that cannot exist")?);
        if !self.guests.connected.contains(&received.peer) {
            let peer =
                self.peers.get_mut(&sender.worker.into()).ok_or("came from an unknown worker")?;
            return peer.receive(
                (sender.incarnation, task, message),
                &self.local,
                &mut self.outbox,
                &self.run,
            );
        }
        let frame = match message {
            Message::Data { frame, .. } if frame.run.kind() == Some(Kind::Tuples) => frame,
            _ => return Ok(()),
        };
        let link = *self
            .guests
            .links
            .get(&task)
            .ok_or("was a guest's, for a bolt that is not running here")?;
        if !self.peers.is_empty() && self.outbox.spilled(link) as u64 > self.local.window {
            return Err("was a guest's, for a bolt that could not keep up");
        }
        self.outbox.push_frame(link, frame.run.of_guest(), frame);
        Ok(())
    }

    fn report_discarded(&mut self) {
        if let (messages @ 1.., cause) = std::mem::take(&mut self.discarded) {
            self.run.report(Problem::Discarded { messages, cause: cause.into() });
        }
    }

    pub(crate) fn timer(&self) -> Option<Instant> {
        self.peers.values().filter_map(|peer| peer.deadline(self.peer_timeout)).min()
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
        let deadline = Instant::now() + timeout;
        for peer in self.peers.into_values() {
            peer.close(&self.local, deadline.saturating_duration_since(Instant::now()), &self.run);
        }
        // Whatever arrives now is from a guest that came too late, and that sees the connection end.
        drop(self.server.close(Duration::ZERO));
        self.context.term();
    }
}
