//! The coordinator of a partitioned source.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::partition::{self, Partition};
use super::{BatchCoordinator, PartitionedSpout, Readiness, SpoutContext};
use crate::engine::base::{Failure, impl_debug};
use crate::trident::Kind;

/// A source with no partitions is asked this often whether it has some now.
const EMPTY_SOURCE_POLL: Duration = Duration::from_millis(250);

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
    pub(super) fn open(mut source: S, kind: Kind, context: &SpoutContext) -> Result<Self, Failure> {
        source.open_coordinator(context)?;
        let context = context.clone();
        Ok(Self { source, kind, context, committed_txid: 0, committed: BTreeMap::new() })
    }

    fn list(&mut self) -> Result<Vec<String>, Failure> {
        let mut partitions = self.source.partitions()?;
        partitions.sort_unstable();
        partitions.dedup();
        self.source.order_partitions(&mut partitions);
        Ok(partitions)
    }

    /// Removes what a failed commit of `txid` stored for partitions that its replay will not read.
    fn forget(&self, names: Vec<String>, txid: u64) -> Result<(), Failure> {
        let mut gone = Partition::<S::Position>::claim_all(names, &self.context)?;
        partition::save(&mut gone, &self.context, |partition, writes| {
            partition.positions.remove(txid, writes);
            Ok(())
        })
    }
}

impl<S: PartitionedSpout> BatchCoordinator<Vec<String>> for PartitionCoordinator<S> {
    fn is_ready(
        &mut self,
        txid: u64,
        previous: Option<&Vec<String>>,
    ) -> Result<Readiness, Failure> {
        match self.source.is_batch_ready(txid)? {
            Readiness::Ready => {}
            later => return Ok(later),
        }
        let partitions = self.list()?;
        if txid > self.committed_txid + 1 && previous != Some(&partitions) {
            return Ok(Readiness::Idle);
        }
        let mut soonest = None;
        for name in partitions {
            if !self.committed.contains_key(&name) {
                let positions = partition::positions::<S::Position>(&name, &self.context)?;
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
                let listed = BTreeSet::from_iter(&partitions);
                let gone = current.into_iter().flatten().filter(|it| !listed.contains(it));
                self.forget(gone.cloned().collect(), txid)?;
                Ok(partitions)
            }
        }
    }

    fn success(&mut self, txid: u64) -> Result<(), Failure> {
        self.committed_txid = txid;
        self.committed.clear();
        Ok(())
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.source.close()
    }
}
