//! A hash table of packed keys, made to be updated in bulk.
//!
//! A batch's keys outgrow the nearer caches. Looked up one by one, each would wait for memory behind the
//! mispredicted branches of its tuple. Here a key's slot is known from its hash alone, so the slots of
//! many keys are fetched at once.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::fast::RandomState;

use crate::engine::extension::Packed;

/// Enough keys for their cache misses to overlap.
const QUEUED: usize = 64;

pub(super) struct PackedTable<V> {
    queue: Vec<(Packed, V)>,
    /// Linear probing. The length is 0 or a power of two, and a quarter or more are empty.
    slots: Vec<Option<(Packed, V)>>,
    /// The slots in use, by the arrival of their keys.
    used: Vec<usize>,
    hasher: RandomState,
}

impl<V> Default for PackedTable<V> {
    fn default() -> Self {
        let (queue, slots, used, hasher) = Default::default();
        Self { queue, slots, used, hasher }
    }
}

impl<V> PackedTable<V> {
    #[inline(always)]
    pub(super) fn add(&mut self, key: Packed, value: V, combine: impl Fn(&mut V, V)) {
        self.queue.push((key, value));
        if self.queue.len() == QUEUED {
            self.empty_queue(combine);
        }
    }

    #[inline(never)]
    fn empty_queue(&mut self, combine: impl Fn(&mut V, V)) {
        self.reserve(self.queue.len());
        let Self { queue, slots, used, hasher } = self;
        let mut homes = [0; QUEUED];
        for (home, (key, _)) in homes.iter_mut().zip(&*queue) {
            *home = hasher.hash_one(key) as usize & (slots.len() - 1);
        }
        fetch(slots, &homes[..queue.len()]);
        for (home, (key, value)) in homes.into_iter().zip(queue.drain(..)) {
            let at = probe(slots, home, key);
            match &mut slots[at] {
                Some((_, total)) => combine(total, value),
                vacant => {
                    *vacant = Some((key, value));
                    used.push(at);
                }
            }
        }
    }

    /// Keys move in the order of their arrival, so the frequent ones get their home slots again.
    fn reserve(&mut self, more: usize) {
        let needed = ((self.used.len() + more) * 4).div_ceil(3);
        if needed > self.slots.len() {
            let larger = (0..needed.next_power_of_two()).map(|_| None).collect();
            let mut old = std::mem::replace(&mut self.slots, larger);
            for at in &mut self.used {
                let Some((key, value)) = old[*at].take() else { continue };
                let home = self.hasher.hash_one(key) as usize & (self.slots.len() - 1);
                *at = probe(&self.slots, home, key);
                self.slots[*at] = Some((key, value));
            }
        }
    }

    /// Takes the keys in the order of their arrival.
    pub(super) fn drain(
        &mut self,
        combine: impl Fn(&mut V, V),
    ) -> impl Iterator<Item = (Packed, V)> {
        self.empty_queue(combine);
        for used in self.used.chunks(QUEUED) {
            fetch(&self.slots, used);
            self.queue.extend(used.iter().filter_map(|&at| self.slots[at].take()));
        }
        self.used.clear();
        self.queue.drain(..)
    }
}

/// Loads the slots at `places` into the cache, with no branch to wait for.
#[inline]
fn fetch<T>(slots: &[Option<T>], places: &[usize]) {
    black_box(places.iter().filter(|&&at| slots[at].is_some()).count());
}

/// The slot that has `key`, or else the empty one where it belongs.
#[inline(always)]
fn probe<V>(slots: &[Option<(Packed, V)>], mut at: usize, key: Packed) -> usize {
    while slots[at].as_ref().is_some_and(|(other, _)| *other != key) {
        at = (at + 1) & (slots.len() - 1);
    }
    at
}
