//! An id is the topic's number and then the record's, big-endian.

use penstock_core::MessageId;

pub const ID_BYTES: usize = 12;

pub fn id_of(topic: u32, number: u64) -> MessageId {
    MessageId::from_bytes([&topic.to_be_bytes()[..], &number.to_be_bytes()].concat())
}

/// The record's number within its topic, if this is an id of any embedded topic.
pub fn number_of(id: &MessageId) -> Option<u64> {
    Some(u64::from_be_bytes(id.as_bytes().get(4..)?.try_into().ok()?))
}
