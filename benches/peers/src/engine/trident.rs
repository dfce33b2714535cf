//! Trident's exactly-once word count against the acked one, and DRPC against a thread behind two channels.
//! A DRPC caller and its executor spin, so the peer's threads do too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use microburst::drpc::{Drpc, Reply, Request};
use microburst::prelude::*;
use microburst::store::{FileStore, Store};
use microburst::trident::{
    BackingMap, BatchSpout, Batches, Count, Kind, MapState, MemoryMap, Readiness, StoreMap,
    TridentBuilder,
};

use super::text::{Table, Text};
use super::{OUR_ACKED_WORDS, THREADS, WORDS};
use crate::harness::{
    Case, Side, Size, insist, median_time, millions_per_second, time_round_trips,
};

const CALLS: u64 = 20_000;

pub(crate) const CASES: &[Case] = &[
    word_count("trident-250k", |size| in_memory(size, 250_000)),
    word_count("trident-100k", |size| in_memory(size, 100_000)),
    word_count("trident-10k", |size| in_memory(size, 10_000)),
    word_count("trident-durable", |size| durable(size, 100_000)),
    call("drpc-rtt", drpc),
    call("drpc-query-rtt", drpc_query),
];

const fn word_count(name: &'static str, ours: Side) -> Case {
    Case::new(name, WORDS, ours, OUR_ACKED_WORDS)
}

const fn call(name: &'static str, ours: Side) -> Case {
    Case::new(name, "µs", ours, ("spinning channels", channels))
}

#[derive(Clone)]
struct Lines {
    text: &'static Text,
    /// For each task.
    batch_lines: usize,
}

impl Lines {
    fn batch(&self, txid: u64, task: usize) -> Option<&'static [&'static str]> {
        self.text.share(task, THREADS).chunks(self.batch_lines).nth(txid as usize - 1)
    }
}

impl BatchSpout for Lines {
    type Output = String;

    fn emit_batch(&mut self, txid: u64, out: &mut Emitter<String>) -> Result<(), Failure> {
        let lines = self.batch(txid, out.context().task_index()).unwrap_or_default();
        Ok(lines.iter().try_for_each(|&line| out.emit(line))?)
    }

    fn is_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        let has_lines = (0..THREADS).any(|task| self.batch(txid, task).is_some());
        Ok(if has_lines { Readiness::Ready } else { Readiness::Exhausted })
    }

    fn kind(&self) -> Kind {
        Kind::Transactional
    }

    fn may_block(&self) -> bool {
        false
    }
}

fn in_memory(size: Size, batch_lines: usize) -> f64 {
    count(size, batch_lines, TridentBuilder::new("words"), MemoryMap::new())
}

fn durable(size: Size, batch_lines: usize) -> f64 {
    let dir = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(FileStore::open(&dir).unwrap());
    let map = StoreMap::open(Arc::clone(&store), "counts").unwrap();
    count(size, batch_lines, TridentBuilder::new("words").store(store), map)
}

fn count(
    size: Size,
    batch_lines: usize,
    topology: TridentBuilder,
    map: impl BackingMap<String, u64>,
) -> f64 {
    let (text, counts) = (Text::of(size), MapState::transactional(map));
    let split = |line: Input<String>, out: &mut Emitter<String>| {
        Ok(line.split_ascii_whitespace().try_for_each(|word| out.emit(word))?)
    };
    let began = Instant::now();
    topology
        .stream("lines", THREADS, Batches(Lines { text, batch_lines: batch_lines / THREADS }))
        .flat_map(split)
        .group_by_ref(|word| word.as_str())
        .persistent_aggregate("counts", &counts, Count);
    topology.build().unwrap().run(Config::default().executors(THREADS)).unwrap();
    let elapsed = began.elapsed();

    let counts = counts.entries().unwrap().into_iter();
    text.check([Table::from_iter(counts.map(|(word, count)| (word.into_bytes().into(), count)))]);
    millions_per_second(text.words(), elapsed)
}

/// The median time of a call, one at a time.
fn time_calls(size: Size, call: impl Fn(String) -> String) -> f64 {
    median_time(size.of(CALLS), |_| assert_eq!(call("aaa".into()), "aaa!!!"))
}

/// One executor, which leaves the other core to the caller.
fn drpc(size: Size) -> f64 {
    let (drpc, mut topology) = (Drpc::default(), TopologyBuilder::new("exclaim"));
    let (spout, results) = (drpc.spout("exclaim"), drpc.return_results());
    let exclaim = |request: Input<Request>, out: &mut Emitter<Reply>| {
        Ok(out.emit(request.reply(format!("{}!!!", request.args)))?)
    };
    let requests = topology.spout("requests", 1, move |_| spout.clone()).output();
    let replies = topology.bolt_fn("exclaim", 1, exclaim).shuffle_grouping(&requests).output();
    topology.bolt("return", 1, move |_| results.clone()).shuffle_grouping(&replies);
    let running = topology.build().unwrap().start(Config::default().executors(1)).unwrap();
    let median = time_calls(size, |args| drpc.execute("exclaim", args).unwrap());
    running.stop(Duration::from_secs(10)).unwrap();
    median
}

/// As a Trident stream, which also looks its argument up in a map.
fn drpc_query(size: Size) -> f64 {
    let (drpc, topology) = (Drpc::default(), TridentBuilder::new("exclaim"));
    let suffixes = MapState::<String, String, _>::opaque(MemoryMap::new());
    topology
        .drpc_stream(&drpc, "exclaim")
        .group_by_ref(|args| args.as_str())
        .map_get(&suffixes, |args, suffix, out: &mut Emitter<String>| {
            Ok(out.emit(format!("{}{}", *args, suffix.as_deref().unwrap_or("!!!")))?)
        })
        .reply(&drpc, |results| Ok(results.concat()));
    let running = topology.build().unwrap().start(Config::default().executors(1)).unwrap();
    let median = time_calls(size, |args| drpc.execute("exclaim", args).unwrap());
    running.stop(Duration::from_secs(10)).unwrap();
    median
}

fn channels(size: Size) -> f64 {
    let [(calls, called), (answers, answered)] = [(); 2].map(|()| crossbeam_channel::bounded(16));
    let spin = |channel: &crossbeam_channel::Receiver<String>| {
        let mut received = None;
        insist(|| channel.try_recv().map(|text| received = Some(text)).is_ok());
        received.unwrap()
    };
    let call = |_| {
        calls.send("aaa".into()).unwrap();
        assert_eq!(spin(&answered), "aaa!!!");
    };
    time_round_trips(size.of(CALLS), call, || {
        answers.send(format!("{}!!!", spin(&called))).unwrap()
    })
}
