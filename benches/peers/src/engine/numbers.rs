//! Bare numbers, where nothing but the engine's own cost shows.

use std::time::Instant;

use microburst::prelude::*;
use timely::dataflow::channels::pact::Exchange;

use super::THREADS;
use super::sources::{BySlices, Expected, Numbered, OneByOne, Run, share, sum};
use super::timely_driver::{add_up, sum_on_workers};
use crate::harness::{Size, millions_per_second, on_two_cores};

const EXCHANGED: u64 = 40_000_000;
const PIPED: u64 = 10_000_000;
const NUMBERS_PER_ROUND: u64 = 16_384;

impl Numbered for u64 {
    #[inline]
    fn new(number: u64) -> Self {
        number
    }

    #[inline]
    fn digest(number: &Self::Archived) -> u64 {
        number.to_native()
    }
}

pub(super) fn sum_below(total: u64) -> u64 {
    total * (total - 1) / 2
}

pub(super) fn exchange(size: Size) -> f64 {
    let (tuples, run) = (size.of(EXCHANGED), Run::begin());
    let mut topology = TopologyBuilder::new("exchange");
    let source =
        move |task: &TaskContext| OneByOne::<u64, false>::new(share(tuples, task.task_index()));
    let numbers = topology.spout("source", THREADS, source).output();
    topology.bolt("sum", THREADS, run.sink::<false>()).fields_grouping(&numbers, WholeTuple);
    run.finish(topology, &Expected { tuples, acked: None, sum: sum_below(tuples) })
}

pub(super) fn exchange_slices(size: Size) -> f64 {
    let (tuples, run) = (size.of(EXCHANGED), Run::begin());
    let mut topology = TopologyBuilder::new("exchange");
    let source = move |task: &TaskContext| BySlices::<u64>::new(share(tuples, task.task_index()));
    let numbers = topology.spout("source", THREADS, source).output();
    topology.bolt("sum", THREADS, run.sink::<true>()).fields_grouping(&numbers, WholeTuple);
    let acked = Some(BySlices::<u64>::count(tuples));
    run.finish(topology, &Expected { tuples, acked, sum: sum_below(tuples) })
}

/// It routes by the number's low bit, which is cheaper than our hash.
pub(super) fn timely_exchange(size: Size) -> f64 {
    let total = size.of(EXCHANGED);
    let by_value = || Exchange::new(|&number: &u64| number);
    sum_on_workers(
        total,
        NUMBERS_PER_ROUND,
        sum_below(total),
        |number| number,
        move |numbers, total| add_up(numbers, by_value(), total, |number| *number),
    )
}

pub(super) fn pipe_acked(size: Size) -> f64 {
    let (tuples, run) = (size.of(PIPED), Run::begin());
    let mut topology = TopologyBuilder::new("pipe");
    let numbers =
        topology.spout("source", 1, move |_| OneByOne::<u64, true>::new(0..tuples)).output();
    let pass = |number: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(number.to_native())?);
    let passed = topology.bolt_fn("pass", 1, pass).shuffle_grouping(&numbers).output();
    topology.bolt("sum", 1, run.sink::<false>()).shuffle_grouping(&passed);
    run.finish(topology, &Expected { tuples, acked: Some(tuples), sum: sum_below(tuples) })
}

pub(super) fn channel_hop(size: Size) -> f64 {
    let (total, began) = (size.of(PIPED / 2), Instant::now());
    let (sender, receiver) = crossbeam_channel::bounded(8192);
    let send = move || (0..total).for_each(|number| sender.send(number).unwrap());
    assert_eq!(on_two_cores(move || sum(receiver), send), sum_below(total));
    millions_per_second(total, began.elapsed())
}
