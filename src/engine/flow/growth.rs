//! Rings that start small, and double where the traffic is.
//!
//! A topology of many tasks cannot give each ring the full size, and under a skewed key one small ring
//! would set the pace of all. So a link whose ring overflows moves on to a larger one while the budget
//! lasts. The old ring closes, and its reader finds the next one in their [`Junction`].

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use microburst_transport::ring::{self, Consumer, Level, Producer};
use rkyv::util::AlignedVec;

use crate::engine::base::lock;

const MIN_RING_BYTES: usize = 4 << 10;

/// The sizes of a worker's rings.
pub(crate) struct RingBudget {
    initial_bytes: usize,
    max_bytes: usize,
    spare_bytes: AtomicUsize,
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
        Arc::new(Self { initial_bytes, max_bytes, spare_bytes: spare_bytes.into() })
    }

    /// Whether a ring of `bytes` may double.
    fn grant(&self, bytes: usize) -> bool {
        let take = |spare: usize| spare.checked_sub(bytes);
        bytes < self.max_bytes
            && self.spare_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }
}

/// What the two ends of a link share beside their ring.
pub(crate) struct Junction {
    /// The one frame under way that is too large for the ring.
    pub(super) oversized: Mutex<Option<AlignedVec>>,
    budget: Arc<RingBudget>,
    rings: Mutex<Rings>,
}

struct Rings {
    /// Those that the reader has yet to move on to. `None` once it has left.
    waiting: Option<VecDeque<Consumer>>,
    /// Of every ring that the link has had.
    levels: Vec<Level>,
}

impl Junction {
    pub(super) fn new(budget: &Arc<RingBudget>) -> (Arc<Self>, Producer, Consumer) {
        let (producer, consumer) = ring::new(budget.initial_bytes);
        let rings = Rings { waiting: Some(VecDeque::new()), levels: vec![consumer.level()] };
        let (oversized, budget) = (Mutex::default(), Arc::clone(budget));
        (Arc::new(Self { oversized, budget, rings: Mutex::new(rings) }), producer, consumer)
    }

    /// Replaces `ring` by one of twice its size if it may, and says whether it did.
    pub(super) fn grow(&self, ring: &mut Producer) -> bool {
        if !self.budget.grant(ring.capacity()) {
            return false;
        }
        let (producer, consumer) = ring::new(2 * ring.capacity());
        let Rings { waiting: Some(waiting), levels } = &mut *lock(&self.rings) else {
            return false;
        };
        levels.push(consumer.level());
        waiting.push_back(consumer);
        *ring = producer;
        true
    }

    /// The ring after one that is closed and empty.
    #[cold]
    pub(super) fn next_ring(&self) -> Option<Consumer> {
        lock(&self.rings).waiting.as_mut()?.pop_front()
    }

    pub(super) fn reader_left(&self) {
        lock(&self.rings).waiting = None;
    }

    pub(crate) fn backlog_bytes(&self) -> usize {
        lock(&self.rings).levels.iter().map(Level::bytes).sum()
    }
}
