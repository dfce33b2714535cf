//! How a host waits until what it has fed is acked.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::engine::base::lock;

/// Some of what was sent before a [`flush`](crate::Feed::flush) may not have been acked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FlushError {
    /// The time ran out. The tuples go on.
    #[error("the feed's tuples were not all acked in time")]
    TimedOut,
    /// The run was cut short or never began, or the feed's task is in another worker.
    #[error("the feed has stopped")]
    Stopped,
}

/// One feed's flushes, numbered from 1. To complete one is to complete all before it.
#[derive(Default)]
pub(super) struct Flushes {
    /// The spout reads these two whenever it is woken, so they need no lock to read. They change under it.
    requested: AtomicU64,
    completed: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    has_stopped: bool,
    spout: Option<Waker>,
}

impl Flushes {
    /// Asks for a flush, and waits for it.
    pub(super) fn request(&self, timeout: Duration) -> Result<(), FlushError> {
        let state = lock(&self.state);
        let number = self.requested.fetch_add(1, Ordering::Release) + 1;
        state.spout.iter().for_each(Waker::wake_by_ref);
        let is_complete = || self.completed.load(Ordering::Relaxed) >= number;
        let is_open = |state: &mut State| !is_complete() && !state.has_stopped;
        let waited = self.changed.wait_timeout_while(state, timeout, is_open);
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            _ if is_complete() => Ok(()),
            State { has_stopped: true, .. } => Err(FlushError::Stopped),
            _ => Err(FlushError::TimedOut),
        }
    }

    /// From here on, each request wakes `spout`.
    pub(super) fn attach(&self, spout: &Waker) {
        lock(&self.state).spout = Some(spout.clone());
    }

    /// The latest flush, unless it is complete.
    pub(super) fn open(&self) -> Option<u64> {
        let requested = self.requested.load(Ordering::Acquire);
        (requested > self.completed.load(Ordering::Relaxed)).then_some(requested)
    }

    pub(super) fn complete(&self, number: u64) {
        let _state = lock(&self.state);
        self.completed.store(number, Ordering::Relaxed);
        self.changed.notify_all();
    }

    pub(super) fn stop(&self) {
        lock(&self.state).has_stopped = true;
        self.changed.notify_all();
    }
}
