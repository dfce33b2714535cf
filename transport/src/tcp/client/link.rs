//! One connection of a client, from its hello to its end.

use std::time::{Duration, Instant};

use super::outbox::Outbox;
use crate::journal::Journal;
use crate::tcp::channel::Channel;
use crate::tcp::pulse::Pulse;
use crate::wait::Deadline;
use crate::wire::native::{Control, Hello};
use crate::wire::{DecodeError, Decoder, Direction, Frame};
use crate::{Config, PeerId, PeerStats, Protocol, Reason};

/// A server has little to say, so a step reads no more than this.
const READ_BYTES: usize = 4096;
const READS_PER_STEP: usize = 16;

pub(super) struct Link {
    pub(super) channel: Channel,
    protocol: Protocol,
    decoder: Decoder,
    silence_timeout: Duration,
    began: Instant,
    handshake_deadline: Instant,
    /// Set once it is up.
    peer: Option<PeerId>,
    /// Set once it is up, if the protocol has heartbeats.
    pulse: Option<Pulse>,
    written: u64,
    confirmed: u64,
    said_goodbye: bool,
}

impl Link {
    pub(super) fn new(mut channel: Channel, hello: &Hello, config: &Config, now: Instant) -> Self {
        if config.protocol == Protocol::Native {
            channel.queue(&Control::Preamble);
            channel.queue(&Control::Hello(Box::new(hello.clone())));
        }
        Self {
            channel,
            protocol: config.protocol,
            decoder: Decoder::new(config.protocol, Direction::ToClient).with_max_message_bytes(0),
            silence_timeout: config.silence_timeout,
            began: now,
            handshake_deadline: now + config.handshake_timeout,
            peer: None,
            pulse: None,
            written: 0,
            confirmed: 0,
            said_goodbye: false,
        }
    }

    pub(super) fn stats(&self) -> Option<PeerStats> {
        self.peer.map(|peer| PeerStats::new(peer, self.channel.address, self.written))
    }

    pub(super) fn is_up(&self) -> bool {
        self.peer.is_some()
    }

    pub(super) fn due(&self) -> Deadline {
        match &self.pulse {
            _ if self.channel.is_readable() => Deadline::Now,
            _ if !self.is_up() => Deadline::At(self.handshake_deadline),
            Some(pulse) => Deadline::At(pulse.due()),
            None => Deadline::Never,
        }
    }

    /// Takes in what the server has sent, and then judges its silence.
    pub(super) fn read(&mut self, journal: &mut Journal, now: Instant) -> Result<(), Reason> {
        for _ in 0..READS_PER_STEP {
            if !self.channel.is_readable() {
                break;
            }
            let mut buffer = [0; READ_BYTES];
            let len = match self.channel.read(&mut buffer) {
                // This is how a Storm server answers the end of our stream.
                Err(Reason::Disconnected) if self.said_goodbye && self.pulse.is_none() => {
                    return Err(Reason::Closed);
                }
                outcome => outcome?,
            };
            if let (Some(pulse), 1..) = (&mut self.pulse, len) {
                pulse.heard(now);
            }
            self.decoder.feed(&buffer[..len]);
            self.take_frames(journal, now)?;
        }
        if !self.is_up() && self.protocol == Protocol::Storm && !self.channel.is_handshaking() {
            self.peer = Some(journal.up(self.channel.address, None));
        }
        match &self.pulse {
            None if !self.is_up() && now >= self.handshake_deadline => {
                Err(Reason::HandshakeTimeout)
            }
            Some(pulse) if pulse.is_silent(now) => Err(Reason::Silent),
            _ => Ok(()),
        }
    }

    fn take_frames(&mut self, journal: &mut Journal, now: Instant) -> Result<(), Reason> {
        use crate::wire::storm::Control::{BackPressure, LoadReport};

        while let Some(frame) = self.decoder.next_frame()? {
            match frame {
                Frame::Native(Control::Welcome { silence_timeout }) => {
                    self.pulse = Some(Pulse::new(self.silence_timeout, silence_timeout, now));
                    self.peer = Some(journal.up(self.channel.address, None));
                }
                Frame::Native(Control::Receipt(count)) => {
                    if !(self.confirmed..=self.written).contains(&count) {
                        return Err(DecodeError::Malformed("a receipt with a wrong count").into());
                    }
                    journal.stats.confirmed += count - self.confirmed;
                    self.confirmed = count;
                }
                Frame::Native(Control::Farewell(reason)) => return Err(*reason),
                Frame::Storm(LoadReport(_)) => journal.stats.storm_reports += 1,
                Frame::Storm(BackPressure(report)) => {
                    journal.stats.storm_reports += 1;
                    journal.stats.storm_back_pressure = Some(report.to_vec());
                    journal.news = true;
                }
                Frame::Storm(control) if control.is_sasl() => return Err(Reason::SaslUnsupported),
                Frame::Message { .. } => return Err(DecodeError::WrongProtocol.into()),
                Frame::Native(_) | Frame::Storm(_) => {}
            }
        }
        Ok(())
    }

    /// Writes as much as the socket takes, and says whether that was everything.
    pub(super) fn write(
        &mut self,
        outbox: &mut Outbox,
        journal: &mut Journal,
    ) -> Result<bool, Reason> {
        if !self.channel.flush()? || !self.is_up() {
            return Ok(false);
        }
        let before = self.written;
        let outcome = outbox.write(&mut self.written, |slices| self.channel.write(slices));
        journal.stats.written += self.written - before;
        outcome?;
        Ok(self.channel.flush()? && outbox.is_empty())
    }

    /// Sends a heartbeat if one is due. Behind other bytes it would be of no use.
    pub(super) fn beat(&mut self, idle: bool, now: Instant) -> Result<(), Reason> {
        let due = self.pulse.as_mut().is_some_and(|pulse| pulse.take_beat(now));
        if due && idle && !self.said_goodbye {
            self.channel.queue(&Control::Heartbeat);
            self.channel.flush()?;
        }
        Ok(())
    }

    /// Ends an idle stream. The link lives on only to hear of messages that are still in doubt.
    pub(super) fn say_goodbye(&mut self) -> Result<(), Reason> {
        if !self.said_goodbye {
            self.said_goodbye = match self.protocol {
                Protocol::Native => {
                    self.channel.queue(&Control::Goodbye);
                    self.channel.flush().map(|_| true)?
                }
                Protocol::Storm => self.channel.finish()?,
            };
        }
        if self.confirmed == self.written { Err(Reason::Closed) } else { Ok(()) }
    }

    /// Records the end, and returns how long it was up.
    pub(super) fn end(self, reason: Reason, journal: &mut Journal, now: Instant) -> Duration {
        let Some(peer) = self.peer else {
            journal.refused(self.channel.address, reason);
            return Duration::ZERO;
        };
        // A Storm server confirms nothing, but closes only after it has read to our end.
        if self.protocol == Protocol::Native || reason != Reason::Closed {
            journal.stats.fate_unknown += self.written - self.confirmed;
        }
        journal.stats.storm_back_pressure = None;
        journal.down(peer, reason);
        now.saturating_duration_since(self.began)
    }

    /// Why it ends when its client will wait no longer.
    pub(super) fn abandoned(&self) -> Reason {
        if self.confirmed == self.written { Reason::Closed } else { Reason::CloseTimeout }
    }
}
