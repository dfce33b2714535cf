//! The keys of grouped streams.

use std::borrow::{Borrow, Cow};
use std::hash::Hash;
use std::marker::PhantomData;

use crate::engine::base::impl_debug;
use crate::engine::tuple::{Input, Key, KeyHasher, Tuple};
use crate::trident::GroupKey;

/// Finds a tuple's key. [`group_by`](super::TridentStream::group_by) and
/// [`group_by_ref`](super::TridentStream::group_by_ref) make one from a closure.
///
/// Only Microburst implements it.
pub trait KeySelector<T: Tuple>: Clone + Send + Sync + 'static {
    /// The key's type.
    type Key: GroupKey + Borrow<Self::Borrowed>;

    #[doc(hidden)]
    type Borrowed: ToOwned<Owned = Self::Key> + Key + Hash + Eq + ?Sized + 'static;

    #[doc(hidden)]
    fn select<'a>(&self, tuple: Input<'a, T>) -> Cow<'a, Self::Borrowed>;
}

/// A closure that makes a key.
#[derive(Clone)]
pub struct ByValue<F>(pub(super) F);

impl_debug!(ByValue<F> {});

impl<T: Tuple, K: GroupKey, F> KeySelector<T> for ByValue<F>
where
    F: Fn(&T::Archived) -> K + Clone + Send + Sync + 'static,
{
    type Key = K;
    type Borrowed = K;

    #[inline]
    fn select<'a>(&self, tuple: Input<'a, T>) -> Cow<'a, K> {
        Cow::Owned(self.0(&tuple))
    }
}

/// A closure that borrows a key.
pub struct ByRef<F, Q: ?Sized>(pub(super) F, pub(super) PhantomData<fn(&Q)>);

impl_debug!(ByRef<F, Q> {} where Q: ?Sized);

impl<F: Clone, Q: ?Sized> Clone for ByRef<F, Q> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Tuple, Q, F> KeySelector<T> for ByRef<F, Q>
where
    Q: ToOwned<Owned: GroupKey> + Key + Hash + Eq + ?Sized + 'static,
    F: Fn(&T::Archived) -> &Q + Clone + Send + Sync + 'static,
{
    type Key = Q::Owned;
    type Borrowed = Q;

    #[inline]
    fn select<'a>(&self, tuple: Input<'a, T>) -> Cow<'a, Q> {
        Cow::Borrowed(self.0(tuple.archived()))
    }
}

/// Which of `count` parts a key falls in, by the rule of the engine's fields grouping.
#[inline]
pub(in crate::trident) fn partition_of(key: &(impl Key + ?Sized), count: usize) -> usize {
    let mut hasher = KeyHasher::default();
    key.hash_key(&mut hasher);
    ((u128::from(hasher.finish()) * count as u128) >> 64) as usize
}
