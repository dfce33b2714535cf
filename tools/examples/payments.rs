//! The job that `docs/recordings.md` records and replays: it screens payments, and holds the large ones.
//!
//! Nothing in it knows of recordings. Its settings alone make it a live worker or a replay's target.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use clap::Parser;
use microburst::Topology;
use microburst::cluster::{self, Settings};
use microburst::prelude::*;

const PAYMENTS: u64 = 10_000;

/// Screens 10,000 made-up payments.
#[derive(Parser)]
struct Args {
    /// The worker's settings, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Be the next build, which has a third screening task, an audit and a lower limit
    #[arg(long)]
    next: bool,
}

#[microburst::tuple]
struct Payment {
    id: u64,
    account: u64,
    euros: u64,
}

#[microburst::tuple]
struct Verdict {
    id: u64,
    euros: u64,
    held: bool,
    decided_at: u64,
}

/// Emits one payment of each amount below [`PAYMENTS`], in a scrambled order.
struct Payments(std::ops::Range<u64>);

impl Component for Payments {
    type Output = Payment;
}

impl Spout for Payments {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<Payment, u64>) -> Result<Next, Failure> {
        let Some(id) = self.0.next() else { return Ok(Next::Done) };
        out.emit_tracked(Payment { id, account: id % 97, euros: id * 7919 % PAYMENTS }, id)?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, id: u64, why: FailReason) {
        eprintln!("payment {id} was not screened: {why:?}");
    }
}

fn topology(args: &Args) -> Result<Topology, Failure> {
    let (tasks, limit_euros) = if args.next { (3, 9_995) } else { (2, 9_997) };
    let screen = move |payment: Input<Payment>, out: &mut Emitter<Verdict>| {
        let (id, euros) = (payment.id.to_native(), payment.euros.to_native());
        let decided_at = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros() as u64;
        Ok(out.emit(Verdict { id, euros, held: euros > limit_euros, decided_at })?)
    };
    let book = |verdict: Input<Verdict>, _: &mut Emitter<()>| {
        if verdict.held {
            eprintln!("held payment {} of {} euros", verdict.id, verdict.euros);
        }
        Ok(())
    };

    let mut topology = TopologyBuilder::new("payments");
    let payments = topology.spout("payments", 1, |_| Payments(0..PAYMENTS)).output();
    let screen = topology.bolt_fn("screen", tasks, screen);
    let verdicts = screen.fields_grouping(&payments, Payment::ACCOUNT).output();
    topology.bolt_fn("ledger", 1, book).global_grouping(&verdicts);
    if args.next {
        let audit = |payment: Input<Payment>, _: &mut Emitter<()>| {
            if payment.euros == 0 {
                eprintln!("audit: payment {} is for nothing", payment.id);
            }
            Ok(())
        };
        topology.bolt_fn("audit", 1, audit).shuffle_grouping(&payments);
    }
    Ok(topology.build()?)
}

fn main() -> ExitCode {
    let args = Args::parse();
    let start = |config| Ok(topology(&args)?.start(config)?);
    match Settings::load(args.config.as_deref()).and_then(|it| cluster::run(it, start)) {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("payments: {error}");
            error.exit_code()
        }
    }
}
