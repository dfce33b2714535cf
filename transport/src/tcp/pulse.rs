//! When to send a heartbeat, and when to give up on the peer's.

use std::time::{Duration, Instant};

pub(super) struct Pulse {
    our_timeout: Duration,
    silent_at: Instant,
    interval: Duration,
    beat_at: Instant,
}

impl Pulse {
    /// Each timeout is how long that side lets the other be silent.
    pub(super) fn new(our_timeout: Duration, their_timeout: Duration, now: Instant) -> Self {
        let interval = (their_timeout / 4).max(Duration::from_millis(1));
        Self { our_timeout, silent_at: now + our_timeout, interval, beat_at: now + interval }
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.silent_at = now + self.our_timeout;
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        now >= self.silent_at
    }

    /// Brings the next beat forward.
    pub(super) fn beat_by(&mut self, latest: Instant) {
        self.beat_at = self.beat_at.min(latest);
    }

    /// Whether a beat is due. If so, it counts as sent.
    pub(super) fn take_beat(&mut self, now: Instant) -> bool {
        let due = now >= self.beat_at;
        if due {
            self.beat_at = now + self.interval;
        }
        due
    }

    pub(super) fn due(&self) -> Instant {
        self.silent_at.min(self.beat_at)
    }
}
