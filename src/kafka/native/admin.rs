//! Two questions of librdkafka's admin interface. Each blocks until its answer or its timeout.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::slice;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as sys, rd_kafka_admin_op_t as Operation};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::{Owned, millis, text};
use crate::kafka::client::Client;
use crate::kafka::position::TopicId;

/// The topic's id, which brokers before Kafka 2.8 do not give.
pub(in crate::kafka) fn topic_id(
    client: &Client,
    topic: &str,
    timeout: Duration,
) -> Result<Option<TopicId>, RDKafkaErrorCode> {
    let topic = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let operation = Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
    let answer = ask(client, operation, timeout, |client, options, queue| {
        // SAFETY: `ask` gives live objects. Each call copies the names that it is given.
        unsafe {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client, topics, options, queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
        }
    })?;
    // SAFETY: the event is the result of DescribeTopics, and owns all that is read here.
    unsafe {
        let (result, mut count) = (sys::rd_kafka_event_DescribeTopics_result(answer.get()), 0);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let &topic = array(topics, count).first().ok_or(RDKafkaErrorCode::UnknownTopic)?;
        check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        Ok(TopicId::from_base64(&text(sys::rd_kafka_Uuid_base64str(id))))
    }
}

/// Where each log ends, open transactions included. `question` asks for the end of each partition.
pub(in crate::kafka) fn high_watermarks(
    client: &Client,
    question: &TopicPartitionList,
    timeout: Duration,
) -> Result<BTreeMap<i32, i64>, RDKafkaErrorCode> {
    // This request reads uncommitted unless it is told otherwise, whatever the client's own level.
    let operation = Operation::RD_KAFKA_ADMIN_OP_LISTOFFSETS;
    let answer = ask(client, operation, timeout, |client, options, queue| {
        // SAFETY: `ask` gives live objects, and the list is only copied.
        unsafe { sys::rd_kafka_ListOffsets(client, question.ptr(), options, queue) }
    })?;
    // SAFETY: the event is the result of ListOffsets, and owns all that is read here.
    unsafe {
        let (result, mut count) = (sys::rd_kafka_event_ListOffsets_result(answer.get()), 0);
        let infos = sys::rd_kafka_ListOffsets_result_infos(result, &mut count);
        let ends = array(infos, count).iter().map(|&info| {
            let end = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            check(end.err).map(|()| (end.partition, end.offset))
        });
        ends.collect()
    }
}

/// Has `send` make one request, and waits for the event that answers it.
fn ask(
    client: &Client,
    operation: Operation,
    timeout: Duration,
    send: impl FnOnce(
        *mut sys::rd_kafka_t,
        *const sys::rd_kafka_AdminOptions_t,
        *mut sys::rd_kafka_queue_t,
    ),
) -> Result<Owned<sys::rd_kafka_event_t>, RDKafkaErrorCode> {
    const REFUSED: RDKafkaErrorCode = RDKafkaErrorCode::InvalidArgument;
    let (client, mut complaint) = (client.client().native_ptr(), [0 as c_char; 128]);
    // SAFETY: the client is live, and each object is paired with its destructor. The wait ends, since
    // librdkafka answers every request by its timeout.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);
        let options = sys::rd_kafka_AdminOptions_new(client, operation);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy);
        let (queue, options) = queue.zip(options).ok_or(REFUSED)?;
        check(sys::rd_kafka_AdminOptions_set_request_timeout(
            options.get(),
            millis(timeout),
            complaint.as_mut_ptr(),
            complaint.len(),
        ))?;
        send(client, options.get(), queue.get());
        let answer = sys::rd_kafka_queue_poll(queue.get(), -1);
        let answer = Owned::new(answer, sys::rd_kafka_event_destroy).ok_or(REFUSED)?;
        check(sys::rd_kafka_event_error(answer.get())).map(|()| answer)
    }
}

fn check(code: sys::rd_kafka_resp_err_t) -> Result<(), RDKafkaErrorCode> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        error => Err(error),
    }
}

/// # Safety
///
/// Unless `count` is 0, `first` is an array of that many items, which lives for `'a`.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
