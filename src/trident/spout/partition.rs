//! What is stored for each partition of a source.

use super::SpoutContext;
use crate::engine::base::Failure;
use crate::io::store::Lease;
use crate::trident::Storable;
use crate::trident::progress::{RotatingState, Writes, escape, failure};

/// Each partition's progress stands on its own, so it need not be saved together with the others'. This
/// many share the cost of a write, and still fit one of ZooKeeper's transactions.
pub(super) const PARTITIONS_PER_WRITE: usize = 128;

/// A partition's stored positions, and the right to change them.
pub(super) struct Partition<P> {
    pub(super) name: String,
    pub(super) positions: RotatingState<P>,
    lease: Lease,
}

impl<P: Storable> Partition<P> {
    pub(super) fn claim_all(
        names: Vec<String>,
        context: &SpoutContext,
    ) -> Result<Vec<Self>, Failure> {
        let key = |name| format!("{}/owners/{}", context.folder(), escape(name));
        let mut leases = Vec::new();
        for names in names.chunks(PARTITIONS_PER_WRITE) {
            let keys: Vec<_> = names.iter().map(key).collect();
            leases.extend(Lease::claim_all(&**context.store(), &keys).map_err(failure)?);
        }
        let load = |(name, lease): (String, Lease)| {
            Ok(Self { positions: positions(&name, context)?, name, lease })
        };
        names.into_iter().zip(leases).map(load).collect()
    }
}

pub(super) fn positions<P: Storable>(
    name: &str,
    context: &SpoutContext,
) -> Result<RotatingState<P>, Failure> {
    let folder = format!("{}/partitions/{}", context.folder(), escape(name));
    RotatingState::load(&**context.store(), folder).map_err(failure)
}

/// Commits the writes that `stage` makes for each partition, under their leases.
pub(super) fn save<P>(
    partitions: &mut [Partition<P>],
    context: &SpoutContext,
    mut stage: impl FnMut(&mut Partition<P>, &mut Writes) -> Result<(), Failure>,
) -> Result<(), Failure> {
    for partitions in partitions.chunks_mut(PARTITIONS_PER_WRITE) {
        let mut writes = Writes::default();
        partitions.iter_mut().try_for_each(|partition| stage(partition, &mut writes))?;
        if !writes.is_empty() {
            let fenced = partitions.iter().fold(writes.0, |all, it| all.under(&it.lease));
            context.store().commit(&fenced).map_err(failure)?;
        }
    }
    Ok(())
}
