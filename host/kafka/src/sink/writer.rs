//! An open sink: the records that it has been given since the last commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::routing::TopicSettings;
use penstock_core::{Batch, Cause, Context, Declaration, Error, Purpose, RecordRef, Rejection};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _};

use super::backpressure::{Throttle, weight};
use super::flushes::Flushes;
use super::producer::{Producer, STALL};
use super::routing::{Destinations, Neighbours};
use super::spread::{self, Spread};
use super::topics::{BATCH_HEADER_BYTES, Offer, Topics, too_large};
use super::transactions::Transactions;
use crate::cluster::{Cluster, PATIENCE, produce};
use crate::errors::{is_of_missing_topic, resend, timed_out, unknown_topic};
use crate::format::id::Partition;
use crate::settings::SinkSettings;

/// A commit is due after this part of the timeout, which leaves time for what is still under way.
const DUE_AFTER: f32 = 1.0 / 3.0;

/// A client never lets go of a topic, and would create it again if it were deleted. So a client
/// that has one out of use for this long, in milliseconds, is replaced.
const IDLE_TOPIC_MS: i64 = 60 * 60 * 1000;

/// The most that a record, and each of its headers, adds to a batch besides its content.
const FRAMING_BYTES: usize = 36;

/// The client locks the topic while it takes a run of records, and stamps them with one time.
const RUN_RECORDS: usize = 1024;

/// Where records went, by the ids that they were written with.
pub type Places = HashMap<Vec<u8>, (Partition, i64)>;

pub struct Writer {
    pub producer: Producer,
    pub declaration: Declaration,
    destinations: Arc<Destinations>,
    topics: Topics,
    /// With a template: when the client last sent to each topic.
    used: HashMap<String, i64>,
    /// The bytes that may share a batch, for topics that take less than the client's batches hold.
    batched: usize,
    throttle: Throttle,
    spread: Spread,
    /// `None` without transactions.
    transactions: Option<Transactions>,
    /// Takes their place then.
    flushes: Arc<Mutex<Flushes>>,
    begun: Option<Instant>,
    has_offsets: bool,
    /// The number of records sent since `take_places`, which also numbers the next.
    sent: usize,
    /// The id and topic of each of those records, if anyone will ask where they went.
    ids: Option<Vec<(Vec<u8>, String)>>,
}

/// The sink's transactional id, which also names its own group. Two copies never share one, and a
/// copy that starts again fences what it was before.
pub fn transactional_id(context: &Context) -> String {
    format!("penstock.{}.{}", context.pipeline, context.instance)
}

impl Writer {
    pub fn open(
        settings: &SinkSettings,
        context: &Context,
        neighbours: Arc<Neighbours>,
        flushes: Arc<Mutex<Flushes>>,
    ) -> Result<Self, Error> {
        let id = transactional_id(context);
        let cluster = Cluster::new(&settings.connection(), &context.pipeline, &id)?;
        let destinations = Destinations::new(settings, neighbours, context);
        // A missing topic is each record's failure, since others may be routed elsewhere.
        let exists = cluster.partitions(&settings.probe())?.is_ok();
        let existing = destinations.plain().filter(|_| exists);
        let topic = existing.map_or(Ok(None), |topic| cluster.config(topic))?;
        let mut producer = Producer::new(settings, &id, cluster, topic)?;
        if existing.is_some() {
            producer.connect();
        }
        let (mut declaration, mut transactions) = (destinations.declare(topic), None);
        if settings.transactional {
            producer.patiently("begin transactions", |it| it.init_transactions(STALL))?;
            transactions = Some(Transactions::open(&producer.cluster, destinations.plain())?);
            declaration.commit_within = Some(producer.transaction_timeout.mul_f32(DUE_AFTER));
        } else {
            flushes
                .lock()
                .open(&producer.cluster, &settings.template())?;
        }
        Ok(Self {
            producer,
            declaration,
            destinations: Arc::new(destinations),
            topics: Topics::new(settings),
            used: HashMap::new(),
            batched: 0,
            throttle: Throttle::new(),
            spread: Spread::default(),
            transactions,
            flushes,
            begun: None,
            has_offsets: false,
            sent: 0,
            ids: (context.purpose != Purpose::Pipeline).then(Vec::new),
        })
    }

