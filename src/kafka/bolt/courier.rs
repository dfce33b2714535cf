use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::Outgoing;
use crate::engine::component::DetachedReceipt;
use crate::kafka::client::{complaint, log};
use crate::kafka::warnings::Warnings;
use crate::kafka::{BoltConfig, KafkaError};

/// What librdkafka and a parcel add to each record, roughly.
const OVERHEAD_BYTES: usize = 256;

/// Counts the records that are on their way, and settles their receipts on the producer's thread.
pub(super) struct Courier {
    brokers: String,
    max_bytes: usize,
    waker: Waker,
    bytes: AtomicUsize,
    unconfirmed: AtomicU64,
    failed: AtomicU64,
    /// A broker has refused a batch because of a record in it, and we cannot tell which.
    has_suspects: AtomicBool,
    warnings: Warnings,
}

/// Whether a producer puts several records in one batch. A broker refuses a batch as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Batched,
    Singly,
}

/// Hands one producer's reports to the courier.
pub(super) struct Reports {
    pub(super) courier: Arc<Courier>,
    pub(super) packing: Packing,
}

pub(super) enum Verdict {
    Confirmed,
    Failed(KafkaError),
    /// The same record would be refused again.
    Refused(KafkaError),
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
        let (bytes, unconfirmed, failed, has_suspects, warnings) = Default::default();
        Self { brokers, max_bytes, waker, bytes, unconfirmed, failed, has_suspects, warnings }
    }

    pub(super) fn accept(&self, record: &Outgoing, receipt: DetachedReceipt) -> Box<Parcel> {
        let bytes = OVERHEAD_BYTES + record.content_bytes();
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.unconfirmed.fetch_add(1, Ordering::Relaxed);
        Box::new(Parcel { receipt: Mutex::new(receipt), bytes })
    }

    /// The task is woken when this stops being so.
    pub(super) fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= self.max_bytes
    }

    /// The task is woken when this comes to be so.
    pub(super) fn is_idle(&self) -> bool {
        self.unconfirmed.load(Ordering::Acquire) == 0
    }

    pub(super) fn take_suspicion(&self) -> bool {
        self.has_suspects.load(Ordering::Relaxed)
            && self.has_suspects.swap(false, Ordering::Relaxed)
    }

    pub(super) fn settle(&self, parcel: Parcel, verdict: Verdict) {
        let receipt = parcel.receipt.into_inner().unwrap_or_else(PoisonError::into_inner);
        // The counts change first, since the verdict may let the run end.
        if let Verdict::Failed(error) | Verdict::Refused(error) = &verdict {
            self.failed.fetch_add(1, Ordering::Relaxed);
            self.warnings.warn(error);
        }
        let was_full = self.bytes.fetch_sub(parcel.bytes, Ordering::Relaxed) >= self.max_bytes;
        if self.unconfirmed.fetch_sub(1, Ordering::Release) == 1 || was_full {
            self.waker.wake_by_ref();
        }
        match verdict {
            Verdict::Confirmed => receipt.ack(),
            Verdict::Failed(_) => receipt.fail(),
            Verdict::Refused(error) => receipt.fail_permanently(&error.to_string()),
        }
    }

    /// The verdict on a record that got `error`, alone or perhaps along with others.
    pub(super) fn judge(&self, topic: &str, error: &ClientError, packing: Packing) -> Verdict {
        use RDKafkaErrorCode::*;
        let refusal = self.refusal(topic, error);
        match error.rdkafka_error_code() {
            Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTimestamp) => {
                if packing == Packing::Singly {
                    return Verdict::Refused(refusal);
                }
                self.has_suspects.store(true, Ordering::Relaxed);
                Verdict::Failed(refusal)
            }
            _ => Verdict::Failed(refusal),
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

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, error: ClientError, detail: &str) {
        if let Some(complaint) = error.rdkafka_error_code().and_then(|it| complaint(it, detail)) {
            let Courier { warnings, brokers, .. } = &*self.courier;
            warnings.warn(format_args!("Kafka at {brokers}: {complaint}"));
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Parcel>;

    fn delivery(&self, report: &DeliveryResult<'_>, parcel: Box<Parcel>) {
        let verdict = match report {
            Ok(_) => Verdict::Confirmed,
            Err((error, record)) => self.courier.judge(record.topic(), error, self.packing),
        };
        self.courier.settle(*parcel, verdict);
    }
}
