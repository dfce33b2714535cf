//! Spouts that need nothing but a transaction id to emit a batch.

use super::{BatchCoordinator, BatchEmitter, Readiness, SpoutContext, TridentSpout};
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::engine::tuple::Tuple;
use crate::trident::{Batch, Kind};

/// A source without metadata. The coordinator and each task have a clone. [`Batches`] runs it.
#[expect(unused_variables, reason = "the names document the defaults")]
pub trait BatchSpout: Clone + Send + 'static {
    /// The type of its tuples.
    type Output: Tuple;

    /// Emits this task's share of a batch. `out.context()` says which task that is.
    fn emit_batch(&mut self, txid: u64, out: &mut Emitter<Self::Output>) -> Result<(), Failure>;

    /// Tells each task that the batch has committed.
    fn ack(&mut self, txid: u64) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a new batch should start. By default one always does.
    fn is_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        Ok(Readiness::Ready)
    }

    /// How it replays a batch. Say `Transactional` if the id alone decides the tuples.
    fn kind(&self) -> Kind {
        Kind::NonTransactional
    }

    /// As [`TridentSpout::may_block`].
    fn may_block(&self) -> bool {
        true
    }
}

/// A [`BatchSpout`] as a [`TridentSpout`].
#[derive(Clone, Debug)]
pub struct Batches<S>(pub S);

impl<S: BatchSpout> TridentSpout for Batches<S> {
    type Output = S::Output;
    type Metadata = ();
    type Coordinator = Self;
    type Emitter = Self;

    fn kind(&self) -> Kind {
        self.0.kind()
    }

    fn coordinator(&self, _: &SpoutContext) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn emitter(&self, _: &SpoutContext) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn may_block(&self) -> bool {
        self.0.may_block()
    }
}

impl<S: BatchSpout> BatchCoordinator<()> for Batches<S> {
    fn is_ready(&mut self, txid: u64, _: Option<&()>) -> Result<Readiness, Failure> {
        self.0.is_ready(txid)
    }

    fn initialize_transaction(
        &mut self,
        _: u64,
        _: Option<&()>,
        _: Option<&()>,
    ) -> Result<(), Failure> {
        Ok(())
    }
}

impl<S: BatchSpout> BatchEmitter<(), S::Output> for Batches<S> {
    fn emit_batch(
        &mut self,
        batch: Batch,
        (): (),
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        self.0.emit_batch(batch.txid, out)
    }

    fn success(&mut self, batch: Batch) -> Result<(), Failure> {
        self.0.ack(batch.txid)
    }
}
