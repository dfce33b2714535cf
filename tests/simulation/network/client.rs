//! The sending end: a bounded buffer, and one connection after another.

use std::collections::VecDeque;
use std::time::Duration;

use microburst::transport::wire::native::{Control, Hello};
use microburst::transport::{Event, Handshake, Reason, SendError};

use super::stream::{End, Stream};
use super::{Conditions, SILENCE, address};

const MAX_BACKOFF: Duration = Duration::from_millis(20);

pub(super) struct Client {
    pub(super) from: usize,
    pub(super) to: usize,
    handshake: Handshake,
    state: State,
    /// Encoded messages.
    queue: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    /// How much of the first has been written.
    written: usize,
    /// A send was refused, so the sender waits to hear of room.
    was_full: bool,
    closes_by: Option<Duration>,
    /// Its process is gone, so it writes nothing more and says no goodbye.
    is_dead: bool,
    pub(super) events: VecDeque<Event>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    DialsAt(Duration),
    WelcomedAt(Duration),
    Up,
    Closed,
}

impl Client {
    pub(super) fn new(from: usize, to: usize, handshake: Handshake) -> Self {
        Self {
            from,
            to,
            handshake,
            state: State::DialsAt(Duration::ZERO),
            queue: VecDeque::new(),
            queued_bytes: 0,
            written: 0,
            was_full: false,
            closes_by: None,
            is_dead: false,
            events: VecDeque::new(),
        }
    }

    /// An empty buffer takes one message of any size.
    pub(super) fn reserve(&mut self, len: usize, conditions: &Conditions) -> Result<(), SendError> {
        if self.closes_by.is_some() {
            return Err(SendError::Closed);
        }
        if !self.is_empty() && self.queued_bytes + len > conditions.settings.buffer_bytes {
            if !std::mem::replace(&mut self.was_full, true) {
                conditions.scene.note("send buffer full", (self.from, self.to));
            }
            return Err(SendError::Full);
        }
        Ok(())
    }

    pub(super) fn push(&mut self, message: Vec<u8>) {
        self.queued_bytes += message.len();
        self.queue.push_back(message);
    }

    fn pop(&mut self) {
        self.queued_bytes -= self.queue.pop_front().map_or(0, |message| message.len());
        self.written = 0;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state == State::Closed || self.state == State::Up && self.is_empty()
    }

    /// A real close blocks. Here the client goes on alone, until it has written all or its time is up.
    pub(super) fn close_by(&mut self, deadline: Duration) {
        self.closes_by.get_or_insert(deadline);
    }

    pub(super) fn die(&mut self) {
        (self.closes_by, self.is_dead) = (Some(Duration::ZERO), true);
    }

    fn is_closed(&mut self, conditions: &mut Conditions) -> bool {
        if self.state != State::Closed
            && self.closes_by.is_some_and(|at| self.queue.is_empty() || conditions.is_due(at))
        {
            self.state = State::Closed;
        }
        self.state == State::Closed
    }

    pub(super) fn wants_to_dial(&mut self, conditions: &mut Conditions) -> bool {
        let State::DialsAt(at) = self.state else { return false };
        !self.is_closed(conditions) && conditions.is_due(at)
    }

    pub(super) fn greet(&mut self, conditions: &Conditions) -> Vec<u8> {
        self.state = State::WelcomedAt(conditions.after_latency());
        let (hello, mut bytes) = (Hello::new(0, 0, SILENCE, self.handshake.clone()), Vec::new());
        Control::Preamble.encode(&mut bytes);
        Control::Hello(Box::new(hello)).encode(&mut bytes);
        bytes
    }

    pub(super) fn back_off(&mut self, event: Event, conditions: &mut Conditions) {
        let at = conditions.now + conditions.scene.within(MAX_BACKOFF);
        self.state = State::DialsAt(at);
        conditions.is_due(at);
        self.events.push_back(event);
    }

    /// Follows the connection and writes what it takes. Says whether the sender has news.
    pub(super) fn write(&mut self, stream: &mut Stream, conditions: &mut Conditions) -> bool {
        let (peer, ends) = (stream.peer, (self.from, self.to));
        match stream.client_end {
            End::Gone => return false,
            End::FailsAt(at) if !self.is_dead && conditions.is_due(at) => {
                stream.client_end = End::Gone;
                self.lose(stream, conditions);
                return true;
            }
            End::FailsAt(_) | End::Open => {}
        }
        let comes_up = matches!(self.state, State::WelcomedAt(at) if conditions.is_due(at));
        if comes_up {
            conditions.scene.note("up", ends);
            self.state = State::Up;
            self.events.push_back(Event::up(peer, address(self.to), None));
        }
        let (before, may_write) = (self.queued_bytes, self.state == State::Up && !self.is_dead);
        while let Some(message) = self.queue.front().filter(|_| may_write)
            && stream.unread_bytes < conditions.settings.buffer_bytes
        {
            let mut piece = &message[self.written..];
            if conditions.scene.strikes(Some(4), "write split") {
                piece = &piece[..conditions.scene.number(1..=piece.len())];
            }
            stream.write(piece, conditions.after_latency());
            self.written += piece.len();
            if self.written == message.len() {
                self.pop();
            }
        }
        if let Some(arrival) = stream.next_arrival() {
            conditions.is_due(arrival);
        }
        if self.is_closed(conditions) {
            let at = conditions.after_latency();
            stream.client_end = End::Gone;
            stream.server_end.fail_at(if self.is_dead { at + SILENCE } else { at });
            conditions.is_due(at);
        }
        comes_up | (self.queued_bytes < before && std::mem::take(&mut self.was_full))
    }

    /// Nothing that was partly written is written again.
    fn lose(&mut self, stream: &Stream, conditions: &mut Conditions) {
        conditions.scene.note("down", (self.from, self.to));
        if self.written > 0 {
            conditions.scene.note("write interrupted", (self.from, self.to));
            self.pop();
        }
        let reason = Reason::Disconnected;
        let event = match self.state {
            State::Up => Event::Down { peer: stream.peer, reason },
            _ => Event::Refused { address: address(self.to), reason },
        };
        self.back_off(event, conditions);
    }
}
