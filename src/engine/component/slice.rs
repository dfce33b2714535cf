//! Several received tuples at once.

use std::fmt;

use rkyv::util::AlignedVec;

use crate::engine::base::impl_debug;
use crate::engine::flow::Tuples;
use crate::engine::tuple::{Input, Tuple};

/// The tuples that a [`SliceBolt`](crate::SliceBolt) gets in one call, read in place. There is at least one, and all
/// came from one task on one stream, in this order.
pub struct Slice<'a, T: Tuple> {
    tuples: Tuples<'a, T>,
    /// Empty unless `T` has a fixed size.
    archives: &'a [T::Archived],
}

impl<'a, T: Tuple> Slice<'a, T> {
    #[inline]
    pub(crate) fn new(tuples: Tuples<'a, T>, buffer: &'a mut AlignedVec) -> Self {
        Self { tuples, archives: tuples.archives(buffer) }
    }

    /// `buffer` stands in for a frame.
    pub(crate) fn of_one(input: Input<'a, T>, buffer: &'a mut AlignedVec) -> Self {
        Self {
            tuples: Tuples::of_one(input, buffer),
            archives: std::slice::from_ref(input.archived()),
        }
    }

    /// The number of tuples.
    #[expect(clippy::len_without_is_empty, reason = "it never is")]
    #[inline]
    pub fn len(&self) -> usize {
        self.tuples.len()
    }

    /// The tuples, as a [`BasicBolt`](crate::BasicBolt) would get them.
    #[inline]
    pub fn iter(&self) -> SliceIter<'a, T> {
        SliceIter(self.tuples)
    }

    /// The archived values side by side. It compiles only for a type of fixed size: one with no `String`, `Vec`, `Box`
    /// or opaque field.
    #[inline]
    pub fn as_slice(&self) -> &'a [T::Archived] {
        const { assert!(T::FIXED_SIZE, "tuples that vary in size do not lie side by side: use `iter`") };
        self.archives
    }
}

impl<T: Tuple> Clone for Slice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Tuple> Copy for Slice<'_, T> {}

impl<T: Tuple<Archived: fmt::Debug>> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<'a, T: Tuple> IntoIterator for Slice<'a, T> {
    type Item = Input<'a, T>;
    type IntoIter = SliceIter<'a, T>;

    #[inline]
    fn into_iter(self) -> SliceIter<'a, T> {
        self.iter()
    }
}

/// The tuples of a [`Slice`].
pub struct SliceIter<'a, T>(Tuples<'a, T>);

impl_debug!(SliceIter<'a, T> {});

impl<'a, T: Tuple> Iterator for SliceIter<'a, T> {
    type Item = Input<'a, T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Input<'a, T>> {
        self.0.next().map(|tuple| tuple.input)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T: Tuple> ExactSizeIterator for SliceIter<'_, T> {}
