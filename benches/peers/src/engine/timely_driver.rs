//! Runs timely as its own examples do: a pinned worker per core, fed in rounds.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use microburst::tuple::KeyHasher;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::ParallelizationContract;
use timely::dataflow::operators::{Exchange, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Stream};
use timely::worker::Worker;
use timely::{CommunicationConfig, ContainerBuilder};

use super::THREADS;
use super::sources::{share, sum};
use crate::harness::{millions_per_second, pin};

pub(super) type Batches<'s, T> = Stream<'s, usize, Vec<T>>;

/// What a worker does while it has nothing to do.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Spin,
    /// Between processes, a worker that spun would keep its own I/O threads off its core.
    Park,
}

/// A worker may run this many rounds ahead of the slowest, so that neither waits at every round.
const ROUNDS_AHEAD: usize = 4;

/// Workers in one process, which pass batches to each other without serializing them.
pub(super) fn on_workers<R: Send + 'static>(
    work: impl Fn(&mut Worker) -> R + Send + Sync + 'static,
) -> Vec<R> {
    execute(timely::Config::process(THREADS), work)
}

/// One worker of two processes. Its threads for sending and receiving may run on either core.
pub(super) fn as_process<R: Send + 'static>(
    process: usize,
    addresses: Vec<String>,
    work: impl Fn(&mut Worker) -> R + Send + Sync + 'static,
) -> R {
    // The second process connects to the first, and sleeps for a second if that is not listening yet.
    thread::sleep(Duration::from_millis(20) * process as u32);
    let communication = CommunicationConfig::Cluster {
        threads: 1,
        process,
        addresses,
        report: false,
        zerocopy: true,
    };
    let config = timely::Config { communication, worker: Default::default() };
    let meet_and_work = move |worker: &mut Worker| {
        meet(worker);
        work(worker)
    };
    execute(config, meet_and_work).remove(0)
}

/// Runs an empty dataflow to its end. One process may sleep for a second after the other has connected,
/// and that is no part of the work.
fn meet(worker: &mut Worker) {
    let mut input = InputHandle::<_, CapacityContainerBuilder<Vec<()>>>::new();
    let probe = ProbeHandle::new();
    worker.dataflow(|scope| _ = input.to_stream(scope).exchange(|()| 0).probe_with(&probe));
    feed(worker, Waiting::Park, input, &probe, std::iter::empty::<()>(), |_, ()| ());
}

fn execute<R: Send + 'static>(
    config: timely::Config,
    work: impl Fn(&mut Worker) -> R + Send + Sync + 'static,
) -> Vec<R> {
    let workers = timely::execute(config, move |worker| {
        pin(worker.index());
        work(worker)
    });
    workers
        .expect("timely starts")
        .join()
        .into_iter()
        .map(|it| it.expect("a worker ends"))
        .collect()
}

/// Lets `send` feed each of `rounds`, and steps the dataflow to its end.
pub(super) fn feed<B: ContainerBuilder<Container: Clone>, R>(
    worker: &mut Worker,
    waiting: Waiting,
    mut input: InputHandle<usize, B>,
    probe: &ProbeHandle<usize>,
    rounds: impl Iterator<Item = R>,
    mut send: impl FnMut(&mut InputHandle<usize, B>, R),
) {
    let sleep = matches!(waiting, Waiting::Spin).then_some(Duration::ZERO);
    for (nth, round) in rounds.enumerate() {
        send(&mut input, round);
        input.advance_to(nth + 1);
        worker.step();
        worker.step_or_park_while(sleep, || probe.less_than(&nth.saturating_sub(ROUNDS_AHEAD)));
    }
    drop(input);
    worker.step_or_park_while(sleep, || !probe.done());
}

/// Each worker feeds `dataflow` what `make` makes of its share of the numbers below `total`, a batch a round.
/// The workers' totals must add up to `expected`. It gives the rate.
pub(super) fn sum_on_workers<T: Clone + 'static>(
    total: u64,
    per_round: u64,
    expected: u64,
    make: impl Fn(u64) -> T + Send + Sync + 'static,
    dataflow: impl Fn(Batches<T>, Rc<Cell<u64>>) -> Batches<()> + Send + Sync + 'static,
) -> f64 {
    let began = Instant::now();
    let totals = on_workers(move |worker| {
        let mut input = InputHandle::<_, CapacityContainerBuilder<Vec<T>>>::new();
        let (probe, own_total) = (ProbeHandle::new(), Rc::default());
        worker.dataflow(|scope| {
            _ = dataflow(input.to_stream(scope), Rc::clone(&own_total)).probe_with(&probe)
        });
        let (numbers, mut batch) = (share(total, worker.index()), Vec::new());
        let firsts = numbers.clone().step_by(per_round as usize);
        feed(worker, Waiting::Spin, input, &probe, firsts, |input, first| {
            batch.clear();
            batch.extend((first..numbers.end.min(first + per_round)).map(&make));
            input.send_batch(&mut batch);
        });
        own_total.get()
    });
    let elapsed = began.elapsed();
    assert_eq!(sum(totals), expected);
    millions_per_second(total, elapsed)
}

/// A sink that adds each record's digest to `total`.
pub(super) fn add_up<T: 'static>(
    records: Batches<T>,
    pact: impl ParallelizationContract<usize, Vec<T>>,
    total: Rc<Cell<u64>>,
    mut digest: impl FnMut(&T) -> u64 + 'static,
) -> Batches<()> {
    records.unary::<CapacityContainerBuilder<_>, _, _, _>(pact, "sum", |_, _| {
        move |input, _| {
            input.for_each(|_, batch| {
                total.set(total.get().wrapping_add(sum(batch.iter().map(&mut digest))));
                batch.clear();
            });
        }
    })
}

/// Both sides route a key by the same hash.
#[inline]
pub(super) fn route(write: impl FnOnce(&mut KeyHasher)) -> u64 {
    let mut hasher = KeyHasher::default();
    write(&mut hasher);
    hasher.finish()
}
