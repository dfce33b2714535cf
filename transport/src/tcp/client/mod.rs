//! The sending end: a buffer that outlives any number of connections.

mod backoff;
mod dialer;
mod link;
mod outbox;
mod sender;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::event::Event;

use self::dialer::Dialer;
use self::link::Link;
use self::outbox::Outbox;
pub(super) use self::sender::Sender;
use super::endpoint::Endpoint;
use super::reactor::Io;
use crate::journal::Journal;
use crate::wait::Deadline;
use crate::wire::native::Hello;
use crate::{Config, Error, Handshake, Reason, Stats};

pub(super) struct Client {
    config: Arc<Config>,
    hello: Hello,
    dialer: Dialer,
    link: Option<Link>,
    outbox: Outbox,
    journal: Journal,
    phase: Phase,
    /// The outbox has messages that wait for a step, and not for a socket.
    wants_step: bool,
    /// A sender writes by itself when the outbox has grown to this size.
    write_at_bytes: usize,
    last_write: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Closing,
    Closed,
}

/// How much a sender in a burst gathers for one write.
const WRITE_BYTES: usize = crate::slab::BLOCK_BYTES - 1024;

impl Client {
    pub(super) fn new(
        io: Io,
        config: Arc<Config>,
        handshake: Handshake,
        host: &str,
        port: u16,
    ) -> Result<Self, Error> {
        // The standard hasher's keys come from the system, so ids differ between processes too.
        let id = RandomState::new().hash_one(SystemTime::now());
        let hello = Hello::new(id, 0, config.silence_timeout, handshake);
        if !hello.fits() {
            return Err(Error::Config { setting: "the handshake", rule: "at most 4 MiB" });
        }
        Ok(Self {
            hello,
            dialer: Dialer::new(io, config.clone(), host, port, id),
            link: None,
            outbox: Outbox::new(config.protocol, config.send_buffer_bytes),
            journal: Journal::default(),
            phase: Phase::Open,
            wants_step: false,
            write_at_bytes: WRITE_BYTES,
            last_write: Instant::now(),
            config,
        })
    }

    fn stats(&self) -> Stats {
        Stats {
            queued: self.outbox.messages(),
            buffered_bytes: self.outbox.bytes(),
            peers: self.link.iter().filter_map(Link::stats).collect(),
            ..self.journal.stats.clone()
        }
    }

    /// Writes as much as the socket takes, and says whether nothing is left.
    fn write(&mut self) -> bool {
        let outcome =
            self.link.as_mut().map(|link| link.write(&mut self.outbox, &mut self.journal));
        self.last_write = Instant::now();
        self.wants_step = false;
        self.write_at_bytes = self.outbox.bytes() + WRITE_BYTES;
        match outcome {
            Some(Ok(done)) if self.link.as_ref().is_some_and(Link::is_up) => return done,
            Some(Err(reason)) => self.write_failed(reason, self.last_write),
            _ => {}
        }
        self.outbox.is_empty()
    }

    /// The server may have left a receipt and a better reason before it went.
    fn write_failed(&mut self, reason: Reason, now: Instant) {
        let Some(link) = &mut self.link else { return };
        link.channel.expect_end();
        let reason = match link.read(&mut self.journal, now) {
            Ok(()) | Err(Reason::Disconnected | Reason::Io(_)) => reason,
            Err(told) => told,
        };
        self.disconnect(reason, now);
    }

    fn disconnect(&mut self, reason: Reason, now: Instant) {
        if let Some(link) = self.link.take() {
            let was_up_for = link.end(reason, &mut self.journal, now);
            self.journal.stats.dropped.interrupted += u64::from(self.outbox.restart());
            self.dialer.retry(was_up_for, now);
        }
    }

    fn dial(&mut self, now: Instant) {
        match self.dialer.step(now) {
            Ok(None) => {}
            Ok(Some(channel)) => {
                self.hello.attempt += 1;
                self.link = Some(Link::new(channel, &self.hello, &self.config, now));
            }
            Err(reason) => {
                self.journal.unreachable(reason);
                self.dialer.retry(Duration::ZERO, now);
            }
        }
    }

    fn converse(&mut self, now: Instant) -> Result<(), Reason> {
        if let Some(link) = &mut self.link {
            link.read(&mut self.journal, now)?;
        }
        let before = self.outbox.bytes();
        let idle = self.write();
        self.journal.news |= self.outbox.bytes() < before;
        match &mut self.link {
            Some(link) if link.is_up() => {
                link.beat(idle, now)?;
                if idle && self.phase == Phase::Closing { link.say_goodbye() } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}

impl Endpoint for Client {
    fn ready(&mut self, _socket: usize, event: &Event) {
        if let Some(link) = &mut self.link {
            link.channel.ready(event);
        }
    }

    fn step(&mut self, now: Instant) {
        if self.phase == Phase::Closed {
            return;
        }
        if self.link.is_none() {
            self.dial(now);
        }
        if let Err(reason) = self.converse(now) {
            self.disconnect(reason, now);
        }
        let is_up = self.link.as_ref().is_some_and(Link::is_up);
        if self.phase == Phase::Closing && !is_up && self.outbox.is_empty() {
            self.shut(now);
        }
    }

    fn due(&self) -> Deadline {
        match &self.link {
            _ if self.phase == Phase::Closed => Deadline::Never,
            _ if self.wants_step => Deadline::Now,
            Some(link) => link.due(),
            None => self.dialer.due(),
        }
    }

    fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.journal.news)
    }

    fn wind_down(&mut self, now: Instant) -> bool {
        if self.phase == Phase::Open {
            self.phase = Phase::Closing;
            self.step(now);
        }
        self.phase == Phase::Closed
    }

    fn shut(&mut self, now: Instant) {
        self.phase = Phase::Closed;
        // A handshake that we abandon is nobody's failure.
        self.link.take_if(|link| !link.is_up());
        if let Some(reason) = self.link.as_ref().map(Link::abandoned) {
            self.disconnect(reason, now);
        }
        self.dialer.retry(Duration::ZERO, now);
    }
}
