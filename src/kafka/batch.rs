//! Records, copied out of librdkafka in runs so that crossing to the executor costs little.

use std::ops::Range;

use super::Headers;
use super::position::Position;

/// What a batch costs beyond its records, here and in the ledger, roughly.
const OVERHEAD_BYTES: usize = 256;
const ABSENT: u32 = u32::MAX;

/// One Kafka record, as a [`Scheme`](super::Scheme) sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// Its topic.
    pub topic: &'a str,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its time in milliseconds since 1970, if it has one.
    pub timestamp_millis: Option<i64>,
    /// Its key, if it has one.
    pub key: Option<&'a [u8]>,
    /// Its value, or `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers, or `None` if they were not read. A scheme asks for them with
    /// [`reads_headers`](super::Scheme::reads_headers).
    pub headers: Option<Headers<'a>>,
}

/// Consecutive records of one partition and one leader epoch, and where reading stands after them.
///
/// A batch with no records says only that: at the start, past a gap, or after a jump.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) partition: i32,
    pub(crate) next: Position,
    entries: Vec<Entry>,
    /// Each record's key, value and headers.
    bytes: Vec<u8>,
}

/// Kafka's lengths are 31 bits, and a batch is closed long before it holds 2 GiB.
#[derive(Clone, Copy, Debug)]
struct Entry {
    offset: i64,
    /// Negative if there is none.
    timestamp_millis: i64,
    start: u32,
    key_len: u32,
    value_len: u32,
    headers_len: u32,
}

impl Batch {
    pub(crate) fn empty(partition: i32, next: Position) -> Self {
        Self { partition, next, ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: Record<'_>) {
        let start = self.bytes.len() as u32;
        let parts = [record.key, record.value, record.headers.map(Headers::as_bytes)];
        let [key_len, value_len, headers_len] = parts.map(|part| {
            part.map_or(ABSENT, |part| {
                self.bytes.extend_from_slice(part);
                part.len() as u32
            })
        });
        let timestamp_millis = record.timestamp_millis.unwrap_or(-1);
        self.entries.push(Entry {
            offset: record.offset,
            timestamp_millis,
            start,
            key_len,
            value_len,
            headers_len,
        });
        self.partition = record.partition;
        self.next.offset = record.offset + 1;
    }

    /// Moves the records into a batch with no spare capacity, and keeps this one's for reuse.
    pub(crate) fn take(&mut self) -> Self {
        let taken = self.clone();
        self.entries.clear();
        self.bytes.clear();
        taken
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        OVERHEAD_BYTES + size_of_val(self.entries.as_slice()) + self.bytes.len()
    }

    #[inline]
    pub(crate) fn offset(&self, index: usize) -> i64 {
        self.entries[index].offset
    }

    pub(crate) fn tombstones(&self, indices: Range<usize>) -> usize {
        self.entries[indices].iter().filter(|entry| entry.value_len == ABSENT).count()
    }

    #[inline]
    pub(crate) fn record<'a>(&'a self, topic: &'a str, index: usize) -> Record<'a> {
        let entry = self.entries[index];
        let mut rest = &self.bytes[entry.start as usize..];
        let mut part = |len| if len == ABSENT { None } else { rest.split_off(..len as usize) };
        Record {
            topic,
            partition: self.partition,
            offset: entry.offset,
            timestamp_millis: Some(entry.timestamp_millis).filter(|&millis| millis >= 0),
            key: part(entry.key_len),
            value: part(entry.value_len),
            headers: part(entry.headers_len).map(Headers::new),
        }
    }
}
