use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::fetch_meter::FetchMeter;
use super::order::{Cursor, Order};
use super::{Event, RETRY_PAUSE, Shared, group_of};
use crate::kafka::KafkaError;
use crate::kafka::batch::Batch;
use crate::kafka::client::{close_in_background, consumer_settings};
use crate::kafka::consumer::{Consumer, HeaderBuffer, Setback};
use crate::kafka::native::{Event as Polled, Trouble};
use crate::kafka::start::{Displacement, Reason, recover, resume};

/// A batch closes at this size, or as soon as no more is at hand.
const BATCH_BYTES: usize = 64 << 10;
/// While more is at hand, the task is woken once for this much. Executors spin for a while after
/// each waking, which takes time from librdkafka where cores are few.
const BURST_BYTES: usize = 1 << 20;
/// How long a poll waits before the fetcher looks for orders. Records end it at once.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// A client that is not polled piles up events, so it is closed after this many socket timeouts
/// without room.
const STALL_TIMEOUTS: u32 = 3;

/// All that outlasts a client. Whenever the cursors change other than by reading, the client is
/// replaced, so nothing that it read ahead can be mistaken for what follows the change.
struct Fetcher<'a> {
    shared: &'a Shared,
    inbox: &'a Receiver<Order>,
    events: Sender<Event>,
    /// With `until_caught_up`, a cursor is removed when it reaches its known end.
    cursors: BTreeMap<i32, Cursor>,
    batch: Batch,
    batch_bytes: usize,
    /// Sent since the task was last woken.
    unannounced_bytes: usize,
    more_partitions_may_come: bool,
    headers: HeaderBuffer,
    /// The cursors must be held against the logs before reading goes on.
    must_realign: bool,
    /// The partition that a broker last refused to go on with, and why.
    displaced: Option<(i32, Displacement)>,
}

pub(super) fn run(
    shared: &Shared,
    inbox: &Receiver<Order>,
    events: Sender<Event>,
    headers: HeaderBuffer,
) -> Result<(), KafkaError> {
    let mut fetcher = Fetcher {
        shared,
        inbox,
        events,
        cursors: BTreeMap::new(),
        batch: Batch::default(),
        batch_bytes: BATCH_BYTES.min(shared.config.max_unacked_bytes / 4),
        unannounced_bytes: 0,
        more_partitions_may_come: true,
        headers,
        must_realign: false,
        displaced: None,
    };
    while !shared.budget.is_closed() {
        fetcher.obey_waiting_orders();
        fetcher.wake_task();
        if fetcher.is_caught_up() {
            fetcher.send(Event::CaughtUp);
            shared.task.waker().wake_by_ref();
            break;
        } else if fetcher.cursors.is_empty() {
            let Ok(order) = inbox.recv() else { break };
            fetcher.obey(order);
        } else if shared.budget.is_spent() {
            fetcher.wait_for_room();
        } else if let Err(error) = fetcher.connect_and_read() {
            shared.tolerate(error)?;
            shared.budget.sleep(RETRY_PAUSE);
        }
    }
    Ok(())
}

