//! The coordinator and the two emitters that run a partitioned source.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{
    BatchCoordinator, BatchEmitter, PartitionedSpout, Readiness, ReplayableSpout, SpoutContext,
};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::Emitter;
use crate::io::store::Lease;
use crate::trident::progress::{RotatingState, Writes, escape, failure};
use crate::trident::{Batch, Kind, Storable};

/// A source with no partitions is asked this often whether it has some now.
const EMPTY_SOURCE_POLL: Duration = Duration::from_millis(250);

/// A partition's stored positions, and the right to change them.
struct Partition<P> {
    name: String,
    lease: Lease,
    positions: RotatingState<P>,
}

impl<P: Storable> Partition<P> {
    fn claim(name: String, context: &SpoutContext) -> Result<Self, Failure> {
        let key = format!("{}/owners/{}", context.folder(), escape(&name));
        let lease = Lease::claim(&**context.store(), &key).map_err(failure)?;
        Ok(Self { positions: Self::positions(&name, context)?, name, lease })
    }

    fn positions(name: &str, context: &SpoutContext) -> Result<RotatingState<P>, Failure> {
        let folder = format!("{}/partitions/{}", context.folder(), escape(name));
        RotatingState::load(&**context.store(), folder).map_err(failure)
    }
}

fn save<P>(writes: Writes, owned: &[Partition<P>], context: &SpoutContext) -> Result<(), Failure> {
    if writes.is_empty() {
        return Ok(());
    }
    let transaction = owned.iter().fold(writes.0, |all, partition| all.under(&partition.lease));
    context.store().commit(&transaction).map_err(failure)
}

/// Lists the partitions of each batch.
///
/// The list changes only at the oldest transaction. Otherwise a partition's new task could start from a
/// position that its old task is about to move.
pub struct PartitionCoordinator<S: PartitionedSpout> {
    source: S,
    kind: Kind,
    context: SpoutContext,
    committed_txid: u64,
    /// Read when they are first needed after each success.
    committed: BTreeMap<String, Option<S::Position>>,
}

impl_debug!(PartitionCoordinator<S> {} where S: PartitionedSpout);

impl<S: PartitionedSpout> PartitionCoordinator<S> {
    pub(super) fn new(source: S, kind: Kind, context: &SpoutContext) -> Self {
        let context = context.clone();
        Self { source, kind, context, committed_txid: 0, committed: BTreeMap::new() }
    }

    fn list(&mut self) -> Result<Vec<String>, Failure> {
        let mut partitions = self.source.partitions()?;
        partitions.sort_unstable();
        partitions.dedup();
        self.source.order_partitions(&mut partitions);
        Ok(partitions)
    }

    /// Removes what a failed commit of `txid` stored for a partition that its replay will not read.
    fn forget(&self, name: &str, txid: u64) -> Result<(), Failure> {
        let mut partition = Partition::<S::Position>::claim(name.into(), &self.context)?;
        let mut writes = Writes::default();
        partition.positions.remove(txid, &mut writes);
        save(writes, &[partition], &self.context)
    }
}

impl<S: PartitionedSpout> BatchCoordinator<Vec<String>> for PartitionCoordinator<S> {
    fn is_ready(
        &mut self,
        txid: u64,
        previous: Option<&Vec<String>>,
    ) -> Result<Readiness, Failure> {
        let partitions = self.list()?;
        if txid > self.committed_txid + 1 && previous != Some(&partitions) {
            return Ok(Readiness::Idle);
        }
        let mut soonest = None;
        for name in partitions {
            if !self.committed.contains_key(&name) {
                let positions = Partition::<S::Position>::positions(&name, &self.context)?;
                let position = positions.previous(self.committed_txid + 1).cloned();
                self.committed.insert(name.clone(), position);
            }
            match self.source.is_ready(&name, self.committed[&name].as_ref())? {
                Readiness::Ready => return Ok(Readiness::Ready),
                later => soonest = Some(later.min(soonest.unwrap_or(later))),
            }
        }
        Ok(soonest.unwrap_or(Readiness::AskAgainIn(EMPTY_SOURCE_POLL)))
    }

    fn initialize_transaction(
        &mut self,
        txid: u64,
        previous: Option<&Vec<String>>,
        current: Option<&Vec<String>>,
    ) -> Result<Vec<String>, Failure> {
        match (current, previous) {
            (Some(current), _) if self.kind == Kind::Transactional => Ok(current.clone()),
            (_, Some(previous)) if txid > self.committed_txid + 1 => Ok(previous.clone()),
            _ => {
                let partitions = self.list()?;
                let mut gone = current.into_iter().flatten().filter(|it| !partitions.contains(it));
                gone.try_for_each(|name| self.forget(name, txid))?;
                Ok(partitions)
            }
        }
    }

    fn success(&mut self, txid: u64) -> Result<(), Failure> {
        self.committed_txid = txid;
        self.committed.clear();
        Ok(())
    }
}

