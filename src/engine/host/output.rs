//! A bolt that the host program takes tuples from.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::FeedError;
use super::queue::{End, Queue};
use super::ring::Writer;
use super::wait::DEFAULT_IDLE;
use crate::engine::base::Failure;
use crate::engine::component::{Bolt, Component, DetachedReceipt, Emitter, Receipt};
use crate::engine::plan::{Idle, Stream};
use crate::engine::topology::TopologyBuilder;
use crate::engine::tuple::{Input, Tuple};

impl TopologyBuilder {
    /// Adds a bolt of one task that hands every tuple of `stream` to the returned handle.
    ///
    /// Up to `capacity` tuples wait in between, and beyond that the topology is held back, so take them
    /// while it runs. A tuple is acked when it enters the handle. Dropping the handle while tuples still
    /// come ends the run with an error.
    pub fn output<T: Tuple + Send>(
        &mut self,
        id: &str,
        stream: &Stream<T>,
        capacity: usize,
    ) -> Output<T> {
        let queue = Queue::new(capacity);
        let end = Arc::new(End(Arc::clone(&queue)));
        let bolt = self.bolt(id, 1, move |_| OutputBolt {
            writer: end.0.take_writer(),
            end: Arc::clone(&end),
            tuple: None,
            receipt: None,
        });
        bolt.serves_host().global_grouping(stream);
        Output { end: End(queue), idle: DEFAULT_IDLE }
    }
}

/// Takes tuples out of a topology, on any thread or async task. As an iterator, it blocks.
///
/// ```
/// use microburst::prelude::*;
///
/// let mut topology = TopologyBuilder::new("echo");
/// let (feed, numbers) = topology.feed::<u64>("numbers", 16);
/// let numbers = numbers.output();
/// let output = topology.output("echoes", &numbers, 16);
///
/// let running = topology.build()?.start(Config::default())?;
/// (1..=3).try_for_each(|number| feed.send(number))?;
/// feed.close();
/// assert_eq!(output.collect::<Vec<_>>(), [1, 2, 3]);
/// running.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Output<T> {
    end: End<T>,
    idle: Idle,
}

/// No tuple was there to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// None came in time.
    #[error("the output is empty")]
    Empty,
    /// None will come: the stream or the run has ended, or the output's task is in another worker. The
    /// run's report tells which.
    #[error("the output has ended")]
    Ended,
}

impl<T> Output<T> {
    /// How this handle waits for a tuple. Default: spin for 20 µs, then sleep.
    #[must_use]
    pub fn idle(self, idle: Idle) -> Self {
        Self { idle, ..self }
    }

    /// Waits for the next tuple. `None` means that the output has [ended](OutputError::Ended).
    #[inline]
    pub fn recv(&self) -> Option<T> {
        self.recv_timeout(Duration::MAX).ok()
    }

    /// Waits for the next tuple, and appends it and those that are there with it to `tuples`, up to `limit`
    /// in all. It returns their number: 0 if the output has [ended](OutputError::Ended), or `limit` is 0.
    pub fn recv_many(&self, tuples: &mut Vec<T>, limit: usize) -> usize {
        let before = tuples.len();
        if limit > 0
            && let Some(first) = self.recv()
        {
            tuples.push(first);
            self.end.0.pop_batch(|reader| {
                tuples.extend(reader.try_iter().take(limit - 1));
            });
        }
        tuples.len() - before
    }

    /// Does not wait.
    #[inline]
    pub fn try_recv(&self) -> Result<T, OutputError> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits up to `timeout`.
    #[inline]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, OutputError> {
        let popped = match self.end.0.try_pop() {
            Poll::Pending if !timeout.is_zero() => self.end.0.wait_to_pop(self.idle, timeout),
            popped => popped,
        };
        match popped {
            Poll::Ready(tuple) => tuple.ok_or(OutputError::Ended),
            Poll::Pending => Err(OutputError::Empty),
        }
    }

    /// Like [`recv`](Self::recv), without blocking the thread. It needs no particular runtime, and loses
    /// nothing if it is cancelled.
    pub async fn recv_async(&self) -> Option<T> {
        poll_fn(|context| self.end.0.poll_pop(context.waker())).await
    }

    /// The tuples that are there now.
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    /// How often the topology has found the output full.
    pub fn times_full(&self) -> u64 {
        self.end.0.refusals()
    }
}

impl<T> Iterator for Output<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.recv()
    }
}

impl<T> fmt::Debug for Output<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("waiting", &self.end.0.len()).finish()
    }
}

struct OutputBolt<T> {
    /// It is dropped before `end`, which wakes the host to find it gone.
    writer: Writer<T>,
    end: Arc<End<T>>,
    /// The tuple that found no room, and its receipt. The bolt is paused while it has them.
    tuple: Option<T>,
    receipt: Option<DetachedReceipt>,
}

impl<T> OutputBolt<T> {
    /// It is ready once the held tuple has gone in.
    #[cold]
    fn offer(&mut self, out: &Emitter<()>) -> Result<Poll<()>, Failure> {
        match self.end.0.poll_push_by(&mut self.writer, &mut self.tuple, out.context().waker()) {
            Poll::Ready(()) if self.tuple.is_some() => {
                Err(Failure::fatal("the host dropped its output handle"))
            }
            outcome => Ok(outcome),
        }
    }
}

impl<T: Tuple> Component for OutputBolt<T> {
    type Output = ();

    fn wake(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        if self.tuple.is_some() && self.offer(out)?.is_ready() {
            self.receipt.take().into_iter().for_each(DetachedReceipt::ack);
            out.resume();
        }
        Ok(())
    }
}

impl<T: Tuple> Bolt<T> for OutputBolt<T> {
    #[inline(always)]
    fn execute(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        if let Err(refusal) = self.end.0.push_by(&mut self.writer, input.deserialize()?) {
            self.end.0.count_refusal(&refusal);
            let (FeedError::Full(tuple) | FeedError::Closed(tuple)) = refusal;
            self.tuple = Some(tuple);
            if self.offer(out)?.is_pending() {
                self.receipt = Some(receipt.detach());
                out.pause();
                return Ok(());
            }
        }
        receipt.ack();
        Ok(())
    }
}
