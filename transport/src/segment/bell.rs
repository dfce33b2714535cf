//! How an end sleeps without missing the other's work, at no cost to the other while it is awake.
//!
//! This is the [`Doorbell`](crate::wake::Doorbell)'s handshake: the sleeper announces itself and looks for work,
//! while the ringer publishes work and looks for a sleeper. But a fence between the ringer's store and its load
//! would be most of the cost of a message, so the ringer has none. Its load can therefore pass its store, and for
//! as long as that store is on its way, neither end sees the other. The sleeper makes up for it by looking twice
//! more after an announcement: a moment later, which nearly always settles it, and again after a millisecond.

use std::task::Waker;
use std::time::{Duration, Instant};

use crate::ring::sync::{AtomicU32, Ordering, fence};
use crate::wait::{Deadline, STORE_VISIBLE_WITHIN};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
/// A store takes a few cache misses to arrive, unless its core is interrupted.
const STORE_USUALLY_VISIBLE_WITHIN: Duration = Duration::from_micros(2);

/// One end's word in the header, and the means to wake that end.
#[derive(Clone, Copy)]
pub(crate) struct Bell<'a> {
    state: &'a AtomicU32,
    waker: &'a Waker,
}

impl<'a> Bell<'a> {
    #[inline]
    pub(super) fn new(state: &'a AtomicU32, waker: &'a Waker) -> Self {
        Self { state, waker }
    }

    /// Wakes the end, if it has announced its sleep. Publish the work first.
    #[inline]
    pub(super) fn ring(self) {
        // Loom has no time in which a store could arrive, so a model has a fence in place of the later looks.
        // The models therefore check the handshake and not that timing, for which heartbeats are the backstop.
        #[cfg(loom)]
        fence(Ordering::SeqCst);
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
        if self.state.load(Ordering::Relaxed) != AWAKE {
            self.wake();
        }
    }

    #[cold]
    fn wake(self) {
        if self.state.swap(AWAKE, Ordering::Relaxed) != AWAKE {
            self.waker.wake_by_ref();
        }
    }
}

/// What an end remembers of its announcement.
///
/// Only the ringer ends an announcement. One that is no longer needed costs a single wake-up, whereas withdrawing
/// it would start the later looks over each time an idle end woke up for them.
#[derive(Default)]
pub(crate) struct Sleeper {
    announced_at: Option<Instant>,
}

impl Sleeper {
    /// Announces sleep. Look for work after this call, sleep until the deadline at most, and then call it again.
    pub(crate) fn announce(&mut self, bell: Bell<'_>) -> Deadline {
        if bell.state.swap(ASLEEP, Ordering::Relaxed) != ASLEEP {
            self.announced_at = None;
        }
        fence(Ordering::SeqCst);
        let now = Instant::now();
        let announced_at = *self.announced_at.get_or_insert(now);
        match now - announced_at {
            age if age < STORE_USUALLY_VISIBLE_WITHIN => Deadline::Now,
            age if age < STORE_VISIBLE_WITHIN => Deadline::At(announced_at + STORE_VISIBLE_WITHIN),
            _ => Deadline::Never,
        }
    }
}
