//! One pass over a capture's segments, and an account of the packets that were of no use.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Result, anyhow};

use super::file::CaptureFile;
use super::layers::{Other, segment_of};
use super::segment::Segment;
use crate::units::counted;

#[derive(Default)]
pub(super) struct Leftovers {
    /// What is wrong with the file.
    pub(super) faults: Vec<anyhow::Error>,
    others: BTreeMap<Other, u64>,
}

/// Only `take` makes it fail.
pub(super) fn each_segment(
    source: impl Read,
    mut take: impl FnMut(&Segment<'_>) -> Result<()>,
) -> Result<Leftovers> {
    let (mut file, mut faults, mut others) =
        (CaptureFile::new(source), Vec::new(), BTreeMap::new());
    while file.advance().map_err(|fault| faults.push(fault)) == Ok(true) {
        let Ok(packet) = file.packet().map_err(|fault| faults.push(fault)) else {
            break;
        };
        match packet.as_ref().map(segment_of) {
            Some(Ok(segment)) => take(&segment)?,
            Some(Err(other)) => *others.entry(other).or_default() += 1,
            None => {}
        }
    }
    others.retain(|other, &mut count| {
        let is_fault = matches!(other, Other::UnsupportedLink(_));
        if is_fault {
            faults.push(anyhow!(
                "{other} is not supported ({}); these are: Ethernet, Linux cooked, loopback and raw IP",
                counted(count, "packet")
            ));
        }
        !is_fault
    });
    Ok(Leftovers { faults, others })
}

impl Leftovers {
    /// Counts and names what was passed over, with `more` kinds that the caller has counted.
    pub(super) fn describe(&self, more: &[(&str, u64)]) -> Option<String> {
        let more = more.iter().map(|&(kind, count)| (kind.to_owned(), count));
        let others = self.others.iter().map(|(kind, &count)| (kind.to_string(), count));
        let kinds: Vec<_> = more.chain(others).filter(|&(_, count)| count > 0).collect();
        let total = kinds.iter().map(|(_, count)| count).sum();
        let list: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        (total > 0)
            .then(|| format!("passed over {}: {}", counted(total, "packet"), list.join("; ")))
    }
}
