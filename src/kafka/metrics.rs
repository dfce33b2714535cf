use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::warnings::Warnings;
use crate::engine::base::lock;
use crate::engine::component::TaskContext;
use crate::engine::metrics::Gauge;

/// A live view of a spout's partitions. Clones share it, so the tasks of one spout can share one.
#[derive(Clone, Debug, Default)]
pub struct KafkaMetrics(Arc<State>);

#[derive(Debug, Default)]
struct State {
    partitions: Mutex<BTreeMap<i32, PartitionMetrics>>,
    /// Each follows its partition's lag.
    gauges: Mutex<BTreeMap<i32, Gauge>>,
    warnings: Warnings,
}

/// Where one partition stands.
///
/// The log's offsets are as of the last refresh, and the spout's as of the last state update.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PartitionMetrics {
    /// The broker that leads the partition, as `HOST:PORT`.
    pub leader: Option<String>,
    /// The oldest offset in the log.
    pub earliest_offset: i64,
    /// The next offset to be written.
    pub latest_offset: i64,
    /// Where reading must wait: the start of the oldest open transaction, or else `latest_offset`.
    pub stable_offset: i64,
    /// The offset of the newest record that has been emitted.
    pub emitted_offset: Option<i64>,
    /// The lowest offset that is not acked.
    pub completed_offset: i64,
    /// The offset in the progress store, from which a restart would read.
    pub saved_offset: i64,
    /// What became of the records.
    pub counts: RecordCounts,
    /// Fetching, over the last whole metrics bucket.
    pub fetch: FetchMetrics,
}

/// Running totals. Each record that is `read` ends as `acked` or among the `dead_letters`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordCounts {
    /// Records given to the scheme, not counting retries.
    pub read: u64,
    /// Records all of whose tuples were acked, or that gave none.
    pub acked: u64,
    /// Of those read, the records with no value.
    pub tombstones: u64,
    /// Records given up on.
    pub dead_letters: u64,
    /// Emissions that failed, timed out or could not be decoded.
    pub failures: u64,
    /// Offsets passed over because of `max_offset_behind`.
    pub skipped: u64,
    /// Offsets passed over because the next one to read had left the log.
    pub lost: u64,
    /// Times that reading went back, because the log was cut short or the topic was made anew.
    pub rewinds: u64,
    /// Times that fetching waited at `max_unacked_bytes`.
    pub fetch_waits: u64,
}

/// Fetching over one metrics bucket.
///
/// One request covers all of a task's partitions on a broker, so they share its count and latency.
/// Latency includes the time for which the broker held a request, having nothing new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FetchMetrics {
    /// Fetch requests to the partition's broker.
    pub calls: u64,
    /// Records fetched from the partition.
    pub records: u64,
    /// The mean time to an answer.
    pub latency_mean: Duration,
    /// The longest time to an answer.
    pub latency_max: Duration,
}

impl KafkaMetrics {
    /// A view with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Each partition that a task has started to read.
    pub fn partitions(&self) -> BTreeMap<i32, PartitionMetrics> {
        lock(&self.0.partitions).clone()
    }

    /// The sum of the partitions' [`lag`](PartitionMetrics::lag).
    pub fn lag(&self) -> u64 {
        lock(&self.0.partitions).values().map(PartitionMetrics::lag).sum()
    }

    /// The sum of the partitions' counts.
    pub fn counts(&self) -> RecordCounts {
        let mut total = RecordCounts::default();
        lock(&self.0.partitions).values().for_each(|partition| total.add(partition.counts));
        total
    }

    /// The latest trouble that the spout logged and carried on from, such as an unreachable broker.
    pub fn last_warning(&self) -> Option<String> {
        self.0.warnings.last()
    }

    pub(super) fn update(&self, partition: i32, change: impl FnOnce(&mut PartitionMetrics)) {
        let mut partitions = lock(&self.0.partitions);
        let metrics = partitions.entry(partition).or_default();
        change(metrics);
        if let Some(gauge) = lock(&self.0.gauges).get(&partition) {
            gauge.set(metrics.lag() as f64);
        }
    }

    /// Shows the partition's lag among the meters of the task that reads it.
    pub(super) fn show_lag(&self, task: &TaskContext, topic: &str, partition: i32) {
        lock(&self.0.gauges).insert(partition, lag_gauge(task, topic, partition));
    }

    pub(super) fn warn(&self, trouble: impl ToString) {
        self.0.warnings.warn(trouble);
    }
}

pub(super) fn lag_gauge(task: &TaskContext, topic: &str, partition: i32) -> Gauge {
    task.gauge("kafka_lag", &[("topic", topic), ("partition", &partition.to_string())])
}

impl PartitionMetrics {
    /// How many offsets lie between the lowest that is not acked and the log's end.
    pub fn lag(&self) -> u64 {
        u64::try_from(self.latest_offset - self.completed_offset).unwrap_or(0)
    }
}

impl RecordCounts {
    pub(super) fn add(&mut self, more: Self) {
        self.read += more.read;
        self.acked += more.acked;
        self.tombstones += more.tombstones;
        self.dead_letters += more.dead_letters;
        self.failures += more.failures;
        self.skipped += more.skipped;
        self.lost += more.lost;
        self.rewinds += more.rewinds;
        self.fetch_waits += more.fetch_waits;
    }
}
