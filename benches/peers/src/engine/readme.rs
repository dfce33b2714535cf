//! The README's program on a file of real text, against the loop that one would write in its place.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use foldhash::HashMap;
use microburst::prelude::*;
use microburst::{FileSpout, Line};

use crate::harness::{PerSize, Size, millions_per_second, on_two_cores};

const BYTES: u64 = 40_000_000;

#[microburst::tuple]
struct Word {
    text: String,
}

#[derive(Default, PartialEq)]
struct Count(HashMap<Box<str>, u64>);

impl Count {
    #[inline]
    fn add(&mut self, word: &str) {
        match self.0.get_mut(word) {
            Some(count) => *count += 1,
            None => _ = self.0.insert(word.into(), 1),
        }
    }
}

impl BasicBolt<Word> for Count {
    fn execute(
        &mut self,
        word: Input<Word>,
        _: &mut Emitter<(String, u64)>,
    ) -> Result<(), Failure> {
        self.add(&word.text);
        Ok(())
    }
}

impl Component for Count {
    type Output = (String, u64);

    fn finish(&mut self, out: &mut Emitter<(String, u64)>) -> Result<(), Failure> {
        Ok(self.0.drain().try_for_each(|(word, count)| out.emit((word.into_string(), count)))?)
    }
}

fn split(line: Input<Line>, out: &mut Emitter<Word>) -> Result<(), Failure> {
    for text in line.text.split_ascii_whitespace() {
        out.emit(WordRef { text })?;
    }
    Ok(())
}

pub(super) fn ours(size: Size) -> f64 {
    time(size, |path| {
        let (mut topology, path) = (TopologyBuilder::new("word-count"), path.to_owned());
        let lines = topology.spout("lines", 1, move |_| FileSpout::open(&path)).output();
        let words = topology.bolt_fn("split", 2, split).shuffle_grouping(&lines).output();
        let count = topology.bolt("count", 2, |_| Count::default());
        let totals = count.fields_grouping(&words, Word::TEXT).output();
        let totals = topology.output("totals", &totals, 1024);

        let running = topology.build().unwrap().start(Config::default()).unwrap();
        let totals = totals.collect();
        running.wait().unwrap();
        totals
    })
}

pub(super) fn plain_loop(size: Size) -> f64 {
    time(size, |path| {
        let count_words = || {
            let mut file = BufReader::with_capacity(64 << 10, File::open(path).unwrap());
            let (mut line, mut count) = (String::new(), Count::default());
            while file.read_line(&mut line).unwrap() > 0 {
                line.split_ascii_whitespace().for_each(|word| count.add(word));
                line.clear();
            }
            count.0.into_iter().map(|(word, count)| (word.into_string(), count)).collect()
        };
        on_two_cores(count_words, || ())
    })
}

/// The file is in the page cache, since it was just written.
fn time(size: Size, count_words: impl FnOnce(&Path) -> Vec<(String, u64)>) -> f64 {
    let ((text, expected), file) = (CORPUS.get(size), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, text).unwrap();
    let began = Instant::now();
    let totals = count_words(file.path());
    let elapsed = began.elapsed();
    assert_eq!(totals.len(), expected.0.len());
    let totals = Count(totals.into_iter().map(|(word, count)| (word.into(), count)).collect());
    assert!(totals == *expected, "the counts are wrong");
    millions_per_second(expected.0.values().sum(), elapsed)
}

/// This repository's manual and sources, over and over, and their counts.
static CORPUS: PerSize<(String, Count)> = PerSize::new(|size| {
    let (root, mut once) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), String::new());
    for folder in ["docs", "src", "tools/src", "transport/src"] {
        append_texts(&root.join(folder), &mut once);
    }
    let (mut text, mut lines) = (String::new(), once.split_inclusive('\n').cycle());
    while (text.len() as u64) < size.of(BYTES) {
        text.push_str(lines.next().expect("the repository has text"));
    }
    let mut expected = Count::default();
    text.split_ascii_whitespace().for_each(|word| expected.add(word));
    (text, expected)
});

fn append_texts(path: &Path, text: &mut String) {
    if path.is_dir() {
        let mut entries: Vec<_> =
            fs::read_dir(path).unwrap().map(|it| it.unwrap().path()).collect();
        entries.sort();
        entries.iter().for_each(|entry| append_texts(entry, text));
    } else if path.extension().is_some_and(|it| it == "md" || it == "rs") {
        text.push_str(&fs::read_to_string(path).unwrap());
    }
}
