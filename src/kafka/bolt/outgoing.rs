use std::borrow::Cow;

/// A record for a [`KafkaBolt`](super::KafkaBolt) to write. Its parts may be borrowed from the tuple.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outgoing<'a> {
    pub(super) topic: Option<Cow<'a, str>>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp_millis: Option<i64>,
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) value: Option<Cow<'a, [u8]>>,
}

impl<'a> Outgoing<'a> {
    /// A record with this value and no key, for the configured topic.
    pub fn new(value: impl Into<Cow<'a, [u8]>>) -> Self {
        let value = Some(value.into());
        Self { topic: None, partition: None, timestamp_millis: None, key: None, value }
    }

    /// A record with no value, which deletes `key` from a compacted topic.
    pub fn tombstone(key: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { value: None, ..Self::new(&[]).key(key) }
    }

    /// Gives it a key, which also chooses its partition as Java producers would.
    pub fn key(self, key: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sends it to another topic than the configured one.
    pub fn topic(self, topic: impl Into<Cow<'a, str>>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Sends it to this partition, whatever its key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Stamps it with this many milliseconds since 1970, in place of the present time.
    pub fn timestamp_millis(self, millis: i64) -> Self {
        Self { timestamp_millis: Some(millis), ..self }
    }
}
