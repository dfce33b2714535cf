//! Sources and helpers that the tests share.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::trident::{
    BackingMap, Batch, BatchSpout, Batches, GroupKey, Kind, MapState, PartitionedSpout, Readiness,
    ReplayableSpout, TridentBuilder,
};
use microburst::{Report, RunError, Tuple};

pub(crate) fn simulate(topology: TridentBuilder) -> Simulation {
    let (topology, config) = topology.build().unwrap().into_parts(Config::default().executors(2));
    Simulation::new(topology, config).unwrap()
}

pub(crate) fn run(topology: TridentBuilder) -> Result<Report, RunError> {
    simulate(topology).finish()
}

pub(crate) fn split(line: Input<String>, out: &mut Emitter<String>) -> Result<(), Failure> {
    Ok(line.split_ascii_whitespace().try_for_each(|word| out.emit(word))?)
}

pub(crate) fn contents<K: GroupKey + Ord>(
    state: &MapState<K, u64, impl BackingMap<K, u64>>,
) -> BTreeMap<K, u64> {
    state.entries().unwrap().into_iter().collect()
}

pub(crate) fn tally<K: Ord>(keys: impl IntoIterator<Item = K>) -> BTreeMap<K, u64> {
    let mut counts = BTreeMap::new();
    keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

/// A list that tasks add to and the test reads.
#[derive(Debug)]
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(crate) fn take_sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut entries = std::mem::take(&mut *self.0.lock().unwrap());
        entries.sort();
        entries
    }

    pub(crate) fn read(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Emits given batches, each dealt among its tasks.
#[derive(Clone)]
pub(crate) struct Fixed<T>(Vec<Vec<T>>);

pub(crate) fn fixed<T>(
    batches: impl IntoIterator<Item: IntoIterator<Item: Into<T>>>,
) -> Batches<Fixed<T>> {
    Batches(Fixed(batches.into_iter().map(|it| it.into_iter().map(Into::into).collect()).collect()))
}

impl<T: Tuple + Clone + Send> BatchSpout for Fixed<T> {
    type Output = T;

    fn emit_batch(&mut self, txid: u64, out: &mut Emitter<T>) -> Result<(), Failure> {
        let (task, tasks) = (out.context().task_index(), out.context().parallelism());
        let batch = self.0.get(txid as usize - 1).into_iter().flatten();
        Ok(batch.skip(task).step_by(tasks).try_for_each(|tuple| out.emit(tuple.clone()))?)
    }

    fn is_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        Ok(if txid as usize <= self.0.len() { Readiness::Ready } else { Readiness::Exhausted })
    }

    fn kind(&self) -> Kind {
        Kind::Transactional
    }
}

/// Seeded choices, shared by a topology's tasks.
#[derive(Clone, Debug)]
pub(crate) struct Dice {
    rng: Arc<Mutex<fastrand::Rng>>,
    /// One in this many calls of `trip` fails, or none for 0.
    odds: u64,
}

impl Dice {
    pub(crate) fn new(seed: u64, odds: u64) -> Self {
        Self { rng: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))), odds }
    }

    pub(crate) fn below(&self, limit: u64) -> u64 {
        self.rng.lock().unwrap().u64(..limit)
    }

    pub(crate) fn trip(&self) -> Result<(), Failure> {
        if self.odds > 0 && self.below(self.odds) == 0 {
            Err(Failure::new("tripped"))
        } else {
            Ok(())
        }
    }
}

/// Partitions of consecutive numbers. Each read takes a random count, so that an opaque replay differs.
#[derive(Clone)]
pub(crate) struct Numbers {
    pub(crate) partitions: Arc<Mutex<Vec<u64>>>,
    pub(crate) len: u64,
    pub(crate) dice: Dice,
}

impl Numbers {
    pub(crate) fn new(partitions: u64, len: u64, dice: &Dice) -> Self {
        Self {
            partitions: Arc::new(Mutex::new((0..partitions).collect())),
            len,
            dice: dice.clone(),
        }
    }

    pub(crate) fn all(&self) -> Vec<u64> {
        let partitions = self.partitions.lock().unwrap();
        partitions.iter().flat_map(|it| it * self.len..(it + 1) * self.len).collect()
    }
}

impl PartitionedSpout for Numbers {
    type Output = u64;
    type Position = (u64, u64);

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        if self.dice.below(8) == 0 {
            self.dice.trip()?;
        }
        Ok(self.partitions.lock().unwrap().iter().map(u64::to_string).collect())
    }

    fn is_ready(&mut self, _: &str, committed: Option<&(u64, u64)>) -> Result<Readiness, Failure> {
        let is_read = committed.is_some_and(|&(_, end)| end == self.len);
        Ok(if is_read { Readiness::Exhausted } else { Readiness::Ready })
    }

    fn emit_new(
        &mut self,
        batch: Batch,
        partition: &str,
        previous: Option<&(u64, u64)>,
        out: &mut Emitter<u64>,
    ) -> Result<(u64, u64), Failure> {
        let start = previous.map_or(0, |&(_, end)| end);
        let range = (start, (start + self.dice.below(6)).min(self.len));
        self.emit_again(batch, partition, &range, out).map(|()| range)
    }
}

impl ReplayableSpout for Numbers {
    fn emit_again(
        &mut self,
        _: Batch,
        partition: &str,
        &(start, end): &(u64, u64),
        out: &mut Emitter<u64>,
    ) -> Result<(), Failure> {
        let first = partition.parse::<u64>()? * self.len;
        (start..end)
            .try_for_each(|offset| self.dice.trip().and_then(|()| Ok(out.emit(first + offset)?)))
    }
}

/// Half of the numbers share a few keys. The others have one each, which a replay may not bring back.
pub(crate) fn key_of(number: u64) -> u64 {
    if number.is_multiple_of(2) { number % 6 } else { number + 6 }
}

/// Lines of words, some frequent and most rare.
pub(crate) fn text(seed: u64, lines: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut word = |_| {
        let limit = rng.u32(1..400);
        format!("w{}", rng.u32(..limit))
    };
    (0..lines).map(|_| (0..5).map(&mut word).collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// An example of this build. `cargo test` builds them, unless it is told to build only one test.
pub(crate) fn example(name: &str) -> Command {
    let path =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` with this test's features first");
    Command::new(path)
}
