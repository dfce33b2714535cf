//! The three ways to aggregate a batch. Each task has a clone of the aggregator.

use std::ops::AddAssign;

use super::Storable;
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::engine::tuple::{Input, Tuple};

/// Folds values in any order and grouping, so each task folds its own before they cross to another.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::trident::Combiner;
///
/// #[derive(Clone)]
/// struct Longest;
///
/// impl Combiner<String> for Longest {
///     type Value = u64;
///
///     fn init(&self, word: Input<String>) -> Result<u64, Failure> {
///         Ok(word.len() as u64)
///     }
///
///     fn combine(&self, longest: &mut u64, other: u64) {
///         *longest = other.max(*longest);
///     }
/// }
/// ```
pub trait Combiner<T: Tuple>: Clone + Send + 'static {
    /// The type of the result.
    type Value: Storable;

    /// One tuple's value.
    fn init(&self, tuple: Input<T>) -> Result<Self::Value, Failure>;

    /// Adds `other` to `total`. It must be associative and commutative.
    fn combine(&self, total: &mut Self::Value, other: Self::Value);

    /// The result for an empty batch of an ungrouped stream, if that has one.
    fn zero(&self) -> Option<Self::Value> {
        None
    }
}

/// Folds tuples into a value one by one, so they all travel to the task that has it.
pub trait Reducer<T: Tuple>: Clone + Send + 'static {
    /// The type of the result.
    type Value: Storable;

    /// The value before any tuple.
    fn init(&self) -> Self::Value;

    /// Adds a tuple to the value. An error fails the batch.
    fn reduce(&self, value: &mut Self::Value, tuple: Input<T>) -> Result<(), Failure>;
}

/// Keeps any state for a batch, or for each of its groups, and emits any tuples at any time.
pub trait Aggregator<T: Tuple, K = ()>: Clone + Send + 'static {
    /// What it keeps.
    type State: 'static;
    /// What it emits.
    type Output: Tuple;

    /// Starts a group.
    fn init(&mut self, key: &K) -> Self::State;

    /// Takes one of the group's tuples.
    fn aggregate(
        &mut self,
        state: &mut Self::State,
        tuple: Input<T>,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;

    /// The group has had all its tuples.
    fn complete(
        &mut self,
        key: K,
        state: Self::State,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;
}

/// Counts tuples.
#[derive(Clone, Copy, Debug)]
pub struct Count;

impl<T: Tuple> Combiner<T> for Count {
    type Value = u64;

    #[inline]
    fn init(&self, _: Input<T>) -> Result<u64, Failure> {
        Ok(1)
    }

    #[inline]
    fn combine(&self, total: &mut u64, other: u64) {
        *total += other;
    }

    fn zero(&self) -> Option<u64> {
        Some(0)
    }
}

/// Adds up what a closure takes from each tuple, with its type's `+=`: choose one that cannot overflow.
#[derive(Clone, Copy, Debug)]
pub struct Sum<F>(pub F);

impl<T: Tuple, V, F> Combiner<T> for Sum<F>
where
    V: Storable + Default + AddAssign,
    F: Fn(Input<T>) -> V + Clone + Send + 'static,
{
    type Value = V;

    #[inline]
    fn init(&self, tuple: Input<T>) -> Result<V, Failure> {
        Ok(self.0(tuple))
    }

    #[inline]
    fn combine(&self, total: &mut V, other: V) {
        *total += other;
    }

    fn zero(&self) -> Option<V> {
        Some(V::default())
    }
}

/// A reducer as the aggregator that emits each key with its value.
#[derive(Clone)]
pub(super) struct Reducing<R>(pub(super) R);

impl<T: Tuple, K: Tuple, R: Reducer<T>> Aggregator<T, K> for Reducing<R> {
    type State = R::Value;
    type Output = (K, R::Value);

    fn init(&mut self, _: &K) -> R::Value {
        self.0.init()
    }

    fn aggregate(
        &mut self,
        value: &mut R::Value,
        tuple: Input<T>,
        _: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure> {
        self.0.reduce(value, tuple)
    }

    fn complete(
        &mut self,
        key: K,
        value: R::Value,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure> {
        Ok(out.emit((key, value))?)
    }
}
