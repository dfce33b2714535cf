//! One connection of a server, from its accept to its farewell.

use std::task::Poll;
use std::time::{Duration, Instant};

use super::Delivery;
use super::reader::Reader;
use super::ring::InboundRing;
use crate::inbox::{Inbox, Reading};
use crate::journal::Journal;
use crate::medium::{Medium, Obstacle};
use crate::tcp::channel::{Channel, Flush};
use crate::tcp::liveness::Liveness;
use crate::tcp::negotiation::{Attachment, Negotiator, UNEXPECTED_VERDICT};
use crate::wait::Deadline;
use crate::wire::native::{Control, Hello};
use crate::{Config, PeerId, PeerStats, Protocol, Reason};

/// A receipt follows a message within this time, which bounds what a crash leaves in doubt.
const RECEIPT_DELAY: Duration = Duration::from_millis(10);

/// A server's connection from one client.
///
/// It goes through the [`Stage`]s in order, and may skip some. In each turn the server calls [`read`](Self::read) and
/// [`deliver`](Self::deliver) if it [`can_read`](Self::can_read), and passes the frames of the handshake to
/// [`negotiate`](Self::negotiate) or [`take_verdict`](Self::take_verdict), and then to [`welcome`](Self::welcome). It
/// goes on with [`read_ring`](Self::read_ring) and [`run_timers`](Self::run_timers). An error from any of them goes to
/// [`end`](Self::end). After that only [`poll_farewell`](Self::poll_farewell) is called, until it is ready.
///
/// Messages are delivered only while it is up, so they lie between its `Up` and `Down` events.
pub(super) struct Inbound {
    pub(super) channel: Channel,
    protocol: Protocol,
    reader: Reader,
    stage: Stage,
    pub(super) reading: Reading,
    /// Present while it is up over shared memory.
    pub(super) ring: Option<InboundRing>,
}

enum Stage {
    Handshaking {
        deadline: Instant,
    },
    /// The client is admitted. If it was `granted` a segment, its verdict on that is still to come.
    Negotiating {
        deadline: Instant,
        granted: Option<Agreement>,
    },
    Up {
        id: PeerId,
        medium: Medium,
        native: Option<NativeClient>,
    },
    /// Its end is recorded, and its farewell is still being written.
    Ended {
        deadline: Instant,
    },
}

