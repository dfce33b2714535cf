//! Dynamic values as JSON.

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use crate::engine::tuple::{ArchivedValue, MAX_DEPTH, Value};

/// The tuple's own list and a string at the bottom take a level each, and so does the root.
const MAX_JSON_DEPTH: usize = MAX_DEPTH - 4;

#[derive(Debug, thiserror::Error)]
#[error("JSON is nested more than {MAX_JSON_DEPTH} deep")]
pub(crate) struct TooDeep;

/// Integers that fit are longs, and other numbers doubles. It refuses what another worker would, so
/// that a tuple's fate does not depend on placement.
pub(crate) fn to_value(json: Json) -> Result<Value, TooDeep> {
    to_value_at(json, 0)
}

fn to_value_at(json: Json, depth: usize) -> Result<Value, TooDeep> {
    if depth > MAX_JSON_DEPTH {
        return Err(TooDeep);
    }
    let nested = |json| to_value_at(json, depth + 1);
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::Long),
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(items.into_iter().map(nested).collect::<Result<_, _>>()?),
        Json::Object(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key.into(), nested(value)?)));
            Value::Map(entries.collect::<Result<_, _>>()?)
        }
    })
}

/// Serializes values, with bytes as Java's signed ones, and refuses those that JSON has no form for.
pub(crate) struct AsJson<'a, T: ?Sized>(pub(crate) &'a T);

impl Serialize for AsJson<'_, [ArchivedValue]> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.iter().map(AsJson))
    }
}

impl Serialize for AsJson<'_, ArchivedValue> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(x) = self.0.as_f64().filter(|x| !x.is_finite()) {
            return Err(S::Error::custom(format_args!("JSON has no {x}")));
        }
        match self.0 {
            ArchivedValue::Null => out.serialize_unit(),
            ArchivedValue::Bool(truth) => out.serialize_bool(*truth),
            ArchivedValue::Byte(n) => out.serialize_i8(*n),
            ArchivedValue::Short(n) => out.serialize_i16(n.to_native()),
            ArchivedValue::Int(n) => out.serialize_i32(n.to_native()),
            ArchivedValue::Long(n) => out.serialize_i64(n.to_native()),
            ArchivedValue::Float(x) => out.serialize_f32(x.to_native()),
            ArchivedValue::Double(x) => out.serialize_f64(x.to_native()),
            ArchivedValue::String(text) => out.serialize_str(text),
            ArchivedValue::Bytes(bytes) => out.collect_seq(bytes.iter().map(|it| it.cast_signed())),
            ArchivedValue::List(items) => AsJson(items.as_slice()).serialize(out),
            ArchivedValue::Map(entries) => {
                out.collect_map(entries.iter().map(|entry| (AsJson(&entry.0), AsJson(&entry.1))))
            }
        }
    }
}
