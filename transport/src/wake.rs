//! The handshake by which a thread sleeps without missing work.

use std::task::Waker;

use crossbeam_utils::CachePadded;

use crate::ring::sync::{AtomicBool, Ordering, fence};

/// Wakes one thread, and costs no system call while that thread is awake.
///
/// The sleeper calls [`announce_sleep`](Self::announce_sleep), looks for work once more, blocks if
/// there is none, and calls [`retract_sleep`](Self::retract_sleep). Others make work visible, then
/// [`ring`](Self::ring). Each side stores, fences and loads, so at least one sees the other.
///
/// ```
/// use std::task::Waker;
///
/// use microburst_transport::{ring, wake::Doorbell};
///
/// # let waker_of_the_consumer = Waker::noop().clone();
/// let bell = Doorbell::new(waker_of_the_consumer);
/// let (mut producer, mut consumer) = ring::new(1024);
///
/// producer.push(b"work")?;
/// producer.publish();
/// bell.ring();
///
/// bell.announce_sleep();
/// if consumer.peek().is_err() {
///     std::thread::park();
/// }
/// bell.retract_sleep();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Doorbell {
    sleeping: CachePadded<AtomicBool>,
    waker: Waker,
}

impl Doorbell {
    /// `waker` ends the sleeper's blocking call, or its next one if it has not begun: a thread's
    /// `unpark` and a mio waker both do.
    pub fn new(waker: Waker) -> Self {
        Self { sleeping: CachePadded::default(), waker }
    }

    /// Wakes the sleeper, if it has announced its sleep.
    #[inline]
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.sleeping.load(Ordering::Relaxed) && self.sleeping.swap(false, Ordering::Relaxed) {
            self.waker.wake_by_ref();
        }
    }

    /// From here on, work that the sleeper does not see comes with a wake-up.
    pub fn announce_sleep(&self) {
        self.sleeping.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Whether sleep is announced, and nobody has rung since.
    #[doc(hidden)]
    pub fn is_sleeping(&self) -> bool {
        self.sleeping.load(Ordering::Relaxed)
    }

    /// The sleeper is awake again.
    pub fn retract_sleep(&self) {
        self.sleeping.store(false, Ordering::Relaxed);
    }
}
