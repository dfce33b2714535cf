//! Crashes and failed batches, from seeds.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use microburst::prelude::*;
use microburst::store::{MemoryStore, Store, StoreError, Transaction};
use microburst::testkit::Simulation;
use microburst::trident::{
    Batch, Count, Kind, MapState, MemoryMap, Opaque, State, StoreMap, Transactional,
    TridentBuilder, TridentStream,
};

use crate::support::{Dice, Log, Numbers, contents, fixed, key_of, run, simulate, tally};

/// A store that keeps its history, so that a test can go back to what any crash would have left. Now and
/// then it is out of reach, before or after making a write.
#[derive(Debug)]
struct Disk {
    values: MemoryStore,
    history: Log<Transaction>,
    /// The process dies at this write, if it gets that far.
    last_write: usize,
    dice: Dice,
}

impl Disk {
    fn after(history: &[Transaction], more_writes: usize, dice: &Dice) -> Arc<Self> {
        let (values, last_write) = (MemoryStore::new(), history.len().saturating_add(more_writes));
        let disk = Self { values, history: Log::new(), last_write, dice: dice.clone() };
        history.iter().for_each(|transaction| disk.write(transaction).unwrap());
        Arc::new(disk)
    }

    fn write(&self, transaction: &Transaction) -> Result<(), StoreError> {
        self.values.commit(transaction).map(|()| self.history.push(transaction.clone()))
    }

    fn has_crashed(&self) -> bool {
        self.history.len() >= self.last_write
    }
}

impl Store for Disk {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.values.get(key)
    }

    fn list(&self, folder: &str) -> Result<BTreeMap<String, Vec<u8>>, StoreError> {
        self.values.list(folder)
    }

    fn commit(&self, transaction: &Transaction) -> Result<(), StoreError> {
        if self.has_crashed() {
            return Err(StoreError::Io { path: "disk".into(), cause: io::Error::other("crashed") });
        }
        // A topology does not start without its store.
        let starts = |(key, _): (&str, _)| key.ends_with("topology") || key.ends_with("master");
        if transaction.writes().any(starts) || self.dice.trip().is_ok() {
            return self.write(transaction);
        }
        if self.dice.below(2) == 0 {
            self.write(transaction)?;
        }
        Err(StoreError::Unavailable { server: "disk".into(), reason: "tripped".into() })
    }
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    spout: Kind,
    state: Kind,
    in_flight: usize,
}

impl Scenario {
    fn all(in_flight: usize) -> [Self; 3] {
        use Kind::{Opaque, Transactional};
        [(Transactional, Transactional), (Transactional, Opaque), (Opaque, Opaque)]
            .map(|(spout, state)| Self { spout, state, in_flight })
    }

    fn source<'t>(self, topology: &'t TridentBuilder, numbers: &Numbers) -> TridentStream<'t, u64> {
        let (tasks, numbers) = (1 + numbers.dice.below(3) as usize, numbers.clone());
        match self.spout {
            Kind::Opaque => topology.stream("numbers", tasks, Opaque(numbers)),
            _ => topology.stream("numbers", tasks, Transactional(numbers)),
        }
    }

    fn counts(self, store: Arc<dyn Store>) -> MapState<u64, u64, StoreMap<u64, u64>> {
        let map = StoreMap::open(store, "counts").unwrap();
        if self.state == Kind::Opaque {
            MapState::opaque(map)
        } else {
            MapState::transactional(map)
        }
    }

    /// One life of the topology, with parallelism of its own. Batches fail as they are listed, emitted,
    /// processed and committed.
    fn live(self, disk: &Arc<Disk>, numbers: &Numbers) {
        let dice = numbers.dice.clone();
        let topology =
            TridentBuilder::new("faults").store(disk.clone()).max_in_flight(self.in_flight);
        tripping(self.source(&topology, numbers), &dice)
            .parallelism(1 + dice.below(3) as usize)
            .group_by(|number| key_of(number.to_native()))
            .persistent_aggregate("counts", &self.counts(disk.clone()), Count)
            .new_values()
            .global()
            .flat_map(move |_, _: &mut Emitter<()>| dice.trip());
        let (topology, config) =
            topology.build().unwrap().into_parts(Config::default().ring_bytes(4096));
        if let Err(error) = Simulation::new(topology, config).unwrap().finish() {
            assert!(disk.has_crashed(), "{self:?}: {error}");
        }
    }

    /// Crashes a run after each write that `is_chosen`, then crashes its recovery, and then lets it end.
    fn crash(self, is_chosen: fn(usize) -> bool) {
        let dice = Dice::new(self.in_flight as u64, 30);
        let (numbers, rarer) =
            (Numbers::new(3, 12, &dice), Dice::new(0, 15 + self.in_flight as u64));
        let expected = tally(numbers.all().into_iter().map(key_of));
        let whole = Disk::after(&[], usize::MAX, &rarer);
        self.live(&whole, &numbers);
        let history = whole.history.read();
        assert!(history.len() > 20 + self.in_flight);

        for writes in (0..=history.len()).filter(|&writes| is_chosen(writes)) {
            let recovering = Disk::after(&history[..writes], 1 + dice.below(20) as usize, &rarer);
            self.live(&recovering, &numbers);
            let last = Disk::after(&recovering.history.read(), usize::MAX, &rarer);
            Self { in_flight: 2, ..self }.live(&last, &numbers);
            assert_eq!(contents(&self.counts(last)), expected, "{self:?} after {writes} writes");
        }
    }
}

