//! A bolt that the host program takes tuples from.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::queue::{End, Queue, block_on};
use crate::engine::base::Failure;
use crate::engine::component::{Bolt, Component, DetachedReceipt, Emitter, Receipt};
use crate::engine::plan::Stream;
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
            end: Arc::clone(&end),
            tuple: None,
            receipt: None,
        });
        bolt.serves_host().global_grouping(stream);
        Output { end: End(queue) }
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
    /// Waits for the next tuple. `None` means that the output has [ended](OutputError::Ended).
    pub fn recv(&self) -> Option<T> {
        self.recv_timeout(Duration::MAX).ok()
    }

    /// Does not wait.
    pub fn try_recv(&self) -> Result<T, OutputError> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits up to `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, OutputError> {
        match block_on(timeout, |waker| self.end.0.poll_pop(waker)) {
            Poll::Ready(tuple) => tuple.ok_or(OutputError::Ended),
            Poll::Pending => Err(OutputError::Empty),
        }
    }

    /// Like [`recv`](Self::recv), without blocking the thread. It needs no particular runtime, and loses
    /// nothing if it is cancelled.
    pub async fn recv_async(&self) -> Option<T> {
        poll_fn(|context| self.end.0.poll_pop(Some(context.waker()))).await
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
    end: Arc<End<T>>,
    /// The tuple that found no room, and its receipt. The bolt is paused while it has them.
    tuple: Option<T>,
    receipt: Option<DetachedReceipt>,
}

impl<T> OutputBolt<T> {
    /// Says whether the held tuple went in.
    fn offer(&mut self, out: &Emitter<()>) -> Result<bool, Failure> {
        match self.end.0.poll_push(&mut self.tuple, Some(out.context().waker())) {
            Poll::Ready(false) => Err(Failure::fatal("the host dropped its output handle")),
            pushed => Ok(pushed.is_ready()),
        }
    }
}

impl<T: Tuple> Component for OutputBolt<T> {
    type Output = ();

    fn wake(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        if self.tuple.is_some() && self.offer(out)? {
            self.receipt.take().into_iter().for_each(DetachedReceipt::ack);
            out.resume();
        }
        Ok(())
    }
}

impl<T: Tuple> Bolt<T> for OutputBolt<T> {
    fn execute(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        self.tuple = Some(input.deserialize()?);
        if self.offer(out)? {
            receipt.ack();
        } else {
            self.receipt = Some(receipt.detach());
            out.pause();
        }
        Ok(())
    }
}
