//! One connection of a server, from its accept to its farewell.

use std::task::Poll;
use std::time::{Duration, Instant};

use super::Delivery;
use super::reader::Reader;
use crate::inbox::{Inbox, Reading};
use crate::journal::Journal;
use crate::tcp::channel::{Channel, Flush};
use crate::tcp::liveness::Liveness;
use crate::wait::Deadline;
use crate::wire::native::{Control, Hello};
use crate::{Config, PeerId, PeerStats, Protocol, Reason};

/// A receipt follows a message within this time, which bounds what a crash leaves in doubt.
const RECEIPT_DELAY: Duration = Duration::from_millis(10);

/// A server's connection from one client.
///
/// It goes through the [`Stage`]s in order, and skips `Up` if the client is refused. In each turn the server calls
/// [`read`](Self::read) and [`deliver`](Self::deliver) if it [`can_read`](Self::can_read), answers a hello with
/// [`welcome`](Self::welcome), and calls [`run_timers`](Self::run_timers). An error from any of them goes to
/// [`end`](Self::end). After that only [`poll_farewell`](Self::poll_farewell) is called, until it is ready.
///
/// Messages are delivered only while it is up, so they lie between its `Up` and `Down` events.
pub(super) struct Inbound {
    pub(super) channel: Channel,
    protocol: Protocol,
    reader: Reader,
    stage: Stage,
    pub(super) reading: Reading,
}

enum Stage {
    Handshaking {
        deadline: Instant,
    },
    Up {
        id: PeerId,
        native: Option<NativeClient>,
    },
    /// Its end is recorded, and its farewell is still being written.
    Ended {
        deadline: Instant,
    },
}

/// What only the native protocol has.
struct NativeClient {
    client: u64,
    attempt: u64,
    liveness: Liveness,
}

impl Inbound {
    pub(super) fn new(channel: Channel, config: &Config, now: Instant) -> Self {
        let stage = Stage::Handshaking { deadline: now + config.handshake_timeout };
        Self {
            channel,
            protocol: config.protocol,
            reader: Reader::new(config),
            stage,
            reading: Reading::Allowed,
        }
    }

    pub(super) fn stats(&self) -> Option<PeerStats> {
        let Stage::Up { id, .. } = self.stage else { return None };
        Some(PeerStats::new(id, self.channel.address, self.reader.messages))
    }

