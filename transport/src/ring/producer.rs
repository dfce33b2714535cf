use std::fmt;

use super::sync::{Arc, Ordering, fence};
use super::{HEADER, PREFETCH_BYTES, SKIP, Shared, Storage, footprint};

/// Why a ring has no room for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReserveError {
    /// The consumer has to release some records first.
    #[error("the ring is full")]
    Full,
    /// The record is longer than [`Producer::max_record`].
    #[error("the record can never fit in this ring")]
    TooLarge,
    /// The ring is full and its consumer is gone.
    #[error("the ring's consumer is gone")]
    Closed,
}

/// The writing end of a ring. Dropping it publishes what was committed, and closes the ring.
#[repr(C)] // What each write needs comes first, for its owner to keep in one cache line.
pub struct Producer {
    storage: Storage,
    /// The offset and length of the open reservation, which lies in free room right after a header
    /// at `tail`. The length is 0 when none is open.
    reserved_at: usize,
    reserved_len: usize,
    /// The end of the last committed record.
    tail: usize,
    /// Never ahead of the shared head.
    cached_head: usize,
    capacity: usize,
    shared: Arc<Shared>,
}

impl Producer {
    pub(super) fn new(shared: Arc<Shared>, storage: Storage, capacity: usize) -> Self {
        Self { storage, reserved_at: 0, reserved_len: 0, tail: 0, cached_head: 0, capacity, shared }
    }

    /// The ring's size in bytes.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The longest record that is sure to fit in the empty ring, wherever its indexes stand.
    #[inline]
    pub fn max_record(&self) -> usize {
        self.capacity / 2 - HEADER
    }

    /// Opens room for the next record: at least `min_len` bytes, and as many more as are known to be
    /// free. It holds old records' bytes. An earlier reservation that was not committed is forgotten.
    #[inline]
    pub fn reserve(&mut self, min_len: usize) -> Result<&mut [u8], ReserveError> {
        self.find_room(min_len)?;
        self.reserved_at = self.offset() + HEADER;
        self.reserved_len = self.contiguous() - HEADER;
        Ok(self.reserved())
    }

    /// The open reservation again, with what was written to it. Empty when none is open.
    #[doc(hidden)]
    #[inline]
    pub fn reserved(&mut self) -> &mut [u8] {
        // SAFETY: the range is free room, which the consumer does not read before a commit. That
        // needs `&mut self`, so the borrow has ended by then.
        unsafe { self.storage.write(self.reserved_at, self.reserved_len) }
    }

    /// Hints that writing will soon reach `offset` bytes from the reservation's start.
    ///
    /// A line that the consumer read a lap ago must be taken back from its cache, and stores queue up
    /// behind that. A writer that hints well ahead has many lines on their way at once.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        self.storage.prefetch_for_write(self.reserved_at.wrapping_add(offset));
    }

    /// Shortens the open reservation to at most `len` bytes.
    #[doc(hidden)]
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.reserved_len = self.reserved_len.min(len);
    }

    /// Makes a record of the reservation's first `len` bytes. The consumer sees it after `publish`.
    ///
    /// # Panics
    /// If no reservation is open, or it is shorter than `len`.
    #[inline]
    pub fn commit(&mut self, len: usize) {
        assert!(len.max(1) <= self.reserved_len, "committed more than was reserved");
        self.reserved_len = 0;
        // SAFETY: an open reservation has its header's room at `tail`.
        unsafe { self.write_header(len) };
        self.tail = self.tail.wrapping_add(footprint(len));
    }

    /// Copies and commits one record. An open reservation is forgotten.
    #[inline]
    pub fn push(&mut self, record: &[u8]) -> Result<(), ReserveError> {
        self.find_room(record.len())?;
        let (tail, offset) = (self.tail, self.offset());
        self.storage.prefetch_for_write((offset + PREFETCH_BYTES) & (self.capacity - 1));
        // SAFETY: there is free room for a header and the record at `tail`, and no reservation is open.
        unsafe {
            self.write_header(record.len());
            self.storage.write(offset + HEADER, record.len()).copy_from_slice(record);
        }
        self.tail = tail.wrapping_add(footprint(record.len()));
        Ok(())
    }

    /// Shows the consumer every committed record.
    #[inline]
    pub fn publish(&mut self) {
        self.shared.tail.store(self.tail, Ordering::Release);
    }

    /// Asks to be told of freed room: see [`Consumer::take_room_request`](super::Consumer::take_room_request).
    /// Try to reserve once more after this call, and only then sleep.
    pub fn request_room(&mut self) {
        if !self.shared.room_requested.load(Ordering::Relaxed) {
            self.shared.room_requested.store(true, Ordering::Relaxed);
        }
        // Pairs with the consumer's fence: it sees the request, or the next reserve sees its release.
        fence(Ordering::SeqCst);
    }

    /// Whether the consumer is gone, so that nothing more will be read.
    pub fn is_closed(&self) -> bool {
        self.shared.closed.load(Ordering::Acquire)
    }

    #[inline]
    fn offset(&self) -> usize {
        self.tail & (self.capacity - 1)
    }

    #[inline]
    fn free(&self) -> usize {
        self.capacity - self.tail.wrapping_sub(self.cached_head)
    }

    #[inline]
    fn contiguous(&self) -> usize {
        self.free().min(self.capacity - self.offset())
    }

    /// Ends any reservation, and makes sure of contiguous room for a record of `len` bytes at `tail`.
    #[inline]
    fn find_room(&mut self, len: usize) -> Result<(), ReserveError> {
        // Stores queue up behind that of the shared tail, so each one saved is throughput.
        if self.reserved_len != 0 {
            self.reserved_len = 0;
        }
        if len > self.max_record() {
            return Err(ReserveError::TooLarge);
        }
        let needed = footprint(len.max(1));
        if self.contiguous() < needed { self.make_room(needed) } else { Ok(()) }
    }

    /// Looks at the real head, and skips the end of the buffer if `needed` bytes do not fit there.
    #[cold]
    fn make_room(&mut self, needed: usize) -> Result<(), ReserveError> {
        let to_end = self.capacity - self.offset();
        let skipped = if to_end < needed { to_end } else { 0 };
        self.cached_head = self.shared.head.load(Ordering::Acquire);
        if self.free() < skipped + needed {
            return Err(if self.is_closed() { ReserveError::Closed } else { ReserveError::Full });
        }
        if skipped > 0 {
            // SAFETY: the skipped bytes are free, and a nonzero multiple of a header's size.
            unsafe { self.write_header(SKIP) };
            self.tail = self.tail.wrapping_add(skipped);
        }
        Ok(())
    }

    /// # Safety
    /// A header's room is free at `tail`.
    #[inline]
    unsafe fn write_header(&mut self, len: usize) {
        // SAFETY: free room is in bounds, and ours alone.
        let header = unsafe { self.storage.write(self.offset(), size_of::<usize>()) };
        header.copy_from_slice(&len.to_ne_bytes());
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.publish();
        self.shared.closed.store(true, Ordering::Release);
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
