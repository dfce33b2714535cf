use serde::Deserialize;
use serde_json::Value as Json;

use super::Scheme;
use crate::kafka::Record;
use crate::tuple::MAX_DEPTH;
use crate::{Emitter, Failure, Fields, Value, Values, values};

/// The tuple's own list and a string at the bottom take a level each, and so does the root.
const MAX_JSON_DEPTH: usize = MAX_DEPTH - 4;

/// Storm's schemes, which emit dynamic [`Values`] and can be chosen in TOML. All skip tombstones.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValuesScheme {
    /// `bytes`: the value.
    Raw,
    /// `str`: the value as text.
    String,
    /// `str`: a map from the key to the value, both as text, or the text alone if there is no key.
    KeyValue,
    /// `str` and `topic`.
    StringWithTopic,
    /// `str`, `partition` and `offset`.
    StringWithMetadata,
    /// `json`: the value parsed into maps, lists and scalars. Integers that fit are longs.
    Json,
}

impl ValuesScheme {
    /// The names to declare for the spout's stream.
    ///
    /// ```
    /// # use microburst::kafka::{KafkaSpout, SpoutConfig, StaticHosts};
    /// # let config = SpoutConfig::new(StaticHosts::new(["kafka-1"]), "lines", "id");
    /// # let mut topology = microburst::TopologyBuilder::new("example");
    /// let fields = config.kafka.scheme.fields();
    /// topology.spout("lines", 1, move |_| KafkaSpout::new(&config)).output_fields(fields.iter());
    /// ```
    pub fn fields(self) -> Fields {
        match self {
            Self::Raw => Fields::new(["bytes"]),
            Self::String | Self::KeyValue => Fields::new(["str"]),
            Self::StringWithTopic => Fields::new(["str", "topic"]),
            Self::StringWithMetadata => Fields::new(["str", "partition", "offset"]),
            Self::Json => Fields::new(["json"]),
        }
    }
}

impl Scheme for ValuesScheme {
    type Output = Values;

    fn decode(&mut self, record: Record, out: &mut Emitter<Values>) -> Result<(), Failure> {
        let Some(value) = record.value else { return Ok(()) };
        let text = |bytes| str::from_utf8(bytes).map(Value::from);
        Ok(out.emit(match (*self, record.key) {
            (Self::Raw, _) => values![value],
            (Self::String, _) | (Self::KeyValue, None) => values![text(value)?],
            (Self::KeyValue, Some(key)) => values![vec![(text(key)?, text(value)?)]],
            (Self::StringWithTopic, _) => values![text(value)?, record.topic],
            (Self::StringWithMetadata, _) => values![text(value)?, record.partition, record.offset],
            (Self::Json, _) => values![from_json(serde_json::from_slice(value)?, 0)?],
        })?)
    }
}

/// Refuses what another worker would, so that a record's fate does not depend on placement.
fn from_json(json: Json, depth: usize) -> Result<Value, Failure> {
    if depth > MAX_JSON_DEPTH {
        return Err(Failure::new(format!("JSON is nested more than {MAX_JSON_DEPTH} deep")));
    }
    let nested = |json| from_json(json, depth + 1);
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::Long),
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(items.into_iter().map(nested).collect::<Result<_, _>>()?),
        Json::Object(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key.into(), nested(value)?)));
            Value::Map(entries.collect::<Result<_, Failure>>()?)
        }
    })
}
