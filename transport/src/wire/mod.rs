//! The two wire protocols as codecs, with no socket or clock.
//!
//! ```
//! use microburst_transport::wire::{Decoder, Direction, Frame, Protocol};
//!
//! let mut bytes = Vec::new();
//! Protocol::Storm.encode_message(7, b"hello", &mut bytes)?;
//!
//! let mut decoder = Decoder::new(Protocol::Storm, Direction::ToServer);
//! decoder.feed(&bytes[..4]);
//! assert_eq!(decoder.next_frame()?, None);
//! decoder.feed(&bytes[4..]);
//! assert_eq!(decoder.next_frame()?, Some(Frame::Message { task: 7, payload: b"hello" }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decoder;
pub mod native;
pub mod storm;

pub use decoder::Decoder;
pub(crate) use decoder::Parser;

use crate::slab::fill_payload;
use crate::{PAYLOAD_ALIGN, SendError};

/// The longest payload that both protocols' length fields can describe.
pub(crate) const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// How messages are framed on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// Microburst's own, with a handshake, heartbeats, receipts and aligned payloads.
    Native,
    /// That of Apache Storm's workers, which has none of those.
    Storm,
}

/// One of a connection's two streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// What the client writes.
    ToServer,
    /// What the server writes.
    ToClient,
}

/// One unit of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame<'a> {
    /// A message, in either protocol.
    Message {
        /// The task it is addressed to.
        task: u32,
        /// Its bytes.
        payload: &'a [u8],
    },
    /// Any other frame of the native protocol.
    Native(native::Control),
    /// Any other frame of Storm's protocol.
    Storm(storm::Control<'a>),
}

/// A stream is not valid, and cannot be read further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes belong to some other protocol, or to none.
    #[error("the peer speaks another protocol")]
    WrongProtocol,
    /// The native protocol, in a version that this release does not know.
    #[error("the peer speaks version {found} of the protocol, not {}", native::VERSION)]
    Version {
        /// The peer's version.
        found: u8,
    },
    /// A length is above the limit.
    #[error("a frame of {len} bytes is above the limit of {limit}")]
    TooLarge {
        /// The length that the frame claims.
        len: usize,
        /// The largest length allowed.
        limit: usize,
    },
    /// A frame is damaged or out of place.
    #[error("malformed stream: {0}")]
    Malformed(&'static str),
}

/// What the front of a stream holds.
pub(crate) enum Parsed<'a> {
    /// A frame, and the bytes it takes.
    Frame(Frame<'a>, usize),
    /// The start of a frame that takes at least this many bytes.
    Partial(usize),
}

impl Protocol {
    /// The highest task id that a message can carry.
    pub fn max_task(self) -> u32 {
        match self {
            Self::Native => u32::MAX,
            Self::Storm => storm::MAX_TASK,
        }
    }

    /// Appends a message's frame to `out`.
    pub fn encode_message(
        self,
        task: u32,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), SendError> {
        self.check(task, payload.len(), MAX_MESSAGE_BYTES)?;
        let start = out.len();
        out.resize(start + self.frame_len(payload.len()), 0);
        self.write_header(task, payload.len(), &mut out[start..]);
        out[start + self.header_len()..][..payload.len()].copy_from_slice(payload);
        Ok(())
    }

    /// Whether a message can be framed, and is within `limit`.
    #[inline]
    pub(crate) fn check(self, task: u32, len: usize, limit: usize) -> Result<(), SendError> {
        if len > limit {
            Err(SendError::TooLarge { len, limit })
        } else if task > self.max_task() {
            Err(SendError::TaskOutOfRange { task, max: self.max_task() })
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(crate) fn header_len(self) -> usize {
        match self {
            Self::Native => native::HEADER_LEN,
            Self::Storm => storm::HEADER_LEN,
        }
    }

    /// The bytes that a payload takes on the wire, with its header and padding.
    #[inline]
    pub(crate) fn frame_len(self, payload_len: usize) -> usize {
        match self {
            Self::Native => native::frame_len(payload_len),
            Self::Storm => storm::HEADER_LEN + payload_len,
        }
    }

    /// Frames a [checked](Self::check) message at the start of `space`, and returns the frame's length. `fill`
    /// writes the payload and returns its length. The space must reach [`PAYLOAD_ALIGN`] bytes past the payload's.
    #[inline(always)]
    pub(crate) fn write_frame(
        self,
        task: u32,
        max_len: usize,
        space: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let body = &mut space[self.header_len()..];
        let len = fill_payload(&mut body[..max_len], fill);
        // Zeroing a fixed width is one store, and covers any padding.
        body[len..][..PAYLOAD_ALIGN].fill(0);
        self.write_header(task, len, space);
        self.frame_len(len)
    }

    /// Writes the header of a [checked](Self::check) message at the start of `frame`.
    #[inline]
    pub(crate) fn write_header(self, task: u32, len: usize, frame: &mut [u8]) {
        match self {
            Self::Native => {
                frame[..native::HEADER_LEN].copy_from_slice(&native::header(len as u32, task));
            }
            Self::Storm => {
                frame[..storm::HEADER_LEN].copy_from_slice(&storm::header(task as i16, len));
            }
        }
    }

    /// The task and payload length from a header that [`write_header`](Self::write_header) made.
    #[inline]
    pub(crate) fn read_header(self, frame: &[u8]) -> Option<(u32, usize)> {
        match self {
            Self::Native => native::read_header(frame).map(|(len, task)| (task, len as usize)),
            Self::Storm => frame.first_chunk().map(|&[a, b, c, d, e, f]| {
                (u16::from_be_bytes([a, b]).into(), u32::from_be_bytes([c, d, e, f]) as usize)
            }),
        }
    }

    /// What follows a run of frames whose last one still lacks `padding` bytes.
    pub(crate) fn trailer(self, padding: usize) -> &'static [u8] {
        match self {
            Self::Native => &[0; PAYLOAD_ALIGN][..padding],
            Self::Storm => &storm::END_OF_BATCH_FRAME,
        }
    }
}
