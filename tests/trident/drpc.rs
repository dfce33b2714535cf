//! DRPC within the process: plain topologies, and queries of Trident state.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use microburst::Topology;
use microburst::drpc::{Drpc, DrpcError, Limits, Reply, Request};
use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::trident::{
    Batch, BatchSpout, Batches, Count, Kind, MapState, MemoryMap, Opaque, PartitionedSpout,
    Readiness, Sum, TridentBuilder, TridentStream,
};

use crate::support::{Log, simulate, split};

/// Appends `!!!`. It fails `fail`, and never answers `ignore`.
pub(crate) fn exclaim(drpc: &Drpc, seen: &Log<String>) -> Topology {
    let seen = seen.clone();
    let exclaim = move |request: Input<Request>, out: &mut Emitter<Reply>| {
        seen.push(request.args.to_string());
        match request.args.as_str() {
            "fail" => Err(Failure::new("as asked")),
            "ignore" => Ok(()),
            args => Ok(out.emit(request.reply(format!("{args}!!!")))?),
        }
    };
    let mut topology = TopologyBuilder::new("exclaim");
    let (spout, results) = (drpc.spout("exclaim"), drpc.return_results());
    let requests = topology.spout("requests", 2, move |_| spout.clone()).output();
    let replies = topology.bolt_fn("exclaim", 2, exclaim).shuffle_grouping(&requests).output();
    topology.bolt("return", 1, move |_| results.clone()).shuffle_grouping(&replies);
    topology.build().unwrap()
}

#[test]
fn calls_from_many_threads_get_their_own_outcomes() {
    let drpc = Drpc::default();
    let running = exclaim(&drpc, &Log::new()).start(Config::default()).unwrap();
    std::thread::scope(|scope| {
        for caller in 0..4 {
            let drpc = &drpc;
            scope.spawn(move || {
                for args in (0..50).map(|call| format!("{caller}.{call}")) {
                    assert_eq!(drpc.execute("exclaim", &args), Ok(format!("{args}!!!")));
                }
            });
        }
    });
    assert_eq!(drpc.execute("exclaim", "aaa").unwrap(), "aaa!!!");
    assert_eq!(drpc.execute("exclaim", "fail"), Err(DrpcError::Failed));
    running.stop(Duration::from_secs(60)).unwrap();
    assert_eq!(drpc.execute("exclaim", "aaa"), Err(DrpcError::Shutdown));
    let counts = drpc.counts();
    assert_eq!((counts.answered, counts.failed, counts.refused, counts.open), (201, 1, 1, 0));
}

#[test]
fn each_refusal_has_its_own_error() {
    let drpc = Drpc::new(Limits::default().max_request_bytes(3).max_queued(1));
    let simulation =
        Simulation::new(exclaim(&drpc, &Log::new()), Config::default().start_inactive()).unwrap();
    assert_eq!(drpc.execute("other", ""), Err(DrpcError::UnknownFunction("other".into())));
    assert!(matches!(drpc.execute("exclaim", "four"), Err(DrpcError::TooLarge { limit: 3, .. })));
    let queued = drpc.call("exclaim", "one").unwrap();
    assert_eq!(drpc.execute("exclaim", "two"), Err(DrpcError::QueueFull("exclaim".into())));
    drop(simulation);
    assert_eq!(queued.wait(), Err(DrpcError::Shutdown));
}

#[test]
fn calls_that_nobody_serves_time_out_and_leave_nothing_to_run() {
    let timeout = Duration::from_millis(50);
    let (drpc, seen) = (Drpc::new(Limits::default().timeout(timeout)), Log::new());
    let (topology, start) = (exclaim(&drpc, &seen), Instant::now());
    assert_eq!(drpc.execute("exclaim", "first"), Err(DrpcError::Timeout(timeout)));
    assert!(start.elapsed() >= timeout);
    assert_eq!((drpc.counts().queued, drpc.counts().open), (0, 0));

    let full = DrpcError::QueueFull("exclaim".into());
    let call = |_| drpc.call("exclaim", "old").inspect_err(|error| assert_eq!(*error, full)).ok();
    let mut calls: Vec<_> = (0..100_000).filter_map(call).collect();
    assert_eq!((drpc.counts().queued, drpc.counts().refused), (1024, 100_000 - 1024));
    assert_eq!(calls.pop().unwrap().wait(), Err(DrpcError::Timeout(timeout)));

    Simulation::new(topology, Config::default()).unwrap().settle();
    assert_eq!(seen.read(), [""; 0]);
    assert!(calls.into_iter().all(|call| call.wait() == Err(DrpcError::Timeout(timeout))));
    assert_eq!((drpc.counts().queued, drpc.counts().open), (0, 0));
}

