//! The shared memory of one of a server's connections, which outlasts the connection's socket.

use super::Delivery;
use crate::event::{PeerId, Reason};
use crate::shm::ServerEnd;
use crate::tcp::negotiation::Attachment;
use crate::tcp::reactor::Watch;

/// A client's goodbye or hang-up travels by the socket, and so can overtake its last messages. The connection
/// therefore ends only once the ring is empty too.
pub(super) struct InboundRing {
    pub(super) end: ServerEnd,
    _watch: Watch,
    state: State,
}

enum State {
    Open,
    /// The socket has ended for this reason.
    Draining(Reason),
    /// The ring itself has failed, and is read no more.
    Failed(Reason),
}

impl InboundRing {
    pub(super) fn new(Attachment { segment, watch }: Attachment, max_message_bytes: usize) -> Self {
        Self { end: ServerEnd::new(segment, max_message_bytes), _watch: watch, state: State::Open }
    }

    /// Whether the socket is still worth reading.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    #[inline]
    pub(super) fn has_input(&self) -> bool {
        !matches!(self.state, State::Failed(_)) && self.end.has_input()
    }

    #[inline]
    pub(super) fn receive(&mut self, peer: PeerId, delivery: &mut Delivery) {
        let Delivery { inbox, pool, journal } = delivery;
        let before = journal.stats.received;
        if let Err(reason) = self.end.receive(peer, inbox, pool, &mut journal.stats) {
            self.state = State::Failed(reason);
        }
        journal.news |= journal.stats.received > before;
    }

    pub(super) fn drain_and_end(&mut self, reason: Reason) {
        self.state = State::Draining(reason);
    }

    /// Why the connection should end now, if it should.
    #[inline]
    pub(super) fn ending(&self) -> Option<&Reason> {
        match &self.state {
            State::Open => None,
            State::Draining(reason) | State::Failed(reason) => {
                (!self.has_input()).then_some(reason)
            }
        }
    }
}
