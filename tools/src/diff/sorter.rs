//! Sorts any number of small records in bounded memory, with the help of temporary files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

pub(super) type Record = [u64; 3];

/// The runs that are merged at once. Each is an open file.
const FAN_IN: usize = 128;

pub(super) struct Sorter {
    unsorted: Vec<Record>,
    /// How many records are held before they are written out.
    capacity: usize,
    /// Sorted runs. Each of one level is made of [`FAN_IN`] of the level below.
    levels: Vec<Vec<File>>,
}

impl Sorter {
    pub(super) fn new(memory_bytes: usize) -> Self {
        let capacity = memory_bytes / size_of::<Record>();
        Self { unsorted: Vec::with_capacity(capacity), capacity, levels: Vec::new() }
    }

    pub(super) fn push(&mut self, record: Record) -> io::Result<()> {
        if self.unsorted.len() == self.capacity {
            self.spill()?;
        }
        self.unsorted.push(record);
        Ok(())
    }

    pub(super) fn into_sorted(mut self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        self.spill()?;
        merge(self.levels.into_iter().flatten())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.unsorted.sort_unstable();
        let mut run = write_run(self.unsorted.drain(..).map(Ok))?;
        for runs in &mut self.levels {
            runs.push(run);
            if runs.len() < FAN_IN {
                return Ok(());
            }
            run = write_run(merge(runs.drain(..))?)?;
        }
        self.levels.push(vec![run]);
        Ok(())
    }
}

fn write_run(records: impl Iterator<Item = io::Result<Record>>) -> io::Result<File> {
    let mut run = BufWriter::with_capacity(64 << 10, tempfile::tempfile()?);
    for record in records {
        run.write_all(record?.map(u64::to_ne_bytes).as_flattened())?;
    }
    let mut file = run.into_inner()?;
    file.rewind().map(|()| file)
}

fn read_record(run: &mut BufReader<File>) -> io::Result<Option<Record>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; 3];
    run.read_exact(words.as_flattened_mut()).map(|()| Some(words.map(u64::from_ne_bytes)))
}

fn merge(runs: impl Iterator<Item = File>) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
    let mut runs: Vec<_> = runs.map(|run| BufReader::with_capacity(32 << 10, run)).collect();
    let mut heads = BinaryHeap::new();
    for (nth, run) in runs.iter_mut().enumerate() {
        heads.extend(read_record(run)?.map(|record| Reverse((record, nth))));
    }
    Ok(std::iter::from_fn(move || {
        let Reverse((least, nth)) = heads.pop()?;
        Some(read_record(&mut runs[nth]).map(|next| {
            heads.extend(next.map(|record| Reverse((record, nth))));
            least
        }))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_out_sorted_through_several_levels_of_runs() {
        let mut random = fastrand::Rng::with_seed(3);
        for count in [0, 1, 4, 5, 4 * FAN_IN, 9 * FAN_IN + 1] {
            let mut records: Vec<Record> =
                (0..count).map(|_| [random.u64(..9), random.u64(..9), random.u64(..)]).collect();
            let mut sorter = Sorter::new(4 * size_of::<Record>());
            records.iter().for_each(|&record| sorter.push(record).unwrap());
            records.sort();
            assert!(sorter.into_sorted().unwrap().map(Result::unwrap).eq(records), "{count}");
        }
    }
}
