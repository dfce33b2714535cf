//! Cheap steps on a stream, composed at compile time into one bolt, with no hop between them.

use std::marker::PhantomData;

use super::{Declarer, TopologyBuilder};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{BasicBolt, Component, EmitError, Emitter};
use crate::engine::plan::Stream;
use crate::engine::tuple::{AsTuple, Input, Tuple};

/// A stream and the steps to take on each of its tuples. [`TopologyBuilder::fuse`] makes them one bolt.
///
/// A step gets the [`Input`], read in place, until one has mapped it. From there on, steps pass plain
/// values, and only the last one's must be a tuple. No value can borrow from the input: to emit pieces of
/// it without copying them, write a [`bolt_fn`](TopologyBuilder::bolt_fn).
///
/// ```
/// use microburst::prelude::*;
///
/// let mut topology = TopologyBuilder::new("odd squares");
/// let (feed, texts) = topology.feed::<String>("texts", 16);
/// let steps = texts
///     .output()
///     .filter_map(|text| text.parse::<u64>().ok())
///     .flat_map(|end| 0..end)
///     .filter(|number| number % 2 == 1)
///     .map(|number| number * number);
/// let squares = topology.fuse("squares", 1, steps).output();
/// let output = topology.output("results", &squares, 16);
///
/// feed.send_all(["six", "6"].map(String::from))?;
/// feed.close();
/// topology.build()?.run(Config::default())?;
/// assert_eq!(output.collect::<Vec<_>>(), [1, 9, 25]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "steps do nothing until `TopologyBuilder::fuse` makes them a bolt"]
#[derive(Clone)]
pub struct Fused<S: Steps> {
    stream: Stream<S::Input>,
    steps: S,
}

impl_debug!(Fused<S> { stream } where S: Steps);

/// The steps of a [`Fused`] stream. Each task gets a clone of them.
///
/// Only Microburst implements it.
pub trait Steps: Clone + Send + 'static {
    /// The tuple type of the stream that they read.
    type Input: Tuple;
    /// What the last step yields.
    type Item<'a>;

    /// Gives `next` each item that comes of `input`.
    #[doc(hidden)]
    fn apply<'a>(
        &mut self,
        input: Input<'a, Self::Input>,
        next: impl FnMut(Self::Item<'a>) -> Result<(), EmitError>,
    ) -> Result<(), EmitError>;
}

impl TopologyBuilder {
    /// Adds one basic bolt that takes all of these steps, and emits what the last one yields.
    ///
    /// It subscribes to their stream by shuffle grouping. To replace that, call another grouping on the
    /// declarer, with the same stream. The steps share the bolt's metrics, and its fate after a panic.
    pub fn fuse<S, U>(
        &mut self,
        id: &str,
        parallelism: usize,
        Fused { stream, steps }: Fused<S>,
    ) -> Declarer<'_, impl BasicBolt<S::Input, Output = U> + use<S, U>>
    where
        S: for<'a> Steps<Item<'a>: AsTuple<U>>,
        U: Tuple,
    {
        let bolt = self.bolt(id, parallelism, move |_| FusedBolt(steps.clone(), PhantomData));
        bolt.shuffle_grouping(&stream)
    }
}

struct FusedBolt<S, U>(S, PhantomData<fn() -> U>);

impl<S: Steps, U: Tuple> Component for FusedBolt<S, U> {
    type Output = U;
}

impl<S: for<'a> Steps<Item<'a>: AsTuple<U>>, U: Tuple> BasicBolt<S::Input> for FusedBolt<S, U> {
    #[inline(always)]
    fn execute(&mut self, input: Input<S::Input>, out: &mut Emitter<U>) -> Result<(), Failure> {
        Ok(self.0.apply(
            input,
            #[inline(always)]
            |item| out.emit(item),
        )?)
    }
}

impl<T: Tuple> Stream<T> {
    /// Begins a [`Fused`] bolt with [`Fused::map`].
    pub fn map<U, F>(&self, map: F) -> Fused<Map<Read<T>, F>>
    where
        F: FnMut(Input<T>) -> U + Clone + Send + 'static,
    {
        self.read().map(map)
    }

    /// Begins a [`Fused`] bolt with [`Fused::filter`].
    pub fn filter<F>(&self, keep: F) -> Fused<Filter<Read<T>, F>>
    where
        F: FnMut(&Input<T>) -> bool + Clone + Send + 'static,
    {
        self.read().filter(keep)
    }

    /// Begins a [`Fused`] bolt with [`Fused::filter_map`].
    pub fn filter_map<U, F>(&self, map: F) -> Fused<FlatMap<Read<T>, F>>
    where
        F: FnMut(Input<T>) -> Option<U> + Clone + Send + 'static,
    {
        self.read().filter_map(map)
    }

