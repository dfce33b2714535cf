//! A frame: a run of records that share one header. Rings and sockets carry the same bytes.
//!
//! ```text
//! header   kind u8, flags u8, stream u16, source task u16, anchors u16, count u32, length u32
//! record   anchors × (root u64, edge u64), then
//!            a fixed-size type:  the archive
//!            any other:          its length u32, padding to a multiple of 16, the archive
//! ```
//!
//! Numbers are little-endian, and a frame starts at a multiple of 16. Signals to a spout are records
//! of one anchor and no archive.
//!
//! Tasks of one component on one executor may share a frame, which then never leaves the process. Its
//! header has no source: each record's length is a u16, and its source follows that.

use microburst_transport::ring::ALIGN;

use crate::engine::ack::{AnchorBytes, Signal};
use crate::engine::base::TaskId;
use crate::engine::tuple::{Tuple, check_alignment};

const ANCHOR: usize = size_of::<AnchorBytes>();
const LENGTH: usize = size_of::<u32>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Tuples = 1,
    Acks,
    Fails,
    Resets,
    /// A spout upstream is exhausted, and waits for the receipts that bolts hold.
    Flush,
    /// Nothing follows on this link.
    End,
    /// Stands in the ring for a frame that is too large for it.
    Oversized,
    /// From the network to a spout: its trees can reach a worker that is out of reach.
    PeerLost,
    /// One `PeerLost` is over.
    PeerRestored,
}

impl Kind {
    /// The others are refused from the network, since a peer must not stand in for this worker's own signals.
    pub(crate) fn may_travel(self) -> bool {
        matches!(self, Self::Tuples | Self::Acks | Self::Fails | Self::Resets | Self::Flush)
    }
}

/// What the records of a frame have in common: its header's first word, so that one comparison tells
/// whether a record may join the open frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameHeader(u64);

impl FrameHeader {
    pub(crate) const NONE: Self = Self(0);
    const UNTRUSTED: u64 = 1 << 8;
    const GUEST: u64 = 1 << 9;
    const SHARED: u64 = 1 << 10;
    pub(crate) const MAX_SHARED_BYTES: usize = u16::MAX as usize;

    pub(crate) const fn marker(kind: Kind) -> Self {
        Self(kind as u64)
    }

    pub(crate) fn tuples(stream: u16, source: TaskId) -> Self {
        Self(Kind::Tuples as u64 | u64::from(stream) << 16).of_sender(source)
    }

    /// For records of [`Layout::Variable`], each of which names its [sender](Record::sender).
    pub(crate) fn shared(stream: u16) -> Self {
        Self(Self::tuples(stream, TaskId::NONE).0 | Self::SHARED)
    }

    /// The header of those records that name `sender`, had they a frame of their own.
    #[inline]
    pub(crate) fn of_sender(self, sender: TaskId) -> Self {
        Self(self.0 & !Self::SHARED | u64::from(sender.0) << 32)
    }

    #[inline]
    pub(crate) const fn signals(signal: Signal) -> Self {
        let kind = match signal {
            Signal::Ack => Kind::Acks,
            Signal::Fail => Kind::Fails,
            Signal::ResetTimeout => Kind::Resets,
        };
        Self::marker(kind).with_anchors(1)
    }

    #[inline]
    pub(crate) const fn with_anchors(self, anchors: usize) -> Self {
        Self(self.0 | (anchors as u64) << 48)
    }

    /// Tells the receiver to validate each archive.
    pub(crate) fn untrusted(self) -> Self {
        Self(self.0 & !Self::SHARED | Self::UNTRUSTED)
    }

    /// Tells the receiver that the anchors belong to some other run's trees.
    pub(crate) fn of_guest(self) -> Self {
        Self(self.untrusted().0 | Self::GUEST)
    }

    #[inline]
    pub(crate) fn kind(self) -> Option<Kind> {
        use Kind::*;
        [Tuples, Acks, Fails, Resets, Flush, End, Oversized, PeerLost, PeerRestored]
            .into_iter()
            .find(|&k| k as u8 == self.0 as u8)
    }

    #[inline]
    pub(crate) fn is_trusted(self) -> bool {
        self.0 & Self::UNTRUSTED == 0
    }

    #[inline]
    pub(crate) fn is_shared(self) -> bool {
        self.0 & Self::SHARED != 0
    }

    #[inline]
    pub(crate) fn is_tracked(self) -> bool {
        self.0 & Self::GUEST == 0 && self.anchors() > 0
    }

    #[inline]
    pub(crate) fn stream(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline]
    pub(crate) fn source(self) -> TaskId {
        TaskId((self.0 >> 32) as u16)
    }

    #[inline]
    pub(crate) fn anchors(self) -> usize {
        (self.0 >> 48) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) header: FrameHeader,
    pub(crate) count: u32,
    /// The whole frame, header included.
    pub(crate) bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(crate) const HEADER: usize = 16;

