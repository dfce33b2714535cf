//! The sending end of one ring: its open frame, and its spill.

use std::sync::Arc;

use microburst_transport::ring::{Producer, ReserveError};
use rkyv::util::AlignedVec;

use super::spill::Spill;
use super::{Frame, FrameHeader, Junction, Kind, Layout, Record};
use crate::engine::ack::{Anchor, AnchorBytes};
use crate::engine::base::{TaskId, lock};

/// A consumer frees room a frame at a time, so frames stay well below a ring's size.
const MAX_FRAME_BYTES: usize = 16 << 10;
const _: () = assert!(MAX_FRAME_BYTES <= FrameHeader::MAX_SHARED_BYTES);

/// Far enough ahead to cover a transfer between distant cores at full speed.
const PREFETCH_BYTES: usize = 1024;
const CACHE_LINE: usize = 64;

/// All that the fast path needs lies in its first cache line.
#[repr(C)]
pub(super) struct Link {
    /// The header of the open frame, or `NONE` between frames.
    header: FrameHeader,
    len: usize,
    count: u32,
    /// The open frame lies in the spill's reservation, not the ring's. Once one has, the rest must follow.
    in_spill: bool,
    ring: Producer,
    junction: Arc<Junction>,
    spill: Spill,
}

/// Where the next record of an open frame goes. Nothing is added until `commit`.
pub(crate) struct Place<'a> {
    prefix: &'a mut [u8],
    archive: &'a mut [u8],
    layout: Layout,
    anchor: Option<Anchor>,
    /// The archive's offset in the frame.
    start: usize,
    frame_len: &'a mut usize,
    count: &'a mut u32,
}

impl Place<'_> {
    #[inline(always)]
    pub(crate) fn archive(&mut self) -> &mut [u8] {
        self.archive
    }

    /// Returns the record's offset in its frame.
    #[inline(always)]
    pub(crate) fn commit(self, len: usize, sender: TaskId) -> usize {
        match self.anchor {
            Some(anchor) => {
                self.layout.write_prefix(self.prefix, &[anchor.to_bytes()], len, sender)
            }
            None => self.layout.write_prefix(self.prefix, &[], len, sender),
        }
        *self.count += 1;
        std::mem::replace(self.frame_len, self.start + len)
    }
}

impl Link {
    pub(super) fn new(ring: Producer, junction: Arc<Junction>) -> Self {
        Self {
            header: FrameHeader::NONE,
            len: 0,
            count: 0,
            in_spill: false,
            ring,
            junction,
            spill: Spill::default(),
        }
    }

    #[inline(always)]
    pub(super) fn is_open_for(&self, header: FrameHeader) -> bool {
        self.header == header
    }

    /// Closes the open frame, and opens one of `header` and of at least `len` bytes if the ring has room.
    #[inline]
    pub(super) fn open_in_ring(&mut self, header: FrameHeader, len: usize) -> bool {
        self.close_frame();
        let has_room = self.spilled() == 0 && self.ring.reserve(len).is_ok();
        if has_room {
            self.ring.truncate(len.max(self.max_frame()));
            (self.header, self.len, self.count) = (header, Frame::HEADER, 0);
        }
        has_room
    }

    fn open_anywhere(&mut self, header: FrameHeader, len: usize) {
        if !self.open_in_ring(header, len) {
            self.spill.reserve(len.max(self.max_frame()));
            (self.header, self.len, self.count, self.in_spill) = (header, Frame::HEADER, 0, true);
        }
    }

    #[inline]
    fn max_frame(&self) -> usize {
        MAX_FRAME_BYTES.min(self.ring.max_record())
    }

    /// The open frame and the room after it.
    #[inline(always)]
    fn frame(&mut self) -> &mut [u8] {
        if self.in_spill { self.spill.reserved() } else { self.ring.reserved() }
    }

