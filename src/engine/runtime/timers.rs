//! When an executor's tasks next need a turn even if nothing arrives.

use std::collections::BTreeSet;
use std::time::Instant;

/// At most one timer for each slot. One that turns out to be too early costs only a turn with nothing to do, so a
/// timer is never postponed: a busy task then changes nothing here.
pub(super) struct Timers {
    by_slot: Vec<Option<Instant>>,
    by_time: BTreeSet<(Instant, usize)>,
    earliest: Option<Instant>,
}

impl Timers {
    pub(super) fn new(slots: usize) -> Self {
        Self { by_slot: vec![None; slots], by_time: BTreeSet::new(), earliest: None }
    }

    #[inline]
    pub(super) fn earliest(&self) -> Option<Instant> {
        self.earliest
    }

    /// Makes `slot` due at `at` at the latest.
    #[inline]
    pub(super) fn set(&mut self, slot: usize, at: Instant) {
        if self.by_slot[slot].is_none_or(|later| at < later) {
            if let Some(later) = self.by_slot[slot].replace(at) {
                self.by_time.remove(&(later, slot));
            }
            self.by_time.insert((at, slot));
            self.earliest = self.by_time.first().map(|&(at, _)| at);
        }
    }

    /// A slot whose time has come. Its timer is gone.
    #[inline]
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<usize> {
        self.earliest.filter(|&at| at <= now)?;
        let (_, slot) = self.by_time.pop_first()?;
        self.by_slot[slot] = None;
        self.earliest = self.by_time.first().map(|&(at, _)| at);
        Some(slot)
    }
}
