//! One hop in an open loop. A latency runs from when its tuple was due, so a stall counts in full.

use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use microburst::prelude::*;

use crate::harness::{insist, on_two_cores};
use crate::ring::{Queue, Rtrb};

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) per_second: u64,
    pub(super) tuples: u64,
}

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

fn ns(time: Instant) -> u64 {
    (time - *EPOCH).as_nanos() as u64
}

impl Load {
    /// When each tuple is due. The first is late enough for the other side to be waiting.
    fn schedule(self) -> impl Iterator<Item = u64> {
        LazyLock::force(&EPOCH);
        let (start, gap) = (ns(Instant::now()) + 2_000_000, 1_000_000_000 / self.per_second);
        (0..self.tuples).map(move |nth| start + nth * gap)
    }
}

/// Latencies in nanoseconds. Its memory is touched in advance, so that no page fault is timed.
struct Log(Vec<f64>);

impl Log {
    fn new(load: Load) -> Self {
        let mut latencies = vec![1.0; load.tuples as usize];
        std::hint::black_box(&mut latencies).clear();
        Self(latencies)
    }

    #[inline]
    fn arrived(&mut self, due: u64) {
        self.0.push((ns(Instant::now()) - due) as f64);
    }
}

struct Paced<I: Iterator>(std::iter::Peekable<I>);

impl<I: Iterator + 'static> Component for Paced<I> {
    type Output = u64;
}

impl<I: Iterator<Item = u64> + 'static> Spout for Paced<I> {
    type Id = ();

    #[inline]
    fn next(&mut self, out: &mut SpoutEmitter<u64, ()>) -> Result<Next, Failure> {
        let Some(&due) = self.0.peek() else { return Ok(Next::Done) };
        if due > ns(out.now()) {
            return Ok(Next::IdleUntil(*EPOCH + Duration::from_nanos(due)));
        }
        self.0.next();
        out.emit_tracked(due, ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}

struct Arrivals(Log, mpsc::Sender<Vec<f64>>);

impl Component for Arrivals {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        Ok(self.1.send(std::mem::take(&mut self.0.0))?)
    }
}

impl BasicBolt<u64> for Arrivals {
    fn execute(&mut self, due: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.0.arrived(due.to_native());
        Ok(())
    }
}

/// Acked, with default settings.
pub(super) fn ours(load: Load) -> Vec<f64> {
    let (mut log, (results, latencies)) = (Some(Log::new(load)), mpsc::channel());
    let mut topology = TopologyBuilder::new("paced");
    let due = topology.spout("due", 1, move |_| Paced(load.schedule().peekable())).output();
    let arrivals = move |_: &TaskContext| Arrivals(log.take().unwrap(), results.clone());
    topology.bolt("arrivals", 1, arrivals).shuffle_grouping(&due);
    let report = topology.build().unwrap().run(Config::default().executors(2)).unwrap();
    assert_eq!(report.metrics.of("due").acked, load.tuples);
    latencies.recv().unwrap()
}

pub(super) fn bare(load: Load) -> Vec<f64> {
    let (mut log, (mut sender, mut receiver)) = (Log::new(load), Rtrb::ends());
    let receive = move || {
        insist(|| {
            Rtrb::receive(&mut receiver, |due| log.arrived(due));
            log.0.len() as u64 == load.tuples
        });
        log.0
    };
    let send = move || {
        for due in load.schedule() {
            while ns(Instant::now()) < due {}
            insist(|| Rtrb::send(&mut sender, due));
        }
    };
    on_two_cores(receive, send)
}
