//! The frame that is being filled, and the raw pointers by which `emit` fills it.
//!
//! All that depends on the stream, the grouping and the anchors is decided when a frame is opened. A further tuple
//! then costs two comparisons: is this still that frame, and does it have room.
//!
//! The pointers lead into a reservation of the writer's [`Channel`]. The writer owns the channel and lends it
//! mutably only once the frame is closed, so nothing can publish, move or free a frame that is still written to.

#![allow(unsafe_code)]

use std::ptr;

use microburst_transport::ring::ALIGN;

use super::frame::{ANCHOR, LENGTH};
use super::outbox::Channel;
use super::{Frame, FrameHeader, Layout};
use crate::engine::ack::{Anchor, AnchorBytes};
use crate::engine::base::TaskId;
use crate::engine::tuple::MAX_ZERO_SIZED_ITEMS;

/// Far enough ahead to cover a transfer between distant cores at full speed.
const PREFETCH_BYTES: usize = 1024;
const CACHE_LINE: usize = 64;

/// Records with the same key may share a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameKey(u64);

impl FrameKey {
    // A header's first byte is its kind, and no kind has one of these numbers.
    const CLOSED: Self = Self(0);
    const SLICE: u64 = 0xfe;
    /// No frame has it.
    pub(crate) const NEVER: Self = Self(0xff);

    #[inline(always)]
    pub(crate) fn of(header: FrameHeader) -> Self {
        Self(header.bits())
    }

    #[inline(always)]
    pub(crate) fn is_slice(self) -> bool {
        self.0 & 0xff == Self::SLICE
    }

    /// The key of the outbox's slice with this number.
    #[inline]
    pub(super) fn of_slice(number: u64) -> Self {
        Self(number << 8 | Self::SLICE)
    }
}

/// What a frame is opened with.
#[derive(Clone, Copy)]
pub(crate) struct FrameSpec<'a> {
    pub(crate) key: FrameKey,
    pub(crate) header: FrameHeader,
    pub(crate) layout: Layout,
    /// For a slice, the anchors of all its tuples.
    pub(crate) slice_anchors: &'a [AnchorBytes],
}

impl FrameSpec<'_> {
    /// For records that each have their own anchors, or none.
    #[inline]
    pub(crate) fn plain(header: FrameHeader, layout: Layout) -> Self {
        Self { key: FrameKey::of(header), header, layout, slice_anchors: &[] }
    }

    /// The length of a frame with one record.
    #[inline]
    pub(super) fn frame_len(&self, archive_len: usize) -> usize {
        self.layout.archive_start(self.header.records_start(), self.header.record_anchors())
            + archive_len
    }
}

/// The anchors of one record. With the one or none that `emit` has inline, writing them needs no call.
pub(super) trait RecordAnchors: Copy {
    fn count(self) -> usize;

    fn write(self, room: &mut [AnchorBytes]);
}

impl RecordAnchors for Option<Anchor> {
    #[inline(always)]
    fn count(self) -> usize {
        self.is_some().into()
    }

    #[inline(always)]
    fn write(self, room: &mut [AnchorBytes]) {
        if let (Some(anchor), [first, ..]) = (self, room) {
            *first = anchor.to_bytes();
        }
    }
}

impl RecordAnchors for &[AnchorBytes] {
    fn count(self) -> usize {
        self.len()
    }

    fn write(self, room: &mut [AnchorBytes]) {
        room.copy_from_slice(self);
    }
}

/// Fills one frame at a time: [`open`](Self::open), any number of [`append`](Self::append), then
/// [`close`](Self::close).
#[repr(C, align(64))]
pub(super) struct FrameWriter {
    key: FrameKey,
    /// While a frame is open, `start <= cursor <= end` lie in the channel's reservation, and the frame is whole up
    /// to `cursor` but for its header. Otherwise all are null.
    cursor: *mut u8,
    end: *mut u8,
    start: *mut u8,
    /// The latest anchor between `start` and `cursor`, or null.
    last_anchor: *mut AnchorBytes,
    header: FrameHeader,
    /// The length of each record if that is fixed and not zero. The frame's length then tells their number.
    stride: u32,
    /// Otherwise they are counted here.
    count: u32,
    channel: Box<Channel>,
}

