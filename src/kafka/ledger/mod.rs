//! Which fetched records are still owed an ack, which are due again, and so how far progress stands.
//!
//! Records stay in the batch they arrived in until all of it is settled. So a retry needs no fetch,
//! and cannot be lost to retention; and since nothing is looked up by offset, gaps need no care.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::time::Instant;

use super::RetryPolicy;
use super::batch::{Batch, Record};
use super::metrics::RecordCounts;
use super::position::Position;

/// One emission of a record: the id of a [`KafkaSpout`](super::KafkaSpout)'s tuples.
// Not `Clone`: giving it back settles the record, which must happen once.
#[derive(Debug)]
pub struct Attempt {
    slot: u32,
    index: u32,
    failures: u32,
    given_up: Option<Box<GivenUp>>,
}

/// Why a record is now a dead letter.
#[derive(Debug)]
pub(super) struct GivenUp {
    pub(super) reason: String,
    pub(super) attempts: u32,
}

impl Attempt {
    #[inline]
    pub(super) fn given_up(&self) -> Option<&GivenUp> {
        self.given_up.as_deref()
    }
}

pub(super) struct Ledger {
    retry: RetryPolicy,
    lanes: Vec<Lane>,
    slots: Vec<Held>,
    free_slots: Vec<u32>,
    /// Slots with records that have never been handed out, oldest first.
    fresh: VecDeque<u32>,
    /// The records of the first fresh slot that have never been handed out. Empty between two slots.
    unread: Range<u32>,
    /// The first of that slot's records that the counts do not include. They catch up once for each
    /// batch and each standing, so that handing out a record costs next to nothing.
    uncounted: u32,
    /// By due time, then by record, which makes each key unique.
    retries: BTreeMap<(Instant, i64, u32), Attempt>,
    freed_bytes: usize,
}

/// One partition.
struct Lane {
    partition: i32,
    fetched_to: Position,
    counts: RecordCounts,
    emitted_offset: Option<i64>,
}

#[derive(Default)]
struct Held {
    batch: Batch,
    lane: usize,
    settled: Vec<bool>,
    unsettled: usize,
    /// Records from this offset on do not hold progress back: the partition has been rewound, and they
    /// belong to a log that is gone.
    holds_below: i64,
}

/// Where one partition stands.
pub(super) struct Standing {
    pub(super) partition: i32,
    /// The lowest offset that is not settled: where a restart must begin.
    pub(super) position: Position,
    pub(super) emitted_offset: Option<i64>,
    /// Since the last standing.
    pub(super) counts: RecordCounts,
}

impl Ledger {
    pub(super) fn new(retry: RetryPolicy) -> Self {
        Self {
            retry,
            lanes: Vec::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            fresh: VecDeque::new(),
            unread: 0..0,
            uncounted: 0,
            retries: BTreeMap::new(),
            freed_bytes: 0,
        }
    }

