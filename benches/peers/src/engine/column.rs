//! A batch of words for timely in the `columnar` crate's layout: all the bytes, and their bounds.

use columnar::bytes::stash::Stash;
use columnar::common::IterOwn;
use columnar::{Borrow, Clear, ContainerOf, Index, Len, Push};
use timely::Accountable;
use timely::bytes::arc::Bytes;
use timely::container::{DrainContainer, PushInto, SizableContainer};
use timely::dataflow::channels::ContainerBytes;

const WORDS_PER_BATCH: usize = 4096;

type Strings = ContainerOf<String>;

#[derive(Clone, Default)]
pub(super) struct Column {
    /// A batch from another process is read in timely's own buffer.
    words: Stash<Strings, Bytes>,
    /// It has been read, and its memory is for the next push to reuse.
    is_spent: bool,
}

impl Accountable for Column {
    fn record_count(&self) -> i64 {
        if self.is_spent { 0 } else { self.words.len() as i64 }
    }
}

impl DrainContainer for Column {
    type Item<'a> = &'a [u8];
    type DrainIter<'a> = IterOwn<<Strings as Borrow>::Borrowed<'a>>;

    fn drain(&mut self) -> Self::DrainIter<'_> {
        self.is_spent = true;
        self.words.borrow().into_index_iter()
    }
}

impl SizableContainer for Column {
    #[inline]
    fn at_capacity(&self) -> bool {
        matches!(&self.words, Stash::Typed(words) if words.len() >= WORDS_PER_BATCH)
    }

    #[inline]
    fn ensure_capacity(&mut self, spare: &mut Option<Self>) {
        if matches!(&self.words, Stash::Typed(words) if words.is_empty())
            && let Some(spare) = spare.take()
        {
            self.words = spare.words;
            self.words.clear();
        }
    }
}

impl PushInto<&[u8]> for Column {
    #[inline]
    fn push_into(&mut self, word: &[u8]) {
        let Stash::Typed(words) = &mut self.words else { unreachable!("only new batches grow") };
        words.push(word);
    }
}

impl ContainerBytes for Column {
    fn from_bytes(bytes: Bytes) -> Self {
        Self { words: Stash::try_from_bytes(bytes).expect("a whole batch"), is_spent: false }
    }

    fn length_in_bytes(&self) -> usize {
        self.words.length_in_bytes()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        self.words.write_bytes(writer).expect("timely's buffer has room");
    }
}
