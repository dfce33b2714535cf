//! When a spout's trees are lost to the network, and when it may replay them.

use std::collections::BTreeSet;

use crate::engine::flow::Kind;

/// How many times one worker has got in touch with another, or lost touch. It is odd while they are in
/// touch. Unlike a flag, it shows a break that was over before anyone looked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ContactEpoch(pub(super) u32);

impl ContactEpoch {
    pub(super) fn is_in_touch(self) -> bool {
        self.0 % 2 == 1
    }

    pub(super) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// Pauses and resumes this worker's spouts as workers lose and regain touch with each other.
///
/// A broken connection may have swallowed tuples or acks, and the spout would otherwise learn of it only
/// from its message timeout. The break may be between two other workers, so each worker sends all the
/// others its *view*: its [`ContactEpoch`] with each of them.
///
/// # Calls
///
/// Call [`new`](Self::new) once, and [`update`](Self::update) with each view that changes, ours included.
/// Both call `mark` with the markers to put in a spout's ring, which the caller knows by an `S`.
/// [`Kind::PeerLost`] makes the spout fail its pending trees and pause, and [`Kind::PeerRestored`] lets it
/// go on.
///
/// # Invariants
///
/// - A spout's markers alternate, and the first is `PeerLost`.
/// - A spout runs only while every two workers that its trees can reach are in touch, by both their views.
/// - Any change in an epoch between two such workers pauses it, even if they are in touch again by then.
pub(super) struct Recovery<S> {
    /// By worker, its view. It is empty while unknown.
    views: Vec<Vec<ContactEpoch>>,
    spouts: Vec<WatchedSpout<S>>,
}

struct WatchedSpout<S> {
    spout: S,
    /// The workers that its trees can reach, its own among them.
    reach: BTreeSet<usize>,
    is_paused: bool,
}

impl<S: Copy> Recovery<S> {
    /// Spouts begin paused, so that no message times out waiting for a worker to start.
    pub(super) fn new(
        workers: usize,
        spouts: impl IntoIterator<Item = (S, BTreeSet<usize>)>,
        mut mark: impl FnMut(S, Kind),
    ) -> Self {
        let watch = |(spout, reach)| {
            mark(spout, Kind::PeerLost);
            WatchedSpout { spout, reach, is_paused: true }
        };
        Self { views: vec![Vec::new(); workers], spouts: spouts.into_iter().map(watch).collect() }
    }

    pub(super) fn view(&self, worker: usize) -> &[ContactEpoch] {
        &self.views[worker]
    }

    pub(super) fn update(
        &mut self,
        worker: usize,
        view: Vec<ContactEpoch>,
        mut mark: impl FnMut(S, Kind),
    ) {
        let old = std::mem::replace(&mut self.views[worker], view);
        let views = &self.views;
        for WatchedSpout { spout, reach, is_paused } in &mut self.spouts {
            let has_changed = |&peer: &usize| old.get(peer) != views[worker].get(peer);
            if !reach.contains(&worker) || !reach.iter().any(has_changed) {
                continue;
            }
            if !*is_paused {
                mark(*spout, Kind::PeerLost);
            }
            let sees = |from: usize, to: usize| {
                from == to || views[from].get(to).is_some_and(|it| it.is_in_touch())
            };
            *is_paused = !reach.iter().all(|&from| reach.iter().all(|&to| sees(from, to)));
            if !*is_paused {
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
            let (view, mut marks) = (view.iter().copied().map(ContactEpoch).collect(), Vec::new());
            recovery.update(worker, view, |spout, kind| marks.push((spout, kind)));
            marks
        };
        assert_eq!(update(0, &[0, 1, 1]), []);
        assert_eq!(update(1, &[1, 0, 1]), [("near", PeerRestored)]);
        assert_eq!(update(2, &[1, 1, 0]), [("far", PeerRestored)]);
        assert_eq!(update(2, &[1, 1, 0]), []);

        assert_eq!(update(1, &[1, 0, 2]), [("far", PeerLost)]);
        assert_eq!(update(1, &[1, 0, 3]), [("far", PeerRestored)]);
        // A break that was over before it was reported.
        assert_eq!(update(2, &[1, 3, 0]), [("far", PeerLost), ("far", PeerRestored)]);
        assert_eq!(update(1, &[]), [("near", PeerLost), ("far", PeerLost)]);
    }
}
