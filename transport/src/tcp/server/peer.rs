//! One connection of a server, from its accept to its farewell.

use std::time::{Duration, Instant};

use super::Intake;
use super::reader::Reader;
use crate::journal::Journal;
use crate::tcp::channel::Channel;
use crate::tcp::pulse::Pulse;
use crate::wait::Deadline;
use crate::wire::native::{Control, Hello};
use crate::{Config, PeerId, PeerStats, Protocol, Reason};

/// A receipt follows a message within this time, which bounds what a crash leaves in doubt.
const RECEIPT_DELAY: Duration = Duration::from_millis(10);

pub(super) struct Peer {
    pub(super) channel: Channel,
    protocol: Protocol,
    reader: Reader,
    stage: Stage,
}

enum Stage {
    Greeting {
        deadline: Instant,
    },
    Up {
        id: PeerId,
        session: Option<Session>,
    },
    /// Its end is recorded, and its farewell is still being written.
    Leaving {
        deadline: Instant,
    },
}

/// What only the native protocol has.
struct Session {
    client: u64,
    attempt: u64,
    pulse: Pulse,
}

impl Peer {
    pub(super) fn new(channel: Channel, config: &Config, now: Instant) -> Self {
        let stage = Stage::Greeting { deadline: now + config.handshake_timeout };
        Self { channel, protocol: config.protocol, reader: Reader::new(config), stage }
    }

    pub(super) fn stats(&self) -> Option<PeerStats> {
        let Stage::Up { id, .. } = self.stage else { return None };
        Some(PeerStats::new(id, self.channel.address, self.reader.messages))
    }

    /// Which of `client`'s connections this is, if it is one and is up.
    pub(super) fn attempt_of(&self, client: u64) -> Option<u64> {
        match &self.stage {
            Stage::Up { session: Some(session), .. } if session.client == client => {
                Some(session.attempt)
            }
            _ => None,
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.stage, Stage::Leaving { .. })
    }

    /// A full inbox holds up messages, but not handshakes.
    pub(super) fn can_read(&self, inbox_is_full: bool) -> bool {
        self.channel.is_readable()
            && match self.stage {
                Stage::Greeting { .. } => true,
                Stage::Up { .. } => !inbox_is_full,
                Stage::Leaving { .. } => false,
            }
    }

    pub(super) fn due(&self, inbox_is_full: bool) -> Deadline {
        match &self.stage {
            Stage::Leaving { deadline } => Deadline::At(*deadline),
            _ if self.can_read(inbox_is_full) || self.channel.needs_rest() => Deadline::Now,
            Stage::Greeting { deadline } => Deadline::At(*deadline),
            Stage::Up { session: Some(session), .. } => Deadline::At(session.pulse.due()),
            Stage::Up { session: None, .. } => Deadline::Never,
        }
    }

    /// Makes its next turn a read, unless that turn is owed to a rest.
    pub(super) fn expect_input(&mut self) -> bool {
        let is_up = matches!(self.stage, Stage::Up { .. });
        if is_up && !self.channel.needs_rest() {
            self.channel.expect_input();
        }
        is_up
    }

    /// Reads once, and says whether anything came.
    pub(super) fn read(&mut self, intake: &mut Intake, now: Instant) -> Result<bool, Reason> {
        let outcome = self.reader.fill(&mut intake.pool, |space| self.channel.read(space));
        let is_storm = self.protocol == Protocol::Storm;
        match &mut self.stage {
            Stage::Greeting { .. } if is_storm && !self.channel.is_handshaking() => {
                let id = intake.journal.up(self.channel.address, None);
                self.stage = Stage::Up { id, session: None };
            }
            Stage::Up { session: Some(session), .. } if matches!(outcome, Ok(1..)) => {
                session.pulse.heard(now);
            }
            _ => {}
        }
        match outcome {
            // Storm's clients have no other way to say goodbye.
            Err(Reason::Disconnected) if is_storm && self.reader.is_between_frames() => {
                Err(Reason::Closed)
            }
            outcome => outcome.map(|len| len > 0),
        }
    }

    /// Delivers what has been read. It stops at a hello, which is for the server to judge.
    pub(super) fn deliver(
        &mut self,
        intake: &mut Intake,
        now: Instant,
    ) -> Result<Option<Box<Hello>>, Reason> {
        // The parser lets no message through before the hello.
        let id = self.stats().map_or(PeerId(0), |stats| stats.peer);
        loop {
            let (messages, bytes) = (self.reader.messages, self.reader.payload_bytes);
            let outcome = self.reader.deliver(id, &mut intake.inbox, &mut intake.pool);
            if self.reader.messages > messages {
                intake.journal.stats.received += self.reader.messages - messages;
                intake.journal.stats.received_bytes += self.reader.payload_bytes - bytes;
                intake.journal.news = true;
                if let Stage::Up { session: Some(session), .. } = &mut self.stage {
                    session.pulse.beat_by(now + RECEIPT_DELAY);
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
        let pulse = Pulse::new(config.silence_timeout, hello.silence_timeout, now);
        let session = Some(Session { client: hello.client, attempt: hello.attempt, pulse });
        let id = journal.up(self.channel.address, Some(hello.handshake));
        self.stage = Stage::Up { id, session };
    }

    /// Writes what is due, and judges the peer's silence.
    pub(super) fn keep_time(&mut self, now: Instant) -> Result<(), Reason> {
        let flushed = flush(&mut self.channel);
        match &mut self.stage {
            Stage::Greeting { deadline } if now >= *deadline => Err(Reason::HandshakeTimeout),
            Stage::Up { session: Some(Session { pulse, .. }), .. } => {
                // Bytes that we choose not to read are a sign of life too.
                if self.channel.is_readable() {
                    pulse.heard(now);
                }
                if pulse.take_beat(now) && flushed {
                    self.channel.queue(&Control::Receipt(self.reader.messages));
                    flush(&mut self.channel);
                }
                if pulse.is_silent(now) { Err(Reason::Silent) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Records the end, and tells the client why if the protocol has a way.
    pub(super) fn leave(
        &mut self,
        reason: Reason,
        config: &Config,
        journal: &mut Journal,
        now: Instant,
    ) {
        let lead_in = match self.stage {
            Stage::Greeting { .. } => Control::Preamble,
            Stage::Up { .. } => Control::Receipt(self.reader.messages),
            Stage::Leaving { .. } => return,
        };
        if self.protocol == Protocol::Native && !self.channel.is_handshaking() {
            self.channel.queue(&lead_in);
            self.channel.queue(&Control::Farewell(Box::new(reason.clone())));
        }
        match self.stage {
            Stage::Up { id, .. } => journal.down(id, reason),
            _ => journal.refused(self.channel.address, reason),
        }
        self.stage = Stage::Leaving { deadline: now + config.handshake_timeout };
    }

    /// Writes the farewell, and says whether there is no more to wait for.
    pub(super) fn has_left(&mut self, now: Instant) -> bool {
        let Stage::Leaving { deadline } = self.stage else { return false };
        self.channel.flush() != Ok(false) || now >= deadline
    }
}

/// A client that has gone may have left messages behind, so it is for reading to find the end.
fn flush(channel: &mut Channel) -> bool {
    channel.flush().inspect_err(|_| channel.expect_end()).unwrap_or(false)
}
