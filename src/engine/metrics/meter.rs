//! A component's own counters and gauges.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

type Cell = Arc<CachePadded<AtomicU64>>;
type Labels = Vec<(String, String)>;

/// A number that only grows, from [`TaskContext::counter`](crate::TaskContext::counter). It has a cache
/// line to itself, and may go to other threads.
///
/// ```
/// use microburst::metrics::Counter;
/// use microburst::prelude::*;
///
/// struct Parse {
///     malformed: Counter,
/// }
///
/// let make = |task: &TaskContext| Parse { malformed: task.counter("malformed_lines", &[]) };
/// ```
#[derive(Clone, Debug)]
pub struct Counter(Cell);

impl Counter {
    /// Adds to it.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

/// A number that rises and falls, from [`TaskContext::gauge`](crate::TaskContext::gauge). It starts at 0.
#[derive(Clone, Debug)]
pub struct Gauge(Cell);

impl Gauge {
    /// Replaces its value.
    #[inline]
    pub fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Ordering::Relaxed);
    }
}

/// A counter or a gauge, at some moment of a run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Meter {
    /// Its name.
    pub name: String,
    /// The names and values of its labels, sorted.
    pub labels: Vec<(String, String)>,
    /// Its value.
    pub reading: Reading,
}

/// The value of a [`Meter`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// That of a [`Counter`].
    Counter(u64),
    /// That of a [`Gauge`].
    Gauge(f64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Counter,
    Gauge,
}

/// The meters of one task. They outlive its component, so a restart goes on counting.
#[derive(Default)]
pub(super) struct Meters(BTreeMap<(String, Labels, Kind), Cell>);

impl Meters {
    pub(super) fn counter(&mut self, name: &str, labels: &[(&str, &str)]) -> Counter {
        Counter(self.cell(name, labels, Kind::Counter))
    }

    pub(super) fn gauge(&mut self, name: &str, labels: &[(&str, &str)]) -> Gauge {
        Gauge(self.cell(name, labels, Kind::Gauge))
    }

    fn cell(&mut self, name: &str, labels: &[(&str, &str)], kind: Kind) -> Cell {
        let mut labels: Labels = labels.iter().map(|&(key, it)| (key.into(), it.into())).collect();
        labels.sort();
        Arc::clone(self.0.entry((name.into(), labels, kind)).or_default())
    }

    pub(super) fn read(&self) -> Vec<Meter> {
        let meters = self.0.iter().map(|((name, labels, kind), cell)| {
            let bits = cell.load(Ordering::Relaxed);
            let reading = match kind {
                Kind::Counter => Reading::Counter(bits),
                Kind::Gauge => Reading::Gauge(f64::from_bits(bits)),
            };
            Meter { name: name.clone(), labels: labels.clone(), reading }
        });
        meters.collect()
    }
}
