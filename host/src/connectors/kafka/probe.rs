//! A client that asks the cluster questions. It joins no group and fences nobody, and its
//! connections are its own, so that no answer waits behind a long fetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::errors::{Watch, explain, from_code, is_of_missing_topic, unknown_topic};
use super::id::{Partition, list};
use super::settings::Connection;
use crate::model::{Error, code};

/// Short tries, so that refused credentials show soon, and then one that suits a distant cluster.
const CONTACT_TRIES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(4),
];

/// For a question to a cluster that has just been reached.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// How far back to look first for a partition's last record. Each miss looks this many times as far.
const TAIL: i64 = 16;

pub(super) struct Probe {
    consumer: BaseConsumer<Watch>,
    connection: Connection,
    group: String,
}

impl Probe {
    pub fn new(connection: &Connection, pipeline: &str, group: &str) -> Result<Self, Error> {
        let consumer = connection
            .config(&[])
            .set("group.id", group)
            .remove("group.instance.id")
            .set("allow.auto.create.topics", "false")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .set("fetch.wait.max.ms", "10")
            .create_with_context(Watch::new(pipeline, &connection.brokers))
            .map_err(|error| explain("make a client", &error))?;
        Ok(Self {
            consumer,
            connection: connection.clone(),
            group: group.to_owned(),
        })
    }

    /// Another probe, which sees `read_committed` or `read_uncommitted`.
    pub fn isolated(&self, level: &str) -> Result<Self, Error> {
        let mut connection = self.connection.clone();
        (connection.properties).insert("isolation.level".into(), level.into());
        Self::new(&connection, self.consumer.context().pipeline(), &self.group)
    }

    /// The outer error is that the cluster cannot be reached, and the inner one is the topic's.
    pub fn partitions(&self, topic: &str) -> Result<Result<Vec<Partition>, Error>, Error> {
        let watch = self.consumer.context();
        for timeout in CONTACT_TRIES {
            let metadata = self.consumer.fetch_metadata(Some(topic), timeout);
            while self.consumer.poll(Duration::from_millis(1)).is_some() {}
            match (metadata, watch.refusal()) {
                (Ok(metadata), _) => {
                    watch.clear();
                    return Ok(partitions_in(&metadata, topic));
                }
                (_, Some(refusal)) => return Err(refusal),
                _ if timeout > CONTACT_TRIES[0] && watch.is_hopeless() => break,
                _ => {}
            }
        }
        Err(watch.unreachable())
    }

    /// Known once the cluster has been reached, unless it has none.
    pub fn cluster(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(PATIENCE)
    }