    #[inline]
    pub(crate) fn new(header: FrameHeader, count: u32, bytes: &'a [u8]) -> Self {
        Self { header, count, bytes }
    }

    /// The frame at the start of `bytes`, if its header's length is possible.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = u128::from_le_bytes(*bytes.first_chunk()?);
        let bytes = bytes.get(..(header >> 96) as usize).filter(|all| all.len() >= Self::HEADER)?;
        Some(Self::new(FrameHeader(header as u64), (header >> 64) as u32, bytes))
    }

    /// Completes `frame`, whose records are in place.
    #[inline]
    pub(crate) fn write_header(frame: &mut [u8], header: FrameHeader, count: u32) {
        let header = u128::from(header.0) | u128::from(count) << 64 | (frame.len() as u128) << 96;
        frame[..Self::HEADER].copy_from_slice(&header.to_le_bytes());
    }

    /// The record at `cursor`, which moves past it. `None` if the frame is too short for it.
    #[inline(always)]
    pub(crate) fn next_record(&self, layout: Layout, cursor: &mut Cursor) -> Option<Record<'a>> {
        self.next_record_with(layout, self.header.anchors(), cursor)
    }

    /// The same, for a caller that has the header's number of anchors as a constant.
    #[inline(always)]
    pub(crate) fn next_record_with(
        &self,
        layout: Layout,
        anchors: usize,
        cursor: &mut Cursor,
    ) -> Option<Record<'a>> {
        let start = layout.archive_start(cursor.at, anchors);
        let (prefix, rest) = self.bytes.get(cursor.at..)?.split_at_checked(start - cursor.at)?;
        let (anchors, length) = prefix.split_at(anchors * ANCHOR);
        let (len, sender) = match layout {
            Layout::Fixed(size) => (size, TaskId::NONE),
            Layout::Variable => {
                let word = u32::from_le_bytes(*length.first_chunk()?);
                let sender = word & if self.header.is_shared() { 0xffff_0000 } else { 0 };
                ((word ^ sender) as usize, TaskId((sender >> 16) as u16))
            }
        };
        let (anchors, archive) = (anchors.as_chunks().0, rest.get(..len)?);
        *cursor = Cursor { at: start + len, read: cursor.read + 1 };
        Some(Record { anchors, archive, sender })
    }

    /// The records of a frame of signals.
    #[inline]
    pub(crate) fn signals(&self) -> &'a [AnchorBytes] {
        self.bytes[Self::HEADER..].as_chunks().0
    }
}

/// How far a frame has been read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    at: usize,
    /// The number of records before `at`.
    pub(crate) read: u32,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { at: Frame::HEADER, read: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub(crate) anchors: &'a [AnchorBytes],
    pub(crate) archive: &'a [u8],
    /// [`TaskId::NONE`] unless its frame is shared.
    pub(crate) sender: TaskId,
}

impl Record<'_> {
    /// Where this record would end, if it began at offset `at` of a frame.
    #[inline]
    pub(crate) fn end(&self, layout: Layout, at: usize) -> usize {
        layout.archive_start(at, self.anchors.len()) + self.archive.len()
    }

    /// Copies the record to offset `at` of `frame`, which has room for it.
    #[inline]
    pub(crate) fn write(&self, layout: Layout, frame: &mut [u8], at: usize) {
        let start = layout.archive_start(at, self.anchors.len());
        frame[start..][..self.archive.len()].copy_from_slice(self.archive);
        layout.write_prefix(&mut frame[at..start], self.anchors, self.archive.len(), self.sender);
    }
}

/// How a stream's records are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Archives of this size. It is a multiple of their alignment, so they need no padding.
    Fixed(usize),
    Variable,
}

impl Layout {
    pub(crate) const SIGNAL: Self = Self::Fixed(0);

    #[inline]
    pub(crate) const fn of<T: Tuple>() -> Self {
        const { check_alignment::<T>() };
        if T::FIXED_SIZE { Self::Fixed(size_of::<T::Archived>()) } else { Self::Variable }
    }

    #[inline]
    pub(crate) fn archive_start(self, at: usize, anchors: usize) -> usize {
        let anchors_end = at + anchors * ANCHOR;
        match self {
            Self::Fixed(_) => anchors_end,
            Self::Variable => (anchors_end + LENGTH + ALIGN - 1) & !(ALIGN - 1),
        }
    }

    /// Fills the bytes between a record's start and its archive's.
    #[inline(always)]
    pub(crate) fn write_prefix(
        self,
        prefix: &mut [u8],
        anchors: &[AnchorBytes],
        len: usize,
        sender: TaskId,
    ) {
        let (head, rest) = prefix.split_at_mut(anchors.len() * ANCHOR);
        head.copy_from_slice(anchors.as_flattened());
        if self == Self::Variable {
            rest[..LENGTH].copy_from_slice(&(len as u32 | u32::from(sender.0) << 16).to_le_bytes());
        }
    }
}
