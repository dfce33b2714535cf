//! Keeping progress from staying behind when its worker moves.

use super::{Store, StoreError};
use crate::TaskContext;

/// What becomes of a component whose store only one host can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocalStores {
    /// It runs: the worker stays on its host, or its volume moves with it.
    Allow,
    /// It runs, and logs a warning.
    Warn,
    /// It fails with [`StoreError::Local`].
    Refuse,
}

impl TaskContext {
    /// Applies [`Cluster::local_stores`](crate::Cluster::local_stores) to `store`. A component that
    /// keeps progress calls this before it relies on it.
    pub fn check_store(&self, store: &dyn Store) -> Result<(), StoreError> {
        let policy = self.run.config.cluster.as_ref().map(|cluster| cluster.local_stores);
        match policy.zip(store.local_place()) {
            Some((LocalStores::Refuse, place)) => return Err(StoreError::Local { place }),
            Some((LocalStores::Warn, place)) => {
                tracing::warn!(task = ?self, "{}", StoreError::Local { place });
            }
            _ => {}
        }
        Ok(())
    }
}
