//! Percentiles of delays, and waiting for an exact moment.

use std::fmt;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::signal::POLL_INTERVAL;
use crate::units::nanos;

/// Counts values to three digits, in constant memory.
pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(u64::MAX / 2, 3).expect("three digits are within its range")
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Percentiles {
    pub(crate) p50_ns: u64,
    pub(crate) p99_ns: u64,
    pub(crate) p999_ns: u64,
    pub(crate) max_ns: u64,
}

impl Percentiles {
    pub(crate) fn of(delays: &Histogram<u64>) -> Self {
        let [p50_ns, p99_ns, p999_ns] = [0.5, 0.99, 0.999].map(|q| delays.value_at_quantile(q));
        Self { p50_ns, p99_ns, p999_ns, max_ns: delays.max() }
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, p999, max] =
            [self.p50_ns, self.p99_ns, self.p999_ns, self.max_ns].map(nanos);
        write!(f, "median {p50}, p99 {p99}, p99.9 {p999}, max {max}")
    }
}

/// Waits until `due` after `start`, and says whether that has come. A long wait returns early, so
/// that the caller can attend to other things and call again.
pub(crate) fn approach(start: Instant, due: Duration) -> bool {
    /// A sleep ends some 60 µs late, and more on a virtual machine, so the last stretch is spun.
    const SPIN: Duration = Duration::from_micros(250);
    let sleep = due.saturating_sub(start.elapsed() + SPIN);
    if !sleep.is_zero() {
        std::thread::sleep(sleep.min(POLL_INTERVAL));
    }
    if sleep > POLL_INTERVAL {
        return false;
    }
    while start.elapsed() < due {
        std::hint::spin_loop();
    }
    true
}