/// One task's partitions.
struct Share<S: PartitionedSpout> {
    source: S,
    context: SpoutContext,
    /// The list that `owned` was dealt from. `None` if what is stored must be read again.
    dealt_from: Option<Vec<String>>,
    owned: Vec<Partition<S::Position>>,
    committed_txid: u64,
}

impl<S: PartitionedSpout> Share<S> {
    fn new(source: S, context: &SpoutContext) -> Self {
        let context = context.clone();
        Self { source, context, dealt_from: None, owned: Vec::new(), committed_txid: 0 }
    }

    fn deal(&mut self, partitions: Vec<String>) -> Result<(), Failure> {
        if self.dealt_from.as_ref() != Some(&partitions) {
            self.dealt_from = None;
            let (index, tasks) =
                (self.context.task().task_index(), self.context.task().parallelism());
            let names = self.source.partitions_for_task(&partitions, index, tasks);
            self.source.refresh_partitions(&names)?;
            let claimed = names.into_iter().map(|name| Partition::claim(name, &self.context));
            self.owned = claimed.collect::<Result<_, _>>()?;
            self.dealt_from = Some(partitions);
        }
        Ok(())
    }

    /// Stores the positions of `txid` for the partitions that have one, and cleans up old ones.
    fn store(
        &mut self,
        txid: u64,
        mut positions: BTreeMap<String, S::Position>,
    ) -> Result<(), Failure> {
        let (dealt_from, mut writes) = (self.dealt_from.take(), Writes::default());
        for partition in &mut self.owned {
            if let Some(position) = positions.remove(&partition.name) {
                partition.positions.put(txid, position, &mut writes)?;
                partition.positions.clean_up(self.committed_txid, &mut writes);
            }
        }
        save(writes, &self.owned, &self.context)?;
        self.dealt_from = dealt_from;
        Ok(())
    }
}

/// Emits a batch anew once, and from its stored positions ever after.
pub struct TransactionalExecutor<S: PartitionedSpout>(Share<S>);

impl_debug!(TransactionalExecutor<S> {} where S: PartitionedSpout);

impl<S: PartitionedSpout> TransactionalExecutor<S> {
    pub(super) fn new(source: S, context: &SpoutContext) -> Self {
        Self(Share::new(source, context))
    }
}

impl<S: ReplayableSpout> BatchEmitter<Vec<String>, S::Output> for TransactionalExecutor<S> {
    fn emit_batch(
        &mut self,
        batch: Batch,
        partitions: Vec<String>,
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        self.0.deal(partitions)?;
        let (source, mut new) = (&mut self.0.source, BTreeMap::new());
        for Partition { name, positions, .. } in &self.0.owned {
            match positions.get(batch.txid) {
                Some(position) => source.emit_again(batch, name, position, out)?,
                // The first attempt never got here, and a later batch has taken the records.
                None if positions.last_txid() > Some(batch.txid) => {}
                None => {
                    let position =
                        source.emit_new(batch, name, positions.previous(batch.txid), out)?;
                    new.insert(name.clone(), position);
                }
            }
        }
        self.0.store(batch.txid, new)
    }

    fn success(&mut self, batch: Batch) -> Result<(), Failure> {
        self.0.committed_txid = batch.txid;
        Ok(())
    }
}

/// Emits every attempt anew, and stores the positions of the one that commits.
pub struct OpaqueExecutor<S: PartitionedSpout> {
    share: Share<S>,
    uncommitted: BTreeMap<u64, BTreeMap<String, S::Position>>,
}

impl_debug!(OpaqueExecutor<S> {} where S: PartitionedSpout);

impl<S: PartitionedSpout> OpaqueExecutor<S> {
    pub(super) fn new(source: S, context: &SpoutContext) -> Self {
        Self { share: Share::new(source, context), uncommitted: BTreeMap::new() }
    }
}

impl<S: PartitionedSpout> BatchEmitter<Vec<String>, S::Output> for OpaqueExecutor<S> {
    fn emit_batch(
        &mut self,
        batch: Batch,
        partitions: Vec<String>,
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        self.uncommitted.retain(|&txid, _| txid < batch.txid);
        self.share.deal(partitions)?;
        let (in_flight, mut new) = (self.uncommitted.get(&(batch.txid - 1)), BTreeMap::new());
        for Partition { name, positions, .. } in &self.share.owned {
            let previous = in_flight.and_then(|it| it.get(name)).or(positions.previous(batch.txid));
            new.insert(name.clone(), self.share.source.emit_new(batch, name, previous, out)?);
        }
        self.uncommitted.insert(batch.txid, new);
        Ok(())
    }

    fn commit(&mut self, batch: Batch) -> Result<(), Failure> {
        self.share.committed_txid = batch.txid - 1;
        let positions = self.uncommitted.remove(&batch.txid).unwrap_or_default();
        self.share.store(batch.txid, positions)
    }
}
