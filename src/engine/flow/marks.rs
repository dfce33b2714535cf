//! Bits by which other threads tell an executor which of its tasks or links to look at.

use std::sync::atomic::{AtomicU64, Ordering};

/// One word of marks. Whoever takes a mark sees all that was written before it was set.
#[derive(Default)]
pub(super) struct Marks(AtomicU64);

impl Marks {
    #[inline]
    pub(super) fn set(&self, bits: u64) {
        self.0.fetch_or(bits, Ordering::Release);
    }

    /// Reads first, because a write would take the cache line from the other threads even when nothing is marked.
    #[inline]
    pub(super) fn take(&self) -> u64 {
        if self.0.load(Ordering::Relaxed) == 0 { 0 } else { self.0.swap(0, Ordering::Acquire) }
    }
}

/// The index `64 * word + bit` for each bit that is set, lowest first.
#[inline]
pub(crate) fn marked_indices(word: usize, mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| 64 * word + bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}
