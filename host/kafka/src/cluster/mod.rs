//! A client that asks the cluster questions. It joins no group and fences nobody, and its
//! connections are its own, so that no answer waits behind a long fetch.

mod fetch;
mod ffi;
mod list;

use std::cell::OnceCell;
use std::ops::Range;
use std::time::{Duration, Instant};

use penstock_core::{Cause, Error, code};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};

pub use self::fetch::{Presence, before, fingerprint};
pub use self::ffi::{hurry, produce};
pub use self::list::{annotated, list};
use crate::callbacks::{Callbacks, new_client};
use crate::errors::{explain, from_code, is_of_missing_topic, unknown_topic};
use crate::format::id::Partition;
use crate::settings::Connection;

/// Short tries, so that refused credentials show soon, and then one that suits a distant cluster.
const CONTACT_TRIES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(4),
];

/// For a question to a cluster that has just been reached.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// One try at a question that is repeated, since it may have gone to a broker that has left.
const TRY: Duration = Duration::from_secs(4);

/// A new cluster makes the topic for offsets when a group is first asked for.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(60);

/// It sees only what is committed, records and a group's offsets alike.
pub struct Cluster {
    consumer: BaseConsumer<Callbacks>,
    connection: Connection,
    group: String,
    uncommitted: OnceCell<Box<Cluster>>,
    admin: OnceCell<AdminClient<Callbacks>>,
}

/// An offset, and the epoch of the leader that gave it.
pub struct ListedOffset {
    pub offset: i64,
    pub epoch: i32,
}

#[derive(Clone, Copy)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub compacts: bool,
    /// `None` unless records are deleted by the timestamps that they were sent with.
    pub retention_ms: Option<i64>,
}

impl Cluster {
    pub fn new(connection: &Connection, pipeline: &str, group: &str) -> Result<Self, Error> {
        Self::seeing("read_committed", connection, pipeline, group)
    }

    fn seeing(
        isolation: &str,
        connection: &Connection,
        pipeline: &str,
        group: &str,
    ) -> Result<Self, Error> {
        let mut config = connection.config(&[("check.crcs", "true")]);
        config
            .set("group.id", group)
            .remove("group.instance.id")
            .set("isolation.level", isolation)
            .set("allow.auto.create.topics", "false")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .set("fetch.wait.max.ms", "10")
            // It wants single records, and should not fetch far ahead of them.
            .set("queued.min.messages", "1")
            .set("fetch.queue.backoff.ms", "10");
        Ok(Self {
            consumer: new_client(&config, pipeline)?,
            connection: connection.clone(),
            group: group.to_owned(),
            uncommitted: OnceCell::new(),
            admin: OnceCell::new(),
        })
    }

    /// Closes its clients and `other` side by side, since each takes up to 100 ms to notice.
    pub fn close_with(self, other: impl Send) {
        let (admin, uncommitted) = (self.admin, self.uncommitted);
        std::thread::scope(|scope| {
            scope.spawn(|| drop(other));
            scope.spawn(|| drop(admin));
            scope.spawn(|| drop(uncommitted));
            drop(self.consumer);
        });
    }

    pub fn pipeline(&self) -> &str {
        &self.consumer.context().pipeline
    }

    /// A client that also sees records that are aborted, or not committed yet.
    pub fn uncommitted(&self) -> Result<&Self, Error> {
        if let Some(cluster) = self.uncommitted.get() {
            return Ok(cluster);
        }
        let cluster = Self::seeing(
            "read_uncommitted",
            &self.connection,
            self.pipeline(),
            &self.group,
        )?;
        Ok(self.uncommitted.get_or_init(|| Box::new(cluster)))
    }

    pub fn admin(&self) -> Result<&AdminClient<Callbacks>, Error> {
        if let Some(admin) = self.admin.get() {
            return Ok(admin);
        }
        let admin = new_client(&self.connection.config(&[]), self.pipeline())?;
        Ok(self.admin.get_or_init(|| admin))
    }

