//! Counts the words of text files: a spout of lines, a bolt that splits them, and a bolt that counts.

#[path = "../common/mod.rs"]
mod common;

use std::error::Error;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use clap::Parser;
use microburst::prelude::*;
use microburst::transport::SharedMemory;
use microburst::{BuildError, Cluster, Control, FileSpout, Line, Output, Topology};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use common::{Count, Word, WordCount};

/// Counts words, which are runs of characters between ASCII white space, and prints `COUNT<TAB>WORD`.
#[derive(Parser)]
struct Args {
    /// UTF-8 text files [default: the README]
    files: Vec<PathBuf>,
    /// How many words to print; 0 prints all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Do not track tuples, so that nothing is replayed
    #[arg(long)]
    no_acks: bool,
    /// Run this many processes, connected over loopback TCP
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    workers: u16,
    /// Connect the workers through shared memory, and fail if that cannot be done
    #[arg(long, conflicts_with_all = ["proxy", "serve"])]
    shared_memory: bool,
    /// Be one of the workers at these addresses, and start no others. Worker 0 reads and prints
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', conflicts_with = "workers")]
    addresses: Vec<String>,
    /// Which of those workers to be
    #[arg(long, value_name = "INDEX", default_value_t = 0, requires = "addresses")]
    worker: usize,
    /// With two workers: count in the second, which listens on WORKER, and reach it through PROXY
    #[arg(long, num_args = 2, value_names = ["PROXY", "WORKER"])]
    proxy: Vec<String>,
    /// Count the words that `microburst replay` sends to this address, until Ctrl-C
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["files", "workers", "addresses"])]
    serve: Option<String>,
}

fn word_count(files: Vec<PathBuf>) -> Result<(Topology, Output<WordCount>), BuildError> {
    let read = move |_: &TaskContext| FileSpout::open_all(&files).map(|spout| spout.wrap_at(4096));
    let split = |line: Input<Line>, out: &mut Emitter<Word>| common::split(&line.text, out);

    let mut topology = TopologyBuilder::new("word-count");
    let lines = topology.spout("lines", 1, read).output();
    let words = topology.bolt_fn("split", 4, split).shuffle_grouping(&lines).output();
    let count = topology.bolt("count", 4, |_| Count::default()).fields_grouping(&words, Word::TEXT);
    let totals = count.output();
    let totals = topology.output("totals", &totals, 1024);
    Ok((topology.build()?, totals))
}

fn run(mut args: Args) -> Result<(), Box<dyn Error>> {
    if args.files.is_empty() && args.serve.is_none() {
        args.files.push(concat!(env!("CARGO_MANIFEST_DIR"), "/../../README.md").into());
    }
    let _others = OtherWorkers::start(&mut args)?;
    let mut config = Config::default().acks(!args.no_acks);
    if !args.proxy.is_empty() {
        let [_, second] = &mut args.addresses[..] else {
            return Err("--proxy needs two workers".into());
        };
        *second = args.proxy[args.worker.min(1)].clone();
        // Only then does every word cross the network.
        config = config.place_on_workers("split", [0]).place_on_workers("count", [1]);
    }
    if let Some(address) = &args.serve {
        config = config.cluster(Cluster::new(0, [address]).admit_guests());
    } else if !args.addresses.is_empty() {
        let cluster =
            Cluster::new(args.worker, &args.addresses).peer_timeout(Duration::from_secs(10));
        let medium = if args.shared_memory { SharedMemory::Required } else { SharedMemory::Off };
        config = config.cluster(cluster.shared_memory(medium)).place_on_workers("lines", [0]);
    }

    let (topology, totals) = word_count(args.files)?;
    let running = topology.start(config)?;
    if args.serve.is_some() {
        drain_on_signal(running.control())?;
    }
    let (mut words, mut distinct, mut leaders) = (0, 0, Vec::new());
    for total in totals {
        (words, distinct) = (words + total.count, distinct + 1);
        leaders.push(total);
        if args.top > 0 && leaders.len() / 2 > args.top {
            common::keep_top(&mut leaders, args.top);
        }
    }
    let report = running.wait()?;

    if args.worker == 0 {
        common::print_top(leaders, args.top)?;
        eprintln!("{words} words, {distinct} distinct, in {:.2?}", report.elapsed);
    }
    Ok(())
}

fn drain_on_signal(control: Control) -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || signals.forever().for_each(|_| control.drain()));
    Ok(())
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("word_count: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The processes that `--workers` adds to this one. Their errors reach us in our own report.
struct OtherWorkers(Vec<Child>);

impl OtherWorkers {
    fn start(args: &mut Args) -> std::io::Result<Self> {
        let mut others = Self(Vec::new());
        if args.workers > 1 {
            args.addresses = free_addresses(args.workers)?;
        }
        for worker in 1..args.workers {
            let mut command = Command::new(std::env::current_exe()?);
            command.args([
                "--addresses",
                &args.addresses.join(","),
                "--worker",
                &worker.to_string(),
            ]);
            if !args.proxy.is_empty() {
                command.arg("--proxy").args(&args.proxy);
            }
            command
                .args(args.no_acks.then_some("--no-acks"))
                .args(args.shared_memory.then_some("--shared-memory"))
                .stdin(Stdio::null())
                .stderr(Stdio::null());
            others.0.push(command.spawn()?);
        }
        Ok(others)
    }
}

impl Drop for OtherWorkers {
    /// Our run is over, so theirs has passed the last barrier or is of no more use.
    fn drop(&mut self) {
        for child in &mut self.0 {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

fn free_addresses(count: u16) -> std::io::Result<Vec<String>> {
    let listeners: Vec<_> =
        (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}
