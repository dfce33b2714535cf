//! Telling an executor that one of its tasks has work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use crossbeam_utils::CachePadded;
use microburst_transport::wake::Doorbell;

use super::marks::Marks;

/// Up to this many tasks, looking at each one's rings is cheaper than a ready set, whose cache line
/// would add a transfer to every hop.
const SCANNED_TASKS: usize = 16;

/// An executor's doorbell and ready set. A task is named by its slot in the executor.
pub(crate) struct Bell {
    pub(crate) door: Doorbell,
    pub(crate) interrupt: Interrupt,
    /// One bit per slot, or empty if the executor scans.
    ready: Box<[CachePadded<Marks>]>,
}

impl Bell {
    pub(crate) fn new(waker: Waker, tasks: usize) -> Self {
        let words = if tasks > SCANNED_TASKS { tasks.div_ceil(64) } else { 0 };
        Self {
            door: Doorbell::new(waker),
            interrupt: Interrupt::default(),
            ready: (0..words).map(|_| Default::default()).collect(),
        }
    }

    pub(crate) fn words(&self) -> usize {
        self.ready.len()
    }

    /// Marks the slots `64 * word + bit`. Ring the door afterwards.
    #[inline]
    pub(crate) fn mark(&self, word: usize, bits: u64) {
        if let Some(ready) = self.ready.get(word) {
            ready.set(bits);
        }
    }

    /// The slots of `word` that may have work.
    #[inline]
    pub(crate) fn take(&self, word: usize) -> u64 {
        self.ready.get(word).map_or(u64::MAX, |ready| ready.take())
    }
}

/// Ends the executor's current turn after the call that is running. It is all that a turn checks between tuples:
/// the task raises it when it may take no more, and a timer does so that no turn lasts long.
#[derive(Default)]
pub(crate) struct Interrupt(CachePadded<AtomicBool>);

impl Interrupt {
    #[inline]
    pub(crate) fn set(&self, is_raised: bool) {
        self.0.store(is_raised, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What stands behind a task's [`Waker`].
pub(crate) struct TaskWaker {
    woken: AtomicBool,
    pub(crate) bell: Arc<Bell>,
    slot: usize,
}

impl TaskWaker {
    pub(crate) fn new(bell: Arc<Bell>, slot: usize) -> Arc<Self> {
        Arc::new(Self { woken: AtomicBool::new(false), bell, slot })
    }

    /// Whether the waker has fired since the last call.
    #[inline]
    pub(crate) fn take(&self) -> bool {
        self.woken.load(Ordering::Relaxed) && self.woken.swap(false, Ordering::Acquire)
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Whoever raised the flag has told the executor, or is about to.
        if !self.woken.swap(true, Ordering::Release) {
            self.bell.mark(self.slot / 64, 1 << (self.slot % 64));
            self.bell.door.ring();
        }
    }
}
