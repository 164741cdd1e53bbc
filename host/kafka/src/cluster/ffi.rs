//! The calls of librdkafka that its Rust binding does not wrap: topic ids, leader epochs, and
//! producing in bulk.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use penstock_core::RecordRef;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, TopicPartitionList, bindings as c};

use crate::format::id::Partition;

/// Leaves the choice to the partitioner.
const ANY_PARTITION: i32 = -1;

/// The epoch of the leader that took a fetched record, or -1.
pub fn record_epoch(message: &BorrowedMessage) -> i32 {
    // SAFETY: the message is borrowed, so its pointer is live.
    unsafe { c::rd_kafka_message_leader_epoch(message.ptr()) }
}

/// The leader epoch that came with a listed offset, or -1.
pub fn listed_epoch(list: &TopicPartitionList, partition: &Partition) -> i32 {
    let Ok(topic) = CString::new(&*partition.topic) else {
        return -1;
    };
    // SAFETY: the list and the name outlive the calls, and the element is the list's own.
    unsafe {
        let found =
            c::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), partition.index);
        match found.is_null() {
            true => -1,
            false => c::rd_kafka_topic_partition_get_leader_epoch(found),
        }
    }
}

/// Hands over the keys and values of `records`, numbered from `first` for their delivery reports.
/// With no `partition`, the client chooses for each.
/// Gives how many were taken, or `None` if one was taken after another was refused.
pub fn produce<'a, C: ClientContext>(
    client: &Client<C>,
    (topic, partition): (&str, Option<i32>),
    first: usize,
    records: impl Iterator<Item = RecordRef<'a>>,
) -> Option<usize> {
    let Ok(topic) = CString::new(topic) else {
        return Some(0);
    };
    let parts = |bytes: Option<&[u8]>| {
        bytes.map_or((ptr::null_mut(), 0), |it| {
            (it.as_ptr().cast_mut().cast(), it.len())
        })
    };
    let message = |(number, record): (usize, RecordRef)| {
        let ((key, key_len), (payload, len)) = (parts(record.key()), parts(record.value()));
        c::rd_kafka_message_t {
            err: c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: ptr::null_mut(),
            partition: ANY_PARTITION,
            payload,
            len,
            key,
            key_len,
            offset: 0,
            _private: ptr::without_provenance_mut(number),
        }
    };
    let mut messages: Vec<_> = (first..).zip(records).map(message).collect();
    let partition = partition.unwrap_or(ANY_PARTITION);
    let count = messages.len().try_into().unwrap_or(i32::MAX);
    // SAFETY: the client is borrowed, and the topic's handle is checked and released here. The
    // records outlive the call, which only copies them. Each opaque is a number, as `send` passes it.
    let taken = unsafe {
        let handle = c::rd_kafka_topic_new(client.native_ptr(), topic.as_ptr(), ptr::null_mut());
        if handle.is_null() {
            return Some(0);
        }
        let (copy, list) = (c::RD_KAFKA_MSG_F_COPY, messages.as_mut_ptr());
        let taken = c::rd_kafka_produce_batch(handle, partition, copy, list, count);
        c::rd_kafka_topic_destroy(handle);
        taken as usize
    };
    let is_taken = |it: &c::rd_kafka_message_t| Code::from(it.err) == Code::NoError;
    messages[..taken].iter().all(is_taken).then_some(taken)
}

/// Waits for about `time`, during which a producer sends its batches without lingering. The
/// binding's own `flush` would spin.
pub fn hurry<C: ClientContext>(client: &Client<C>, time: Duration) {
    // SAFETY: the client is borrowed, so its pointer is live.
    unsafe { c::rd_kafka_flush(client.native_ptr(), time.as_millis() as i32) };
}

/// As `kafka-topics.sh --describe` shows it. `None` from brokers before 2.8, which have none.
pub fn topic_id<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<Option<String>, Code> {
    let topic = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
    let (client, millis) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: the client outlives the block. Each object made here is destroyed once, after its
    // last use, and the request copies its arguments. An answer that comes after its queue has
    // been destroyed is dropped by librdkafka.
    let id = unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        let options = c::rd_kafka_AdminOptions_new(
            client,
            c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let mut why = [0; 128];
        c::rd_kafka_AdminOptions_set_request_timeout(options, millis, why.as_mut_ptr(), why.len());
        let queue = c::rd_kafka_queue_new(client);
        c::rd_kafka_DescribeTopics(client, topics, options, queue);
        let answer = c::rd_kafka_queue_poll(queue, millis);
        let mut id = Err(Code::OperationTimedOut);
        if !answer.is_null() {
            id = id_in(answer);
            c::rd_kafka_event_destroy(answer);
        }
        c::rd_kafka_queue_destroy(queue);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_TopicCollection_destroy(topics);
        id?
    };
    Ok((id != [0; 2]).then(|| URL_SAFE_NO_PAD.encode(id.map(i64::to_be_bytes).concat())))
}

/// # Safety
///
/// `answer` must be a live event.
unsafe fn id_in(answer: *mut c::rd_kafka_event_t) -> Result<[i64; 2], Code> {
    // SAFETY: every pointer here belongs to the event, and is checked before it is used.
    unsafe {
        let code = Code::from(c::rd_kafka_event_error(answer));
        if code != Code::NoError {
            return Err(code);
        }
        let result = c::rd_kafka_event_DescribeTopics_result(answer);
        if result.is_null() {
            return Err(Code::BadMessage);
        }
        let mut count = 0;
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count != 1 {
            return Err(Code::BadMessage);
        }
        let error = c::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() {
            return Err(c::rd_kafka_error_code(error).into());
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*topics);
        Ok([
            c::rd_kafka_Uuid_most_significant_bits(id),
            c::rd_kafka_Uuid_least_significant_bits(id),
        ])
    }
}
