//! Sources with many partitions, and what a source hears of its surroundings.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::trident::{
    Batch, Count, Files, MapState, MemoryMap, Opaque, PartitionedSpout, Readiness, SpoutContext,
    Transactional, TridentBuilder, TridentSpout,
};

use crate::support::{Log, contents, fixed, simulate};

/// A spill takes 64 KiB, and a transaction may not fail twice.
fn cramped(topology: TridentBuilder) -> Simulation {
    let config = Config::default().executors(1).ring_bytes(4096).max_spill_bytes(64 << 10);
    let (topology, config) = topology.max_failures(2).build().unwrap().into_parts(config);
    Simulation::new(topology, config).unwrap()
}

/// Files whose lines have 500 bytes.
fn files(files: usize, lines: usize) -> (tempfile::TempDir, Files) {
    let (dir, text) = (tempfile::tempdir().unwrap(), format!("{:500}\n", "").repeat(lines));
    let paths: Vec<_> = (0..files).map(|n| dir.path().join(n.to_string())).collect();
    paths.iter().for_each(|path| fs::write(path, &text).unwrap());
    (dir, Files::open(&paths).unwrap())
}

#[test]
fn one_task_reads_2000_files_though_a_spill_holds_only_a_few() {
    fn count(spout: impl TridentSpout<Output = microburst::Line>) -> Vec<(u64, u64)> {
        let (topology, counts) = (TridentBuilder::new("many"), MapState::opaque(MemoryMap::new()));
        let lines = topology.stream("lines", 1, spout).group_by(|line| line.number.to_native());
        lines.persistent_aggregate("counts", &counts, Count);
        assert_eq!(
            cramped(topology.max_in_flight(1)).finish().unwrap().metrics.of("lines").failed,
            0
        );
        contents(&counts).into_iter().collect()
    }

    let (_dir, files) = files(2000, 2);
    assert_eq!(count(Transactional(files.clone())), [(1, 2000), (2, 2000)]);
    assert_eq!(count(Opaque(files)), [(1, 2000), (2, 2000)]);
}

#[test]
fn batches_that_advance_do_not_time_out_however_many_partitions_they_have() {
    let (topology, counts) = (TridentBuilder::new("slow"), MapState::opaque(MemoryMap::new()));
    // Each part is more than a ring holds.
    let (_dir, files) = files(100, 20);
    let lines = topology.stream("lines", 1, Opaque(files.batch_lines(10)));
    lines.group_by(|_| ()).persistent_aggregate("counts", &counts, Count);
    let mut simulation = cramped(topology);
    let started = simulation.now();
    while !simulation.is_finished() {
        simulation.step();
        simulation.skip(Duration::from_secs(1));
    }
    assert!(simulation.now() - started > Duration::from_secs(200));
    assert_eq!(simulation.finish().unwrap().metrics.of("lines-master").timed_out, 0);
    assert_eq!(contents(&counts), [((), 2000)].into());
}

#[test]
fn a_batch_that_can_never_fit_ends_the_run_at_once_with_its_cause() {
    let from_the_spout = TridentBuilder::new("spout");
    from_the_spout.stream("numbers", 1, fixed::<u64>([vec![0u64; 100_000]])).peek(|_| ());
    let from_an_operation = TridentBuilder::new("operation");
    let flood = |_: Input<u64>, out: &mut Emitter<u64>| Ok((0u64..).try_for_each(|n| out.emit(n))?);
    from_an_operation.stream("one", 1, fixed::<u64>([[1u64]])).flat_map(flood).peek(|_| ());
    for topology in [from_the_spout, from_an_operation] {
        let error = cramped(topology).finish().unwrap_err().to_string();
        let cause = "(attempt 1.0) would fail on every attempt: more than 65536 bytes are waiting";
        assert!(error.contains(cause), "{error}");
    }
}

/// Has one batch, once its gate is open.
#[derive(Clone)]
struct Gated {
    role: &'static str,
    log: Log<String>,
    is_open: Arc<AtomicBool>,
    waker: Arc<OnceLock<Waker>>,
}

impl PartitionedSpout for Gated {
    type Output = ();
    type Position = ();

    fn open_coordinator(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        self.role = "coordinator";
        self.waker.get_or_init(|| context.task().waker().clone());
        Ok(())
    }

    fn open_emitter(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        self.role = ["first emitter", "second emitter"][context.task().task_index()];
        Ok(())
    }

    fn is_batch_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        Ok(match txid {
            1 if self.is_open.load(Ordering::Relaxed) => Readiness::Ready,
            1 => Readiness::Idle,
            _ => Readiness::Exhausted,
        })
    }

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        Ok(vec!["only".into()])
    }

    fn is_ready(&mut self, _: &str, _: Option<&()>) -> Result<Readiness, Failure> {
        Ok(Readiness::Ready)
    }

    fn emit_new(
        &mut self,
        batch: Batch,
        _: &str,
        _: Option<&()>,
        _: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        self.log.push(format!("{} emits {}", self.role, batch.txid));
        Ok(())
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.log.push(format!("{} closes", self.role));
        Ok(())
    }
}

#[test]
fn a_partitioned_source_is_opened_woken_asked_by_transaction_and_closed() {
    let (is_open, waker) = Default::default();
    let (topology, source) =
        (TridentBuilder::new("gated"), Gated { role: "", log: Log::new(), is_open, waker });
    topology.stream("gated", 2, Opaque(source.clone()));
    let mut simulation = simulate(topology);
    simulation.advance(Duration::from_secs(60));
    assert_eq!(source.log.len(), 0);

    source.is_open.store(true, Ordering::Relaxed);
    source.waker.get().unwrap().wake_by_ref();
    simulation.finish().unwrap();
    assert_eq!(
        source.log.take_sorted().join(", "),
        "coordinator closes, first emitter closes, first emitter emits 1, second emitter closes"
    );
}
