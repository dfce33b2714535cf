//! One edge that stands for several tuples, each of which is acked on its own.
//!
//! A slice has one edge for all its tuples, and a broadcast tuple has one for all its receivers. Whoever reads
//! part of it cuts the edge at pseudo-random numbers that follow from the edge itself, and acks the piece between
//! two cuts. The first cut is the edge and the last is zero, so all the pieces XOR to the edge, and fewer do not.

use std::ops::Range;

use super::{Anchor, Random};

/// Some consecutive ones of the pieces that an edge is cut into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    start: u32,
    end: u32,
    pieces: u32,
}

impl Part {
    pub(crate) const WHOLE: Self = Self::new(0..1, 1);

    #[inline]
    pub(crate) const fn new(range: Range<u32>, pieces: u32) -> Self {
        Self { start: range.start, end: range.end, pieces }
    }

    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        self.end - self.start == self.pieces
    }

    #[inline]
    pub(crate) fn of(self, whole: Anchor) -> Anchor {
        let cut = |nth: u32| match nth {
            0 => whole.edge,
            _ if nth == self.pieces => 0,
            _ => Random::new(whole.edge).skip(nth).edge(),
        };
        Anchor { edge: cut(self.start) ^ cut(self.end), ..whole }
    }
}

impl Anchor {
    /// Two anchors in the same tree, whose edges make this one's together.
    #[inline(always)]
    pub(crate) fn split(self) -> [Self; 2] {
        let cut = Random::new(self.edge).edge();
        [self.with_children(cut), Self { edge: cut, ..self }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_the_pieces_make_the_edge_and_no_fewer_do() {
        const RECEIVERS: u32 = 3;
        const TUPLES: u32 = 4;
        for seed in 0..20 {
            let whole = Anchor { edge: Random::new(seed).edge(), ..Anchor::NONE };
            let cut = |whole, pieces| {
                (0..pieces).map(move |nth| Part::new(nth..nth + 1, pieces).of(whole))
            };
            let pieces: Vec<_> = cut(whole, RECEIVERS).flat_map(|it| cut(it, TUPLES)).collect();
            let all = (1u32 << pieces.len()) - 1;
            for acked in 0..=all {
                let heard = pieces.iter().enumerate().filter(|(nth, _)| acked >> nth & 1 == 1);
                let open = heard.fold(whole.edge, |open, (_, piece)| open ^ piece.edge);
                assert_eq!(open == 0, acked == all, "seed {seed}, pieces {acked:b}");
            }
        }
    }

    #[test]
    fn a_range_is_the_sum_of_its_pieces() {
        let whole = Anchor { edge: 12_345, ..Anchor::NONE };
        let edge = |range| Part::new(range, 9).of(whole).edge;
        assert_eq!(edge(2..5), edge(2..3) ^ edge(3..5));
        assert_eq!((edge(0..9), edge(4..4)), (whole.edge, 0));
    }
}
