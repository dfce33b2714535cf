//! The bolt around every operation: it sorts tuples into batches, and finds out when one is whole.
//!
//! Tuples and markers all join the batch's tuple tree, so a batch that lost any of them never commits.
//! What the tree cannot see is a task that restarts and forgets tuples that it has acked. Such a task
//! has also missed an opening marker, and fails the batch for that.

use std::collections::BTreeMap;

use super::Batch;
use super::batch::{Announcer, Commit, Marker, Step, fatal_if_permanent};
use crate::engine::base::{Failure, TaskId};
use crate::engine::component::{
    BasicBolt, Bolt, Component, DetachedReceipt, Emitter, Receipt, TaskContext,
};
use crate::engine::tuple::{Input, Tuple};

/// What one task does with each batch. An error fails the batch, unless it is fatal.
pub(super) trait Operation: 'static {
    type Input: Tuple;
    type Output: Tuple;
    /// What it keeps for a batch in flight.
    type Partial: Default;

    fn execute(
        &mut self,
        partial: &mut Self::Partial,
        input: Input<Self::Input>,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;

    /// The task has had all of the batch. Unless it fails, it leaves the partial empty, for a later batch
    /// to reuse its memory.
    fn finish(
        &mut self,
        _: Batch,
        _: &mut Self::Partial,
        _: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure> {
        Ok(())
    }
}

/// A stage's place in the topology.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The number of tasks that feed each of its tasks.
    pub(super) senders: usize,
    /// It finishes a batch in the commit, because it writes state or follows a stage that does.
    pub(super) awaits_commit: bool,
    pub(super) has_subscribers: bool,
}

pub(super) struct Stage<O: Operation> {
    operation: O,
    position: Position,
    announcer: Announcer,
    /// By task id.
    senders: Vec<Sender>,
    /// The batch that was used last. It is kept out of `others`, so that a tuple needs no search.
    active: Option<InFlight<O::Partial>>,
    others: BTreeMap<u64, InFlight<O::Partial>>,
    /// A task whose batch is the active one and has been announced, so that its tuples need no checks.
    in_stride: Option<TaskId>,
    /// Emptied partials. There are never more than there have been batches in flight.
    spares: Vec<O::Partial>,
}

#[derive(Clone, Copy, Default)]
struct Sender {
    batch: Option<Batch>,
    next_sequence: Option<u64>,
}

struct InFlight<P> {
    batch: Batch,
    /// `None` once the batch has failed here.
    partial: Option<P>,
    opened: usize,
    ended: usize,
    /// Keeps the tree open until the batch is finished: its first marker's, or its commit's.
    held: Option<DetachedReceipt>,
}

impl<P> InFlight<P> {
    fn fail(&mut self) {
        (self.partial, self.held) = (None, None);
    }
}

impl<O: Operation> Stage<O> {
    pub(super) fn new(operation: O, position: Position) -> Self {
        let (senders, active, others, in_stride, spares) = Default::default();
        Self {
            operation,
            position,
            announcer: Announcer::new(),
            senders,
            active,
            others,
            in_stride,
            spares,
        }
    }

    #[inline]
    fn sender(&mut self, out: &Emitter<O::Output>) -> &mut Sender {
        let index = out.source_task().index();
        if index >= self.senders.len() {
            self.senders.resize(index + 1, Sender::default());
        }
        &mut self.senders[index]
    }

    /// Makes `batch` the active one, unless it is over or has been replaced by a later attempt.
    #[inline]
    fn activate(&mut self, batch: Batch) -> bool {
        self.active.as_ref().is_some_and(|active| active.batch == batch) || self.switch_to(batch)
    }

    #[inline(never)]
    fn switch_to(&mut self, batch: Batch) -> bool {
        self.others.extend(self.active.take().map(|active| (active.batch.txid, active)));
        let oldest_txid = self.announcer.oldest_txid;
        while self.others.first_key_value().is_some_and(|(&txid, _)| txid < oldest_txid) {
            self.others.pop_first();
        }
        let is_replaced = self.others.get(&batch.txid).is_some_and(|known| known.batch > batch);
        if batch.txid < oldest_txid || is_replaced {
            return false;
        }
        let known = self.others.remove(&batch.txid).filter(|known| known.batch == batch);
        let fresh = || InFlight {
            batch,
            partial: Some(self.spares.pop().unwrap_or_default()),
            opened: 0,
            ended: 0,
            held: None,
        };
        self.active = Some(known.unwrap_or_else(fresh));
        true
    }

    /// Makes the batch of the tuple at hand the active one, and says whether it still needs its tuples.
    #[inline(never)]
    fn enter_batch(&mut self, out: &mut Emitter<O::Output>) -> Result<bool, Failure> {
        self.in_stride = None;
        let Some(batch) = self.sender(out).batch else {
            return Err(Failure::new("this task has missed the start of a tuple's batch"));
        };
        if !self.activate(batch) || self.active.as_ref().is_none_or(|it| it.partial.is_none()) {
            return Ok(false);
        }
        if self.position.has_subscribers {
            self.announcer
                .resume(batch, out)
                .map_err(|it| self.fail(batch, it.into(), out.context()))?;
        }
        self.in_stride = Some(out.source_task());
        Ok(true)
    }

