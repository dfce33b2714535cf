//! The loop that hands a frame's tuples to a bolt. It is compiled once per bolt and input type, so
//! dynamic dispatch is paid per frame.

use std::any::Any;

use super::role::Turn;
use crate::engine::ack::{Anchor, Anchoring, Signal};
use crate::engine::base::{Failure, TaskId, guard};
use crate::engine::component::{BasicBolt, Bolt, Component, Emitter, Receipt, Ticket};
use crate::engine::flow::{Cursor, Frame, Layout};
use crate::engine::tuple::{Input, Tuple};

/// A bolt that takes tuples of type `T`: a [`BasicBolt<T>`] or a [`Bolt<T>`]. `Kind` is inferred.
///
/// Only Microburst implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not take tuples of type `{T}`",
    note = "implement `BasicBolt<{T}>` or `Bolt<{T}>` for it, or subscribe to another stream"
)]
pub trait Accepts<T: Tuple, Kind>: Component {
    #[doc(hidden)]
    fn accept(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;
}

/// Inferred for `Accepts`, and never named.
mod kind {
    #[derive(Debug)]
    pub struct Basic;
    #[derive(Debug)]
    pub struct Full;
}

impl<T: Tuple, B: BasicBolt<T>> Accepts<T, kind::Basic> for B {
    #[inline(always)]
    fn accept(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<B::Output>,
    ) -> Result<(), Failure> {
        self.execute(input, &mut out.anchored(&receipt))?;
        receipt.ack();
        Ok(())
    }
}

impl<T: Tuple, B: Bolt<T>> Accepts<T, kind::Full> for B {
    #[inline(always)]
    fn accept(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<B::Output>,
    ) -> Result<(), Failure> {
        self.execute(input, receipt, out)
    }
}

/// Executes `frame`, a frame of `T`, from `cursor` until it ends, the budget is spent or the task is
/// halted. An error ends the task.
pub(crate) fn consume<B: Accepts<T, Kind>, T: Tuple, Kind>(
    bolt: &mut dyn Any,
    frame: &Frame,
    cursor: &mut Cursor,
    turn: &mut Turn,
) -> Result<(), Failure> {
    let bolt: &mut B = bolt.downcast_mut().expect("a declarer has its factory's type");
    match (frame.header.is_trusted() && !frame.header.is_shared(), frame.header.anchors()) {
        (true, 0) => execute::<B, T, Kind, 0>(bolt, frame, cursor, turn),
        (true, 1) => execute::<B, T, Kind, 1>(bolt, frame, cursor, turn),
        _ => execute::<B, T, Kind, ANY>(bolt, frame, cursor, turn),
    }
}

/// In place of a number of anchors: the frame's header says how many, whether to trust it, and whether
/// it is shared.
const ANY: usize = usize::MAX;

/// Trusted frames of one sender with no anchor or one are nearly all there is, and get loops that know it.
#[inline(never)]
fn execute<B: Accepts<T, Kind>, T: Tuple, Kind, const ANCHORS: usize>(
    bolt: &mut B,
    &Frame { header, count, bytes }: &Frame,
    cursor: &mut Cursor,
    turn: &mut Turn,
) -> Result<(), Failure> {
    let header = if ANCHORS == ANY { header } else { header.of_sender(TaskId::NONE) };
    let frame = Frame { header, count, bytes };
    let (collector, outbox, mailbox) = (&mut *turn.collector, &mut *turn.outbox, turn.mailbox);
    let (anchors, trusted, tracked) = match ANCHORS {
        ANY => (frame.header.anchors(), frame.header.is_trusted(), frame.header.is_tracked()),
        known => (known, true, true),
    };
    let stop = frame.count.min(cursor.read.saturating_add(turn.budget));
    let (mut at, mut unacked, mut result) = (*cursor, 0, Ok(()));

    while at.read < stop && !collector.halted {
        let Some(record) = frame.next_record_with(Layout::of::<T>(), anchors, &mut at) else {
            collector.reject(frame, at.read, "it is shorter than its header says");
            turn.account(at.read - cursor.read, unacked);
            cursor.read = frame.count;
            return Ok(());
        };
        if ANCHORS == ANY {
            collector.executing = header.of_sender(record.sender);
        }
        let ticket = Ticket::new(if tracked { record.anchors } else { &[] }, mailbox);
        let input = if trusted {
            // SAFETY: only an `Emitter<T>` in this process writes trusted frames of this stream, whose
            // type `build` found to be `T`. The layout aligns each archive.
            #[expect(unsafe_code)]
            Ok(unsafe { Input::trusted(record.archive) })
        } else {
            Input::from_bytes(record.archive).inspect_err(|_| collector.counts.invalid += 1)
        };
        let outcome = guard(|| {
            let mut out = Emitter::new(collector, outbox, Anchoring::None);
            bolt.accept(input?, ticket.receipt(), &mut out)
        });

        let children = ticket.children.get();
        match (ticket.verdict.get(), ticket.anchors) {
            (Some(Signal::Ack), []) => {}
            (Some(Signal::Ack), [anchor]) => {
                collector.ack(outbox, Anchor::from_bytes(anchor).with_children(children))
            }
            (Some(Signal::Ack), anchors) => collector.ack_all(outbox, anchors, children),
            (verdict, anchors) => {
                unacked += 1;
                collector.fail_or_hold(outbox, anchors, verdict.is_none());
            }
        }
        match outcome {
            Ok(()) => {}
            Err(failure) if failure.is_fatal() => {
                result = Err(failure);
                break;
            }
            Err(failure) => collector.last_failure = Some(failure),
        }
    }
    turn.account(at.read - cursor.read, unacked);
    *cursor = at;
    result
}
