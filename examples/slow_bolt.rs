//! A pipeline with one slow bolt, to find with `microburst top`.

use std::error::Error;
use std::thread;
use std::time::Duration;

use clap::Parser;
use microburst::monitor::Monitor;
use microburst::prelude::*;

/// Runs numbers → parse → enrich → store until it is interrupted, and serves its metrics.
#[derive(Parser)]
struct Args {
    /// Where to serve, as HOST:PORT or a port on 127.0.0.1
    #[arg(long, value_name = "ADDR", default_value = "9100")]
    monitor: String,
    /// The bolt that takes a millisecond for each tuple
    #[arg(long, value_parser = BOLTS, default_value = "enrich")]
    slow: String,
}

const BOLTS: [&str; 3] = ["parse", "enrich", "store"];

fn main() -> Result<(), Box<dyn Error>> {
    let args = Args::parse();
    let mut topology = TopologyBuilder::new("slow-bolt");
    let (feed, numbers) = topology.feed::<u64>("numbers", 1024);
    let mut stream = numbers.output();
    for id in BOLTS {
        let delay = Duration::from_millis((id == args.slow).into());
        let forward = move |number: Input<u64>, out: &mut Emitter<u64>| {
            thread::sleep(delay);
            Ok(out.emit(number)?)
        };
        stream =
            topology.bolt_fn(id, 2, forward).dedicated_thread().shuffle_grouping(&stream).output();
    }

    let running = topology.build()?.start(Config::default().pin(false))?;
    let monitor = Monitor::bind(&args.monitor, running.control())?;
    eprintln!("listening on {}", monitor.local_addr());
    (0..).try_for_each(|number| feed.send(number)).ok();
    running.wait()?;
    Ok(())
}
