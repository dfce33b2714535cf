//! The bounded, lock-free queue behind a handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use concurrent_queue::{ConcurrentQueue, PopError, PushError};
use crossbeam_utils::CachePadded;

use super::wait::{Waiter, Waiters};
use crate::engine::plan::Idle;

/// A queue up to this size is a ring, allocated at once. A larger one takes memory as it fills.
const MAX_RING_BYTES: usize = 4 << 20;

/// Holds exactly its capacity. A push and a close cannot cross: an item is either refused, or seen by
/// whoever pops after the close.
pub(super) struct Queue<T> {
    items: ConcurrentQueue<T>,
    /// The free places, if `items` is no ring and so does not count them.
    room: Option<AtomicUsize>,
    /// How often a push found it full.
    refusals: CachePadded<AtomicU64>,
    pushers: Waiters,
    poppers: Waiters,
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        let (items, room) = if capacity <= MAX_RING_BYTES / size_of::<(usize, T)>() {
            (ConcurrentQueue::bounded(capacity.max(1)), None)
        } else {
            (ConcurrentQueue::unbounded(), Some(AtomicUsize::new(capacity)))
        };
        let (refusals, pushers, poppers) = Default::default();
        Arc::new(Self { items, room, refusals, pushers, poppers })
    }

    #[inline]
    pub(super) fn try_push(&self, item: T) -> Result<(), PushError<T>> {
        self.push(item).inspect_err(|error| {
            self.refusals.fetch_add(error.is_full().into(), Ordering::Relaxed);
        })
    }

    #[inline]
    fn push(&self, item: T) -> Result<(), PushError<T>> {
        if let Some(room) = &self.room
            && room.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1)).is_err()
            && !self.items.is_closed()
        {
            return Err(PushError::Full(item));
        }
        self.items.push(item).map(|()| self.poppers.wake())
    }

    /// It is ready once it has taken `item`, or is closed and has left it.
    fn offer(&self, item: &mut Option<T>) -> Poll<()> {
        let Some(Err(error)) = item.take().map(|item| self.push(item)) else {
            return Poll::Ready(());
        };
        let outcome = if error.is_full() { Poll::Pending } else { Poll::Ready(()) };
        *item = Some(error.into_inner());
        outcome
    }

    /// For an item that found the queue full. It is ready once it has taken `item`, or is closed and has
    /// left it.
    pub(super) fn poll_push(&self, item: &mut Option<T>, waiter: Waiter) -> Poll<()> {
        match self.offer(item) {
            Poll::Pending => self.pushers.retry(waiter, || self.offer(item)),
            ready => ready,
        }
    }

    /// For an item that found the queue full.
    #[cold]
    pub(super) fn wait_to_push(
        &self,
        item: T,
        idle: Idle,
        timeout: Duration,
    ) -> Result<(), PushError<T>> {
        let mut item = Some(item);
        let outcome = self.pushers.block(idle, timeout, || self.offer(&mut item));
        let refusal = if outcome.is_pending() { PushError::Full } else { PushError::Closed };
        item.map(refusal).map_or(Ok(()), Err)
    }

    /// `Ready(None)` means that the queue is closed and empty.
    #[inline]
    pub(super) fn try_pop(&self) -> Poll<Option<T>> {
        match self.items.pop() {
            Ok(item) => {
                if let Some(room) = &self.room {
                    room.fetch_add(1, Ordering::SeqCst);
                }
                self.pushers.wake();
                Poll::Ready(Some(item))
            }
            Err(PopError::Empty) => Poll::Pending,
            Err(PopError::Closed) => Poll::Ready(None),
        }
    }

    #[inline]
    pub(super) fn poll_pop(&self, waiter: Waiter) -> Poll<Option<T>> {
        match self.try_pop() {
            Poll::Pending => self.poll_pop_again(waiter),
            ready => ready,
        }
    }

    #[cold]
    fn poll_pop_again(&self, waiter: Waiter) -> Poll<Option<T>> {
        self.poppers.retry(waiter, || self.try_pop())
    }

    /// After finding the queue empty.
    #[cold]
    pub(super) fn wait_to_pop(&self, idle: Idle, timeout: Duration) -> Poll<Option<T>> {
        self.poppers.block(idle, timeout, || self.try_pop())
    }

    /// Refuses further pushes. What it holds can still be popped.
    pub(super) fn close(&self) {
        self.items.close();
        self.pushers.wake();
        self.poppers.wake();
    }

    pub(super) fn take_if_closed(&self) -> impl Iterator<Item = T> {
        self.items.is_closed().then(|| self.items.try_iter()).into_iter().flatten()
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(Ordering::Relaxed)
    }
}

/// Closes a queue when the last owner on one side of it is dropped.
pub(super) struct End<T>(pub(super) Arc<Queue<T>>);

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}
