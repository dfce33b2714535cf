//! The latency from a spout to a bolt on the other core, against what the hardware allows.

pub(crate) mod chart;
mod paced;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use crossbeam_utils::CachePadded;
use microburst::prelude::*;

use crate::harness::{Case, Size, insist, median, quantiles, time_round_trips};
use paced::Load;

const TRIPS: u64 = 100_000;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("hop-rtt", "ns", round_trip, ("bare cache line", cache_line)),
    Case::new("hop-p50", "ns", |size| quantile(size, paced::ours, 0.5), ("bare rtrb", |size| quantile(size, paced::bare, 0.5))),
    Case::new("hop-p90", "ns", |size| quantile(size, paced::ours, 0.9), ("bare rtrb", |size| quantile(size, paced::bare, 0.9))),
    // On a shared machine this one shows the host's stalls more than either side.
    Case::new("hop-p99", "ns", |size| quantile(size, paced::ours, 0.99), ("bare rtrb", |size| quantile(size, paced::bare, 0.99))),
];

fn quantile(size: Size, latencies: fn(Load) -> Vec<f64>, share: f64) -> f64 {
    let load = Load { per_second: 100_000, tuples: size.of(15_000) };
    let [latency] = quantiles(latencies(load), [share]);
    latency
}

/// Emits a tuple when the one before has been acked, and notes the time of each.
struct OneByOne {
    total: u64,
    times: Vec<Instant>,
    results: mpsc::Sender<Vec<Instant>>,
}

impl Component for OneByOne {
    type Output = u64;

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        Ok(self.results.send(std::mem::take(&mut self.times))?)
    }
}

impl Spout for OneByOne {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<u64, ()>) -> Result<Next, Failure> {
        let number = self.times.len() as u64;
        if number == self.total {
            return Ok(Next::Done);
        }
        self.times.push(Instant::now());
        out.emit_tracked(number, ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}

fn round_trip(size: Size) -> f64 {
    let (total, (results, times)) = (size.of(TRIPS), mpsc::channel());
    let mut topology = TopologyBuilder::new("hop");
    let spout = move |_: &TaskContext| OneByOne {
        total,
        times: Vec::with_capacity(total as usize),
        results: results.clone(),
    };
    let numbers = topology.spout("numbers", 1, spout).output();
    let ack = |_: Input<u64>, _: &mut Emitter<()>| Ok(());
    topology.bolt_fn("ack", 1, ack).shuffle_grouping(&numbers);
    let report = topology.build().unwrap().run(Config::default().executors(2).max_pending(1));
    assert_eq!(report.unwrap().metrics.of("numbers").acked, total);
    median(times.recv().unwrap().windows(2).map(|pair| (pair[1] - pair[0]).as_nanos() as f64))
}

/// The two cores take turns to add 1 to one number.
fn cache_line(size: Size) -> f64 {
    let line = CachePadded::new(AtomicU64::new(0));
    let wait_for = |value| insist(|| line.load(Ordering::Acquire) == value);
    let ping = |number| {
        line.store(2 * number + 1, Ordering::Release);
        wait_for(2 * number + 2);
    };
    let mut odd = (1..).step_by(2);
    let echo = || {
        let value = odd.next().unwrap();
        wait_for(value);
        line.store(value + 1, Ordering::Release);
    };
    1e3 * time_round_trips(size.of(TRIPS), ping, echo)
}
