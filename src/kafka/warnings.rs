use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::engine::base::lock;

/// A warning that keeps coming is logged this often.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// An outage brings a few different warnings in turn.
const REMEMBERED: usize = 16;

/// Logs trouble without flooding the log.
#[derive(Debug, Default)]
pub(super) struct Warnings {
    /// Each with when it was last logged. The one seen last is at the back.
    recent: Mutex<VecDeque<(String, Instant)>>,
}

impl Warnings {
    pub(super) fn warn(&self, trouble: impl ToString) {
        let text = trouble.to_string();
        let mut recent = lock(&self.recent);
        let before =
            recent.iter().position(|(seen, _)| *seen == text).and_then(|at| recent.remove(at));
        let logged = before.map(|(_, at)| at).filter(|at| at.elapsed() < REMINDER_INTERVAL);
        if recent.len() == REMEMBERED {
            recent.pop_front();
        }
        recent.push_back((text.clone(), logged.unwrap_or_else(Instant::now)));
        drop(recent);
        if logged.is_none() {
            tracing::warn!("{text}");
        }
    }

    pub(super) fn last(&self) -> Option<String> {
        lock(&self.recent).back().map(|(text, _)| text.clone())
    }
}
