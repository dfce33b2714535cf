//! A spout task's table of unfinished trees. It holds no clock: time is passed in.

use std::num::NonZeroU64;
use std::time::Duration;

use super::{Anchor, RootId};
use crate::engine::base::TaskId;

/// Hands each message id back exactly once: completed, failed, expired or abandoned.
pub(crate) struct Pending<Id> {
    /// The first id of slot 0. Its generation is random, so that signals meant for an earlier incarnation of
    /// this task match nothing.
    first_root: RootId,
    slots: Vec<Slot<Id>>,
    /// From `len` on, the next id of each free slot: a stack, so that the slots in use stay few and warm.
    /// A list through the slots would make each emit wait for the one before.
    free: Vec<RootId>,
    len: usize,
    /// The id on top of the stack has been handed out, and no tree was inserted under it.
    offered: bool,
    /// The time that new trees are stamped with, in microseconds that wrap.
    pub(crate) now_us: u32,
    /// An ack has come for a tree that was gone.
    pub(crate) heard_late_ack: bool,
}

struct Slot<Id> {
    /// Of its latest tree.
    root: RootId,
    /// The time since the first sweep that saw its tree, or `UNSEEN`. Sweeps do the timekeeping,
    /// so an emit reads no clock and a tree never expires early.
    age_ms: u32,
    /// When the turn began that emitted its latest tree.
    born_us: u32,
    tree: Option<Tree<Id>>,
}

struct Tree<Id> {
    id: Id,
    /// The XOR of the edges that have been heard of once.
    open_edges: NonZeroU64,
}

const UNSEEN: u32 = u32::MAX;

impl<Id> Pending<Id> {
    pub(crate) fn new(spout: TaskId, first_generation: u64) -> Self {
        Self {
            first_root: RootId::first_of(spout, first_generation),
            slots: Vec::new(),
            free: Vec::new(),
            len: 0,
            offered: false,
            now_us: 0,
            heard_late_ack: false,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// A fresh id for the next [`insert`](Self::insert), or `None` if every slot is taken. It may be
    /// abandoned: signals for it are then ignored.
    #[inline(always)]
    pub(crate) fn next_root(&mut self) -> Option<RootId> {
        if self.offered {
            self.withdraw_offer();
        }
        let root = match self.free.get(self.len) {
            Some(&root) => root,
            None => self.grow()?,
        };
        self.offered = true;
        Some(root)
    }

    /// Tuples may be under way with the abandoned id, so no tree may ever get it.
    #[cold]
    fn withdraw_offer(&mut self) {
        self.free[self.len] = self.free[self.len].next_generation();
        self.offered = false;
    }

    /// Adds a free slot, and returns its first id.
    #[cold]
    fn grow(&mut self) -> Option<RootId> {
        let root = self.first_root.in_slot(self.slots.len())?;
        self.slots.push(Slot { root, age_ms: UNSEEN, born_us: 0, tree: None });
        self.free.push(root);
        Some(root)
    }

    /// Starts tracking the latest [`next_root`](Self::next_root), whose tuples' edges XOR to `edges`.
    #[inline(always)]
    pub(crate) fn insert(&mut self, root: RootId, edges: NonZeroU64, id: Id) {
        let tree = Some(Tree { id, open_edges: edges });
        self.slots[root.slot()] = Slot { root, age_ms: UNSEEN, born_us: self.now_us, tree };
        (self.len, self.offered) = (self.len + 1, false);
    }

    /// Applies an ack, and gives the message id if that completes its tree.
    #[inline]
    pub(crate) fn ack(&mut self, ack: Anchor) -> Option<Id> {
        let slot = self.slots.get_mut(ack.root.slot()).filter(|slot| slot.root == ack.root);
        let Some(Slot { tree: tree @ Some(_), .. }) = slot else {
            self.heard_late_ack = true;
            return None;
        };
        let open_edges = &mut tree.as_mut()?.open_edges;
        if let Some(still_open) = NonZeroU64::new(open_edges.get() ^ ack.edge) {
            *open_edges = still_open;
            return None;
        }
        let id = tree.take()?.id;
        self.free_slot(ack.root);
        Some(id)
    }

    /// How long ago the tree was born that was handed back last.
    #[inline]
    pub(crate) fn latest_age_us(&self) -> u32 {
        self.now_us.wrapping_sub(self.slots[self.free[self.len].slot()].born_us)
    }

    /// Moves the birth of the trees since [`len`](Self::len) was `before` to `now_us`. None may have been
    /// handed back meanwhile.
    pub(crate) fn restamp(&mut self, before: usize, now_us: u32) {
        for root in &self.free[before..self.len] {
            self.slots[root.slot()].born_us = now_us;
        }
    }

    pub(crate) fn fail(&mut self, root: RootId) -> Option<Id> {
        self.tree(root)?;
        self.remove(root.slot())
    }

    pub(crate) fn reset_timeout(&mut self, root: RootId) {
        if self.tree(root).is_some() {
            self.slots[root.slot()].age_ms = UNSEEN;
        }
    }

    /// Ages every tree by the time since the last sweep, and expires those that reach `timeout`.
    pub(crate) fn sweep(
        &mut self,
        elapsed: Duration,
        timeout: Duration,
        mut expired: impl FnMut(Id),
    ) {
        let elapsed_ms = u32::try_from(elapsed.as_millis()).unwrap_or(UNSEEN);
        for index in 0..self.slots.len() {
            let Slot { age_ms, tree: Some(_), .. } = &mut self.slots[index] else { continue };
            *age_ms = match *age_ms {
                UNSEEN => 0,
                seen => seen.saturating_add(elapsed_ms).min(UNSEEN - 1),
            };
            if Duration::from_millis((*age_ms).into()) >= timeout {
                self.remove(index).into_iter().for_each(&mut expired);
            }
        }
    }

    /// Gives up on every tree.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Id> {
        (0..self.slots.len()).filter_map(|index| self.remove(index))
    }

    #[inline]
    fn tree(&mut self, root: RootId) -> Option<&mut Tree<Id>> {
        let slot = self.slots.get_mut(root.slot())?;
        slot.tree.as_mut().filter(|_| slot.root == root)
    }

    #[inline]
    fn remove(&mut self, index: usize) -> Option<Id> {
        let slot = &mut self.slots[index];
        let (root, tree) = (slot.root, slot.tree.take()?);
        self.free_slot(root);
        Some(tree.id)
    }

    #[inline(always)]
    fn free_slot(&mut self, root: RootId) {
        if self.offered {
            self.withdraw_offer();
        }
        self.len -= 1;
        self.free[self.len] = root.next_generation();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn track(table: &mut Pending<u32>, edge: u64, id: u32) -> Anchor {
        let root = table.next_root().unwrap();
        table.insert(root, edge.try_into().unwrap(), id);
        Anchor { root, edge }
    }

    fn sweep(table: &mut Pending<u32>) -> Vec<u32> {
        let mut expired = Vec::new();
        table.sweep(SECOND, 2 * SECOND, |id| expired.push(id));
        expired
    }

    #[test]
    fn any_order_of_acks_and_fails_gives_one_right_verdict() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut table = Pending::new(TaskId(1), seed);
            let (mut signals, mut expected) = (Vec::new(), Vec::new());
            for id in 0..20 {
                // A chain of tuples, each of which either acks with its child's edge or fails.
                let mut anchor = track(&mut table, rng.u64(1..), id);
                let mut all_acked = true;
                for left in (0..rng.u8(1..6)).rev() {
                    let child = if left == 0 { 0 } else { rng.u64(1..) };
                    let acks = rng.u8(..8) > 0;
                    signals.push((acks, anchor.with_children(child)));
                    all_acked &= acks;
                    anchor.edge = child;
                }
                expected.push((id, all_acked));
            }
            rng.shuffle(&mut signals);
            let verdict = |(acks, anchor): (bool, Anchor)| {
                if acks { table.ack(anchor) } else { table.fail(anchor.root) }.map(|id| (id, acks))
            };
            let mut verdicts: Vec<_> = signals.into_iter().filter_map(verdict).collect();
            verdicts.sort_unstable();
            assert_eq!(verdicts, expected, "seed {seed}");
            assert_eq!(table.len(), 0);
        }
    }

