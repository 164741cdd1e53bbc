//! The source's end of the link, through which a sink puts the group's offsets into its transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::{Error, Link};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::listener::Client;
use crate::cluster::annotated;
use crate::errors::from_code;
use crate::format::id::Partition;

#[derive(Default)]
pub struct SourceLink {
    /// The id of the cluster on which the pipeline's sink has transactions. The sink opens first.
    pub sink_cluster: Mutex<Option<String>>,
    /// Set while the source is open and its offsets go into those transactions.
    pub(super) client: Mutex<Option<Arc<Client>>>,
    /// What goes to the group with each partition's offset.
    pub(super) metadata: Mutex<BTreeMap<Partition, String>>,
}

impl Link for SourceLink {
    /// The sink comes to the source, which never needs the sink.
    fn pair(&self, _: Arc<dyn Link>) {}
}

impl SourceLink {
    pub fn offsets<'a>(
        &self,
        offsets: impl Iterator<Item = (&'a Partition, i64)>,
    ) -> TopicPartitionList {
        let metadata = self.metadata.lock();
        annotated(offsets.map(|(one, next)| (one, next, metadata.get(one).cloned())))
    }

    /// What lets the broker refuse the offsets of a copy that the group has left behind.
    pub fn group_metadata(&self) -> Result<Option<ConsumerGroupMetadata>, Error> {
        let Some(client) = &*self.client.lock() else {
            return Ok(None);
        };
        // In this order: that of a member that has been put out is blank, which brokers accept.
        match (client.group_metadata(), client.assignment_lost()) {
            (Some(metadata), false) => Ok(Some(metadata)),
            _ => Err(from_code("commit offsets", Code::AssignmentLost)),
        }
    }

    /// From now on the source commits its own offsets.
    pub fn forget_sink(&self) {
        *self.sink_cluster.lock() = None;
        *self.client.lock() = None;
    }
}
