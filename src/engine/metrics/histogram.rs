//! Latencies, counted in buckets that double.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Bucket `n` counts the latencies of up to 2ⁿ µs that no earlier one does.
const BUCKETS: usize = 33;

/// A distribution of latencies, in buckets of up to 1 µs, 2 µs, 4 µs and so on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum_us: u64,
}

impl Histogram {
    /// The number of latencies.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_us)
    }

    /// Each bucket's upper bound, and the number of latencies at or below it, by rising bound.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.counts.iter().enumerate().scan(0, |below, (bucket, count)| {
            *below += count;
            Some((Duration::from_micros(1 << bucket), *below))
        })
    }

    /// The bound of the first bucket by which the share `quantile` of all latencies is reached: at most
    /// twice the true value. `None` if there are none.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let rank = (quantile.min(1.0) * self.count() as f64).max(1.0);
        self.cumulative().find(|&(_, below)| below as f64 >= rank).map(|(bound, _)| bound)
    }
}

/// A histogram that one task writes and any thread reads.
pub(super) struct SharedHistogram {
    counts: [AtomicU64; BUCKETS],
    sum_us: AtomicU64,
}

impl Default for SharedHistogram {
    fn default() -> Self {
        Self { counts: [const { AtomicU64::new(0) }; _], sum_us: AtomicU64::new(0) }
    }
}

impl SharedHistogram {
    #[inline]
    pub(super) fn record(&self, latency_us: u32, times: u64) {
        // With one writer, a plain load and store spare the locked instruction.
        let add = |cell: &AtomicU64, amount: u64| {
            cell.store(cell.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed)
        };
        let bucket = u32::BITS - latency_us.saturating_sub(1).leading_zeros();
        add(&self.counts[bucket as usize], times);
        add(&self.sum_us, u64::from(latency_us) * times);
    }

    pub(super) fn load(&self) -> Histogram {
        let load = |cell: &AtomicU64| cell.load(Ordering::Relaxed);
        Histogram { counts: self.counts.each_ref().map(load), sum_us: load(&self.sum_us) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_counts_under_the_first_bound_that_it_does_not_pass() {
        for (latency, bound) in [(0, 1), (1, 1), (2, 2), (3, 4), (1024, 1024), (u32::MAX, 1 << 32)]
        {
            let shared = SharedHistogram::default();
            shared.record(latency, 1);
            assert_eq!(shared.load().quantile(0.5), Some(Duration::from_micros(bound)));
        }
    }

    #[test]
    fn quantiles_follow_the_weights() {
        let shared = SharedHistogram::default();
        assert_eq!(shared.load().quantile(0.5), None);
        shared.record(3, 99);
        shared.record(1000, 1);
        let all = shared.load();
        let bounds = [0.0, 0.99, 0.995, 1.0].map(|it| all.quantile(it).unwrap().as_micros());
        assert_eq!(bounds, [4, 4, 1024, 1024]);
        assert_eq!((all.count(), all.sum()), (100, Duration::from_micros(1297)));
    }
}
