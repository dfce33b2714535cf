use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::fetch_meter::FetchMeter;
use super::{Event, RETRY_PAUSE, Shared, group_of};
use crate::kafka::KafkaError;
use crate::kafka::batch::{Batch, Record};
use crate::kafka::client::{
    Client, Listener, close_in_background, config_error, consumer_settings,
};
use crate::kafka::cluster::{number, partition_list};
use crate::kafka::start::{Reason, resume_offset};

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

pub(super) enum Order {
    Read(Vec<Cursor>),
    /// There are new brokers to start from.
    Reconnect,
    NoMorePartitions,
}

pub(super) struct Cursor {
    pub(super) partition: i32,
    /// Everything before this has been put in a batch.
    pub(super) next_offset: i64,
    /// Where the log ended when the cursor was last placed.
    pub(super) known_end: i64,
}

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
    /// Some cursor is out of range. librdkafka does not say which.
    out_of_range: bool,
}

pub(super) fn run(
    shared: &Shared,
    inbox: &Receiver<Order>,
    events: Sender<Event>,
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
        out_of_range: false,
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
            Order::NoMorePartitions => {
                self.more_partitions_may_come = false;
                return false;
            }
        }
        true
    }

    /// Tells the task where a partition now stands, and reads on from there if there is more to read.
    fn place(&mut self, cursor: Cursor) {
        self.send_batch(Batch::empty(cursor.partition, cursor.next_offset));
        if self.shared.config.until_caught_up && cursor.next_offset >= cursor.known_end {
            self.cursors.remove(&cursor.partition);
        } else {
            self.cursors.insert(cursor.partition, cursor);
        }
    }

    fn connect_and_read(&mut self) -> Result<(), KafkaError> {
        if self.out_of_range {
            return self.bring_into_range();
        }
        let Shared { config, cluster, .. } = self.shared;
        let connection = cluster.connection()?;
        let client: Client = consumer_settings(&config.kafka)
            .set("bootstrap.servers", connection.brokers.join(","))
            // librdkafka wants one, though partitions are assigned by hand and nothing is committed.
            .set("group.id", group_of(config))
            .create_with_context(Listener::default())
            .map_err(config_error)?;
        let offsets =
            self.cursors.values().map(|it| (it.partition, Offset::Offset(it.next_offset)));
        let assigned = client.assign(&partition_list(&config.kafka.topic, offsets));
        let outcome =
            assigned.map_err(|it| connection.unavailable(it)).and_then(|()| self.read(&client));
        close_in_background(client);
        outcome
    }

    /// Returns when the client is no longer of use.
    fn read(&mut self, client: &Client) -> Result<(), KafkaError> {
        let Shared { config, budget, metrics, .. } = self.shared;
        let mut meter = FetchMeter::default();
        let mut assigned: BTreeSet<_> = self.cursors.keys().copied().collect();
        while !(budget.is_closed() || self.obey_waiting_orders() || self.cursors.is_empty()) {
            if budget.is_spent() && !self.wait_for_room() {
                break;
            }

            let interruption = self.read_burst(client);
            self.flush();
            match interruption {
                None => {}
                Some(ClientError::PartitionEOF(partition)) => self.reach_end(client, partition),
                Some(error) => self.complain(client, error)?,
            }
            self.wake_task();
            if self.out_of_range {
                break;
            }

            if assigned.len() > self.cursors.len() {
                let finished = assigned.iter().filter(|it| !self.cursors.contains_key(it));
                let finished = finished.map(|&partition| (partition, Offset::Invalid));
                // Only to save work: records past the end are dropped in any case.
                let _ = client.pause(&partition_list(&config.kafka.topic, finished));
                assigned = self.cursors.keys().copied().collect();
            }
            if let Some(statistics) = client.context().take_statistics() {
                meter.record(&statistics, &config.kafka.topic, metrics);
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

    /// Waits for a record, then takes as many more as are at hand and fit.
    fn read_burst(&mut self, client: &Client) -> Option<ClientError> {
        let mut timeout = POLL_TIMEOUT;
        // Where the present run of one partition's records must stop.
        let mut run: Option<(i32, i64)> = None;
        loop {
            let message = match client.poll(timeout)? {
                Ok(message) => message,
                Err(error) => return Some(error),
            };
            timeout = Duration::ZERO;
            let record = record_of(&message);
            let end = match run {
                Some((partition, end)) if partition == record.partition => end,
                _ => {
                    self.flush();
                    run.insert((record.partition, self.end_of(record.partition))).1
                }
            };
            if record.offset >= end {
                self.flush();
                // Reached only across a gap; otherwise the flush has removed the cursor.
                if let Some(cursor) = self.cursors.remove(&record.partition) {
                    self.place(Cursor { next_offset: end, ..cursor });
                }
                return None;
            }
            self.batch.push(record);
            if self.batch.memory_bytes() >= self.batch_bytes {
                self.flush();
            }
            if self.unannounced_bytes >= BURST_BYTES || self.shared.budget.is_spent() {
                return None;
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
        if batch.next_offset >= self.end_of(batch.partition) {
            self.cursors.remove(&batch.partition);
        } else if let Some(cursor) = self.cursors.get_mut(&batch.partition) {
            cursor.next_offset = batch.next_offset;
        }
        self.send_batch(batch);
    }

    /// Moves past what ends the log but is no record: transaction markers, and aborted records.
    fn reach_end(&mut self, client: &Client, partition: i32) {
        let Some(&Cursor { next_offset, known_end, .. }) = self.cursors.get(&partition) else {
            return;
        };
        let position = client.position().ok().and_then(|positions| {
            number(positions.find_partition(&self.shared.config.kafka.topic, partition)?.offset())
        });
        let reached = position.unwrap_or(next_offset);
        if self.shared.config.until_caught_up {
            self.place(Cursor {
                partition,
                next_offset: reached.max(next_offset).min(known_end),
                known_end,
            });
            self.cursors.remove(&partition);
        } else if reached > next_offset {
            self.place(Cursor { partition, next_offset: reached, known_end });
        }
    }

    fn complain(&mut self, client: &Client, error: ClientError) -> Result<(), KafkaError> {
        use RDKafkaErrorCode::*;
        let reason = client.context().take_complaint().unwrap_or_else(|| error.to_string());
        let topic = self.shared.config.kafka.topic.clone();
        match error.rdkafka_error_code() {
            Some(AutoOffsetReset) => self.out_of_range = true,
            Some(AllBrokersDown) => {}
            // librdkafka goes on to the next records after these, which would lose some.
            Some(BadMessage | BadCompression | NotImplemented) => {
                return Err(KafkaError::UnreadableRecords { topic, reason });
            }
            _ => {
                let brokers = self.shared.cluster.connection()?.brokers.join(",");
                let unavailable = KafkaError::Unavailable { brokers, topic, reason };
                if matches!(error, ClientError::MessageConsumptionFatal(_)) {
                    return Err(unavailable);
                }
                self.shared.metrics.warn(unavailable);
            }
        }
        Ok(())
    }

    fn bring_into_range(&mut self) -> Result<(), KafkaError> {
        let Shared { config, cluster, .. } = self.shared;
        let leaders = cluster.partitions()?;
        let led = |partition: &i32| matches!(leaders.get(partition), Some(Some(_)));
        let partitions: Vec<_> = self.cursors.keys().copied().filter(led).collect();
        let logs = cluster.logs(&partitions, config.kafka.start_offset_time)?;
        let mut moved = false;
        for (partition, log) in partitions.into_iter().zip(logs) {
            let Cursor { next_offset, known_end, .. } = self.cursors[&partition];
            let start = resume_offset(&config.kafka, partition, next_offset, &log)?;
            if start.reason != Reason::Resumed {
                self.shared.announce(partition, start);
                let known_end = known_end.min(log.offsets.end);
                self.place(Cursor { partition, next_offset: start.offset, known_end });
                moved = true;
            }
        }
        // If the cursor at fault was missed, the next client reports it again.
        self.out_of_range = false;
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

pub(in crate::kafka) fn record_of<'a>(message: &'a BorrowedMessage<'_>) -> Record<'a> {
    Record {
        // A batch does not keep it.
        topic: "",
        partition: message.partition(),
        offset: message.offset(),
        timestamp_millis: message.timestamp().to_millis(),
        key: message.key(),
        value: message.payload(),
    }
}
