use std::collections::BTreeMap;
use std::fmt;

use rdkafka::ClientConfig;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;

use crate::kafka::KafkaError;
use crate::kafka::client::config_error;

/// Properties passed to librdkafka as they are. They override the settings that have names here.
///
/// Values may be secrets, so `Debug` shows only the names.
#[derive(Clone, Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Sets a property by its librdkafka name, such as `security.protocol`.
    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) -> &mut Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    /// The value that was set for `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(in crate::kafka) fn apply(&self, settings: &mut ClientConfig) {
        // librdkafka has two names for some properties, and applies them in no fixed order.
        if self.0.contains_key("fetch.message.max.bytes") {
            settings.remove("max.partition.fetch.bytes");
        }
        settings.extend(self.0.clone());
    }

    pub(super) fn refuse(&self, names: &[&str], why: &str) -> Result<(), KafkaError> {
        match names.iter().find(|name| self.0.contains_key(**name)) {
            Some(name) => Err(KafkaError::Config(format!("`{name}` cannot be set: {why}"))),
            None => Ok(()),
        }
    }

    /// Has librdkafka check `settings`, to which these properties have been applied.
    pub(super) fn validate(&self, settings: &ClientConfig) -> Result<(), KafkaError> {
        self.refuse(&["bootstrap.servers", "metadata.broker.list"], "brokers have a setting")?;
        // librdkafka would cut such a number to 32 bits, and check the rest.
        let overflows = |(name, value): &(&str, &str)| {
            (name.ends_with(".ms") || name.ends_with("bytes"))
                && value.parse::<u128>().is_ok_and(|number| number > i32::MAX as u128)
        };
        if let Some((name, value)) = settings.config_map().into_iter().find(overflows) {
            return Err(KafkaError::Config(format!("`{name}`: {value} is too large")));
        }
        settings.create_native_config().map(drop).map_err(config_error)
    }

    /// TOML reads an unquoted `security.protocol` as a table within a table.
    fn flatten(&mut self, name: String, value: Value) -> Result<(), String> {
        match value {
            Value::String(text) => self.set(name, text),
            Value::Integer(number) => self.set(name, number),
            Value::Float(number) => self.set(name, number),
            Value::Boolean(flag) => self.set(name, flag),
            Value::Table(table) => {
                let mut entries = table.into_iter();
                return entries.try_for_each(|(key, it)| self.flatten(format!("{name}.{key}"), it));
            }
            _ => return Err(format!("the property `{name}` must be a string, number or boolean")),
        };
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut properties = Self::default();
        for (name, value) in toml::Table::deserialize(input)? {
            properties.flatten(name, value).map_err(D::Error::custom)?;
        }
        Ok(properties)
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
