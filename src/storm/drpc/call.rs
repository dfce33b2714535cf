//! The caller's side of a call.

use std::hint;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{CallId, Drpc, DrpcError};

/// A call to an idle topology returns well within this, and sleeping would cost more than the call.
const SPIN: Duration = Duration::from_micros(30);

/// A call that has been accepted. Dropping it withdraws the call, unless a spout has emitted it.
///
/// It is also a future. That has no timer, so bound it by its [`deadline`](Self::deadline).
#[derive(Debug)]
#[must_use = "dropping it withdraws the call"]
pub struct Call {
    drpc: Drpc,
    id: CallId,
    deadline: Instant,
}

impl Call {
    pub(super) fn new(drpc: Drpc, id: CallId, deadline: Instant) -> Self {
        Self { drpc, id, deadline }
    }

    /// When the call times out. No spout emits it after that.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Waits for the result until the deadline.
    pub fn wait(self) -> Result<String, DrpcError> {
        let sleeper =
            Arc::new(Sleeper { thread: thread::current(), woken: AtomicBool::new(false) });
        let waker = Waker::from(Arc::clone(&sleeper));
        if let Poll::Ready(outcome) = self.drpc.exchange().poll(self.id, &waker) {
            return outcome;
        }
        sleeper.sleep_until(self.deadline);
        match self.drpc.exchange().poll(self.id, &waker) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(DrpcError::Timeout(self.drpc.limits.timeout)),
        }
    }
}

impl Future for Call {
    type Output = Result<String, DrpcError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.drpc.exchange().poll(self.id, context.waker())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.drpc.exchange().forget(self.id);
    }
}

struct Sleeper {
    thread: Thread,
    woken: AtomicBool,
}

impl Sleeper {
    fn sleep_until(&self, deadline: Instant) {
        let start = Instant::now();
        while !self.woken.load(Ordering::Acquire) {
            match Instant::now() {
                now if now >= deadline => return,
                now if now - start < SPIN => hint::spin_loop(),
                now => thread::park_timeout(deadline - now),
            }
        }
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
