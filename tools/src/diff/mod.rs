//! `microburst diff`.
//!
//! A file is a set of *lanes*, each a sequence of *items*: the messages for one task, say, or the
//! tuples of one stream for one bolt. The files are read up to three times, and never held:
//!
//! 1. [`lanes`] digests each lane. Where the digests agree, that is all.
//! 2. [`unmatched`] sorts the hashes of the other lanes' items on disk, and finds those without a twin.
//! 3. [`report`] fetches the first of these, pairs them up, and shows how they differ.

mod fields;
mod items;
mod lanes;
mod report;
mod sorter;
mod unmatched;

use std::path::PathBuf;

use anyhow::{Result, bail};

use items::{Reading, Rules};
use lanes::Lanes;

use crate::capture::Choice;
use crate::console::{self, Problems, say};
use crate::filter::Selection;
use crate::input::Input;
use crate::units::counted;

/// Compare two files' messages or tuples, but not their times or batching
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  microburst diff before.mcap after.mcap
  microburst diff before.mcap after.mcap --unordered --stream count/default --ignore created_at

Exit status: 0 if they are the same, 1 if they differ or cannot be read whole.")]
pub(crate) struct Args {
    /// Any file that inspect reads, or a folder of recordings
    a: PathBuf,
    /// Another
    b: PathBuf,
    /// Let a task get the same things in another order
    #[arg(long)]
    unordered: bool,
    /// Let any task of a bolt get them, in any order [default: only if the parallelism differs]
    #[arg(long)]
    by_component: bool,
    /// Do not compare the fields of this name, at any depth (repeat it, or list several with commas)
    #[arg(long = "ignore", value_name = "FIELD", value_delimiter = ',')]
    ignored: Vec<String>,
    /// How many differences to show
    #[arg(long, value_name = "N", default_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=100))]
    show: u16,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    server: Choice,
}

/// What there is one of for each file, A's first.
type Both<T> = [T; 2];

pub(crate) fn run(args: &Args) -> Result<()> {
    let open = |path| Input::open(std::slice::from_ref(path), &args.server);
    let mut inputs = [open(&args.a)?, open(&args.b)?];
    let rules = Rules::new(&mut inputs, args)?;
    let mut problems = inputs.each_ref().map(|input| Problems::new(&input.name));
    let mut files = inputs.map(|input| Reading::new(input, &rules, &args.selection));

    let lanes = Lanes::digest(&mut files, &mut problems, rules.order)?;
    for field in rules.ignored.never_met() {
        say!("no tuple has a field {field} to ignore");
    }
    let findings = unmatched::find(&mut files, &lanes, args.show.into())?;
    let is_whole = problems.iter().try_for_each(Problems::check);
    // Files are not called the same on the strength of their readable parts.
    if is_whole.is_ok() || !findings.is_empty() {
        console::print_last(&report::write(&mut files, &lanes, &findings, args.show.into())?)?;
    }
    is_whole?;
    if !findings.is_empty() {
        let [a, b] = files.each_ref().map(Reading::name);
        bail!("{a} and {b} differ, in {}", counted(findings.len() as u64, "place"));
    }
    Ok(())
}
