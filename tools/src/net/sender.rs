//! Sends messages to one address, and accounts for each of them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use microburst::transport::{
    Driver, Event, Handshake, IConnection, IContext, Protocol, Reason, SendError, TcpContext,
};
use serde::Serialize;

use super::back_pressure::congested_tasks;
use super::{Address, Patience, Wait, Wire};
use crate::console::say;
use crate::signal::{self, Interrupted, POLL_INTERVAL};
use crate::units::counted;

const MAX_LINKS: usize = 64;
/// Messages between looks at the connections, if the sender never has to wait.
const TEND_INTERVAL: u64 = 1024;

/// Does its I/O on the caller's thread, so a flushed message has left when the call returns.
pub(crate) struct Sender {
    context: TcpContext,
    address: Address,
    patience: Patience,
    wire: Wire,
    /// One for each handshake that is to be presented.
    links: Vec<Link>,
    accepted: u64,
}

struct Link {
    handshake: Handshake,
    connection: Box<dyn IConnection>,
    /// Why it is not up.
    down: Option<String>,
    wait: Option<Wait>,
    /// The tasks for which a Storm server has asked us to hold back.
    congested: BTreeSet<u32>,
}

/// A peer has turned us away, and would again.
#[derive(Debug, thiserror::Error)]
#[error("{address} refuses the connection: {reason}")]
pub(crate) struct Refused {
    address: Address,
    pub(crate) reason: Reason,
}

/// What became of the messages that were to be sent.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Delivery {
    pub(crate) sent: u64,
    pub(crate) unsent: u64,
    /// Written to a connection that broke before the peer confirmed them.
    pub(crate) unconfirmed: u64,
}

impl Sender {
    pub(crate) fn new(address: &Address, wire: &Wire, patience: Patience) -> Result<Self> {
        let mut config = wire.config()?;
        config.driver = Driver::Caller;
        config.max_backoff = Duration::from_millis(100);
        let (context, address) = (TcpContext::new(config)?, address.clone());
        Ok(Self { context, address, patience, wire: wire.clone(), links: Vec::new(), accepted: 0 })
    }

    /// The number of the link that presents `handshake`. A new one is waited for until it is up.
    pub(crate) fn link(&mut self, handshake: Handshake) -> Result<usize> {
        if let Some(link) = self.links.iter().position(|link| link.handshake == handshake) {
            return Ok(link);
        }
        let link = self.links.len();
        ensure!(link < MAX_LINKS, "more than {MAX_LINKS} different handshakes to present");
        let connection = self.context.connect(&handshake, &self.address.host, self.address.port)?;
        let (down, congested) = (Some("no answer".into()), BTreeSet::new());
        self.links.push(Link { handshake, connection, down, wait: None, congested });
        while self.links[link].down.is_some() {
            if let Err(error) = self.wait_on(link) {
                // It holds no message, and the caller may go on with another handshake.
                self.links
                    .drain(link..)
                    .for_each(|mut it| drop(it.connection.close(Duration::ZERO)));
                return Err(error);
            }
        }
        Ok(link)
    }

    /// Waits for room if need be. A [`SendError`] refuses this message alone.
    #[inline]
    pub(crate) fn send(&mut self, link: usize, task: u32, payload: &[u8]) -> Result<()> {
        if self.accepted.is_multiple_of(TEND_INTERVAL) {
            self.tend()?;
        }
        // A Storm server reads on whatever its queues hold, so TCP never slows us down.
        while self.links[link].congested.contains(&task) {
            self.flush()?;
            self.wait_on(link)?;
        }
        loop {
            match self.links[link].connection.try_send(task, payload) {
                Ok(()) => break,
                Err(SendError::Full) => self.wait_on(link)?,
                Err(error) => return Err(error.into()),
            }
        }
        self.accepted += 1;
        Ok(())
    }

