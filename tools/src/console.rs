//! Standard output and standard error. Nothing else in the tool writes to them.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::units::counted;

/// Draws only if standard error is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes a line to standard error.
macro_rules! say {
    ($($format:tt)*) => { $crate::console::say_line(&format!($($format)*)) };
}
pub(crate) use say;

pub(crate) fn say_line(line: &str) {
    let line = printable(line) + "\n";
    // With standard error gone there is nobody to tell.
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// Whether a terminal might obey this character, or reorder text for it, rather than show it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Whoever read our output has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct OutputClosed;

/// Writes results to standard output.
pub(crate) fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a command's last results. A closed pipe must not hide a failure that is yet to be told.
pub(crate) fn print_last(text: &str) -> Result<()> {
    print(text.as_bytes()).or_else(|error| error.downcast().map(|OutputClosed| ()))
}

/// Lines up columns: the first to the left, and the others, which are numbers, to the right.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|c| printable(c)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.chars().count());
            text += &if column == 0 {
                format!("{cell}{padding}")
            } else {
                format!("  {padding}{cell}")
            };
        }
        text.push('\n');
    }
    text
}

/// Shows how much of a file has been read. It clears itself when dropped.
pub(crate) fn file_progress(len: u64) -> ProgressBar {
    show(ProgressBar::new(len), "{wide_bar} {bytes}/{total_bytes}  {elapsed} ")
}

/// Shows a count of messages that has no known end.
pub(crate) fn message_progress() -> ProgressBar {
    show(ProgressBar::no_length(), "{spinner} {human_pos} messages  {elapsed}")
}

pub(crate) fn spinner(activity: &'static str) -> ProgressBar {
    show(ProgressBar::no_length().with_message(activity), "{spinner} {msg}  {elapsed}")
}

fn show(bar: ProgressBar, template: &str) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("our templates are valid");
    let bar = BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    // Drawing is then left to a thread of its own, and cannot make a replay late.
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Faults in an input. The work goes on past them, and fails at its end.
pub(crate) struct Problems {
    source: String,
    count: u64,
    shown: u64,
}

impl Problems {
    const MAX_SHOWN: u64 = 20;

    pub(crate) fn new(source: impl Display) -> Self {
        Self { source: source.to_string(), count: 0, shown: Self::MAX_SHOWN }
    }

    /// For a second reading, which would only repeat the problems of the first.
    pub(crate) fn silent() -> Self {
        Self { source: String::new(), count: 0, shown: 0 }
    }

    pub(crate) fn report(&mut self, problem: impl Display) {
        self.count += 1;
        if self.count <= self.shown {
            say!("{}: {problem}", self.source);
        }
    }

    /// Tells of something that is no fault.
    pub(crate) fn note(&self, remark: impl Display) {
        if self.shown > 0 {
            say!("{}: {remark}", self.source);
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (source, problems) = (&self.source, counted(self.count, "problem"));
        let shown =
            if self.count > self.shown { "the first ones shown above" } else { "see above" };
        ensure!(self.count == 0, "{source}: incomplete ({problems}, {shown})");
        Ok(())
    }
}