    /// The outer error is that the cluster cannot be reached, and the inner one is the topic's.
    pub fn partitions(&self, topic: &str) -> Result<Result<Vec<Partition>, Error>, Error> {
        let callbacks = self.consumer.context();
        for timeout in CONTACT_TRIES {
            let metadata = self.consumer.fetch_metadata(Some(topic), timeout);
            self.listen();
            match (metadata, callbacks.refusal()) {
                (Ok(metadata), _) => {
                    callbacks.take_refusal();
                    return Ok(partitions_in(&metadata, topic));
                }
                (_, Some(refusal)) => return Err(refusal),
                _ if timeout > CONTACT_TRIES[0] && callbacks.is_hopeless() => break,
                _ => {}
            }
        }
        Err(callbacks.unreachable())
    }

    /// The partitions of all topics that begin so, and that this login may see.
    pub fn all_partitions(&self, prefix: &str) -> Result<Vec<Partition>, Error> {
        let metadata = self.consumer.fetch_metadata(None, PATIENCE);
        let metadata = metadata.map_err(|error| explain("list the topics", &error))?;
        let topics = metadata.topics().iter();
        let partitions = topics
            .filter(|it| it.name().starts_with(prefix))
            .flat_map(|topic| {
                (topic.partitions().iter()).map(|it| Partition::new(topic.name(), it.id()))
            });
        Ok(partitions.collect())
    }

    fn listen(&self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
    }

