//! Runs timely as its own examples do: a pinned worker per core, fed in rounds.

use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::{Exchange, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;
use timely::{CommunicationConfig, ContainerBuilder};

use super::THREADS;
use crate::harness::pin;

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
    feed(worker, input, &probe, std::iter::empty::<()>(), |_, ()| ());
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
    mut input: InputHandle<usize, B>,
    probe: &ProbeHandle<usize>,
    rounds: impl Iterator<Item = R>,
    mut send: impl FnMut(&mut InputHandle<usize, B>, R),
) {
    for (nth, round) in rounds.enumerate() {
        send(&mut input, round);
        input.advance_to(nth + 1);
        worker.step();
        worker.step_while(|| probe.less_than(&nth.saturating_sub(ROUNDS_AHEAD)));
    }
    drop(input);
    worker.step_while(|| !probe.done());
}
