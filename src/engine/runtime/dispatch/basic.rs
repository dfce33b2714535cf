//! The loop of a [`BasicBolt`], which anchors and acks for it.

use std::cell::Cell;

use super::Delivery;
use crate::engine::ack::{Anchor, Anchoring, Lineage, Part};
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
    let mut out = match own_anchors {
        1 => Emitter::for_executing(turn.collector, turn.outbox),
        _ => Emitter::new(turn.collector, turn.outbox, Anchoring::to(&parent)),
    };
    let offered = these.len();
    if header.is_slice() {
        out.slice_if_worthwhile(offered);
    }

    let own_part = (own_anchors == 1).then_some(&frame.part);
    let outcome = B::compile_beside_execute(|| {
        execute_each(bolt, &mut these, &mut out, own_part, turn.interrupt)
    });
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
    outcome.or_else(|failure| {
        let own = (own_anchors == 1).then(|| *turn.outbox.parent().own_anchor());
        turn.fail(1, own.as_ref().map_or(common, std::slice::from_ref), failure)
    })
}

/// Executes tuples until one fails or the turn is interrupted. With an `own_part`, each has one anchor, of whose edge
/// this task has to ack that part.
#[inline]
fn execute_each<B: BasicBolt<T>, T: Tuple>(
    bolt: &mut B,
    tuples: &mut Tuples<T>,
    out: &mut Emitter<B::Output>,
    own_part: Option<&Part>,
    interrupt: &Interrupt,
) -> Result<(), Failure> {
    let mut rest = *tuples;
    let has_own_anchor = own_part.is_some() && rest.anchors_each() == 1;
    let owns_whole_edge = has_own_anchor && own_part.is_some_and(|part| part.is_whole());
    let outcome = loop {
        let Some(tuple) = rest.next() else { break Ok(()) };
        if let (true, &[whole]) = (owns_whole_edge, tuple.anchors) {
            out.outbox.parent().begin(whole);
        } else if let (Some(part), [whole]) = (own_part, tuple.anchors) {
            out.outbox.parent().begin(part.of(Anchor::from_bytes(whole)).to_bytes());
        }
        if !T::FIXED_SIZE {
            out.collector.mixed_sender = tuple.sender;
        }
        if let failed @ Err(_) = guard(
            #[inline(always)]
            || bolt.execute(tuple.input, out),
        ) {
            break failed;
        }
        if has_own_anchor && let Some(ack) = out.outbox.parent().succeed() {
            out.collector.ack(&mut out.outbox, ack);
        }
        if interrupt.is_raised() {
            break Ok(());
        }
    };
    *tuples = rest;
    outcome
}
