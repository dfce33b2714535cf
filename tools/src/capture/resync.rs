//! Finds a frame boundary in a stream whose start, or a piece of whose middle, is missing.
//!
//! Neither protocol marks its frames, but senders write whole ones, and TCP flags the end of a
//! write. So a boundary is a place after such a flag from which frames lead exactly to another.

use std::collections::VecDeque;

use microburst::transport::Protocol;
use microburst::transport::wire::{Frame, storm};

use super::reassembly::Piece;
use crate::stream;

const MAX_WRITES: usize = 16;
const MAX_BYTES: usize = 1 << 20;

/// The latest writes, in the hope that one of them starts with a frame.
#[derive(Default)]
pub(super) struct Resync {
    /// Each with its offset in the stream.
    writes: VecDeque<(u64, Piece)>,
}

pub(super) struct Boundary {
    pub(super) protocol: Protocol,
    pub(super) offset: u64,
    /// The stream from there on.
    pub(super) pieces: Vec<Piece>,
}

impl Resync {
    pub(super) fn feed(
        &mut self,
        offset: u64,
        piece: Piece,
        protocol: Option<Protocol>,
    ) -> Option<Boundary> {
        match self.writes.back_mut() {
            Some((_, write)) if !write.push => {
                write.data.extend(piece.data);
                (write.time_ns, write.push) = (piece.time_ns, piece.push);
            }
            _ => self.writes.push_back((offset, piece)),
        }
        while self.writes.len() > MAX_WRITES || self.held_bytes() > MAX_BYTES {
            self.writes.pop_front();
        }
        if !self.writes.back()?.1.push {
            return None;
        }
        let protocols = [Protocol::Storm, Protocol::Native].into_iter();
        let (first, protocol) = protocols
            .filter(|&candidate| protocol.is_none_or(|known| known == candidate))
            .flat_map(|protocol| (0..self.writes.len()).map(move |first| (first, protocol)))
            .find(|&(first, protocol)| self.holds_whole_frames(first, protocol))?;
        let offset = self.writes[first].0;
        let pieces = self.writes.drain(first..).map(|(_, piece)| piece).collect();
        Some(Boundary { protocol, offset, pieces })
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.writes.iter().map(|(_, write)| write.data.len()).sum()
    }

    fn holds_whole_frames(&self, first: usize, protocol: Protocol) -> bool {
        let mut decoder = stream::decoder_past_greeting(protocol).with_max_message_bytes(MAX_BYTES);
        // Zeros inside a payload would pass for empty messages, so those prove nothing.
        let (mut has_message, mut ends_batch) = (false, false);
        for (_, write) in self.writes.range(first..) {
            decoder.feed(&write.data);
            loop {
                match decoder.next_frame() {
                    Ok(Some(Frame::Message { payload: [], .. })) if !has_message => return false,
                    Ok(Some(frame)) => {
                        has_message |= matches!(frame, Frame::Message { .. });
                        ends_batch = frame == Frame::Storm(storm::Control::EndOfBatch);
                    }
                    Ok(None) => break,
                    Err(_) => return false,
                }
            }
        }
        has_message && decoder.pending() == 0 && (ends_batch || protocol != Protocol::Storm)
    }
}
