//! When a spout's trees are lost to the network, and when it may replay them. No socket and no clock.
//!
//! Each worker tells the others its view: a [`Generation`] for each peer. A spout runs while all the
//! workers that its trees can reach are in touch with each other, by all their views.

use std::collections::BTreeSet;

use crate::engine::flow::Kind;

/// Counts the times that a contact was made or lost, so it is odd while there is one. Two equal odd
/// readings mean that nothing was lost in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Generation(pub(super) u32);

impl Generation {
    pub(super) fn is_in_touch(self) -> bool {
        self.0 % 2 == 1
    }

    pub(super) fn set(&mut self, is_in_touch: bool) {
        self.0 = self.0.wrapping_add((is_in_touch != self.is_in_touch()).into());
    }
}

/// Each spout is known by an `S`.
pub(super) struct Recovery<S> {
    /// By worker, its view. It is empty while unknown.
    views: Vec<Vec<Generation>>,
    spouts: Vec<Watch<S>>,
}

struct Watch<S> {
    spout: S,
    /// The workers that its trees can reach, its own among them.
    reach: BTreeSet<usize>,
    is_cut: bool,
}

impl<S: Copy> Recovery<S> {
    /// Spouts begin cut, so that no message times out waiting for a worker to start.
    pub(super) fn new(
        workers: usize,
        spouts: impl IntoIterator<Item = (S, BTreeSet<usize>)>,
        mut mark: impl FnMut(S, Kind),
    ) -> Self {
        let watch = |(spout, reach)| {
            mark(spout, Kind::PeerLost);
            Watch { spout, reach, is_cut: true }
        };
        Self { views: vec![Vec::new(); workers], spouts: spouts.into_iter().map(watch).collect() }
    }

    pub(super) fn view(&self, worker: usize) -> &[Generation] {
        &self.views[worker]
    }

    /// Takes in a worker's view, and calls `mark` with the markers that follow from it.
    pub(super) fn update(
        &mut self,
        worker: usize,
        view: Vec<Generation>,
        mut mark: impl FnMut(S, Kind),
    ) {
        let old = std::mem::replace(&mut self.views[worker], view);
        let views = &self.views;
        for Watch { spout, reach, is_cut } in &mut self.spouts {
            let has_changed = |&peer: &usize| old.get(peer) != views[worker].get(peer);
            if !reach.contains(&worker) || !reach.iter().any(has_changed) {
                continue;
            }
            if !*is_cut {
                mark(*spout, Kind::PeerLost);
            }
            let sees = |from: usize, to: usize| {
                from == to || views[from].get(to).is_some_and(|it| it.is_in_touch())
            };
            *is_cut = !reach.iter().all(|&from| reach.iter().all(|&to| sees(from, to)));
            if !*is_cut {
                mark(*spout, Kind::PeerRestored);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Kind::{PeerLost, PeerRestored};

    #[test]
    fn a_spout_follows_the_links_among_the_workers_that_it_reaches() {
        let spouts = [("near", [0, 1].into()), ("far", [0, 1, 2].into())];
        let mut recovery = Recovery::new(3, spouts, |_, kind| assert_eq!(kind, PeerLost));
        let mut update = |worker, view: &[u32]| {
            let (view, mut marks) = (view.iter().copied().map(Generation).collect(), Vec::new());
            recovery.update(worker, view, |spout, kind| marks.push((spout, kind)));
            marks
        };
        assert_eq!(update(0, &[0, 1, 1]), []);
        assert_eq!(update(1, &[1, 0, 1]), [("near", PeerRestored)]);
        assert_eq!(update(2, &[1, 1, 0]), [("far", PeerRestored)]);
        assert_eq!(update(2, &[1, 1, 0]), []);

        assert_eq!(update(1, &[1, 0, 2]), [("far", PeerLost)]);
        assert_eq!(update(1, &[1, 0, 3]), [("far", PeerRestored)]);
        // A break that was over before it was told.
        assert_eq!(update(2, &[1, 3, 0]), [("far", PeerLost), ("far", PeerRestored)]);
        assert_eq!(update(1, &[]), [("near", PeerLost), ("far", PeerLost)]);
    }
}
