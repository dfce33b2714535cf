//! One connection of a client, from its hello to its end.

use std::mem;
use std::time::{Duration, Instant};

use super::send_buffer::SendBuffer;
use crate::journal::Journal;
use crate::medium::{Medium, Obstacle};
use crate::shm::ClientEnd;
use crate::tcp::channel::{Channel, Flush};
use crate::tcp::liveness::Liveness;
use crate::tcp::negotiation::{Attachment, Negotiator, Progress, UNEXPECTED_VERDICT};
use crate::tcp::reactor::Watch;
use crate::wait::Deadline;
use crate::wire::native::{Control, Hello};
use crate::wire::{DecodeError, Decoder, Direction, Frame};
use crate::{PeerId, PeerStats, Protocol, Reason};

/// A server has little to say, so a step reads no more than this.
const READ_BYTES: usize = 4096;
const READS_PER_STEP: usize = 16;

/// A client's connection to its server.
///
/// It queues the hello when it is made, and is *up* once the server's welcome has been read. Each step of the
/// client calls [`read`](Self::read), [`write`](Self::write) and, while nothing waits to be written,
/// [`heartbeat`](Self::heartbeat) and perhaps [`send_goodbye`](Self::send_goodbye). An error from any of them,
/// [`Reason::Closed`] included, is final, and goes to [`end`](Self::end).
///
/// No message is written before it is up or after the goodbye, and `confirmed <= written` always holds. If the
/// handshake agreed on shared memory, messages go to its `ring`, which keeps those counts in place of this.
pub(super) struct Outbound {
    pub(super) channel: Channel,
    protocol: Protocol,
    decoder: Decoder,
    silence_timeout: Duration,
    began: Instant,
    handshake_deadline: Instant,
    /// Set once it is up.
    peer: Option<PeerId>,
    /// Set once it is up, if the protocol has heartbeats.
    liveness: Option<Liveness>,
    written: u64,
    confirmed: u64,
    sent_goodbye: bool,
    /// The id in its hello.
    client: u64,
    /// Used up by the welcome.
    negotiation: Progress,
    medium: Medium,
    pub(super) ring: Option<ClientEnd>,
    _watch: Option<Watch>,
}

impl Outbound {
    pub(super) fn new(
        mut channel: Channel,
        hello: &Hello,
        negotiator: &Negotiator,
        now: Instant,
    ) -> Self {
        let (config, (offer, negotiation)) = (negotiator.config(), negotiator.offer(&channel));
        if config.protocol == Protocol::Native {
            channel.queue(&Control::Preamble);
            channel.queue(&Control::Hello(Box::new(Hello { offer, ..hello.clone() })));
        }
        Self {
            channel,
            protocol: config.protocol,
            decoder: Decoder::new(config.protocol, Direction::ToClient).with_max_message_bytes(0),
            silence_timeout: config.silence_timeout,
            began: now,
            handshake_deadline: now + config.handshake_timeout,
            peer: None,
            liveness: None,
            written: 0,
            confirmed: 0,
            sent_goodbye: false,
            client: hello.client,
            negotiation,
            medium: Medium::Unspecified,
            ring: None,
            _watch: None,
        }
    }

