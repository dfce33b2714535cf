//! The receiving end of one ring.

use std::sync::Arc;

use microburst_transport::ring::{Consumer, PeekError};

use super::junction::ExternalFrame;
use super::spilling::RoomSignal;
use super::{Cursor, Frame, Junction, Kind};

/// How much of a frame its reader took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Taken {
    Whole,
    /// Up to the cursor. The frame is offered again next time.
    Part,
}

/// Offers the frames of one link to its reader, in order.
///
/// A frame is offered again, with the same cursor, until it has been taken whole. It starts at a multiple of 16.
pub(crate) struct Inlet {
    ring: Consumer,
    cursor: Cursor,
    ended: bool,
    freed_room: bool,
    junction: Arc<Junction>,
    /// The frame that the placeholder at the ring's front stands for.
    external: Option<ExternalFrame>,
    /// Declared after `ring`, so that the producer that its drop wakes finds the ring closed.
    producer: RoomSignal,
}

impl Inlet {
    pub(super) fn new(ring: Consumer, junction: Arc<Junction>, producer: RoomSignal) -> Self {
        Self {
            ring,
            cursor: Cursor::default(),
            ended: false,
            freed_room: false,
            junction,
            external: None,
            producer,
        }
    }

    /// Whether the link's end marker has been read.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn junction(&self) -> Arc<Junction> {
        Arc::clone(&self.junction)
    }

    #[inline]
    pub(crate) fn has_frames(&mut self) -> bool {
        !self.ended && self.ring.peek().err() != Some(PeekError::Empty)
    }

    /// Offers frames to `read` until it takes only a part, and says whether any was taken whole.
    /// Call [`wake_producer`](Self::wake_producer) afterwards.
    #[inline]
    pub(crate) fn drain(&mut self, mut read: impl FnMut(Frame, &mut Cursor) -> Taken) -> bool {
        let mut advanced = false;
        while !self.ended {
            let bytes = match self.ring.peek() {
                Ok(bytes) => bytes,
                Err(PeekError::Empty) => break,
                Err(PeekError::Closed) => {
                    let Some(ring) = self.junction.next_ring() else { break };
                    self.ring = ring;
                    continue;
                }
            };
            let mut frame = Frame::parse(bytes).expect("links write whole frames");
            if frame.header.kind() == Some(Kind::Placeholder) {
                let next =
                    || self.junction.next_external().expect("a frame comes with its placeholder");
                frame = self.external.get_or_insert_with(next).frame();
            }
            if frame.header.kind() == Some(Kind::End) {
                self.ended = true;
            } else if read(frame, &mut self.cursor) == Taken::Part {
                break;
            }
            (self.cursor, self.external, advanced) = (Cursor::default(), None, true);
            self.ring.advance();
            self.ring.release();
            self.freed_room = true;
        }
        advanced
    }

    /// Wakes the producer if it waits for the room that `drain` freed.
    #[inline]
    pub(crate) fn wake_producer(&mut self) {
        if std::mem::take(&mut self.freed_room) && self.ring.take_room_request() {
            self.producer.raise();
        }
    }

    /// Leaves the link. A producer that waits for room learns that it need not.
    pub(crate) fn close(self) {
        self.junction.reader_left();
    }
}