fn tripping<'t>(stream: TridentStream<'t, u64>, dice: &Dice) -> TridentStream<'t, u64> {
    let dice = dice.clone();
    stream.flat_map(move |number, out| dice.trip().and_then(|()| Ok(out.emit(number)?)))
}

#[test]
fn totals_hold_after_a_crash_at_every_write_with_one_batch_in_flight() {
    Scenario::all(1).into_iter().for_each(|scenario| scenario.crash(|_| true));
}

#[test]
fn totals_hold_after_some_crashes_with_a_hundred_batches_in_flight() {
    Scenario::all(100).into_iter().for_each(|scenario| scenario.crash(|writes| writes % 31 == 9));
}

#[test]
#[ignore = "takes minutes"]
fn totals_hold_after_a_crash_at_every_write_with_a_hundred_batches_in_flight() {
    Scenario::all(100).into_iter().for_each(|scenario| scenario.crash(|_| true));
}

/// Logs each attempt to commit, with its numbers.
#[derive(Clone)]
struct Ledger {
    log: Log<(Batch, Vec<u64>)>,
    numbers: Vec<u64>,
    dice: Dice,
}

impl State for Ledger {
    fn kind(&self) -> Kind {
        Kind::Opaque
    }

    fn begin_commit(&mut self, _: Batch) -> Result<(), Failure> {
        self.dice.trip()
    }

    fn commit(&mut self, batch: Batch) -> Result<(), Failure> {
        self.log.push((batch, self.numbers.clone()));
        self.dice.trip()
    }
}

fn record(topology: TridentStream<u64>, log: &Log<(Batch, Vec<u64>)>, dice: &Dice) {
    let ledger = Ledger { log: log.clone(), numbers: Vec::new(), dice: dice.clone() };
    topology.global().partition_persist(
        "ledger",
        &ledger,
        |ledger, numbers, _: &mut Emitter<()>| {
            ledger.numbers = numbers.iter().map(|number| number.to_native()).collect();
            Ok(())
        },
    );
}

#[test]
fn commits_are_in_order_and_their_ranges_neither_overlap_nor_skip() {
    for (seed, scenario) in (0..).zip(Scenario::all(100)) {
        let (dice, log) = (Dice::new(seed, 150), Log::new());
        let (numbers, counts) = (Numbers::new(2, 400, &dice), MapState::opaque(MemoryMap::new()));
        let topology = TridentBuilder::new("order").max_in_flight(100);
        let stream = tripping(scenario.source(&topology, &numbers), &dice);
        record(stream.clone(), &log, &Dice::new(seed, 10));
        stream.group_by(|it| key_of(it.to_native())).persistent_aggregate("counts", &counts, Count);
        run(topology).unwrap();

        let attempts = log.read();
        assert!(attempts.is_sorted_by(|a, b| a.0 < b.0));
        let committed: BTreeMap<_, _> =
            attempts.iter().map(|(it, numbers)| (it.txid, numbers)).collect();
        assert!(attempts.len() > committed.len() && committed.len() > 100);
        assert!(committed.keys().copied().eq(1..=committed.len() as u64));
        let (mut first, second): (Vec<u64>, Vec<u64>) =
            committed.into_values().flatten().partition(|&&number| number < 400);
        first.extend(second);
        assert_eq!(first, numbers.all());
        assert_eq!(contents(&counts), tally(first.into_iter().map(key_of)));
    }
}

