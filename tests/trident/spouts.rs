//! The general spout's protocol, and the adapter for ordinary spouts.

use std::time::Duration;

use microburst::prelude::*;
use microburst::trident::{
    Batch, BatchCoordinator, BatchEmitter, Count, Guarantee, Kind, MapState, MemoryMap, Readiness,
    SpoutContext, Transactional, TridentBuilder, TridentSpout,
};

use crate::support::{Dice, Log, Numbers, contents, run, simulate, tally};

/// A committer of two batches that logs each call, and fails its second commit once.
#[derive(Clone)]
struct Narrator(Log<String>);

impl TridentSpout for Narrator {
    type Output = u64;
    type Metadata = u64;
    type Coordinator = Self;
    type Emitter = Self;

    fn kind(&self) -> Kind {
        Kind::Opaque
    }

    fn coordinator(&self, _: &SpoutContext) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn emitter(&self, _: &SpoutContext) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn is_committer(&self) -> bool {
        true
    }
}

impl BatchCoordinator<u64> for Narrator {
    fn is_ready(&mut self, txid: u64, _: Option<&u64>) -> Result<Readiness, Failure> {
        Ok(if txid <= 2 { Readiness::Ready } else { Readiness::Exhausted })
    }

    fn initialize_transaction(
        &mut self,
        txid: u64,
        previous: Option<&u64>,
        current: Option<&u64>,
    ) -> Result<u64, Failure> {
        self.0.push(format!("initialize {txid} {previous:?} {current:?}"));
        Ok(current.map_or(10 * txid, |current| current + 1))
    }

    fn success(&mut self, txid: u64) -> Result<(), Failure> {
        self.0.push(format!("success {txid}"));
        Ok(())
    }
}

impl BatchEmitter<u64, u64> for Narrator {
    fn emit_batch(
        &mut self,
        batch: Batch,
        metadata: u64,
        _: &mut Emitter<u64>,
    ) -> Result<(), Failure> {
        self.0.push(format!("emit {}.{} {metadata}", batch.txid, batch.attempt));
        Ok(())
    }

    fn commit(&mut self, Batch { txid, attempt, .. }: Batch) -> Result<(), Failure> {
        self.0.push(format!("commit {txid}.{attempt}"));
        if (txid, attempt) == (2, 0) { Err(Failure::new("once")) } else { Ok(()) }
    }

    fn success(&mut self, batch: Batch) -> Result<(), Failure> {
        self.0.push(format!("done {}.{}", batch.txid, batch.attempt));
        Ok(())
    }
}

#[test]
fn a_committer_hears_the_whole_protocol() {
    let (topology, log) = (TridentBuilder::new("protocol").max_in_flight(1), Log::new());
    topology.stream("narrator", 1, Narrator(log.clone()));
    run(topology).unwrap();
    assert_eq!(
        log.read().join(", "),
        "initialize 1 None None, emit 1.0 10, commit 1.0, \
         initialize 2 Some(10) None, success 1, done 1.0, emit 2.0 20, commit 2.0, \
         initialize 2 Some(10) Some(20), emit 2.1 21, commit 2.1, success 2, done 2.1"
    );
}

struct Countdown {
    unsent: Vec<u64>,
    acked: Log<u64>,
}

impl Component for Countdown {
    type Output = u64;
}

impl Spout for Countdown {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<u64, u64>) -> Result<Next, Failure> {
        let Some(number) = self.unsent.pop() else { return Ok(Next::Done) };
        Ok(out.emit_tracked(number, number).map(|()| Next::Emitted)?)
    }

    fn ack(&mut self, number: u64) {
        self.acked.push(number);
    }

    fn fail(&mut self, number: u64, reason: FailReason) {
        assert_eq!(reason, FailReason::Failed);
        self.unsent.push(number);
    }
}

#[test]
fn an_ordinary_spout_is_acked_on_success_and_failed_on_replay() {
    let topology = TridentBuilder::new("ordinary").require(Guarantee::AtLeastOnce);
    let (acked, counts, dice) = (Log::new(), MapState::opaque(MemoryMap::new()), Dice::new(1, 30));
    let log = acked.clone();
    let spout = move |_: &TaskContext| Countdown { unsent: (0..200).collect(), acked: log.clone() };
    let numbers = topology.spout_stream("numbers", 1, 10, spout);
    let sizes = numbers.clone().aggregate(Count).output("sizes", 10_000);
    let persisted =
        numbers.group_by(|n| n.to_native()).persistent_aggregate("counts", &counts, Count);
    persisted.new_values().flat_map(move |_, _: &mut Emitter<()>| dice.trip());

    assert!(run(topology).unwrap().metrics.of("numbers-spout").failed > 0);
    assert_eq!(tally(acked.read()), tally(0..200));
    assert_eq!(contents(&counts), tally(0..200));
    assert_eq!(sizes.max(), Some(10));
}

#[test]
fn draining_commits_what_has_started_and_the_throttle_spaces_batches() {
    let topology = TridentBuilder::new("drain").batch_interval(Duration::from_millis(500));
    let endless = Numbers::new(1, u64::MAX, &Dice::new(0, 0));
    let sizes =
        topology.stream("numbers", 1, Transactional(endless)).aggregate(Count).output("sizes", 100);
    let mut simulation = simulate(topology);
    simulation.advance(Duration::from_millis(1900));
    simulation.drain();
    assert_eq!(simulation.finish().unwrap().metrics.of("numbers-master").acked, 8);
    assert_eq!(sizes.count(), 4);
}