// SAFETY: the pointers lead into memory that the channel owns, and the channel goes with them.
unsafe impl Send for FrameWriter where Channel: Send {}

impl FrameWriter {
    pub(super) fn new(channel: Channel) -> Self {
        Self {
            key: FrameKey::CLOSED,
            cursor: ptr::null_mut(),
            end: ptr::null_mut(),
            start: ptr::null_mut(),
            last_anchor: ptr::null_mut(),
            header: FrameHeader::NONE,
            stride: 0,
            count: 0,
            channel: Box::new(channel),
        }
    }

    #[inline]
    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// # Panics
    /// If a frame is open.
    #[inline]
    pub(super) fn channel_mut(&mut self) -> &mut Channel {
        assert!(!self.is_open(), "a channel is left alone while its frame is open");
        &mut self.channel
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.key != FrameKey::CLOSED
    }

    #[inline(always)]
    pub(super) fn is_open_for(&self, key: FrameKey) -> bool {
        self.key == key
    }

    /// Opens a frame in the room that `reserve` finds in the channel, if it finds any.
    #[inline]
    pub(super) fn open(
        &mut self,
        spec: FrameSpec,
        reserve: impl FnOnce(&mut Channel) -> Option<&mut [u8]>,
    ) {
        let Some(room) = reserve(self.channel_mut()) else { return };
        let (header, anchors) = (spec.header, spec.slice_anchors.as_flattened());
        room[Frame::HEADER..header.records_start()].copy_from_slice(anchors);
        let room = room.as_mut_ptr_range();
        (self.start, self.end) = (room.start, room.end);
        self.cursor = self.start.wrapping_add(header.records_start());
        self.last_anchor = match anchors {
            [] => ptr::null_mut(),
            _ => self.start.wrapping_add(Frame::HEADER).cast(),
        };
        self.stride = match spec.layout {
            Layout::Fixed(size @ 1..) => (header.record_anchors() * ANCHOR + size) as u32,
            _ => 0,
        };
        (self.key, self.header, self.count) = (spec.key, header, 0);
    }

    /// Adds a record to the frame, if it fits. `encode` writes its archive to the start of the room that it is given,
    /// and returns the length. `layout` and the number of `anchors` must be those that the frame was opened for.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        layout: Layout,
        anchors: impl RecordAnchors,
        sender: TaskId,
        encode: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Option<()> {
        let (record, room) = (self.cursor, self.end.addr() - self.cursor.addr());
        let anchor_bytes = anchors.count() * ANCHOR;
        let (archive_at, archive_room) = match layout {
            Layout::Fixed(0) if self.count >= MAX_ZERO_SIZED_ITEMS || !self.is_open() => {
                return None;
            }
            Layout::Fixed(size) => (anchor_bytes + size <= room).then_some((anchor_bytes, size))?,
            Layout::Variable => {
                let offset = record.addr() - self.start.addr();
                let archive_at = layout.archive_start(offset, anchors.count()) - offset;
                (archive_at, room.checked_sub(archive_at)?)
            }
        };
        prefetch_for_write(record.wrapping_add(PREFETCH_BYTES));
        // SAFETY: the record's prefix and the archive's room lie between `cursor` and `end`, as just checked, and the
        // two do not overlap. The prefix is not empty if the frame is closed, so it is open.
        let (prefix, archive) = unsafe {
            (
                &mut *ptr::slice_from_raw_parts_mut(record, archive_at),
                &mut *ptr::slice_from_raw_parts_mut(record.add(archive_at), archive_room),
            )
        };
        let len = encode(archive).filter(|&len| len <= archive_room)?;
        let (anchor_room, length_room) = prefix.split_at_mut(anchor_bytes);
        anchors.write(anchor_room.as_chunks_mut().0);
        if layout == Layout::Variable {
            write_length(length_room, len as u32 | u32::from(sender.0) << 16);
        }
        if anchors.count() > 0 {
            self.last_anchor = record.cast();
        }
        if matches!(layout, Layout::Variable | Layout::Fixed(0)) {
            self.count += 1;
        }
        self.cursor = record.wrapping_add(archive_at + len);
        Some(())
    }