    /// For each partition, the offset of its `Beginning`, of its `End`, or of the first record
    /// from a time on.
    pub fn offsets(
        &self,
        partitions: &[Partition],
        which: Offset,
        timeout: Duration,
    ) -> Result<Vec<Option<i64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let request = list(partitions.iter().map(|partition| (partition, which)));
        let answer = self.consumer.offsets_for_times(request, timeout);
        in_order(partitions, answer, "list offsets")
    }

    pub fn bounds(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Error> {
        let starts = self.offsets(partitions, Offset::Beginning, PATIENCE)?;
        let ends = self.offsets(partitions, Offset::End, PATIENCE)?;
        let bounds = starts.into_iter().zip(ends);
        let bounds: Option<_> = bounds.map(|(start, end)| Some(start?..end?)).collect();
        bounds.ok_or_else(|| from_code("list offsets", Code::OffsetNotAvailable))
    }

    /// Whether `offset` is past all that was ever written. Open transactions lie beyond `end`.
    pub fn is_beyond(&self, partition: &Partition, offset: i64, end: i64) -> Result<bool, Error> {
        if offset <= end {
            return Ok(false);
        }
        let probe = self.isolated("read_uncommitted")?;
        Ok(offset > probe.bounds(std::slice::from_ref(partition))?[0].end)
    }

    /// The group's offsets. This waits for a transaction that has sent any to end.
    pub fn committed(
        &self,
        partitions: &[Partition],
        timeout: Duration,
    ) -> Result<Vec<Option<i64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let request = list(
            partitions
                .iter()
                .map(|partition| (partition, Offset::Invalid)),
        );
        let answer = self.consumer.committed_offsets(request, timeout);
        in_order(partitions, answer, "fetch the group's offsets")
    }

    /// Moves the group from outside, which the broker allows only while it has no members.
    pub fn commit(&self, offsets: &TopicPartitionList) -> Result<(), Error> {
        match self.consumer.commit(offsets, CommitMode::Sync) {
            Ok(()) => Ok(()),
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::RebalanceInProgress)) => {
                let group = &self.group;
                let message = format!(
                    "the group {group:?} has other members; stop every copy, wait until any that crashed has timed out, and seek again"
                );
                Err(Error::fatal(code::NOT_OWNED, message))
            }
            Err(error) => Err(explain("move the group's offset", &error)),
        }
    }

    /// The offset of the last record within each range. Offsets also go to the markers that end
    /// transactions, and to records that were aborted or compacted away, so only reading can tell.
    pub fn last_records(
        &self,
        mut ranges: BTreeMap<Partition, Range<i64>>,
    ) -> Result<BTreeMap<Partition, i64>, Error> {
        let (mut found, mut window) = (BTreeMap::new(), TAIL);
        ranges.retain(|_, range| !range.is_empty());
        while !ranges.is_empty() {
            let tails: Vec<_> = ranges
                .iter_mut()
                .map(|(partition, range)| {
                    let tail = range.start.max(range.end.saturating_sub(window))..range.end;
                    range.end = tail.start;
                    (partition.clone(), tail)
                })
                .collect();
            // The end of a partition is reported without its topic's name.
            for tails in tails.chunk_by(|a, b| a.0.topic == b.0.topic) {
                let read = self.read(tails, &mut found);
                let _ = self.consumer.unassign();
                read?;
            }
            ranges.retain(|partition, range| !range.is_empty() && !found.contains_key(partition));
            window = window.saturating_mul(TAIL);
        }
        Ok(found)
    }

    fn read(
        &self,
        ranges: &[(Partition, Range<i64>)],
        found: &mut BTreeMap<Partition, i64>,
    ) -> Result<(), Error> {
        let doing = format!("read the topic {:?}", ranges[0].0.topic);
        let starts = ranges
            .iter()
            .map(|(partition, range)| (partition, Offset::Offset(range.start)));
        (self.consumer.assign(&list(starts))).map_err(|error| explain(&doing, &error))?;
        let mut open: BTreeMap<_, _> = ranges.iter().map(|entry| (entry.0.index, entry)).collect();
        let deadline = Instant::now() + PATIENCE;
        while !open.is_empty() {
            if Instant::now() > deadline {
                return Err(from_code(&doing, Code::OperationTimedOut));
            }
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => match open.get(&message.partition()) {
                    Some((partition, range)) if range.contains(&message.offset()) => {
                        found.insert(partition.clone(), message.offset());
                    }
                    _ => drop(open.remove(&message.partition())),
                },
                Some(Err(KafkaError::PartitionEOF(index))) => drop(open.remove(&index)),
                Some(Err(KafkaError::MessageConsumption(
                    code @ Code::TopicAuthorizationFailed,
                ))) => {
                    return Err(from_code(&doing, code));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn partitions_in(metadata: &Metadata, topic: &str) -> Result<Vec<Partition>, Error> {
    let found = metadata.topics().iter().find(|found| found.name() == topic);
    let found = found.ok_or_else(|| unknown_topic(topic))?;
    match found.error().map(Code::from) {
        None => {
            let partitions = found.partitions().iter();
            Ok(partitions
                .map(|partition| Partition::new(topic, partition.id()))
                .collect())
        }
        Some(code) if is_of_missing_topic(code) => Err(unknown_topic(topic)),
        Some(code) => Err(from_code(&format!("use the topic {topic:?}"), code)),
    }
}

fn in_order(
    partitions: &[Partition],
    answer: Result<TopicPartitionList, KafkaError>,
    doing: &str,
) -> Result<Vec<Option<i64>>, Error> {
    let answer = answer.map_err(|error| explain(doing, &error))?;
    let offset = |Partition { topic, index }: &Partition| {
        let element = answer.find_partition(topic, *index);
        let element = element.ok_or_else(|| unknown_topic(topic))?;
        element.error().map_err(|error| explain(doing, &error))?;
        Ok(element.offset().to_raw().filter(|&offset| offset >= 0))
    };
    partitions.iter().map(offset).collect()
}
