//! Three components for a Storm topology, which starts this program once for each of their tasks.
//! `tests/storm/peer/ShellTopologies.java` is such a topology.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::process::ExitCode;

use microburst::multilang::Shell;
use microburst::prelude::*;
use microburst::{Values, values};
use tracing::Level;

/// Emits `sentence N` for its share of the numbers, each until it is acked.
struct Sentences(VecDeque<i64>);

impl Sentences {
    fn new(count: i64, task: &TaskContext) -> Self {
        Self((0..count).skip(task.task_index()).step_by(task.parallelism()).collect())
    }
}

impl Component for Sentences {
    type Output = Values;
}

impl Spout for Sentences {
    type Id = i64;

    fn next(&mut self, out: &mut SpoutEmitter<Values, i64>) -> Result<Next, Failure> {
        let Some(number) = self.0.pop_front() else { return Ok(Next::Done) };
        out.emit_tracked(values![format!("sentence {number}")], number)?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, number: i64, _: FailReason) {
        self.0.push_back(number);
    }
}

fn text(input: Input<'_, Values>) -> Result<&str, Failure> {
    let text = input.archived().first().and_then(|value| value.as_str());
    text.ok_or_else(|| Failure::new("the tuple's first value is not a string"))
}

struct Split;

impl Component for Split {
    type Output = Values;
}

impl BasicBolt<Values> for Split {
    fn execute(&mut self, line: Input<Values>, out: &mut Emitter<Values>) -> Result<(), Failure> {
        let line = text(line)?;
        tracing::debug!(line, "splitting");
        Ok(line.split_whitespace().try_for_each(|word| out.emit(values![word]))?)
    }
}

/// At each tick, emits how often each word has come since the last, anchored to all its occurrences.
#[derive(Default)]
struct Count(BTreeMap<String, Vec<DetachedReceipt>>);

impl Component for Count {
    type Output = Values;

    fn tick(&mut self, out: &mut Emitter<Values>) -> Result<(), Failure> {
        for (word, receipts) in std::mem::take(&mut self.0) {
            out.anchored(&receipts).emit(values![word, receipts.len() as i64])?;
            receipts.into_iter().for_each(DetachedReceipt::ack);
        }
        Ok(())
    }
}

impl Bolt<Values> for Count {
    fn execute(
        &mut self,
        word: Input<Values>,
        receipt: Receipt,
        _: &mut Emitter<Values>,
    ) -> Result<(), Failure> {
        self.0.entry(text(word)?.into()).or_default().push(receipt.detach());
        Ok(())
    }
}

fn serve() -> Result<(), Box<dyn Error>> {
    let shell = Shell::connect()?;
    let log = shell.log();
    let level = match shell.setting("shell.debug").and_then(|it| it.as_bool()) {
        Some(true) => Level::DEBUG,
        _ => Level::INFO,
    };
    let subscriber = tracing_subscriber::fmt().with_max_level(level).without_time();
    subscriber.with_writer(move || log.clone()).init();

    let count = shell.setting("sentences.count").and_then(|it| it.as_i64()).unwrap_or(100);
    match shell.component_id() {
        "sentences" => shell.run_spout(move |task| Sentences::new(count, task))?,
        "split" => shell.run_bolt(|_| Split)?,
        "count" => shell.run_bolt(|_| Count::default())?,
        other => Err(format!("`{other}` is not `sentences`, `split` or `count`"))?,
    }
    Ok(())
}

fn main() -> ExitCode {
    serve().map_or_else(
        |error| {
            eprintln!("storm_shell: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
