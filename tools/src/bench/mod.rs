//! `microburst bench`.

mod echo;
mod ends;
mod trial;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use microburst::transport::{Batch, Driver, Handshake, IContext, SharedMemory, TcpContext, ring};
use serde::Serialize;

use ends::{Inlet, Outlet};
use trial::Circuit;

use crate::console;
use crate::json;
use crate::latency::Percentiles;
use crate::net::{Address, Patience, Wire};
use crate::units::{bytes, nanos, parse_positive, parse_seconds, per_second};

/// Measure the transport's throughput and latency
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  microburst bench
  microburst bench --shared-memory --size 64,1000000
  microburst bench --over loopback --size 64,4096 --rate 20000 --json
  microburst bench --serve 0.0.0.0:7000        # on one host
  microburst bench --to first-host:7000        # on the other

Throughput is measured flat out. Latency is measured at --rate, from the moment when each message
was due, so a stall counts against every message that it held up.")]
pub(crate) struct Args {
    /// What to measure on this host
    #[arg(long, value_delimiter = ',', default_value = "threads,loopback")]
    over: Vec<Path>,
    /// Measure round trips to another host, which runs `bench --serve`
    #[arg(long, value_name = "ADDR", conflicts_with = "over")]
    to: Option<Address>,
    /// Send the messages of `bench --to` back, until Ctrl-C
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["over", "to"])]
    serve: Option<Address>,
    /// The size of a message, from 8 (repeat it, or list several with commas)
    #[arg(long = "size", value_name = "BYTES", value_delimiter = ',', default_value = "64")]
    #[arg(value_parser = clap::value_parser!(u32).range(8..=64 << 20))]
    sizes: Vec<u32>,
    /// The messages a second at which latency is measured
    #[arg(long, value_name = "N", default_value = "10000", value_parser = parse_positive)]
    rate: f64,
    /// How long each measurement lasts
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    duration: Duration,
    /// Print a line of JSON for each row of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    wire: Wire,
    #[command(flatten)]
    patience: Patience,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Path {
    /// Through a ring, as between two executors
    Threads,
    /// Through TCP on 127.0.0.1
    Loopback,
    /// Through shared memory, as between two processes; --shared-memory adds this
    SharedMemory,
}

#[derive(Clone, Serialize)]
struct Row {
    over: &'static str,
    size: u32,
    messages_per_second: f64,
    bytes_per_second: f64,
    offered_per_second: f64,
    #[serde(flatten)]
    latency: Percentiles,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if let Some(address) = &args.serve {
        return echo::serve(address, args);
    }
    let progress = console::spinner("measuring");
    let rows = match &args.to {
        Some(server) => measure("round trip", echo::circuit(server, args)?, args)?,
        None => args.paths().map(|path| path.measure(args)).collect::<Result<Vec<_>>>()?.concat(),
    };
    drop(progress);
    if args.json {
        rows.iter().try_for_each(json::print)
    } else {
        console::print_last(&table(&rows))
    }
}

impl Args {
    fn paths(&self) -> impl Iterator<Item = Path> {
        let is_added = self.wire.wants_shared_memory() && !self.over.contains(&Path::SharedMemory);
        self.over.iter().copied().chain(is_added.then_some(Path::SharedMemory))
    }

    fn handshake(&self) -> Handshake {
        Handshake::new(self.wire.topology.as_deref().unwrap_or("bench"))
    }
}

impl Path {
    fn measure(self, args: &Args) -> Result<Vec<Row>> {
        match self {
            Self::Threads => {
                let largest = args.sizes.iter().max().map_or(0, |&size| size as usize);
                let (outlet, inlet) = ring::new((4 * largest).max(256 << 10));
                measure("threads", Circuit { inlet, outlet }, args)
            }
            Self::Loopback => measure("loopback", connections(SharedMemory::Off, args)?, args),
            // Required, so that the row cannot be TCP's under another name.
            Self::SharedMemory => {
                measure("shared memory", connections(SharedMemory::Required, args)?, args)
            }
        }
    }
}

fn connections(
    shared_memory: SharedMemory,
    args: &Args,
) -> Result<Circuit<impl Outlet, impl Inlet>> {
    let mut config = args.wire.config()?;
    // Each thread does its own I/O, as an executor does.
    (config.driver, config.shared_memory) = (Driver::Caller, shared_memory);
    let inbound = TcpContext::new(config.clone())?.bind(&args.handshake(), 0)?;
    let port = inbound.local_addr().map_or(0, |address| address.port());
    let outlet = TcpContext::new(config)?.connect(&args.handshake(), "127.0.0.1", port)?;
    Ok(Circuit { inlet: (inbound, Batch::new()), outlet })
}

fn measure(
    over: &'static str,
    mut circuit: Circuit<impl Outlet, impl Inlet>,
    args: &Args,
) -> Result<Vec<Row>> {
    let row = |&size: &u32| {
        // Connects, and fills the buffer pools.
        circuit.throughput(size as usize, args.duration / 10)?;
        let messages_per_second = circuit.throughput(size as usize, args.duration)?;
        Ok(Row {
            over,
            size,
            messages_per_second,
            bytes_per_second: messages_per_second * f64::from(size),
            offered_per_second: args.rate,
            latency: circuit.latency(size as usize, args.duration, args.rate)?,
        })
    };
    args.sizes.iter().map(row).collect()
}

fn table(rows: &[Row]) -> String {
    let headings =
        ["over", "size", "messages", "bytes/s", "latency at", "median", "p99", "p99.9", "max"];
    let mut cells = vec![headings.map(String::from).to_vec()];
    for row in rows {
        let Percentiles { p50_ns, p99_ns, p999_ns, max_ns } = row.latency;
        let load = [
            row.over.to_owned(),
            bytes(row.size.into()),
            per_second(row.messages_per_second),
            bytes(row.bytes_per_second),
            per_second(row.offered_per_second),
        ];
        cells.push(load.into_iter().chain([p50_ns, p99_ns, p999_ns, max_ns].map(nanos)).collect());
    }
    console::table(&cells)
}
