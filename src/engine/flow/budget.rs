//! The memory that a worker's links may hold.
//!
//! A topology of many tasks cannot give each ring the full size, and under a skewed key one small ring
//! would set the pace of all. So rings start small, and one that overflows doubles while the budget lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const MIN_RING_BYTES: usize = 4 << 10;
/// What all of a worker's empty spills together keep, so that steady back-pressure does not allocate.
const KEPT_SPILL_BYTES: usize = 8 << 20;

/// The sizes of a worker's rings, and the memory that its empty spills keep.
pub(crate) struct RingBudget {
    pub(super) initial_bytes: usize,
    max_bytes: usize,
    spare_ring_bytes: AtomicUsize,
    spare_spill_bytes: AtomicUsize,
}

impl RingBudget {
    /// Unless all `rings` fit at their largest, most of the budget is kept for growth: rings that are
    /// larger than their traffic would only crowd the bolts' data out of the caches.
    pub(crate) fn new(budget_bytes: usize, rings: usize, max_bytes: usize) -> Arc<Self> {
        let (max_bytes, share) = (1 << max_bytes.ilog2(), budget_bytes / rings.max(1));
        let initial_bytes = match share >= max_bytes {
            true => max_bytes,
            false => max_bytes.min(1 << (share / 8).max(MIN_RING_BYTES).ilog2()),
        };
        // So many rings that the least size exceeds the budget still leave the busiest some room.
        let spare_bytes = budget_bytes.saturating_sub(rings * initial_bytes).max(budget_bytes / 2);
        Arc::new(Self {
            initial_bytes,
            max_bytes,
            spare_ring_bytes: spare_bytes.into(),
            spare_spill_bytes: KEPT_SPILL_BYTES.into(),
        })
    }

    /// The size that a ring of `bytes` may grow to.
    pub(super) fn grow_ring(&self, bytes: usize) -> Option<usize> {
        (bytes < self.max_bytes)
            .then(|| take(&self.spare_ring_bytes, bytes))?
            .map(|more| bytes + more)
    }

    /// Lets a spill keep `bytes` more, if there are that many left.
    pub(super) fn grow_spill(&self, bytes: usize) -> Option<usize> {
        take(&self.spare_spill_bytes, bytes)
    }
}

fn take(spare: &AtomicUsize, bytes: usize) -> Option<usize> {
    let less = |spare: usize| spare.checked_sub(bytes);
    spare.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).ok().map(|_| bytes)
}
