//! A bolt's verdicts, on their way to the spouts.

use smallvec::SmallVec;

use super::LastChild;
use crate::engine::ack::{Anchor, AnchorBytes, Anchoring, Mailbox, Signal};
use crate::engine::base::Failure;
use crate::engine::component::Collector;
use crate::engine::flow::{Frame, LinkId, Outbox};

impl Collector {
    #[inline(always)]
    pub(crate) fn ack(&mut self, outbox: &mut Outbox, ack: Anchor) {
        let LastChild { root, link, at } = self.last_child;
        if root == ack.root
            && let Some(child) = outbox.anchor_at(link, at)
        {
            *child = Anchor::from_bytes(child).with_children(ack.edge).to_bytes();
        } else if self.acks.push(ack) {
            self.send_acks(outbox);
        }
    }

    /// Acks a tuple that is in several trees.
    #[cold]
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

    fn signal(&mut self, outbox: &mut Outbox, signal: Signal, anchor: Anchor) {
        if let Some(link) = send(outbox, signal, &[anchor.to_bytes()]) {
            self.wait_for_spill(outbox, link);
        }
    }

    pub(crate) fn reset_timeout(&mut self, outbox: &mut Outbox, anchoring: Anchoring) {
        anchoring
            .each_root(|root| self.signal(outbox, Signal::ResetTimeout, Anchor { root, edge: 0 }));
        self.forget_last_child();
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
        self.counts.dropped += if frame.header.is_tracked() { 0 } else { unread };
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

/// Sends signals that are all for one spout, and returns its link if that is spilling. A root whose spout
/// is not upstream of this executor came from a confused peer, and is left to time out.
fn send(outbox: &mut Outbox, signal: Signal, signals: &[AnchorBytes]) -> Option<LinkId> {
    let link = outbox.link_to(Anchor::from_bytes(signals.first()?).root.spout())?;
    outbox.push_signals(link, signal, signals);
    (outbox.spilled(link) > 0).then_some(link)
}
