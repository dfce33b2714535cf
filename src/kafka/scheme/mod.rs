//! From a record's bytes to tuples.

mod values;

use std::marker::PhantomData;

use rkyv::util::AlignedVec;
use serde::de::DeserializeOwned;

use super::{Header, Record};
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::engine::tuple::{Input, Tuple};
pub use values::ValuesScheme;

/// Turns a record into any number of tuples. The record is acked when all of them are.
///
/// ```
/// use microburst::kafka::{Record, Scheme};
/// use microburst::prelude::*;
///
/// struct Lines;
///
/// impl Scheme for Lines {
///     type Output = String;
///
///     fn decode(&mut self, record: Record, out: &mut Emitter<String>) -> Result<(), Failure> {
///         for line in str::from_utf8(record.value.unwrap_or_default())?.lines() {
///             out.emit(line)?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Scheme: 'static {
    /// The type of the spout's default stream.
    type Output: Tuple;

    /// Emits the record's tuples, and does so again for each retry. It runs on the executor.
    ///
    /// An error sends the record on its way to being a [`DeadLetter`](super::DeadLetter), though
    /// tuples emitted before it still travel. A [`fatal`](Failure::fatal) one ends the run.
    fn decode(&mut self, record: Record, out: &mut Emitter<Self::Output>) -> Result<(), Failure>;

    /// Whether [`Record::headers`] is wanted. By default it is not, since reading it slows every
    /// record, even one without headers.
    fn reads_headers(&self) -> bool {
        false
    }
}

/// Emits each value as it is, and skips tombstones.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawScheme;

impl Scheme for RawScheme {
    type Output = Vec<u8>;

    #[inline]
    fn decode(&mut self, record: Record, out: &mut Emitter<Vec<u8>>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        Ok(out.emit(value)?)
    }
}

/// Emits each value as text, and skips tombstones. A value that is not UTF-8 is an error.
#[derive(Clone, Copy, Debug, Default)]
pub struct StringScheme;

impl Scheme for StringScheme {
    type Output = String;

    #[inline]
    fn decode(&mut self, record: Record, out: &mut Emitter<String>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        Ok(out.emit(str::from_utf8(value)?)?)
    }
}

/// What [`KeyValueScheme`] emits.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyValue {
    /// The record's key, if it has one.
    pub key: Option<String>,
    /// Its value.
    pub value: String,
}

/// Emits each key and value as text, and skips tombstones.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyValueScheme;

impl Scheme for KeyValueScheme {
    type Output = KeyValue;

    #[inline]
    fn decode(&mut self, record: Record, out: &mut Emitter<KeyValue>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        let key = record.key.map(str::from_utf8).transpose()?;
        Ok(out.emit(KeyValueRef { key, value: str::from_utf8(value)? })?)
    }
}

/// What [`MetadataScheme`] emits: a [`Record`] as a tuple.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The record's topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its time in milliseconds since 1970, if it has one.
    pub timestamp_millis: Option<i64>,
    /// Its key, if it has one.
    pub key: Option<Vec<u8>>,
    /// Its value, or `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

/// Emits every record with where it came from, but without its headers. Tombstones too.
#[derive(Clone, Copy, Debug, Default)]
pub struct MetadataScheme;

impl Scheme for MetadataScheme {
    type Output = Message;

    #[inline]
    fn decode(&mut self, record: Record, out: &mut Emitter<Message>) -> Result<(), Failure> {
        let Record { topic, partition, offset, timestamp_millis, key, value, .. } = record;
        Ok(out.emit(MessageRef { topic, partition, offset, timestamp_millis, key, value })?)
    }
}

/// What [`HeadersScheme`] emits: a [`Message`] with the record's headers.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageWithHeaders {
    /// The record's topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its time in milliseconds since 1970, if it has one.
    pub timestamp_millis: Option<i64>,
    /// Its key, if it has one.
    pub key: Option<Vec<u8>>,
    /// Its value, or `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
}

/// Emits every record whole, with where it came from. Tombstones too.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadersScheme;

impl Scheme for HeadersScheme {
    type Output = MessageWithHeaders;

    fn decode(&mut self, record: Record, out: &mut Emitter<Self::Output>) -> Result<(), Failure> {
        let Record { topic, partition, offset, timestamp_millis, key, value, headers } = record;
        let headers = &headers.unwrap_or_default().to_vec();
        Ok(out.emit(MessageWithHeadersRef {
            topic,
            partition,
            offset,
            timestamp_millis,
            key,
            value,
            headers,
        })?)
    }

    fn reads_headers(&self) -> bool {
        true
    }
}

/// Parses each value as JSON for a `T`, and skips tombstones.
#[derive(Debug)]
pub struct JsonScheme<T>(PhantomData<fn() -> T>);

impl<T> Default for JsonScheme<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Clone for JsonScheme<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: Tuple + DeserializeOwned> Scheme for JsonScheme<T> {
    type Output = T;

    fn decode(&mut self, record: Record, out: &mut Emitter<T>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        Ok(out.emit(serde_json::from_slice::<T>(value)?)?)
    }
}

/// Validates each value as the archive of a `T` and forwards it, and skips tombstones.
///
/// [`Input::archive_bytes`](crate::Input::archive_bytes) gives such a value. It does not name its
/// type, so an archive of another type with the same layout passes.
#[derive(Debug)]
pub struct RkyvScheme<T> {
    /// Kafka does not align what it delivers.
    aligned: AlignedVec,
    _type: PhantomData<fn() -> T>,
}

impl<T> Default for RkyvScheme<T> {
    fn default() -> Self {
        // An empty vector's dangling pointer would not be aligned.
        Self { aligned: AlignedVec::with_capacity(1), _type: PhantomData }
    }
}

impl<T> Clone for RkyvScheme<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: Tuple> Scheme for RkyvScheme<T> {
    type Output = T;

    fn decode(&mut self, record: Record, out: &mut Emitter<T>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        self.aligned.clear();
        self.aligned.extend_from_slice(value);
        Ok(out.emit(Input::<T>::from_bytes(&self.aligned)?)?)
    }
}
