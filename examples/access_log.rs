//! Counts the requests in a web server log by path, asks a slow service which team owns each path, and
//! prints the counts of every tick from a tokio task.
//!
//! `cargo run --example access_log -- FILE` reads the common and combined formats of Apache and nginx.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use clap::Parser;
use microburst::prelude::*;
use microburst::{FileSpout, Line, Output};

const MAX_LOOKUPS: usize = 64;
const REJECTS: StreamId<Line> = StreamId::new("rejects");

/// Prints `COUNT<TAB>PATH<TAB>TEAM` for each path that was requested since the last tick.
#[derive(Parser)]
struct Args {
    /// The log, or a pipe such as /dev/stdin
    file: PathBuf,
    /// Go on reading as the log grows and is rotated
    #[arg(long)]
    follow: bool,
    /// The time between ticks
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    tick_ms: u64,
}

#[microburst::tuple]
struct Hits {
    path: String,
    count: u64,
}

#[microburst::tuple]
struct Row {
    hits: Hits,
    team: String,
}

/// The path in `host - user [time] "GET /path?query HTTP/1.1" status ...`.
fn path_of(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("] \"")?;
    let (request, _) = rest.split_once("\" ")?;
    let target = request.split_ascii_whitespace().nth(1)?;
    target.split('?').next()
}

/// An `Err` would have the line replayed, so one that can never be parsed goes to a stream of its own.
fn parse(line: Input<Line>, out: &mut Emitter<String>) -> Result<(), Failure> {
    match path_of(&line.text) {
        Some(path) => out.emit(path)?,
        None if line.text.trim().is_empty() => {}
        None => out.to(REJECTS)?.emit(line)?,
    }
    Ok(())
}

/// The requests for each path since the last tick.
#[derive(Default)]
struct Count(HashMap<String, u64>);

impl BasicBolt<String> for Count {
    fn execute(&mut self, path: Input<String>, _: &mut Emitter<Hits>) -> Result<(), Failure> {
        *self.0.entry(path.to_string()).or_default() += 1;
        Ok(())
    }
}

impl Component for Count {
    type Output = Hits;

    fn tick(&mut self, out: &mut Emitter<Hits>) -> Result<(), Failure> {
        for (path, count) in self.0.drain() {
            out.emit(Hits { path, count })?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter<Hits>) -> Result<(), Failure> {
        self.tick(out)
    }
}

/// Stands for a database or a service. Here the first folder of a path names its team.
fn slow_lookup(path: &str) -> String {
    thread::sleep(Duration::from_millis(1));
    let folder = path.trim_start_matches('/').split_once('/');
    folder.map_or("web", |(folder, _)| folder).to_owned()
}

/// Has a thread make the lookups, so that the executor goes on with its other tasks.
struct Enrich {
    questions: Sender<(Hits, DetachedReceipt)>,
    answers: Receiver<(Row, DetachedReceipt)>,
    in_flight: usize,
}

impl Enrich {
    fn new(context: &TaskContext) -> Self {
        let (questions, asked) = mpsc::channel::<(Hits, _)>();
        let (answered, answers) = mpsc::channel();
        let waker = context.waker().clone();
        thread::spawn(move || {
            for (hits, receipt) in asked {
                let team = slow_lookup(&hits.path);
                if answered.send((Row { hits, team }, receipt)).is_err() {
                    break;
                }
                waker.wake_by_ref();
            }
        });
        Self { questions, answers, in_flight: 0 }
    }
}

impl Bolt<Hits> for Enrich {
    fn execute(
        &mut self,
        hits: Input<Hits>,
        receipt: Receipt,
        out: &mut Emitter<Row>,
    ) -> Result<(), Failure> {
        self.questions.send((hits.deserialize()?, receipt.detach()))?;
        // The pause is what bounds both channels.
        self.in_flight += 1;
        if self.in_flight == MAX_LOOKUPS {
            out.pause();
        }
        Ok(())
    }
}

impl Component for Enrich {
    type Output = Row;

    fn wake(&mut self, out: &mut Emitter<Row>) -> Result<(), Failure> {
        for (row, receipt) in self.answers.try_iter() {
            out.anchored(&receipt).emit(row)?;
            receipt.ack();
            self.in_flight -= 1;
            out.resume();
        }
        Ok(())
    }
}

async fn print(rows: Output<Row>) -> io::Result<()> {
    while let Some(Row { hits, team }) = rows.recv_async().await {
        writeln!(io::stdout(), "{}\t{}\t{team}", hits.count, hits.path)?;
    }
    Ok(())
}

async fn run(Args { file, follow, tick_ms }: Args) -> Result<(), Box<dyn Error>> {
    let mut topology = TopologyBuilder::new("access-log");
    let open = move |_: &TaskContext| {
        // Clients put any bytes they like in their headers.
        let spout = FileSpout::open(&file).map(FileSpout::replace_bad_bytes);
        if follow { spout.map(FileSpout::follow) } else { spout }
    };
    let lines = topology.spout("lines", 1, open).dedicated_thread().output();
    let mut parser = topology.bolt_fn("parse", 2, parse).shuffle_grouping(&lines);
    let (paths, rejects) = (parser.output(), parser.stream(REJECTS));
    let count = topology.bolt("count", 2, |_| Count::default()).fields_grouping(&paths, WholeTuple);
    let hits = count.tick_every(Duration::from_millis(tick_ms)).output();
    let rows = topology.bolt("enrich", 2, Enrich::new).shuffle_grouping(&hits).output();
    let rows = topology.output("rows", &rows, 1024);
    let rejects = topology.output("rejects", &rejects, 1024);

    let running = topology.build()?.start(Config::default())?;
    let printing = tokio::spawn(print(rows));
    let mut rejected = 0;
    while let Some(line) = rejects.recv_async().await {
        eprintln!("line {} holds no request: {:?}", line.number, line.text);
        rejected += 1;
    }
    printing.await??;
    tokio::task::spawn_blocking(|| running.wait()).await??;
    if rejected > 0 { Err(format!("lines left out: {rejected}").into()) } else { Ok(()) }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
