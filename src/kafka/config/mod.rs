//! Settings, from code or TOML.

mod bolt;
mod hosts;
mod progress;
mod properties;

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::client::consumer_settings;
use super::{Behind, KafkaError, RetryPolicy, SkipTo, StartOffset, ValuesScheme};
use crate::io::store::check_key;
pub use bolt::BoltConfig;
pub use hosts::{Hosts, StaticHosts, ZkHosts};
pub use progress::{Progress, ZkProgress};
pub use properties::Properties;

/// What to read, and how. In TOML, a duration's name ends in `_ms`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default = "KafkaConfig::blank", deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaConfig {
    /// Where the brokers are.
    pub hosts: Hosts,
    /// The topic to read.
    pub topic: String,
    /// The name that brokers log, and apply quotas to. Default: `microburst`.
    pub client_id: String,
    /// The most to fetch from one partition at a time; a larger record still arrives. Default: 1 MiB.
    pub fetch_size_bytes: usize,
    /// How long a broker may take to answer. Default: 10 s.
    #[serde(rename = "socket_timeout_ms", deserialize_with = "millis")]
    pub socket_timeout: Duration,
    /// How long a broker may hold a fetch while it has nothing new. Default: 100 ms.
    #[serde(rename = "fetch_max_wait_ms", deserialize_with = "millis")]
    pub fetch_max_wait: Duration,
    /// The size of each socket's receive buffer. Default: 0, which lets the system tune it.
    pub buffer_size_bytes: usize,
    /// How [`KafkaSpout::new`](super::KafkaSpout::new) turns records into tuples. Default: raw bytes.
    pub scheme: ValuesScheme,
    /// Whether to ignore progress stored by another [`deployment`](SpoutConfig::deployment).
    /// Reading then starts at `start_offset_time`, even if that is the log's end. Default: no.
    pub force_from_start: bool,
    /// As `force_from_start`, but a new deployment starts at the oldest record whatever
    /// `start_offset_time` says, and whether or not it finds progress. Default: no.
    pub force_from_earliest: bool,
    /// Where to start when there is no progress to resume. Default: the earliest record.
    pub start_offset_time: StartOffset,
    /// How far stored progress may lag at start-up before records are skipped. Default: any distance.
    pub max_offset_behind: Option<u64>,
    /// What that is a distance to. Default: `start_offset_time`, or the log's end if that is `Earliest`.
    pub behind: Option<Behind>,
    /// Where to skip to when `max_offset_behind` is exceeded. Default: just within that distance.
    pub skip_to: SkipTo,
    /// Whether an offset that is not in the log moves to `start_offset_time`, and reading goes back
    /// in a log that was cut short or made anew, rather than either being an error. Default: yes.
    pub use_start_offset_time_if_out_of_range: bool,
    /// The period that [`FetchMetrics`](super::FetchMetrics) cover. Default: 60 s.
    #[serde(rename = "metrics_bucket_size_ms", deserialize_with = "millis")]
    pub metrics_bucket_size: Duration,
    /// How often to look for new partitions and brokers, and to measure lag. Default: 5 s.
    #[serde(rename = "refresh_interval_ms", deserialize_with = "millis")]
    pub refresh_interval: Duration,
    /// Further librdkafka properties, such as those for TLS and SASL.
    pub properties: Properties,
}

/// A [`KafkaConfig`], and how a spout keeps its place. In TOML, a duration's name ends in `_ms`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default = "SpoutConfig::blank", deny_unknown_fields)]
#[non_exhaustive]
pub struct SpoutConfig {
    /// What to read.
    pub kafka: KafkaConfig,
    /// The name under which progress is kept. A spout resumes from the last one with its id.
    pub id: String,
    /// Where progress is kept. Default: the folder `microburst-state`.
    pub progress: Progress,
    /// A name that all workers of one deployment share, and keep when they restart, such as a
    /// release number. `force_from_start` needs it. Default: the topology's name.
    pub deployment: Option<String>,
    /// How often progress is saved. Default: 2 s.
    #[serde(rename = "state_update_interval_ms", deserialize_with = "millis")]
    pub state_update_interval: Duration,
    /// When failed records are emitted again, and how often.
    pub retry: RetryPolicy,
    /// How much memory each task may fill with records that are not yet acked. Fetching waits at
    /// this limit; retries do not. Default: 32 MiB.
    pub max_unacked_bytes: usize,
    /// Whether to finish at the offsets where the log ended when the spout started. Such a spout
    /// does not wait for a missing topic or broker. Default: no.
    pub until_caught_up: bool,
}

impl KafkaConfig {
    /// Reads `topic`, with default settings.
    pub fn new(hosts: impl Into<Hosts>, topic: impl Into<String>) -> Self {
        Self {
            hosts: hosts.into(),
            topic: topic.into(),
            client_id: "microburst".to_owned(),
            fetch_size_bytes: 1 << 20,
            socket_timeout: Duration::from_secs(10),
            fetch_max_wait: Duration::from_millis(100),
            buffer_size_bytes: 0,
            scheme: ValuesScheme::Raw,
            force_from_start: false,
            force_from_earliest: false,
            start_offset_time: StartOffset::Earliest,
            max_offset_behind: None,
            behind: None,
            skip_to: SkipTo::Limit,
            use_start_offset_time_if_out_of_range: true,
            metrics_bucket_size: Duration::from_secs(60),
            refresh_interval: Duration::from_secs(5),
            properties: Properties::default(),
        }
    }

    /// Parses and validates the settings.
    pub fn from_toml(text: &str) -> Result<Self, KafkaError> {
        parse(text, Self::validate)
    }

