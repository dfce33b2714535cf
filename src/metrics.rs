//! What each task has done. A task counts in its own memory, and shares the counts when a turn ends.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use crate::{TaskId, lock};

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The counters of a task, or the sums over several.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl std::iter::Sum for Counts {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                all.fold(Self::default(), |sum, one| Self { $($name: sum.$name + one.$name,)* })
            }
        }

        #[derive(Default)]
        struct SharedCounts {
            $($name: AtomicU64,)*
        }

        impl SharedCounts {
            fn store(&self, counts: &Counts) {
                $(self.$name.store(counts.$name, Ordering::Relaxed);)*
            }

            fn load(&self) -> Counts {
                Counts { $($name: self.$name.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counts! {
    /// Tuples emitted, each counted once however many tasks received it.
    emitted,
    /// Tuples that a bolt received.
    executed,
    /// Tuples that a bolt acked, or messages of a spout that completed.
    acked,
    /// Tuples that a bolt failed, or messages of a spout that a bolt failed or a stop cut short.
    failed,
    /// Messages of a spout that timed out. They are not among the failed.
    timed_out,
    /// Of the failed tuples, those that came from outside the process and did not pass validation.
    invalid,
    /// Of the failed tuples, those that belonged to no tree, so that nothing replays them.
    dropped,
    /// How often the task was held back because a receiver had no room.
    held_back,
    /// How often the component was made anew after a panic.
    restarts,
    /// A spout's messages in flight, or a bolt's detached receipts, now.
    pending,
    /// The bytes that waited in the task's rings when it last ran out of time or was held back.
    backlog_bytes,
}

/// One task, at some moment of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskMetrics {
    /// The id of its component.
    pub component: String,
    /// Its id.
    pub task: TaskId,
    /// Its counters.
    pub counts: Counts,
    /// The latest error that failed one of its tuples.
    pub last_failure: Option<String>,
}

/// The tasks of this worker, by id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// One entry per task.
    pub tasks: Vec<TaskMetrics>,
}

impl Metrics {
    /// The sums over a component's tasks in this worker.
    pub fn of(&self, component: &str) -> Counts {
        self.tasks.iter().filter(|task| task.component == component).map(|task| task.counts).sum()
    }
}

/// Where a task shares its counts. Only that task writes to it.
#[derive(Default)]
pub(crate) struct Gauge {
    counts: CachePadded<SharedCounts>,
    last_failure: Mutex<Option<String>>,
}

impl Gauge {
    pub(crate) fn share(&self, counts: &Counts) {
        self.counts.store(counts);
    }

    pub(crate) fn share_failure(&self, failure: String) {
        *lock(&self.last_failure) = Some(failure);
    }

    pub(crate) fn read(&self, component: &str, task: TaskId) -> TaskMetrics {
        let last_failure = lock(&self.last_failure).clone();
        TaskMetrics { component: component.into(), task, counts: self.counts.load(), last_failure }
    }
}
