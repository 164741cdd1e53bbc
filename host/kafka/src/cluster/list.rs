//! Partitions with their offsets, as librdkafka takes them.

use rdkafka::{Offset, TopicPartitionList};

use crate::format::id::Partition;

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, index }, offset) in offsets {
        let added = list.add_partition(topic, *index).set_offset(offset);
        added.expect("no offset here is negative");
    }
    list
}

/// Offsets for a group, each with its metadata.
pub fn annotated<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, i64, Option<String>)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, index }, offset, metadata) in offsets {
        let mut added = list.add_partition(topic, *index);
        (added.set_offset(Offset::Offset(offset))).expect("no offset here is negative");
        if let Some(metadata) = metadata {
            added.set_metadata(&metadata);
        }
    }
    list
}
