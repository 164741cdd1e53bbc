//! A member of a consumer group.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::Error;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, RebalanceProtocol,
};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::errors::{Watch, classify, explain, from_code};
use super::held::Held;
use super::history::Receipt;
use super::id::{Partition, annotated, list};
use super::probe::PATIENCE;
use super::settings::SourceSettings;
use super::sink::SinkLink;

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

pub(super) struct Member {
    consumer: Arc<BaseConsumer<Listener>>,
    topics: Vec<String>,
    /// The sink that takes the offsets into its transaction, if any does.
    enclosing: Weak<SinkLink>,
    membership: Arc<Membership>,
    pub change: Option<Answering>,
    pub joined: bool,
    paused: bool,
}

/// What it takes to commit the group's offsets, where the sink can reach it.
#[derive(Default)]
pub(super) struct Membership {
    /// Set while the source is open and its offsets go into the sink's transaction.
    consumer: Mutex<Option<Arc<BaseConsumer<Listener>>>>,
    receipts: Mutex<BTreeMap<Partition, String>>,
}

impl Membership {
    pub fn offsets<'a>(
        &self,
        offsets: impl Iterator<Item = (&'a Partition, i64)>,
    ) -> TopicPartitionList {
        let receipts = self.receipts.lock();
        let receipt = |partition| receipts.get(partition).cloned();
        annotated(offsets.map(|(partition, next)| (partition, next, receipt(partition))))
    }

    /// What lets the broker refuse the offsets of a copy that the group has left behind.
    pub fn proof(&self) -> Result<Option<ConsumerGroupMetadata>, Error> {
        let Some(consumer) = &*self.consumer.lock() else {
            return Ok(None);
        };
        // In this order: a member that has been put out has a blank proof, which brokers accept.
        match (consumer.group_metadata(), consumer.assignment_lost()) {
            (Some(proof), false) => Ok(Some(proof)),
            _ => Err(from_code("commit offsets", Code::AssignmentLost)),
        }
    }
}

struct Listener {
    watch: Watch,
    changes: Mutex<VecDeque<Change>>,
    closing: AtomicBool,
}

/// A step of a rebalance, which the client has announced and waits to have answered.
pub(super) struct Change {
    pub gained: bool,
    pub partitions: Vec<Partition>,
}

pub(super) struct Answering {
    pub change: Change,
    pub since: Instant,
    pub committed: Option<oneshot::Receiver<()>>,
}

