//! One other worker: the flows to it and from it, and what is known of its life.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::credit::{Inflow, Outflow};
use super::message::{Message, Phase, Sender};
use crate::flow::{Inlet, Kind, LinkId, Outbox, Taken};
use crate::runtime::RunState;
use crate::transport::{Event, IConnection, Reason};
use crate::{Problem, TaskId};

/// Status messages concern no task.
const NO_TASK: TaskId = TaskId(0);

/// What this worker tells all its peers.
pub(super) struct Local {
    pub(super) sender: Sender,
    pub(super) placement: u64,
    pub(super) window: u64,
    pub(super) phase: Phase,
}

/// The flow to one of the peer's tasks, and the rings that feed it.
pub(super) struct Uplink {
    pub(super) inlets: Vec<Inlet>,
    pub(super) flow: Outflow,
}

/// The flow from the peer to one task here, and the link that it feeds.
pub(super) struct Downlink {
    pub(super) link: LinkId,
    pub(super) flow: Inflow,
}

pub(super) struct Peer {
    worker: usize,
    address: String,
    wire: Wire,
    uplinks: BTreeMap<TaskId, Uplink>,
    downlinks: BTreeMap<TaskId, Downlink>,
    /// Its current life, and the one before, whose last messages may still be on their way.
    incarnation: Option<u32>,
    previous_incarnation: Option<u32>,
    phase: Phase,
    /// Our phase, as it was last told on this connection.
    told: Option<Phase>,
    credits_due: bool,
    has_been_up: bool,
    down_since: Option<Instant>,
    pub(super) last_reason: Option<Reason>,
}

/// The connection to a peer.
struct Wire {
    connection: Box<dyn IConnection>,
    sender: Sender,
    unflushed: bool,
}

impl Wire {
    /// Says whether there was room. What is refused stays due, and is offered again.
    fn send(&mut self, task: TaskId, message: Message) -> bool {
        let sent = message.encode(self.sender, |parts| {
            let len = parts.iter().map(|part| part.len()).sum();
            self.connection.try_send_with(task.0.into(), len, &mut |mut space| {
                for part in parts {
                    let (head, rest) = space.split_at_mut(part.len());
                    head.copy_from_slice(part);
                    space = rest;
                }
                len
            })
        });
        self.unflushed |= sent.is_ok();
        sent.is_ok()
    }
}

impl Peer {
    pub(super) fn new(
        (worker, address): (usize, &str),
        connection: Box<dyn IConnection>,
        sender: Sender,
        uplinks: BTreeMap<TaskId, Uplink>,
        downlinks: BTreeMap<TaskId, Downlink>,
        now: Instant,
    ) -> Self {
        Self {
            worker,
            address: address.into(),
            wire: Wire { connection, sender, unflushed: false },
            uplinks,
            downlinks,
            incarnation: None,
            previous_incarnation: None,
            phase: Phase::Running,
            told: None,
            credits_due: false,
            has_been_up: false,
            down_since: Some(now),
            last_reason: None,
        }
    }

    fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem::Peer { worker: self.worker, address: self.address.clone(), cause: cause.into() }
    }

    /// Follows the connection to the peer, and gives up on a peer that refuses us or stays away. Says
    /// whether there was news.
    pub(super) fn watch(&mut self, now: Instant, timeout: Duration, run: &RunState) -> bool {
        let mut has_news = false;
        while let Some(event) = self.wire.connection.next_event() {
            has_news = true;
            tracing::debug!(worker = self.worker, ?event);
            match event {
                Event::Up { .. } => self.on_up(),
                Event::Refused { reason: Reason::Mismatch(mismatch), .. } => {
                    run.abort(self.problem(format!("it runs another topology: {mismatch}")));
                }
                Event::Down { reason, .. }
                | Event::Refused { reason, .. }
                | Event::Unreachable { reason } => {
                    self.down_since.get_or_insert(now);
                    // A mismatch says more than the refused connections that follow it.
                    if !matches!(self.last_reason, Some(Reason::Mismatch(_))) {
                        self.last_reason = Some(reason);
                    }
                }
                _ => {}
            }
        }
        if self.deadline(timeout).is_some_and(|deadline| deadline <= now) {
            let reason = self.last_reason.as_ref().map_or("no answer".into(), Reason::to_string);
            run.abort(self.problem(format!("unreachable for {timeout:?}: {reason}")));
        }
        has_news
    }

    fn on_up(&mut self) {
        (self.down_since, self.last_reason) = (None, None);
        // The first connection carries the pre-connect buffer, and so has missed nothing.
        if std::mem::replace(&mut self.has_been_up, true) {
            (self.told, self.credits_due) = (None, true);
            self.uplinks.values_mut().for_each(|uplink| uplink.flow.on_reconnect());
            self.downlinks.values_mut().for_each(|downlink| downlink.flow.on_reconnect());
        }
    }

    /// A peer that is done needs nothing more than our last word, which closing waits for.
    pub(super) fn deadline(&self, timeout: Duration) -> Option<Instant> {
        self.down_since.filter(|_| self.phase == Phase::Running).map(|since| since + timeout)
    }

    /// Acts on a message from the peer about `task`, or says why it cannot be used.
    pub(super) fn receive(
        &mut self,
        (incarnation, task, message): (u32, TaskId, Message),
        local: &Local,
        outbox: &mut Outbox,
        run: &RunState,
    ) -> Result<(), &'static str> {
        if self.previous_incarnation == Some(incarnation) {
            return Err("came from a worker that has since restarted");
        }
        if let Some(previous) =
            self.incarnation.replace(incarnation).filter(|&it| it != incarnation)
        {
            self.on_restart(previous, run);
        }
        let unexpected = "was for a task that its worker does not feed here";
        match message {
            Message::Data { position, frame } => {
                let Downlink { link, flow } = self.downlinks.get_mut(&task).ok_or(unexpected)?;
                if flow.ended || !flow.on_data(position, frame) {
                    return Err("was out of order");
                }
                outbox.push_frame(*link, frame.run.untrusted(), frame);
                self.credits_due = true;
            }
            Message::Progress(progress) => {
                let Downlink { link, flow } = self.downlinks.get_mut(&task).ok_or(unexpected)?;
                let tuples = flow.on_progress(progress);
                if tuples > 0 {
                    run.report(Problem::LostInTransit { worker: self.worker, task, tuples });
                }
                if progress.ended && !std::mem::replace(&mut flow.ended, true) {
                    outbox.remove_writer(*link);
                }
                self.credits_due = true;
            }
            Message::Credit { position, incarnation } => {
                let uplink = self.uplinks.get_mut(&task).ok_or("was a credit that nobody needs")?;
                if incarnation == local.sender.incarnation {
                    uplink.flow.on_credit(position);
                }
            }
            Message::Status { placement, .. } if placement != local.placement => {
                run.abort(self.problem("its workers, task placement, acks or credit_bytes differ"));
            }
            Message::Status { phase, problem, .. } => {
                self.phase = phase;
                if phase == Phase::Aborted {
                    run.abort(self.problem(problem));
                } else if phase == Phase::Done && !problem.is_empty() {
                    run.report(self.problem(problem));
                }
            }
        }
        Ok(())
    }

    fn on_restart(&mut self, previous: u32, run: &RunState) {
        let problem = self.problem("it restarted, and lost what its tasks held");
        // Its new life would start streams again that have ended here.
        let is_too_late = self.downlinks.values().any(|downlink| downlink.flow.ended);
        if is_too_late {
            run.abort(problem)
        } else {
            run.report(problem)
        }
        (self.previous_incarnation, self.phase) = (Some(previous), Phase::Running);
        self.downlinks.values_mut().for_each(|downlink| downlink.flow.on_restart());
    }

    /// Sends what credit and room allow, and says whether anything moved.
    pub(super) fn send(&mut self, local: &Local, outbox: &Outbox, run: &RunState) -> bool {
        let (wire, peer_is_done) = (&mut self.wire, self.phase != Phase::Running);
        let (mut moved, mut announced) = (false, true);
        for (&task, Uplink { inlets, flow }) in &mut self.uplinks {
            for inlet in inlets.iter_mut() {
                moved |= inlet.drain(|frame, _| {
                    // Its spouts ended with nothing pending, so late signals are all that is left.
                    if peer_is_done && frame.run.kind() != Some(Kind::Tuples) {
                        return Taken::Whole;
                    }
                    let position = flow.admit(frame, local.window);
                    if !position
                        .is_some_and(|position| wire.send(task, Message::Data { position, frame }))
                    {
                        return Taken::Part;
                    }
                    flow.on_sent(frame);
                    Taken::Whole
                });
                inlet.wake_producer();
            }
            // Rings take turns to go first, so that each gets its share of scarce credit.
            inlets.rotate_left(usize::from(moved));
            if inlets.iter().all(Inlet::has_ended) {
                flow.end();
            }
            announced &= flow.announce(|progress| wire.send(task, Message::Progress(progress)));
        }
        if self.credits_due && local.phase == Phase::Running && !peer_is_done {
            self.send_credits(local.window, outbox);
        }
        if announced {
            self.send_status(local, run);
        }
        if std::mem::take(&mut self.wire.unflushed) {
            // A broken connection shows as an event.
            self.wire.connection.try_flush().ok();
            moved = true;
        }
        moved
    }

    fn send_credits(&mut self, window: u64, outbox: &Outbox) {
        let Some(incarnation) = self.incarnation else { return };
        self.credits_due = false;
        for (&task, Downlink { link, flow }) in &mut self.downlinks {
            let Some(position) = flow.credit_due(window) else { continue };
            if outbox.spilled(*link) == 0
                && self.wire.send(task, Message::Credit { position, incarnation })
            {
                flow.on_credit_sent();
            } else {
                self.credits_due = true;
            }
        }
    }

    fn send_status(&mut self, local: &Local, run: &RunState) {
        let &Local { placement, phase, .. } = local;
        if self.told != Some(phase) {
            let problem =
                run.first_problem().map(|problem| problem.to_string()).unwrap_or_default();
            if self.wire.send(NO_TASK, Message::Status { placement, phase, problem: &problem }) {
                self.told = Some(phase);
            }
        }
    }

    pub(super) fn has_sent_everything(&self) -> bool {
        self.uplinks.values().all(|uplink| uplink.flow.is_complete())
    }

    /// Whether both sides have said that they are done.
    pub(super) fn has_passed_barrier(&self) -> bool {
        self.phase == Phase::Done && self.told == Some(Phase::Done)
    }

    /// Gives the peer up to `timeout` to take our last word.
    pub(super) fn close(mut self, local: &Local, timeout: Duration, run: &RunState) {
        self.send_status(local, run);
        let timeout = if self.phase == Phase::Aborted { Duration::ZERO } else { timeout };
        // End markers have accounted for the tuples, and the counters below for the rest.
        drop(self.wire.connection.close(timeout));
        run.record_peer(self.worker, self.wire.connection.stats());
    }
}
