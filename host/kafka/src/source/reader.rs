//! An open source: the partitions that this copy holds, and how far each has been read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use penstock_core::topics::only_inspects;
use penstock_core::{Context, Error, Queue};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::oneshot;

use super::consumer::GroupConsumer;
use super::link::SourceLink;
use super::partition::PartitionState;
use crate::cluster::{Cluster, PATIENCE};
use crate::format::id::Partition;
use crate::settings::{SourceSettings, Start};

pub struct Reader {
    /// `None` if the source only inspects. It then holds every partition, and reads none.
    pub consumer: Option<GroupConsumer>,
    pub cluster: Cluster,
    pub queue: Queue,
    pub context: Context,
    pub topics: Vec<String>,
    pub assigned: Vec<PartitionState>,
    /// For partitions that are not held, the offset to read next as far as this copy knows.
    pub checkpoints: BTreeMap<String, i64>,
    pub start: Start,
    /// When to ask whether the cluster and the topics are still there.
    pub recheck_at: Option<Instant>,
    /// The client has passed over a batch that it could not read.
    pub damage: Option<Code>,
    /// `None` if it follows its topics.
    pub end: Option<End>,
    reads_uncommitted: bool,
}

/// Where the run is to end.
pub struct End {
    pub offsets: BTreeMap<Partition, i64>,
    /// Tells when all that this copy has read is committed.
    pub committed: Option<oneshot::Receiver<()>>,
    pub next_probe: Instant,
}

impl Reader {
    pub fn close(self) {
        self.cluster.close_with(self.consumer);
    }

    pub fn open(
        settings: &SourceSettings,
        context: Context,
        queue: Queue,
        checkpoints: BTreeMap<String, i64>,
        link: Arc<SourceLink>,
    ) -> Result<Self, Error> {
        let (connection, pipeline) = (settings.connection(), &context.pipeline);
        let cluster = Cluster::new(&connection, pipeline, &settings.group(pipeline))?;
        let reads = !only_inspects(context.purpose);
        let creates = connection.is("allow.auto.create.topics", &["true", "t", "1"]);
        let (topics, mut assigned) = (settings.topics(), Vec::new());
        for topic in &topics {
            let mut partitions = cluster.partitions(topic)?;
            if partitions.is_err() && creates && context.check {
                continue;
            }
            if partitions.is_err() && creates && reads {
                let _ = cluster
                    .admin()?
                    .inner()
                    .fetch_metadata(Some(topic), PATIENCE);
                partitions = cluster.partitions(topic)?;
            }
            let partitions = partitions?.into_iter();
            if !reads {
                assigned.extend(partitions.map(|partition| PartitionState::new(partition, 0)));
            }
        }
        let consumer = reads.then(|| GroupConsumer::join(settings, &cluster, link));
        Ok(Self {
            consumer: consumer.transpose()?,
            cluster,
            queue,
            context,
            topics,
            assigned,
            checkpoints,
            start: connection.start(),
            recheck_at: None,
            damage: None,
            end: None,
            reads_uncommitted: connection.is("isolation.level", &["read_uncommitted"]),
        })
    }

    /// The client that sees the records that this source reads.
    pub fn view(&self) -> Result<&Cluster, Error> {
        match self.reads_uncommitted {
            true => self.cluster.uncommitted(),
            false => Ok(&self.cluster),
        }
    }

    /// The offset at which reading stops. A partition added since the start is left to the next run.
    pub fn end_of(&self, partition: &Partition) -> i64 {
        let of = |end: &End| end.offsets.get(partition).copied().unwrap_or(0);
        self.end.as_ref().map_or(i64::MAX, of)
    }

    pub fn consumer(&self) -> &GroupConsumer {
        self.consumer.as_ref().expect(HAS_CONSUMER)
    }
}

pub const HAS_CONSUMER: &str = "a source that only inspects has no turns";
