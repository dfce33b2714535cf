//! Turns one peer's bytes into messages in the inbox.

use std::ops::RangeInclusive;

use crate::inbox::Inbox;
use crate::slab::{BLOCK_BYTES, Pool, Slab, copy_of};
use crate::wire::native::Control;
use crate::wire::{DecodeError, Direction, Frame, Parsed, Parser, storm};
use crate::{Config, Message, PeerId, Protocol, Reason};

/// A block with less room than this is not worth a system call.
const MIN_READ_BYTES: usize = 4096;
/// Frames that are costly to move to the next block, and of which a block holds several.
const LARGE_FRAMES: RangeInclusive<usize> = 2 * MIN_READ_BYTES..=BLOCK_BYTES / 2;
/// A header alone does not prove that a frame is as long as it claims. A peer has to send this much of it
/// before we allocate for the rest.
const UNPROVEN_BYTES: usize = 1 << 20;

pub(super) struct Reader {
    protocol: Protocol,
    parser: Parser,
    stream: Slab,
    /// The least length of the frame that `stream` holds the start of.
    frame_len: usize,
    /// The length of the latest whole frame.
    last_len: usize,
    /// Storm's frames are not aligned, so its payloads are copied here.
    copies: Slab,
    pub(super) messages: u64,
    pub(super) payload_bytes: u64,
}

impl Reader {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            protocol: config.protocol,
            parser: Parser::new(config.protocol, Direction::ToServer, config.max_message_bytes),
            stream: Slab::default(),
            frame_len: 0,
            last_len: 0,
            copies: Slab::default(),
            messages: 0,
            payload_bytes: 0,
        }
    }

    pub(super) fn is_between_frames(&self) -> bool {
        self.stream.filled().is_empty()
    }

    /// Lets `read` append to the stream, and returns how much it did.
    pub(super) fn fill(
        &mut self,
        pool: &mut Pool,
        read: impl FnOnce(&mut [u8]) -> Result<usize, Reason>,
    ) -> Result<usize, Reason> {
        let held = self.stream.filled().len();
        // Until its header says otherwise, we expect a large frame to be followed by one of the same size.
        let alike = held == 0 && LARGE_FRAMES.contains(&self.last_len);
        let frame_len = if alike { self.last_len } else { self.frame_len };
        let wanted = match frame_len {
            ..MIN_READ_BYTES => MIN_READ_BYTES,
            len if held < UNPROVEN_BYTES => len.min(2 * UNPROVEN_BYTES) - held,
            len => len - held,
        };
        let space = self.stream.space(wanted, pool);
        let mut budget = space.len().min(BLOCK_BYTES);
        if LARGE_FRAMES.contains(&frame_len) {
            // Stop short of a frame that would not fit this block.
            budget -= (held + budget) % frame_len;
        }
        let len = read(&mut space[..budget])?;
        self.stream.commit(len);
        Ok(len)
    }

    /// Delivers whole messages up to the next native control frame, which it returns. Messages that
    /// precede an error are delivered too.
    pub(super) fn deliver(
        &mut self,
        peer: PeerId,
        inbox: &mut Inbox,
        pool: &mut Pool,
    ) -> Result<Option<Control>, Reason> {
        let before = inbox.batch.len();
        let outcome = match self.protocol {
            Protocol::Native => self.deliver_in_place(peer, inbox).map_err(Reason::from),
            Protocol::Storm => self.deliver_copies(peer, inbox, pool).map(|()| None),
        };
        self.messages += (inbox.batch.len() - before) as u64;
        outcome
    }

    fn deliver_in_place(
        &mut self,
        peer: PeerId,
        inbox: &mut Inbox,
    ) -> Result<Option<Control>, DecodeError> {
        let (bytes, before) = (self.stream.filled(), inbox.batch.len());
        let (mut offset, mut payload_bytes) = (0, 0);
        let outcome = loop {
            match self.parser.parse(&bytes[offset..]) {
                Ok(Parsed::Frame(Frame::Message { task, payload }, len)) => {
                    let start = offset + Protocol::Native.header_len();
                    inbox.batch.push_in_run(task, start, payload.len());
                    payload_bytes += payload.len();
                    self.last_len = len;
                    offset += len;
                }
                Ok(Parsed::Frame(Frame::Native(control), len)) => {
                    offset += len;
                    break Ok(Some(control));
                }
                Ok(Parsed::Frame(Frame::Storm(_), _)) => break Err(DecodeError::WrongProtocol),
                Ok(Parsed::Partial(len)) => {
                    self.frame_len = len;
                    break Ok(None);
                }
                Err(error) => break Err(error),
            }
        };
        let run = self.stream.take(offset);
        if inbox.batch.len() > before {
            inbox.bytes += run.len();
            inbox.batch.end_run(peer, run);
        }
        self.payload_bytes += payload_bytes as u64;
        outcome
    }

    fn deliver_copies(
        &mut self,
        peer: PeerId,
        inbox: &mut Inbox,
        pool: &mut Pool,
    ) -> Result<(), Reason> {
        let mut offset = 0;
        self.frame_len = loop {
            let (frame, len) = match self.parser.parse(&self.stream.filled()[offset..])? {
                Parsed::Frame(frame, len) => (frame, len),
                Parsed::Partial(len) => break len,
            };
            offset += len;
            match frame {
                Frame::Message { task, payload } => {
                    self.payload_bytes += payload.len() as u64;
                    let payload = self.copies.payload(payload.len(), pool, copy_of(payload));
                    inbox.push(Message::new(task, peer, payload));
                }
                Frame::Storm(storm::Control::Close) => return Err(Reason::Closed),
                Frame::Storm(control) if control.is_sasl() => return Err(Reason::SaslUnsupported),
                Frame::Storm(_) | Frame::Native(_) => {}
            }
        };
        self.stream.take(offset);
        Ok(())
    }
}
