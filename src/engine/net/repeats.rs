//! Sends the tuples of a broadcast to a peer once, however many of its tasks get them.
//!
//! Each task still has its own flow, with its own order and credit. The first copy of a frame to be sent goes
//! whole, with a number under which the peer keeps it. Each further copy is a *repeat*: that number, and the
//! copy's own edges, since each receiver acks for itself.
//!
//! Both ends forget the oldest frames by the same rule, so the sender knows what the peer still has without
//! being told. After a reconnect the sender forgets them all. Repeats that were already under way may then
//! name a frame that the break swallowed, and are lost with it like any other message.

use std::collections::{HashMap, VecDeque};

use crate::engine::flow::{Cursor, Frame, Layout};

/// What a worker keeps of each peer's frames. It is part of the protocol, as is [`cost`].
const KEPT_BYTES: usize = 4 << 20;
/// An anchor is a root and then an edge, each of this length.
const EDGE: usize = 8;

pub(super) type Edge = [u8; EDGE];

/// What a frame counts for against [`KEPT_BYTES`]. The minimum limits the number of frames.
fn cost(frame_len: usize) -> usize {
    frame_len.max(1 << 10)
}

/// The latest frames that fit in [`KEPT_BYTES`], oldest first, each with its number.
struct Latest<T> {
    frames: VecDeque<Entry<T>>,
    cost: usize,
}

struct Entry<T> {
    number: u64,
    cost: usize,
    value: T,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { frames: VecDeque::new(), cost: 0 }
    }
}

impl<T> Latest<T> {
    /// Passes the frames that have to go, for one of `frame_len` to be added, to `forget`.
    fn make_room(&mut self, frame_len: usize, mut forget: impl FnMut(T)) {
        while self.cost + cost(frame_len) > KEPT_BYTES
            && let Some(oldest) = self.frames.pop_front()
        {
            self.cost -= oldest.cost;
            forget(oldest.value);
        }
    }

    fn push(&mut self, number: u64, frame_len: usize, value: T) {
        self.cost += cost(frame_len);
        self.frames.push_back(Entry { number, cost: cost(frame_len), value });
    }
}

/// The sender's record of the frames that one peer has, by their [serial](crate::engine::flow::Kind::CopyOf).
#[derive(Default)]
pub(super) struct SentFrames {
    latest: Latest<u64>,
    numbers: HashMap<u64, u64>,
    last_number: u64,
}

/// How to send one copy of a broadcast frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    /// Whole, for the peer to keep under this number. Call [`SentFrames::on_kept`] once it is sent.
    Keep(u64),
    /// As a repeat of the frame with this number.
    Repeat(u64),
    /// Whole, since it is too large to keep.
    Plain,
}

impl SentFrames {
    pub(super) fn plan(&self, serial: u64, frame_len: usize) -> Delivery {
        match self.numbers.get(&serial) {
            Some(&number) => Delivery::Repeat(number),
            None if frame_len <= KEPT_BYTES => Delivery::Keep(self.last_number + 1),
            None => Delivery::Plain,
        }
    }

    pub(super) fn on_kept(&mut self, serial: u64, frame_len: usize) {
        self.last_number += 1;
        self.latest.make_room(frame_len, |serial| _ = self.numbers.remove(&serial));
        self.latest.push(self.last_number, frame_len, serial);
        self.numbers.insert(serial, self.last_number);
    }

    /// Numbers go on rising, so that no new frame is taken for one that the peer still has.
    pub(super) fn forget_all(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }
}

/// The frames that one incarnation of a peer has asked us to keep.
#[derive(Default)]
pub(super) struct KeptFrames(Latest<Vec<u8>>);

impl KeptFrames {
    pub(super) fn keep(&mut self, number: u64, frame: Frame) {
        let (len, mut buffer) = (frame.bytes.len(), Vec::new());
        if len > KEPT_BYTES {
            return;
        }
        // A buffer is used again unless it is much larger than what it would count for.
        self.0.make_room(len, |old| {
            if old.capacity() <= 2 * cost(len) {
                buffer = old;
            }
        });
        buffer.clear();
        buffer.extend_from_slice(frame.bytes);
        Frame::write_header(&mut buffer, frame.header.untrusted(), frame.count);
        self.0.push(number, len, buffer);
    }

