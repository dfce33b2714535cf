//! One turn of one task.

use std::sync::Arc;

use rkyv::util::AlignedVec;

use crate::engine::ack::{AnchorBytes, Mailbox, Signal};
use crate::engine::base::Failure;
use crate::engine::component::Collector;
use crate::engine::flow::{Cursor, Frame, Interrupt, Outbox};
use crate::engine::run::Mode;

/// What a role works with during one turn, and what it reports of it.
pub(crate) struct Turn<'a> {
    pub(super) collector: &'a mut Collector,
    pub(super) outbox: &'a mut Outbox,
    pub(super) mailbox: &'a Arc<Mailbox>,
    pub(super) interrupt: &'a Interrupt,
    pub(super) scratch: &'a mut SliceScratch,
    pub(super) mode: Mode,
    /// The tuples that it may still execute or ask for.
    pub(super) budget: u32,
    pub(super) worked: bool,
    /// The tasks downstream are to flush, behind all that was sent to them.
    pub(super) asks_for_flush: bool,
    /// Of the tuples that are not yet accounted for, those that were failed or detached.
    pub(super) unacked: u32,
}

/// Memory that the calls of a slice bolt reuse.
#[derive(Default)]
pub(super) struct SliceScratch {
    pub(super) anchors: Vec<AnchorBytes>,
    pub(super) archives: AlignedVec,
}

impl Turn<'_> {
    #[inline]
    pub(super) fn may_go_on(&self) -> bool {
        self.budget > 0 && !self.interrupt.is_raised()
    }

    /// Books tuples that a bolt executed.
    #[inline]
    pub(super) fn account(&mut self, executed: u32) {
        self.budget = self.budget.saturating_sub(executed);
        self.worked = true;
        self.collector.counts.executed += u64::from(executed);
        self.collector.counts.acked += u64::from(executed - std::mem::take(&mut self.unacked));
    }

    /// Fails that many tuples, which are in the trees of `anchors`. The failure comes back if it ends the task.
    #[cold]
    pub(super) fn fail(
        &mut self,
        tuples: u32,
        anchors: &[AnchorBytes],
        failure: Failure,
    ) -> Result<(), Failure> {
        // Where several tuples had a hand in it, each might succeed in other company.
        let is_permanent = (tuples, anchors.len()) == (1, 1) && self.collector.must_recur(&failure);
        let outcome = self.collector.note_failure(failure);
        let signal = if is_permanent { Signal::FailPermanently } else { Signal::Fail };
        self.collector.fail(self.outbox, tuples, anchors, signal);
        self.unacked += tuples;
        outcome
    }

    /// Acts on a receipt's `verdict`, which is `None` if it was detached, and on what `execute` has `returned`.
    #[inline(never)]
    pub(super) fn settle(
        &mut self,
        verdict: Option<Signal>,
        anchors: &[AnchorBytes],
        children: u64,
        returned: Result<(), Failure>,
    ) -> Result<(), Failure> {
        match verdict {
            Some(Signal::Ack) => self.collector.ack_all(self.outbox, anchors, children),
            Some(signal) => {
                if let Err(failure) = returned {
                    return self.fail(1, anchors, failure);
                }
                self.collector.fail(self.outbox, 1, anchors, signal);
            }
            None => self.collector.hold(anchors),
        }
        self.unacked += u32::from(verdict != Some(Signal::Ack));
        returned.or_else(|failure| self.collector.note_failure(failure))
    }

    /// Gives up the rest of a frame as unreadable.
    #[cold]
    pub(super) fn reject(&mut self, frame: &Frame, cursor: &mut Cursor, cause: &str) {
        self.collector.reject(*frame, std::mem::replace(&mut cursor.read, frame.count), cause);
    }
}