/// An admitted client's hello, and the shared memory that it gets or the reason why it gets none.
pub(super) struct Agreement {
    pub(super) hello: Box<Hello>,
    shared_memory: Result<Attachment, Obstacle>,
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
            ring: None,
        }
    }

    pub(super) fn stats(&self) -> Option<PeerStats> {
        let Stage::Up { id, medium, .. } = self.stage else { return None };
        Some(PeerStats {
            peer: id,
            address: self.channel.address,
            messages: self.messages(),
            medium,
        })
    }

    fn messages(&self) -> u64 {
        self.ring.as_ref().map_or(self.reader.messages, |ring| ring.end.messages())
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
                Stage::Handshaking { .. } | Stage::Negotiating { .. } => true,
                Stage::Up { .. } if self.ring.is_some() => {
                    self.ring.as_ref().is_some_and(InboundRing::is_open)
                }
                Stage::Up { .. } => self.accepts_messages(inbox),
                Stage::Ended { .. } => false,
            }
    }

    #[inline]
    pub(super) fn can_read_ring(&self, inbox: &Inbox) -> bool {
        self.ring.as_ref().is_some_and(InboundRing::has_input) && self.accepts_messages(inbox)
    }

    /// Whether its ring calls for the end of the connection, which only a step can make.
    #[inline]
    pub(super) fn has_ring_ended(&self) -> bool {
        self.ring.as_ref().is_some_and(|ring| ring.ending().is_some())
    }

    pub(super) fn due(&self, inbox: &Inbox) -> Deadline {
        match &self.stage {
            Stage::Ended { deadline } => Deadline::At(*deadline),
            _ if self.can_read(inbox) || self.channel.owes_ack() => Deadline::Now,
            _ if self.can_read_ring(inbox) || self.has_ring_ended() => Deadline::Now,
            Stage::Handshaking { deadline } | Stage::Negotiating { deadline, .. } => {
                Deadline::At(*deadline)
            }
            Stage::Up { native: Some(native), .. } => Deadline::At(native.liveness.due()),
            Stage::Up { native: None, .. } => Deadline::Never,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up { .. })
    }

    /// Reads once, and returns the number of bytes.
    pub(super) fn read(
        &mut self,
        config: &Config,
        delivery: &mut Delivery,
        now: Instant,
    ) -> Result<usize, Reason> {
        let outcome = self.reader.stream.fill(&mut delivery.pool, |space| self.channel.read(space));
        let is_storm = self.protocol == Protocol::Storm;
        match &mut self.stage {
            Stage::Handshaking { .. } if is_storm && !self.channel.is_handshaking() => {
                let medium = Medium::Tcp(
                    config.check_shared_memory().err().unwrap_or(Obstacle::StormProtocol),
                );
                let id = delivery.journal.up(self.channel.address, None, medium);
                self.stage = Stage::Up { id, medium, native: None };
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

    /// Delivers what has been read. It stops at a frame of the handshake, and returns that.
    pub(super) fn deliver(
        &mut self,
        delivery: &mut Delivery,
        now: Instant,
    ) -> Result<Option<Control>, Reason> {
        let id = self.stats().filter(|_| self.ring.is_none()).map(|stats| stats.peer);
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
                frame @ Some(Control::Hello(_) | Control::SharedMemory(_)) => return Ok(frame),
                Some(Control::Goodbye) => return Err(Reason::Closed),
                Some(_) => {}
            }
        }
    }

    /// Answers an admitted client's offer of shared memory. `None` if the client's own verdict has to follow.
    pub(super) fn negotiate(
        &mut self,
        hello: Box<Hello>,
        negotiator: &Negotiator,
        now: Instant,
    ) -> Option<Agreement> {
        let shared_memory = negotiator.grant(&hello, &self.channel);
        let verdict = shared_memory.as_ref().map(drop).map_err(|&obstacle| obstacle);
        self.channel.queue(&Control::Preamble);
        // A client that made no offer may be an older release, which would not know the frame.
        if hello.offer.is_some() {
            self.channel.queue(&Control::SharedMemory(verdict));
        }
        let mut agreement = Some(Agreement { hello, shared_memory });
        let granted = agreement.take_if(|_| verdict.is_ok());
        self.stage =
            Stage::Negotiating { deadline: now + negotiator.config().handshake_timeout, granted };
        agreement
    }

    /// Takes in the client's verdict on the segment that it was sent.
    pub(super) fn take_verdict(
        &mut self,
        verdict: Result<(), Obstacle>,
    ) -> Result<Agreement, Reason> {
        let Stage::Negotiating { granted, .. } = &mut self.stage else {
            return Err(UNEXPECTED_VERDICT.into());
        };
        let Agreement { hello, shared_memory } = granted.take().ok_or(UNEXPECTED_VERDICT)?;
        Ok(Agreement { hello, shared_memory: verdict.and(shared_memory) })
    }

    pub(super) fn welcome(
        &mut self,
        Agreement { hello, shared_memory }: Agreement,
        negotiator: &Negotiator,
        journal: &mut Journal,
        now: Instant,
    ) -> Result<(), Reason> {
        let config = negotiator.config();
        let medium = match shared_memory {
            Ok(attachment) => {
                self.ring = Some(InboundRing::new(attachment, config.max_message_bytes));
                Medium::SharedMemory
            }
            Err(obstacle) => {
                negotiator.allow_tcp(obstacle, hello.offer).map(|()| Medium::Tcp(obstacle))?
            }
        };
        self.channel.queue(&Control::Welcome { silence_timeout: config.silence_timeout });
        let liveness = Liveness::new(config.silence_timeout, hello.silence_timeout, now);
        let native = Some(NativeClient { client: hello.client, attempt: hello.attempt, liveness });
        let id = journal.up(self.channel.address, Some(hello.handshake), medium);
        self.stage = Stage::Up { id, medium, native };
        Ok(())
    }

    /// Delivers at most one block from its ring.
    #[inline]
    pub(super) fn read_ring(&mut self, delivery: &mut Delivery) {
        if let (Some(ring), Stage::Up { id, .. }) = (&mut self.ring, &self.stage) {
            ring.receive(*id, delivery);
        }
    }

    /// Asks the client for a wake-up, and says until when the server may sleep.
    pub(super) fn announce_sleep(&mut self, inbox: &Inbox) -> Deadline {
        // Input that has to wait for the user needs no wake-up. The connection is due once it can be read.
        let ring = self.ring.as_mut().filter(|ring| !ring.has_input());
        let until = ring.map_or(Deadline::Never, |ring| ring.end.announce_sleep());
        if self.can_read_ring(inbox) { Deadline::Now } else { until }
    }

    /// Writes what is due, and judges the peer's silence.
    pub(super) fn run_timers(&mut self, now: Instant) -> Result<(), Reason> {
        let (flushed, messages) = (flush(&mut self.channel), self.messages());
        match &mut self.stage {
            Stage::Handshaking { deadline } | Stage::Negotiating { deadline, .. }
                if now >= *deadline =>
            {
                Err(Reason::HandshakeTimeout)
            }
            Stage::Up { native: Some(NativeClient { liveness, .. }), .. } => {
                // Bytes that we choose not to read are a sign of life too.
                if self.ring.as_mut().is_some_and(|ring| ring.end.take_sign_of_life())
                    || self.channel.is_readable()
                {
                    liveness.on_input(now);
                }
                if liveness.take_heartbeat(now) && flushed == Flush::Complete {
                    self.channel.queue(&Control::Receipt(messages));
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
            Stage::Handshaking { .. } => Some(Control::Preamble),
            Stage::Negotiating { .. } => None,
            Stage::Up { .. } => Some(Control::Receipt(self.messages())),
            Stage::Ended { .. } => return,
        };
        if self.protocol == Protocol::Native && !self.channel.is_handshaking() {
            first.iter().for_each(|frame| self.channel.queue(frame));
            self.channel.queue(&Control::Farewell(Box::new(reason.clone())));
        }
        match self.stage {
            Stage::Up { id, .. } => journal.down(id, reason),
            _ => journal.refused(self.channel.address, reason),
        }
        self.ring = None;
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
