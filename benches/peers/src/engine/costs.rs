//! What a topology with default settings costs while it has nothing to do, and before its first tuple.

use std::time::{Duration, Instant};

use microburst::prelude::*;
use microburst::{Feed, Running};
use rustix::time::{ClockId, clock_gettime};

use super::THREADS;
use crate::harness::Size;

/// Starts a word count's three stages, and waits for one tuple to pass them all.
fn start() -> (Feed<u64>, Running) {
    let pass = |number: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(number)?);
    let mut topology = TopologyBuilder::new("costs");
    let (feed, numbers) = topology.feed::<u64>("numbers", 1);
    let numbers = numbers.output();
    let first = topology.bolt_fn("first", THREADS, pass).shuffle_grouping(&numbers).output();
    let second = topology.bolt_fn("second", THREADS, pass).fields_grouping(&first, WholeTuple);
    let second = second.output();
    let output = topology.output("output", &second, 1);
    feed.send(7).unwrap();
    let running = topology.build().unwrap().start(Config::default()).unwrap();
    assert_eq!(output.recv(), Some(7));
    (feed, running)
}

fn stop((feed, running): (Feed<u64>, Running)) {
    feed.close();
    running.wait().unwrap();
}

pub(super) fn first_tuple(_: Size) -> f64 {
    let began = Instant::now();
    let run = start();
    let elapsed = began.elapsed();
    stop(run);
    elapsed.as_secs_f64() * 1e3
}

pub(super) fn idle_cpu(size: Size) -> f64 {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let run = start();
    let (began, spent_before) = (Instant::now(), cpu_time());
    std::thread::sleep(Duration::from_millis(size.of(300)));
    let share = (cpu_time() - spent_before).div_duration_f64(began.elapsed());
    stop(run);
    100.0 * share
}
