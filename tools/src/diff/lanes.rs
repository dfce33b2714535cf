//! The first reading: a digest of each lane in each file.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_128;

use super::Both;
use super::items::{Consumer, Lane, Order, Reading};
use crate::console::Problems;

const MAX_LANES: usize = 65_536;

pub(super) struct Lanes {
    /// Each lane's place in `digests`.
    pub(super) numbers: BTreeMap<Lane, usize>,
    digests: Vec<Both<Digest>>,
    order: Order,
}

#[derive(Clone, Copy, Default)]
struct Digest {
    count: u64,
    /// Of the items' hashes, so the same in any order.
    sum: u128,
    /// A hash of those hashes in their order.
    chain: u128,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Same,
    /// The same items, in another order.
    Reordered,
    Different,
}

struct Digester<'a> {
    lanes: &'a mut Lanes,
    side: usize,
}

impl Lanes {
    pub(super) fn digest(
        files: &mut Both<Reading<'_>>,
        problems: &mut Both<Problems>,
        order: Order,
    ) -> Result<Self> {
        let mut lanes = Self { numbers: BTreeMap::new(), digests: Vec::new(), order };
        for (side, (file, problems)) in files.iter_mut().zip(problems).enumerate() {
            file.read_first(problems, &mut Digester { lanes: &mut lanes, side })?;
        }
        ensure!(
            !lanes.digests.is_empty(),
            "neither file has anything to compare that passes the filters"
        );
        Ok(lanes)
    }

    pub(super) fn len(&self) -> usize {
        self.digests.len()
    }

    pub(super) fn counts(&self, lane: usize) -> Both<u64> {
        self.digests[lane].map(|digest| digest.count)
    }

    pub(super) fn verdict(&self, lane: usize) -> Verdict {
        let [a, b] = self.digests[lane];
        if (a.count, a.sum) != (b.count, b.sum) {
            Verdict::Different
        } else if a.chain != b.chain && self.order == Order::PerSender {
            Verdict::Reordered
        } else {
            Verdict::Same
        }
    }
}

impl Consumer for Digester<'_> {
    type Handle = usize;

    fn lane(&mut self, lane: Lane) -> Result<Option<usize>> {
        let Lanes { numbers, digests, .. } = self.lanes;
        let number = *numbers.entry(lane).or_insert(digests.len());
        if number == digests.len() {
            ensure!(
                number < MAX_LANES,
                "more than {MAX_LANES} combinations of a stream, a sender and a task: compare a part, \
                 with --task or --stream"
            );
            digests.push(Both::default());
        }
        Ok(Some(number))
    }

    fn item(&mut self, lane: usize, item: &[u8]) -> Result<()> {
        let (digest, hash) = (&mut self.lanes.digests[lane][self.side], xxh3_128(item));
        digest.count += 1;
        digest.sum = digest.sum.wrapping_add(hash);
        digest.chain = xxh3_128([digest.chain, hash].map(u128::to_le_bytes).as_flattened());
        Ok(())
    }
}
