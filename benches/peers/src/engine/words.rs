//! Our word count, in three stages: sources of lines, a split, and a count by key.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use microburst::prelude::*;
use microburst::{Cluster, Stream, Tuple};

use super::THREADS;
use super::text::{Counts, PackedTable, Table, Text, count, count_packed, pack};
use crate::harness::{Size, millions_per_second};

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

#[microburst::tuple]
struct Word {
    text: String,
}

fn split(line: Input<String>, out: &mut Emitter<Word>) -> Result<(), Failure> {
    for text in line.split_ascii_whitespace() {
        out.emit(WordRef { text })?;
    }
    Ok(())
}

fn split_and_pack(line: Input<String>, out: &mut Emitter<u128>) -> Result<(), Failure> {
    for word in line.split_ascii_whitespace() {
        out.emit(pack(word))?;
    }
    Ok(())
}

struct Count<C>(C, mpsc::Sender<C>);

impl<C: Counts> Component for Count<C> {
    type Output = ();

    fn finish(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        self.1.send(std::mem::take(&mut self.0)).map_err(|_| Failure::new("nobody takes the table"))
    }
}

impl BasicBolt<Word> for Count<Table> {
    fn execute(&mut self, word: Input<Word>, _: &mut Emitter<()>) -> Result<(), Failure> {
        count(&mut self.0, word.text.as_bytes());
        Ok(())
    }
}

impl BasicBolt<u128> for Count<PackedTable> {
    fn execute(&mut self, word: Input<u128>, _: &mut Emitter<()>) -> Result<(), Failure> {
        count_packed(&mut self.0, word.to_native());
        Ok(())
    }
}

/// With `tasks` splitting and as many counting.
fn declare<W: Tuple, C: Counts>(
    text: &'static Text,
    tasks: usize,
    split: impl Fn(Input<String>, &mut Emitter<W>) -> Result<(), Failure> + Clone + Send + 'static,
) -> (microburst::Topology, mpsc::Receiver<C>)
where
    Count<C>: BasicBolt<W>,
{
    let (mut topology, (results, tables)) = (TopologyBuilder::new("words"), mpsc::channel());
    let read = |task: &TaskContext| Lines(text.share(task.task_index(), THREADS).iter());
    let lines = topology.spout("lines", THREADS, read).output();
    let split = topology.bolt_fn("split", tasks, split);
    // As in timely, a line is split where it was read, unless there are more tasks to spread it over.
    let words: Stream<W> = match tasks {
        THREADS => split.identity_grouping(&lines).output(),
        _ => split.shuffle_grouping(&lines).output(),
    };
    let count = move |_: &TaskContext| Count(C::default(), results.clone());
    topology.bolt("count", tasks, count).fields_grouping(&words, WholeTuple);
    (topology.build().unwrap(), tables)
}

fn in_threads<C: Counts>(
    size: Size,
    acks: bool,
    declare: impl FnOnce(&'static Text) -> (microburst::Topology, mpsc::Receiver<C>),
) -> f64 {
    let text = Text::of(size);
    let began = Instant::now();
    let (topology, tables) = declare(text);
    let report = topology.run(Config::default().executors(THREADS).acks(acks)).unwrap();
    let elapsed = began.elapsed();
    assert_eq!(report.metrics.of("lines").acked, text.lines.len() as u64);
    text.check(tables);
    millions_per_second(text.words(), elapsed)
}

pub(super) fn ours(size: Size, tasks: usize, acks: bool) -> f64 {
    in_threads::<Table>(size, acks, |text| declare(text, tasks, split))
}

pub(super) fn packed(size: Size) -> f64 {
    in_threads::<PackedTable>(size, false, |text| declare(text, THREADS, split_and_pack))
}

/// One worker of two. Its time runs from when it is connected.
pub(super) fn as_process(text: &'static Text, cluster: Cluster, acks: bool) -> (Table, Duration) {
    let (topology, tables) = declare(text, THREADS, split);
    let config = Config::default().acks(acks).cluster(cluster).start_inactive();
    let running = topology.start(config).unwrap();
    while !running.is_ready() {
        assert!(!running.wait_until_ended(Duration::from_micros(100)), "{:?}", running.wait());
    }
    let began = Instant::now();
    running.activate();
    running.wait().unwrap();
    (tables.recv().unwrap(), began.elapsed())
}