    /// Begins a [`Fused`] bolt with [`Fused::flat_map`].
    pub fn flat_map<I: IntoIterator, F>(&self, map: F) -> Fused<FlatMap<Read<T>, F>>
    where
        F: FnMut(Input<T>) -> I + Clone + Send + 'static,
    {
        self.read().flat_map(map)
    }

    fn read(&self) -> Fused<Read<T>> {
        Fused { stream: self.clone(), steps: Read(PhantomData) }
    }
}

impl<S: Steps> Fused<S> {
    /// Replaces each item with what `map` makes of it.
    pub fn map<U, F>(self, map: F) -> Fused<Map<S, F>>
    where
        F: FnMut(S::Item<'_>) -> U + Clone + Send + 'static,
    {
        Fused { stream: self.stream, steps: Map(self.steps, map) }
    }

    /// Drops the items that `keep` refuses. A tuple of which nothing is left is acked.
    pub fn filter<F>(self, keep: F) -> Fused<Filter<S, F>>
    where
        F: FnMut(&S::Item<'_>) -> bool + Clone + Send + 'static,
    {
        Fused { stream: self.stream, steps: Filter(self.steps, keep) }
    }

    /// Replaces each item with what `map` makes of it, or drops it for `None`.
    pub fn filter_map<U, F>(self, map: F) -> Fused<FlatMap<S, F>>
    where
        F: FnMut(S::Item<'_>) -> Option<U> + Clone + Send + 'static,
    {
        self.flat_map(map)
    }

    /// Replaces each item with all that `map` makes of it.
    pub fn flat_map<I: IntoIterator, F>(self, map: F) -> Fused<FlatMap<S, F>>
    where
        F: FnMut(S::Item<'_>) -> I + Clone + Send + 'static,
    {
        Fused { stream: self.stream, steps: FlatMap(self.steps, map) }
    }
}

/// No step yet: it yields the input.
pub struct Read<T>(PhantomData<fn() -> T>);

/// The earlier steps, and a function of what they yield.
#[derive(Clone)]
pub struct Map<S, F>(S, F);

/// The earlier steps, and a test of what they yield.
#[derive(Clone)]
pub struct Filter<S, F>(S, F);

/// The earlier steps, and a function from what they yield to any number of items.
#[derive(Clone)]
pub struct FlatMap<S, F>(S, F);

impl_debug!(Read<T> {});
impl_debug!(Map < S, F > {});
impl_debug!(Filter < S, F > {});
impl_debug!(FlatMap < S, F > {});

impl<T> Clone for Read<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T: Tuple> Steps for Read<T> {
    type Input = T;
    type Item<'a> = Input<'a, T>;

    #[inline(always)]
    fn apply<'a>(
        &mut self,
        input: Input<'a, T>,
        mut next: impl FnMut(Self::Item<'a>) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        next(input)
    }
}

impl<S: Steps, U, F> Steps for Map<S, F>
where
    F: FnMut(S::Item<'_>) -> U + Clone + Send + 'static,
{
    type Input = S::Input;
    type Item<'a> = U;

    #[inline(always)]
    fn apply<'a>(
        &mut self,
        input: Input<'a, S::Input>,
        mut next: impl FnMut(Self::Item<'a>) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        let Self(earlier, map) = self;
        earlier.apply(
            input,
            #[inline(always)]
            |item| next(map(item)),
        )
    }
}

impl<S: Steps, F> Steps for Filter<S, F>
where
    F: FnMut(&S::Item<'_>) -> bool + Clone + Send + 'static,
{
    type Input = S::Input;
    type Item<'a> = S::Item<'a>;

    #[inline(always)]
    fn apply<'a>(
        &mut self,
        input: Input<'a, S::Input>,
        mut next: impl FnMut(Self::Item<'a>) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        let Self(earlier, keep) = self;
        earlier.apply(
            input,
            #[inline(always)]
            |item| if keep(&item) { next(item) } else { Ok(()) },
        )
    }
}

impl<S: Steps, I: IntoIterator, F> Steps for FlatMap<S, F>
where
    F: FnMut(S::Item<'_>) -> I + Clone + Send + 'static,
{
    type Input = S::Input;
    type Item<'a> = I::Item;

    #[inline(always)]
    fn apply<'a>(
        &mut self,
        input: Input<'a, S::Input>,
        mut next: impl FnMut(Self::Item<'a>) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        let Self(earlier, map) = self;
        earlier.apply(
            input,
            #[inline(always)]
            |item| map(item).into_iter().try_for_each(&mut next),
        )
    }
}