    /// The fast path: room for one more record in the open frame.
    #[inline(always)]
    pub(super) fn next_record(
        &mut self,
        layout: Layout,
        anchor: Option<Anchor>,
    ) -> Option<Place<'_>> {
        let anchors = usize::from(anchor.is_some());
        let (at, start) = (self.len, layout.archive_start(self.len, anchors));
        let frame = if self.in_spill {
            self.spill.reserved()
        } else {
            self.ring.prefetch(at + PREFETCH_BYTES);
            self.ring.reserved()
        };
        let (prefix, archive) = frame.get_mut(at..)?.split_at_mut_checked(start - at)?;
        Some(Place {
            prefix,
            archive,
            layout,
            anchor,
            start,
            frame_len: &mut self.len,
            count: &mut self.count,
        })
    }

    /// The first anchor of the record at offset `at` of the open frame.
    #[inline(always)]
    pub(super) fn anchor_at(&mut self, at: usize) -> Option<&mut AnchorBytes> {
        self.frame().get_mut(at..)?.first_chunk_mut()
    }

    /// Adds as many of `signals` as fit in the open frame, if that is of `header`, and returns the rest.
    #[inline]
    pub(super) fn extend_signals<'a>(
        &mut self,
        header: FrameHeader,
        signals: &'a [AnchorBytes],
    ) -> &'a [AnchorBytes] {
        if self.header != header {
            return signals;
        }
        let at = self.len;
        let room = self.frame()[at..].as_chunks_mut().0;
        let (taken, rest) = signals.split_at(signals.len().min(room.len()));
        room[..taken.len()].copy_from_slice(taken);
        for line in (0..size_of_val(taken)).step_by(CACHE_LINE) {
            self.ring.prefetch(self.len + PREFETCH_BYTES + line);
        }
        self.len += size_of_val(taken);
        self.count += taken.len() as u32;
        rest
    }

    /// Adds a record, to the ring if there is room and to the spill if not.
    pub(super) fn push_record(&mut self, header: FrameHeader, layout: Layout, record: Record) {
        if self.header != header || record.end(layout, self.len) > self.frame().len() {
            self.open_anywhere(header, record.end(layout, Frame::HEADER));
        }
        let at = self.len;
        record.write(layout, self.frame(), at);
        (self.len, self.count) = (record.end(layout, at), self.count + 1);
    }

    /// Adds a whole frame: a header, and the records in `body`.
    pub(super) fn push_frame(&mut self, header: FrameHeader, count: u32, body: &[u8]) {
        let len = Frame::HEADER + body.len();
        self.open_anywhere(header, len);
        self.frame()[Frame::HEADER..len].copy_from_slice(body);
        (self.len, self.count) = (len, count);
        self.commit_frame();
    }

    /// Shows the consumer everything that is in the ring.
    #[inline]
    pub(super) fn publish(&mut self) {
        self.commit_unless_empty();
        self.ring.publish();
    }

    /// A closed frame is published at once, so that a long turn keeps its consumer busy.
    #[inline]
    fn close_frame(&mut self) {
        if self.header != FrameHeader::NONE {
            self.publish();
        }
    }

    /// A frame in the ring stays empty when its first tuple turns out not to fit.
    #[inline]
    fn commit_unless_empty(&mut self) {
        if self.header != FrameHeader::NONE && self.count > 0 {
            self.commit_frame();
        }
        self.header = FrameHeader::NONE;
    }

    #[inline]
    fn commit_frame(&mut self) {
        let (header, len, count) =
            (std::mem::replace(&mut self.header, FrameHeader::NONE), self.len, self.count);
        Frame::write_header(&mut self.frame()[..len], header, count);
        if std::mem::take(&mut self.in_spill) {
            self.spill.commit(len)
        } else {
            self.ring.commit(len)
        }
    }

    #[inline]
    pub(super) fn spilled(&self) -> usize {
        self.spill.len()
    }

    /// Moves spilled frames to the ring, and says whether any moved. If some remain, the consumer
    /// will ring our bell when it frees room.
    pub(super) fn drain_spill(&mut self) -> bool {
        self.close_frame();
        let before = self.spilled();
        self.ring.request_room();
        while let Some(frame) = self.spill.front() {
            let pushed = match self.ring.push(frame.bytes) {
                Err(ReserveError::TooLarge) => push_beside(&mut self.ring, &self.junction, frame),
                pushed => pushed,
            };
            match pushed {
                Ok(()) => self.spill.pop(frame.bytes.len()),
                // Only a finished spout leaves early, and its trees need no more signals.
                Err(_) if self.ring.is_closed() => self.spill.clear(),
                Err(_) if self.junction.grow(&mut self.ring) => self.ring.request_room(),
                Err(_) => break,
            }
        }
        self.spilled() < before
    }
}

fn push_beside(ring: &mut Producer, junction: &Junction, frame: Frame) -> Result<(), ReserveError> {
    let mut slot = lock(&junction.oversized);
    if slot.is_some() {
        return Err(ReserveError::Full);
    }
    let mut marker = [0; Frame::HEADER];
    Frame::write_header(&mut marker, FrameHeader::marker(Kind::Oversized), 0);
    ring.push(&marker)?;
    slot.insert(AlignedVec::with_capacity(frame.bytes.len())).extend_from_slice(frame.bytes);
    Ok(())
}
