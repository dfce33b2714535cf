//! Storm's dynamic values as JSON.

use microburst::Value;
use serde::{Serialize, Serializer};

use super::ignored::Ignored;
use crate::json::{Float, Hex};

/// Some values, as an array.
pub(crate) struct List<'a>(pub(crate) &'a [Value], pub(crate) &'a Ignored);

/// Whatever decoded the value has limited its depth.
struct Dynamic<'a>(&'a Value, &'a Ignored);

pub(super) fn serialize_object<'a, S: Serializer>(
    entries: impl Iterator<Item = (&'a str, &'a Value)>,
    ignored: &Ignored,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let kept = entries.filter(|(key, _)| !ignored.covers(key));
    serializer.collect_map(kept.map(|(key, value)| (key, Dynamic(value, ignored))))
}

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|value| Dynamic(value, self.1)))
    }
}

impl Serialize for Dynamic<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self(value, ignored) = self;
        match value {
            Value::Bool(truth) => truth.serialize(serializer),
            Value::Float(x) => Float(*x).serialize(serializer),
            Value::Double(x) => Float(*x).serialize(serializer),
            Value::String(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => Hex(bytes).serialize(serializer),
            Value::List(items) => List(items, ignored).serialize(serializer),
            Value::Map(entries) if entries.iter().all(|(key, _)| key.as_str().is_some()) => {
                let named = entries.iter().filter_map(|(key, value)| Some((key.as_str()?, value)));
                serialize_object(named, ignored, serializer)
            }
            Value::Map(entries) => serializer.collect_seq(
                entries.iter().map(|(key, value)| [key, value].map(|it| Dynamic(it, ignored))),
            ),
            other => other.as_i64().serialize(serializer),
        }
    }
}
