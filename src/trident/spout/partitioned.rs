//! Sources that consist of partitions, each read from a position.

use super::partitioned_executor::{OpaqueExecutor, PartitionCoordinator, TransactionalExecutor};
use super::{Readiness, SpoutContext, TridentSpout};
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::engine::tuple::Tuple;
use crate::trident::{Batch, Kind, Storable};

/// A source of named partitions. Trident deals them to tasks, and stores their positions by name, so
/// the number of tasks may change between runs.
///
/// The coordinator and each task have a clone. [`Opaque`] and [`Transactional`] run it.
#[expect(unused_variables, reason = "the names document the defaults")]
pub trait PartitionedSpout: Clone + Send + 'static {
    /// The type of its tuples.
    type Output: Tuple;
    /// What a batch took from one partition.
    type Position: Storable;

    /// On the coordinator: the partitions for a new batch. It is called often. A changed list takes
    /// effect once the batches in flight have committed.
    fn partitions(&mut self) -> Result<Vec<String>, Failure>;

    /// On the coordinator: whether a partition has records after its last committed batch.
    fn is_ready(
        &mut self,
        partition: &str,
        committed: Option<&Self::Position>,
    ) -> Result<Readiness, Failure>;

    /// Puts the partitions in the order in which they are dealt. By default that is by name.
    fn order_partitions(&self, partitions: &mut [String]) {
        partitions.sort_unstable();
    }

    /// The share of task number `task` of `tasks`. By default they are dealt in turn.
    fn partitions_for_task(&self, ordered: &[String], task: usize, tasks: usize) -> Vec<String> {
        ordered.iter().skip(task).step_by(tasks).cloned().collect()
    }

    /// Tells a task its share, before its first batch and whenever that may have changed.
    fn refresh_partitions(&mut self, partitions: &[String]) -> Result<(), Failure> {
        Ok(())
    }

    /// Emits a batch's worth of the records that follow `previous`, perhaps none, and says which.
    fn emit_new(
        &mut self,
        batch: Batch,
        partition: &str,
        previous: Option<&Self::Position>,
        out: &mut Emitter<Self::Output>,
    ) -> Result<Self::Position, Failure>;

    /// As [`TridentSpout::may_block`].
    fn may_block(&self) -> bool {
        true
    }
}

/// A partitioned source that can emit a batch again, exactly.
pub trait ReplayableSpout: PartitionedSpout {
    /// Emits the records for which [`emit_new`](PartitionedSpout::emit_new) returned `position`.
    fn emit_again(
        &mut self,
        batch: Batch,
        partition: &str,
        position: &Self::Position,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;
}

/// Runs a partitioned source so that a replay has the same records. Positions are stored as each batch
/// is first emitted.
#[derive(Clone, Debug)]
pub struct Transactional<S>(pub S);

/// Runs a partitioned source so that a replay reads anew from the batch before it. Positions are stored
/// in the commit.
#[derive(Clone, Debug)]
pub struct Opaque<S>(pub S);

impl<S: ReplayableSpout> TridentSpout for Transactional<S> {
    type Output = S::Output;
    type Metadata = Vec<String>;
    type Coordinator = PartitionCoordinator<S>;
    type Emitter = TransactionalExecutor<S>;

    fn kind(&self) -> Kind {
        Kind::Transactional
    }

    fn coordinator(&self, context: &SpoutContext) -> Result<Self::Coordinator, Failure> {
        Ok(PartitionCoordinator::new(self.0.clone(), self.kind(), context))
    }

    fn emitter(&self, context: &SpoutContext) -> Result<Self::Emitter, Failure> {
        Ok(TransactionalExecutor::new(self.0.clone(), context))
    }

    fn may_block(&self) -> bool {
        self.0.may_block()
    }
}

impl<S: PartitionedSpout> TridentSpout for Opaque<S> {
    type Output = S::Output;
    type Metadata = Vec<String>;
    type Coordinator = PartitionCoordinator<S>;
    type Emitter = OpaqueExecutor<S>;

    fn kind(&self) -> Kind {
        Kind::Opaque
    }

    fn coordinator(&self, context: &SpoutContext) -> Result<Self::Coordinator, Failure> {
        Ok(PartitionCoordinator::new(self.0.clone(), self.kind(), context))
    }

    fn emitter(&self, context: &SpoutContext) -> Result<Self::Emitter, Failure> {
        Ok(OpaqueExecutor::new(self.0.clone(), context))
    }

    fn is_committer(&self) -> bool {
        true
    }

    fn may_block(&self) -> bool {
        self.0.may_block()
    }
}
