//! One spout's coordinator, with the metadata that it has stored.

use super::group::StoredGroup;
use crate::engine::base::Failure;
use crate::engine::component::Drain;
use crate::io::store::Lease;
use crate::trident::progress::{self, Codec, RotatingState, Writes};
use crate::trident::{BatchCoordinator, Readiness, SpoutContext, TridentSpout};

/// A [`TridentSpoutCoordinator`] of any type.
pub(in crate::trident) trait Coordinate {
    fn recovered(&self) -> &Recovered;
    fn is_ready(&mut self, txid: u64, draining: bool) -> Result<Readiness, Failure>;
    /// Returns the batch's metadata, encoded.
    fn initialize(&mut self, txid: u64, writes: &mut Writes) -> Result<Vec<u8>, Failure>;
    fn record_commit(&mut self, txid: u64, writes: &mut Writes) -> Result<(), Failure>;
    fn record_group(&self, group: &StoredGroup, writes: &mut Writes) -> Result<(), Failure>;
    fn success(&mut self, txid: u64) -> Result<(), Failure>;
    fn close(&mut self) -> Result<(), Failure>;
}

/// Where the last run left a spout.
pub(in crate::trident) struct Recovered {
    pub(super) lease: Lease,
    pub(super) committed: u64,
    pub(super) first_unfinished: Option<u64>,
    pub(super) last_started: u64,
    /// `None` for a new spout, and for progress that was stored without it.
    pub(super) group: Option<StoredGroup>,
}

pub(in crate::trident) struct TridentSpoutCoordinator<S: TridentSpout> {
    coordinator: S::Coordinator,
    metadata: RotatingState<S::Metadata>,
    committed_key: String,
    group_key: String,
    recovered: Recovered,
}

impl<S: TridentSpout> TridentSpoutCoordinator<S> {
    pub(in crate::trident) fn open(spout: &S, context: &SpoutContext) -> Result<Self, Failure> {
        let (store, folder) = (&**context.store(), context.folder());
        let lease = Lease::claim(store, &format!("{folder}/master"))?;
        let committed_key = format!("{folder}/committed");
        let committed = progress::read(store, &committed_key)?.unwrap_or(0);
        let metadata = RotatingState::load(store, format!("{folder}/batches"))?;
        let last_started = metadata.last_txid().unwrap_or(0);
        let first_unfinished = metadata.first_txid_after(committed);
        let group_key = format!("{folder}/group");
        let group = progress::read(store, &group_key)?;
        let recovered = Recovered { lease, committed, first_unfinished, last_started, group };
        let coordinator = spout.coordinator(context)?;
        Ok(Self { coordinator, metadata, committed_key, group_key, recovered })
    }
}

impl<S: TridentSpout> Coordinate for TridentSpoutCoordinator<S> {
    fn recovered(&self) -> &Recovered {
        &self.recovered
    }

    fn is_ready(&mut self, txid: u64, draining: bool) -> Result<Readiness, Failure> {
        if draining && self.coordinator.drain() == Drain::Now {
            return Ok(Readiness::Exhausted);
        }
        self.coordinator.is_ready(txid, self.metadata.previous(txid))
    }

    fn initialize(&mut self, txid: u64, writes: &mut Writes) -> Result<Vec<u8>, Failure> {
        let (previous, current) = (self.metadata.previous(txid), self.metadata.get(txid));
        let metadata = self.coordinator.initialize_transaction(txid, previous, current)?;
        self.metadata.put(txid, metadata, writes)
    }

    fn record_commit(&mut self, txid: u64, writes: &mut Writes) -> Result<(), Failure> {
        let committed = Codec::of::<u64>().encode::<u64>(txid)?;
        writes.change(|writes| writes.put(&self.committed_key, committed));
        self.metadata.clean_up(txid, writes);
        Ok(())
    }

    fn record_group(&self, group: &StoredGroup, writes: &mut Writes) -> Result<(), Failure> {
        let group = Codec::of::<StoredGroup>().encode::<StoredGroup>(group)?;
        writes.change(|writes| writes.put(&self.group_key, group));
        Ok(())
    }

    fn success(&mut self, txid: u64) -> Result<(), Failure> {
        self.coordinator.success(txid)
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.coordinator.close()
    }
}