impl Fetcher<'_> {
    fn is_caught_up(&self) -> bool {
        self.cursors.is_empty() && !self.more_partitions_may_come
    }

    /// Returns whether the client must be replaced.
    fn obey_waiting_orders(&mut self) -> bool {
        self.inbox.try_iter().fold(false, |replace, order| self.obey(order) | replace)
    }

    fn obey(&mut self, order: Order) -> bool {
        match order {
            Order::Read(cursors) => cursors.into_iter().for_each(|cursor| self.place(cursor)),
            Order::Reconnect => {}
            Order::Compare(lineages) => {
                self.must_realign |= lineages.iter().any(|(partition, lineage)| {
                    let cursor = self.cursors.get(partition);
                    cursor.is_some_and(|it| it.next.lineage.is_of_another_topic_than(*lineage))
                });
                return self.must_realign;
            }
            Order::NoMorePartitions => {
                self.more_partitions_may_come = false;
                return false;
            }
        }
        true
    }

    /// Tells the task where a partition now stands, and reads on from there if there is more to read.
    fn place(&mut self, cursor: Cursor) {
        self.send_batch(Batch::empty(cursor.partition, cursor.next));
        let is_at_end = cursor.next.offset >= cursor.known_end && !cursor.is_in_doubt;
        if self.shared.config.until_caught_up && is_at_end {
            self.cursors.remove(&cursor.partition);
        } else {
            self.cursors.insert(cursor.partition, cursor);
        }
    }

    fn connect_and_read(&mut self) -> Result<(), KafkaError> {
        if self.must_realign {
            return self.realign();
        }
        let Shared { config, cluster, .. } = self.shared;
        let consumer = Consumer::new(cluster, consumer_settings(&config.kafka), &group_of(config))?;
        let positions: Vec<_> = self.cursors.values().map(|it| (it.partition, it.next)).collect();
        let outcome = consumer.start(&positions).and_then(|()| self.read(&consumer));
        close_in_background(consumer);
        outcome
    }

    /// Returns when the client is no longer of use.
    fn read(&mut self, consumer: &Consumer) -> Result<(), KafkaError> {
        let Shared { config, budget, metrics, .. } = self.shared;
        let mut meter = FetchMeter::default();
        let mut assigned: BTreeSet<_> = self.cursors.keys().copied().collect();
        while !(budget.is_closed() || self.obey_waiting_orders() || self.cursors.is_empty()) {
            if budget.is_spent() && !self.wait_for_room() {
                break;
            }

            let interruption = self.read_burst(consumer);
            self.flush();
            match interruption? {
                Some(Polled::End(partition)) => self.reach_end(consumer, partition),
                Some(Polled::Trouble(trouble)) => self.complain(consumer, trouble)?,
                Some(Polled::Statistics(it)) => meter.record(&it, &config.kafka.topic, metrics),
                Some(Polled::Record(_)) | None => {}
            }
            self.wake_task();
            if self.must_realign {
                break;
            }

            if assigned.len() > self.cursors.len() {
                // Only to save work: records past the end are dropped in any case.
                consumer.stop(assigned.into_iter().filter(|it| !self.cursors.contains_key(it)))?;
                assigned = self.cursors.keys().copied().collect();
            }
        }
        Ok(())
    }

    /// Returns whether there is room now.
    fn wait_for_room(&self) -> bool {
        let Shared { config, budget, metrics, .. } = self.shared;
        for &partition in self.cursors.keys() {
            metrics.update(partition, |it| it.counts.fetch_waits += 1);
        }
        budget.wait_for_room(config.kafka.socket_timeout.saturating_mul(STALL_TIMEOUTS));
        !budget.is_spent()
    }

    /// Waits for a record, then takes as many more as are at hand and fit. Returns any other event.
    fn read_burst<'c>(&mut self, consumer: &'c Consumer) -> Result<Option<Polled<'c>>, KafkaError> {
        let topic = &self.shared.config.kafka.topic;
        let mut timeout = POLL_TIMEOUT;
        // The partition and leader epoch of the batch, and the offset at which it must stop.
        let (mut run, mut end) = (None, 0);
        loop {
            let fetched = match consumer.queue.poll(timeout) {
                Some(Polled::Record(fetched)) => fetched,
                other => return Ok(other),
            };
            timeout = Duration::ZERO;
            let ((partition, offset), epoch) = (fetched.place(), fetched.leader_epoch());
            if run != Some((partition, epoch)) {
                self.flush();
                let Some(cursor) = self.cursors.get(&partition) else { return Ok(None) };
                self.batch.next = cursor.next.moved(offset, epoch);
                (run, end) = (Some((partition, epoch)), self.end_of(partition));
            }
            if offset >= end {
                self.flush();
                // Reached only across a gap or in doubt; otherwise the flush has removed the cursor.
                if let Some(cursor) = self.cursors.remove(&partition) {
                    let next = cursor.next.moved(end.max(cursor.next.offset), epoch);
                    self.send_batch(Batch::empty(partition, next));
                }
                return Ok(None);
            }
            self.batch.push(self.headers.record(&fetched, topic)?);
            if self.batch.memory_bytes() >= self.batch_bytes {
                self.flush();
            }
            if self.unannounced_bytes >= BURST_BYTES || self.shared.budget.is_spent() {
                return Ok(None);
            }
        }
    }

    fn end_of(&self, partition: i32) -> i64 {
        match self.cursors.get(&partition) {
            Some(cursor) if self.shared.config.until_caught_up => cursor.known_end,
            Some(_) => i64::MAX,
            None => 0,
        }
    }

    fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let batch = self.batch.take();
        if batch.next.offset >= self.end_of(batch.partition) {
            self.cursors.remove(&batch.partition);
        } else if let Some(cursor) = self.cursors.get_mut(&batch.partition) {
            (cursor.next, cursor.is_in_doubt) = (batch.next, false);
        }
        self.send_batch(batch);
    }

    /// Moves past what ends the log but is no record: transaction markers, and aborted records.
    fn reach_end(&mut self, consumer: &Consumer, partition: i32) {
        let Some(&cursor) = self.cursors.get(&partition) else { return };
        let mut next = consumer.past_markers(partition, cursor.next);
        if self.shared.config.until_caught_up {
            next.offset = next.offset.min(cursor.known_end).max(cursor.next.offset);
            self.cursors.remove(&partition);
            self.send_batch(Batch::empty(partition, next));
        } else if next != cursor.next {
            self.place(Cursor { next, ..cursor });
        }
    }

    fn complain(&mut self, consumer: &Consumer, trouble: Trouble) -> Result<(), KafkaError> {
        match consumer.diagnose(trouble)? {
            Some(Setback::Displaced(partition, how)) => {
                (self.must_realign, self.displaced) = (true, Some((partition, how)));
            }
            // A bounded run would never end.
            Some(Setback::Denied(error)) if self.shared.config.until_caught_up => {
                return Err(error);
            }
            Some(Setback::Denied(error) | Setback::Passing(error)) => {
                self.shared.metrics.warn(error)
            }
            None => {}
        }
        Ok(())
    }

    /// Moves each cursor from which its log does not go on.
    fn realign(&mut self) -> Result<(), KafkaError> {
        let Shared { config, cluster, .. } = self.shared;
        let leaders = cluster.partitions()?;
        let led = |partition: &i32| matches!(leaders.get(partition), Some(Some(_)));
        let partitions: Vec<_> = self.cursors.keys().copied().filter(led).collect();
        let mut moved = false;
        for (partition, log) in cluster.logs(&partitions, config.kafka.start_offset_time)? {
            let Cursor { next, known_end, .. } = self.cursors[&partition];
            let start = match self.displaced.filter(|it| it.0 == partition) {
                Some((_, how)) => recover(&config.kafka, partition, next, how, &log)?,
                None => resume(&config.kafka, partition, next, &log)?,
            };
            if start.position == next {
                continue;
            }
            let mut cursor = Cursor::new(partition, start.position, &log);
            if !matches!(start.reason, Reason::Truncated { .. } | Reason::TopicReplaced) {
                cursor.known_end = known_end.min(cursor.known_end);
            }
            self.shared.announce(partition, start);
            self.place(cursor);
            moved = true;
        }
        // A cursor that was missed for want of a leader is reported again, by the next client or the scout.
        (self.must_realign, self.displaced) = (false, None);
        if !moved {
            self.shared.budget.sleep(RETRY_PAUSE);
        }
        Ok(())
    }

    /// [`wake_task`](Self::wake_task) must follow before this thread waits for anything.
    fn send_batch(&mut self, batch: Batch) {
        self.unannounced_bytes += batch.memory_bytes();
        self.shared.budget.spend(batch.memory_bytes());
        self.send(Event::Fetched(batch));
    }

    fn send(&self, event: Event) {
        // If the task is gone, the budget is closed too, and that ends this thread.
        let _ = self.events.send(event);
    }

    fn wake_task(&mut self) {
        if std::mem::take(&mut self.unannounced_bytes) > 0 {
            self.shared.task.waker().wake_by_ref();
        }
    }
}
