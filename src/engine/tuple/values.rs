//! Storm's dynamic tuples: a list of values, whose names the stream declares.

use std::ops::Deref;
use std::sync::Arc;

use rkyv::{Archive, Deserialize, Serialize};

use super::{Key, KeyHasher, Nesting, Shape, Tuple};

/// One value of a dynamic tuple. The variants are named for Storm's types, and there will be no more:
/// they are part of the schema of all that is stored with one.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value.
    Null,
    /// A boolean.
    Bool(#[doc = "Its value."] bool),
    /// An 8-bit integer.
    Byte(#[doc = "Its value."] i8),
    /// A 16-bit integer.
    Short(#[doc = "Its value."] i16),
    /// A 32-bit integer.
    Int(#[doc = "Its value."] i32),
    /// A 64-bit integer.
    Long(#[doc = "Its value."] i64),
    /// A 32-bit float.
    Float(#[doc = "Its value."] f32),
    /// A 64-bit float.
    Double(#[doc = "Its value."] f64),
    /// Text.
    String(#[doc = "Its value."] String),
    /// A byte array.
    Bytes(#[doc = "Its value."] Vec<u8>),
    /// A list.
    List(#[doc = "Its items."] Vec<Value>),
    /// A map.
    Map(
        #[doc = "Its keys and values. As a grouping's key, their order matters."]
        Vec<(Value, Value)>,
    ),
}

macro_rules! value_from {
    ($($ty:ty: $variant:ident),*) => {$(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool: Bool, i8: Byte, i16: Short, i32: Int, i64: Long, f32: Float, f64: Double);
value_from!(String: String, &str: String, Vec<u8>: Bytes, &[u8]: Bytes);
value_from!(Vec<Value>: List, Vec<(Value, Value)>: Map);

impl<V: Into<Value>> From<Option<V>> for Value {
    fn from(maybe: Option<V>) -> Self {
        maybe.map_or(Self::Null, V::into)
    }
}

/// The same accessors on both forms. `.into()` turns an archived number into a native one.
macro_rules! accessors {
    ($($ty:ty),*) => {$(
        #[allow(clippy::useless_conversion)]
        impl $ty {
            /// Hashes as the typed field of the same content does, so that `Int(1)` meets `Long(1)`.
            fn hash_content(&self, hasher: &mut KeyHasher) {
                match self {
                    Self::Null => None::<u8>.hash_key(hasher),
                    Self::Bool(truth) => truth.hash_key(hasher),
                    Self::Byte(n) => n.hash_key(hasher),
                    Self::Short(n) => n.hash_key(hasher),
                    Self::Int(n) => n.hash_key(hasher),
                    Self::Long(n) => n.hash_key(hasher),
                    Self::Float(x) => x.hash_key(hasher),
                    Self::Double(x) => x.hash_key(hasher),
                    Self::String(text) => text.hash_key(hasher),
                    Self::Bytes(bytes) => bytes.hash_key(hasher),
                    Self::List(items) => {
                        items.iter().for_each(|item| item.hash_content(hasher));
                        hasher.write_u64(items.len() as u64);
                    }
                    Self::Map(entries) => {
                        let parts = entries.iter().flat_map(|entry| [&entry.0, &entry.1]);
                        parts.for_each(|part| part.hash_content(hasher));
                        hasher.write_u64(entries.len() as u64);
                    }
                }
            }

            /// The value of a `Bool`.
            pub fn as_bool(&self) -> Option<bool> {
                if let Self::Bool(truth) = self { Some(*truth) } else { None }
            }

            /// The value of an integer of any width.
            pub fn as_i64(&self) -> Option<i64> {
                match self {
                    Self::Byte(n) => Some((*n).into()),
                    Self::Short(n) => Some(i16::from(*n).into()),
                    Self::Int(n) => Some(i32::from(*n).into()),
                    Self::Long(n) => Some((*n).into()),
                    _ => None,
                }
            }

            /// The value of a float of either width.
            pub fn as_f64(&self) -> Option<f64> {
                match self {
                    Self::Float(x) => Some(f32::from(*x).into()),
                    Self::Double(x) => Some((*x).into()),
                    _ => None,
                }
            }

            /// The text of a `String`.
            pub fn as_str(&self) -> Option<&str> {
                if let Self::String(text) = self { Some(text) } else { None }
            }

            /// The content of a `Bytes`.
            pub fn as_bytes(&self) -> Option<&[u8]> {
                if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
            }
        }
    )*};
}

accessors!(Value, ArchivedValue);

/// A dynamic tuple. Build one with [`values!`](crate::values), and name its positions by declaring
/// the stream with [`Fields`].
///
/// ```
/// use microburst::{Fields, values};
///
/// let fields = Fields::new(["word", "count"]);
/// let tuple = values!["the", 2_i64];
/// assert_eq!(fields.select("count", &tuple.0).and_then(|count| count.as_i64()), Some(2));
/// ```
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[rkyv(derive(Debug))]
pub struct Values(#[doc = "The values, in the order of the stream's fields."] pub Vec<Value>);

/// Makes [`Values`] of anything that converts into a [`Value`]: `values!["the", 2_i64]`.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        $crate::Values(::std::vec![$($crate::Value::from($value)),*])
    };
}

#[allow(unsafe_code)]
// SAFETY: rkyv derived the archive, and its one field is a tuple.
unsafe impl Tuple for Values {
    const FIXED_SIZE: bool = false;
    crate::borrow_by_reference!();

    fn shape(nesting: &mut Nesting) -> Shape {
        Vec::<Value>::shape(nesting)
    }

    fn owned_arity(values: &Self) -> Option<usize> {
        Some(values.len())
    }

    fn archived_arity(values: &ArchivedValues) -> Option<usize> {
        Some(values.len())
    }
}

macro_rules! lists_of_values {
    ($($ty:ty: $item:ty),*) => {$(
        impl Deref for $ty {
            type Target = [$item];

            fn deref(&self) -> &[$item] {
                &self.0
            }
        }

        impl Key for $ty {
            fn hash_key(&self, hasher: &mut KeyHasher) {
                self.iter().for_each(|value| value.hash_content(hasher));
            }

            fn hash_field(&self, index: usize, hasher: &mut KeyHasher) {
                match self.get(index) {
                    Some(value) => value.hash_content(hasher),
                    None => self.hash_key(hasher),
                }
            }
        }
    )*};
}

lists_of_values!(Values: Value, ArchivedValues: ArchivedValue);

/// The names of a stream's fields, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Arc<[String]>);

impl Fields {
    /// Fields of these names.
    pub fn new(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }

    /// The position of the field called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|field| field == name)
    }

    /// The value called `name` among a tuple's `values`, owned or archived.
    pub fn select<'a, V>(&self, name: &str, values: &'a [V]) -> Option<&'a V> {
        values.get(self.position(name)?)
    }
}

impl Deref for Fields {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}
