//! Frames that wait, in order, for room in a ring. They are written as in the ring: reserved, then committed.

use microburst_transport::ring::ALIGN;
use rkyv::util::AlignedVec;

use super::{Frame, Kind, RingBudget};

#[derive(Default)]
pub(super) struct Spill {
    /// Whole frames from `first` to `end`, each at a multiple of [`ALIGN`], and then the reservation.
    bytes: AlignedVec,
    first: usize,
    end: usize,
    reserved_len: usize,
    /// The lengths of the external frames whose placeholders wait here.
    external_bytes: usize,
    /// The memory that the worker's budget lets it keep when it is empty.
    kept_bytes: usize,
}

impl Spill {
    /// The bytes that wait.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.end - self.first + self.reserved_len + self.external_bytes
    }

    pub(super) fn reserve(&mut self, len: usize) -> &mut [u8] {
        if self.first > self.end - self.first {
            self.bytes.copy_within(self.first..self.end, 0);
            (self.first, self.end) = (0, self.end - self.first);
        }
        self.bytes.resize(self.bytes.len().max(self.end + len.next_multiple_of(ALIGN)), 0);
        self.reserved_len = len;
        &mut self.bytes[self.end..][..len]
    }

    /// Makes a frame of the reservation's first `len` bytes.
    pub(super) fn commit(&mut self, len: usize) {
        self.external_bytes += Frame::parse(&self.bytes[self.end..]).map_or(0, external_bytes);
        (self.end, self.reserved_len) = (self.end + len.next_multiple_of(ALIGN), 0);
    }

    pub(super) fn front(&self) -> Option<Frame<'_>> {
        Frame::parse(&self.bytes[self.first..self.end])
    }

    /// Removes the front frame. No reservation may be open.
    pub(super) fn pop(&mut self, budget: &RingBudget) {
        let Some(frame) = self.front() else { return };
        let (len, external) = (frame.bytes.len(), external_bytes(frame));
        self.first += len.next_multiple_of(ALIGN);
        self.external_bytes -= external;
        if self.first == self.end {
            (self.first, self.end) = (0, 0);
            self.give_back_memory(budget);
        }
    }

    fn give_back_memory(&mut self, budget: &RingBudget) {
        let excess = self.bytes.capacity().saturating_sub(self.kept_bytes);
        if excess > 0 {
            self.kept_bytes += budget.grow_spill(excess).unwrap_or(0);
            if self.bytes.capacity() > self.kept_bytes {
                self.bytes = AlignedVec::new();
            }
        }
    }
}

fn external_bytes(frame: Frame) -> usize {
    if frame.header.kind() == Some(Kind::Placeholder) { frame.count as usize } else { 0 }
}
