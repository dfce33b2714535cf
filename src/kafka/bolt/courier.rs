use std::sync::Mutex;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError as ClientError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::Outgoing;
use crate::engine::component::DetachedReceipt;
use crate::kafka::client::{complaint, log};
use crate::kafka::warnings::Warnings;
use crate::kafka::{BoltConfig, KafkaError};

/// What librdkafka and a parcel add to each record, roughly.
const OVERHEAD_BYTES: usize = 256;

/// RecordCounts the records that are on their way, and settles their receipts on the producer's thread.
pub(super) struct Courier {
    brokers: String,
    max_bytes: usize,
    waker: Waker,
    bytes: AtomicUsize,
    unconfirmed: AtomicU64,
    failed: AtomicU64,
    warnings: Warnings,
}

/// Travels with a record through librdkafka.
pub(super) struct Parcel {
    /// Never locked: rdkafka asks for `Sync`.
    receipt: Mutex<DetachedReceipt>,
    bytes: usize,
}

impl Courier {
    pub(super) fn new(config: &BoltConfig, waker: Waker) -> Self {
        let (brokers, max_bytes) = (config.brokers.join(","), config.max_unconfirmed_bytes);
        let (bytes, unconfirmed, failed, warnings) = Default::default();
        Self { brokers, max_bytes, waker, bytes, unconfirmed, failed, warnings }
    }

    pub(super) fn accept(&self, record: &Outgoing, receipt: DetachedReceipt) -> Box<Parcel> {
        let content = [&record.key, &record.value].into_iter().flatten().map(|part| part.len());
        let bytes = OVERHEAD_BYTES + content.sum::<usize>();
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.unconfirmed.fetch_add(1, Ordering::Relaxed);
        Box::new(Parcel { receipt: Mutex::new(receipt), bytes })
    }

    /// The task is woken when this stops being so.
    pub(super) fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= self.max_bytes
    }

    pub(super) fn settle(&self, parcel: Parcel, outcome: Result<(), KafkaError>) {
        let receipt = parcel.receipt.into_inner().unwrap_or_else(PoisonError::into_inner);
        // The counts change first, since the verdict may let the run end.
        self.failed.fetch_add(outcome.is_err().into(), Ordering::Relaxed);
        self.unconfirmed.fetch_sub(1, Ordering::Release);
        if self.bytes.fetch_sub(parcel.bytes, Ordering::Relaxed) >= self.max_bytes {
            self.waker.wake_by_ref();
        }
        match outcome {
            Ok(()) => receipt.ack(),
            Err(error) => {
                self.warnings.warn(error);
                receipt.fail();
            }
        }
    }

    pub(super) fn refusal(&self, topic: &str, reason: impl ToString) -> KafkaError {
        let (brokers, topic, reason) = (self.brokers.clone(), topic.to_owned(), reason.to_string());
        KafkaError::Unavailable { brokers, topic, reason }
    }

    /// An error if records are still unconfirmed, or have failed with nobody to replay them.
    pub(super) fn account(&self, failures_are_replayed: bool) -> Result<(), KafkaError> {
        let unconfirmed = self.unconfirmed.load(Ordering::Acquire);
        let lost = if failures_are_replayed { 0 } else { self.failed.load(Ordering::Relaxed) };
        match unconfirmed + lost {
            0 => Ok(()),
            records => Err(KafkaError::NotDelivered {
                brokers: self.brokers.clone(),
                records,
                reason: self.warnings.last().unwrap_or_else(|| "no answer came in time".to_owned()),
            }),
        }
    }
}

impl ClientContext for Courier {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, error: ClientError, detail: &str) {
        if let Some(complaint) = complaint(&error, detail) {
            self.warnings.warn(format_args!("Kafka at {}: {complaint}", self.brokers));
        }
    }
}

impl ProducerContext for Courier {
    type DeliveryOpaque = Box<Parcel>;

    fn delivery(&self, report: &DeliveryResult<'_>, parcel: Box<Parcel>) {
        let outcome =
            report.as_ref().map_err(|(error, record)| self.refusal(record.topic(), error));
        self.settle(*parcel, outcome.map(drop));
    }
}
