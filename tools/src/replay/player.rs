//! Sends messages when they are due.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::lateness::Lateness;
use super::schedule::{Pace, Schedule};
use crate::latency::approach;
use crate::message::Message;
use crate::net::Sender;
use crate::signal::POLL_INTERVAL;

/// Messages that are already due share a write, up to this many.
const MAX_UNFLUSHED: usize = 256;

pub(super) struct Player {
    pub(super) sender: Sender,
    pub(super) lateness: Lateness,
    pub(super) bytes: u64,
    schedule: Schedule,
    /// The clock starts when the first link is up.
    started: Option<Instant>,
    tended: Duration,
    /// The due times of the messages that wait in the sender.
    unflushed: Vec<Duration>,
    pass_begins_on_arrival: bool,
}

impl Player {
    pub(super) fn new(sender: Sender, pace: Pace) -> Self {
        Self {
            sender,
            lateness: Lateness::new(),
            bytes: 0,
            schedule: Schedule::new(pace),
            started: None,
            tended: Duration::ZERO,
            unflushed: Vec::with_capacity(MAX_UNFLUSHED),
            pass_begins_on_arrival: false,
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    #[inline]
    pub(super) fn play(&mut self, message: &Message<'_>, link: usize, task: u32) -> Result<()> {
        self.started.get_or_insert_with(Instant::now);
        if std::mem::take(&mut self.pass_begins_on_arrival) {
            self.schedule.postpone(self.elapsed());
        }
        let due = self.schedule.due(message.time_ns);
        let waited = due.map_or(Ok(false), |due| self.wait_until(due))?;
        self.sender.send(link, task, message.payload)?;
        self.bytes += message.payload.len() as u64;
        self.unflushed.extend(due);
        if waited || self.unflushed.len() == MAX_UNFLUSHED { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.sender.flush()?;
        let now = self.elapsed();
        self.unflushed.drain(..).for_each(|due| self.lateness.record(now.saturating_sub(due)));
        Ok(())
    }

    /// With `skips`, the time spent reading past unwanted messages is not made up for by a burst.
    pub(super) fn next_pass(&mut self, skips: bool) {
        self.schedule.next_pass();
        self.pass_begins_on_arrival = skips;
    }

    /// Says whether there was any time to wait.
    fn wait_until(&mut self, due: Duration) -> Result<bool> {
        let started = *self.started.get_or_insert_with(Instant::now);
        if started.elapsed() >= due {
            return Ok(false);
        }
        self.flush()?;
        loop {
            let now = started.elapsed();
            if now >= self.tended + POLL_INTERVAL {
                self.tended = now;
                self.sender.tend()?;
            }
            if approach(started, due) {
                return Ok(true);
            }
        }
    }
}
