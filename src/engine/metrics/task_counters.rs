//! Where a task shares its figures. Only that task writes to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::counts::SharedCounts;
use super::histogram::SharedHistogram;
use super::meter::Meters;
use super::{Counter, Counts, Gauge, TaskMetrics};
use crate::engine::base::{TaskId, lock};
use crate::engine::flow::Junction;

/// Set in `TaskCounters::held_back` during a hold.
const HOLDING: u64 = 1;

/// Times are nanoseconds since the run's start.
#[derive(Default)]
pub(crate) struct TaskCounters {
    counts: CachePadded<SharedCounts>,
    /// Above `HOLDING`: the time of past holds, less the start of the current one. A task that is held
    /// back sleeps, so the reader has to add the present, and one word keeps the two parts consistent.
    held_back: AtomicU64,
    complete_latency: SharedHistogram,
    /// The task's rings. The reader looks at them itself, since a stuck task could tell nothing.
    rings: Mutex<Vec<Arc<Junction>>>,
    meters: Mutex<Meters>,
    last_failure: Mutex<Option<String>>,
}

impl TaskCounters {
    pub(crate) fn watch(&self, rings: impl Iterator<Item = Arc<Junction>>) {
        lock(&self.rings).extend(rings);
    }

    #[inline]
    pub(crate) fn share(&self, counts: &Counts) {
        self.counts.store(counts);
    }

    /// Begins or ends a hold, unless it has already.
    pub(crate) fn set_held_back(&self, is_held: bool, now_ns: u64) {
        let old = self.held_back.load(Ordering::Relaxed);
        let new = match (old & HOLDING != 0, is_held) {
            (false, true) => old.wrapping_sub(now_ns << 1) | HOLDING,
            (true, false) => old.wrapping_add(now_ns << 1) & !HOLDING,
            _ => return,
        };
        self.held_back.store(new, Ordering::Release);
    }

    #[inline]
    pub(crate) fn record_completions(&self, latency_us: u32, trees: u64) {
        self.complete_latency.record(latency_us, trees);
    }

    pub(crate) fn share_failure(&self, failure: String) {
        *lock(&self.last_failure) = Some(failure);
    }

    pub(crate) fn counter(&self, name: &str, labels: &[(&str, &str)]) -> Counter {
        lock(&self.meters).counter(name, labels)
    }

    pub(crate) fn gauge(&self, name: &str, labels: &[(&str, &str)]) -> Gauge {
        lock(&self.meters).gauge(name, labels)
    }

    pub(crate) fn read(
        &self,
        component: &str,
        task: TaskId,
        now_ns: impl FnOnce() -> u64,
    ) -> TaskMetrics {
        // The clock is read second, so that it is not before the hold's start.
        let held = self.held_back.load(Ordering::Acquire);
        let held_back_ns = held.wrapping_add((held & HOLDING) * (now_ns() << 1)) >> 1;
        let backlog_bytes = lock(&self.rings).iter().map(|it| it.backlog_bytes() as u64).sum();
        TaskMetrics {
            component: component.into(),
            task,
            counts: Counts { held_back_ns, backlog_bytes, ..self.counts.load() },
            complete_latency: self.complete_latency.load(),
            meters: lock(&self.meters).read(),
            last_failure: lock(&self.last_failure).clone(),
        }
    }
}
