//! Reading a frame's tuples in place, with every check made beforehand.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use rkyv::util::AlignedVec;

use super::frame::{ANCHOR, LENGTH};
use super::{Cursor, Frame, Layout};
use crate::engine::ack::AnchorBytes;
use crate::engine::base::TaskId;
use crate::engine::tuple::{Input, InvalidTuple, Tuple};

/// Some consecutive records of a frame.
pub(crate) struct Tuples<'a, T> {
    /// Here begin `left` whole records of `T`'s layout, in a frame that starts at a multiple of 16 and lives for `'a`.
    /// Each has `anchors` anchors and a valid archive.
    next: *const u8,
    left: u32,
    anchors: usize,
    /// The bits of a record's length field that are its length. The others name its sender.
    length_mask: u32,
    _frame: PhantomData<&'a [Input<'a, T>]>,
}

pub(crate) struct Received<'a, T> {
    pub(crate) input: Input<'a, T>,
    pub(crate) anchors: &'a [AnchorBytes],
    /// [`TaskId::NONE`] unless the frame's senders are mixed.
    pub(crate) sender: TaskId,
}

/// Why the record at a cursor is not a tuple.
pub(crate) enum Unreadable<'a> {
    /// The cursor has moved past it.
    Invalid { anchors: &'a [AnchorBytes], cause: InvalidTuple },
    /// The frame ends in the middle of it.
    Truncated,
}

impl<'a, T: Tuple> Tuples<'a, T> {
    /// Up to `max` records from `cursor` on.
    ///
    /// # Safety
    /// This process wrote `frame` with tuples of type `T` whose archives need no validation, it starts at a multiple
    /// of 16, and `cursor` has moved only over this frame.
    #[inline]
    pub(crate) unsafe fn trusted(frame: &Frame<'a>, cursor: Cursor, max: u32) -> Self {
        Self {
            next: frame.bytes.as_ptr().wrapping_add(cursor.offset_in(frame)),
            left: max.min(frame.count - cursor.read),
            anchors: frame.header.record_anchors(),
            length_mask: frame.header.length_mask(),
            _frame: PhantomData,
        }
    }

