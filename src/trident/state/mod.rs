//! State that batches commit to.

mod map;
mod memory;
mod store;
mod stored;

use super::{Batch, Kind};
use crate::engine::base::Failure;
pub use map::{BackingMap, MapState};
pub use memory::MemoryMap;
pub use store::StoreMap;
pub use stored::{ArchivedStored, Stored, StoredRef};

/// Something that each batch updates in its commit. Each task has a clone.
///
/// Every task takes part in every commit, with or without tuples. A commit that fails anywhere is
/// repeated everywhere, as a later attempt at the same transaction, before the next one begins.
pub trait State: Clone + Send + 'static {
    /// Which replays it can absorb.
    fn kind(&self) -> Kind;

    /// Called before the batch's updates.
    fn begin_commit(&mut self, batch: Batch) -> Result<(), Failure>;

    /// Called after them. When it returns, they must be as durable as the topology's progress.
    fn commit(&mut self, batch: Batch) -> Result<(), Failure>;

    /// Whether its calls may wait, and so need threads of their own.
    fn may_block(&self) -> bool {
        true
    }

    /// Whether it lives in one process, so that all its tasks must run on worker 0.
    fn is_local(&self) -> bool {
        false
    }
}
