//! A bolt's acks, gathered so that they reach their links in bulk.

use super::{Anchor, AnchorBytes};

const CAPACITY: usize = 64;

/// Acks for one tree tend to come in a row, and are folded into one.
pub(crate) struct AckBatch {
    /// The latest ack, which the next may still join. The ones before it are `acks[..len]`.
    open: Anchor,
    len: usize,
    acks: [AnchorBytes; CAPACITY],
}

impl AckBatch {
    pub(crate) fn new() -> Self {
        Self { open: Anchor::NONE, len: 0, acks: [[0; _]; CAPACITY] }
    }

    /// Says whether the batch is now full. It has no branch on the root, since where one tree's acks
    /// end cannot be predicted.
    #[inline(always)]
    pub(crate) fn push(&mut self, ack: Anchor) -> bool {
        let (open, len) = (self.open, self.len);
        let same_tree = ack.root == open.root;
        self.acks[len % CAPACITY] = open.to_bytes();
        self.open = ack.with_children(if same_tree { open.edge } else { 0 });
        self.len = len + usize::from(!same_tree);
        self.len == CAPACITY
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0 && self.open.root == Anchor::NONE.root
    }

    /// Takes all but the latest. The first may be [`Anchor::NONE`].
    pub(crate) fn take(&mut self) -> &[AnchorBytes] {
        &self.acks[..std::mem::take(&mut self.len)]
    }
}
