use std::sync::atomic::Ordering;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{RETRY_PAUSE, Shared};
use crate::engine::base::lock;
use crate::kafka::KafkaError;
use crate::kafka::bookmarks::{Bookmarks, Offsets};
use crate::kafka::position::Position;

/// Where the task leaves offsets for the saver. A newer offset replaces one that is still waiting.
#[derive(Default)]
pub(super) struct Desk {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    wanted: Offsets,
    /// What the store is known to hold. A partition is absent while a save of it is unconfirmed.
    saved: Offsets,
    /// Why the last save failed, if it did.
    obstacle: Option<String>,
    /// Nothing more will be requested.
    closing: bool,
    /// Nobody waits for the saver any more.
    abandoned: bool,
    /// The saver has ended, and closed the store.
    vacated: bool,
}

/// Marks the desk vacated when dropped.
pub(super) struct Occupancy<'a>(&'a Desk);

pub(super) fn run(shared: &Shared, bookmarks: &dyn Bookmarks) -> Result<(), KafkaError> {
    let desk = &shared.desk;
    let interval = shared.config.state_update_interval;
    let renewal_interval = bookmarks.renewal_interval().unwrap_or(Duration::MAX);
    let (mut last_update, mut last_renewal) = (Instant::now(), Instant::now());
    let left = |interval: Duration, last: Instant| interval.saturating_sub(last.elapsed());
    while let Some(mut offsets) =
        desk.next_job(left(interval, last_update).min(left(renewal_interval, last_renewal)))
    {
        if last_renewal.elapsed() >= renewal_interval {
            last_renewal = Instant::now();
            offsets.extend(&lock(&desk.state).saved);
        }
        // The interval is kept here, so that it holds whatever ticks the task was declared with.
        if last_update.elapsed() >= interval {
            last_update = Instant::now();
            shared.update_due.store(true, Ordering::Release);
            shared.task.waker().wake_by_ref();
        }
        if !offsets.is_empty()
            && let Err(error) = save(shared, bookmarks, &offsets)
        {
            desk.change(|state| state.obstacle = Some(error.to_string()));
            shared.tolerate(error)?;
            drop(
                desk.changed.wait_timeout_while(lock(&desk.state), RETRY_PAUSE, |it| !it.abandoned),
            );
        }
    }
    Ok(())
}

/// Saves on the caller's thread, and tells those who care.
pub(super) fn save(
    shared: &Shared,
    bookmarks: &dyn Bookmarks,
    offsets: &Offsets,
) -> Result<(), KafkaError> {
    bookmarks.save(offsets)?;
    for (&partition, position) in offsets {
        shared.metrics.update(partition, |metrics| metrics.saved_offset = position.offset);
    }
    shared.desk.change(|state| {
        state.saved.extend(offsets);
        state.obstacle = None;
    });
    shared.task.waker().wake_by_ref();
    Ok(())
}

impl Desk {
    pub(super) fn occupy(&self) -> Occupancy<'_> {
        Occupancy(self)
    }

    pub(super) fn request(&self, offsets: Offsets) {
        let mut state = lock(&self.state);
        if state.wanted != offsets {
            state.wanted = offsets;
            self.changed.notify_all();
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        lock(&self.state).is_saved()
    }

    /// Waits for the saver to finish. The error says why something is still unsaved.
    pub(super) fn close(&self, deadline: Instant) -> Result<(), String> {
        self.change(|state| state.closing = true);
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(lock(&self.state), patience, |it| !it.vacated);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.is_saved() {
            return Ok(());
        }
        Err(state.obstacle.clone().unwrap_or_else(|| "no answer came by the deadline".to_owned()))
    }

    pub(super) fn abandon(&self) {
        self.change(|state| state.abandoned = true);
    }

    /// What there is to save, which after `timeout` may be nothing. `None` when the saver is to end.
    fn next_job(&self, timeout: Duration) -> Option<Offsets> {
        let idle = |state: &mut State| state.is_saved() && !state.closing && !state.abandoned;
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let job: Offsets = state.unsaved().collect();
        state.saved.retain(|partition, _| !job.contains_key(partition));
        let ended = state.abandoned || state.closing && job.is_empty();
        (!ended).then_some(job)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}

impl State {
    fn unsaved(&self) -> impl Iterator<Item = (i32, Position)> {
        let wanted = self.wanted.iter().map(|(&partition, &offset)| (partition, offset));
        wanted.filter(|(partition, offset)| self.saved.get(partition) != Some(offset))
    }

    fn is_saved(&self) -> bool {
        self.unsaved().next().is_none()
    }
}

impl Drop for Occupancy<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.vacated = true);
    }
}