    /// Waits until the network has taken every message.
    pub(crate) fn flush(&mut self) -> Result<()> {
        for link in 0..self.links.len() {
            while !self.links[link].connection.try_flush()? {
                self.wait_on(link)?;
            }
        }
        Ok(())
    }

    /// Keeps the connections alive, and fails on a signal. Call it often while there is nothing to send.
    pub(crate) fn tend(&mut self) -> Result<()> {
        self.drive(Duration::ZERO)
    }

    /// Closes the connections. `offered` counts every message that was meant to go.
    pub(crate) fn close(mut self, offered: u64, in_good_order: bool) -> Delivery {
        let brief = Duration::from_millis(500);
        let timeout = if in_good_order { self.patience.connect_timeout.max(brief) } else { brief };
        let (mut sent, mut unconfirmed) = (self.accepted, 0);
        for link in &mut self.links {
            let report = link.connection.close(timeout);
            unconfirmed += report.fate_unknown;
            sent -= report.unsent.len() as u64 + report.dropped + report.fate_unknown;
        }
        Delivery { sent, unsent: offered - sent - unconfirmed, unconfirmed }
    }

    /// Waits a moment for a link to make progress. A slow peer may take for ever, an absent one not.
    #[cold]
    fn wait_on(&mut self, link: usize) -> Result<()> {
        self.drive(POLL_INTERVAL)?;
        let Link { down, wait, .. } = &mut self.links[link];
        match down {
            Some(why) => {
                wait.get_or_insert_with(|| Wait::begin(self.patience)).go_on(&self.address, why)
            }
            None => Ok(()),
        }
    }

    fn drive(&mut self, timeout: Duration) -> Result<()> {
        ensure!(!signal::stop_requested(), Interrupted);
        self.context.drive(timeout)?;
        let address = &self.address;
        for link in &mut self.links {
            while let Some(event) = link.connection.next_event() {
                match event {
                    Event::Up { medium, .. } => {
                        if self.wire.wants_shared_memory() {
                            say!("{address} is reached by {medium}");
                        }
                        link.down = None;
                        link.wait.take().into_iter().for_each(|wait| wait.end(address));
                    }
                    Event::Down { reason, .. } | Event::Refused { reason, .. }
                        if is_final(&reason) =>
                    {
                        bail!(Refused { address: address.clone(), reason });
                    }
                    Event::Down { reason, .. } => {
                        if reason != Reason::Closed {
                            say!("lost the connection to {address}: {reason}");
                        }
                        link.down = Some(reason.to_string());
                    }
                    Event::Refused { reason, .. } | Event::Unreachable { reason } => {
                        link.down = Some(reason.to_string());
                    }
                    _ => {}
                }
            }
            if self.wire.protocol == Protocol::Storm {
                let report =
                    link.connection.stats().storm_back_pressure.filter(|_| link.down.is_none());
                link.congested =
                    report.map_or(Some(BTreeSet::new()), |it| congested_tasks(&it)).with_context(
                        || format!("{address} sent a back-pressure report that cannot be read"),
                    )?;
            }
        }
        Ok(())
    }
}

/// Whether trying again would only give the same answer.
pub(crate) fn is_final(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::Mismatch(_)
            | Reason::BadInput(_)
            | Reason::SaslUnsupported
            | Reason::Tls(_)
            | Reason::SharedMemoryRequired(_)
    )
}

impl Delivery {
    /// Fails, with the counts, if the sending was cut short or any message is not known to be sent.
    pub(crate) fn check(self, outcome: Result<()>) -> Result<()> {
        let Self { sent, unsent, unconfirmed } = self;
        let mut counts = format!("{} unsent, {sent} sent", counted(unsent, "message"));
        if unconfirmed > 0 {
            counts += &format!(", {unconfirmed} written but not confirmed");
        }
        match outcome {
            Err(cause) => Err(anyhow!("{cause:#}: {counts}")),
            Ok(()) if unsent + unconfirmed > 0 => Err(anyhow!(counts)),
            Ok(()) => Ok(()),
        }
    }
}
