//! Word count in three stages on each side: sources of lines, a split, and a count by key.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Instant;

use microburst::prelude::*;
use microburst::tuple::KeyHasher;
use timely::container::{CapacityContainerBuilder, DrainContainer};
use timely::dataflow::channels::pact::{Exchange, ExchangeCore, Pipeline};
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Stream};

use super::THREADS;
use super::column::Column;
use super::text::{Table, Text, count};
use super::timely_driver::{feed, on_workers};
use crate::harness::{Size, millions_per_second};

const LINES_PER_ROUND: usize = 1024;

#[microburst::tuple]
struct Word {
    text: String,
}

struct Lines(std::slice::Iter<'static, &'static str>);

impl Component for Lines {
    type Output = String;
}

impl Spout for Lines {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<String, ()>) -> Result<Next, Failure> {
        let Some(&line) = self.0.next() else { return Ok(Next::Done) };
        out.emit_tracked(line, ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

struct Count(Table, mpsc::Sender<Table>);

impl Component for Count {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        Ok(self.1.send(std::mem::take(&mut self.0))?)
    }
}

impl BasicBolt<Word> for Count {
    fn execute(&mut self, word: Input<Word>, _: &mut Emitter<()>) -> Result<(), Failure> {
        count(&mut self.0, word.text.as_bytes());
        Ok(())
    }
}

/// With `tasks` splitting and as many counting.
pub(super) fn ours(size: Size, tasks: usize, acks: bool) -> f64 {
    let (text, (results, tables)) = (Text::of(size), mpsc::channel());
    let split = |line: Input<String>, out: &mut Emitter<Word>| {
        for text in line.split_ascii_whitespace() {
            out.emit(WordRef { text })?;
        }
        Ok(())
    };
    let began = Instant::now();
    let mut topology = TopologyBuilder::new("words");
    let read = |task: &TaskContext| Lines(text.share(task.task_index(), THREADS).iter());
    let lines = topology.spout("lines", THREADS, read).output();
    let split = topology.bolt_fn("split", tasks, split);
    // As in timely, a line is split where it was read, unless there are more tasks to spread it over.
    let split = if tasks == THREADS {
        split.identity_grouping(&lines)
    } else {
        split.shuffle_grouping(&lines)
    };
    let words = split.output();
    let count = move |_: &TaskContext| Count(Table::default(), results.clone());
    topology.bolt("count", tasks, count).fields_grouping(&words, Word::TEXT);
    let report = topology.build().unwrap().run(Config::default().executors(THREADS).acks(acks));
    let elapsed = began.elapsed();

    assert_eq!(report.unwrap().metrics.of("lines").acked, text.lines.len() as u64);
    text.check(tables);
    millions_per_second(text.words(), elapsed)
}

/// Both sides route by the same hash.
#[inline]
fn route(word: &[u8]) -> u64 {
    let mut hasher = KeyHasher::default();
    hasher.write_bytes(word);
    hasher.finish()
}

type LineStream<'s> = Stream<'s, usize, Vec<&'static str>>;
type Done<'s> = Stream<'s, usize, Vec<()>>;

/// timely's lines enter by reference, and never leave their worker.
fn timely_words(size: Size, dataflow: fn(LineStream, Rc<RefCell<Table>>) -> Done) -> f64 {
    let text = Text::of(size);
    let began = Instant::now();
    let tables = on_workers(move |worker| {
        let mut input = InputHandle::<_, CapacityContainerBuilder<Vec<&'static str>>>::new();
        let (probe, table) = (ProbeHandle::new(), Rc::default());
        worker.dataflow(|scope| {
            _ = dataflow(input.to_stream(scope), Rc::clone(&table)).probe_with(&probe)
        });
        let rounds = text.share(worker.index(), THREADS).chunks(LINES_PER_ROUND);
        feed(worker, input, &probe, rounds, |input, lines| {
            lines.iter().for_each(|&line| input.send(line))
        });
        table.take()
    });
    let elapsed = began.elapsed();
    text.check(tables);
    millions_per_second(text.words(), elapsed)
}

pub(super) fn timely_columnar(size: Size) -> f64 {
    type Builder = CapacityContainerBuilder<Column>;
    timely_words(size, |lines, table| {
        let words = lines.unary::<Builder, _, _, _>(Pipeline, "split", |_, _| {
            |input, output| {
                input.for_each(|time, lines| {
                    let mut session = output.session_with_builder(&time);
                    for line in lines.iter() {
                        line.split_ascii_whitespace()
                            .for_each(|word| session.give(word.as_bytes()));
                    }
                });
            }
        });
        let by_word = ExchangeCore::<Builder, _>::new_core(|word: &&[u8]| route(word));
        words.unary::<CapacityContainerBuilder<_>, _, _, _>(by_word, "count", |_, _| {
            move |input, _| {
                let table = &mut *table.borrow_mut();
                input.for_each(|_, words| words.drain().for_each(|word| count(table, word)));
            }
        })
    })
}

pub(super) fn timely_strings(size: Size) -> f64 {
    type Builder = CapacityContainerBuilder<Vec<String>>;
    timely_words(size, |lines, table| {
        let words = lines.unary::<Builder, _, _, _>(Pipeline, "split", |_, _| {
            |input, output| {
                input.for_each(|time, lines| {
                    let mut session = output.session_with_builder(&time);
                    for line in lines.iter() {
                        line.split_ascii_whitespace()
                            .for_each(|word| session.give(word.to_owned()));
                    }
                });
            }
        });
        let by_word = Exchange::new(|word: &String| route(word.as_bytes()));
        words.unary::<CapacityContainerBuilder<_>, _, _, _>(by_word, "count", |_, _| {
            move |input, _| {
                let table = &mut *table.borrow_mut();
                input.for_each(|_, words| {
                    words.drain(..).for_each(|word| count(table, word.as_bytes()))
                });
            }
        })
    })
}