impl Change {
    fn answer(&self, consumer: &BaseConsumer<Listener>, starts: &[Option<i64>]) -> KafkaResult<()> {
        let starts = (starts.iter()).map(|start| start.map_or(Offset::End, Offset::Offset));
        let starts = starts.chain(std::iter::repeat(Offset::End));
        let partitions = list(self.partitions.iter().zip(starts));
        match (consumer.rebalance_protocol(), self.gained) {
            (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(&partitions),
            (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(&partitions),
            (_, true) => consumer.assign(&partitions),
            (_, false) => consumer.unassign(),
        }
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ConsumerContext for Listener {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let elements = list.elements().into_iter();
        let change = Change {
            gained: Code::from(event) == Code::AssignPartitions,
            partitions: elements
                .map(|one| Partition::new(one.topic(), one.partition()))
                .collect(),
        };
        if self.closing.load(Relaxed) {
            let _ = change.answer(consumer, &[]);
        } else {
            self.changes.lock().push_back(change);
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        let result = result.map_err(|error| explain("commit the group's offsets", &error));
        // In a rebalance this is to be expected, and the next commit makes up for it.
        if let Some(error) = result.err().filter(|error| !error.asks_for_resend()) {
            tracing::warn!(pipeline = self.watch.pipeline(), "{}", error.message);
        }
    }
}

impl Member {
    pub fn join(
        settings: &SourceSettings,
        pipeline: &str,
        enclosing: Weak<SinkLink>,
        membership: Arc<Membership>,
    ) -> Result<Self, Error> {
        let connection = settings.connection();
        let mut defaults = FETCHING.to_vec();
        if !connection.is("group.protocol", &["consumer"]) {
            defaults.extend(CLASSIC);
        }
        let listener = Listener {
            watch: Watch::new(pipeline, &connection.brokers),
            changes: Mutex::default(),
            closing: AtomicBool::new(false),
        };
        let consumer = connection
            .config(&defaults)
            .set("group.id", settings.group(pipeline))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Left to the client, a reset would pass over lost records without a word.
            .set("auto.offset.reset", "error")
            .create_with_context(listener)
            .map_err(|error| explain("make a client", &error))?;
        let member = Self {
            consumer: Arc::new(consumer),
            topics: settings.topics(),
            enclosing,
            membership,
            change: None,
            joined: false,
            paused: false,
        };
        member.subscribe()?;
        if member.is_enclosed() {
            *member.membership.consumer.lock() = Some(member.consumer.clone());
        }
        Ok(member)
    }

    fn subscribe(&self) -> Result<(), Error> {
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        (self.consumer.subscribe(&topics)).map_err(|error| self.explain(&error))
    }

    pub fn rejoin(&self) -> Result<(), Error> {
        self.consumer.unsubscribe();
        self.subscribe()
    }

    pub fn next_change(&mut self) -> Option<Answering> {
        self.change.take().or_else(|| {
            Some(Answering {
                change: self.consumer.context().changes.lock().pop_front()?,
                since: Instant::now(),
                committed: None,
            })
        })
    }

    /// `starts` are the offsets at which gained partitions are to be read, if they are.
    pub fn answer(&self, change: &Change, starts: &[Option<i64>]) -> Result<(), Error> {
        let answered = change.answer(&self.consumer, starts);
        answered.map_err(|error| self.explain(&error))
    }

    /// Whether the group has put this member out.
    pub fn is_lost(&self) -> bool {
        self.consumer.assignment_lost()
    }

    /// From now on the sink sends no offsets for this member.
    pub fn withdraw(&self) {
        let mut shared = self.membership.consumer.lock();
        shared.take_if(|consumer| Arc::ptr_eq(consumer, &self.consumer));
    }

    /// Whether the offsets go into the sink's transaction.
    pub fn is_enclosed(&self) -> bool {
        self.enclosing.strong_count() > 0
    }

    /// Sets what goes to the group with this partition's offsets from now on.
    pub fn note(&self, partition: &Partition, receipt: &Receipt) {
        let receipt = serde_json::to_string(receipt).expect("it has only strings and numbers");
        (self.membership.receipts.lock()).insert(partition.clone(), receipt);
    }

    pub fn poll(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll(timeout)
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        let doing = format!("read {}", self.topics.join(", "));
        match self.consumer.client().fatal_error() {
            Some((code, why)) => classify(&doing, code, &why),
            None => explain(&doing, error),
        }
    }

    pub fn take_refusal(&self) -> Option<Error> {
        let watch = &self.consumer.context().watch;
        let refusal = watch.refusal();
        watch.clear();
        refusal
    }

    pub fn positions(&self) -> BTreeMap<Partition, i64> {
        let positions = self.consumer.position().unwrap_or_default();
        let positions = positions.to_topic_map().into_iter();
        positions
            .filter_map(|((topic, index), offset)| {
                Some((Partition { topic, index }, offset.to_raw()?))
            })
            .collect()
    }

    pub fn set_paused(&mut self, paused: bool, held: &[Held]) -> Result<(), Error> {
        if paused != self.paused {
            let partitions = list(held.iter().map(|held| (&held.partition, Offset::Invalid)));
            let changed = match paused {
                true => self.consumer.pause(&partitions),
                false => self.consumer.resume(&partitions),
            };
            changed.map_err(|error| self.explain(&error))?;
            self.paused = paused;
        }
        Ok(())
    }

    pub fn seek(&self, Partition { topic, index }: &Partition, next: i64) -> KafkaResult<()> {
        let deadline = Instant::now() + SEEK_PATIENCE;
        loop {
            match self
                .consumer
                .seek(topic, *index, Offset::Offset(next), PATIENCE)
            {
                Err(_) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                sought => return sought,
            }
        }
    }

    /// Tells the group what is settled, unless the sink does. The client sees this through before
    /// it gives up a partition or closes.
    pub fn commit<'a>(&self, held: impl Iterator<Item = &'a Held>) {
        let settled = held.filter_map(|held| Some((&held.partition, held.settled?)));
        let offsets = self.membership.offsets(settled);
        if offsets.count() > 0 && !self.is_enclosed() {
            let sent = self.consumer.commit(&offsets, CommitMode::Async);
            self.consumer.context().commit_callback(sent, &offsets);
        }
    }

    pub fn commit_now(&self, offsets: &TopicPartitionList) -> Result<(), Error> {
        let committed = self.consumer.commit(offsets, CommitMode::Sync);
        committed.map_err(|error| explain("move the group's offset", &error))
    }

    pub fn warn(&self, error: &Error) {
        let pipeline = self.consumer.context().watch.pipeline();
        tracing::warn!(pipeline, "{}; fetching it again", error.message);
    }

    pub fn log(&self, verb: &str, partitions: &[Partition]) {
        if !partitions.is_empty() {
            let names: Vec<_> = partitions.iter().map(Partition::to_string).collect();
            let pipeline = self.consumer.context().watch.pipeline();
            tracing::info!(pipeline, "{verb} {}", names.join(", "));
        }
    }
}

impl Drop for Member {
    /// The client cannot leave its group while it waits for an answer.
    fn drop(&mut self) {
        let listener = self.consumer.context();
        listener.closing.store(true, Relaxed);
        let begun = self.change.take().map(|answering| answering.change);
        for change in begun.into_iter().chain(listener.changes.lock().drain(..)) {
            let _ = change.answer(&self.consumer, &[]);
        }
        self.withdraw();
    }
}
