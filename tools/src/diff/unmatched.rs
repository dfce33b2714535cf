//! The second reading: which items of a lane have no twin in the other file.
//!
//! Sorting the items' hashes brings twins together. In a lane whose order alone differs, an item's
//! position is part of its hash, so those that have moved are left over.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Both;
use super::items::{Consumer, Lane, Reading};
use super::lanes::{Lanes, Verdict};
use super::sorter::{Record, Sorter};
use crate::console;

const SORT_MEMORY_BYTES: usize = 48 << 20;
/// How many of a lane's unmatched items are remembered. An item's counterpart is sought among them.
const REMEMBERED: usize = 256;
const NO_ROOM: &str = "cannot sort in temporary files (TMPDIR names their folder)";

/// A lane that differs.
pub(super) struct Finding<'a> {
    pub(super) lane: &'a Lane,
    pub(super) verdict: Verdict,
    pub(super) counts: Both<u64>,
    pub(super) unmatched: Both<u64>,
    /// The positions of the first unmatched items. Empty if the lane is not among those to be shown.
    pub(super) positions: Both<BTreeSet<u64>>,
    remembered: usize,
}

/// The lanes that differ, in the order of their names. The first `shown` get positions.
pub(super) fn find<'a>(
    files: &mut Both<Reading<'_>>,
    lanes: &'a Lanes,
    shown: usize,
) -> Result<Vec<Finding<'a>>> {
    let differing = lanes.numbers.iter().filter(|(_, it)| lanes.verdict(**it) != Verdict::Same);
    let finding = |(nth, (lane, &number))| Finding {
        lane,
        verdict: lanes.verdict(number),
        counts: lanes.counts(number),
        unmatched: [0; 2],
        positions: Both::default(),
        remembered: if nth < shown { REMEMBERED } else { 0 },
    };
    let mut findings: Vec<_> = differing.enumerate().map(finding).collect();
    if findings.is_empty() {
        return Ok(findings);
    }

    let mut sorter = Sorter::new(SORT_MEMORY_BYTES);
    for (side, file) in (0..).zip(files) {
        let positions = vec![0; findings.len()];
        file.read_again(&mut Hasher { findings: &findings, sorter: &mut sorter, side, positions })?;
    }
    let _progress = console::spinner("matching");
    let mut twins = Twins::default();
    for record in sorter.into_sorted().context(NO_ROOM)? {
        twins.take(record.context(NO_ROOM)?, &mut findings);
    }
    twins.settle(&mut findings);
    Ok(findings)
}

/// The place of `lane` among `findings`.
pub(super) fn place_of(lane: &Lane, findings: &[Finding<'_>]) -> Option<usize> {
    findings.binary_search_by_key(&lane, |finding| finding.lane).ok()
}

/// Makes a record of each item: 96 bits of its hash, its finding, its position and its side.
struct Hasher<'a> {
    findings: &'a [Finding<'a>],
    sorter: &'a mut Sorter,
    side: u64,
    positions: Vec<u64>,
}

impl Consumer for Hasher<'_> {
    type Handle = usize;

    fn lane(&mut self, lane: Lane) -> Result<Option<usize>> {
        Ok(place_of(&lane, self.findings))
    }

    fn item(&mut self, finding: usize, item: &[u8]) -> Result<()> {
        let position = self.positions[finding];
        self.positions[finding] += 1;
        let seed = if self.findings[finding].verdict == Verdict::Reordered { position } else { 0 };
        let hash = xxh3_128_with_seed(item, seed);
        let record =
            [(hash >> 64) as u64, (hash as u64) << 32 | finding as u64, position << 1 | self.side];
        self.sorter.push(record).context(NO_ROOM)
    }
}

/// Equal items of one lane, by position. Each cancels the latest unmatched one of the other side.
#[derive(Default)]
struct Twins {
    key: [u64; 2],
    /// The side that is ahead, and by how many.
    side: usize,
    surplus: u64,
    /// The positions of the earliest of those.
    earliest: Vec<u64>,
}

impl Twins {
    fn take(&mut self, [high, low, place]: Record, findings: &mut [Finding<'_>]) {
        if self.key != [high, low] {
            self.settle(findings);
            self.key = [high, low];
        }
        let (position, side) = (place >> 1, (place & 1) as usize);
        if self.surplus == 0 || side == self.side {
            (self.side, self.surplus) = (side, self.surplus + 1);
            self.earliest.extend((self.earliest.len() < REMEMBERED).then_some(position));
        } else {
            self.surplus -= 1;
            self.earliest.truncate(self.surplus.try_into().unwrap_or(usize::MAX));
        }
    }

    fn settle(&mut self, findings: &mut [Finding<'_>]) {
        let finding = &mut findings[self.key[1] as u32 as usize];
        finding.unmatched[self.side] += std::mem::take(&mut self.surplus);
        let positions = &mut finding.positions[self.side];
        for position in self.earliest.drain(..) {
            if positions.len() < finding.remembered || positions.last() > Some(&position) {
                positions.insert(position);
            }
            if positions.len() > finding.remembered {
                positions.pop_last();
            }
        }
    }
}
