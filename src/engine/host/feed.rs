//! The handle by which a host program pushes tuples into a topology.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::feed_spout::{FeedSpout, Outcomes, SpoutEnd};
use super::flush::FlushError;
use super::queue::{End, Queue};
use super::wait::DEFAULT_IDLE;
use crate::engine::base::lock;
use crate::engine::component::Spout;
use crate::engine::plan::Idle;
use crate::engine::topology::{Declarer, TopologyBuilder};
use crate::engine::tuple::Tuple;

impl TopologyBuilder {
    /// Adds a spout of one task that emits what the host sends to the returned handle. Up to `capacity`
    /// tuples wait in between.
    ///
    /// It tracks each tuple and replays it when it fails; the sixteenth failure ends the run, and so does
    /// the first that [must recur](Spout::fail_permanently). The error names the last cause. The spout is done
    /// once every clone of the handle is dropped or one is closed, and all that was sent is acked.
    pub fn feed<T: Tuple + Send>(
        &mut self,
        id: &str,
        capacity: usize,
    ) -> (Feed<T>, Declarer<'_, impl Spout<Output = T> + use<T>>) {
        let (queue, outcomes) = (Queue::new(capacity), Arc::<Outcomes<T>>::default());
        let end = Arc::new(End(Arc::clone(&queue)));
        let feed = Feed { end, outcomes: Arc::clone(&outcomes), idle: DEFAULT_IDLE };
        let shared = Arc::new(SpoutEnd { end: End(queue), outcomes });
        let spout = self.spout(id, 1, move |_| FeedSpout::new(Arc::clone(&shared)));
        (feed, spout.serves_host())
    }
}

/// Sends tuples into a topology, from any number of threads or async tasks. Senders take turns among
/// themselves, and share no lock with the topology.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::FeedError;
///
/// let mut topology = TopologyBuilder::new("fed");
/// let (feed, _) = topology.feed::<u64>("numbers", 1);
///
/// feed.try_send(1)?;
/// assert_eq!(feed.try_send(2), Err(FeedError::Full(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Feed<T> {
    end: Arc<End<T>>,
    outcomes: Arc<Outcomes<T>>,
    idle: Idle,
}

/// A tuple was not taken, and comes back.
#[derive(PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError<T> {
    /// There was no room in time.
    #[error("the feed is full")]
    Full(T),
    /// The feed was closed, the run is draining or has ended, or the feed's task is in another worker.
    #[error("the feed is closed")]
    Closed(T),
}

impl<T> Feed<T> {
    /// How this handle, and the clones made from it, wait for room. Default: spin for 20 µs, then sleep.
    #[must_use]
    pub fn idle(self, idle: Idle) -> Self {
        Self { idle, ..self }
    }

    /// Waits for room.
    #[inline]
    pub fn send(&self, tuple: T) -> Result<(), FeedError<T>> {
        self.send_timeout(tuple, Duration::MAX)
    }

    /// Sends each tuple as `tuples` yields it, waiting for room. Other senders' tuples may come in between.
    ///
    /// An error holds the first tuple that was not taken. Pass `&mut iterator` to keep the rest.
    pub fn send_all(&self, tuples: impl IntoIterator<Item = T>) -> Result<(), FeedError<T>> {
        tuples.into_iter().try_for_each(|tuple| self.send(tuple))
    }

    /// Does not wait.
    #[inline]
    pub fn try_send(&self, tuple: T) -> Result<(), FeedError<T>> {
        self.end.0.push(tuple).inspect_err(|error| self.end.0.count_refusal(error))
    }

    /// Waits for room up to `timeout`.
    #[inline]
    pub fn send_timeout(&self, tuple: T, timeout: Duration) -> Result<(), FeedError<T>> {
        match self.try_send(tuple) {
            Err(FeedError::Full(tuple)) => self.end.0.wait_to_push(tuple, self.idle, timeout),
            outcome => outcome,
        }
    }

    /// Waits for room without blocking the thread. It needs no particular runtime.
    pub async fn send_async(&self, tuple: T) -> Result<(), FeedError<T>> {
        let mut tuple = match self.try_send(tuple) {
            Err(FeedError::Full(tuple)) => Some(tuple),
            outcome => return outcome,
        };
        poll_fn(|context| self.end.0.poll_push(&mut tuple, context.waker())).await;
        tuple.map(FeedError::Closed).map_or(Ok(()), Err)
    }

    /// Waits up to `timeout` until every tuple sent so far, through any clone, is acked. Sending may go on
    /// meanwhile, and whenever the feed runs dry, the bolts are asked to [`flush`](crate::Component::flush).
    ///
    /// Tuples move without it: call it to know that they have been processed. A full [`Output`](crate::Output)
    /// holds back acks, and with [acks](crate::Config::acks) off it waits only until they are emitted.
    ///
    /// ```
    /// use std::time::Duration;
    /// use microburst::prelude::*;
    ///
    /// let mut topology = TopologyBuilder::new("flushed");
    /// let (feed, numbers) = topology.feed::<u64>("numbers", 16);
    /// let numbers = numbers.output();
    /// let output = topology.output("echoes", &numbers, 16);
    /// let _running = topology.build()?.start(Config::default())?;
    ///
    /// feed.send_all(1..=3)?;
    /// feed.flush(Duration::MAX)?;
    /// assert_eq!(output.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flush(&self, timeout: Duration) -> Result<(), FlushError> {
        self.outcomes.flushes.request(timeout)
    }

    /// Ends the input, for every clone.
    pub fn close(&self) {
        self.end.0.close();
    }

    /// How often a send has found the feed full.
    pub fn times_full(&self) -> u64 {
        self.end.0.refusals()
    }

    /// After a run that was cut short, takes back every tuple that was sent and not acked.
    pub fn take_unprocessed(&self) -> Vec<T> {
        let mut tuples = std::mem::take(&mut *lock(&self.outcomes.unprocessed));
        tuples.extend(self.end.0.take_if_closed());
        tuples
    }
}

impl<T> Clone for Feed<T> {
    fn clone(&self) -> Self {
        Self { end: Arc::clone(&self.end), outcomes: Arc::clone(&self.outcomes), idle: self.idle }
    }
}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("waiting", &self.end.0.len()).finish()
    }
}

impl<T> fmt::Debug for FeedError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Full(_)) { "Full(..)" } else { "Closed(..)" })
    }
}
