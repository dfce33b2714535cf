//! The parts that the word counts share.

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
}

impl Component for Count {
    type Output = WordCount;

    fn finish(&mut self, out: &mut Emitter<WordCount>) -> Result<(), Failure> {
        for (word, count) in self.counts.drain() {
            out.emit(WordCountRef { word: &word, count })?;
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

/// Prints the `top` most frequent words, or all of them for 0. A closed pipe is no error.
pub(crate) fn print_top(mut totals: Vec<WordCount>, top: usize) -> io::Result<()> {
    totals.sort_unstable_by(|a, b| b.count.cmp(&a.count).then_with(|| a.word.cmp(&b.word)));
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let mut shown = totals.iter().take(if top == 0 { usize::MAX } else { top });
    let printed =
        shown.try_for_each(|WordCount { word, count }| writeln!(stdout, "{count}\t{word}"));
    match printed.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}
