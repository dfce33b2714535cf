//! A bolt's verdicts, on their way to the spouts.

use super::Collector;
use crate::Failure;
use crate::ack::{Anchor, AnchorBytes, Anchoring, Mailbox, Signal};
use crate::flow::{Frame, Layout, LinkId, Outbox, Record, Run};

impl Collector {
    #[inline(always)]
    pub(crate) fn ack(&mut self, outbox: &mut Outbox, ack: Anchor) {
        if ack.root == self.folded_ack.root {
            self.folded_ack.edge ^= ack.edge;
        } else {
            let previous = std::mem::replace(&mut self.folded_ack, ack);
            self.signal(outbox, Signal::Ack, previous);
        }
    }

    /// A root whose spout is not upstream of this executor came from a confused or hostile peer, and is
    /// left to time out.
    #[inline(always)]
    fn signal(&mut self, outbox: &mut Outbox, signal: Signal, anchor: Anchor) {
        let Some(link) = outbox.link_to(anchor.root.spout()) else { return };
        let (run, anchors) = (Run::signals(signal), [anchor.to_bytes()]);
        if !outbox.write_in_place(link, run, Layout::SIGNAL, &anchors, |_| Some(0)) {
            self.signal_in_new_frame(outbox, link, run, anchor);
        }
    }

    #[cold]
    fn signal_in_new_frame(&mut self, outbox: &mut Outbox, link: LinkId, run: Run, anchor: Anchor) {
        let record = Record { anchors: &[anchor.to_bytes()], archive: &[] };
        outbox.push_record(link, run, Layout::SIGNAL, record);
        self.wait_for_spill(outbox, link);
    }

    pub(crate) fn reset_timeout(&mut self, outbox: &mut Outbox, anchoring: Anchoring) {
        anchoring
            .each_root(|root| self.signal(outbox, Signal::ResetTimeout, Anchor { root, edge: 0 }));
        outbox.drain_spills();
    }

    /// Books a tuple that `execute` did not ack: its receipt was `detached`, or it failed.
    #[cold]
    pub(crate) fn fail_or_hold(
        &mut self,
        outbox: &mut Outbox,
        anchors: &[AnchorBytes],
        detached: bool,
    ) {
        let untracked = u64::from(anchors.is_empty());
        if detached {
            self.counts.pending += 1;
            self.held_untracked += untracked;
            self.halted |= self.holds_too_many();
            return;
        }
        self.counts.failed += 1;
        self.counts.dropped += untracked;
        for anchor in anchors {
            self.signal(outbox, Signal::Fail, Anchor::from_bytes(anchor));
        }
    }

    /// Books the records of `frame` after the first `read` as unreadable. Their trees time out.
    #[cold]
    pub(crate) fn reject(&mut self, frame: Frame, read: u32, cause: &str) {
        let unread = u64::from(frame.count - read);
        self.counts.invalid += unread;
        self.counts.failed += unread;
        self.counts.dropped += if frame.run.is_tracked() { 0 } else { unread };
        self.last_failure = Some(Failure::new(format!("invalid batch: {cause}")));
    }

    /// Passes on what detached receipts have posted.
    pub(crate) fn collect_mail(&mut self, outbox: &mut Outbox, mailbox: &Mailbox) {
        let mut mail = mailbox.collect(std::mem::take(&mut self.spare_mail));
        for root in mail.resets {
            self.signal(outbox, Signal::ResetTimeout, Anchor { root, edge: 0 });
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
