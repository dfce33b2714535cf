//! Which of an outbox's links have a spill, and which of those are worth another try.

use std::sync::Arc;

use super::marks::{Marks, marked_indices};
use super::{Bell, LinkId};

/// Up to this many spills are tried in every step, so that a ring is refilled while its consumer still reads it.
const POLLED_SPILLS: usize = 16;

/// The links whose spills are not empty.
///
/// A few are polled. The others are parked until their consumer [signals](RoomSignal) that it has freed room, since a
/// step would otherwise cost as much as there are tasks that one slow bolt holds back.
#[derive(Default)]
pub(super) struct SpillingLinks {
    /// By link.
    states: Vec<SpillState>,
    polled: Vec<LinkId>,
    parked: usize,
    /// One bit for each link, which its consumer sets. An old one costs only a needless try.
    room_freed: Vec<Arc<Marks>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SpillState {
    Empty,
    Polled,
    Parked,
}

impl SpillingLinks {
    /// Makes a place for the next [`LinkId`].
    pub(super) fn add_link(&mut self) {
        self.states.push(SpillState::Empty);
        self.room_freed.resize_with(self.states.len().div_ceil(64), Arc::default);
    }

    /// For the consumer of a link, whose producer's executor has `bell`.
    pub(super) fn room_signal(&self, id: LinkId, bell: Arc<Bell>) -> RoomSignal {
        let word = Arc::clone(&self.room_freed[id.index() / 64]);
        RoomSignal { word, bit: 1 << (id.index() % 64), bell }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.polled.is_empty() && self.parked == 0
    }

    #[inline]
    pub(super) fn contains(&self, id: LinkId) -> bool {
        self.states[id.index()] != SpillState::Empty
    }

    #[inline]
    pub(super) fn insert(&mut self, id: LinkId) {
        if !self.contains(id) {
            self.states[id.index()] = SpillState::Polled;
            self.polled.push(id);
        }
    }

    /// Calls `drain` for each link whose ring may have room. That returns the bytes that still wait, and has asked the
    /// consumer for a signal if there are any.
    #[inline]
    pub(super) fn drain_each(&mut self, mut drain: impl FnMut(LinkId) -> usize) {
        if self.parked > 0 {
            self.unpark_signalled();
        }
        for index in (0..self.polled.len()).rev() {
            let id = self.polled[index];
            self.states[id.index()] = match drain(id) {
                0 => SpillState::Empty,
                _ if index < POLLED_SPILLS => continue,
                _ => {
                    self.parked += 1;
                    SpillState::Parked
                }
            };
            self.polled.swap_remove(index);
        }
    }

    fn unpark_signalled(&mut self) {
        for (word, freed) in self.room_freed.iter().enumerate() {
            for id in marked_indices(word, freed.take()).map(|index| LinkId::FIRST.plus(index)) {
                if self.states[id.index()] == SpillState::Parked {
                    self.states[id.index()] = SpillState::Polled;
                    self.parked -= 1;
                    self.polled.push(id);
                }
            }
        }
    }
}

/// How a consumer tells its producer to try the link's spill again. Dropping it does so too, because a ring that
/// nobody reads takes everything.
pub(super) struct RoomSignal {
    word: Arc<Marks>,
    bit: u64,
    bell: Arc<Bell>,
}

impl RoomSignal {
    pub(super) fn raise(&self) {
        self.word.set(self.bit);
        self.bell.door.ring();
    }
}

impl Drop for RoomSignal {
    fn drop(&mut self) {
        self.raise();
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    /// The links that one step tries, when that many bytes stay in each.
    fn tried(links: &mut SpillingLinks, bytes_left: usize) -> Vec<usize> {
        let mut tried = Vec::new();
        links.drain_each(|id| {
            tried.push(id.index());
            bytes_left
        });
        tried.sort_unstable();
        tried
    }

    #[test]
    fn of_many_full_rings_a_step_tries_a_few_and_those_whose_consumers_have_signalled() {
        let (mut links, bell) =
            (SpillingLinks::default(), Arc::new(Bell::new(Waker::noop().clone(), 1)));
        let add = |id| {
            links.add_link();
            links.insert(id);
            links.room_signal(id, Arc::clone(&bell))
        };
        let mut signals: Vec<_> =
            LinkId::each(LinkId::FIRST..LinkId::FIRST.plus(200)).map(add).collect();
        let polled: Vec<usize> = (0..POLLED_SPILLS).collect();
        assert_eq!(tried(&mut links, 1).len(), 200);
        assert_eq!(tried(&mut links, 1), polled);

        signals[70].raise();
        drop(signals.pop());
        assert_eq!(tried(&mut links, 0), [&polled[..], &[70, 199]].concat());
        assert!(tried(&mut links, 0).is_empty() && !links.is_empty());

        drop(signals);
        assert_eq!(tried(&mut links, 0).len(), 200 - POLLED_SPILLS - 2);
        assert!(links.is_empty());
    }
}
