//! One other worker: the flows to it and from it, and what is known of its life.

mod sending;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microburst_transport::{Event, IConnection, PeerId, Reason};

use super::contact::Contact;
use super::credit::{Inflow, Outflow};
use super::message::{Message, Phase, Sender};
use super::terms::Terms;
use super::wire::Wire;
use crate::engine::base::TaskId;
use crate::engine::flow::{Inlet, LinkId, Outbox};
use crate::engine::plan::Problem;
use crate::engine::run::{Mode, RunState};

/// This worker, as all its peers see it.
pub(super) struct Local {
    pub(super) sender: Sender,
    pub(super) terms: Terms,
    pub(super) window: u64,
    pub(super) phase: Phase,
    pub(super) asks_to_drain: bool,
    pub(super) allows_restarts: bool,
    /// Its view, as it is sent.
    pub(super) view: Vec<[u8; 4]>,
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
    pub(super) wire: Wire,
    pub(super) contact: Contact,
    uplinks: BTreeMap<TaskId, Uplink>,
    downlinks: BTreeMap<TaskId, Downlink>,
    phase: Phase,
    /// Our phase and our wish to drain, as they were last told on this connection.
    told: Option<(Phase, bool)>,
    /// The problem that it finished with, which it need not hear back.
    complaint: Option<Problem>,
    greetings_due: bool,
    credits_due: bool,
    pub(super) view_due: bool,
    out_of_touch_since: Option<Instant>,
    /// It was done and then stayed away, so it has closed and needs nothing more.
    has_left: bool,
    /// Why our connection is down, and how a process that was refused in the peer's place differed.
    last_reason: Option<Reason>,
    pub(super) difference: Option<String>,
}

impl Peer {
    pub(super) fn new(
        (worker, address): (usize, &str),
        wire: Wire,
        uplinks: BTreeMap<TaskId, Uplink>,
        downlinks: BTreeMap<TaskId, Downlink>,
        now: Instant,
    ) -> Self {
        Self {
            worker,
            address: address.into(),
            wire,
            contact: Contact::default(),
            uplinks,
            downlinks,
            phase: Phase::Running,
            told: None,
            complaint: None,
            greetings_due: false,
            credits_due: false,
            view_due: false,
            out_of_touch_since: Some(now),
            has_left: false,
            last_reason: None,
            difference: None,
        }
    }

    fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem::Peer { worker: self.worker, address: self.address.clone(), cause: cause.into() }
    }

    /// Follows the connection to the peer, and gives up on a peer that stays away. Says whether there
    /// was news.
    #[inline]
    pub(super) fn watch(&mut self, now: Instant, timeout: Duration, run: &RunState) -> bool {
        let mut has_news = false;
        while let Some(event) = self.wire.next_event() {
            has_news = true;
            self.on_event(event, run);
        }
        if self.deadline(timeout).is_some_and(|deadline| deadline <= now) {
            let has_said_all = self.downlinks.values().all(|downlink| downlink.flow.ended);
            // Only signals to its spouts can outlast it.
            let has_had_all = self.uplinks.iter().all(|(&task, uplink)| {
                uplink.flow.has_ended() || run.graph.component_of(task).is_spout
            });
            self.has_left = self.phase == Phase::Done && has_said_all && has_had_all;
            has_news = true;
            if !self.has_left {
                run.abort(self.problem(format!("unreachable for {timeout:?}: {}", self.excuse())));
            }
        }
        has_news
    }

    #[cold]
    fn on_event(&mut self, event: Event, run: &RunState) {
        tracing::debug!(worker = self.worker, ?event);
        match event {
            Event::Up { .. } => {
                if std::mem::take(&mut self.has_left) {
                    // It has been restarted, and gets its full time again.
                    self.out_of_touch_since = None;
                }
                self.contact.on_up();
                self.repeat_everything();
            }
            Event::Refused { reason: Reason::Mismatch(mismatch), .. } => {
                self.refuse(format!("it runs another topology: {mismatch}"), run);
            }
            Event::Down { reason, .. }
            | Event::Refused { reason, .. }
            | Event::Unreachable { reason } => {
                self.contact.on_down();
                self.last_reason = Some(reason);
            }
            _ => {}
        }
    }

    /// A run that is under way outlasts a wrong replacement, and waits for a right one.
    fn refuse(&mut self, difference: String, run: &RunState) {
        if self.contact.life().is_none() {
            run.abort(self.problem(difference));
        } else if self.difference.as_ref() != Some(&difference) {
            tracing::warn!(worker = self.worker, difference, "refused a worker");
            self.difference = Some(difference);
        }
    }

    fn excuse(&self) -> String {
        match (&self.difference, &self.last_reason) {
            (Some(difference), _) => difference.clone(),
            _ if self.contact.is_up() => {
                "it does not call back, so this worker's address leads elsewhere or nowhere".into()
            }
            (None, reason) => reason.as_ref().map_or("no answer".into(), Reason::to_string),
        }
    }

    /// Starts or stops the clock of the peer's absence.
    pub(super) fn note_contact(&mut self, now: Instant) {
        let (worker, is_in_touch) = (self.worker, self.contact.generation().is_in_touch());
        if is_in_touch && self.out_of_touch_since.take().is_some() {
            (self.last_reason, self.difference) = (None, None);
            tracing::info!(worker, "in touch with a worker");
        } else if !is_in_touch && self.out_of_touch_since.is_none() {
            self.out_of_touch_since = Some(now);
            if self.phase == Phase::Running {
                tracing::warn!(worker, "lost touch with a worker");
            }
        }
    }

    pub(super) fn deadline(&self, timeout: Duration) -> Option<Instant> {
        let since = self.out_of_touch_since.filter(|_| !self.has_left);
        since.map(|since| since + timeout)
    }

    /// For a peer that may have missed some of it.
    fn repeat_everything(&mut self) {
        self.told = None;
        (self.greetings_due, self.credits_due, self.view_due) = (true, true, true);
        self.uplinks.values_mut().for_each(|uplink| uplink.flow.on_reconnect());
        self.downlinks.values_mut().for_each(|downlink| downlink.flow.on_reconnect());
    }

    pub(super) fn redial(&mut self, connection: Box<dyn IConnection>) {
        tracing::info!(worker = self.worker, "a new process calls in a worker's name");
        self.wire.replace(connection);
        self.contact.on_down();
    }

    pub(super) fn on_call(
        &mut self,
        (connection, incarnation): (PeerId, u32),
        (call, terms): (u64, Terms),
        local: &Local,
        run: &RunState,
    ) {
        match local.terms.difference(terms) {
            Some(difference) => self.refuse(difference, run),
            None => {
                self.contact.on_call(connection, incarnation, call);
                self.repeat_everything();
            }
        }
    }

    pub(super) fn on_answer(&mut self, incarnation: u32, call: u64, local: &Local, run: &RunState) {
        let has_lived = self.contact.life().is_some();
        if self.contact.on_answer(incarnation, call) {
            self.repeat_everything();
            if has_lived {
                self.on_restart(local, run);
            }
        }
    }

    /// Acts on a message about `task` from a process that claims to be the peer, or says why it cannot
    /// be used.
    pub(super) fn receive(
        &mut self,
        (incarnation, task, message): (u32, TaskId, Message),
        local: &Local,
        outbox: &mut Outbox,
        run: &Arc<RunState>,
    ) -> Result<(), &'static str> {
        // A worker that fails as it starts has no time to answer. From any other that has not, nothing
        // counts: the peer repeats its state once it has, and that accounts for what is dropped here.
        let is_last_word = matches!(message, Message::Status { phase: Phase::Aborted, .. });
        if !self.contact.life().map_or(is_last_word, |life| life == incarnation) {
            return Ok(());
        }
        let unexpected = "was for a task that its worker does not feed here";
        match message {
            Message::Data { position, frame } => {
                let Downlink { link, flow } = self.downlinks.get_mut(&task).ok_or(unexpected)?;
                if flow.ended || !flow.on_data(position, frame) {
                    return Err("was out of order");
                }
                outbox.push_frame(*link, frame.header.untrusted(), frame);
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
            Message::Status { asks_to_drain, phase, problem } => {
                self.phase = phase;
                if phase == Phase::Aborted {
                    run.abort(self.problem(problem));
                } else if phase == Phase::Done && !problem.is_empty() {
                    self.complaint = Some(self.problem(problem));
                    run.report(self.problem(problem));
                }
                if asks_to_drain && run.mode() < Mode::Draining {
                    tracing::info!(worker = self.worker, "draining, as another worker does");
                    run.set_mode(Mode::Draining);
                }
            }
            Message::Call { .. } | Message::Answer { .. } | Message::View(_) => {}
        }
        Ok(())
    }

    fn on_restart(&mut self, local: &Local, run: &RunState) {
        let problem = self.problem("it restarted, and lost what its tasks held");
        let flows = || self.downlinks.values().map(|downlink| &downlink.flow);
        let is_replayed = run.config.acks && !flows().any(Inflow::has_carried_untracked);
        // Its new life would start streams again that have ended here.
        if flows().any(|flow| flow.ended) {
            run.abort(problem);
        } else if local.allows_restarts && is_replayed {
            tracing::warn!(worker = self.worker, "a worker has restarted");
        } else {
            run.report(problem);
        }
        (self.phase, self.complaint) = (Phase::Running, None);
        self.downlinks.values_mut().for_each(|downlink| downlink.flow.on_restart());
    }

    pub(super) fn has_sent_everything(&self) -> bool {
        self.has_left || self.uplinks.values().all(|uplink| uplink.flow.is_complete())
    }

    /// Whether both sides have said that they are done.
    pub(super) fn has_passed_barrier(&self) -> bool {
        let is_told = self.told.is_some_and(|(phase, _)| phase == Phase::Done);
        self.has_left || self.phase == Phase::Done && is_told
    }
}
