//! Setting up librdkafka, and hearing back from it.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::{KafkaConfig, KafkaError};
use crate::engine::base::lock;
use crate::engine::component::TaskContext;

pub(super) type Client = BaseConsumer<Listener>;

pub(super) const READ_AHEAD_KIB: usize = 16 << 10;
/// librdkafka's default.
pub(super) const READ_AHEAD_RECORDS: usize = 100_000;
/// librdkafka triples its buffer until a zstd batch fits, and gives up at this size. So a batch of
/// 100 MiB, the most that a broker takes uncompressed by default, is sure to be read.
const MAX_UNPACKED_BYTES: usize = 320 << 20;

/// What every client's settings start from. `docs/kafka.md` lists the defaults that we change or keep.
pub(super) fn common_settings() -> ClientConfig {
    // Every librdkafka thread uses OpenSSL, with or without TLS. Left to initialize itself, OpenSSL
    // frees its state at exit, and a client that is still closing then crashes the process.
    openssl_sys::init();
    let mut settings = ClientConfig::new();
    settings
        .set("reconnect.backoff.max.ms", "1000")
        // Firewalls and load balancers drop idle connections without a word.
        .set("socket.keepalive.enable", "true");
    settings
}

/// All that a consumer needs but its brokers and its group.
pub(super) fn consumer_settings(config: &KafkaConfig) -> ClientConfig {
    let mut settings = common_settings();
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
        // A broker does not check what it reads from its disk.
        .set("check.crcs", "true")
        // A short read-ahead, refilled promptly. By default it is 64 MB, and once full it is not
        // refilled for a second, which a fast reader spends idle.
        .set("queued.max.messages.kbytes", READ_AHEAD_KIB.to_string())
        .set("fetch.queue.backoff.ms", "5");
    // Either may ask for more, and librdkafka then makes room only if this limit is not set.
    if ["fetch.max.bytes", "message.max.bytes"].iter().all(|it| config.properties.get(it).is_none())
    {
        settings.set("receive.message.max.bytes", MAX_UNPACKED_BYTES.to_string());
    }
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

/// Keeps the last error that librdkafka reported, since one that a call returns is only a code.
#[derive(Default)]
pub(super) struct Listener {
    complaint: Mutex<Option<String>>,
}

impl Listener {
    pub(super) fn complaint(&self) -> Option<String> {
        lock(&self.complaint).clone()
    }

    pub(super) fn forget_complaint(&self) {
        *lock(&self.complaint) = None;
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, error: ClientError, detail: &str) {
        if let Some(complaint) = error.rdkafka_error_code().and_then(|it| complaint(it, detail)) {
            *lock(&self.complaint) = Some(complaint.to_owned());
        }
    }
}

impl ConsumerContext for Listener {}

/// What is worth repeating of an error that librdkafka reports.
pub(super) fn complaint(code: RDKafkaErrorCode, detail: &str) -> Option<&str> {
    match code {
        // Neither is a cause: one follows the errors that are, and the other is no fault.
        RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF => None,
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