    /// Adds as many of `signals` as fit to a frame of signals, and returns the rest.
    #[inline]
    pub(super) fn append_signals<'a>(&mut self, signals: &'a [AnchorBytes]) -> &'a [AnchorBytes] {
        let room = (self.end.addr() - self.cursor.addr()) / ANCHOR;
        let (taken, rest) = signals.split_at(signals.len().min(room));
        for line in (0..size_of_val(taken)).step_by(CACHE_LINE) {
            prefetch_for_write(self.cursor.wrapping_add(PREFETCH_BYTES + line));
        }
        // SAFETY: that many fit between `cursor` and `end`. A copy of nothing may have a null target.
        unsafe {
            self.cursor.cast::<AnchorBytes>().copy_from_nonoverlapping(taken.as_ptr(), taken.len())
        };
        self.cursor = self.cursor.wrapping_add(size_of_val(taken));
        self.count += taken.len() as u32;
        rest
    }

    /// Adds `ack` to the edge of the frame's latest tuple if that is in the same tree, and otherwise gives it back.
    /// Whoever acks that tuple then delivers this ack too.
    #[inline(always)]
    pub(super) fn fold_ack(&mut self, ack: Anchor) -> Result<(), Anchor> {
        // SAFETY: it is null, or points to an anchor in the open frame, which nobody else can see yet.
        let anchor = unsafe { self.last_anchor.as_mut() }.ok_or(ack)?;
        let child = Anchor::from_bytes(anchor);
        if child.root != ack.root {
            return Err(ack);
        }
        *anchor = child.with_children(ack.edge).to_bytes();
        Ok(())
    }

    /// Completes the open frame and returns its length, for the caller to commit. `None` if there is no frame, or
    /// if it is empty because its first tuple turned out not to fit.
    #[inline]
    pub(super) fn close(&mut self) -> Option<usize> {
        if !self.is_open() {
            return None;
        }
        let (start, len) = (self.start, self.cursor.addr() - self.start.addr());
        self.key = FrameKey::CLOSED;
        [self.start, self.cursor, self.end] = [ptr::null_mut(); 3];
        self.last_anchor = ptr::null_mut();
        let record_bytes = (len - self.header.records_start()) as u32;
        let count = record_bytes.checked_div(self.stride).unwrap_or(self.count);
        // SAFETY: this is the frame, whose reservation is still open.
        let frame = unsafe { &mut *ptr::slice_from_raw_parts_mut(start, len) };
        Frame::write_header(frame, self.header, count);
        (count > 0).then_some(len)
    }
}

/// Writes a record's length, and zeroes the padding after it: that still holds earlier tuples' bytes, which must
/// not reach a socket or a recording.
#[inline(always)]
fn write_length(room: &mut [u8], length: u32) {
    const { assert!(LENGTH + ALIGN - 1 <= 8 + 16) };
    // Stores that overlap cover any length with no loop and no call.
    if let Some(last) = room.last_chunk_mut::<8>() {
        *last = [0; 8];
        if let Some(last) = room.last_chunk_mut::<16>() {
            *last = [0; 16];
        }
        room[..8].copy_from_slice(&u64::from(length).to_le_bytes());
    } else if let Some(last) = room.last_chunk_mut::<LENGTH>() {
        *last = [0; LENGTH];
        room[..LENGTH].copy_from_slice(&length.to_le_bytes());
    }
}

/// A line that the consumer read a lap ago must be taken back from its cache, and stores queue up behind that. A
/// writer that hints well ahead has many lines on their way at once.
#[inline(always)]
fn prefetch_for_write(address: *const u8) {
    // The intrinsic would only fetch for reading, unless the user's build names a CPU.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}
