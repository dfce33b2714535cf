//! The bounded queue behind a handle.
//!
//! Its two sides share no lock, so an executor is not held up by the host's threads. Each side has a mutex of
//! its own, by which those threads take turns at their end. A task does not take it for each item: a feed's
//! spout holds it for a batch, and an output's bolt takes the writer out for good.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::FeedError;
use super::ring::{self, Reader, Writer};
use super::wait::{Expecting, Waiter, Waiters};
use crate::engine::base::lock;
use crate::engine::plan::Idle;

/// A push and a close cannot cross: an item is either refused, or popped before the end is.
pub(super) struct Queue<T> {
    writer: CachePadded<Mutex<Writer<T>>>,
    reader: CachePadded<Mutex<Reader<T>>>,
    /// Tells a writer that was taken out.
    is_closed: AtomicBool,
    /// How often a push found it full.
    refusals: CachePadded<AtomicU64>,
    /// How many items had been popped when a thread last waited for one.
    read_at_last_wait: CachePadded<AtomicU64>,
    pushers: Waiters,
    poppers: Waiters,
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        let (writer, reader) = ring::new(capacity);
        let (writer, reader) = (Mutex::new(writer).into(), Mutex::new(reader).into());
        let (is_closed, refusals, read_at_last_wait, pushers, poppers) = Default::default();
        Arc::new(Self { writer, reader, is_closed, refusals, read_at_last_wait, pushers, poppers })
    }

    /// Refuses further pushes. What it holds can still be popped.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        drop(self.take_writer());
        self.pushers.wake();
        self.poppers.wake();
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.reader).len()
    }

    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn count_refusal(&self, error: &FeedError<T>) {
        self.refusals.fetch_add(matches!(error, FeedError::Full(_)).into(), Ordering::Relaxed);
    }
}

/// As a feed's: the host pushes, and a spout pops.
impl<T> Queue<T> {
    #[inline]
    pub(super) fn push(&self, item: T) -> Result<(), FeedError<T>> {
        lock(&self.writer).push(item)?;
        self.poppers.wake_after_unlock();
        Ok(())
    }

    /// It is ready once it has taken `item`, or is closed and has left it.
    pub(super) fn poll_push(&self, item: &mut Option<T>, waker: &Waker) -> Poll<()> {
        self.pushers.poll(Waiter::Host(waker), || offer(item, |item| self.push(item)))
    }

    /// For an item that found the queue full.
    #[cold]
    pub(super) fn wait_to_push(
        &self,
        item: T,
        idle: Idle,
        timeout: Duration,
    ) -> Result<(), FeedError<T>> {
        let mut item = Some(item);
        let attempt = || offer(&mut item, |item| self.push(item));
        let outcome = self.pushers.block(idle, Expecting::Stream, timeout, attempt);
        let refusal = if outcome.is_pending() { FeedError::Full } else { FeedError::Closed };
        item.map(refusal).map_or(Ok(()), Err)
    }

    /// Lets `read` pop any number of items.
    #[inline]
    pub(super) fn pop_batch<R>(&self, read: impl FnOnce(&mut Reader<T>) -> R) -> R {
        let mut reader = lock(&self.reader);
        let before = reader.read();
        let outcome = read(&mut reader);
        if reader.read() > before {
            drop(reader);
            self.pushers.wake_after_unlock();
        }
        outcome
    }

    /// Pops, or sees to it that `task` is woken by the next push.
    pub(super) fn pop_or_wake(&self, task: &Waker) -> Poll<Option<T>> {
        self.poppers.poll(Waiter::Task(task), || self.try_pop())
    }

    pub(super) fn take_if_closed(&self) -> Vec<T> {
        let is_closed = lock(&self.writer).is_closed();
        if is_closed { lock(&self.reader).try_iter().collect() } else { Vec::new() }
    }

    /// How many items have ever been pushed.
    pub(super) fn written(&self) -> u64 {
        lock(&self.writer).written()
    }
}

/// As an output's: a bolt pushes, and the host pops.
impl<T> Queue<T> {
    /// The queue ends when this is dropped. Close it after that, to wake those who wait.
    pub(super) fn take_writer(&self) -> Writer<T> {
        lock(&self.writer).take()
    }

    #[inline]
    pub(super) fn push_by(&self, writer: &mut Writer<T>, item: T) -> Result<(), FeedError<T>> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(FeedError::Closed(item));
        }
        writer.push(item).map(|()| self.poppers.wake())
    }

    /// It is ready once it has taken `item`, or is closed and has left it.
    pub(super) fn poll_push_by(
        &self,
        writer: &mut Writer<T>,
        item: &mut Option<T>,
        task: &Waker,
    ) -> Poll<()> {
        self.pushers.poll(Waiter::Task(task), || offer(item, |item| self.push_by(writer, item)))
    }

    /// `Ready(None)` means that the queue is closed and empty.
    #[inline]
    pub(super) fn try_pop(&self) -> Poll<Option<T>> {
        let popped = lock(&self.reader).pop();
        if popped.is_ready() {
            self.pushers.wake_after_unlock();
        }
        popped
    }

    pub(super) fn poll_pop(&self, waker: &Waker) -> Poll<Option<T>> {
        self.poppers.poll(Waiter::Host(waker), || self.try_pop())
    }

    /// After finding the queue empty.
    #[cold]
    pub(super) fn wait_to_pop(&self, idle: Idle, timeout: Duration) -> Poll<Option<T>> {
        let read = lock(&self.reader).read();
        let came_singly = read <= self.read_at_last_wait.swap(read, Ordering::Relaxed) + 1;
        let expecting = if came_singly { Expecting::Reply } else { Expecting::Stream };
        self.poppers.block(idle, expecting, timeout, || self.try_pop())
    }
}

/// Leaves `item` in place unless `push` takes it.
fn offer<T>(item: &mut Option<T>, push: impl FnOnce(T) -> Result<(), FeedError<T>>) -> Poll<()> {
    let (refused, outcome) = match item.take().map(push) {
        Some(Err(FeedError::Full(refused))) => (Some(refused), Poll::Pending),
        Some(Err(FeedError::Closed(refused))) => (Some(refused), Poll::Ready(())),
        Some(Ok(())) | None => (None, Poll::Ready(())),
    };
    *item = refused;
    outcome
}

/// Closes a queue when the last owner on one side of it is dropped.
pub(super) struct End<T>(pub(super) Arc<Queue<T>>);

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}
