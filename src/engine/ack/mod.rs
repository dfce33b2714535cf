//! Tuple trees, tracked by XOR without an acker task.
//!
//! Every edge of a tree has a random id, which reaches the root's cell twice: once when the tuple is
//! created and once when it is acked. The cell is zero exactly when the whole tree is done.

mod anchoring;
mod anchors;
mod batch;
mod mailbox;
mod pending;
mod split;
mod window;

pub(crate) use anchoring::{Anchoring, merge_trees};
pub use anchors::Anchors;
pub(crate) use anchors::Lineage;
pub(crate) use batch::AckBatch;
pub(crate) use mailbox::Mailbox;
pub(crate) use pending::Pending;
pub(crate) use split::Part;
pub(crate) use window::Window;

use crate::engine::base::TaskId;
use crate::engine::tuple::fold;

/// Names a tree: its spout task (16 bits), a slot in that task's table (24) and the slot's
/// generation (24).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RootId(u64);

impl RootId {
    /// No task has id 0, so this names no tree.
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const SLOTS: usize = 1 << 24;
    const GENERATION: u64 = (Self::SLOTS as u64 - 1) << 24;

    /// In slot 0, with the low bits of `generation`.
    fn first_of(spout: TaskId, generation: u64) -> Self {
        Self(u64::from(spout.0) << 48 | (generation << 24) & Self::GENERATION)
    }

    /// This id of slot 0, moved to `slot`. `None` if that is out of range.
    fn in_slot(self, slot: usize) -> Option<Self> {
        (slot < Self::SLOTS).then_some(Self(self.0 | slot as u64))
    }

    #[inline]
    fn next_generation(self) -> Self {
        Self(self.0 & !Self::GENERATION | self.0.wrapping_add(1 << 24) & Self::GENERATION)
    }

    #[inline]
    pub(crate) fn spout(self) -> TaskId {
        TaskId((self.0 >> 48) as u16)
    }

    #[inline]
    fn slot(self) -> usize {
        self.0 as usize % Self::SLOTS
    }
}

/// A tuple's place in one tree. As an ack, `edge` is the XOR of the edges that it settles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub(crate) root: RootId,
    pub(crate) edge: u64,
}

/// An anchor as it travels: the root, then the edge, little-endian and unaligned.
pub(crate) type AnchorBytes = [u8; 16];

impl Anchor {
    pub(crate) const NONE: Self = Self { root: RootId::NONE, edge: 0 };

    #[inline]
    pub(crate) fn from_bytes(bytes: &AnchorBytes) -> Self {
        let both = u128::from_le_bytes(*bytes);
        Self { root: RootId(both as u64), edge: (both >> 64) as u64 }
    }

    #[inline]
    pub(crate) fn to_bytes(self) -> AnchorBytes {
        (u128::from(self.edge) << 64 | u128::from(self.root.0)).to_le_bytes()
    }

    /// A failure has no use for its edge, so this value there says that a replay would fail too. A real edge is that
    /// with a chance of 2⁻⁶⁴.
    pub(crate) const FAILED_PERMANENTLY: u64 = u64::from_le_bytes(*b"for good");

    /// The ack of a tuple at this anchor, whose children's edges XOR to `children`.
    #[inline]
    pub(crate) fn with_children(self, children: u64) -> Self {
        Self { edge: self.edge ^ children, ..self }
    }
}

/// What a bolt tells a spout about a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Ack,
    Fail,
    /// A replay would fail too.
    FailPermanently,
    ResetTimeout,
}

/// A stream of random numbers: a counter through one wide multiplication.
#[derive(Debug)]
pub(crate) struct Random(u64);

impl Random {
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

    #[inline]
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The same stream without its first `count` numbers.
    #[inline]
    fn skip(self, count: u32) -> Self {
        Self(self.0.wrapping_add(Self::STEP.wrapping_mul(count.into())))
    }

    #[inline]
    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::STEP);
        fold(self.0, self.0 ^ 0xb7e1_5162_8aed_2a6b)
    }

    /// An edge id. Zero would be an edge that nobody has to ack.
    #[inline]
    pub(crate) fn edge(&mut self) -> u64 {
        self.next() | 1
    }
}
