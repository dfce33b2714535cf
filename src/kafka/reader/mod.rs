//! The threads that do a spout task's waiting, so that its executor never does.
//!
//! The *saver* writes progress. The *scout* finds partitions and decides where each starts. The
//! *fetcher* polls for records. They are apart so that an absent broker cannot hold up the last
//! save, and a slow store cannot hold up reading. None is ever joined: librdkafka may take
//! arbitrarily long to close.

mod budget;
mod fetch_meter;
mod fetcher;
mod order;
mod saver;
mod scout;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::batch::Batch;
use super::bookmarks::{self, Identity, Offsets};
use super::cluster::Cluster;
use super::consumer::HeaderBuffer;
use super::start::{Reason, Start};
use super::{KafkaError, KafkaMetrics, Progress, SpoutConfig};
use crate::engine::base::lock;
use crate::engine::component::TaskContext;
use budget::Budget;
use saver::Desk;

/// The pause before a failed request is made again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) enum Event {
    Fetched(Batch),
    /// With `until_caught_up`: no batch follows.
    CaughtUp,
}

/// The task's end of the threads. Only [`close`](Self::close) blocks.
pub(super) struct Reader {
    shared: Arc<Shared>,
    /// Bounded by the budget.
    events: Receiver<Event>,
}

struct Shared {
    config: SpoutConfig,
    task: TaskContext,
    metrics: KafkaMetrics,
    cluster: Arc<Cluster>,
    budget: Budget,
    desk: Desk,
    update_due: AtomicBool,
    failed: AtomicBool,
    failure: Mutex<Option<KafkaError>>,
    /// The partitions that the scout has failed to start on, and why.
    never_read: Mutex<Option<KafkaError>>,
}

impl Reader {
    /// The threads inherit the caller's core pin, so the caller must have none.
    pub(super) fn start(
        config: SpoutConfig,
        task: TaskContext,
        metrics: KafkaMetrics,
        headers: HeaderBuffer,
    ) -> Result<Self, KafkaError> {
        let group = matches!(config.progress, Progress::ConsumerGroup).then(|| group_of(&config));
        let shared = Arc::new(Shared {
            cluster: Arc::new(Cluster::new(config.kafka.clone(), group)),
            budget: Budget::new(config.max_unacked_bytes),
            desk: Desk::default(),
            update_due: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            failure: Mutex::default(),
            never_read: Mutex::default(),
            config,
            task,
            metrics,
        });
        let (sender, events) = mpsc::channel();
        shared.spawn("kafka-saver", move |shared| shared.run(sender, headers))?;
        Ok(Self { shared, events })
    }

    pub(super) fn task(&self) -> &TaskContext {
        &self.shared.task
    }

    /// The first error that a thread ended with, once.
    #[inline]
    pub(super) fn check(&self) -> Result<(), KafkaError> {
        match self.shared.failed.load(Ordering::Acquire) {
            true => lock(&self.shared.failure).take().map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    /// Whether a state update interval has passed since the last call. The task is woken when one has.
    pub(super) fn take_update_due(&self) -> bool {
        self.shared.update_due.swap(false, Ordering::Acquire)
    }

    pub(super) fn try_next(&self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Gives back the memory of batches that the task has dropped.
    pub(super) fn release(&self, bytes: usize) {
        self.shared.budget.release(bytes);
    }

    /// Has those of `offsets` saved that have changed. The task is woken when they are.
    pub(super) fn save(&self, offsets: Offsets) {
        self.shared.desk.request(offsets);
    }

    pub(super) fn is_saved(&self) -> bool {
        self.shared.desk.is_saved()
    }

    /// Waits for the last save, and for the store to close.
    pub(super) fn close(self, deadline: Instant) -> Result<(), KafkaError> {
        self.shared.budget.close();
        let saved = self.shared.desk.close(deadline);
        self.check()?;
        let topic = self.shared.config.kafka.topic.clone();
        saved.map_err(|reason| KafkaError::NotSaved { topic, reason })?;
        lock(&self.shared.never_read).take().map_or(Ok(()), Err)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.budget.close();
        self.shared.desk.abandon();
    }
}

impl Shared {
    /// The first thread opens the store, starts the others, and becomes the saver.
    fn run(
        self: &Arc<Self>,
        events: Sender<Event>,
        headers: HeaderBuffer,
    ) -> Result<(), KafkaError> {
        let _closes_last = self.desk.occupy();
        let topology_name = self.task.topology_name().to_owned();
        let deployment = self.config.deployment.clone().unwrap_or_else(|| topology_name.clone());
        let identity = Identity { spout_id: self.config.id.clone(), topology_name, deployment };
        let outcome =
            bookmarks::open(&self.config.progress, identity, self.cluster.clone(), &self.task)
                .and_then(|bookmarks| {
                    let (orders, inbox) = mpsc::channel();
                    let for_scout = Arc::downgrade(&bookmarks);
                    self.spawn("kafka-fetcher", move |shared| {
                        fetcher::run(shared, &inbox, events, headers)
                    })?;
                    self.spawn("kafka-scout", move |shared| scout::run(shared, for_scout, orders))?;
                    saver::run(self, &*bookmarks)
                });
        // Reported before the desk is left, so that `close` finds it.
        outcome.unwrap_or_else(|error| self.fail(error));
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(&Arc<Self>) -> Result<(), KafkaError> + Send + 'static,
    ) -> Result<(), KafkaError> {
        let shared = self.clone();
        let run = move || match panic::catch_unwind(AssertUnwindSafe(|| work(&shared))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => shared.fail(error),
            Err(_) => shared.fail(KafkaError::Thread(format!("{name} panicked"))),
        };
        let not_started = |error: io::Error| KafkaError::Thread(error.to_string());
        thread::Builder::new().name(name.to_owned()).spawn(run).map(drop).map_err(not_started)
    }

    fn fail(&self, error: KafkaError) {
        lock(&self.failure).get_or_insert(error);
        self.failed.store(true, Ordering::Release);
        self.task.waker().wake_by_ref();
    }

    /// Logs an error that is worth trying again after, and returns any other.
    fn tolerate(&self, error: KafkaError) -> Result<(), KafkaError> {
        if !error.is_transient() {
            return Err(error);
        }
        self.metrics.warn(error);
        Ok(())
    }

    /// Logs where a partition is read from, and counts what that passes over.
    fn announce(&self, partition: i32, start: Start) {
        let (topic, offset, reason) =
            (&self.config.kafka.topic, start.position.offset, start.reason);
        let passed = |from: i64| u64::try_from(offset - from).unwrap_or(0);
        self.metrics.update(partition, |it| match reason {
            Reason::TooFarBehind { from } => it.counts.skipped += passed(from),
            Reason::OutOfRange { from } => it.counts.lost += passed(from),
            Reason::Truncated { .. } | Reason::TopicReplaced => it.counts.rewinds += 1,
            Reason::NoProgress | Reason::Forced | Reason::Resumed => {}
        });
        match start.warning(topic, partition) {
            Some(warning) => self.metrics.warn(warning),
            None => tracing::info!(topic, partition, offset, ?reason, "reading from Kafka"),
        }
    }
}

fn group_of(config: &SpoutConfig) -> String {
    config.kafka.properties.get("group.id").unwrap_or(&config.id).to_owned()
}