fn ask(
    simulation: &mut Simulation,
    drpc: &Drpc,
    function: &str,
    args: &str,
) -> Result<String, DrpcError> {
    let call = pin!(drpc.call(function, args)?);
    simulation.advance(Duration::from_millis(50));
    let Poll::Ready(outcome) = call.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("no outcome for {args:?}");
    };
    outcome
}

/// Lines that the test adds. As a batch spout it has a batch for each two; as a partitioned one it is
/// always ready, so that many empty batches come between.
#[derive(Clone, Default)]
struct Fed(Arc<Mutex<Vec<&'static str>>>);

impl BatchSpout for Fed {
    type Output = String;

    fn emit_batch(&mut self, txid: u64, out: &mut Emitter<String>) -> Result<(), Failure> {
        let lines = self.0.lock().unwrap();
        Ok(lines[2 * (txid as usize - 1)..][..2].iter().try_for_each(|&line| out.emit(line))?)
    }

    fn is_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        let is_fed = self.0.lock().unwrap().len() >= 2 * txid as usize;
        Ok(if is_fed { Readiness::Ready } else { Readiness::AskAgainIn(Duration::from_millis(1)) })
    }

    fn kind(&self) -> Kind {
        Kind::Transactional
    }
}

impl PartitionedSpout for Fed {
    type Output = String;
    type Position = u32;

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        Ok(vec!["lines".into()])
    }

    fn is_ready(&mut self, _: &str, _: Option<&u32>) -> Result<Readiness, Failure> {
        Ok(Readiness::Ready)
    }

    fn emit_new(
        &mut self,
        _: Batch,
        _: &str,
        read: Option<&u32>,
        out: &mut Emitter<String>,
    ) -> Result<u32, Failure> {
        let lines = self.0.lock().unwrap();
        lines[*read.unwrap_or(&0) as usize..].iter().try_for_each(|&line| out.emit(line))?;
        Ok(lines.len() as u32)
    }
}

#[test]
fn persistent_counts_are_queried() {
    for is_committer in [false, true] {
        let topology = TridentBuilder::new("words").batch_interval(Duration::from_millis(1));
        let (drpc, fed, counts) =
            (Drpc::default(), Fed::default(), MapState::opaque(MemoryMap::new()));
        let lines: TridentStream<String> = match is_committer {
            true => topology.stream("lines", 1, Opaque(fed.clone())),
            false => topology.stream("lines", 1, Batches(fed.clone())),
        };
        let words = lines.parallelism(3).flat_map(split).group_by_ref(|word| word.as_str());
        words.persistent_aggregate("counts", &counts, Count);
        let found =
            |word: Input<String>, count: Option<u64>, out: &mut Emitter<u64>| match word.as_str() {
                "fail" => Err(Failure::new("as asked")),
                _ => Ok(out.emit(count.unwrap_or(0))?),
            };
        let words = topology.drpc_stream(&drpc, "words").flat_map(split).parallelism(2);
        let found = words.group_by_ref(|word| word.as_str()).map_get(&counts, found);
        found
            .aggregate(Sum(|it: Input<u64>| it.to_native()))
            .reply(&drpc, |sum| Ok(format!("[{sum:?}]")));

        let simulation = &mut simulate(topology);
        fed.0.lock().unwrap().extend(["hello the man said", "the"]);
        simulation.advance(Duration::from_millis(50));
        assert_eq!(ask(simulation, &drpc, "words", "the").unwrap(), "[[2]]");
        fed.0.lock().unwrap().extend(["the man on the moon", "where are you"]);
        assert_eq!(ask(simulation, &drpc, "words", "the fail"), Err(DrpcError::Failed));
        assert_eq!(ask(simulation, &drpc, "words", "the").unwrap(), "[[4]]");
        assert_eq!(ask(simulation, &drpc, "words", "man where you the").unwrap(), "[[8]]");
        assert_eq!(ask(simulation, &drpc, "words", "").unwrap(), "[[0]]");
        let pending =
            simulation.metrics().tasks.iter().map(|task| task.counts.pending).sum::<u64>();
        assert_eq!(pending, 0, "the failed call left receipts behind");
    }
}
