//! Recognizes a connection that a capture shows twice, before and after address translation.
//!
//! NAT rewrites addresses and ports, but leaves sequence numbers alone. Each end picks its first
//! one at random, so segments that agree in both numbers and in their data are one segment.

use std::collections::HashMap;
use std::hash::Hash;

use super::segment::{Ends, Segment};

/// A capture may begin between two sightings of a packet, so the first few segments are compared.
const SEGMENTS_COMPARED: u8 = 16;
/// An interface may cut a segment in two, so only the start of the data is compared.
const BYTES_COMPARED: usize = 32;
const ENTRIES_KEPT: usize = 1 << 15;

type Fingerprint = (u32, Option<u32>, Vec<u8>);

#[derive(Default)]
pub(super) struct Copies {
    /// Where each segment was last seen.
    sightings: Recent<Fingerprint, Ends>,
    streams: Recent<Ends, Stream>,
}

/// Under which addresses a stream has been seen before.
#[derive(Clone, Copy)]
pub(super) struct Earlier {
    pub(super) first: Ends,
    /// The same as `first`, unless there are two translations.
    pub(super) latest: Ends,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    syn_seq: Option<u32>,
    compared: u8,
    earlier: Option<Earlier>,
}

impl Copies {
    /// Takes each segment in turn, and says whether its stream is known to be a copy of another.
    pub(super) fn observe(&mut self, segment: &Segment<'_>) -> Option<Earlier> {
        let Segment { seq, ack, data, .. } = *segment;
        let ends = segment.ends();
        let mut stream = *self.streams.entry(ends, Stream::default());
        if segment.syn && stream.syn_seq != Some(seq) {
            stream = Stream { syn_seq: Some(seq), ..Stream::default() };
        } else if stream.earlier.is_some() || stream.compared == SEGMENTS_COMPARED {
            return stream.earlier;
        }
        if !data.is_empty() {
            stream.compared += 1;
            let fingerprint = (seq, ack, data[..data.len().min(BYTES_COMPARED)].to_vec());
            let latest = std::mem::replace(self.sightings.entry(fingerprint, ends), ends);
            let earlier = self.streams.entry(latest, Stream::default()).earlier;
            let first = earlier.map_or(latest, |earlier| earlier.first);
            stream.earlier = (latest != ends && first != ends).then_some(Earlier { first, latest });
        }
        *self.streams.entry(ends, stream) = stream;
        stream.earlier
    }
}

/// A map that keeps at least the [`ENTRIES_KEPT`] entries that were used last, and at most twice that.
struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Eq + Hash, V> Recent<K, V> {
    fn entry(&mut self, key: K, initial: V) -> &mut V {
        if self.newer.len() == ENTRIES_KEPT && !self.newer.contains_key(&key) {
            let value = self.older.remove(&key).unwrap_or(initial);
            self.older = std::mem::take(&mut self.newer);
            return self.newer.entry(key).or_insert(value);
        }
        self.newer.entry(key).or_insert_with_key(|key| self.older.remove(key).unwrap_or(initial))
    }
}
