//! A word count that runs unchanged alone, under systemd, on Kubernetes or with ZooKeeper.
//!
//! Its place in the text and its counts are in a store, and a word is acked once it is there. A crash
//! loses nothing, but the words that were in flight may be counted twice.

#[allow(dead_code, reason = "the counts here are durable")]
#[path = "../common/mod.rs"]
mod common;
mod count;
mod lines;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use microburst::cluster::{self, Settings, WorkerError};
use microburst::prelude::*;
use microburst::store::{FileStore, Store, StoreError, ZooKeeperStore};
use microburst::{Running, Topology};

use common::Word;
use count::Count;
use lines::Lines;

/// Counts the words of a text, as one process or as one worker of several.
#[derive(Clone, Parser)]
struct Args {
    /// A UTF-8 text file. Without one, prints the store's counts as `COUNT<TAB>WORD`
    text: Option<PathBuf>,
    /// The worker's settings, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder, or `zookeeper://HOST:PORT,.../PATH`
    #[arg(long)]
    store: String,
    /// At the end of the text, wait for more
    #[arg(long)]
    follow: bool,
}

fn open_store(place: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match place.strip_prefix("zookeeper://") {
        Some(address) => {
            let (servers, root) = address.split_once('/').unwrap_or((address, ""));
            Arc::new(ZooKeeperStore::new(servers, root)?)
        }
        None => Arc::new(FileStore::open(place)?),
    })
}

fn word_count(text: PathBuf, follow: bool, store: Arc<dyn Store>) -> Result<Topology, Failure> {
    let progress = Arc::clone(&store);
    let read = move |task: &TaskContext| Lines::open(&text, follow, Arc::clone(&progress), task);
    let split = |line: Input<String>, out: &mut Emitter<Word>| common::split(&line, out);
    let count = move |task: &TaskContext| Count::open(Arc::clone(&store), task);

    // A store blocks, so the components that use one get threads of their own.
    let mut topology = TopologyBuilder::new("word-count");
    let lines = topology.spout("lines", 1, read).dedicated_thread();
    let lines = lines.tick_every(Duration::from_secs(1)).output();
    let words = topology.bolt_fn("split", 3, split).shuffle_grouping(&lines).output();
    let count = topology.bolt("count", 3, count).dedicated_thread();
    count.tick_every(Duration::from_millis(50)).fields_grouping(&words, Word::TEXT);
    Ok(topology.build()?)
}

fn run(args: Args) -> Result<(), WorkerError> {
    let Some(text) = args.text else {
        let print = || Ok(common::print_top(count::totals(&*open_store(&args.store)?)?, 0)?);
        return print().map_err(WorkerError::Start);
    };
    let start = |config| -> Result<Running, Failure> {
        Ok(word_count(text, args.follow, open_store(&args.store)?)?.start(config)?)
    };
    cluster::run(Settings::load(args.config.as_deref())?, start).map(drop)
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("deployed_word_count: {error}");
            error.exit_code()
        }
    }
}

/// A store that is away is tried again at the next tick. Any other error ends the run.
fn is_saved(outcome: Result<(), StoreError>) -> Result<bool, Failure> {
    match outcome {
        Err(error @ StoreError::Unavailable { .. }) => {
            tracing::warn!(%error, "not saved yet");
            Ok(false)
        }
        outcome => Ok(outcome.map(|()| true)?),
    }
}
