//! Frames that wait, in order, for room in a ring. They are written as in the ring: reserved, then committed.

use microburst_transport::ring::ALIGN;

use super::Frame;

/// An emptied spill keeps this much memory, so that steady back-pressure does not allocate.
const KEPT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Spill {
    /// Whole frames from `first` to `end`, each at a multiple of [`ALIGN`], and then the reservation.
    bytes: Vec<u8>,
    first: usize,
    end: usize,
    reserved_len: usize,
}

impl Spill {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.end - self.first + self.reserved_len
    }

    pub(super) fn reserve(&mut self, len: usize) {
        if self.first > self.len() {
            self.bytes.copy_within(self.first..self.end, 0);
            (self.first, self.end) = (0, self.end - self.first);
        }
        self.bytes.resize(self.bytes.len().max(self.end + len.next_multiple_of(ALIGN)), 0);
        self.reserved_len = len;
    }

    /// Empty unless a reservation is open.
    #[inline]
    pub(super) fn reserved(&mut self) -> &mut [u8] {
        &mut self.bytes[self.end..][..self.reserved_len]
    }

    /// Makes a frame of the reservation's first `len` bytes.
    pub(super) fn commit(&mut self, len: usize) {
        (self.end, self.reserved_len) = (self.end + len.next_multiple_of(ALIGN), 0);
    }

    pub(super) fn front(&self) -> Option<Frame<'_>> {
        Frame::parse(&self.bytes[self.first..self.end])
    }

    /// Removes the front frame, which is `len` bytes long. No reservation may be open.
    pub(super) fn pop(&mut self, len: usize) {
        self.first += len.next_multiple_of(ALIGN);
        if self.first == self.end {
            self.clear();
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.truncate(KEPT_BYTES);
        self.bytes.shrink_to(KEPT_BYTES);
        (self.first, self.end) = (0, 0);
    }
}
