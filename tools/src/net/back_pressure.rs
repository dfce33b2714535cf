//! What a Storm server says of its full queues.
//!
//! A report is Storm's `BackPressureStatus` in Kryo. It names every congested task each time, and
//! they come first:
//!
//! ```text
//! 0x16;  then 0x00 for no list, or a class tag, the count + 1, and each task as a zigzag varint
//! ```

use std::collections::BTreeSet;

const STATUS_TAG: u8 = 0x16;

/// `None` if `report` is not such a report.
pub(super) fn congested_tasks(report: &[u8]) -> Option<BTreeSet<u32>> {
    let (first, mut rest) = match report {
        [STATUS_TAG, 0, ..] => return Some(BTreeSet::new()),
        [STATUS_TAG, _class, first, rest @ ..] => (u32::from(*first), rest),
        _ => return None,
    };
    // A count's first byte has six bits of it, and above them the bit that says "more".
    let high_bits = if first & 0x40 == 0 { 0 } else { varint(&mut rest)? };
    let count = (high_bits << 6 | first & 0x3f).checked_sub(1)?;
    let zigzags: Vec<_> = (0..count).map(|_| varint(&mut rest)).collect::<Option<_>>()?;
    // The odd ones are negative, such as Storm's system task, to which nothing can be sent.
    Some(zigzags.into_iter().filter(|zigzag| zigzag & 1 == 0).map(|zigzag| zigzag >> 1).collect())
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let len = 1 + bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let groups = bytes.split_off(..len)?.iter().rev();
    Some(groups.fold(0, |number, group| number << 7 | u32::from(group & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_congested_tasks_are_read_however_many() {
        let read = |report: &[u8]| congested_tasks(report).map(Vec::from_iter);
        assert_eq!(read(b"\x16\x00\x08\x00"), Some(vec![]));
        assert_eq!(read(b"\x16\x0d\x01\x02\x0d\x02\x04"), Some(vec![]));
        assert_eq!(read(b"\x16\x0d\x05\x04\x01\x06\xd8\x04\x06"), Some(vec![2, 3, 300]));
        let many: Vec<u8> =
            [0x16, 0x0d, 0x41, 0x01].into_iter().chain((0..128).step_by(2)).collect();
        assert_eq!(read(&many), Some((0..64).collect()));
        assert!((0..many.len()).all(|len| read(&many[..len]).is_none()));
    }
}
