//! Setting up librdkafka, and hearing back from it.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Statistics};

use super::{KafkaConfig, KafkaError};
use crate::engine::base::lock;
use crate::engine::component::TaskContext;

pub(super) type Client = BaseConsumer<Listener>;

/// What every client's settings start from.
pub(super) fn blank_settings() -> ClientConfig {
    // Every librdkafka thread uses OpenSSL, with or without TLS. Left to initialize itself, OpenSSL
    // frees its state at exit, and a client that is still closing then crashes the process.
    openssl_sys::init();
    ClientConfig::new()
}

/// All that a consumer needs but its brokers and its group.
pub(super) fn consumer_settings(config: &KafkaConfig) -> ClientConfig {
    let mut settings = blank_settings();
    settings
        .set("client.id", &config.client_id)
        .set("max.partition.fetch.bytes", config.fetch_size_bytes.to_string())
        .set("socket.timeout.ms", config.socket_timeout.as_millis().to_string())
        .set("fetch.wait.max.ms", config.fetch_max_wait.as_millis().to_string())
        .set("socket.receive.buffer.bytes", config.buffer_size_bytes.to_string())
        .set("statistics.interval.ms", config.metrics_bucket_size.as_millis().to_string())
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "error")
        .set("enable.partition.eof", "true")
        // A short read-ahead, refilled promptly. By default it is 64 MB, and once full it is not
        // refilled for a second, which a fast reader spends idle.
        .set("queued.max.messages.kbytes", "16384")
        .set("fetch.queue.backoff.ms", "5")
        .set("reconnect.backoff.max.ms", "1000");
    config.properties.apply(&mut settings);
    settings
}

/// Leaves out the value that librdkafka's own message would quote, since it may be a secret.
pub(super) fn config_error(error: ClientError) -> KafkaError {
    KafkaError::Config(match error {
        ClientError::ClientConfig(_, complaint, name, _) => {
            format!("`{name}`: {}", complaint.trim())
        }
        error => error.to_string(),
    })
}

/// Keeps what librdkafka reports while it is polled.
#[derive(Default)]
pub(super) struct Listener {
    complaint: Mutex<Option<String>>,
    statistics: Mutex<Option<Statistics>>,
}

impl Listener {
    /// The detail of the last error. An error that a call returns is only a code.
    pub(super) fn take_complaint(&self) -> Option<String> {
        lock(&self.complaint).take()
    }

    pub(super) fn take_statistics(&self) -> Option<Statistics> {
        lock(&self.statistics).take()
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn stats(&self, statistics: Statistics) {
        *lock(&self.statistics) = Some(statistics);
    }

    fn error(&self, error: ClientError, detail: &str) {
        if let Some(complaint) = complaint(&error, detail) {
            *lock(&self.complaint) = Some(complaint.to_owned());
        }
    }
}

impl ConsumerContext for Listener {}

/// What is worth repeating of an error that librdkafka reports.
pub(super) fn complaint<'a>(error: &ClientError, detail: &'a str) -> Option<&'a str> {
    match error.rdkafka_error_code() {
        // Neither is a cause: one follows the errors that are, and the other is no fault.
        Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) => None,
        // Without its timing, a complaint that repeats can be recognized.
        _ => detail.split(" (after ").next(),
    }
}

/// Closing a client has no deadline, so it gets a thread. If none can be had, it happens here.
pub(super) fn close_in_background(client: impl Send + 'static) {
    let _ = thread::Builder::new().name("kafka-close".to_owned()).spawn(move || drop(client));
}

/// How long `close` may wait for Kafka: `patience`, or half the time that a stop has left, since
/// other tasks on the same executor must close too.
pub(super) fn closing_deadline(context: &TaskContext, patience: Duration) -> Instant {
    let now = Instant::now();
    let left = context.stop_deadline().map(|deadline| deadline.saturating_duration_since(now) / 2);
    now + left.map_or(patience, |left| left.min(patience))
}

/// At debug level, since what matters comes as an error too.
pub(super) fn log(facility: &str, message: &str) {
    tracing::debug!(target: "librdkafka", facility, "{message}");
}