#[test]
fn partitions_come_and_go() {
    for (seed, scenario) in (0..12).zip(Scenario::all(8).into_iter().cycle()) {
        let (dice, disk) = (Dice::new(seed, 60), Arc::new(MemoryStore::new()));
        let (numbers, counts) = (Numbers::new(4, 60, &dice), scenario.counts(disk.clone()));
        let (all, partitions) = (numbers.all(), Arc::clone(&numbers.partitions));
        let topology = TridentBuilder::new("refresh").store(disk).max_in_flight(8);
        let (tripper, mut changes) = (dice.clone(), 0);
        let stream = scenario.source(&topology, &numbers).global().peek(move |_| {
            if dice.below(8) == 0 && changes < 10 {
                changes += 1;
                let absent = if changes < 10 { dice.below(4) } else { 4 };
                *partitions.lock().unwrap() = (0..4).filter(|&it| it != absent).collect();
            }
        });
        let persisted = stream
            .group_by(|it| key_of(it.to_native()))
            .persistent_aggregate("counts", &counts, Count);
        persisted.new_values().flat_map(move |_, _: &mut Emitter<()>| tripper.trip());
        run(topology).unwrap();
        assert_eq!(contents(&counts), tally(all.into_iter().map(key_of)), "{scenario:?}, {seed}");
    }
}

#[test]
fn attempts_do_not_repeat_after_a_restart_and_old_metadata_goes() {
    let (disk, log) = (Arc::new(MemoryStore::new()), Log::new());
    let life = |odds| {
        let topology = TridentBuilder::new("lives").store(disk.clone()).max_failures(2);
        let numbers =
            topology.stream("numbers", 1, Transactional(Numbers::new(1, 50, &Dice::new(0, 0))));
        let ledger = Ledger { log: log.clone(), numbers: Vec::new(), dice: Dice::new(0, 0) };
        let dice = Dice::new(0, odds);
        let persisted = numbers.partition_persist("ledger", &ledger, |_, _, out| Ok(out.emit(())?));
        persisted.new_values().flat_map(move |_: Input<()>, _: &mut Emitter<()>| dice.trip());
        run(topology).is_ok()
    };
    assert_eq!([life(1), life(1), life(0)], [false, false, true]);
    let first = log.read().into_iter().map(|(batch, _)| batch).filter(|batch| batch.txid == 1);
    let attempts: Vec<_> = first.map(|batch| (batch.epoch, batch.attempt)).collect();
    assert_eq!(attempts, [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0)]);
    assert_eq!(disk.list("trident/spouts/numbers/batches").unwrap().len(), 1);
    assert!((1..=6).contains(&disk.list("trident/spouts/numbers/partitions/0").unwrap().len()));
}

#[test]
fn a_batch_that_always_fails_backs_off_and_is_reported() {
    let (topology, tries) = (TridentBuilder::new("poison").max_failures(20), Log::new());
    let log = tries.clone();
    topology.stream("one", 1, fixed::<u64>([[7u64]])).flat_map(move |_, _: &mut Emitter<()>| {
        log.push(());
        Err(Failure::new("poison"))
    });
    let mut simulation = simulate(topology);
    // The pauses are 10, 20, 40, 80, 160 and 320 ms, and the next ends after 1.27 s.
    simulation.advance(Duration::from_secs(1));
    assert_eq!(tries.len(), 7);
    let error = simulation.finish().unwrap_err();
    assert!(error.to_string().contains("transaction 1 failed 20 times"), "{error}");
    assert!(error.to_string().ends_with("`: poison"), "{error}");
    assert!(format!("{:?}", error.report().unwrap().metrics).contains("poison"));
}

#[test]
fn a_replaced_master_is_fenced() {
    let disk = Arc::new(MemoryStore::new());
    let start = || {
        let topology =
            TridentBuilder::new("twice").store(disk.clone()).batch_interval(Duration::from_secs(1));
        topology.stream("numbers", 1, fixed::<u64>([[1u64], [2], [3]]));
        simulate(topology)
    };
    let mut old = start();
    old.settle();
    let new = start();
    assert!(old.finish().unwrap_err().to_string().contains("another owner has claimed"));
    new.finish().unwrap();
}
