//! What is sent to a peer, in the order that it must hear it.

use std::time::Duration;

use super::{Downlink, Local, Peer, Uplink};
use crate::engine::flow::{Inlet, Kind, Outbox, Taken};
use crate::engine::net::message::{Message, Phase};
use crate::engine::plan::Problem;
use crate::engine::run::RunState;

impl Peer {
    /// Sends what credit and room allow, and says whether anything moved.
    pub(in crate::engine::net) fn send(
        &mut self,
        local: &Local,
        outbox: &Outbox,
        run: &RunState,
    ) -> bool {
        if self.has_left {
            return self.discard_signals();
        }
        if self.greetings_due {
            let call = |call| Message::Call { call, terms: local.terms };
            self.greetings_due = !self.contact.greet(call, |message| self.wire.tell(message));
        }
        if self.greetings_due || !self.contact.is_introduced() {
            return self.wire.flush();
        }
        self.view_due = self.view_due && !self.wire.tell(Message::View(&local.view));
        let (wire, peer_is_done) = (&mut self.wire, self.phase != Phase::Running);
        let (mut moved, mut announced) = (false, true);
        for (&task, Uplink { inlets, flow }) in &mut self.uplinks {
            for inlet in inlets.iter_mut() {
                moved |= inlet.drain(|frame, _| {
                    // Its spouts ended with nothing pending, so late signals are all that is left.
                    if peer_is_done && frame.header.kind() != Some(Kind::Tuples) {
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
        // A successor that took our being done for its own would be left with work that nobody takes.
        if announced && (local.phase != Phase::Done || self.contact.is_answered()) {
            self.send_status(local, run);
        }
        self.wire.flush() | moved
    }

    /// Late signals to its spouts must not hold our bolts back.
    #[cold]
    fn discard_signals(&mut self) -> bool {
        let mut moved = false;
        for inlet in self.uplinks.values_mut().flat_map(|uplink| &mut uplink.inlets) {
            moved |= inlet.drain(|_, _| Taken::Whole);
            inlet.wake_producer();
        }
        moved
    }

    fn send_credits(&mut self, window: u64, outbox: &Outbox) {
        let Some(incarnation) = self.contact.life() else { return };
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
        let &Local { phase, asks_to_drain, .. } = local;
        if self.told != Some((phase, asks_to_drain)) {
            let is_echo =
                |it: &Problem| phase == Phase::Done && self.complaint.as_ref() == Some(it);
            let problem = run.first_problem().filter(|it| !is_echo(it));
            let problem = problem.map(|problem| problem.to_string()).unwrap_or_default();
            if self.wire.tell(Message::Status { asks_to_drain, phase, problem: &problem }) {
                self.told = Some((phase, asks_to_drain));
            }
        }
    }

    /// Gives the peer up to `timeout` to take our last word.
    pub(in crate::engine::net) fn close(
        mut self,
        local: &Local,
        timeout: Duration,
        run: &RunState,
    ) {
        // The run goes on without a worker that has been replaced, and must not hear that it ended.
        if !run.final_report().problems.iter().any(|it| matches!(it, Problem::Replaced { .. })) {
            // A peer whose terms differ learns which from the call.
            let call = |call| Message::Call { call, terms: local.terms };
            self.contact.greet(call, |message| self.wire.tell(message));
            self.send_status(local, run);
        }
        self.wire.close(if self.phase == Phase::Aborted { Duration::ZERO } else { timeout });
        run.record_peer(self.worker, self.wire.stats());
    }
}
