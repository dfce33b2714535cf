//! The loop of a [`Bolt`], which gives each tuple a receipt.

use smallvec::SmallVec;

use super::Delivery;
use crate::engine::ack::{Anchor, AnchorBytes, Anchoring, Signal};
use crate::engine::base::{Failure, guard};
use crate::engine::component::{Bolt, Emitter, Ticket};
use crate::engine::flow::Frame;
use crate::engine::tuple::Tuple;

#[inline]
pub(super) fn execute<B: Bolt<T>, T: Tuple>(
    bolt: &mut B,
    Delivery { tuples, frame, first, turn }: &mut Delivery<T>,
) -> Result<(), Failure> {
    let (is_tracked, mailbox, interrupt) =
        (frame.header.is_tracked(), turn.mailbox, turn.interrupt);
    let shares_edges = is_tracked && (frame.header.is_slice() || !frame.part.is_whole());
    let mut own_anchors = SmallVec::new();
    let (mut rest, mut outcome) = (*tuples, Ok(()));
    let mut out = Emitter::new(turn.collector, turn.outbox, Anchoring::None);
    while let Some(tuple) = rest.next() {
        let anchors = if shares_edges {
            let position = *first + (tuples.len() - rest.len() - 1) as u32;
            cut_own_anchors(frame, position, tuple.anchors, &mut own_anchors);
            &own_anchors
        } else if is_tracked {
            tuple.anchors
        } else {
            &[]
        };
        if !T::FIXED_SIZE {
            out.collector.mixed_sender = tuple.sender;
        }
        let ticket = Ticket::new(anchors, mailbox);
        let returned = guard(
            #[inline(always)]
            || bolt.execute(tuple.input, ticket.receipt(), &mut out),
        );

        let (verdict, children) = (ticket.verdict.get(), ticket.children.get());
        match (verdict, anchors, returned) {
            (Some(Signal::Ack), [], Ok(())) => {}
            (Some(Signal::Ack), [anchor], Ok(())) => {
                out.collector
                    .ack(&mut out.outbox, Anchor::from_bytes(anchor).with_children(children));
            }
            (_, _, returned) => {
                outcome = turn.settle(verdict, anchors, children, returned);
                break;
            }
        }
        if interrupt.is_raised() {
            break;
        }
    }
    *tuples = rest;
    outcome
}

/// The anchors of the tuple at `position`, in a frame whose edges stand for several tuples or receivers.
#[inline(never)]
fn cut_own_anchors(
    frame: &Frame,
    position: u32,
    record: &[AnchorBytes],
    own: &mut SmallVec<[AnchorBytes; 1]>,
) {
    let anchors = if frame.header.is_slice() { frame.slice_anchors() } else { record };
    own.clear();
    own.extend(
        anchors.iter().map(|whole| frame.anchor_of(whole, position..position + 1).to_bytes()),
    );
}
