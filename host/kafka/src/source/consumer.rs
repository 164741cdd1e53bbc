//! A member of a consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use penstock_core::Error;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;

use super::link::SourceLink;
use super::listener::{Client, Rebalance};
use super::partition::PartitionState;
use crate::callbacks::new_client;
use crate::cluster::{Cluster, PATIENCE, list};
use crate::errors::{explain, fatal_error};
use crate::format::id::Partition;
use crate::settings::SourceSettings;

/// The client refuses a seek until it has started on a partition that it was just given.
const SEEK_PATIENCE: Duration = Duration::from_secs(5);

/// The client's own defaults check no batch, hold 64 MiB, and rest for a second when that is full.
const FETCHING: [(&str, &str); 3] = [
    ("check.crcs", "true"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
];

/// For the classic protocol: move only the partitions that must, and miss a dead copy soon.
const CLASSIC: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
];

pub struct GroupConsumer {
    pub client: Arc<Client>,
    pub link: Arc<SourceLink>,
    /// It has been given its first share of the partitions.
    pub joined: bool,
    topics: Vec<String>,
    paused: bool,
}

impl GroupConsumer {
    pub fn join(
        settings: &SourceSettings,
        cluster: &Cluster,
        link: Arc<SourceLink>,
    ) -> Result<Self, Error> {
        let connection = settings.connection();
        let mut defaults = FETCHING.to_vec();
        if !connection.is("group.protocol", &["consumer"]) {
            defaults.extend(CLASSIC);
        }
        let mut config = connection.config(&defaults);
        config
            .set("group.id", settings.group(cluster.pipeline()))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Left to the client, a reset would pass over lost records without a word.
            .set("auto.offset.reset", "error");
        let consumer = Self {
            client: Arc::new(new_client(&config, cluster.pipeline())?),
            link,
            joined: false,
            topics: settings.topics(),
            paused: false,
        };
        consumer.subscribe()?;
        if (cluster.id()).is_some_and(|id| Some(id) == *consumer.link.sink_cluster.lock()) {
            *consumer.link.client.lock() = Some(consumer.client.clone());
        }
        Ok(consumer)
    }

    fn subscribe(&self) -> Result<(), Error> {
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        (self.client.subscribe(&topics)).map_err(|error| self.explain(&error))
    }

    pub fn rejoin(&self) -> Result<(), Error> {
        self.client.unsubscribe();
        self.subscribe()
    }

    pub fn answer(&self, rebalance: &Rebalance, starts: &[Option<i64>]) -> Result<(), Error> {
        (rebalance.answer(&self.client, starts)).map_err(|error| self.explain(&error))
    }

    pub fn is_rebalancing(&self) -> bool {
        !self.client.context().events.unanswered.lock().is_empty()
    }

    /// Whether the offsets go into the sink's transaction.
    pub fn is_transactional(&self) -> bool {
        (self.link.client.lock().as_ref()).is_some_and(|it| Arc::ptr_eq(it, &self.client))
    }

    /// From now on the sink sends no offsets for this member.
    pub fn unlink(&self) {
        (self.link.client.lock()).take_if(|it| Arc::ptr_eq(it, &self.client));
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        let doing = format!("read {}", self.topics.join(", "));
        fatal_error(&doing, self.client.client()).unwrap_or_else(|| explain(&doing, error))
    }

    pub fn positions(&self) -> BTreeMap<Partition, i64> {
        let positions = self.client.position().unwrap_or_default();
        let positions = positions.to_topic_map().into_iter();
        positions
            .filter_map(|((topic, index), offset)| {
                Some((Partition { topic, index }, offset.to_raw()?))
            })
            .collect()
    }

    pub fn set_paused(&mut self, paused: bool, all: &[PartitionState]) -> Result<(), Error> {
        if paused != self.paused {
            let partitions = list(all.iter().map(|state| (&state.partition, Offset::Invalid)));
            let changed = match paused {
                true => self.client.pause(&partitions),
                false => self.client.resume(&partitions),
            };
            changed.map_err(|error| self.explain(&error))?;
            self.paused = paused;
        }
        Ok(())
    }

    pub fn seek(&self, partition: &Partition, next: i64) -> Result<(), Error> {
        let (Partition { topic, index }, next) = (partition, Offset::Offset(next));
        let deadline = Instant::now() + SEEK_PATIENCE;
        while let Err(error) = self.client.seek(topic, *index, next, PATIENCE) {
            if Instant::now() >= deadline {
                return Err(explain(&format!("seek {partition}"), &error));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Tells the group what is settled, unless the sink does. The client sees this through before
    /// it gives up a partition or closes.
    pub fn commit<'a>(&self, states: impl Iterator<Item = &'a PartitionState>) {
        let settled = states.filter_map(|state| Some((&state.partition, state.settled?)));
        let offsets = self.link.offsets(settled);
        if offsets.count() > 0 && !self.is_transactional() {
            let sent = self.client.commit(&offsets, CommitMode::Async);
            self.client.context().commit_callback(sent, &offsets);
        }
    }
}

impl Drop for GroupConsumer {
    /// The client cannot leave its group while it waits for an answer.
    fn drop(&mut self) {
        let listener = &self.client.context().events;
        listener.closing.store(true, Relaxed);
        for rebalance in listener.unanswered.lock().drain(..) {
            let _ = rebalance.answer(&self.client, &[]);
        }
        self.unlink();
    }
}
