//! The rebalance listener.
//!
//! The client announces a rebalance from within `poll`, and then waits for an answer. That answer
//! is given in a later turn, since it may need a commit, and a commit needs the source's task.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::oneshot;

use crate::callbacks::Callbacks;
use crate::cluster::list;
use crate::errors::explain;
use crate::format::id::Partition;

pub type Client = BaseConsumer<Callbacks<Listener>>;

#[derive(Default)]
pub struct Listener {
    pub unanswered: Mutex<VecDeque<Rebalance>>,
    /// No turn will come, so each rebalance is answered at once.
    pub closing: AtomicBool,
}

/// One step of a rebalance, in which partitions are either assigned or revoked.
pub struct Rebalance {
    pub assigns: bool,
    pub partitions: Vec<Partition>,
    pub since: Instant,
    /// Tells when what was read of revoked partitions is committed.
    pub committed: Option<oneshot::Receiver<()>>,
}

impl Rebalance {
    /// `starts` are the offsets at which assigned partitions are to be read, if they are.
    pub fn answer(&self, client: &Client, starts: &[Option<i64>]) -> KafkaResult<()> {
        let starts = (starts.iter()).map(|start| start.map_or(Offset::End, Offset::Offset));
        let starts = starts.chain(std::iter::repeat(Offset::End));
        let partitions = list(self.partitions.iter().zip(starts));
        match (client.rebalance_protocol(), self.assigns) {
            (RebalanceProtocol::Cooperative, true) => client.incremental_assign(&partitions),
            (RebalanceProtocol::Cooperative, false) => client.incremental_unassign(&partitions),
            (_, true) => client.assign(&partitions),
            (_, false) => client.unassign(),
        }
    }
}

impl ConsumerContext for Callbacks<Listener> {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let elements = list.elements().into_iter();
        let partitions = elements.map(|one| Partition::new(one.topic(), one.partition()));
        let rebalance = Rebalance {
            assigns: Code::from(event) == Code::AssignPartitions,
            partitions: partitions.collect(),
            since: Instant::now(),
            committed: None,
        };
        if self.events.closing.load(Relaxed) {
            let _ = rebalance.answer(client, &[]);
        } else {
            self.events.unanswered.lock().push_back(rebalance);
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        let result = result.map_err(|error| explain("commit the group's offsets", &error));
        // In a rebalance this is to be expected, and the next commit makes up for it.
        if let Some(error) = result.err().filter(|error| !error.asks_for_resend()) {
            tracing::warn!(pipeline = self.pipeline, "{}", error.message);
        }
    }
}
