//! Ordinary programs on one thread and the virtual clock, for callgrind to count their instructions. That figure is
//! steady where timings are not. `docs/performance.md` has the method.
//!
//! `instructions CASE TUPLES` runs one case. With no arguments it runs each briefly, and checks its result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::{Stream, Tuple};

type Event = [u64; 6];
type Payload = [u64; 128];
type Outcome = Result<(), Failure>;

const SUBSCRIBERS: usize = 8;

/// Emits `make(0)`, `make(1)` and so on, tracked.
struct Source<F> {
    numbers: std::ops::Range<u64>,
    make: F,
}

impl<T: Tuple, F: Fn(u64) -> T + 'static> Component for Source<F> {
    type Output = T;
}

impl<T: Tuple, F: Fn(u64) -> T + 'static> Spout for Source<F> {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<T, ()>) -> Result<Next, Failure> {
        let Some(number) = self.numbers.next() else { return Ok(Next::Done) };
        out.emit_tracked((self.make)(number), ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}

/// Adds up every eighth number of its tuples.
struct Sum {
    own: u64,
    total: Arc<AtomicU64>,
}

impl Component for Sum {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Outcome {
        self.total.fetch_add(self.own, Ordering::Relaxed);
        Ok(())
    }
}

impl<const N: usize> BasicBolt<[u64; N]> for Sum {
    fn execute(&mut self, numbers: Input<[u64; N]>, _: &mut Emitter<()>) -> Outcome {
        self.own += (0..N.div_ceil(8)).map(|line| numbers[8 * line].to_native()).sum::<u64>();
        Ok(())
    }
}

struct Step<const FIELD: usize>;

impl<const FIELD: usize> Component for Step<FIELD> {
    type Output = Event;
}

impl<const FIELD: usize> BasicBolt<Event> for Step<FIELD> {
    fn execute(&mut self, event: Input<Event>, out: &mut Emitter<Event>) -> Outcome {
        let mut event = event.map(|number| number.to_native());
        event[FIELD] += 1;
        Ok(out.emit(event)?)
    }
}

fn step<const FIELD: usize>(
    topology: &mut TopologyBuilder,
    events: &Stream<Event>,
) -> Stream<Event> {
    topology.bolt(&format!("step-{FIELD}"), 1, |_| Step::<FIELD>).shuffle_grouping(events).output()
}

fn source<T: Tuple>(
    tuples: u64,
    make: impl Fn(u64) -> T + Copy + Send + 'static,
) -> (TopologyBuilder, Stream<T>) {
    let mut topology = TopologyBuilder::new("instructions");
    let stream = topology.spout("source", 1, move |_| Source { numbers: 0..tuples, make }).output();
    (topology, stream)
}

fn sum<const N: usize>(
    mut topology: TopologyBuilder,
    stream: &Stream<[u64; N]>,
    tasks: usize,
    acks: bool,
) -> Result<u64, Failure> {
    let total = Arc::new(AtomicU64::new(0));
    let shared = Arc::clone(&total);
    topology
        .bolt("sum", tasks, move |_| Sum { own: 0, total: Arc::clone(&shared) })
        .all_grouping(stream);
    Simulation::new(topology.build()?, Config::default().acks(acks))?.finish()?;
    Ok(total.load(Ordering::Relaxed))
}

fn chain(tuples: u64, acks: bool) -> Result<u64, Failure> {
    let (mut topology, events) = source(tuples, |number| [number; 6]);
    let steps = [step::<0>, step::<1>, step::<2>, step::<3>, step::<4>, step::<5>];
    let events = steps.iter().fold(events, |events, step| step(&mut topology, &events));
    Ok(sum(topology, &events, 1, acks)? - tuples)
}

fn fan_out(tuples: u64) -> Result<u64, Failure> {
    let (topology, payloads) = source(tuples, |number| -> Payload { [number; _] });
    Ok(sum(topology, &payloads, SUBSCRIBERS, true)?
        / (SUBSCRIBERS * size_of::<Payload>() / 64) as u64)
}

fn handles(tuples: u64) -> Result<u64, Failure> {
    const CAPACITY: usize = 1024;
    let mut topology = TopologyBuilder::new("instructions");
    let (feed, numbers) = topology.feed::<u64>("numbers", CAPACITY);
    let numbers = numbers.output();
    let add_one = |number: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(*number + 1)?);
    let results = topology.bolt_fn("add", 1, add_one).shuffle_grouping(&numbers).output();
    let output = topology.output("results", &results, CAPACITY);

    let (mut simulation, mut total) = (Simulation::new(topology.build()?, Config::default())?, 0);
    for first in (0..tuples).step_by(CAPACITY) {
        (first..tuples).take(CAPACITY).try_for_each(|number| feed.send(number))?;
        simulation.settle();
        total += output.try_iter().sum::<u64>();
    }
    Ok(total - tuples)
}

fn run(case: &str, tuples: u64) -> Outcome {
    let total = match case {
        "chain" => chain(tuples, false)?,
        "chain-acked" => chain(tuples, true)?,
        "fan-out" => fan_out(tuples)?,
        "handles" => handles(tuples)?,
        _ => return Err(Failure::new(format!("there is no case `{case}`"))),
    };
    assert_eq!(total, tuples * (tuples - 1) / 2, "{case}");
    Ok(())
}

fn main() -> Outcome {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    match &args[..] {
        [case, tuples] => run(case, tuples.parse()?),
        _ => ["chain", "chain-acked", "fan-out", "handles"]
            .iter()
            .try_for_each(|case| run(case, 10_000)),
    }
}
