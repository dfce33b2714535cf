//! `microburst record`.

mod output;
mod proxy;

use std::path::PathBuf;

use anyhow::Result;
use microburst::recording::Compression;

use output::Output;
use proxy::Proxy;

use crate::net::{Address, Limits, Patience, Receiver, Wire};
use crate::signal;

/// Record what arrives to an MCAP file, as a sink or as a proxy
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  microburst record 6700 --out traffic.mcap --idle 5
  microburst record 0.0.0.0:7000 --forward 6700 --out traffic.mcap --compress

Ctrl-C or SIGTERM finishes the file.")]
pub(crate) struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(value_name = "ADDR")]
    address: Address,
    /// The recording to write
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Overwrite the file if it exists
    #[arg(long, short)]
    force: bool,
    /// Compress the recording, with LZ4
    #[arg(long)]
    compress: bool,
    /// Pass every byte on to this worker, and its answers back
    #[arg(long, value_name = "ADDR")]
    forward: Option<Address>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    wire: Wire,
    #[command(flatten)]
    patience: Patience,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    signal::catch()?;
    let compression = if args.compress { Compression::Lz4 } else { Compression::None };
    // Only after binding, so that a port that is taken costs no file.
    let create = || Output::create(&args.out, args.force, compression);
    match &args.forward {
        Some(worker) => Proxy::bind(args, worker)?.run(create()?),
        None => {
            let receiver = Receiver::bind(&args.address, &args.wire)?;
            let mut output = create()?;
            receiver.run(args.limits, &mut output).and_then(|()| output.finish())
        }
    }
}
