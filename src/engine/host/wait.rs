//! How one side of a queue waits for the other. All wait by `Waker`, so that one mechanism serves a task,
//! a blocked thread and a future.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::engine::base::lock;
use crate::engine::plan::Idle;

/// Long enough for a round trip through a topology, and about what it costs to sleep and be woken.
pub(super) const DEFAULT_IDLE: Idle = Idle::SpinThenPark(Duration::from_micros(20));

/// What a thread waits for, which decides how it looks for it.
#[derive(Clone, Copy)]
pub(super) enum Expecting {
    /// A lone item, to be seen as soon as it is there.
    Reply,
    /// More of many. Each look takes a cache line from the other side and slows it, so it yields between
    /// looks. That also serves a thread that shares its core.
    Stream,
}

/// After this many looks, a few microseconds, a reply too is awaited by yielding.
const LOOKS_FOR_A_REPLY: u64 = 32;

/// Those who wait on one side of a queue: either one task, or any number of the host's threads and futures.
///
/// A waiter announces itself, fences, and looks at the queue once more. The other side changes the queue,
/// fences, and looks for an announcement. So at least one sees the other, and while nobody waits, a
/// wake-up is one load.
#[derive(Default)]
pub(super) struct Waiters {
    announced: CachePadded<AtomicBool>,
    /// A task's waker never changes, so it is kept for good.
    task: OnceLock<Waker>,
    hosts: Mutex<SmallVec<[Waker; 2]>>,
}

/// Who waits.
#[derive(Clone, Copy)]
pub(super) enum Waiter<'a> {
    Task(&'a Waker),
    Host(&'a Waker),
}

impl Waiters {
    /// Wakes all who wait. Call it after a change to the queue.
    #[inline]
    pub(super) fn wake(&self) {
        fence(Ordering::SeqCst);
        if self.announced.load(Ordering::Relaxed) {
            self.wake_announced();
        }
    }

    /// The same, when a mutex has been released since the change.
    #[inline]
    pub(super) fn wake_after_unlock(&self) {
        // A mutex learns of its own waiters by a locked instruction, which on x86 is a fence already.
        if cfg!(any(target_arch = "x86", target_arch = "x86_64")) {
            compiler_fence(Ordering::SeqCst);
        } else {
            fence(Ordering::SeqCst);
        }
        if self.announced.load(Ordering::Relaxed) {
            self.wake_announced();
        }
    }

    #[inline(never)]
    fn wake_announced(&self) {
        if !self.announced.swap(false, Ordering::AcqRel) {
            return;
        }
        if let Some(task) = self.task.get() {
            return task.wake_by_ref();
        }
        // The lock is released first, or whoever wakes would at once sleep on it.
        let hosts = std::mem::take(&mut *lock(&self.hosts));
        hosts.into_iter().for_each(Waker::wake);
    }

    /// Makes an attempt. If it fails, `waiter` is woken when the next may not.
    pub(super) fn poll<R>(&self, waiter: Waiter, mut attempt: impl FnMut() -> Poll<R>) -> Poll<R> {
        match attempt() {
            Poll::Pending => self.retry(waiter, attempt),
            ready => ready,
        }
    }

    /// Follows an attempt that has failed: if this one fails too, `waiter` is woken when the next may not.
    fn retry<R>(&self, waiter: Waiter, attempt: impl FnOnce() -> Poll<R>) -> Poll<R> {
        match waiter {
            // Its last announcement stands, so nothing has changed without a wake-up to follow.
            Waiter::Task(_) if self.announced.load(Ordering::SeqCst) => return Poll::Pending,
            Waiter::Task(waker) => _ = self.task.get_or_init(|| waker.clone()),
            Waiter::Host(waker) => {
                let mut hosts = lock(&self.hosts);
                if !hosts.iter().any(|host| host.will_wake(waker)) {
                    hosts.push(waker.clone());
                }
            }
        }
        self.announced.swap(true, Ordering::AcqRel);
        fence(Ordering::SeqCst);
        attempt()
    }

    /// Follows an attempt that has failed: blocks this thread until one succeeds, or for `timeout`.
    pub(super) fn block<R>(
        &self,
        idle: Idle,
        expecting: Expecting,
        timeout: Duration,
        mut attempt: impl FnMut() -> Poll<R>,
    ) -> Poll<R> {
        if timeout.is_zero() {
            return Poll::Pending;
        }
        let began = Instant::now();
        let spin = match idle {
            Idle::Spin => timeout,
            Idle::SpinThenPark(spin) => spin.min(timeout),
            Idle::Park => Duration::ZERO,
        };
        for looks in (0..).take_while(|_| began.elapsed() < spin) {
            if idle == Idle::Spin
                || matches!(expecting, Expecting::Reply) && looks < LOOKS_FOR_A_REPLY
            {
                spin_loop();
            } else {
                thread::yield_now();
            }
            if let ready @ Poll::Ready(_) = attempt() {
                return ready;
            }
        }
        loop {
            let outcome = UNPARKER.with(|waker| self.retry(Waiter::Host(waker), &mut attempt));
            match timeout.checked_sub(began.elapsed()) {
                Some(left) if outcome.is_pending() => thread::park_timeout(left),
                _ => return outcome,
            }
            if let ready @ Poll::Ready(_) = attempt() {
                return ready;
            }
        }
    }
}

thread_local! {
    static UNPARKER: Waker = Arc::new(Unparker(thread::current())).into();
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
