//! The time that a recorder stamps on messages.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// Calendar time that never steps: the system's clock is read once, and a monotonic one after that.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    started_ns: u64,
}

impl Clock {
    /// A clock that agrees with the system's now.
    pub fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_ns: since_epoch.as_nanos() as u64 }
    }

    /// Nanoseconds since the Unix epoch.
    pub fn now_ns(&self) -> u64 {
        self.started_ns + self.started.elapsed().as_nanos() as u64
    }
}
