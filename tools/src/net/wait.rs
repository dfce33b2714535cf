//! Waiting for an absent peer: visibly, and not for ever.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Address;
use crate::console::say;
use crate::units::parse_seconds;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Patience {
    /// How long to wait for a peer that is absent
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    pub(crate) connect_timeout: Duration,
}

pub(crate) struct Wait {
    since: Instant,
    timeout: Duration,
    announced: bool,
}

impl Wait {
    /// A connection that is made within this time needs no mention, and is always waited for.
    const UNREMARKABLE: Duration = Duration::from_millis(200);

    pub(crate) fn begin(patience: Patience) -> Self {
        Self { since: Instant::now(), timeout: patience.connect_timeout, announced: false }
    }

    /// The peer is still absent. Fails once the time is up.
    pub(crate) fn go_on(&mut self, peer: &Address, why: impl Display) -> Result<()> {
        let (waited, timeout) = (self.since.elapsed(), self.timeout);
        if waited >= Self::UNREMARKABLE {
            if !std::mem::replace(&mut self.announced, true) {
                say!("waiting up to {timeout:?} for {peer} ({why})");
            }
            ensure!(waited < timeout, "no connection to {peer} after {timeout:?} ({why})");
        }
        Ok(())
    }

    pub(crate) fn end(self, peer: &Address) {
        if self.announced {
            say!("connected to {peer}");
        }
    }
}