    #[test]
    fn a_late_signal_leaves_the_slots_next_tree_alone() {
        let mut table = Pending::new(TaskId(1), 0);
        let old = track(&mut table, 7, 1);
        assert_eq!(table.fail(old.root), Some(1));
        assert_eq!(table.ack(old), None);
        let new = track(&mut table, 7, 2);
        assert_eq!((table.ack(old), table.fail(old.root)), (None, None));
        assert_eq!(table.ack(new), Some(2));
    }

    #[test]
    fn an_abandoned_id_is_never_given_to_a_tree() {
        let mut table = Pending::new(TaskId(1), 0);
        let first = track(&mut table, 7, 1);
        let abandoned = [table.next_root(), table.next_root()];
        table.ack(first);
        let later = [2, 3].map(|id| Some(track(&mut table, 7, id).root));
        assert!(abandoned[0] != abandoned[1] && later.iter().all(|root| !abandoned.contains(root)));
    }

    #[test]
    fn a_generation_wraps_within_its_field() {
        let mut table = Pending::new(TaskId(2), u64::MAX);
        let last = track(&mut table, 7, 1);
        table.ack(last);
        assert_eq!(table.next_root(), Some(RootId::first_of(TaskId(2), 0)));
    }

    #[test]
    fn a_signal_from_before_a_restart_completes_nothing() {
        let old = track(&mut Pending::new(TaskId(1), 100), 7, 1);
        let mut table = Pending::new(TaskId(1), 200);
        track(&mut table, 7, 1);
        assert_eq!((table.ack(old), table.fail(old.root), table.len()), (None, None, 1));
    }

    #[test]
    fn a_tree_ages_from_its_first_sweep_or_its_reset() {
        let mut table = Pending::new(TaskId(1), 0);
        track(&mut table, 7, 1);
        let kept = track(&mut table, 9, 2);
        assert!(sweep(&mut table).is_empty() && sweep(&mut table).is_empty());
        table.reset_timeout(kept.root);
        assert_eq!(sweep(&mut table), [1]);
        assert_eq!([sweep(&mut table), sweep(&mut table)], [vec![], vec![2]]);
    }
}
