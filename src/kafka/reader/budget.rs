use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::engine::base::lock;

/// Limits the memory of batches between the fetcher sending them and the task dropping them.
/// Closing it tells the fetcher and the scout to stop.
pub(super) struct Budget {
    limit: usize,
    spent: AtomicUsize,
    closed: AtomicBool,
    /// Guards nothing: taking it orders a change against a waiter that has just looked.
    waiters: Mutex<()>,
    changed: Condvar,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let (spent, closed, waiters, changed) = Default::default();
        Self { limit, spent, closed, waiters, changed }
    }

    /// May go over the limit, so that no record is too large.
    pub(super) fn spend(&self, bytes: usize) {
        self.spent.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn release(&self, bytes: usize) {
        if self.spent.fetch_sub(bytes, Ordering::Relaxed) >= self.limit {
            self.notify();
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed) >= self.limit
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.notify();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    pub(super) fn wait_for_room(&self, timeout: Duration) {
        self.wait_while(timeout, || self.is_spent());
    }

    /// Returns early on closing.
    pub(super) fn sleep(&self, duration: Duration) {
        self.wait_while(duration, || true);
    }

    fn wait_while(&self, timeout: Duration, condition: impl Fn() -> bool) {
        let waiting = |_: &mut ()| condition() && !self.is_closed();
        drop(self.changed.wait_timeout_while(lock(&self.waiters), timeout, waiting));
    }

    fn notify(&self) {
        drop(lock(&self.waiters));
        self.changed.notify_all();
    }
}
