//! An open sink: one producer, and the transaction that it is in.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use penstock_core::{Batch, Cause, Declaration, Error, RecordRef, Rejection};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::commits::Commits;
use super::errors::{
    Watch, classify, explain, from_code, is_of_missing_topic, timed_out, unknown_topic,
};
use super::flushes::Flushes;
use super::id::Partition;
use super::pace::{Pace, weight};
use super::probe::{PATIENCE, Probe};
use super::reports::Reports;
use super::routes::{Destinations, Offer, Routes, too_large};
use super::settings::SinkSettings;

/// A broker's own default, so that whatever a default topic holds can be written to another.
const MAX_MESSAGE_BYTES: usize = 1_048_588;

/// The client's default `batch.size`.
const BATCH_BYTES: usize = 1_000_000;

/// A dead copy's transaction holds up readers and its successor for this long.
const TRANSACTION_TIMEOUT_MS: u64 = 15_000;

/// A commit is due after this part of the timeout, which leaves time for what is still under way.
const DUE_AFTER: f32 = 1.0 / 3.0;

/// After this long with no answer, the sink asks whether the cluster is there at all.
const STALL: Duration = Duration::from_secs(2);

/// How long a cluster that answers may take over a transaction's begin or end.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(60);

/// The least that a wait lasts. The client's own `poll` would spin through it.
const PAUSE: Duration = Duration::from_millis(1);

/// The first answer comes from an address in `brokers`, and now and then the second does too.
const CONNECT_TRIES: usize = 4;

pub(super) struct Writer {
    producer: BaseProducer<Reports>,
    routes: Routes,
    destinations: Arc<Destinations>,
    pub declaration: Declaration,
    max_message_bytes: usize,
    /// `None` without transactions.
    commits: Option<Commits>,
    timeout: Duration,
    begun: Option<Instant>,
    has_offsets: bool,
    pace: Pace,
    /// The client has been given up on, and may still hold records.
    broken: Option<Error>,
    /// The number of records sent since `take_places`, which also numbers the next.
    sent: usize,
    /// The id and topic of each of those records, if anyone will ask where they went.
    ids: Option<Vec<(Vec<u8>, String)>>,
}

