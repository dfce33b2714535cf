//! A consumer's queue of records and errors.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::Statistics;
use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::{Owned, known, millis, text};
use crate::kafka::batch::Record;
use crate::kafka::client::{Client, log};
use crate::kafka::headers::Headers;

pub(in crate::kafka) struct Queue {
    queue: Owned<sys::rd_kafka_queue_t>,
    /// Dropped after the queue, which must not outlive it.
    _client: Arc<Client>,
}

// SAFETY: librdkafka's queues have their own locks, and belong to no thread.
unsafe impl Send for Queue {}
// SAFETY: as above. Each poll takes an event of its own out of the queue.
unsafe impl Sync for Queue {}

pub(in crate::kafka) enum Event<'a> {
    Record(Fetched<'a>),
    /// All that this partition holds at present has been delivered.
    End(i32),
    Trouble(Trouble),
    Statistics(Box<Statistics>),
}

pub(in crate::kafka) struct Trouble {
    pub(in crate::kafka) partition: Option<i32>,
    pub(in crate::kafka) code: RDKafkaErrorCode,
    pub(in crate::kafka) detail: String,
}

/// A record, still in librdkafka's memory.
pub(in crate::kafka) struct Fetched<'a> {
    /// Owned by the event.
    message: *const sys::rd_kafka_message_t,
    _event: Owned<sys::rd_kafka_event_t>,
    _queue: PhantomData<&'a Queue>,
}

impl Queue {
    /// All that the client reports, but for partitions that have a queue of their own. `None` if the
    /// client has no group.
    pub(in crate::kafka) fn of_consumer(client: &Arc<Client>) -> Option<Self> {
        // SAFETY: the client is live, and the handle that it returns is ours.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_get_consumer(client.client().native_ptr());
            Owned::new(queue, sys::rd_kafka_queue_destroy)?
        };
        Some(Self { queue, _client: client.clone() })
    }

    /// Gives one partition a queue of its own, with its own limits. Call it before assigning that.
    pub(in crate::kafka) fn of_partition(
        client: &Arc<Client>,
        topic: &str,
        partition: i32,
    ) -> Option<Self> {
        let (native, topic) = (client.client().native_ptr(), CString::new(topic).ok()?);
        // SAFETY: the client is live, the name is copied, and the handle that is returned is ours.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_get_partition(native, topic.as_ptr(), partition);
            let queue = Owned::new(queue, sys::rd_kafka_queue_destroy)?;
            sys::rd_kafka_queue_forward(queue.get(), ptr::null_mut());
            queue
        };
        Some(Self { queue, _client: client.clone() })
    }

    /// The next event. It may return `None` before the timeout.
    #[inline]
    pub(in crate::kafka) fn poll(&self, timeout: Duration) -> Option<Event<'_>> {
        let mut timeout = millis(timeout);
        loop {
            // SAFETY: the queue is live, and the event is ours. It is read as the type that it has.
            unsafe {
                let event = sys::rd_kafka_queue_poll(self.queue.get(), timeout);
                let event = Owned::new(event, sys::rd_kafka_event_destroy)?;
                if sys::rd_kafka_event_type(event.get()) == sys::RD_KAFKA_EVENT_FETCH {
                    let message = sys::rd_kafka_event_message_next(event.get());
                    let fetched = Fetched { message, _event: event, _queue: PhantomData };
                    return (!message.is_null()).then_some(Event::Record(fetched));
                } else if let Some(news) = news(&event) {
                    return Some(news);
                }
            }
            timeout = 0;
        }
    }
}

/// What an event other than a record has to say, if anything. A line of the log is logged.
#[cold]
fn news(event: &Owned<sys::rd_kafka_event_t>) -> Option<Event<'static>> {
    let event = event.get();
    // SAFETY: each accessor suits the event's type. The strings belong to the event, and are copied.
    // The partition is a copy that is ours.
    unsafe {
        match sys::rd_kafka_event_type(event) {
            sys::RD_KAFKA_EVENT_ERROR => {
                let place = sys::rd_kafka_event_topic_partition(event);
                let place = Owned::new(place, sys::rd_kafka_topic_partition_destroy);
                let partition = place.map(|place| (*place.get()).partition);
                let code = match sys::rd_kafka_event_error_is_fatal(event) {
                    0 => sys::rd_kafka_event_error(event).into(),
                    _ => RDKafkaErrorCode::Fatal,
                };
                if code == RDKafkaErrorCode::PartitionEOF {
                    return partition.map(Event::End);
                }
                let detail = text(sys::rd_kafka_event_error_string(event)).trim().to_owned();
                Some(Event::Trouble(Trouble { partition, code, detail }))
            }
            sys::RD_KAFKA_EVENT_STATS => {
                let json = text(sys::rd_kafka_event_stats(event));
                serde_json::from_str(&json).ok().map(Event::Statistics)
            }
            sys::RD_KAFKA_EVENT_LOG => {
                let (mut facility, mut message, mut level) = (ptr::null(), ptr::null(), 0);
                sys::rd_kafka_event_log(event, &mut facility, &mut message, &mut level);
                log(&text(facility), &text(message));
                None
            }
            _ => None,
        }
    }
}

impl Fetched<'_> {
    /// Its partition and offset.
    #[inline]
    pub(in crate::kafka) fn place(&self) -> (i32, i64) {
        // SAFETY: the message lives as long as the event.
        unsafe { ((*self.message).partition, (*self.message).offset) }
    }

    /// The record, without its headers.
    #[inline]
    pub(in crate::kafka) fn record<'a>(&'a self, topic: &'a str) -> Record<'a> {
        // SAFETY: the message, its key and its value live as long as the event.
        unsafe {
            let millis = sys::rd_kafka_message_timestamp(self.message, ptr::null_mut());
            let message = &*self.message;
            Record {
                topic,
                partition: message.partition,
                offset: message.offset,
                timestamp_millis: (millis != -1).then_some(millis),
                key: bytes(message.key, message.key_len),
                value: bytes(message.payload, message.len),
                headers: None,
            }
        }
    }

    /// The epoch of the leader that took the record, if its format says.
    #[inline]
    pub(in crate::kafka) fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message lives as long as the event.
        known(unsafe { sys::rd_kafka_message_leader_epoch(self.message) })
    }

    /// Copies the headers into `buffer`. librdkafka allocates for this even if there are none.
    pub(in crate::kafka) fn headers<'a>(
        &self,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Headers<'a>, RDKafkaErrorCode> {
        buffer.clear();
        // SAFETY: the message owns its headers, their names and their values, which are copied.
        unsafe {
            let mut headers = ptr::null_mut();
            let count = match sys::rd_kafka_message_headers(self.message, &mut headers).into() {
                RDKafkaErrorCode::NoError => sys::rd_kafka_header_cnt(headers),
                RDKafkaErrorCode::NoEnt => 0,
                error => return Err(error),
            };
            for index in 0..count {
                let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
                sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len);
                Headers::append(buffer, &text(name), bytes(value, len));
            }
        }
        Ok(Headers::new(buffer))
    }
}

/// # Safety
///
/// `first` is null, or points to `len` bytes that live for `'a`.
#[inline]
unsafe fn bytes<'a>(first: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first.cast(), len) })
}
