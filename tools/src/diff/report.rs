//! The third reading, and the result in words.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Both;
use super::fields::{self, Comparison};
use super::items::{Consumer, Lane, Reading};
use super::lanes::{Lanes, Verdict};
use super::unmatched::{Finding, place_of};
use crate::console::printable;
use crate::message::Enough;
use crate::units::counted;

/// What is held of each file's items. An item gets at most a sixteenth of what is left.
const HELD_BYTES: usize = 16 << 20;
const MIN_ITEM_BYTES: usize = 256;
const CHANGES_SHOWN: usize = 8;
/// The lanes that are named, with their counts, when there is no room left for their differences.
const LANES_NAMED: usize = 20;

/// Items by their position in their lane.
type Items = BTreeMap<u64, Vec<u8>>;

pub(super) fn write(
    files: &mut Both<Reading<'_>>,
    lanes: &Lanes,
    findings: &[Finding<'_>],
    mut room: usize,
) -> Result<String> {
    let [a, b] = files.each_ref().map(|file| printable(file.name()));
    if findings.is_empty() {
        let count = (0..lanes.len()).map(|lane| lanes.counts(lane)[0]).sum();
        let has_bytes = lanes.numbers.keys().any(|lane| lane.stream.is_none());
        let items = counted(count, if has_bytes { "message" } else { "tuple" });
        return Ok(format!("{a} and {b} hold the same {items}\n"));
    }
    let mut lines = vec![format!("A: {a}"), format!("B: {b}")];
    let [ours, theirs] = files;
    let fetched = fetch(ours, 0, findings)?.into_iter().zip(fetch(theirs, 1, findings)?);
    let named = LANES_NAMED.max(room);
    for (finding, (a, b)) in findings.iter().zip(fetched).take(named) {
        lines.extend([String::new(), heading(finding)]);
        for difference in differences(finding, [a, b]).take(room) {
            lines.extend(difference);
            room -= 1;
        }
    }
    if findings.len() > named {
        lines.extend([String::new(), format!("and {} more", findings.len() - named)]);
    }
    Ok(lines.iter().map(|line| printable(line) + "\n").collect())
}

fn noun(lane: &Lane) -> &'static str {
    if lane.stream.is_some() { "tuple" } else { "message" }
}

fn heading(finding: &Finding<'_>) -> String {
    let Finding { lane, counts: [in_a, in_b], unmatched: [only_a, only_b], .. } = *finding;
    match finding.verdict {
        Verdict::Reordered => format!(
            "{lane}: the same {}, but {only_a} in other places (--unordered allows that)",
            counted(in_a, noun(lane))
        ),
        _ => format!("{lane}: {only_a} of {in_a} only in A, {only_b} of {in_b} only in B"),
    }
}

/// The lines of each difference, the earliest first.
fn differences(finding: &Finding<'_>, mut items: Both<Items>) -> impl Iterator<Item = Vec<String>> {
    let (lane, verdict, noun) = (finding.lane, finding.verdict, noun(finding.lane));
    let has_tuples = lane.stream.is_some();
    let compare = if has_tuples { Comparison::of_tuples } else { Comparison::of_payloads };
    let show = if has_tuples { fields::tuple } else { fields::payload };
    std::iter::from_fn(move || {
        let firsts = (0..2).filter_map(|side| Some((*items[side].first_key_value()?.0, side)));
        let (_, side) = firsts.min()?;
        let (position, item) = items[side].pop_first()?;
        let with_a_first =
            |other: &[u8]| if side == 0 { compare(&item, other) } else { compare(other, &item) };

        // Its counterpart is the most like it, and then the nearest. Unlike items pair only in place.
        let candidates = items[1 - side]
            .iter()
            .filter(|(it, _)| verdict == Verdict::Different || **it == position);
        let counterpart = candidates
            .map(|(&at, other)| (at, with_a_first(other)))
            .filter(|(at, it)| *at == position || it.equal_fields >= it.changes.len())
            .min_by_key(|(at, it)| {
                (it.changes.len(), usize::MAX - it.equal_fields, at.abs_diff(position))
            });
        let Some((at, Comparison { mut changes, .. })) = counterpart else {
            return Some(vec![format!(
                "  {noun} {} is only in {}: {}",
                position + 1,
                ["A", "B"][side],
                show(&item)
            )]);
        };
        let other = items[1 - side].remove(&at)?;
        let ((in_a, a), in_b) =
            if side == 0 { ((position, item), at) } else { ((at, other), position) };
        match changes.len() {
            0 => changes
                .push("they differ in the order of their fields, or too far in to be shown".into()),
            1..=CHANGES_SHOWN => {}
            all => {
                drop(changes.splice(CHANGES_SHOWN.., [format!("and {} more", all - CHANGES_SHOWN)]))
            }
        }
        let title =
            format!("  {noun} {} of A is {} of B, changed: {}", in_a + 1, in_b + 1, show(&a));
        Some(
            [title]
                .into_iter()
                .chain(changes.iter().map(|change| format!("    {change}")))
                .collect(),
        )
    })
}

fn fetch(file: &mut Reading<'_>, side: usize, findings: &[Finding<'_>]) -> Result<Vec<Items>> {
    let mut fetcher = Fetcher {
        findings,
        side,
        found: vec![(0, Items::new()); findings.len()],
        missing: findings.iter().map(|finding| finding.positions[side].len()).sum(),
        room: HELD_BYTES,
    };
    if fetcher.missing > 0 {
        Enough::allow(file.read_again(&mut fetcher))?;
    }
    Ok(fetcher.found.into_iter().map(|(_, items)| items).collect())
}

struct Fetcher<'a> {
    findings: &'a [Finding<'a>],
    side: usize,
    /// For each finding, the position of its next item too.
    found: Vec<(u64, Items)>,
    missing: usize,
    room: usize,
}

impl Consumer for Fetcher<'_> {
    type Handle = usize;

    fn lane(&mut self, lane: Lane) -> Result<Option<usize>> {
        let lacks =
            |&nth: &usize| self.found[nth].1.len() < self.findings[nth].positions[self.side].len();
        Ok(place_of(&lane, self.findings).filter(lacks))
    }

    fn item(&mut self, finding: usize, item: &[u8]) -> Result<()> {
        let (position, items) = &mut self.found[finding];
        if self.findings[finding].positions[self.side].contains(position) {
            let held = &item[..item.len().min(MIN_ITEM_BYTES.max(self.room / 16))];
            items.insert(*position, held.to_vec());
            (self.room, self.missing) = (self.room.saturating_sub(held.len()), self.missing - 1);
        }
        *position += 1;
        if self.missing == 0 { Err(Enough.into()) } else { Ok(()) }
    }
}
