use serde::Deserialize;

use super::Scheme;
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::engine::tuple::{Fields, Value, Values};
use crate::io::json;
use crate::kafka::Record;
use crate::values;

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
            (Self::Json, _) => values![json::to_value(serde_json::from_slice(value)?)?],
        })?)
    }
}
