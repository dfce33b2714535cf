//! A ring of bytes between two processes.
//!
//! It works like [`crate::ring`]: indexes that wrap freely, each end caching the other's. But it carries a stream
//! and not records, so a frame may straddle the ring's end or be longer than the ring. That leaves the peer's
//! index as the only thing here to check.

use std::mem::offset_of;
use std::sync::Arc;

use super::{HEADER_BYTES, Header, Segment};
use crate::event::Reason;
use crate::ring::sync::Ordering;
use crate::ring::{CACHE_LINE, PREFETCH_BYTES};
use crate::slab::copy_of;
use crate::wire::DecodeError;

/// Set in the receipt by a writer that has given the connection up.
const SEALED: u64 = 1 << 63;
const BAD_INDEX: DecodeError = DecodeError::Malformed("an impossible index in shared memory");
pub(crate) const BAD_RECEIPT: DecodeError =
    DecodeError::Malformed("a wrong receipt in shared memory");

impl Segment {
    /// Where the byte at `index` lies in the storage, and how many bytes follow it before the ring's end.
    #[inline]
    fn locate(&self, index: u64) -> (usize, usize) {
        let offset = index as usize & (self.layout.ring_bytes - 1);
        (HEADER_BYTES + offset, self.layout.ring_bytes - offset)
    }

    /// How many messages the reader claims to have delivered.
    pub(crate) fn receipt(&self) -> u64 {
        self.header().receipt.0.load(Ordering::Acquire)
    }

    /// Makes the receipt final, and returns it. The reader can deliver nothing after this, even if it was only
    /// frozen and later carries on.
    pub(crate) fn seal(&self) -> u64 {
        self.header().receipt.0.fetch_or(SEALED, Ordering::AcqRel)
    }
}

/// The writer's end. It keeps `tail - cached_head` within the ring's size.
pub(crate) struct Producer {
    segment: Arc<Segment>,
    tail: u64,
    cached_head: u64,
}

impl Producer {
    pub(crate) fn new(segment: Arc<Segment>) -> Self {
        Self { segment, tail: 0, cached_head: 0 }
    }

    /// The free room, by a fresh look at the reader's index.
    pub(crate) fn room(&mut self) -> Result<usize, DecodeError> {
        let head = self.segment.header().head.0.load(Ordering::Acquire);
        if !(self.cached_head..=self.tail).contains(&head) {
            return Err(BAD_INDEX);
        }
        self.cached_head = head;
        Ok(self.known_room())
    }

    /// Whether `len` bytes are free. An impossible index counts as no room, until [`room`](Self::room) reports it.
    #[inline]
    pub(crate) fn has_room(&mut self, len: usize) -> bool {
        len <= self.known_room() || self.room().is_ok_and(|room| len <= room)
    }

    /// Whether `len` bytes are free, and in one piece.
    #[inline]
    pub(crate) fn has_contiguous_room(&mut self, len: usize) -> bool {
        len <= self.segment.locate(self.tail).1 && self.has_room(len)
    }

    /// Lets `write` fill up to `max_len` bytes in place, and appends as many as it returns.
    ///
    /// # Panics
    /// If that much is not known to be free in one piece, or `write` returns more.
    #[inline(always)]
    pub(crate) fn append(&mut self, max_len: usize, write: impl FnOnce(&mut [u8]) -> usize) {
        let Segment { storage, .. } = &*self.segment;
        let (at, contiguous) = self.segment.locate(self.tail);
        assert!(max_len <= contiguous && max_len <= self.known_room());
        // A reader that spins holds the frame's lines and the tail's. Stores would take them back one after another.
        // In a stream they are ours already, and it is the lines ahead that have to be fetched in time.
        let (ahead, _) = self.segment.locate(self.tail + PREFETCH_BYTES as u64);
        for line in [at, at + CACHE_LINE, offset_of!(Header, tail), ahead, ahead + CACHE_LINE] {
            storage.prefetch_for_write(line);
        }
        // SAFETY: the range ends within the ring. It is free room, which the reader leaves alone until `publish`.
        // That trusts the reader: see the parent module.
        let len = write(unsafe { storage.write(at, max_len) });
        assert!(len <= max_len);
        self.tail += len as u64;
    }

    /// Appends as much of `bytes` as is known to fit, and returns how much that was.
    pub(crate) fn extend(&mut self, bytes: &[u8]) -> usize {
        let len = bytes.len().min(self.known_room());
        let (first, second) = bytes[..len].split_at(len.min(self.segment.locate(self.tail).1));
        for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
            self.append(part.len(), copy_of(part));
        }
        len
    }

    /// Shows the reader all that was appended, and wakes it if it sleeps.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.segment.header().tail.0.store(self.tail, Ordering::Release);
        self.segment.reader_bell().ring();
    }

    #[inline]
    fn known_room(&self) -> usize {
        self.segment.layout.ring_bytes - (self.tail - self.cached_head) as usize
    }
}

/// The reader's end: [`read`](Self::read), parse, and [`confirm`](Self::confirm) before delivering.
pub(crate) struct Consumer {
    segment: Arc<Segment>,
    head: u64,
    receipt: u64,
}

impl Consumer {
    pub(crate) fn new(segment: Arc<Segment>) -> Self {
        Self { segment, head: 0, receipt: 0 }
    }

    /// The bytes that have been read so far.
    pub(crate) fn position(&self) -> u64 {
        self.head
    }

    /// Whether a read would return bytes, or an error.
    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        // A lone message then crosses from the writer's cache beside the tail, and not after it.
        let (at, _) = self.segment.locate(self.head);
        self.segment.storage.prefetch_for_read(at);
        self.segment.storage.prefetch_for_read(at + CACHE_LINE);
        self.segment.header().tail.0.load(Ordering::Relaxed) != self.head
    }

    /// Copies published bytes to `buffer`, and returns their number.
    #[inline]
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> Result<usize, DecodeError> {
        let tail = self.segment.header().tail.0.load(Ordering::Acquire);
        let published = tail.wrapping_sub(self.head);
        if published > self.segment.layout.ring_bytes as u64 {
            return Err(BAD_INDEX);
        }
        let len = buffer.len().min(published as usize);
        let (at, contiguous) = self.segment.locate(self.head);
        let (first, second) = buffer[..len].split_at_mut(len.min(contiguous));
        // SAFETY: the first part ends within the ring. The second starts at its front, and is no longer than it.
        unsafe {
            self.segment.storage.copy_to(at, first);
            self.segment.storage.copy_to(HEADER_BYTES, second);
        }
        self.head += len as u64;
        Ok(len)
    }

    /// Frees the room of what was read, and adds `messages` to the receipt. If that fails, the writer counts them
    /// as dropped, so they must not be delivered.
    #[inline]
    pub(crate) fn confirm(&mut self, messages: u64) -> Result<(), Reason> {
        let header = self.segment.header();
        header.head.0.store(self.head, Ordering::Release);
        let (old, new) = (self.receipt, self.receipt + messages);
        match header.receipt.0.compare_exchange(old, new, Ordering::Release, Ordering::Relaxed) {
            Ok(_) => self.receipt = new,
            Err(found) if found == old | SEALED => return Err(Reason::Disconnected),
            Err(_) => return Err(BAD_RECEIPT.into()),
        }
        self.segment.writer_bell().ring();
        Ok(())
    }
}
