use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;
use std::sync::mpsc::Sender;
use std::time::Instant;

use super::order::{Cursor, Order};
use super::{RETRY_PAUSE, Shared, saver};
use crate::engine::base::lock;
use crate::kafka::bookmarks::Bookmarks;
use crate::kafka::cluster::Broker;
use crate::kafka::deal::deal;
use crate::kafka::start::{Log, start};
use crate::kafka::{KafkaError, StartOffset};

struct Scout<'a> {
    shared: &'a Shared,
    /// Weak, so that a scout stuck on a broker does not keep the store open.
    bookmarks: Weak<dyn Bookmarks>,
    orders: Sender<Order>,
    /// This task's partitions, as of the brokers' last answer.
    mine: Vec<i32>,
    reading: BTreeSet<i32>,
    /// The partitions that existed when the brokers first answered.
    original: Option<BTreeSet<i32>>,
    /// With `until_caught_up`: every partition has been handed to the fetcher.
    complete: bool,
}

pub(super) fn run(
    shared: &Shared,
    bookmarks: Weak<dyn Bookmarks>,
    orders: Sender<Order>,
) -> Result<(), KafkaError> {
    let (mine, reading, original, complete) = Default::default();
    let mut scout = Scout { shared, bookmarks, orders, mine, reading, original, complete };
    let (config, started) = (&shared.config, Instant::now());
    let mut retry_pause = RETRY_PAUSE;
    while !shared.budget.is_closed() {
        let outcome = scout.survey();
        *lock(&shared.never_read) = outcome.as_ref().err().and_then(|it| scout.never_read(it));
        let Err(error) = outcome else {
            retry_pause = RETRY_PAUSE;
            shared.budget.sleep(config.kafka.refresh_interval);
            continue;
        };
        let missing =
            matches!(error, KafkaError::MissingTopic { .. } | KafkaError::MissingPartition { .. });
        let out_of_patience = missing || started.elapsed() >= config.kafka.socket_timeout;
        if config.until_caught_up && !scout.complete && out_of_patience {
            return Err(error);
        }
        shared.tolerate(error)?;
        retry_pause = retry_pause.min(config.kafka.refresh_interval);
        shared.budget.sleep(retry_pause);
        retry_pause = retry_pause.saturating_mul(2);
    }
    Ok(())
}

impl Scout<'_> {
    fn survey(&mut self) -> Result<(), KafkaError> {
        let Shared { config, cluster, task, .. } = self.shared;
        match cluster.follow_brokers() {
            Ok(true) => self.order(Order::Reconnect),
            Ok(false) => {}
            // The brokers already known may well be there still.
            Err(error) => self.shared.tolerate(error)?,
        }

        let leaders = cluster.partitions().inspect_err(|error| {
            if matches!(error, KafkaError::MissingTopic { .. }) {
                self.original.get_or_insert_default();
            }
        })?;
        self.original.get_or_insert_with(|| leaders.keys().copied().collect());
        self.mine = match config.kafka.hosts.fixed_partitions() {
            _ if self.complete => self.reading.iter().copied().collect(),
            Some(fixed) => deal(fixed.iter().copied(), task.task_index(), task.parallelism()),
            None => deal(leaders.keys().copied(), task.task_index(), task.parallelism()),
        };

        // A partition with no leader would hold up the answers for all the others.
        let (led, leaderless): (Vec<_>, Vec<_>) = self
            .mine
            .iter()
            .partition(|&partition| matches!(leaders.get(partition), Some(Some(_))));
        let any_new = led.iter().any(|partition| !self.reading.contains(partition));
        let start = if any_new { config.kafka.start_offset_time } else { StartOffset::Earliest };
        let logs = cluster.logs(&led, start)?;
        self.order(Order::Compare(logs.iter().map(|(&id, log)| (id, log.lineage)).collect()));
        if any_new {
            self.adopt(&logs)?;
        }
        self.publish(&leaders, &logs);

        if let Some(&partition) = leaderless.first() {
            let topic = config.kafka.topic.clone();
            return Err(match leaders.contains_key(&partition) {
                true => cluster
                    .connection()?
                    .unavailable(format!("partition {partition} has no leader")),
                false => KafkaError::MissingPartition { topic, partition },
            });
        }
        if config.until_caught_up && !self.complete {
            self.complete = true;
            self.order(Order::NoMorePartitions);
        }
        Ok(())
    }

    fn never_read(&self, cause: &KafkaError) -> Option<KafkaError> {
        let partitions: Vec<_> =
            self.mine.iter().copied().filter(|it| !self.reading.contains(it)).collect();
        let (topic, reason) = (self.shared.config.kafka.topic.clone(), cause.to_string());
        (!partitions.is_empty()).then_some(KafkaError::NeverRead { topic, partitions, reason })
    }

    /// Claims the partitions that are not being read yet, and hands them to the fetcher.
    fn adopt(&mut self, logs: &BTreeMap<i32, Log>) -> Result<(), KafkaError> {
        let Shared { config, metrics, budget, task, .. } = self.shared;
        let mut starts = Vec::new();
        let Some(bookmarks) = self.bookmarks.upgrade() else { return Ok(()) };
        for (&partition, log) in logs.iter().filter(|(id, _)| !self.reading.contains(id)) {
            // A task that has stopped must not take partitions from its successor.
            if budget.is_closed() {
                return Ok(());
            }
            let mut log = log.clone();
            if self.original.as_ref().is_some_and(|it| !it.contains(&partition)) {
                log.start = log.start_of_new(&config.kafka);
            }
            let stored = bookmarks.claim(partition)?;
            starts.push((partition, start(&config.kafka, partition, stored, &log)?));
        }

        // Saved before anything is read, or a crash would decide afresh, against a log that has moved.
        let offsets =
            starts.iter().map(|(partition, start)| (*partition, start.position)).collect();
        saver::save(self.shared, &*bookmarks, &offsets)?;

        let mut cursors = Vec::new();
        for (partition, start) in starts {
            metrics.show_lag(task, &config.kafka.topic, partition);
            metrics.update(partition, |it| it.completed_offset = start.position.offset);
            self.shared.announce(partition, start);
            self.reading.insert(partition);
            let log = &logs[&partition];
            if config.until_caught_up && log.offsets.end < log.high_watermark {
                metrics.warn(format_args!(
                    "an open transaction holds back offsets {}..{} of partition {partition} of `{}`: \
                     this run ends before them",
                    log.offsets.end, log.high_watermark, config.kafka.topic
                ));
            }
            cursors.push(Cursor::new(partition, start.position, log));
        }
        self.order(Order::Read(cursors));
        Ok(())
    }

    fn publish(&self, leaders: &BTreeMap<i32, Option<Broker>>, logs: &BTreeMap<i32, Log>) {
        for &partition in &self.reading {
            let leader = leaders.get(&partition).and_then(Option::as_ref);
            self.shared.metrics.update(partition, |metrics| {
                metrics.leader = leader.map(|Broker { host, port }| format!("{host}:{port}"));
                if let Some(Log { offsets, high_watermark, .. }) = logs.get(&partition) {
                    (metrics.earliest_offset, metrics.stable_offset) = (offsets.start, offsets.end);
                    metrics.latest_offset = *high_watermark;
                }
            });
        }
    }

    fn order(&self, order: Order) {
        // The fetcher is gone only if it has finished, or has reported why.
        let _ = self.orders.send(order);
    }
}
