//! The call of a [`SliceBolt`], whose tuples are one parent and get one verdict.

use std::cell::Cell;

use super::Delivery;
use crate::engine::ack::{Anchor, AnchorBytes, Anchoring, Lineage, Part, merge_trees};
use crate::engine::base::{Failure, guard};
use crate::engine::component::{Emitter, Slice, SliceBolt};
use crate::engine::flow::Tuples;
use crate::engine::tuple::Tuple;

/// What a call emits is in all the trees of its tuples, and a bolt downstream may have to repeat them for every tuple. So for a bolt
/// with subscribers, a call's tuples end where they are in this many.
const MAX_TREES: usize = 64;

pub(super) fn execute<B: SliceBolt<T>, T: Tuple>(
    bolt: &mut B,
    Delivery { tuples, frame, first, turn }: &mut Delivery<T>,
) -> Result<(), Failure> {
    let (header, mut these) = (frame.header, *tuples);
    if header.is_mixed() {
        let sender = these.peek_sender();
        these = these.first(these.take_while(|tuple| tuple.sender == sender).count());
        turn.collector.mixed_sender = sender;
    }
    let mut scratch = std::mem::take(turn.scratch);
    let anchors = &mut scratch.anchors;
    anchors.clear();
    if header.is_slice() {
        let own = |whole| frame.anchor_of(whole, *first..*first + these.len() as u32).to_bytes();
        anchors.extend(frame.slice_anchors().iter().map(own));
    } else if header.is_tracked() && turn.collector.has_subscribers {
        these = these.first(gather_anchors(these, frame.part, MAX_TREES, anchors));
        merge_trees(anchors);
    } else if header.is_tracked() {
        gather_anchors(these, frame.part, usize::MAX, anchors);
    }

    let (count, children) = (these.len(), Cell::new(0));
    let parent = Lineage { anchors, children: &children };
    let mut out = Emitter::new(turn.collector, turn.outbox, Anchoring::to(&parent));
    out.slice_if_worthwhile(count);
    let outcome = guard(|| bolt.execute(Slice::new(these, &mut scratch.archives), &mut out));
    tuples.pass(count);

    let outcome = match outcome {
        Ok(()) => {
            turn.collector.ack_all(turn.outbox, anchors, children.get());
            Ok(())
        }
        Err(failure) => turn.fail(count as u32, anchors, failure),
    };
    *turn.scratch = scratch;
    outcome
}

/// Lists this task's `part` of the tuples' anchors, joining neighbours in one tree, and returns how many tuples that
/// covers.
fn gather_anchors<T: Tuple>(
    tuples: Tuples<T>,
    part: Part,
    max_trees: usize,
    anchors: &mut Vec<AnchorBytes>,
) -> usize {
    let mut covered = 0;
    for tuple in tuples {
        if covered > 0 && anchors.len() + tuple.anchors.len() > max_trees {
            break;
        }
        for own in tuple.anchors.iter().map(|whole| part.of(Anchor::from_bytes(whole))) {
            match anchors.last_mut() {
                Some(last) if Anchor::from_bytes(last).root == own.root => {
                    *last = Anchor::from_bytes(last).with_children(own.edge).to_bytes();
                }
                _ => anchors.push(own.to_bytes()),
            }
        }
        covered += 1;
    }
    covered
}