    fn finish_if_whole(&mut self, out: &mut Emitter<O::Output>) -> Result<(), Failure> {
        let Position { senders, has_subscribers, .. } = self.position;
        let whole = self.active.take_if(|it| it.ended == senders && it.held.is_some());
        let Some(InFlight { batch, partial: Some(mut partial), held: Some(mut held), .. }) = whole
        else {
            return Ok(());
        };
        let parent = held.lineage();
        let mut out = out.anchored(&parent);
        if has_subscribers {
            self.announcer.resume(batch, &mut out)?;
        }
        self.operation.finish(batch, &mut partial, &mut out)?;
        self.spares.push(partial);
        if has_subscribers {
            self.announcer.announce(batch, Step::End, &mut out)?;
        }
        held.ack();
        Ok(())
    }

    fn mark(
        &mut self,
        Marker { batch, step, .. }: Marker,
        receipt: Receipt,
        out: &mut Emitter<O::Output>,
    ) -> Result<(), Failure> {
        let Some(active) = self.active.as_mut().filter(|it| it.partial.is_some()) else {
            return Ok(());
        };
        let is_first = active.opened == 0;
        active.opened += usize::from(step == Step::Open);
        active.ended += usize::from(step == Step::End);
        if active.opened < active.ended.max(1) {
            return Err(missed(batch));
        }
        if is_first && self.position.has_subscribers {
            self.announcer.announce(batch, Step::Open, &mut out.anchored(&receipt))?;
        }
        if is_first && !self.position.awaits_commit {
            active.held = Some(receipt.detach());
        } else {
            receipt.ack();
        }
        self.finish_if_whole(out)
    }

    #[cold]
    fn fail(&mut self, batch: Batch, failure: Failure, context: &TaskContext) -> Failure {
        tracing::warn!(task = ?context, %batch, %failure, "failing a batch");
        self.active.iter_mut().for_each(InFlight::fail);
        // A DRPC call, which has no master and so no epoch, fails alone and is never replayed.
        if batch.epoch == 0 { failure } else { fatal_if_permanent(batch, failure) }
    }
}

fn missed(batch: Batch) -> Failure {
    Failure::new(format!("this task has missed a part of {batch}"))
}

impl<O: Operation> Component for Stage<O> {
    type Output = O::Output;
}

impl<O: Operation> BasicBolt<O::Input> for Stage<O> {
    #[inline(always)]
    fn execute(
        &mut self,
        input: Input<O::Input>,
        out: &mut Emitter<O::Output>,
    ) -> Result<(), Failure> {
        if self.in_stride != Some(out.source_task()) && !self.enter_batch(out)? {
            return Ok(());
        }
        let Some(InFlight { batch, partial: Some(partial), .. }) = &mut self.active else {
            return Ok(());
        };
        let Err(failure) = self.operation.execute(partial, input, out) else { return Ok(()) };
        let batch = *batch;
        Err(self.fail(batch, failure, out.context()))
    }
}

impl<O: Operation> Bolt<Marker> for Stage<O> {
    fn execute(
        &mut self,
        marker: Input<Marker>,
        receipt: Receipt,
        out: &mut Emitter<O::Output>,
    ) -> Result<(), Failure> {
        let marker @ Marker { batch, step, oldest_txid, sequence } = marker.deserialize()?;
        self.in_stride = None;
        let sender = self.sender(out);
        sender.batch = (step != Step::End).then_some(batch);
        let expected = sender.next_sequence.replace(sequence.wrapping_add(1));
        if expected.is_some_and(|expected| expected != sequence) {
            self.active.iter_mut().chain(self.others.values_mut()).for_each(InFlight::fail);
        }
        self.announcer.oldest_txid = self.announcer.oldest_txid.max(oldest_txid);
        if !self.activate(batch) {
            receipt.ack();
            return Ok(());
        }
        self.mark(marker, receipt, out).map_err(|failure| self.fail(batch, failure, out.context()))
    }
}

impl<O: Operation> Bolt<Commit> for Stage<O> {
    fn execute(
        &mut self,
        commit: Input<Commit>,
        receipt: Receipt,
        out: &mut Emitter<O::Output>,
    ) -> Result<(), Failure> {
        let (batch, senders) = (Batch::from(&commit.0), self.position.senders);
        self.in_stride = None;
        // Every sender opens a batch while it is processed, even one that ends it in the commit.
        let active = if self.activate(batch) { self.active.as_mut() } else { None };
        let active = active.filter(|it| it.partial.is_some() && it.opened == senders);
        active.ok_or_else(|| missed(batch))?.held = Some(receipt.detach());
        self.finish_if_whole(out).map_err(|failure| self.fail(batch, failure, out.context()))
    }
}