    /// Checks the settings without contacting anything.
    pub fn validate(&self) -> Result<(), KafkaError> {
        self.hosts.validate()?;
        validate_topic(&self.topic)?;
        require_positive("metrics_bucket_size", self.metrics_bucket_size)?;
        require_positive("refresh_interval", self.refresh_interval)?;
        require(
            !matches!(self.start_offset_time, StartOffset::TimestampMillis(..0)),
            "the timestamp in `start_offset_time` is negative",
        )?;
        self.properties
            .refuse(&["enable.auto.commit", "auto.commit.enable"], "the spout commits")?;
        self.properties.refuse(&["enable.auto.offset.store"], "the spout commits")?;
        self.properties.refuse(&["auto.offset.reset"], "set `start_offset_time`")?;
        self.properties.refuse(&["enable.partition.eof"], "the spout needs it on")?;
        self.properties.validate(&consumer_settings(self))
    }

    pub(super) fn is_forced(&self) -> bool {
        self.force_from_start || self.force_from_earliest
    }

    /// Warnings for settings that skip records where somebody who comes from Storm expects none skipped.
    pub(super) fn surprises(&self) -> impl Iterator<Item = &'static str> {
        let starts_at = |start| self.start_offset_time == start;
        let skips_to_end = (self.max_offset_behind.is_some()
            && self.behind.is_none()
            && starts_at(StartOffset::Earliest))
        .then_some(
            "with start_offset_time = \"earliest\", max_offset_behind skips records that Storm would \
             keep: set behind = \"start_offset_time\" for Storm's rule, or \"log_end\" to confirm this one",
        );
        let forces_to_end = (self.force_from_start
            && !self.force_from_earliest
            && starts_at(StartOffset::Latest))
        .then_some(
            "with start_offset_time = \"latest\", force_from_start starts a new deployment at \
                     the log's end: set force_from_earliest to start it at the oldest record",
        );
        skips_to_end.into_iter().chain(forces_to_end)
    }

    fn blank() -> Self {
        Self::new(StaticHosts::default(), "")
    }
}

impl SpoutConfig {
    /// Reads `topic` and keeps progress under `id`, with default settings.
    pub fn new(hosts: impl Into<Hosts>, topic: impl Into<String>, id: impl Into<String>) -> Self {
        Self {
            kafka: KafkaConfig::new(hosts, topic),
            id: id.into(),
            progress: Progress::File("microburst-state".into()),
            deployment: None,
            state_update_interval: Duration::from_secs(2),
            retry: RetryPolicy::default(),
            max_unacked_bytes: 32 << 20,
            until_caught_up: false,
        }
    }

    /// Parses and validates the settings.
    ///
    /// ```
    /// let config = microburst::kafka::SpoutConfig::from_toml(r#"
    ///     id = "word-count"
    ///     progress.file = "/var/lib/word-count"
    ///
    ///     [kafka]
    ///     hosts.static.brokers = ["kafka-1:9092", "kafka-2:9092"]
    ///     topic = "lines"
    ///     scheme = "string"
    /// "#)?;
    /// assert_eq!(config.kafka.topic, "lines");
    /// # Ok::<(), microburst::kafka::KafkaError>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<Self, KafkaError> {
        parse(text, Self::validate)
    }

    /// Checks the settings without contacting anything. Creating a spout does this too.
    pub fn validate(&self) -> Result<(), KafkaError> {
        require(!self.id.is_empty(), "`id` is missing")?;
        check_key(&self.id).map_err(|error| KafkaError::Config(format!("`id`: {error}")))?;
        self.kafka.validate()?;
        self.progress.validate()?;
        self.retry.validate()?;
        require_positive("state_update_interval", self.state_update_interval)?;
        require(self.max_unacked_bytes > 0, "`max_unacked_bytes` is 0")?;
        require(
            self.deployment.is_some() || !self.kafka.is_forced(),
            "`force_from_start` or `force_from_earliest` needs `deployment`, to tell a new deployment from a restart",
        )
    }

    fn blank() -> Self {
        Self::new(StaticHosts::default(), "", "")
    }
}

fn parse<T: for<'de> Deserialize<'de>>(
    text: &str,
    validate: fn(&T) -> Result<(), KafkaError>,
) -> Result<T, KafkaError> {
    let config = toml::from_str(text).map_err(|error: toml::de::Error| {
        // The error's own text quotes the line, which may hold a password.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        KafkaError::Config(format!("line {line}: {}", error.message()))
    })?;
    validate(&config)?;
    Ok(config)
}

pub(super) fn millis<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    u64::deserialize(input).map(Duration::from_millis)
}

pub(super) fn require(holds: bool, complaint: impl Into<String>) -> Result<(), KafkaError> {
    if holds { Ok(()) } else { Err(KafkaError::Config(complaint.into())) }
}

fn require_positive(name: &str, duration: Duration) -> Result<(), KafkaError> {
    require(duration >= Duration::from_millis(1), format!("`{name}` is under a millisecond"))
}

pub(super) fn validate_topic(topic: &str) -> Result<(), KafkaError> {
    require(!topic.is_empty(), "`topic` is missing")?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    require(
        topic.len() <= 249 && topic.chars().all(allowed),
        format!("{topic:?} is not a topic name: up to 249 ASCII letters, digits, `.`, `_` and `-`"),
    )
}

pub(super) fn no_zookeeper(setting: &str) -> KafkaError {
    KafkaError::Config(format!("ZooKeeper as `{setting}` needs the Cargo feature `zookeeper`"))
}
