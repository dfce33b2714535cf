//! Reads a task's partitions through one consumer, one partition at a time.
//!
//! Each partition that is being fetched has a queue of its own, and all share one read-ahead. A few
//! partitions are fetched all the time. If there are more, each is fetched only while it is read, so that
//! memory does not grow with their number.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::failure;
use crate::engine::base::Failure;
use crate::kafka::Record;
use crate::kafka::client::{READ_AHEAD_KIB, READ_AHEAD_RECORDS, consumer_settings};
use crate::kafka::cluster::Cluster;
use crate::kafka::consumer::{Consumer, HeaderBuffer, Setback};
use crate::kafka::native::{Event, Queue};
use crate::kafka::position::Position;
use crate::kafka::start::Displacement;
use crate::kafka::{KafkaConfig, KafkaError};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// The most partitions that are fetched all the time.
const MAX_RESIDENT: usize = 8;
/// A response that was on its way still lands in a stopped partition's queue, so this many of those
/// are emptied again at each stop.
const SWEPT_QUEUES: usize = 32;

/// Dropping it can take arbitrarily long. After an error it is of no more use.
pub(super) struct Reader {
    consumer: Consumer,
    is_resident: bool,
    /// Each with the position of its next record.
    fetching: BTreeMap<i32, (Queue, Position)>,
    stopped: VecDeque<(i32, Queue)>,
    headers: HeaderBuffer,
}

/// What to read of one partition.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) partition: i32,
    pub(super) from: Position,
    /// The log has reached this offset.
    pub(super) end: i64,
    /// The leader must confirm `from`, even if there is nothing to read.
    pub(super) is_in_doubt: bool,
}

pub(super) enum Outcome {
    /// Its leader epoch is the latest of `from`'s and the records'.
    Reached(Position),
    Displaced(Displacement),
}

impl Reader {
    pub(super) fn new(
        cluster: &Cluster,
        partitions: usize,
        headers: HeaderBuffer,
    ) -> Result<Self, KafkaError> {
        let (config, is_resident) = (cluster.config(), partitions <= MAX_RESIDENT);
        let mut settings = consumer_settings(config);
        // What is read ahead of a partition that is then stopped is wasted, so that is kept short.
        let shares = if is_resident { partitions.max(1) } else { 2 * MAX_RESIDENT };
        settings
            .set("queued.max.messages.kbytes", (READ_AHEAD_KIB / shares).to_string())
            .set("queued.min.messages", (READ_AHEAD_RECORDS / shares).to_string());
        if !is_resident {
            // A fetch that the broker holds, at one partition's end, delays the next partition's.
            settings.set("fetch.wait.max.ms", "1");
        }
        config.properties.apply(&mut settings);
        settings.remove("statistics.interval.ms");
        let group = config.properties.get("group.id").unwrap_or(&config.client_id);
        let consumer = Consumer::new(cluster, settings, group)?;
        let (fetching, stopped) = Default::default();
        Ok(Self { consumer, is_resident, fetching, stopped, headers })
    }

    /// Hands `take` each record of `span`, for as long as it says true.
    pub(super) fn read(
        &mut self,
        config: &KafkaConfig,
        span: Span,
        mut take: impl FnMut(Record) -> Result<bool, Failure>,
    ) -> Result<Outcome, Failure> {
        let Span { partition, from: mut next, end, mut is_in_doubt } = span;
        let (queue, is_new) = self.queue_at(span).map_err(failure)?;
        let (mut stands_at_next, mut waiting_since, mut cause) = (true, None, None);
        while next.offset < end || is_in_doubt {
            match queue.poll(POLL_TIMEOUT).or_else(|| self.consumer.queue.poll(Duration::ZERO)) {
                Some(Event::Record(fetched)) if fetched.place().1 >= end => {
                    (next.offset, stands_at_next) = (end.max(next.offset), false);
                    break;
                }
                Some(Event::Record(fetched)) => {
                    let record = self.headers.record(&fetched, &config.topic).map_err(failure)?;
                    let epoch = next.lineage.leader_epoch.max(fetched.leader_epoch());
                    next = next.moved(record.offset + 1, epoch);
                    (is_in_doubt, waiting_since) = (false, None);
                    if take(record)? {
                        continue;
                    }
                    break;
                }
                // Transaction markers and compaction leave offsets without records. An older queue may
                // still hold word of an end that the log has since grown past.
                Some(Event::End(_))
                    if is_new || self.consumer.past_markers(partition, next).offset >= end =>
                {
                    next.offset = end.max(next.offset);
                    break;
                }
                Some(Event::Trouble(trouble)) => {
                    match self.consumer.diagnose(trouble).map_err(failure)? {
                        Some(Setback::Displaced(_, how)) => return Ok(Outcome::Displaced(how)),
                        Some(Setback::Denied(error)) => return Err(failure(error)),
                        Some(Setback::Passing(error)) => cause = Some(error),
                        None => {}
                    }
                }
                Some(Event::End(_) | Event::Statistics(_)) | None => {}
            }
            let patience = config.socket_timeout;
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience {
                let silence =
                    || self.consumer.unavailable(format!("no record came for {patience:?}"));
                return Err(failure(cause.unwrap_or_else(silence)));
            }
        }
        // Nobody else polls these, and they would pile up. Trouble that matters keeps records away.
        while self.consumer.queue.poll(Duration::ZERO).is_some() {}
        if self.is_resident && stands_at_next {
            self.fetching.insert(partition, (queue, next));
        } else {
            self.stop(partition, queue).map_err(failure)?;
        }
        Ok(Outcome::Reached(next))
    }

    /// A queue whose next record is the first of `span`, and whether fetching has only now begun.
    fn queue_at(&mut self, span: Span) -> Result<(Queue, bool), KafkaError> {
        let Span { partition, from, is_in_doubt, .. } = span;
        if let Some((queue, next)) = self.fetching.remove(&partition) {
            let is_same_place =
                next.offset == from.offset && next.lineage.topic_id == from.lineage.topic_id;
            if is_same_place && !is_in_doubt {
                return Ok((queue, false));
            }
            self.stop(partition, queue)?;
        }
        self.stopped.retain(|(stopped, _)| *stopped != partition);
        let queue = self.consumer.queue_of(partition)?;
        self.consumer.start(&[(partition, from)])?;
        Ok((queue, true))
    }

    fn stop(&mut self, partition: i32, queue: Queue) -> Result<(), KafkaError> {
        self.consumer.stop([partition])?;
        self.stopped.truncate(SWEPT_QUEUES - 1);
        self.stopped.push_front((partition, queue));
        // Polling frees what was fetched before the stop.
        for (_, queue) in &self.stopped {
            while queue.poll(Duration::ZERO).is_some() {}
        }
        Ok(())
    }
}
