//! Gathers an ordinary spout's tuples into batches.
//!
//! The spout runs as it does anywhere. A bolt queues its tuples with their receipts, which are acked when
//! their batch succeeds and failed when it is replayed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::{BatchCoordinator, BatchEmitter, Readiness, SpoutContext, TridentSpout};
use crate::engine::base::{Failure, lock};
use crate::engine::component::{
    Bolt, Component, DetachedReceipt, Drain, Emitter, Receipt, TaskContext,
};
use crate::engine::tuple::{Input, Retained, Tuple};
use crate::trident::{Batch, Kind};

struct Queue<T> {
    /// At most one batch. When it is full, the intake pushes back.
    waiting: VecDeque<(Retained<T>, DetachedReceipt)>,
    /// The coordinator's share of the work: each transaction's tuples, from its start to its success.
    batches: BTreeMap<u64, Vec<(Retained<T>, DetachedReceipt)>>,
    has_ended: bool,
    master: Option<Waker>,
    intake: Option<Waker>,
}

/// The Trident spout that an [`Intake`] feeds, with its coordinator and its one emitter.
pub(in crate::trident) struct Gathered<T> {
    queue: Arc<Mutex<Queue<T>>>,
    max_batch: usize,
}

impl<T> Gathered<T> {
    pub(in crate::trident) fn new(max_batch: usize) -> Self {
        let (waiting, batches, has_ended, master, intake) = Default::default();
        let queue = Queue { waiting, batches, has_ended, master, intake };
        Self { queue: Arc::new(Mutex::new(queue)), max_batch }
    }
}

impl<T> Clone for Gathered<T> {
    fn clone(&self) -> Self {
        Self { queue: Arc::clone(&self.queue), max_batch: self.max_batch }
    }
}

impl<T: Tuple> TridentSpout for Gathered<T> {
    type Output = T;
    type Metadata = ();
    type Coordinator = Self;
    type Emitter = Self;

    fn kind(&self) -> Kind {
        Kind::NonTransactional
    }

    fn coordinator(&self, context: &SpoutContext) -> Result<Self, Failure> {
        lock(&self.queue).master = Some(context.task().waker().clone());
        Ok(self.clone())
    }

    fn emitter(&self, _: &SpoutContext) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn may_block(&self) -> bool {
        false
    }
}

impl<T: Tuple> BatchCoordinator<()> for Gathered<T> {
    fn is_ready(&mut self, _: u64, _: Option<&()>) -> Result<Readiness, Failure> {
        let queue = lock(&self.queue);
        Ok(match (queue.waiting.is_empty(), queue.has_ended) {
            (false, _) => Readiness::Ready,
            (true, false) => Readiness::Idle,
            (true, true) => Readiness::Exhausted,
        })
    }

    fn initialize_transaction(
        &mut self,
        txid: u64,
        _: Option<&()>,
        _: Option<&()>,
    ) -> Result<(), Failure> {
        let mut queue = lock(&self.queue);
        let tuples = queue.waiting.drain(..).collect();
        // This drops the receipts of an earlier attempt, which fails them.
        queue.batches.insert(txid, tuples);
        queue.intake.iter().for_each(Waker::wake_by_ref);
        Ok(())
    }

    fn success(&mut self, txid: u64) -> Result<(), Failure> {
        let tuples = lock(&self.queue).batches.remove(&txid);
        tuples.into_iter().flatten().for_each(|(_, receipt)| receipt.ack());
        Ok(())
    }

    fn drain(&mut self) -> Drain {
        Drain::UntilDone
    }
}

impl<T: Tuple> BatchEmitter<(), T> for Gathered<T> {
    fn emit_batch(&mut self, batch: Batch, (): (), out: &mut Emitter<T>) -> Result<(), Failure> {
        let queue = lock(&self.queue);
        let mut tuples = queue.batches.get(&batch.txid).into_iter().flatten();
        Ok(tuples.try_for_each(|(tuple, _)| out.emit(tuple.as_input()))?)
    }
}

pub(in crate::trident) struct Intake<T>(pub(in crate::trident) Gathered<T>);

impl<T: Tuple> Component for Intake<T> {
    type Output = ();

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        lock(&self.0.queue).intake = Some(context.waker().clone());
        Ok(())
    }

    fn wake(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        if lock(&self.0.queue).waiting.len() < self.0.max_batch {
            out.resume();
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        let mut queue = lock(&self.0.queue);
        queue.has_ended = true;
        queue.master.iter().for_each(Waker::wake_by_ref);
        Ok(())
    }
}

impl<T: Tuple> Bolt<T> for Intake<T> {
    fn execute(
        &mut self,
        tuple: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        let mut queue = lock(&self.0.queue);
        if queue.waiting.is_empty() {
            queue.master.iter().for_each(Waker::wake_by_ref);
        }
        queue.waiting.push_back((tuple.retain(), receipt.detach()));
        if queue.waiting.len() >= self.0.max_batch {
            out.pause();
        }
        Ok(())
    }
}
