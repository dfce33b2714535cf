//! The word count's input and its right answer.

use foldhash::{HashMap, HashSet};

use crate::harness::{PerSize, Size};

const VOCABULARY: usize = 50_000;
const WORDS_PER_LINE: u64 = 10;
const LINES: u64 = 400_000;

pub(crate) type Table = HashMap<Box<[u8]>, u64>;
pub(crate) type PackedTable = HashMap<u128, u64>;

/// Lines of words of 3 to 9 letters, drawn by Zipf's law with s = 1.
pub(crate) struct Text {
    pub(crate) lines: Vec<&'static str>,
    expected: Table,
}

/// Never inlined, so that both sides run the very same code for it.
#[inline(never)]
pub(crate) fn count(table: &mut Table, word: &[u8]) {
    match table.get_mut(word) {
        Some(count) => *count += 1,
        None => _ = table.insert(word.into(), 1),
    }
}

#[inline(never)]
pub(crate) fn count_packed(table: &mut PackedTable, word: u128) {
    *table.entry(word).or_default() += 1;
}

/// A word's letters, filled up with zeros.
#[inline]
pub(crate) fn pack(word: &str) -> u128 {
    let mut bytes = [0; 16];
    bytes[..word.len()].copy_from_slice(word.as_bytes());
    u128::from_le_bytes(bytes)
}

/// A table of counts, in the form that is checked.
pub(crate) trait Counts: Default + Send + 'static {
    fn into_table(self) -> Table;
}

impl Counts for Table {
    fn into_table(self) -> Table {
        self
    }
}

impl Counts for PackedTable {
    fn into_table(self) -> Table {
        let unpack = |word: u128| word.to_le_bytes().into_iter().filter(|&it| it != 0).collect();
        self.into_iter().map(|(word, count)| (unpack(word), count)).collect()
    }
}

impl Text {
    pub(crate) fn of(size: Size) -> &'static Self {
        static TEXT: PerSize<Text> = PerSize::new(|size| Text::generate(size.of(LINES)));
        TEXT.get(size)
    }

    fn generate(lines: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut seen = HashSet::default();
        let random_word = || (0..rng.usize(3..=9)).map(|_| rng.lowercase()).collect::<String>();
        let distinct = std::iter::repeat_with(random_word).filter(|word| seen.insert(word.clone()));
        let vocabulary: Vec<String> = distinct.take(VOCABULARY).collect();
        let mut total = 0.0;
        let accumulate = |rank| {
            total += 1.0 / rank as f64;
            total
        };
        let cumulative: Vec<f64> = (1..=VOCABULARY).map(accumulate).collect();

        let (mut all, mut expected) = (String::new(), Table::default());
        for nth in 1..=lines * WORDS_PER_LINE {
            let draw = rng.f64() * total;
            let word = &vocabulary[cumulative.partition_point(|&below| below < draw)];
            count(&mut expected, word.as_bytes());
            all.push_str(word);
            all.push(if nth.is_multiple_of(WORDS_PER_LINE) { '\n' } else { ' ' });
        }
        Self { lines: all.leak().lines().collect(), expected }
    }

    pub(crate) fn words(&self) -> u64 {
        self.lines.len() as u64 * WORDS_PER_LINE
    }

    /// The lines that source number `nth` of `sources` reads.
    pub(crate) fn share(&'static self, nth: usize, sources: usize) -> &'static [&'static str] {
        &self.lines[self.lines.len() * nth / sources..self.lines.len() * (nth + 1) / sources]
    }

    /// Each word must be in exactly one table, with its full count.
    pub(crate) fn check(&self, tables: impl IntoIterator<Item: Counts>) {
        let counted: Vec<_> = tables.into_iter().flat_map(Counts::into_table).collect();
        assert_eq!(counted.len(), self.expected.len());
        assert!(counted.into_iter().collect::<Table>() == self.expected, "the counts are wrong");
    }

    /// Each word of one process's table must have its full count. Gives the sum of those.
    pub(crate) fn check_part(&self, table: &Table) -> u64 {
        assert!(table.iter().all(|(word, count)| self.expected.get(word) == Some(count)));
        table.values().sum()
    }
}
