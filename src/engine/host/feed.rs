//! A spout that the host program pushes tuples into.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use super::queue::{End, Queue, block_on};
use crate::engine::base::{Failure, lock};
use crate::engine::component::{
    Component, Drain, FailReason, Next, Spout, SpoutEmitter, TaskContext,
};
use crate::engine::topology::{Declarer, TopologyBuilder};
use crate::engine::tuple::Tuple;

/// A tuple that has failed this often ends the run, rather than circle for good.
const MAX_ATTEMPTS: u32 = 16;

impl TopologyBuilder {
    /// Adds a spout of one task that emits what the host sends to the returned handle. Up to `capacity`
    /// tuples wait in between.
    ///
    /// It tracks each tuple and replays it when it fails; the sixteenth failure ends the run. It is done
    /// once every clone of the handle is dropped or one is closed, and all that was sent is acked.
    pub fn feed<T: Tuple + Send>(
        &mut self,
        id: &str,
        capacity: usize,
    ) -> (Feed<T>, Declarer<'_, impl Spout<Output = T> + use<T>>) {
        let (queue, unprocessed) = (Queue::new(capacity), Arc::default());
        let feed =
            Feed { end: Arc::new(End(Arc::clone(&queue))), unprocessed: Arc::clone(&unprocessed) };
        let end = Arc::new(End(queue));
        let spout = self.spout(id, 1, move |_| FeedSpout {
            end: Arc::clone(&end),
            retries: VecDeque::new(),
            unprocessed: Arc::clone(&unprocessed),
        });
        (feed, spout.serves_host())
    }
}

/// Sends tuples into a topology, from any thread or async task.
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
    unprocessed: Arc<Mutex<Vec<T>>>,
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
    /// Waits for room.
    pub fn send(&self, tuple: T) -> Result<(), FeedError<T>> {
        self.send_timeout(tuple, Duration::MAX)
    }

    /// Does not wait.
    pub fn try_send(&self, tuple: T) -> Result<(), FeedError<T>> {
        self.send_timeout(tuple, Duration::ZERO)
    }

    /// Waits for room up to `timeout`.
    pub fn send_timeout(&self, tuple: T, timeout: Duration) -> Result<(), FeedError<T>> {
        let mut tuple = Some(tuple);
        let pushed = block_on(timeout, |waker| self.end.0.poll_push(&mut tuple, waker));
        let refusal = if pushed.is_pending() { FeedError::Full } else { FeedError::Closed };
        tuple.map(refusal).map_or(Ok(()), Err)
    }

    /// Waits for room without blocking the thread. It needs no particular runtime.
    pub async fn send_async(&self, tuple: T) -> Result<(), FeedError<T>> {
        let mut tuple = Some(tuple);
        poll_fn(|context| self.end.0.poll_push(&mut tuple, Some(context.waker()))).await;
        tuple.map(FeedError::Closed).map_or(Ok(()), Err)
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
        let mut tuples = std::mem::take(&mut *lock(&self.unprocessed));
        tuples.extend(self.end.0.take_if_closed());
        tuples
    }
}

impl<T> Clone for Feed<T> {
    fn clone(&self) -> Self {
        Self { end: Arc::clone(&self.end), unprocessed: Arc::clone(&self.unprocessed) }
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

struct FeedSpout<T> {
    end: Arc<End<T>>,
    /// Failed tuples and their attempts so far. They go first, so they stay within the pending limit.
    retries: VecDeque<(T, u32)>,
    unprocessed: Arc<Mutex<Vec<T>>>,
}

impl<T: Tuple> Component for FeedSpout<T> {
    type Output = T;

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.end.0.close();
        lock(&self.unprocessed).extend(self.retries.drain(..).map(|(tuple, _)| tuple));
        Ok(())
    }
}

impl<T: Tuple> Spout for FeedSpout<T> {
    type Id = (T, u32);

    fn next(&mut self, out: &mut SpoutEmitter<T, Self::Id>) -> Result<Next, Failure> {
        let (tuple, attempts) = match self.retries.pop_front() {
            Some(retry) => retry,
            None => match self.end.0.poll_pop(Some(out.context().waker())) {
                Poll::Ready(Some(tuple)) => (tuple, 0),
                Poll::Ready(None) => return Ok(Next::Done),
                Poll::Pending => return Ok(Next::Idle),
            },
        };
        let mut root = out.root();
        let emitted = match attempts {
            MAX_ATTEMPTS => Err(Failure::new(format!("a tuple has failed {MAX_ATTEMPTS} times"))),
            _ => root.emit(&tuple).map_err(Failure::from),
        };
        match emitted {
            Ok(()) => root.commit((tuple, attempts + 1)),
            Err(_) => self.retries.push_front((tuple, attempts)),
        }
        emitted.map(|()| Next::Emitted)
    }

    fn fail(&mut self, (tuple, attempts): Self::Id, reason: FailReason) {
        self.retries.push_back((tuple, attempts - u32::from(reason == FailReason::Disconnected)));
    }

    fn drain(&mut self) -> Drain {
        self.end.0.close();
        Drain::UntilDone
    }
}
