//! One connection: the bytes on their way, and what each end knows of its fate.

use std::collections::VecDeque;
use std::time::Duration;

use microburst::transport::wire::{Decoder, Direction};
use microburst::transport::{PeerId, Protocol};

use crate::scene::Scene;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Gone,
    FailsAt(Duration),
    Open,
}

impl End {
    pub(super) fn fail_at(&mut self, at: Duration) {
        *self = Self::FailsAt(at).min(*self);
    }
}

pub(super) struct Stream {
    pub(super) client: usize,
    pub(super) peer: PeerId,
    pub(super) client_end: End,
    pub(super) server_end: End,
    pub(super) decoder: Decoder,
    /// Each with the soonest that it can arrive.
    pieces: VecDeque<(Duration, Vec<u8>)>,
    /// Written and not read, which includes what was lost.
    pub(super) unread_bytes: usize,
    is_cut: bool,
}

impl Stream {
    pub(super) fn new(client: usize, peer: PeerId) -> Self {
        Self {
            client,
            peer,
            client_end: End::Open,
            server_end: End::Open,
            decoder: Decoder::new(Protocol::Native, Direction::ToServer),
            pieces: VecDeque::new(),
            unread_bytes: 0,
            is_cut: false,
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8], arrival: Duration) {
        self.unread_bytes += bytes.len();
        if !self.is_cut && self.server_end != End::Gone {
            self.pieces.push_back((arrival, bytes.into()));
        }
    }

    pub(super) fn next_arrival(&self) -> Option<Duration> {
        self.pieces.front().map(|&(arrival, _)| arrival)
    }

    pub(super) fn feed_decoder(&mut self) {
        if let Some((_, bytes)) = self.pieces.pop_front() {
            self.unread_bytes -= bytes.len();
            self.decoder.feed(&bytes);
        }
    }

    /// Loses every byte from a random one on, and all that are written later.
    pub(super) fn cut(&mut self, scene: &Scene) {
        self.is_cut = true;
        self.pieces.truncate(scene.number(..=self.pieces.len()));
        if let Some((_, last)) = self.pieces.back_mut() {
            last.truncate(scene.pick(&[usize::MAX, scene.number(..=last.len())]));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        (self.client_end, self.server_end) == (End::Open, End::Open) && self.pieces.is_empty()
    }

    pub(super) fn is_over(&self) -> bool {
        (self.client_end, self.server_end) == (End::Gone, End::Gone)
    }
}
