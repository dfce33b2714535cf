//! Bare numbers, where nothing but the engine's own cost shows.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use microburst::prelude::*;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};

use super::THREADS;
use super::timely_driver::{feed, on_workers};
use crate::harness::{Size, millions_per_second, pin};

const EXCHANGED: u64 = 60_000_000;
const PIPED: u64 = 12_000_000;
const NUMBERS_PER_ROUND: usize = 16_384;

/// The numbers below `total` that source number `nth` of `sources` emits.
fn share(total: u64, nth: usize, sources: usize) -> Range<u64> {
    total * nth as u64 / sources as u64..total * (nth as u64 + 1) / sources as u64
}

/// Checks that the sinks saw every number below `total`, and gives the rate.
fn rate(total: u64, elapsed: Duration, sums: impl IntoIterator<Item = u64>) -> f64 {
    assert_eq!(sums.into_iter().sum::<u64>(), total * (total - 1) / 2);
    millions_per_second(total, elapsed)
}

struct Numbers<const TRACKED: bool>(Range<u64>);

impl<const TRACKED: bool> Component for Numbers<TRACKED> {
    type Output = u64;
}

impl<const TRACKED: bool> Spout for Numbers<TRACKED> {
    type Id = u64;

    #[inline]
    fn next(&mut self, out: &mut SpoutEmitter<u64, u64>) -> Result<Next, Failure> {
        let Some(number) = self.0.next() else { return Ok(Next::Done) };
        if TRACKED { out.emit_tracked(number, number) } else { out.emit(number) }?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

struct Sum(u64, mpsc::Sender<u64>);

impl Component for Sum {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        Ok(self.1.send(self.0)?)
    }
}

impl BasicBolt<u64> for Sum {
    fn execute(&mut self, number: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.0 += number.to_native();
        Ok(())
    }
}

pub(super) fn exchange(size: Size) -> f64 {
    let (total, (results, sums)) = (size.of(EXCHANGED), mpsc::channel());
    let began = Instant::now();
    let mut topology = TopologyBuilder::new("exchange");
    let source =
        move |task: &TaskContext| Numbers::<false>(share(total, task.task_index(), THREADS));
    let numbers = topology.spout("numbers", THREADS, source).output();
    topology
        .bolt("sum", THREADS, move |_| Sum(0, results.clone()))
        .fields_grouping(&numbers, WholeTuple);
    topology.build().unwrap().run(Config::default().executors(THREADS).acks(false)).unwrap();
    rate(total, began.elapsed(), sums)
}

pub(super) fn timely_exchange(size: Size) -> f64 {
    let total = size.of(EXCHANGED);
    let began = Instant::now();
    let sums = on_workers(move |worker| {
        let mut input = InputHandle::<_, CapacityContainerBuilder<Vec<u64>>>::new();
        let (probe, sum) = (ProbeHandle::new(), Rc::new(Cell::new(0)));
        worker.dataflow(|scope| {
            let (numbers, sum) = (input.to_stream(scope), Rc::clone(&sum));
            let by_value = Exchange::new(|&number: &u64| number);
            let done = numbers.unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                by_value,
                "sum",
                |_, _| {
                    move |input, _| {
                        input.for_each(|_, batch| sum.set(sum.get() + batch.drain(..).sum::<u64>()))
                    }
                },
            );
            done.probe_with(&probe);
        });
        let mut batch = Vec::new();
        let Range { start, end } = share(total, worker.index(), THREADS);
        feed(worker, input, &probe, (start..end).step_by(NUMBERS_PER_ROUND), |input, first| {
            batch.extend((first..end).take(NUMBERS_PER_ROUND));
            input.send_batch(&mut batch);
        });
        sum.get()
    });
    rate(total, began.elapsed(), sums)
}

pub(super) fn pipe_acked(size: Size) -> f64 {
    let (total, (results, sums)) = (size.of(PIPED), mpsc::channel());
    let began = Instant::now();
    let mut topology = TopologyBuilder::new("pipe");
    let numbers = topology.spout("numbers", 1, move |_| Numbers::<true>(0..total)).output();
    let pass = topology.bolt_fn(
        "pass",
        1,
        #[inline(always)]
        |number: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(number.to_native())?),
    );
    let passed = pass.shuffle_grouping(&numbers).output();
    topology.bolt("sum", 1, move |_| Sum(0, results.clone())).shuffle_grouping(&passed);
    let report = topology.build().unwrap().run(Config::default().executors(THREADS)).unwrap();
    let elapsed = began.elapsed();
    assert_eq!(report.metrics.of("numbers").acked, total);
    rate(total, elapsed, sums)
}

pub(super) fn channel_hop(size: Size) -> f64 {
    let total = size.of(PIPED);
    let began = Instant::now();
    let (sender, receiver) = crossbeam_channel::bounded(8192);
    thread::spawn(move || {
        pin(0);
        (0..total).for_each(|number| sender.send(number).unwrap());
    });
    let sum = thread::spawn(move || {
        pin(1);
        receiver.iter().sum::<u64>()
    });
    let sum = sum.join().unwrap();
    rate(total, began.elapsed(), [sum])
}
