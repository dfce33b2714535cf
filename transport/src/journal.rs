//! A connection's events, and the counters that follow from them.

use std::collections::VecDeque;
use std::net::SocketAddr;

use crate::{Event, Handshake, PeerId, Reason, Stats};

const MAX_EVENTS: usize = 4096;

#[derive(Default)]
pub(crate) struct Journal {
    events: VecDeque<Event>,
    pub(crate) stats: Stats,
    /// Something has happened that `drive` should tell of.
    pub(crate) news: bool,
}

impl Journal {
    /// Records a connection that has come up, and names it.
    pub(crate) fn up(&mut self, address: SocketAddr, handshake: Option<Handshake>) -> PeerId {
        self.stats.connections += 1;
        let peer = PeerId(self.stats.connections);
        tracing::debug!(%peer, %address, "peer up");
        self.push(Event::Up { peer, address, handshake });
        peer
    }

    pub(crate) fn down(&mut self, peer: PeerId, reason: Reason) {
        if reason != Reason::Closed {
            tracing::warn!(%peer, %reason, "peer down");
            self.count_failure(&reason);
        }
        self.push(Event::Down { peer, reason });
    }

    pub(crate) fn refused(&mut self, address: SocketAddr, reason: Reason) {
        if self.stats.last_failure.as_ref() != Some(&reason) {
            tracing::warn!(%address, %reason, "connection refused");
        }
        self.count_failure(&reason);
        self.push(Event::Refused { address, reason });
    }

    pub(crate) fn unreachable(&mut self, reason: Reason) {
        tracing::debug!(%reason, "server unreachable");
        self.count_failure(&reason);
        self.push(Event::Unreachable { reason });
    }

    pub(crate) fn count_failure(&mut self, reason: &Reason) {
        *self.stats.failures.entry(reason.name()).or_default() += 1;
        self.stats.last_failure = Some(reason.clone());
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn push(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.stats.events_dropped += 1;
        }
        self.events.push_back(event);
        self.news = true;
    }
}
