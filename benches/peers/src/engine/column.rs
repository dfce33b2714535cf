//! A batch of words for timely in the `columnar` crate's layout: all the bytes, and their bounds.

use columnar::bytes::indexed;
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
    words: Strings,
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
        self.words.len() >= WORDS_PER_BATCH
    }

    #[inline]
    fn ensure_capacity(&mut self, spare: &mut Option<Self>) {
        if self.words.is_empty()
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
        self.words.push(word);
    }
}

/// An exchange requires this, though workers in one process never call it.
impl ContainerBytes for Column {
    fn from_bytes(bytes: Bytes) -> Self {
        let sent = columnar::bytes::stash::Stash::<Strings, Bytes>::try_from_bytes(bytes);
        let mut column = Self::default();
        sent.expect("a whole batch")
            .borrow()
            .into_index_iter()
            .for_each(|word| column.push_into(word));
        column
    }

    fn length_in_bytes(&self) -> usize {
        8 * indexed::length_in_words(&self.words.borrow())
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        indexed::write(writer, &self.words.borrow()).expect("timely's buffer has room");
    }
}
