//! How long after their due times messages were handed to the network.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::latency::{Percentiles, histogram};
use crate::units::nanos;

/// The first and the last messages, this many of each, show whether lateness grew.
const WINDOW: usize = 10_000;

pub(super) struct Lateness {
    all: Histogram<u64>,
    first: Vec<u64>,
    last: VecDeque<u64>,
}

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    all: Percentiles,
    first_p50_ns: u64,
    last_p50_ns: u64,
}

impl Lateness {
    pub(super) fn new() -> Self {
        let (first, last) = (Vec::with_capacity(WINDOW), VecDeque::with_capacity(WINDOW));
        Self { all: histogram(), first, last }
    }

    pub(super) fn record(&mut self, late: Duration) {
        let late_ns = late.as_nanos() as u64;
        self.all.saturating_record(late_ns);
        if self.first.len() < WINDOW {
            self.first.push(late_ns);
        } else {
            self.last.pop_front();
        }
        self.last.push_back(late_ns);
    }

    /// `None` if no message had a due time.
    pub(super) fn report(mut self) -> Option<Report> {
        let window = WINDOW.min(self.all.len().div_ceil(2) as usize);
        let median = |values: &mut [u64]| *values.select_nth_unstable(window / 2).1;
        let skipped = self.last.len() - window;
        (window > 0).then(|| Report {
            all: Percentiles::of(&self.all),
            first_p50_ns: median(&mut self.first[..window]),
            last_p50_ns: median(&mut self.last.make_contiguous()[skipped..]),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, first, last) = (&self.all, nanos(self.first_p50_ns), nanos(self.last_p50_ns));
        write!(f, "lateness: {all}; median {first} at the start, {last} at the end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_shows_between_the_start_and_the_end() {
        for (count, expected) in [(1, (0, 0)), (100, (25, 75)), (100_000, (5_000, 95_000))] {
            let mut lateness = Lateness::new();
            (0..count).for_each(|late| lateness.record(Duration::from_nanos(late)));
            let report = lateness.report().unwrap();
            assert_eq!((report.first_p50_ns, report.last_p50_ns), expected);
        }
        assert!(Lateness::new().report().is_none());
    }
}
