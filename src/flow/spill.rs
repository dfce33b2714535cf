//! Frames that wait, in order, for room in a ring.

use microburst_transport::ring::ALIGN;

use super::{Frame, Layout, Record, Run};

/// An emptied spill keeps this much memory, so that steady back-pressure does not allocate.
const KEPT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Spill {
    /// Whole frames, each at a multiple of [`ALIGN`].
    bytes: Vec<u8>,
    first: usize,
    last: usize,
}

impl Spill {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.first
    }

    /// Adds a record to the last frame if it belongs there and keeps it within `max_frame`.
    pub(super) fn push_record(
        &mut self,
        run: Run,
        layout: Layout,
        record: Record,
        max_frame: usize,
    ) {
        let joins =
            |last: &Frame| last.run == run && record.end(layout, last.bytes.len()) <= max_frame;
        let (at, count) = match Frame::parse(&self.bytes[self.last..]).filter(joins) {
            Some(last) => (last.bytes.len(), last.count),
            None => {
                self.last = self.bytes.len().next_multiple_of(ALIGN);
                (Frame::HEADER, 0)
            }
        };
        let frame = self.resize_last(record.end(layout, at));
        record.write(layout, frame, at);
        Frame::write_header(frame, run, count + 1);
    }

    /// Adds a frame of `len` bytes, for the caller to fill.
    pub(super) fn push_frame(&mut self, len: usize) -> &mut [u8] {
        self.last = self.bytes.len().next_multiple_of(ALIGN);
        self.resize_last(len)
    }

    fn resize_last(&mut self, len: usize) -> &mut [u8] {
        self.bytes.resize(self.last + len, 0);
        &mut self.bytes[self.last..]
    }

    pub(super) fn front(&self) -> Option<Frame<'_>> {
        Frame::parse(&self.bytes[self.first..])
    }

    /// Removes the front frame, which is `len` bytes long.
    pub(super) fn pop(&mut self, len: usize) {
        if self.first == self.last {
            return self.clear();
        }
        self.first += len.next_multiple_of(ALIGN);
        if self.first >= self.len() {
            self.bytes.drain(..self.first);
            (self.first, self.last) = (0, self.last - self.first);
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        (self.first, self.last) = (0, 0);
    }
}