    /// Repeats a question while the cluster and the topics are there, and learns their leaders anew.
    fn persistently<T>(
        &self,
        topics: &[&str],
        patience: Duration,
        ask: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + patience;
        loop {
            match ask() {
                Err(error) if error.cause == Cause::Transient && Instant::now() < deadline => {}
                answer => return answer,
            }
            for topic in topics {
                self.partitions(topic)??;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn topic_id(&self, topic: &str) -> Result<Option<String>, Error> {
        self.persistently(&[topic], PATIENCE, || {
            let id = ffi::topic_id(self.consumer.client(), topic, TRY);
            id.map_err(|code| from_code(&format!("describe the topic {topic:?}"), code))
        })
    }

    /// `None` if this login may not see it.
    pub fn config(&self, topic: &str) -> Result<Option<TopicConfig>, Error> {
        let options = AdminOptions::new().request_timeout(Some(TRY));
        let described = self.persistently(&[topic], PATIENCE, || {
            let topics = [ResourceSpecifier::Topic(topic)];
            let described = self.admin()?.describe_configs(&topics, &options);
            futures::executor::block_on(described)
                .map_err(|error| explain(&format!("describe the topic {topic:?}"), &error))
        });
        // Some services that speak Kafka's protocol leave this call out.
        let described = described.or_else(|_| self.partitions(topic).map(|_| Vec::new()))?;
        Ok(described.into_iter().flatten().find_map(|config| {
            let get = |name| config.get(name)?.value.as_deref();
            let policy = get("cleanup.policy")?;
            let by_own_time = get("message.timestamp.type") != Some("LogAppendTime");
            let retention_ms = get("retention.ms").and_then(|text| text.parse().ok());
            Some(TopicConfig {
                max_message_bytes: get("max.message.bytes")?.parse().ok()?,
                compacts: policy.contains("compact"),
                retention_ms: retention_ms
                    .filter(|&ms: &i64| ms >= 0 && by_own_time && policy.contains("delete")),
            })
        }))
    }

    /// Known once the cluster has been reached, unless it has none.
    pub fn id(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(PATIENCE)
    }

    /// For each partition, the offset of its `Beginning`, of its `End`, or of the first record
    /// from a time on.
    pub fn list_offsets(
        &self,
        partitions: &[Partition],
        which: Offset,
        timeout: Duration,
    ) -> Result<Vec<Option<ListedOffset>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let request = list(partitions.iter().map(|partition| (partition, which)));
        let answer = self.consumer.offsets_for_times(request, timeout);
        let answer = answer.map_err(|error| explain(&listing(partitions), &error))?;
        let offsets = in_order(partitions, &answer, &listing(partitions))?;
        let ends = partitions.iter().zip(offsets).map(|(partition, found)| {
            Some(ListedOffset {
                offset: found?.0,
                epoch: ffi::listed_epoch(&answer, partition),
            })
        });
        Ok(ends.collect())
    }

    fn edges(&self, partitions: &[Partition], which: Offset) -> Result<Vec<ListedOffset>, Error> {
        let mut topics: Vec<_> = partitions.iter().map(|one| &*one.topic).collect();
        topics.dedup();
        self.persistently(&topics, PATIENCE, || {
            let edges = self.list_offsets(partitions, which, TRY)?;
            let edges: Option<_> = edges.into_iter().collect();
            edges.ok_or_else(|| from_code(&listing(partitions), Code::OffsetNotAvailable))
        })
    }

    /// The last stable offsets, unless this client sees what is uncommitted.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Vec<ListedOffset>, Error> {
        self.edges(partitions, Offset::End)
    }

    pub fn bounds(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Error> {
        let starts = self.edges(partitions, Offset::Beginning)?;
        let bounds = starts.into_iter().zip(self.ends(partitions)?);
        Ok(bounds
            .map(|(start, end)| start.offset..end.offset)
            .collect())
    }

    /// Whether `offset` is past all that was ever written. Open transactions lie beyond `end`.
    pub fn is_beyond(&self, partition: &Partition, offset: i64, end: i64) -> Result<bool, Error> {
        if offset <= end {
            return Ok(false);
        }
        let ends = self.uncommitted()?.ends(std::slice::from_ref(partition))?;
        Ok(offset > ends[0].offset)
    }

    /// The group's offsets, with their metadata. This waits for a transaction that has sent any to end.
    pub fn committed(
        &self,
        partitions: &[Partition],
        timeout: Duration,
    ) -> Result<Vec<Option<(i64, String)>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let request = list(partitions.iter().map(|one| (one, Offset::Invalid)));
        let doing = "fetch the group's offsets";
        match self.consumer.committed_offsets(request, timeout) {
            Ok(answer) => in_order(partitions, &answer, doing),
            Err(error) => {
                self.listen();
                Err(match self.consumer.context().is_group_refused() {
                    true => from_code(doing, Code::GroupAuthorizationFailed),
                    false => explain(doing, &error),
                })
            }
        }
    }

    /// For a group that has no members, and serves only to keep these.
    pub fn own_offsets(
        &self,
        partitions: &[Partition],
    ) -> Result<Vec<Option<(i64, String)>>, Error> {
        let topic = partitions.first().map(|it| &*it.topic);
        self.persistently(topic.as_slice(), COORDINATOR_PATIENCE, || {
            self.committed(partitions, CONTACT_TRIES[1])
        })
    }

    /// Does not wait for the answer.
    pub fn set_own_offsets(&self, offsets: &TopicPartitionList) {
        self.consumer.poll(Duration::ZERO);
        let _ = self.consumer.commit(offsets, CommitMode::Async);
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
}

fn listing(partitions: &[Partition]) -> String {
    match partitions {
        [one] => format!("list the offsets of {one}"),
        _ => "list offsets".into(),
    }
}

pub fn partitions_in(metadata: &Metadata, topic: &str) -> Result<Vec<Partition>, Error> {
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

/// Each partition's offset and metadata.
fn in_order(
    partitions: &[Partition],
    answer: &TopicPartitionList,
    doing: &str,
) -> Result<Vec<Option<(i64, String)>>, Error> {
    let offset = |Partition { topic, index }: &Partition| {
        let element = answer.find_partition(topic, *index);
        let element = element.ok_or_else(|| unknown_topic(topic))?;
        element.error().map_err(|error| explain(doing, &error))?;
        let offset = element.offset().to_raw().filter(|&offset| offset >= 0);
        Ok(offset.map(|offset| (offset, element.metadata().to_owned())))
    };
    partitions.iter().map(offset).collect()
}
