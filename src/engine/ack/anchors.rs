//! The parents of a new tuple.

use std::cell::Cell;
use std::collections::VecDeque;

use super::AnchorBytes;
use crate::engine::base::impl_debug;

/// What a child needs of its parent. Users cannot name it, which seals [`Anchors`].
#[derive(Clone, Copy)]
pub struct Lineage<'a> {
    pub(crate) anchors: &'a [AnchorBytes],
    /// The XOR of the edges to the parent's children, which its ack will carry.
    pub(crate) children: &'a Cell<u64>,
}

impl_debug!(Lineage<'a> {});

/// The parents of a new tuple: a receipt, or a pair, array, slice, `Vec` or `VecDeque` of them.
///
/// Only Microburst implements it.
pub trait Anchors {
    #[doc(hidden)]
    fn each(&self, visit: &mut dyn FnMut(Lineage));

    /// The parent, if there is exactly one.
    #[doc(hidden)]
    #[inline]
    fn only(&self) -> Option<Lineage<'_>> {
        None
    }
}

impl Anchors for Lineage<'_> {
    fn each(&self, visit: &mut dyn FnMut(Lineage)) {
        visit(*self);
    }

    #[inline]
    fn only(&self) -> Option<Lineage<'_>> {
        Some(*self)
    }
}

impl<A: Anchors + ?Sized> Anchors for &A {
    fn each(&self, visit: &mut dyn FnMut(Lineage)) {
        A::each(self, visit);
    }

    #[inline]
    fn only(&self) -> Option<Lineage<'_>> {
        A::only(self)
    }
}

impl<A: Anchors, B: Anchors> Anchors for (A, B) {
    fn each(&self, visit: &mut dyn FnMut(Lineage)) {
        self.0.each(visit);
        self.1.each(visit);
    }
}

macro_rules! lists_of_anchors {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<A: Anchors, $($generics)*> Anchors for $list {
            fn each(&self, visit: &mut dyn FnMut(Lineage)) {
                self.iter().for_each(|parent| parent.each(visit));
            }
        }
    )*};
}

lists_of_anchors!([] [A], [const N: usize] [A; N], [] Vec<A>, [] VecDeque<A>);