impl Writer {
    pub fn open(
        settings: &SinkSettings,
        pipeline: &str,
        transactional_id: &str,
        probe: Probe,
        destinations: Destinations,
        locates: bool,
    ) -> Result<Self, Error> {
        let connection = settings.connection();
        // A missing topic is each record's failure, since others may be routed elsewhere.
        let topic_exists = probe.partitions(&settings.topic)?.is_ok();
        let topic = match topic_exists {
            true => probe.config(&settings.topic)?,
            false => None,
        };
        // The broker holds a whole batch against the limit, and the client never splits one.
        let limit = topic.map_or(BATCH_BYTES, |topic| topic.max_message_bytes);
        let batch_bytes = limit.clamp(1, BATCH_BYTES).to_string();
        let mut config = connection.config(&[
            ("partitioner", "murmur2_random"),
            ("enable.idempotence", "true"),
            ("message.max.bytes", &MAX_MESSAGE_BYTES.to_string()),
            ("batch.size", &batch_bytes),
            ("queue.buffering.max.kbytes", "65536"),
            ("topic.metadata.propagation.max.ms", "3000"),
            (
                "transaction.timeout.ms",
                &TRANSACTION_TIMEOUT_MS.to_string(),
            ),
        ]);
        if settings.transactional {
            config.set("transactional.id", transactional_id);
        }
        let reports = Reports::new(Watch::new(pipeline, &connection.brokers));
        let producer = config.create_with_context(reports);
        let number = |name| config.get(name).and_then(|text| text.parse::<u64>().ok());
        let timeout = number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS);
        let timeout = Duration::from_millis(timeout);
        let mut writer = Self {
            producer: producer.map_err(|error| explain("make a client", &error))?,
            routes: Routes::new(settings, probe),
            declaration: destinations
                .declare(topic)
                .commit_within(timeout.mul_f32(DUE_AFTER)),
            destinations: Arc::new(destinations),
            max_message_bytes: number("message.max.bytes")
                .map_or(MAX_MESSAGE_BYTES, |n| n as usize),
            commits: None,
            timeout,
            begun: None,
            has_offsets: false,
            pace: Pace::new(),
            broken: None,
            sent: 0,
            ids: locates.then(Vec::new),
        };
        if topic_exists {
            writer.connect();
        }
        if settings.transactional {
            writer.patiently("begin transactions", |producer| {
                producer.init_transactions(STALL)
            })?;
            writer.commits = Some(Commits::open(&writer.routes.probe, &settings.topic)?);
        }
        Ok(writer)
    }

    /// Unless the client is connected to a broker that the cluster has named, it waits half a
    /// second before it asks for a producer id. This only saves time, so a failure is left for later.
    /// It would create a missing topic.
    fn connect(&self) {
        for _ in 0..CONNECT_TRIES {
            let topic = &self.destinations.default;
            match self.producer.client().fetch_metadata(Some(topic), STALL) {
                Ok(answer) if answer.orig_broker_id() < 0 => {}
                _ => return,
            }
        }
    }

    pub fn commits(&mut self) -> (&mut Commits, &Probe) {
        let commits = self.commits.as_mut().expect("the sink has transactions");
        (commits, &self.routes.probe)
    }

    /// A transaction that has expired fails in many ways, none of which says so.
    pub fn noting_expiry(&self, error: Error) -> Error {
        let expired = (self.begun).is_some_and(|begun| begun.elapsed() >= self.timeout);
        match expired && error.cause == Cause::Transient {
            true => timed_out(error),
            false => error,
        }
    }

    pub fn keys(&self, records: &Batch) -> Vec<Option<Vec<u8>>> {
        let key = |record| {
            let topic = self.destinations.of(record).ok()?;
            self.routes.key(topic, record.key()?)
        };
        records.iter().map(key).collect()
    }

    pub fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// A failed delivery is left for `flush` to report, since it may be of an earlier write.
    pub fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let (destinations, mut rejections) = (self.destinations.clone(), Vec::new());
        if self.is_broken() || self.producer.context().failure.lock().is_some() {
            return Ok(rejections);
        }
        let now = jiff::Timestamp::now().as_millisecond();
        for (index, record) in (0..).zip(records.iter()) {
            let refusal = match destinations.of(record) {
                Ok(topic) => match self.send(record, topic, now) {
                    Err(_) if self.is_broken() => break,
                    sent => sent?,
                },
                Err(error) => Some(error),
            };
            rejections.extend(refusal.map(|error| Rejection { index, error }));
        }
        // This fails only by giving the client up, which `flush` reports.
        let _ = self.wait(|writer, held| {
            let answered = writer.producer.context().answered.load(Relaxed);
            writer.pace.has_room(answered) || held == 0
        });
        Ok(rejections)
    }

    /// Gives how many records and reports the client still holds.
    fn take_reports(&self) -> i32 {
        // Each call takes one report, and a report covers a batch.
        let mut held = self.producer.in_flight_count();
        loop {
            self.producer.poll(Duration::ZERO);
            let before = std::mem::replace(&mut held, self.producer.in_flight_count());
            if held >= before {
                return held;
            }
        }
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
        let timestamp = match self.routes.admit(topic, offer)? {
            Ok(timestamp) => timestamp,
            Err(refusal) => return Ok(Some(refusal)),
        };
        self.begin()?;
        let commits = self.commits.as_ref().filter(|_| record.key().is_none());
        let mut unsent = BaseRecord {
            topic,
            partition: commits.and_then(|commits| commits.pinned(topic, self.sent)),
            payload: record.value(),
            key: record.key(),
            // The client stamps a record that has none.
            timestamp,
            headers,
            delivery_opaque: self.sent,
        };
        while let Err((error, returned)) = self.producer.send(unsent) {
            unsent = returned;
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if self.producer.in_flight_count() > 0 => {
                    self.deliver(self.producer.in_flight_count() / 2)?;
                }
                Some(Code::MessageSizeTooLarge | Code::QueueFull) => {
                    let limit = self.max_message_bytes;
                    let message = format!(
                        "the record has {size} bytes, and with its framing is over the sink's `message.max.bytes` of {limit}"
                    );
                    return Ok(Some(too_large(message, size, limit)));
                }
                Some(code) if is_of_missing_topic(code) => {
                    // If the topic is back, the producer learns that here.
                    let _ = self.producer.client().fetch_metadata(Some(topic), PATIENCE);
                    self.routes.forget();
                    return Ok(Some(unknown_topic(topic)));
                }
                _ => {
                    let error = self.explain(&format!("write to the topic {topic:?}"), &error);
                    self.producer.context().fail(error);
                    return Ok(None);
                }
            }
        }
        self.sent += 1;
        self.pace.send(weight(record.key(), record.value()));
        if let Some(ids) = &mut self.ids {
            ids.push((record.id().to_vec(), topic.to_owned()));
        }
        Ok(None)
    }

    fn begin(&mut self) -> Result<(), Error> {
        if self.commits.is_some() && self.begun.is_none() {
            self.patiently("begin a transaction", Producer::begin_transaction)?;
            self.begun = Some(Instant::now());
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.deliver(0)?;
        if self.sent == 0 && self.producer.context().watch.is_suspicious() {
            self.require_cluster()?;
        }
        let Some(failure) = self.producer.context().failure.lock().take() else {
            return Ok(());
        };
        let failure = match self.producer.client().fatal_error() {
            Some((code, why)) => self.give_up(classify("write", code, &why)),
            None => failure,
        };
        // A deleted topic makes the records for all others time out. Sent again, only its own fail.
        let deleted = (failure.cause == Cause::Transient).then(|| self.routes.deleted_topic());
        self.routes.forget();
        self.take_places();
        Err(deleted.flatten().map_or(failure, Error::asking_for_resend))
    }

    /// Waits until the client holds no more than `left` records and reports.
    fn deliver(&mut self, left: i32) -> Result<(), Error> {
        self.wait(|_, held| held <= left)
    }

    /// Takes reports until `is_done`, which is told how many records and reports are still held.
    fn wait(&mut self, is_done: impl Fn(&mut Self, i32) -> bool) -> Result<(), Error> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let (mut held, mut since) = (i32::MAX, Instant::now());
        loop {
            let now = self.take_reports();
            if is_done(self, now) {
                return Ok(());
            } else if now < held {
                since = Instant::now();
            } else if since.elapsed() > STALL {
                self.require_cluster()?;
                since = Instant::now();
            }
            held = now;
            std::thread::sleep(PAUSE);
        }
    }

    fn require_cluster(&mut self) -> Result<(), Error> {
        let watch = &self.producer.context().watch;
        let refusal = watch.refusal();
        watch.clear();
        let topic = &self.destinations.default;
        match refusal.or_else(|| self.routes.probe.partitions(topic).err()) {
            Some(error) => Err(self.give_up(error)),
            None => Ok(()),
        }
    }

    fn give_up(&mut self, error: Error) -> Error {
        self.broken.insert(error).clone()
    }

    fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        match self.producer.client().fatal_error() {
            Some((code, why)) => classify(doing, code, &why),
            None => explain(doing, error),
        }
    }

    /// Repeats a call that timed out, for as long as the cluster is there.
    fn patiently(
        &mut self,
        doing: &str,
        call: impl Fn(&BaseProducer<Reports>) -> KafkaResult<()>,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + TRANSACTION_PATIENCE;
        loop {
            self.broken.clone().map_or(Ok(()), Err)?;
            match call(&self.producer) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    if Instant::now() > deadline {
                        return Err(self.give_up(from_code(doing, error.code())));
                    }
                    self.producer.poll(PAUSE);
                    self.require_cluster()?;
                }
                Err(error) => return Err(self.explain(doing, &error)),
            }
        }
    }

    pub fn send_offsets(
        &mut self,
        offsets: &TopicPartitionList,
        proof: &ConsumerGroupMetadata,
    ) -> Result<(), Error> {
        self.begin()?;
        self.has_offsets = true;
        self.patiently("commit offsets", |producer| {
            producer.send_offsets_to_transaction(offsets, proof, PATIENCE)
        })
    }

    /// After `flush`: gives the token.
    pub fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        let written = self.producer.context().arrivals.lock().written()?;
        let has_offsets = self.has_offsets;
        let (commits, probe) = self.commits();
        commits.prepare(probe, written, has_offsets)
    }

    /// After `flush`, without transactions: makes sure that the records are there, and gives where.
    pub fn confirm(
        &mut self,
        flushes: &mut Flushes,
    ) -> Result<HashMap<Vec<u8>, (Partition, i64)>, Error> {
        let written = self.producer.context().arrivals.lock().written();
        let places = self.take_places();
        flushes.confirm(&self.routes.probe, written?)?;
        Ok(places)
    }

    /// After `flush`: where each record went, by its id.
    pub fn take_places(&mut self) -> HashMap<Vec<u8>, (Partition, i64)> {
        self.sent = 0;
        let places = std::mem::take(&mut *self.producer.context().arrivals.lock()).places;
        let ids = self.ids.iter_mut().flat_map(|ids| ids.drain(..));
        ids.zip(places)
            .filter(|(_, (_, offset))| *offset >= 0)
            .map(|((id, topic), (index, offset))| (id, (Partition { topic, index }, offset)))
            .collect()
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        if self.begun.is_some() {
            self.patiently("commit", |producer| producer.commit_transaction(STALL))?;
        }
        (self.begun, self.has_offsets) = (None, false);
        let (commits, probe) = self.commits();
        commits.confirm(probe)
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        // The client would wait for someone else to take its reports.
        self.deliver(0)?;
        self.take_places();
        self.producer.context().failure.lock().take();
        self.commits().0.aborted();
        self.has_offsets = false;
        if self.begun.take().is_some() {
            self.patiently("abort", |producer| producer.abort_transaction(STALL))?;
        }
        match self.producer.client().fatal_error() {
            Some((code, why)) => Err(self.give_up(classify("abort", code, &why))),
            None => Ok(()),
        }
    }
}
