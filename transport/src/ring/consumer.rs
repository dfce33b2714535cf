use std::fmt;

use super::sync::{Arc, Ordering, fence};
use super::{CACHE_LINE, HEADER, Level, PREFETCH_BYTES, SKIP, Shared, Storage, footprint};

/// So many records in one go make the cost of fetching the tail small.
const GOOD_BATCH: usize = 64;

/// Why a ring has no record to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeekError {
    /// The producer may publish more.
    #[error("the ring is empty")]
    Empty,
    /// The producer is gone, and every record that it committed has been read.
    #[error("the ring's producer is gone")]
    Closed,
}

/// The reading end of a ring. Dropping it closes the ring.
pub struct Consumer {
    storage: Storage,
    /// The header of the next record, or `cached_tail`.
    head: usize,
    /// Never ahead of the shared tail.
    cached_tail: usize,
    /// The footprint of the record that `peek` last gave, until `advance` passes it.
    peeked: usize,
    /// How far `prefetch` has hinted.
    hinted: usize,
    /// The number of records that `drain` last found.
    last_drained: usize,
    capacity: usize,
    shared: Arc<Shared>,
}

impl Consumer {
    pub(super) fn new(shared: Arc<Shared>, storage: Storage, capacity: usize) -> Self {
        Self {
            storage,
            head: 0,
            cached_tail: 0,
            peeked: 0,
            hinted: 0,
            last_drained: 0,
            capacity,
            shared,
        }
    }

    /// The oldest record, in place. It stays the oldest until [`advance`](Self::advance).
    #[inline]
    pub fn peek(&mut self) -> Result<&[u8], PeekError> {
        loop {
            if self.head == self.cached_tail {
                self.refresh()?;
            }
            let offset = self.head & (self.capacity - 1);
            // SAFETY: a published header lies at `head`, and the producer leaves it alone until we
            // release it.
            let header = unsafe { self.storage.read(offset, HEADER) };
            let len = usize::from_ne_bytes(std::array::from_fn(|i| header[i]));
            if len == SKIP {
                self.head = self.head.wrapping_add(self.capacity - offset);
                continue;
            }
            self.peeked = footprint(len);
            // SAFETY: `commit` wrote this length, which is within its reservation. Releasing the
            // record needs `&mut self`, so the borrow has ended by then.
            return Ok(unsafe { self.storage.read(offset + HEADER, len) });
        }
    }

    /// Shows `read` each record that is published by now, releases them together, and says how many
    /// there were. One that `read` panics on stays in the ring.
    ///
    /// After a call that found a few records, the next one first waits about a microsecond. A consumer on
    /// its producer's heels takes away the very cache lines that are being written, and slows both. A lone
    /// record causes no wait.
    #[inline]
    pub fn drain(&mut self, mut read: impl FnMut(&[u8])) -> usize {
        if self.last_drained > 1 {
            (self.last_drained..GOOD_BATCH).for_each(|_| std::hint::spin_loop());
        }
        self.last_drained = 0;
        if self.is_waiting() {
            return 0;
        }
        let mut records = 0;
        while self.head != self.cached_tail {
            self.prefetch();
            let Ok(record) = self.peek() else { break };
            read(record);
            self.advance();
            records += 1;
        }
        self.release();
        self.last_drained = records;
        records
    }

    /// Whether `peek` would find the ring empty and open. It touches no record.
    #[inline]
    fn is_waiting(&mut self) -> bool {
        self.head == self.cached_tail && self.refresh() == Err(PeekError::Empty)
    }

    /// Hints that the next records are about to be read, as far as they are known to be published. They
    /// then cross from the producer's cache together, rather than one record after another.
    #[inline]
    fn prefetch(&mut self) {
        let wanted = PREFETCH_BYTES.min(self.cached_tail.wrapping_sub(self.head));
        let done = self.hinted.wrapping_sub(self.head);
        let mut ahead = if done > self.capacity { 0 } else { done };
        while ahead < wanted {
            self.storage.prefetch_for_read(self.head.wrapping_add(ahead) & (self.capacity - 1));
            ahead += CACHE_LINE;
        }
        self.hinted = self.head.wrapping_add(ahead);
    }

    /// Passes the record that `peek` gave, if any. Its room is reused after `release`.
    #[inline]
    pub fn advance(&mut self) {
        self.head = self.head.wrapping_add(std::mem::take(&mut self.peeked));
    }

    /// Gives the producer the room of every record that was passed.
    #[inline]
    pub fn release(&mut self) {
        self.shared.head.store(self.head, Ordering::Release);
    }

    /// Whether the producer has asked for room since the last `true`. Call it after `release`, and
    /// wake the producer if so.
    #[inline]
    pub fn take_room_request(&mut self) -> bool {
        // Pairs with the fence in `Producer::request_room`.
        fence(Ordering::SeqCst);
        let requested = &self.shared.room_requested;
        requested.load(Ordering::Relaxed) && requested.swap(false, Ordering::Relaxed)
    }

    /// A handle by which any thread can see how full the ring is.
    #[doc(hidden)]
    pub fn level(&self) -> Level {
        Level(Arc::clone(&self.shared))
    }

    #[inline]
    fn refresh(&mut self) -> Result<(), PeekError> {
        // A lone record then crosses from the producer's cache beside the tail, and not after it.
        self.storage.prefetch_for_read(self.head & (self.capacity - 1));
        // The flag comes first: once it is seen, the tail below is the producer's last.
        let closed = self.shared.closed.load(Ordering::Acquire);
        self.cached_tail = self.shared.tail.load(Ordering::Acquire);
        match (self.head == self.cached_tail, closed) {
            (false, _) => Ok(()),
            (true, false) => Err(PeekError::Empty),
            (true, true) => Err(PeekError::Closed),
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Release);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