    /// Up to `max` records from `cursor` on, as far as they are valid. The cursor remembers how far that is, so that a
    /// bolt that takes one tuple at a time does not have the rest validated again and again.
    ///
    /// # Safety
    /// `frame` starts at a multiple of 16, and `cursor` has moved only over this frame, as a frame of `T`.
    pub(crate) unsafe fn validated(
        frame: &Frame<'a>,
        cursor: &mut Cursor,
        max: u32,
    ) -> Result<Self, Unreadable<'a>> {
        if cursor.validated <= cursor.read {
            let (mut ahead, stop) = (*cursor, frame.count.min(cursor.read.saturating_add(max)));
            while ahead.read < stop {
                let is_first = ahead.read == cursor.read;
                let Some(record) = frame.next_record(Layout::of::<T>(), &mut ahead) else {
                    if is_first { return Err(Unreadable::Truncated) } else { break }
                };
                match Input::<T>::from_bytes(record.archive) {
                    Ok(_) => cursor.validated = ahead.read,
                    Err(cause) if is_first => {
                        *cursor = ahead;
                        return Err(Unreadable::Invalid { anchors: record.anchors, cause });
                    }
                    Err(_) => break,
                }
            }
        }
        let valid = cursor.validated.saturating_sub(cursor.read);
        // SAFETY: that many records have been found whole and valid, which is all that trust stands for.
        Ok(unsafe { Self::trusted(frame, *cursor, max.min(valid)) })
    }

    /// Moves `cursor`, at which these tuples began as `before`, to where they are now. Returns how many it passed.
    #[inline]
    pub(crate) fn move_cursor(&self, before: &Self, frame: &Frame, cursor: &mut Cursor) -> u32 {
        let passed = before.left - self.left;
        cursor.move_to(self.next.addr() - frame.bytes.as_ptr().addr(), passed);
        passed
    }

    /// The first `count` of them.
    #[inline]
    pub(crate) fn first(self, count: usize) -> Self {
        Self { left: (self.left as usize).min(count) as u32, ..self }
    }

    #[inline(always)]
    pub(crate) fn anchors_each(&self) -> usize {
        self.anchors
    }

    /// The next tuple's anchors.
    #[inline]
    pub(crate) fn peek_anchors(mut self) -> &'a [AnchorBytes] {
        self.next().map_or(&[], |tuple| tuple.anchors)
    }

    #[inline]
    pub(crate) fn peek_sender(mut self) -> TaskId {
        self.next().map_or(TaskId::NONE, |tuple| tuple.sender)
    }

    /// Passes `count` of them.
    #[inline]
    pub(crate) fn pass(&mut self, count: usize) {
        match Layout::of::<T>() {
            Layout::Fixed(size) => {
                let count = count.min(self.len());
                self.next = self.next.wrapping_add(count * (self.anchors * ANCHOR + size));
                self.left -= count as u32;
            }
            Layout::Variable => self.by_ref().take(count).for_each(drop),
        }
    }

    /// A copy of `input` in `buffer`, laid out as in a frame.
    pub(crate) fn of_one(input: Input<T>, buffer: &'a mut AlignedVec) -> Self {
        let archive = input.archive_bytes();
        buffer.clear();
        buffer.extend_from_slice(&(archive.len() as u32).to_le_bytes());
        buffer.resize(Layout::of::<T>().archive_start(0, 0), 0);
        buffer.extend_from_slice(archive);
        Self {
            next: buffer.as_ptr(),
            left: 1,
            anchors: 0,
            length_mask: u32::MAX,
            _frame: PhantomData,
        }
    }

    /// The archives side by side, if `T` has a fixed size. They are copied to `buffer` if anchors lie between them.
    #[inline]
    pub(crate) fn archives<'b>(self, buffer: &'b mut AlignedVec) -> &'b [T::Archived]
    where
        'a: 'b,
    {
        if !T::FIXED_SIZE {
            return &[];
        }
        let mut start = self.next.wrapping_add(self.anchors * ANCHOR);
        if self.anchors > 0 && self.left > 1 && size_of::<T::Archived>() > 0 {
            buffer.clear();
            self.for_each(|tuple| buffer.extend_from_slice(tuple.input.archive_bytes()));
            start = buffer.as_ptr();
        }
        // SAFETY: an archive of a fixed size is the archived value alone. That many valid ones lie in a row at an
        // aligned address, in the frame or in the buffer. With none left, that address is still aligned and not null.
        unsafe { slice::from_raw_parts(start.cast(), self.left as usize) }
    }
}

impl<'a, T: Tuple> Iterator for Tuples<'a, T> {
    type Item = Received<'a, T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 {
            return None;
        }
        self.left -= 1;
        // SAFETY: by the invariant of `next`. Since the frame is aligned, an address is rounded as its offset would be.
        unsafe {
            std::hint::assert_unchecked(!self.next.is_null());
            let anchors = slice::from_raw_parts(self.next.cast(), self.anchors);
            let after_anchors = self.next.add(self.anchors * ANCHOR);
            let (archive, len, sender) = match Layout::of::<T>() {
                Layout::Fixed(size) => (after_anchors, size, 0),
                layout @ Layout::Variable => {
                    let field = u32::from_le_bytes(after_anchors.cast::<[u8; LENGTH]>().read());
                    let archive =
                        after_anchors.map_addr(|address| layout.archive_start(address, 0));
                    (archive, (field & self.length_mask) as usize, field & !self.length_mask)
                }
            };
            self.next = archive.add(len);
            let input = Input::trusted(slice::from_raw_parts(archive, len));
            Some(Received { input, anchors, sender: TaskId((sender >> 16) as u16) })
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl<T: Tuple> ExactSizeIterator for Tuples<'_, T> {}

impl<T> Clone for Tuples<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tuples<'_, T> {}