    /// Which of `client`'s connections this is, if it is one and is up.
    pub(super) fn attempt_of(&self, client: u64) -> Option<u64> {
        match &self.stage {
            Stage::Up { native: Some(native), .. } if native.client == client => {
                Some(native.attempt)
            }
            _ => None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. })
    }

    pub(super) fn accepts_messages(&self, inbox: &Inbox) -> bool {
        self.is_up() && self.reading == Reading::Allowed && !inbox.is_full()
    }

    /// A full inbox holds up messages, but not handshakes.
    pub(super) fn can_read(&self, inbox: &Inbox) -> bool {
        self.channel.is_readable()
            && match self.stage {
                Stage::Handshaking { .. } => true,
                Stage::Up { .. } => self.accepts_messages(inbox),
                Stage::Ended { .. } => false,
            }
    }

    pub(super) fn due(&self, inbox: &Inbox) -> Deadline {
        match &self.stage {
            Stage::Ended { deadline } => Deadline::At(*deadline),
            _ if self.can_read(inbox) || self.channel.owes_ack() => Deadline::Now,
            Stage::Handshaking { deadline } => Deadline::At(*deadline),
            Stage::Up { native: Some(native), .. } => Deadline::At(native.liveness.due()),
            Stage::Up { native: None, .. } => Deadline::Never,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up { .. })
    }

    /// Reads once, and returns the number of bytes.
    pub(super) fn read(&mut self, delivery: &mut Delivery, now: Instant) -> Result<usize, Reason> {
        let outcome = self.reader.stream.fill(&mut delivery.pool, |space| self.channel.read(space));
        let is_storm = self.protocol == Protocol::Storm;
        match &mut self.stage {
            Stage::Handshaking { .. } if is_storm && !self.channel.is_handshaking() => {
                let id = delivery.journal.up(self.channel.address, None);
                self.stage = Stage::Up { id, native: None };
            }
            Stage::Up { native: Some(native), .. } if matches!(outcome, Ok(1..)) => {
                native.liveness.on_input(now);
            }
            _ => {}
        }
        match outcome {
            // Storm's clients have no other way to say goodbye.
            Err(Reason::Disconnected) if is_storm && self.reader.is_between_frames() => {
                Err(Reason::Closed)
            }
            outcome => outcome,
        }
    }

    /// Delivers what has been read. It stops at a hello, which is for the server to judge.
    pub(super) fn deliver(
        &mut self,
        delivery: &mut Delivery,
        now: Instant,
    ) -> Result<Option<Box<Hello>>, Reason> {
        // The parser lets no message through before the hello.
        let id = self.stats().map_or(PeerId(0), |stats| stats.peer);
        loop {
            let (messages, bytes) = (self.reader.messages, self.reader.payload_bytes);
            let outcome = self.reader.deliver(id, &mut delivery.inbox, &mut delivery.pool);
            if self.reader.messages > messages {
                delivery.journal.stats.received += self.reader.messages - messages;
                delivery.journal.stats.received_bytes += self.reader.payload_bytes - bytes;
                delivery.journal.news = true;
                if let Stage::Up { native: Some(native), .. } = &mut self.stage {
                    native.liveness.advance_heartbeat(now + RECEIPT_DELAY);
                }
            }
            match outcome? {
                None => return Ok(None),
                Some(Control::Hello(hello)) => return Ok(Some(hello)),
                Some(Control::Goodbye) => return Err(Reason::Closed),
                Some(_) => {}
            }
        }
    }

    pub(super) fn welcome(
        &mut self,
        hello: Hello,
        config: &Config,
        journal: &mut Journal,
        now: Instant,
    ) {
        self.channel.queue(&Control::Preamble);
        self.channel.queue(&Control::Welcome { silence_timeout: config.silence_timeout });
        let liveness = Liveness::new(config.silence_timeout, hello.silence_timeout, now);
        let native = Some(NativeClient { client: hello.client, attempt: hello.attempt, liveness });
        let id = journal.up(self.channel.address, Some(hello.handshake));
        self.stage = Stage::Up { id, native };
    }

    /// Writes what is due, and judges the peer's silence.
    pub(super) fn run_timers(&mut self, now: Instant) -> Result<(), Reason> {
        let flushed = flush(&mut self.channel);
        match &mut self.stage {
            Stage::Handshaking { deadline } if now >= *deadline => Err(Reason::HandshakeTimeout),
            Stage::Up { native: Some(NativeClient { liveness, .. }), .. } => {
                // Bytes that we choose not to read are a sign of life too.
                if self.channel.is_readable() {
                    liveness.on_input(now);
                }
                if liveness.take_heartbeat(now) && flushed == Flush::Complete {
                    self.channel.queue(&Control::Receipt(self.reader.messages));
                    flush(&mut self.channel);
                }
                if liveness.is_silent(now) { Err(Reason::Silent) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Records the end, and tells the client why if the protocol has a way.
    pub(super) fn end(
        &mut self,
        reason: Reason,
        config: &Config,
        journal: &mut Journal,
        now: Instant,
    ) {
        let first = match self.stage {
            Stage::Handshaking { .. } => Control::Preamble,
            Stage::Up { .. } => Control::Receipt(self.reader.messages),
            Stage::Ended { .. } => return,
        };
        if self.protocol == Protocol::Native && !self.channel.is_handshaking() {
            self.channel.queue(&first);
            self.channel.queue(&Control::Farewell(Box::new(reason.clone())));
        }
        match self.stage {
            Stage::Up { id, .. } => journal.down(id, reason),
            _ => journal.refused(self.channel.address, reason),
        }
        self.stage = Stage::Ended { deadline: now + config.handshake_timeout };
    }

    /// Writes the farewell of a connection that has ended. It is ready when the socket can be closed.
    pub(super) fn poll_farewell(&mut self, now: Instant) -> Poll<()> {
        let Stage::Ended { deadline } = self.stage else { return Poll::Pending };
        let is_waiting = self.channel.flush() == Ok(Flush::Blocked) && now < deadline;
        if is_waiting { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// A failed write does not end the connection, since the socket may still hold the client's last messages.
/// The read that follows them does.
fn flush(channel: &mut Channel) -> Flush {
    channel.flush().inspect_err(|_| channel.read_to_end()).unwrap_or(Flush::Blocked)
}
