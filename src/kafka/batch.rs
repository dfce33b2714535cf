//! Records, copied out of librdkafka in runs so that crossing to the executor costs little.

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
}

/// Consecutive records of one partition, and where reading stands after them.
///
/// A batch with no records says only that: at the start, past a gap, or after a jump.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) partition: i32,
    pub(crate) next_offset: i64,
    entries: Vec<Entry>,
    /// Each record's key, then its value.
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
}

impl Batch {
    pub(crate) fn empty(partition: i32, next_offset: i64) -> Self {
        Self { partition, next_offset, ..Self::default() }
    }

    pub(crate) fn push(&mut self, record: Record<'_>) {
        let start = self.bytes.len() as u32;
        let [key_len, value_len] = [record.key, record.value].map(|part| {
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
        });
        self.partition = record.partition;
        self.next_offset = record.offset + 1;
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

    #[inline]
    pub(crate) fn is_tombstone(&self, index: usize) -> bool {
        self.entries[index].value_len == ABSENT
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
        }
    }
}