    pub(super) fn admit(&mut self, batch: Batch) {
        let lane = self.lane_of(batch.partition);
        let before = mem::replace(&mut self.lanes[lane].fetched_to, batch.next);
        let is_replaced = before.lineage.is_of_another_topic_than(batch.next.lineage);
        if is_replaced || batch.next.offset < before.offset {
            let kept = if is_replaced { 0 } else { batch.next.offset };
            let rewound = self.slots.iter_mut().filter(|held| held.lane == lane);
            rewound.for_each(|held| held.holds_below = held.holds_below.min(kept));
        }
        if batch.is_empty() {
            self.freed_bytes += batch.memory_bytes();
            return;
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Held::default());
            self.slots.len() as u32 - 1
        });
        let (settled, unsettled) = (vec![false; batch.len()], batch.len());
        self.slots[slot as usize] = Held { batch, lane, settled, unsettled, holds_below: i64::MAX };
        self.fresh.push_back(slot);
    }

    fn lane_of(&mut self, partition: i32) -> usize {
        self.lanes.iter().position(|lane| lane.partition == partition).unwrap_or_else(|| {
            let (fetched_to, counts) = Default::default();
            self.lanes.push(Lane { partition, fetched_to, counts, emitted_offset: None });
            self.lanes.len() - 1
        })
    }

    /// The next record that has never been handed out.
    #[inline]
    pub(super) fn next_fresh(&mut self) -> Option<Attempt> {
        let slot = *self.fresh.front()?;
        if self.unread.is_empty() {
            self.unread = 0..self.slots[slot as usize].batch.len() as u32;
        }
        let index = self.unread.next()?;
        if self.unread.is_empty() {
            self.count_handed_out();
            self.fresh.pop_front();
            (self.unread, self.uncounted) = (0..0, 0);
        }
        Some(Attempt { slot, index, failures: 0, given_up: None })
    }

    #[inline(never)]
    fn count_handed_out(&mut self) {
        let records = mem::replace(&mut self.uncounted, self.unread.start) as usize
            ..self.unread.start as usize;
        let Some(&slot) = self.fresh.front().filter(|_| !records.is_empty()) else { return };
        let Held { batch, lane, .. } = &self.slots[slot as usize];
        let lane = &mut self.lanes[*lane];
        lane.emitted_offset = Some(batch.offset(records.end - 1));
        lane.counts.read += records.len() as u64;
        lane.counts.tombstones += batch.tombstones(records) as u64;
    }

    /// The failed record that has been due longest.
    #[inline]
    pub(super) fn next_retry(&mut self, now: Instant) -> Option<Attempt> {
        if self.retries.is_empty() {
            return None;
        }
        Some(self.retries.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }

    #[inline]
    pub(super) fn next_retry_at(&self) -> Option<Instant> {
        self.retries.first_key_value().map(|(key, _)| key.0)
    }

    #[inline]
    pub(super) fn record<'a>(&'a self, topic: &'a str, attempt: &Attempt) -> Record<'a> {
        self.slots[attempt.slot as usize].batch.record(topic, attempt.index as usize)
    }

    #[inline]
    pub(super) fn ack(&mut self, attempt: Attempt) {
        let counts = self.counts(&attempt);
        match attempt.given_up {
            None => counts.acked += 1,
            Some(_) => counts.dead_letters += 1,
        }
        let held = &mut self.slots[attempt.slot as usize];
        held.settled[attempt.index as usize] = true;
        held.unsettled -= 1;
        if held.unsettled == 0 {
            self.free(attempt.slot);
        }
    }

    #[inline(never)]
    fn free(&mut self, slot: u32) {
        self.freed_bytes += mem::take(&mut self.slots[slot as usize]).batch.memory_bytes();
        self.free_slots.push(slot);
    }

    /// Schedules a retry, or past the limit, the dead letter. That is retried without limit.
    pub(super) fn fail(&mut self, attempt: Attempt, why: impl ToString, now: Instant) {
        self.fail_within(self.retry.limit, attempt, why, now);
    }

    /// As [`fail`](Self::fail), for a record that may never decode: no limit then means no retry.
    pub(super) fn reject(&mut self, attempt: Attempt, why: impl ToString, now: Instant) {
        self.fail_within(self.retry.limit.or(Some(0)), attempt, why, now);
    }

    /// Makes a dead letter at once of a record that a retry cannot help.
    pub(super) fn give_up(&mut self, attempt: Attempt, why: impl ToString, now: Instant) {
        self.fail_within(Some(0), attempt, why, now);
    }

    /// Schedules a retry that costs the record nothing, for a failure that was not its doing.
    pub(super) fn replay(&mut self, attempt: Attempt, now: Instant) {
        self.counts(&attempt).failures += 1;
        self.schedule(attempt, now);
    }

    fn fail_within(
        &mut self,
        limit: Option<u32>,
        mut attempt: Attempt,
        why: impl ToString,
        now: Instant,
    ) {
        self.counts(&attempt).failures += 1;
        attempt.failures = attempt.failures.saturating_add(1);
        let due =
            if attempt.given_up.is_none() && limit.is_some_and(|limit| attempt.failures > limit) {
                attempt.given_up =
                    Some(Box::new(GivenUp { reason: why.to_string(), attempts: attempt.failures }));
                now
            } else {
                now + self.retry.delay_after(attempt.failures)
            };
        self.schedule(attempt, due);
    }

    fn schedule(&mut self, attempt: Attempt, due: Instant) {
        let offset = self.slots[attempt.slot as usize].batch.offset(attempt.index as usize);
        self.retries.insert((due, offset, attempt.slot), attempt);
    }

    #[inline]
    fn counts(&mut self, attempt: &Attempt) -> &mut RecordCounts {
        &mut self.lanes[self.slots[attempt.slot as usize].lane].counts
    }

    /// Whether every record that was admitted is settled.
    pub(super) fn is_settled(&self) -> bool {
        self.free_slots.len() == self.slots.len()
    }

    /// The memory of the batches dropped since the last call.
    #[inline]
    pub(super) fn take_freed_bytes(&mut self) -> usize {
        mem::take(&mut self.freed_bytes)
    }

    pub(super) fn take_standings(&mut self) -> Vec<Standing> {
        self.count_handed_out();
        let standing = |lane: &mut Lane| Standing {
            partition: lane.partition,
            position: lane.fetched_to,
            emitted_offset: lane.emitted_offset,
            counts: mem::take(&mut lane.counts),
        };
        let mut standings: Vec<_> = self.lanes.iter_mut().map(standing).collect();
        for held in &self.slots {
            let Some(first) = held.settled.iter().position(|settled| !settled) else { continue };
            let (offset, lowest) = (held.batch.offset(first), &mut standings[held.lane].position);
            if offset < held.holds_below.min(lowest.offset) {
                *lowest = Position { offset, ..held.batch.next };
            }
        }
        standings
    }
}

#[cfg(test)]
mod tests;
