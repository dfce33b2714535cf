//! Cuts a stream into frames.

use super::native::Stage;
use super::{DecodeError, Direction, Frame, MAX_MESSAGE_BYTES, Parsed, Protocol, native, storm};

/// Reads frames from the front of a buffer that its caller keeps.
#[derive(Clone, Debug)]
pub(crate) struct Parser {
    protocol: Protocol,
    direction: Direction,
    stage: Stage,
    max_message_bytes: usize,
}

impl Parser {
    pub(crate) fn new(protocol: Protocol, direction: Direction, max_message_bytes: usize) -> Self {
        Self { protocol, direction, stage: Stage::Preamble, max_message_bytes }
    }

    #[cfg(test)]
    pub(crate) fn after_handshake(protocol: Protocol) -> Self {
        Self { stage: Stage::Messages, ..Self::new(protocol, Direction::ToServer, usize::MAX) }
    }

    /// After a whole frame, the next call must start behind it.
    #[inline(always)]
    pub(crate) fn parse<'a>(&mut self, bytes: &'a [u8]) -> Result<Parsed<'a>, DecodeError> {
        let limit = self.max_message_bytes;
        match self.protocol {
            Protocol::Native => native::parse(bytes, &mut self.stage, self.direction, limit),
            Protocol::Storm => storm::parse(bytes, limit),
        }
    }
}

/// Decodes one direction of a connection from its first byte, in pieces of any size.
///
/// It holds only the bytes it was fed and has not yet returned, whatever length a frame claims.
#[derive(Clone, Debug)]
pub struct Decoder {
    parser: Parser,
    buffer: Vec<u8>,
    consumed: usize,
    position: u64,
}

impl Decoder {
    /// A decoder that accepts messages of any length.
    pub fn new(protocol: Protocol, direction: Direction) -> Self {
        let parser = Parser::new(protocol, direction, MAX_MESSAGE_BYTES);
        Self { parser, buffer: Vec::new(), consumed: 0, position: 0 }
    }

    /// Makes a longer payload than `limit` an error.
    #[must_use]
    pub fn with_max_message_bytes(mut self, limit: usize) -> Self {
        self.parser.max_message_bytes = limit.min(MAX_MESSAGE_BYTES);
        self
    }

    /// Appends the stream's next bytes.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, or `None` until more is fed. An error repeats on every later call.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, DecodeError> {
        match self.parser.parse(&self.buffer[self.consumed..])? {
            Parsed::Frame(frame, len) => {
                self.consumed += len;
                self.position += len as u64;
                Ok(Some(frame))
            }
            Parsed::Partial(needed) => {
                debug_assert!(needed > self.pending());
                Ok(None)
            }
        }
    }

    /// The stream offset of the next frame, or of the one that failed.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Bytes fed but not yet returned. If any remain at a stream's end, it was cut inside a frame.
    pub fn pending(&self) -> usize {
        self.buffer.len() - self.consumed
    }
}
