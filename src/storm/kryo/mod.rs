//! Apache Storm's tuples as its workers serialize them, with Kryo 5 (Storm 2.6 and later).
//!
//! With [`Protocol::Storm`](microburst_transport::Protocol::Storm), this lets a program exchange
//! tuples with real Storm workers.
//!
//! | Java | [`Value`](crate::Value) |
//! |---|---|
//! | `null`, `Boolean`, `Byte`, `Short`, `Integer`, `Long`, `Float`, `Double`, `String` | its namesake |
//! | `byte[]` | `Bytes` |
//! | `ArrayList` | `List` |
//! | `HashMap` | `Map` |
//! | `Character` | read as `String` |
//! | `HashSet`, Storm's `Values` | read as `List` |
//!
//! ```
//! use microburst::kryo::StormTuple;
//! use microburst::values;
//!
//! let tuple = StormTuple::new(1, 1, values!["hello"]);
//! let payload = tuple.encode()?;
//! assert_eq!(payload, b"\x01\x01\x00\x82\x03\x00hell\xef");
//! assert_eq!(StormTuple::decode(&payload)?, tuple);
//! # Ok::<(), microburst::kryo::KryoError>(())
//! ```

mod reader;
mod writer;

use self::reader::Reader;
use self::writer::Writer;
use crate::engine::tuple::Values;

/// The deepest nesting of lists and maps, the tuple's own list included.
const MAX_DEPTH: usize = 64;

/// Storm's class tags: each class's registration id plus 2.
mod tag {
    pub(super) const NULL: u32 = 0x00;
    pub(super) const INT: u32 = 0x02;
    pub(super) const STRING: u32 = 0x03;
    pub(super) const FLOAT: u32 = 0x04;
    pub(super) const BOOLEAN: u32 = 0x05;
    pub(super) const BYTE: u32 = 0x06;
    pub(super) const CHAR: u32 = 0x07;
    pub(super) const SHORT: u32 = 0x08;
    pub(super) const LONG: u32 = 0x09;
    pub(super) const DOUBLE: u32 = 0x0a;
    pub(super) const BYTES: u32 = 0x0b;
    pub(super) const LIST_DELEGATE: u32 = 0x0c;
    pub(super) const ARRAY_LIST: u32 = 0x0d;
    pub(super) const HASH_MAP: u32 = 0x0e;
    pub(super) const HASH_SET: u32 = 0x0f;
    pub(super) const VALUES: u32 = 0x12;

    /// Whether values of this class start with a length, whose 0 means null. The others need a
    /// marker byte where they may be null.
    pub(super) fn has_length(tag: u32) -> bool {
        matches!(tag, STRING | BYTES..=HASH_SET | VALUES)
    }
}

/// The payload of one message between Storm workers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StormTuple {
    /// The task that emitted it. Storm's system task is -1.
    pub source_task: i32,
    /// The place of its stream's name among the sorted stream names of the source component,
    /// counted from 1, with Storm's system streams included.
    pub stream: u32,
    /// The tuple trees that it is part of.
    pub anchors: Vec<Anchor>,
    /// Its values.
    pub values: Values,
}

/// A tuple's place in one tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    /// The id of the spout's tuple.
    pub root: i64,
    /// What acking this tuple XORs into the tree.
    pub edge: i64,
}

/// Bytes are not a tuple that we can read, or values cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KryoError {
    /// The bytes are cut short, or are not Kryo's.
    #[error("not a Kryo tuple: {what} at byte {offset}")]
    #[non_exhaustive]
    Malformed {
        /// What was found.
        what: &'static str,
        /// How far reading had come.
        offset: usize,
    },
    /// A value is of a class that has no [`Value`](crate::Value), such as a user's own.
    #[error("the Kryo class with tag {tag}, at byte {offset}, is not supported")]
    #[non_exhaustive]
    UnsupportedClass {
        /// The class's registration id plus 2, or 1 for a class that is not registered.
        tag: u32,
        /// Where its value starts.
        offset: usize,
    },
    /// Lists and maps are nested too deeply.
    #[error("lists and maps are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// A string, array or collection is too long for a Java length.
    #[error("a value is too long for Java")]
    TooLong,
}

impl StormTuple {
    /// A tuple with no anchors.
    pub fn new(source_task: i32, stream: u32, values: Values) -> Self {
        Self { source_task, stream, anchors: Vec::new(), values }
    }

    /// Reads a whole payload.
    pub fn decode(payload: &[u8]) -> Result<Self, KryoError> {
        let mut reader = Reader::new(payload);
        let (source_task, stream) = (reader.varint()? as i32, reader.varint()?);
        let anchors = (0..reader.varint()?)
            .map(|_| Ok(Anchor { root: reader.fixed_i64()?, edge: reader.fixed_i64()? }))
            .collect::<Result<_, _>>()?;
        Ok(Self { source_task, stream, anchors, values: reader.finish_with_values()? })
    }

    /// The bytes that Storm writes for this tuple.
    pub fn encode(&self) -> Result<Vec<u8>, KryoError> {
        let mut writer = Writer::default();
        writer.varint(self.source_task as u32);
        writer.varint(self.stream);
        writer.varint(writer::java_length(self.anchors.len())?);
        for Anchor { root, edge } in &self.anchors {
            writer.fixed_i64(*root);
            writer.fixed_i64(*edge);
        }
        writer.finish_with_values(&self.values)
    }
}

/// Reads a list of values with no tuple around it, such as a Storm server's load report.
pub fn decode_values(bytes: &[u8]) -> Result<Values, KryoError> {
    Reader::new(bytes).finish_with_values()
}

/// Writes a list of values with no tuple around it.
pub fn encode_values(values: &Values) -> Result<Vec<u8>, KryoError> {
    Writer::default().finish_with_values(values)
}
