//! From the host through one step and back to the host, a number a call, as programs embed a topology.

use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use microburst::prelude::*;
use microburst::{Feed, Output, Running};

use super::numbers::sum_below;
use super::sources::sum;
use crate::harness::{Size, median_time, millions_per_second, pin};

const NUMBERS: u64 = 2_000_000;
const TRIPS: u64 = 40_000;
const CAPACITY: usize = 1024;

fn start_topology() -> (Feed<u64>, Output<u64>, Running) {
    let mut topology = TopologyBuilder::new("handles");
    let (feed, numbers) = topology.feed::<u64>("numbers", CAPACITY);
    let numbers = numbers.output();
    let double = |number: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(*number * 2)?);
    let doubled = topology.bolt_fn("double", 1, double).shuffle_grouping(&numbers).output();
    let output = topology.output("doubled", &doubled, CAPACITY);
    (feed, output, topology.build().unwrap().start(Config::default()).unwrap())
}

/// The thread is pinned where the executor is.
fn start_thread() -> (Sender<u64>, Receiver<u64>) {
    let [(feed, numbers), (doubled, output)] =
        [(); 2].map(|()| crossbeam_channel::bounded(CAPACITY));
    thread::spawn(move || {
        pin(0);
        numbers.iter().try_for_each(|number| doubled.send(number * 2))
    });
    (feed, output)
}

/// One thread sends and another receives, both on the core that the step leaves free.
fn rate(
    total: u64,
    began: Instant,
    send: impl Fn(u64) + Send,
    output: impl Iterator<Item = u64> + Send,
) -> f64 {
    thread::scope(|scope| {
        scope.spawn(move || {
            pin(1);
            (0..total).for_each(send);
        });
        scope.spawn(move || {
            pin(1);
            assert_eq!(sum(output), 2 * sum_below(total));
        });
    });
    millions_per_second(total, began.elapsed())
}

pub(super) fn feed(size: Size) -> f64 {
    let (began, (feed, output, running)) = (Instant::now(), start_topology());
    let rate = rate(size.of(NUMBERS), began, move |number| feed.send(number).unwrap(), output);
    assert_eq!(running.wait().unwrap().metrics.of("numbers").acked, size.of(NUMBERS));
    rate
}

pub(super) fn channels(size: Size) -> f64 {
    let (began, (feed, output)) = (Instant::now(), start_thread());
    rate(size.of(NUMBERS), began, move |number| feed.send(number).unwrap(), output.into_iter())
}

fn round_trip(size: Size, call: impl Fn(u64) -> u64 + Send) -> f64 {
    let caller = move || {
        pin(1);
        median_time(size.of(TRIPS), |number| assert_eq!(call(number), 2 * number))
    };
    thread::scope(|scope| scope.spawn(caller).join().expect("the run is correct"))
}

pub(super) fn feed_round_trip(size: Size) -> f64 {
    let (feed, output, running) = start_topology();
    let median =
        round_trip(size, |number| feed.send(number).map(|()| output.recv().unwrap()).unwrap());
    feed.close();
    running.wait().unwrap();
    median
}

pub(super) fn channels_round_trip(size: Size) -> f64 {
    let (feed, output) = start_thread();
    round_trip(size, |number| feed.send(number).map(|()| output.recv().unwrap()).unwrap())
}
