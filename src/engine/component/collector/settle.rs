//! A bolt's verdicts, on their way to the spouts.

use smallvec::SmallVec;

use crate::engine::ack::{Anchor, AnchorBytes, Anchoring, Mailbox, RootId, Signal};
use crate::engine::base::Failure;
use crate::engine::component::Collector;
use crate::engine::component::EmitError;
use crate::engine::flow::{Frame, LinkId, Outbox};

impl Collector {
    #[inline(always)]
    pub(crate) fn ack(&mut self, outbox: &mut Outbox, ack: Anchor) {
        if outbox.fold_ack(self.last_link, ack).is_err() && self.acks.push(ack) {
            self.send_acks(outbox);
        }
    }

    /// Acks a tuple in all its trees.
    pub(crate) fn ack_all(&mut self, outbox: &mut Outbox, anchors: &[AnchorBytes], children: u64) {
        for anchor in anchors {
            self.ack(outbox, Anchor::from_bytes(anchor).with_children(children));
        }
    }

    #[inline(never)]
    pub(super) fn send_acks(&mut self, outbox: &mut Outbox) {
        let spout = |ack: &AnchorBytes| Anchor::from_bytes(ack).root.spout();
        let mut spilling = SmallVec::<[LinkId; 4]>::new();
        for acks in self.acks.take().chunk_by(|a, b| spout(a) == spout(b)) {
            spilling.extend(send(outbox, Signal::Ack, acks));
        }
        spilling.into_iter().for_each(|link| self.wait_for_spill(outbox, link));
    }

    fn signal(&mut self, outbox: &mut Outbox, signal: Signal, mut anchor: Anchor) {
        if signal == Signal::FailPermanently {
            anchor.edge = Anchor::FAILED_PERMANENTLY;
        }
        if let Some(link) = send(outbox, signal, &[anchor.to_bytes()]) {
            self.wait_for_spill(outbox, link);
        }
    }

    fn signal_reset(&mut self, outbox: &mut Outbox, root: RootId) {
        self.signal(outbox, Signal::ResetTimeout, Anchor { root, edge: 0 });
    }

    pub(crate) fn reset_timeout(&mut self, outbox: &mut Outbox, anchoring: Anchoring) {
        anchoring.each_root(|root| self.signal_reset(outbox, root));
        outbox.drain_spills();
    }

    /// Books a tuple whose receipt was detached.
    pub(crate) fn hold(&mut self, anchors: &[AnchorBytes]) {
        self.counts.pending += 1;
        self.held_untracked += u64::from(anchors.is_empty());
        self.set_halted(self.halted || self.holds_too_many());
    }

    /// Fails that many tuples, and the trees of `anchors`, which they are all in.
    pub(crate) fn fail(
        &mut self,
        outbox: &mut Outbox,
        tuples: u32,
        anchors: &[AnchorBytes],
        signal: Signal,
    ) {
        self.counts.failed += u64::from(tuples);
        self.counts.dropped += if anchors.is_empty() { tuples.into() } else { 0 };
        for anchor in anchors {
            self.signal(outbox, signal, Anchor::from_bytes(anchor));
        }
    }

    /// Whether the same input would meet `failure` again.
    pub(crate) fn must_recur(&self, failure: &Failure) -> bool {
        match failure.cause().downcast_ref() {
            Some(EmitError::SpillFull { .. }) => !self.shares_a_spill,
            error => error.is_some_and(EmitError::is_permanent),
        }
    }

    /// Keeps an error of `execute` for the report and the spouts. It comes back only if it ends the task.
    pub(crate) fn note_failure(&self, failure: Failure) -> Result<(), Failure> {
        if failure.is_fatal() {
            return Err(failure);
        }
        self.note_cause(failure.to_string());
        Ok(())
    }

    fn note_cause(&self, cause: String) {
        tracing::debug!(task = ?self.context, cause, "a tuple failed");
        self.context.run.note_failure(self.context.task_id(), cause);
    }

    /// Books the records of `frame` after the first `read` as unreadable. Their trees time out.
    #[cold]
    pub(crate) fn reject(&mut self, frame: Frame, read: u32, cause: &str) {
        let unread = u64::from(frame.count - read);
        self.counts.invalid += unread;
        self.counts.failed += unread;
        self.counts.dropped += if frame.header.is_tracked() { 0 } else { unread };
        self.note_cause(format!("invalid batch: {cause}"));
    }

    /// Passes on what detached receipts have posted.
    pub(crate) fn collect_mail(&mut self, outbox: &mut Outbox, mailbox: &Mailbox) {
        let mut mail = mailbox.collect(std::mem::take(&mut self.spare_mail));
        mail.cause.into_iter().for_each(|cause| self.note_cause(cause));
        for root in mail.resets {
            self.signal_reset(outbox, root);
        }
        for (signal, anchor) in mail.verdicts.drain(..) {
            match signal {
                Signal::Ack => self.ack(outbox, anchor),
                _ => self.signal(outbox, signal, anchor),
            }
        }
        self.spare_mail = mail.verdicts;
        self.counts.acked += mail.acked;
        self.counts.failed += mail.failed;
        self.counts.dropped += mail.untracked_failed;
        self.counts.pending -= mail.acked + mail.failed;
        self.held_untracked -= mail.untracked;
        self.set_paused(self.paused);
    }

    pub(crate) fn holds_too_many(&self) -> bool {
        let is_bolt = !self.context.component().is_spout;
        is_bolt && self.counts.pending >= self.context.run.config.max_detached
    }

    /// Whether some receipt is out that no spout is waiting for, so that only this task can.
    pub(crate) fn holds_untracked(&self) -> bool {
        self.held_untracked > 0
    }

    /// The task has ended, and will not hear of the receipts that are still out.
    pub(crate) fn give_up_held(&mut self) {
        self.counts.failed += std::mem::take(&mut self.counts.pending);
        self.counts.dropped += std::mem::take(&mut self.held_untracked);
    }
}

/// Sends signals that are all for one spout, and returns its link if that is spilling. A root whose spout
/// is not upstream of this executor came from a confused peer, and is left to time out.
fn send(outbox: &mut Outbox, signal: Signal, signals: &[AnchorBytes]) -> Option<LinkId> {
    let link = outbox.link_to(Anchor::from_bytes(signals.first()?).root.spout())?;
    outbox.push_signals(link, signal, signals);
    (outbox.spilled(link) > 0).then_some(link)
}
