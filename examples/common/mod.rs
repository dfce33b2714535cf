//! The parts that the word counts share.

use std::collections::hash_map::IntoIter;
use std::io::{self, Write};

use foldhash::HashMap;
use microburst::prelude::*;

#[microburst::tuple]
pub(crate) struct Word {
    pub(crate) text: String,
}

#[microburst::tuple]
pub(crate) struct WordCount {
    pub(crate) word: String,
    pub(crate) count: u64,
}

/// Emits the words of `line`. They are borrowed, so nothing is allocated.
pub(crate) fn split(line: &str, out: &mut Emitter<Word>) -> Result<(), Failure> {
    for text in line.split_ascii_whitespace() {
        out.emit(WordRef { text })?;
    }
    Ok(())
}

/// Counts the words that are grouped to it, and emits the totals when the input ends.
#[derive(Default)]
pub(crate) struct Count {
    counts: HashMap<Box<str>, u64>,
    unsent: Option<IntoIter<Box<str>, u64>>,
}

impl Component for Count {
    type Output = WordCount;

    fn finish(&mut self, out: &mut Emitter<WordCount>) -> Result<(), Failure> {
        let unsent =
            self.unsent.get_or_insert_with(|| std::mem::take(&mut self.counts).into_iter());
        for (word, count) in unsent.take(1024) {
            out.emit(WordCountRef { word: &word, count })?;
        }
        if unsent.len() > 0 {
            out.finish_later();
        }
        Ok(())
    }
}

impl BasicBolt<Word> for Count {
    fn execute(&mut self, word: Input<Word>, _: &mut Emitter<WordCount>) -> Result<(), Failure> {
        match self.counts.get_mut(word.text.as_str()) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(word.text.as_str().into(), 1),
        }
        Ok(())
    }
}

/// Sorts by falling count and then by word, and keeps the first `top`, or all of them for 0.
pub(crate) fn keep_top(totals: &mut Vec<WordCount>, top: usize) {
    totals.sort_unstable_by(|a, b| b.count.cmp(&a.count).then_with(|| a.word.cmp(&b.word)));
    totals.truncate(if top == 0 { usize::MAX } else { top });
}

/// Prints the `top` most frequent words. A closed pipe is no error.
pub(crate) fn print_top(mut totals: Vec<WordCount>, top: usize) -> io::Result<()> {
    keep_top(&mut totals, top);
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let printed =
        totals.iter().try_for_each(|WordCount { word, count }| writeln!(stdout, "{count}\t{word}"));
    match printed.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}