    pub fn close(self) {
        self.producer.cluster.close_with(self.producer.client);
    }

    /// The id of the cluster on which it has transactions, if it has.
    pub fn transacts_on(&self) -> Option<String> {
        self.transactions.as_ref()?.cluster_id.clone()
    }

    pub fn transactions(&mut self) -> (&mut Transactions, &Cluster) {
        let transactions = self.transactions.as_mut();
        (
            transactions.expect("the sink has transactions"),
            &self.producer.cluster,
        )
    }

    /// A transaction that has expired fails in many ways, none of which says so.
    pub fn noting_expiry(&self, error: Error) -> Error {
        let expired =
            (self.begun).is_some_and(|begun| begun.elapsed() >= self.producer.transaction_timeout);
        match expired && error.cause == Cause::Transient {
            true => timed_out(error),
            false => error,
        }
    }

    pub fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let keyed = records
            .iter()
            .map(|it| Some((it.key()?, self.destinations.peek(it)?)));
        let keyed = Vec::from_iter(keyed);
        if self.destinations.plain().is_none() {
            let topics = keyed.iter().flatten().map(|(_, topic)| &**topic);
            self.topics.look_up(&self.producer.cluster, topics)?;
        }
        let keys = keyed
            .into_iter()
            .map(|it| it.and_then(|(key, topic)| self.topics.key(&topic, key)));
        Ok(keys.collect())
    }

    /// A failed delivery is left for `flush` to report, since it may be of an earlier write.
    pub fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let (destinations, mut rejections) = (self.destinations.clone(), Vec::new());
        let now = jiff::Timestamp::now().as_millisecond();
        let is_between_commits = self.sent == 0 && self.begun.is_none();
        if is_between_commits && self.used.values().any(|used| now - used > IDLE_TOPIC_MS) {
            let why = "the client is replaced, to let go of topics that are out of use";
            self.producer.broken.get_or_insert_with(|| resend(why));
        }
        if self.producer.broken.is_some() || self.producer.reports().failure.lock().is_some() {
            return Ok(rejections);
        }
        // With no header and no template there is nothing to work out.
        let own = (destinations.plain()).filter(|_| records.body().headers.ends.is_empty());
        let routed = records.iter().take(own.map_or(records.len(), |_| 0));
        let routes = routed.map(|record| destinations.of(record));
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        if destinations.plain().is_none() {
            let topics = routes.iter().flatten().map(|topic| &**topic);
            self.topics.introduce(&self.producer.cluster, topics)?;
        }
        let mut next = 0;
        while next < records.len() {
            match self.send_run(records, next, now) {
                Err(_) if self.producer.broken.is_some() => break,
                Ok(0) => {}
                taken => {
                    next += taken?;
                    continue;
                }
            }
            let refusal = match own.map_or_else(|| routes[next].as_deref(), Ok) {
                Ok(topic) => match self.send(records.get(next), topic, now) {
                    Err(_) if self.producer.broken.is_some() => break,
                    sent => sent?,
                },
                Err(error) => Some(error.clone()),
            };
            let index = next as u32;
            rejections.extend(refusal.map(|error| Rejection { index, error }));
            next += 1;
        }
        // This fails only by giving the client up, which `flush` reports.
        let _ = self.producer.wait(|reports, held| {
            self.throttle.has_room(reports.arrivals.lock().answered) || held == 0
        });
        Ok(rejections)
    }

    /// Hands over the records from `first` on that have only a key and a value, and that the sink's
    /// own topic surely takes. Says how many. Whatever ended the run is for `send` to deal with.
    fn send_run(&mut self, records: &Batch, first: usize, now: i64) -> Result<usize, Error> {
        let is_bare = |it: &RecordRef| it.timestamp().is_none() && it.headers().next().is_none();
        if !is_bare(&records.get(first)) {
            return Ok(0);
        }
        let destinations = self.destinations.clone();
        let is_pinned = |topic| (self.transactions.iter()).any(|it| it.pinned(topic, 0).is_some());
        let Some(topic) = destinations.plain().filter(|topic| !is_pinned(topic)) else {
            return Ok(0);
        };
        let offer = Offer {
            size: 0,
            timestamp: None,
            now,
        };
        if self
            .topics
            .admit(&self.producer.cluster, topic, offer)?
            .is_err()
        {
            return Ok(0);
        }
        let limit =
            (self.topics.limit(topic).unwrap_or(usize::MAX)).min(self.producer.max_message_bytes);
        let fits = |it: &RecordRef| {
            BATCH_HEADER_BYTES + FRAMING_BYTES + weight(it.key(), it.value()) <= limit
        };
        let run = (first..records.len().min(first + RUN_RECORDS)).map(|index| records.get(index));
        let run = Vec::from_iter(run.take_while(|it| is_bare(it) && fits(it)));
        if run.is_empty() {
            return Ok(0);
        }
        self.begin()?;
        let is_free = run.len() >= spread::LEAST_RECORDS && run.iter().all(|it| it.key().is_none());
        let partition = is_free.then(|| self.spread.next(&self.producer, topic));
        let (client, to) = (self.producer.client.client(), (topic, partition.flatten()));
        let Some(taken) = produce(client, to, self.sent, run.iter().copied()) else {
            let error = resend("the client took records out of order");
            return Err(self.producer.give_up(error));
        };
        run[..taken].iter().for_each(|it| self.count(*it, topic));
        Ok(taken)
    }

    /// Gives the reason if this record alone is refused.
    fn send(&mut self, record: RecordRef, topic: &str, now: i64) -> Result<Option<Error>, Error> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let (mut size, mut headers) = (length(record.key()) + length(record.value()), None);
        for (key, value) in (record.headers()).filter(|(name, _)| !self.destinations.is_route(name))
        {
            size += key.len() + length(value);
            headers = Some(
                headers
                    .unwrap_or_else(OwnedHeaders::new)
                    .insert(Header { key, value }),
            );
        }
        let offer = Offer {
            size,
            timestamp: record.timestamp(),
            now,
        };
        let timestamp = match self.topics.admit(&self.producer.cluster, topic, offer)? {
            Ok(timestamp) => timestamp,
            Err(refusal) => return Ok(Some(self.destinations.blame(refusal))),
        };
        if self.destinations.plain() != Some(topic) {
            self.fit_batch(topic, size + FRAMING_BYTES * (1 + record.headers().count()))?;
        }
        if self.destinations.plain().is_none() {
            match self.used.get_mut(topic) {
                Some(used) => *used = now,
                None => drop(self.used.insert(topic.to_owned(), now)),
            }
        }
        self.begin()?;
        let transactions = (self.transactions.as_ref()).filter(|_| record.key().is_none());
        let mut unsent = BaseRecord {
            topic,
            partition: transactions.and_then(|it| it.pinned(topic, self.sent)),
            payload: record.value(),
            key: record.key(),
            // The client stamps a record that has none.
            timestamp,
            headers,
            delivery_opaque: self.sent,
        };
        let producer = &mut self.producer;
        while let Err((error, returned)) = producer.client.send(unsent) {
            unsent = returned;
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if producer.client.in_flight_count() > 0 => {
                    producer.deliver(producer.client.in_flight_count() / 2)?;
                }
                Some(Code::MessageSizeTooLarge | Code::QueueFull) => {
                    let limit = producer.max_message_bytes;
                    let message = format!(
                        "the record has {size} bytes, and with its framing is over the sink's `message.max.bytes` of {limit}"
                    );
                    return Ok(Some(too_large(message, size, limit)));
                }
                Some(code) if is_of_missing_topic(code) => {
                    // If the topic is back, the producer learns that here.
                    let _ = producer
                        .client
                        .client()
                        .fetch_metadata(Some(topic), PATIENCE);
                    self.topics.forget();
                    return Ok(Some(unknown_topic(topic)));
                }
                _ => {
                    let error = producer.explain(&format!("write to the topic {topic:?}"), &error);
                    producer.reports().fail(error);
                    return Ok(None);
                }
            }
        }
        self.count(record, topic);
        Ok(None)
    }

    /// Notes a record that the client has taken.
    fn count(&mut self, record: RecordRef, topic: &str) {
        self.sent += 1;
        self.throttle.send(weight(record.key(), record.value()));
        if let Some(ids) = &mut self.ids {
            ids.push((record.id().to_vec(), topic.to_owned()));
        }
    }

    /// The client has one `batch.size`, and the broker holds a whole batch against its topic's limit.
    fn fit_batch(&mut self, topic: &str, size: usize) -> Result<(), Error> {
        let limit = self.topics.limit(topic);
        if let Some(limit) = limit.filter(|&limit| limit < self.producer.batch_bytes) {
            if BATCH_HEADER_BYTES + self.batched + size > limit {
                self.producer.deliver(0)?;
                self.batched = 0;
            }
            self.batched += size;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Error> {
        if self.transactions.is_some() && self.begun.is_none() {
            (self.producer).patiently("begin a transaction", |it| it.begin_transaction())?;
            self.begun = Some(Instant::now());
        }
        Ok(())
    }

    /// Without transactions this is the commit, and gives where its records went.
    pub fn flush(&mut self) -> Result<Option<Places>, Error> {
        let producer = &mut self.producer;
        producer.deliver(0)?;
        if self.sent == 0 && producer.client.context().is_suspicious() {
            producer.require_cluster()?;
        }
        let failure = producer.reports().failure.lock().take();
        if let Some(failure) = failure {
            let failure = (producer.require_no_fatal_error("write").err()).unwrap_or(failure);
            // A deleted topic makes the records for all others time out. Sent again, only its own fail.
            let is_transient = failure.cause == Cause::Transient;
            let deleted = is_transient.then(|| self.topics.deleted(&producer.cluster));
            self.topics.forget();
            self.spread = Spread::default();
            self.take_places();
            let failure = self.destinations.blame(failure);
            return Err(deleted.flatten().map_or(failure, Error::asking_for_resend));
        }
        if self.transactions.is_some() {
            return Ok(None);
        }
        let written = producer.reports().arrivals.lock().written();
        let places = self.take_places();
        (self.flushes.lock()).confirm(&self.producer.cluster, written?)?;
        Ok(Some(places))
    }

    pub fn send_offsets(
        &mut self,
        offsets: &TopicPartitionList,
        group: &ConsumerGroupMetadata,
    ) -> Result<(), Error> {
        self.begin()?;
        self.has_offsets = true;
        self.producer.patiently("commit offsets", |client| {
            client.send_offsets_to_transaction(offsets, group, PATIENCE)
        })
    }

    /// After `flush`: gives the token.
    pub fn prepare(&mut self) -> Result<(Vec<u8>, Places), Error> {
        let written = self.producer.reports().arrivals.lock().written()?;
        let has_offsets = self.has_offsets;
        let (transactions, cluster) = self.transactions();
        let token = transactions.prepare(cluster, written, has_offsets)?;
        Ok((token, self.take_places()))
    }

    fn take_places(&mut self) -> Places {
        self.sent = 0;
        let places = self.producer.reports().arrivals.lock().begin_anew();
        let ids = self.ids.iter_mut().flat_map(|ids| ids.drain(..));
        ids.zip(places)
            .filter(|(_, (_, offset))| *offset >= 0)
            .map(|((id, topic), (index, offset))| (id, (Partition { topic, index }, offset)))
            .collect()
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        if self.begun.is_some() {
            (self.producer).patiently("commit", |it| it.commit_transaction(STALL))?;
        }
        (self.begun, self.has_offsets) = (None, false);
        let (transactions, cluster) = self.transactions();
        transactions.confirm(cluster)
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        // The client would wait for someone else to take its reports.
        self.producer.deliver(0)?;
        self.take_places();
        self.producer.reports().failure.lock().take();
        self.transactions().0.aborted();
        self.has_offsets = false;
        if self.begun.take().is_some() {
            (self.producer).patiently("abort", |it| it.abort_transaction(STALL))?;
        }
        self.producer.require_no_fatal_error("abort")
    }
}
