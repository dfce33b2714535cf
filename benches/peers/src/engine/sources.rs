//! The two ends of most cases: spouts that make tuples of a range of numbers, and a bolt that adds them up.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::mpsc;
use std::time::Instant;

use microburst::prelude::*;
use microburst::{Report, Slice, SliceBolt, Tuple};

use super::THREADS;
use crate::harness::millions_per_second;

/// The numbers below `total` that source number `nth` emits.
pub(super) fn share(total: u64, nth: usize) -> Range<u64> {
    total * nth as u64 / THREADS as u64..total * (nth as u64 + 1) / THREADS as u64
}

/// A tuple that is made of its number, and of which a sink reads a number. Both sides use the same code.
pub(super) trait Numbered: Tuple {
    fn new(number: u64) -> Self;

    fn digest(tuple: &Self::Archived) -> u64;
}

/// Emits one tuple a call.
pub(super) struct OneByOne<T, const TRACKED: bool>(Range<u64>, PhantomData<T>);

impl<T, const TRACKED: bool> OneByOne<T, TRACKED> {
    pub(super) fn new(numbers: Range<u64>) -> Self {
        Self(numbers, PhantomData)
    }
}

impl<T: Tuple, const TRACKED: bool> Component for OneByOne<T, TRACKED> {
    type Output = T;
}

impl<T: Numbered, const TRACKED: bool> Spout for OneByOne<T, TRACKED> {
    type Id = u64;

    #[inline]
    fn next(&mut self, out: &mut SpoutEmitter<T, u64>) -> Result<Next, Failure> {
        let Some(number) = self.0.next() else { return Ok(Next::Done) };
        if TRACKED { out.emit_tracked(T::new(number), number) } else { out.emit(T::new(number)) }?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, number: u64, reason: FailReason) {
        panic!("tuple {number} has failed: {reason:?}");
    }
}

/// Emits one tracked slice a call.
pub(super) struct BySlices<T>(Range<u64>, PhantomData<T>);

impl<T> BySlices<T> {
    const LEN: u64 = (16 << 10) / size_of::<T>() as u64;

    pub(super) fn new(numbers: Range<u64>) -> Self {
        Self(numbers, PhantomData)
    }

    /// The slices that all sources together make of `total` tuples.
    pub(super) fn count(total: u64) -> u64 {
        (0..THREADS)
            .map(|nth| share(total, nth))
            .map(|it| (it.end - it.start).div_ceil(Self::LEN))
            .sum()
    }
}

impl<T: Tuple> Component for BySlices<T> {
    type Output = T;
}

impl<T: Numbered> Spout for BySlices<T> {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<T, u64>) -> Result<Next, Failure> {
        let first = self.0.start;
        self.0.start = self.0.end.min(first + Self::LEN);
        if first == self.0.start {
            return Ok(Next::Done);
        }
        out.emit_all_tracked((first..self.0.start).map(T::new), first)?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, first: u64, reason: FailReason) {
        panic!("the slice from {first} has failed: {reason:?}");
    }
}

/// Adds up digests, a tuple a call or, if `SLICES`, a slice a call.
#[derive(Clone)]
pub(super) struct Sum<const SLICES: bool>(u64, mpsc::Sender<u64>);

impl<const SLICES: bool> Sum<SLICES> {
    #[inline]
    pub(super) fn add(&mut self, digest: u64) {
        self.0 = self.0.wrapping_add(digest);
    }
}

impl<const SLICES: bool> Component for Sum<SLICES> {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        Ok(self.1.send(self.0)?)
    }
}

impl<T: Numbered> BasicBolt<T> for Sum<false> {
    #[inline]
    fn execute(&mut self, tuple: Input<T>, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.add(T::digest(&tuple));
        Ok(())
    }
}

impl<T: Numbered> SliceBolt<T> for Sum<true> {
    fn execute(&mut self, tuples: Slice<T>, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.add(sum(tuples.as_slice().iter().map(T::digest)));
        Ok(())
    }
}

pub(super) fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::wrapping_add)
}

/// One timed run of a topology whose spout is named `source`, and whose sinks are [`Sum`]s.
pub(super) struct Run {
    began: Instant,
    results: mpsc::Sender<u64>,
    sums: mpsc::Receiver<u64>,
}

/// What a run must come to.
pub(super) struct Expected {
    pub(super) tuples: u64,
    /// The messages that are acked, or `None` to run without acks.
    pub(super) acked: Option<u64>,
    pub(super) sum: u64,
}

impl Run {
    pub(super) fn begin() -> Self {
        let (results, sums) = mpsc::channel();
        Self { began: Instant::now(), results, sums }
    }

    pub(super) fn sink<const SLICES: bool>(
        &self,
    ) -> impl Fn(&TaskContext) -> Sum<SLICES> + use<SLICES> {
        let sink = Sum(0, self.results.clone());
        move |_| sink.clone()
    }

    /// Runs it to its end, checks it, and gives the rate.
    pub(super) fn finish(self, topology: TopologyBuilder, expected: &Expected) -> f64 {
        let config = Config::default().executors(THREADS).acks(expected.acked.is_some());
        let Report { metrics, .. } = topology.build().unwrap().run(config).unwrap();
        let elapsed = self.began.elapsed();
        assert_eq!(metrics.of("source").acked, expected.acked.unwrap_or(0));
        assert_eq!(sum(self.sums.try_iter()), expected.sum);
        millions_per_second(expected.tuples, elapsed)
    }
}
