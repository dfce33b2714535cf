//! Steps the mirror, and writes to Storm what each step produced.

use std::io::{self, Write};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use super::exchange::{Exchange, Shared};
use super::wire::Replies;
use super::{ShellError, ShellLog};
use crate::engine::base::lock;
use crate::engine::plan::{Config, RunError};
use crate::engine::runtime::{Control, Running, Stepper};
use crate::engine::topology::Topology;

/// A component that keeps waking itself never comes to rest, and must not keep Storm waiting.
const MAX_STEPS: usize = 1024;
/// How long a bolt has for the tuples it holds, once Storm has gone.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Session<'a> {
    stepper: Stepper,
    running: Running,
    exchange: Shared,
    output: &'a mut dyn Write,
    last_write: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn start(
        topology: Topology,
        config: Config,
        exchange: &Shared,
        output: &'a mut dyn Write,
    ) -> Result<Self, ShellError> {
        let (running, stepper) = topology.start_stepped(config).map_err(RunError::from)?;
        let exchange = Arc::clone(exchange);
        Ok(Self { stepper, running, exchange, output, last_write: Instant::now() })
    }

    pub(super) fn exchange(&self) -> MutexGuard<'_, Exchange> {
        lock(&self.exchange)
    }

    pub(super) fn control(&self) -> &Control {
        &self.running
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stepper.is_finished()
    }

    /// How long Storm has heard nothing.
    pub(super) fn silence(&self) -> Duration {
        self.last_write.elapsed()
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        if lock(&self.exchange).replies.write_to(self.output)? > 0 {
            self.last_write = Instant::now();
        }
        Ok(())
    }

    /// Steps until nothing more happens.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        for _ in 0..MAX_STEPS {
            let worked = self.stepper.step();
            self.flush()?;
            if !worked {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn step_or_park(&mut self, timeout: Duration) -> io::Result<()> {
        self.flush()?;
        self.stepper.step_or_park(timeout);
        self.flush()
    }

    /// Ends the run, unless it has ended. Storm may have stopped reading, so a failed write is no error.
    pub(super) fn end(mut self) -> Result<(), ShellError> {
        self.exchange().is_closed = true;
        self.exchange().in_flight.clear();
        self.running.drain();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && !self.is_finished()
        {
            self.step_or_park(left).ok();
        }
        drop(self.stepper);
        lock(&self.exchange).replies.write_to(self.output).ok();
        Ok(self.running.wait().map(drop)?)
    }
}

/// Sends the rest of the log, and why this process is about to end, if Storm still listens.
pub(super) fn report(
    outcome: Result<(), ShellError>,
    output: &mut dyn Write,
    log: &ShellLog,
) -> Result<(), ShellError> {
    let mut replies = Replies::new(log);
    log.end_line();
    if let Err(error) = &outcome {
        replies.error(error);
    }
    replies.write_to(output).ok();
    outcome
}
