//! The loop of a [`BasicBolt`], which anchors and acks for it.

use std::cell::Cell;

use super::Delivery;
use crate::engine::ack::{Anchor, Anchoring, Lineage, Part, RootId};
use crate::engine::base::{Failure, guard};
use crate::engine::component::{BasicBolt, Emitter};
use crate::engine::flow::{Interrupt, Tuples};
use crate::engine::tuple::Tuple;

#[inline]
pub(super) fn execute<B: BasicBolt<T>, T: Tuple>(
    bolt: &mut B,
    Delivery { tuples, frame, first, turn }: &mut Delivery<T>,
) -> Result<(), Failure> {
    let (header, children) = (frame.header, Cell::new(0));
    let own_anchors = if header.is_tracked() { header.record_anchors() } else { 0 };
    // The anchors that all the tuples of this call have in common. One with several of its own gets a call to itself.
    let (common, mut these) = match own_anchors {
        0 | 1 => (frame.slice_anchors(), *tuples),
        _ => (tuples.peek_anchors(), tuples.first(1)),
    };
    let parent = Lineage { anchors: common, children: &children };
    let anchoring = match own_anchors {
        1 => Anchoring::Tree { root: RootId::NONE, children: &children },
        _ => Anchoring::to(&parent),
    };
    let (mut out, offered) = (Emitter::new(turn.collector, turn.outbox, anchoring), these.len());
    if header.is_slice() {
        out.slice_if_worthwhile(offered);
    }

    let own_part = (own_anchors == 1).then_some(frame.part);
    let outcome = execute_each(bolt, &mut these, &mut out, (own_part, &children), turn.interrupt);
    if own_anchors > 1 {
        tuples.pass(1)
    } else {
        *tuples = these
    }

    let acked = (offered - these.len() - usize::from(outcome.is_err())) as u32;
    if acked > 0 {
        for whole in common {
            let anchor = frame.anchor_of(whole, *first..*first + acked);
            turn.collector.ack(turn.outbox, anchor.with_children(children.get()));
        }
    }
    outcome.or_else(|(failure, own)| {
        let own = own.map(Anchor::to_bytes);
        turn.fail(1, own.as_ref().map_or(common, std::slice::from_ref), failure)
    })
}

/// Executes tuples until one fails or the turn is interrupted. If each has one anchor of its own, `own_part` is the
/// part of its edge that this task has to ack, and an error comes with the anchor.
#[inline(never)]
fn execute_each<B: BasicBolt<T>, T: Tuple>(
    bolt: &mut B,
    tuples: &mut Tuples<T>,
    out: &mut Emitter<B::Output>,
    (own_part, children): (Option<Part>, &Cell<u64>),
    interrupt: &Interrupt,
) -> Result<(), (Failure, Option<Anchor>)> {
    let (mut rest, mut outcome) = (*tuples, Ok(()));
    let shared_part = own_part.filter(|part| !part.is_whole());
    for tuple in rest.by_ref() {
        let mut anchor = None;
        if let (Some(_), [whole, ..]) = (own_part, tuple.anchors) {
            let whole = Anchor::from_bytes(whole);
            let own = shared_part.map_or(whole, |part| part.of(whole));
            out.move_to_tree(own.root);
            // The ack is the tuple's own edge and those of its children, all in one.
            children.set(own.edge);
            anchor = Some(own);
        }
        if !T::FIXED_SIZE {
            out.collector.mixed_sender = tuple.sender;
        }
        if let Err(failure) = guard(
            #[inline(always)]
            || bolt.execute(tuple.input, out),
        ) {
            outcome = Err((failure, anchor));
            break;
        }
        if let Some(Anchor { root, .. }) = anchor {
            out.collector.ack(out.outbox, Anchor { root, edge: children.get() });
        }
        if interrupt.is_raised() {
            break;
        }
    }
    *tuples = rest;
    outcome
}
