//! Puts one direction of a TCP connection back in order.

use std::collections::BTreeMap;

/// A hole that the receiver has acknowledged is waited for this long, in case the capture merely
/// has its packets out of order.
const ACKNOWLEDGED_HOLE_PATIENCE_NS: u64 = 1_000_000_000;
/// What a held piece costs beyond its data, so that tiny ones count towards the limit too.
const PIECE_OVERHEAD: usize = 96;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) time_ns: u64,
    pub(super) push: bool,
    pub(super) data: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Data { offset: u64, piece: Piece },
    Gap { offset: u64, len: u64 },
}

/// What a segment added to the stream.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Novelty {
    NoData,
    Repeated,
    New,
}

/// Offsets count from the stream's first byte, and go on where sequence numbers wrap.
pub(super) struct Reassembly {
    first_seq: u32,
    /// Everything before this has been handed out.
    next: u64,
    held: BTreeMap<u64, Piece>,
    held_bytes: usize,
    acknowledged: u64,
    end: Option<u64>,
    /// Data cannot have been read before the bytes in front of it arrived.
    released_ns: u64,
}

impl Reassembly {
    pub(super) fn new(first_seq: u32) -> Self {
        let held = BTreeMap::new();
        Self { first_seq, next: 0, held, held_bytes: 0, acknowledged: 0, end: None, released_ns: 0 }
    }

    pub(super) fn first_seq(&self) -> u32 {
        self.first_seq
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub(super) fn is_complete(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }

    /// Negative before the stream's start.
    fn offset(&self, seq: u32) -> i64 {
        let next_seq = self.first_seq.wrapping_add(self.next as u32);
        self.next as i64 + i64::from(seq.wrapping_sub(next_seq) as i32)
    }

    pub(super) fn insert(&mut self, seq: u32, mut piece: Piece) -> Novelty {
        let offset = self.offset(seq);
        let stale = (self.next as i64 - offset).max(0) as usize;
        if stale >= piece.data.len() {
            return if piece.data.is_empty() { Novelty::NoData } else { Novelty::Repeated };
        }
        piece.data.drain(..stale);
        let offset = (offset + stale as i64) as u64;
        if self.held.get(&offset).is_some_and(|held| held.data.len() >= piece.data.len()) {
            return Novelty::Repeated;
        }
        self.held_bytes += piece.data.len() + PIECE_OVERHEAD;
        if let Some(shorter) = self.held.insert(offset, piece) {
            self.held_bytes -= shorter.data.len() + PIECE_OVERHEAD;
        }
        Novelty::New
    }

    pub(super) fn acknowledge(&mut self, ack: u32) {
        self.acknowledged = self.acknowledged.max(self.offset(ack).max(0) as u64);
    }

    pub(super) fn end_at(&mut self, seq: u32) {
        self.end = Some(self.offset(seq).max(0) as u64);
    }

    /// What comes next in the stream, if that is known by `now_ns`. With `None` for the time, no
    /// hole is waited for any longer.
    pub(super) fn pop(&mut self, now_ns: Option<u64>) -> Option<Next> {
        while let Some(first) = self.held.first_entry() {
            let start = *first.key();
            if start > self.next {
                let overdue = |now: u64| {
                    now.saturating_sub(first.get().time_ns) > ACKNOWLEDGED_HOLE_PATIENCE_NS
                };
                let lost = now_ns.is_none_or(|now| self.acknowledged >= start && overdue(now));
                return lost.then(|| self.skip_to(start));
            }
            let mut piece = first.remove();
            self.held_bytes -= piece.data.len() + PIECE_OVERHEAD;
            let overlap = (self.next - start) as usize;
            if overlap < piece.data.len() {
                piece.data.drain(..overlap);
                self.released_ns = self.released_ns.max(piece.time_ns);
                piece.time_ns = self.released_ns;
                let offset = self.next;
                self.next += piece.data.len() as u64;
                return Some(Next::Data { offset, piece });
            }
        }
        None
    }

    /// At the capture's end: what was sent after the last byte that it holds.
    pub(super) fn missing_tail(&mut self) -> Option<Next> {
        // The last number acknowledged may be that of a FIN that was not captured.
        let end = self.end.unwrap_or(self.acknowledged.saturating_sub(1));
        (end > self.next).then(|| self.skip_to(end))
    }

    fn skip_to(&mut self, end: u64) -> Next {
        let offset = std::mem::replace(&mut self.next, end);
        Next::Gap { offset, len: end - offset }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(time_ns: u64, data: &[u8]) -> Piece {
        Piece { time_ns, push: false, data: data.to_vec() }
    }

    #[test]
    fn any_order_of_repeated_and_overlapping_segments_gives_the_stream() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let stream: Vec<u8> = (0..400).map(|_| random.u8(..)).collect();
            let mut ranges: Vec<_> = (0..400).step_by(20).map(|start| start..start + 20).collect();
            ranges.extend((0..20).map(|_| random.usize(..350)).map(|at| at..at + 1 + at % 50));
            random.shuffle(&mut ranges);

            let first_seq = u32::MAX - seed as u32;
            let (mut reassembly, mut found) = (Reassembly::new(first_seq), Vec::new());
            for range in ranges {
                reassembly
                    .insert(first_seq.wrapping_add(range.start as u32), piece(0, &stream[range]));
                while let Some(next) = reassembly.pop(Some(0)) {
                    let Next::Data { offset, piece } = next else { panic!("{next:?}") };
                    assert_eq!(offset, found.len() as u64);
                    found.extend(piece.data);
                }
            }
            assert_eq!((found, reassembly.held_bytes()), (stream, 0));
        }
    }

    #[test]
    fn a_hole_is_given_up_only_when_it_is_acknowledged_and_old() {
        let mut reassembly = Reassembly::new(100);
        reassembly.insert(110, piece(0, b"later"));
        assert_eq!(reassembly.pop(Some(u64::MAX)), None);
        reassembly.acknowledge(120);
        assert_eq!(reassembly.pop(Some(1)), None);
        assert_eq!(reassembly.pop(Some(u64::MAX)), Some(Next::Gap { offset: 0, len: 10 }));
        assert_eq!(
            reassembly.pop(Some(0)),
            Some(Next::Data { offset: 10, piece: piece(0, b"later") })
        );
        assert_eq!(reassembly.missing_tail(), Some(Next::Gap { offset: 15, len: 4 }));
    }
}