    /// The bytes of the frame with this number, unless it was lost with a connection.
    pub(super) fn get(&mut self, number: u64) -> Option<&mut [u8]> {
        let index = self.0.frames.binary_search_by_key(&number, |entry| entry.number).ok()?;
        Some(&mut self.0.frames[index].value)
    }
}

/// Replaces `edges` with those of all the anchors in `frame`, in order.
pub(super) fn read_edges(frame: Frame, layout: Layout, edges: &mut Vec<Edge>) {
    edges.clear();
    let mut cursor = Cursor::default();
    while frame.header.anchors() > 0
        && cursor.read < frame.count
        && let Some(record) = frame.next_record(layout, &mut cursor)
    {
        edges.extend(record.anchors.iter().filter_map(|anchor| anchor.last_chunk()));
    }
}

/// Puts `edges` in the anchors of the frame in `bytes`, and returns it. `None` if they do not fit it exactly.
pub(super) fn with_edges<'a>(
    bytes: &'a mut [u8],
    layout: Layout,
    edges: &[Edge],
) -> Option<Frame<'a>> {
    let Frame { header, count, .. } = Frame::parse(bytes)?;
    (edges.len() as u64 == u64::from(count) * header.anchors() as u64).then_some(())?;
    let mut cursor = Cursor::default();
    for edges in edges.chunks(header.anchors().max(1)) {
        let record = Frame::new(header, count, bytes).next_record(layout, &mut cursor)?;
        let start = record.anchors.as_ptr().addr() - bytes.as_ptr().addr();
        for (anchor, edge) in bytes[start..].chunks_exact_mut(2 * EDGE).zip(edges) {
            anchor[EDGE..].copy_from_slice(edge);
        }
    }
    Frame::parse(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::base::TaskId;
    use crate::engine::flow::FrameHeader;

    fn frame_of(len: usize, anchors: usize, count: u32, fill: u8) -> Vec<u8> {
        let mut bytes = vec![fill; len];
        let header = FrameHeader::tuples(0, TaskId(1)).with_anchors(anchors).untrusted();
        Frame::write_header(&mut bytes, header, count);
        bytes
    }

    #[test]
    fn the_peer_has_every_frame_that_is_repeated_whatever_an_earlier_break_lost() {
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let of_serial = |serial: u8| {
                let len =
                    [16, 900, 300_000, 1 << 20, KEPT_BYTES, KEPT_BYTES + 1][serial as usize % 6];
                frame_of(len, 0, 1, serial)
            };
            let frames: Vec<_> = (0..16).map(of_serial).collect();
            let (mut sent, mut kept, mut repeats) =
                (SentFrames::default(), KeptFrames::default(), 0);
            for _ in 0..300 {
                let serial = rng.u64(..16);
                let bytes = &frames[serial as usize];
                match sent.plan(serial, bytes.len()) {
                    Delivery::Keep(number) => {
                        sent.on_kept(serial, bytes.len());
                        let is_lost = rng.u8(..20) == 0;
                        if !is_lost {
                            kept.keep(number, Frame::parse(bytes).unwrap());
                        }
                        if is_lost || rng.u8(..20) == 0 {
                            sent.forget_all();
                        }
                    }
                    Delivery::Repeat(number) => {
                        assert!(kept.get(number).is_some_and(|it| it == &bytes[..]), "seed {seed}");
                        repeats += 1;
                    }
                    Delivery::Plain => assert!(bytes.len() > KEPT_BYTES),
                }
                assert!(kept.0.cost <= KEPT_BYTES);
            }
            assert!(repeats > 10, "seed {seed}");
        }
    }

    #[test]
    fn a_repeat_changes_only_the_edges_and_must_have_them_all() {
        let (layout, len) = (Layout::Fixed(4), Frame::HEADER + 3 * (2 * 2 * EDGE + 4));
        let (mut bytes, mut read) = (frame_of(len, 2, 3, 0xff), Vec::new());
        let edges = [1, 2, 3, 4, 5, 6].map(|byte| [byte; EDGE]);
        assert!(with_edges(&mut bytes, layout, &edges[..5]).is_none());
        assert!(with_edges(&mut bytes.clone(), Layout::Fixed(40), &edges).is_none());

        read_edges(with_edges(&mut bytes, layout, &edges).unwrap(), layout, &mut read);
        assert_eq!(read, edges);
        let changed = bytes[Frame::HEADER..].iter().filter(|&&byte| byte != 0xff).count();
        assert_eq!(changed, edges.len() * EDGE);
    }
}