    pub(super) fn stats(&self) -> Option<PeerStats> {
        let messages = self.ring.as_ref().map_or(self.written, ClientEnd::taken);
        self.peer.map(|peer| PeerStats {
            peer,
            address: self.channel.address,
            messages,
            medium: self.medium,
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.peer.is_some()
    }

    pub(super) fn due(&self) -> Deadline {
        match &self.liveness {
            _ if self.channel.is_readable() => Deadline::Now,
            _ if !self.is_up() => Deadline::At(self.handshake_deadline),
            Some(liveness) => Deadline::At(liveness.due()),
            None => Deadline::Never,
        }
    }

    /// Takes in what the server has sent, and then judges its silence.
    pub(super) fn read(
        &mut self,
        negotiator: &Negotiator,
        journal: &mut Journal,
        now: Instant,
    ) -> Result<(), Reason> {
        if let Some(ring) = &mut self.ring {
            ring.update(&mut journal.stats)?;
        }
        for _ in 0..READS_PER_STEP {
            if !self.channel.is_readable() {
                break;
            }
            let mut buffer = [0; READ_BYTES];
            let len = match self.channel.read(&mut buffer) {
                // This is how a Storm server answers the end of our stream.
                Err(Reason::Disconnected) if self.sent_goodbye && self.liveness.is_none() => {
                    return Err(Reason::Closed);
                }
                outcome => outcome?,
            };
            if let (Some(liveness), 1..) = (&mut self.liveness, len) {
                liveness.on_input(now);
            }
            self.decoder.feed(&buffer[..len]);
            self.take_frames(negotiator, journal, now)?;
        }
        if !self.is_up() && self.protocol == Protocol::Storm && !self.channel.is_handshaking() {
            self.come_up(negotiator, journal)?;
        }
        match &self.liveness {
            None if !self.is_up() && now >= self.handshake_deadline => {
                Err(Reason::HandshakeTimeout)
            }
            Some(liveness) if liveness.is_silent(now) => Err(Reason::Silent),
            _ => Ok(()),
        }
    }

    fn take_frames(
        &mut self,
        negotiator: &Negotiator,
        journal: &mut Journal,
        now: Instant,
    ) -> Result<(), Reason> {
        use crate::wire::storm::Control::{BackPressure, LoadReport};

        while let Some(frame) = self.decoder.next_frame()? {
            match frame {
                Frame::Native(Control::Welcome { silence_timeout }) => {
                    self.come_up(negotiator, journal)?;
                    self.liveness = Some(Liveness::new(self.silence_timeout, silence_timeout, now));
                }
                Frame::Native(Control::SharedMemory(verdict)) => {
                    self.on_verdict(verdict, negotiator)?
                }
                // Over shared memory a receipt is only a heartbeat.
                Frame::Native(Control::Receipt(_)) if self.ring.is_some() => {}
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

    /// Takes in the server's verdict on shared memory, and answers a yes with our own.
    fn on_verdict(
        &mut self,
        verdict: Result<(), Obstacle>,
        negotiator: &Negotiator,
    ) -> Result<(), Reason> {
        let outcome = match (self.take_negotiation(), verdict) {
            (Progress::Asked { rendezvous, layout }, Ok(())) => {
                let outcome = negotiator.accept(rendezvous, self.client, layout);
                self.channel
                    .queue(&Control::SharedMemory(outcome.as_ref().map(drop).map_err(|&it| it)));
                self.channel.flush()?;
                outcome
            }
            (Progress::Asked { .. }, Err(obstacle))
            | (Progress::Settled(Err(obstacle)), Err(_)) => Err(obstacle),
            (Progress::Settled(_), _) => return Err(UNEXPECTED_VERDICT.into()),
        };
        if let Err(obstacle) = outcome {
            negotiator.allow_tcp(obstacle, None)?;
        }
        self.negotiation = Progress::Settled(outcome);
        Ok(())
    }

    fn come_up(&mut self, negotiator: &Negotiator, journal: &mut Journal) -> Result<(), Reason> {
        let outcome = match self.take_negotiation() {
            Progress::Settled(outcome) => outcome,
            // An older release welcomes us without a word on our offer.
            Progress::Asked { .. } => Err(Obstacle::PeerOff),
        };
        self.medium = match outcome {
            Ok(Attachment { segment, watch }) => {
                self.ring = Some(ClientEnd::new(segment, negotiator.config().max_message_bytes));
                self._watch = Some(watch);
                Medium::SharedMemory
            }
            Err(obstacle) => {
                negotiator.allow_tcp(obstacle, None).map(|()| Medium::Tcp(obstacle))?
            }
        };
        self.peer = Some(journal.up(self.channel.address, None, self.medium));
        Ok(())
    }

    fn take_negotiation(&mut self) -> Progress {
        mem::replace(&mut self.negotiation, Progress::Settled(Err(Obstacle::Off)))
    }

    /// Writes as much as the socket or the ring takes.
    pub(super) fn write(
        &mut self,
        buffer: &mut SendBuffer,
        journal: &mut Journal,
    ) -> Result<Flush, Reason> {
        // Control frames have to go first only where they share the stream with messages.
        if self.channel.flush()? == Flush::Blocked && self.ring.is_none() || !self.is_up() {
            return Ok(Flush::Blocked);
        }
        let mut written = 0;
        if let Some(ring) = &mut self.ring {
            let outcome = buffer.write(&mut written, |slices| ring.write(slices));
            ring.count_written(written);
            outcome?;
        } else {
            let outcome = buffer.write(&mut written, |slices| self.channel.write(slices));
            self.written += written;
            journal.stats.written += written;
            outcome?;
        }
        let flush = self.channel.flush()?;
        Ok(if buffer.is_empty() { flush } else { Flush::Blocked })
    }

    /// Sends a heartbeat if one is due. Behind a blocked write it would be of no use.
    pub(super) fn heartbeat(&mut self, last_write: Flush, now: Instant) -> Result<(), Reason> {
        let due = self.liveness.as_mut().is_some_and(|liveness| liveness.take_heartbeat(now));
        if due && last_write == Flush::Complete && !self.sent_goodbye {
            self.channel.queue(&Control::Heartbeat);
            self.channel.flush()?;
        }
        Ok(())
    }

    /// Ends an idle stream. The connection lives on only to hear of messages that are still in doubt.
    pub(super) fn send_goodbye(&mut self) -> Result<(), Reason> {
        if !self.sent_goodbye {
            self.sent_goodbye = match self.protocol {
                Protocol::Native => {
                    self.channel.queue(&Control::Goodbye);
                    self.channel.flush().map(|_| true)?
                }
                Protocol::Storm => self.channel.finish()? == Flush::Complete,
            };
        }
        if self.is_all_confirmed() { Err(Reason::Closed) } else { Ok(()) }
    }

    /// Records the end, and returns how long it was up.
    pub(super) fn end(self, reason: Reason, journal: &mut Journal, now: Instant) -> Duration {
        let Some(peer) = self.peer else {
            journal.refused(self.channel.address, reason);
            return Duration::ZERO;
        };
        if let Some(ring) = self.ring {
            ring.seal(&mut journal.stats);
        } else if self.protocol == Protocol::Native || reason != Reason::Closed {
            // A Storm server confirms nothing, but closes only after it has read to our end.
            journal.stats.fate_unknown += self.written - self.confirmed;
        }
        journal.stats.storm_back_pressure = None;
        journal.down(peer, reason);
        now.saturating_duration_since(self.began)
    }

    fn is_all_confirmed(&self) -> bool {
        self.ring.as_ref().map_or(self.confirmed == self.written, |ring| ring.queued() == 0)
    }

    /// Why it ends, if its client stops waiting for it now.
    pub(super) fn close_reason(&self) -> Reason {
        if self.is_all_confirmed() { Reason::Closed } else { Reason::CloseTimeout }
    }
}
