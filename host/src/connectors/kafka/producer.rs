//! An open sink: one producer, and the transaction that it is in.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message, TopicPartitionList};

use super::errors::{Watch, classify, explain, from_code, is_of_missing_topic, unknown_topic};
use super::id::Partition;
use super::probe::{PATIENCE, Probe};
use super::routes::{Routes, TOPIC_HEADER, too_large, topic_of};
use super::settings::SinkSettings;
use crate::model::{Batch, Cause, Error, RecordRef, Rejection, code};

/// A broker's own default, so that whatever a default topic holds can be written to another.
const MAX_MESSAGE_BYTES: usize = 1_048_588;

/// The client's default `batch.size`.
const BATCH_BYTES: usize = 1_000_000;

/// A dead copy's transaction holds up readers and its successor for this long.
const TRANSACTION_TIMEOUT: (&str, &str) = ("transaction.timeout.ms", "15000");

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
    topic: String,
    max_message_bytes: usize,
    transactional: bool,
    begun: bool,
    /// The client has been given up on, and may still hold records.
    broken: Option<Error>,
    /// The number of records sent since `take_places`, which also numbers the next.
    sent: usize,
    last_topic: String,
    /// The id and topic of each of those records, if anyone will ask where they went.
    ids: Option<Vec<(Vec<u8>, String)>>,
}

struct Reports {
    watch: Watch,
    /// The partition and offset of each record that has arrived, by its number.
    places: Mutex<Vec<(i32, i64)>>,
    /// The most telling of the failures since the last flush.
    failure: Mutex<Option<Error>>,
}

impl Reports {
    fn fail(&self, error: Error) {
        // One failure brings down the whole transaction, and its victims may be reported first.
        let rank = |error: &Error| {
            (
                error.cause != Cause::Transient,
                error.code != code::UNAVAILABLE,
                !error.asks_for_resend(),
            )
        };
        let mut failure = self.failure.lock();
        if failure
            .as_ref()
            .is_none_or(|first| rank(&error) > rank(first))
        {
            *failure = Some(error);
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        match result {
            Ok(message) => {
                let mut places = self.places.lock();
                if places.len() <= number {
                    places.resize(number + 1, (0, -1));
                }
                places[number] = (message.partition(), message.offset());
            }
            Err((error, message)) => {
                let error = explain(&format!("write to the topic {:?}", message.topic()), error);
                // It may be back by now. If not, `write` will refuse its records alone.
                self.fail(match error.code == code::UNKNOWN_TOPIC {
                    true => error.asking_for_resend(),
                    false => error,
                });
            }
        }
    }
}

impl Writer {
    pub fn open(
        settings: &SinkSettings,
        pipeline: &str,
        transactional_id: &str,
        probe: Probe,
        topic_exists: bool,
        locates: bool,
    ) -> Result<Self, Error> {
        let connection = settings.connection();
        let routes = Routes::new(&connection, pipeline, probe)?;
        // The broker holds a whole batch against the limit, and the client never splits one.
        let limit = routes.limit(&settings.topic).unwrap_or(BATCH_BYTES);
        let batch_bytes = limit.clamp(1, BATCH_BYTES).to_string();
        let mut config = connection.config(&[
            ("partitioner", "murmur2_random"),
            ("enable.idempotence", "true"),
            ("message.max.bytes", &MAX_MESSAGE_BYTES.to_string()),
            ("batch.size", &batch_bytes),
            ("queue.buffering.max.kbytes", "65536"),
            ("topic.metadata.propagation.max.ms", "3000"),
            TRANSACTION_TIMEOUT,
        ]);
        if settings.transactional {
            config.set("transactional.id", transactional_id);
        }
        let reports = Reports {
            watch: Watch::new(pipeline, &connection.brokers),
            places: Mutex::default(),
            failure: Mutex::default(),
        };
        let producer = config.create_with_context(reports);
        let max_message_bytes = config
            .get("message.max.bytes")
            .and_then(|text| text.parse().ok());
        let mut writer = Self {
            producer: producer.map_err(|error| explain("make a client", &error))?,
            routes,
            topic: settings.topic.clone(),
            max_message_bytes: max_message_bytes.unwrap_or(MAX_MESSAGE_BYTES),
            transactional: settings.transactional,
            begun: false,
            broken: None,
            sent: 0,
            last_topic: String::new(),
            ids: locates.then(Vec::new),
        };
        if topic_exists {
            writer.connect();
        }
        if settings.transactional {
            writer.patiently("begin transactions", |producer| {
                producer.init_transactions(STALL)
            })?;
        }
        Ok(writer)
    }

    /// Unless the client is connected to a broker that the cluster has named, it waits half a
    /// second before it asks for a producer id. This only saves time, so a failure is left for later.
    /// It would create a missing topic.
    fn connect(&self) {
        for _ in 0..CONNECT_TRIES {
            match (self.producer.client()).fetch_metadata(Some(&self.topic), STALL) {
                Ok(answer) if answer.orig_broker_id() < 0 => {}
                _ => return,
            }
        }
    }

    pub fn probe(&self) -> &Probe {
        &self.routes.probe
    }

    pub fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// A failed delivery is left for `flush` to report, since it may be of an earlier write.
    pub fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let (default, mut rejections) = (self.topic.clone(), Vec::new());
        if self.is_broken() || self.producer.context().failure.lock().is_some() {
            return Ok(rejections);
        }
        for (index, record) in (0..).zip(records.iter()) {
            let refusal = match topic_of(record, &default) {
                Ok(topic) => match self.send(record, topic) {
                    Err(_) if self.is_broken() => break,
                    sent => sent?,
                },
                Err(error) => Some(error),
            };
            rejections.extend(refusal.map(|error| Rejection { index, error }));
        }
        self.take_reports();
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
    fn send(&mut self, record: RecordRef, topic: &str) -> Result<Option<Error>, Error> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let (mut size, mut headers) = (length(record.key()) + length(record.value()), None);
        for (key, value) in record.headers().filter(|(name, _)| *name != TOPIC_HEADER) {
            size += key.len() + length(value);
            headers = Some(
                headers
                    .unwrap_or_else(OwnedHeaders::new)
                    .insert(Header { key, value }),
            );
        }
        if let Some(refusal) = self.routes.refusal(topic, size)? {
            return Ok(Some(refusal));
        }
        self.begin()?;
        let mut unsent = BaseRecord {
            topic,
            partition: None,
            payload: record.value(),
            key: record.key(),
            // Kafka has no earlier times, and stamps a record that has none.
            timestamp: record.timestamp().filter(|&time| time > 0),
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
        topic.clone_into(&mut self.last_topic);
        if let Some(ids) = &mut self.ids {
            ids.push((record.id().to_vec(), topic.to_owned()));
        }
        Ok(None)
    }

    fn begin(&mut self) -> Result<(), Error> {
        if self.transactional && !self.begun {
            self.patiently("begin a transaction", Producer::begin_transaction)?;
            self.begun = true;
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
        self.broken.clone().map_or(Ok(()), Err)?;
        let (mut held, mut since) = (i32::MAX, Instant::now());
        loop {
            let now = self.take_reports();
            if now <= left {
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
        match refusal.or_else(|| self.routes.probe.partitions(&self.topic).err()) {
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
        self.patiently("commit offsets", |producer| {
            producer.send_offsets_to_transaction(offsets, proof, PATIENCE)
        })
    }

    /// After `flush`: where the last record went.
    pub fn last_place(&self) -> Option<(Partition, i64)> {
        let (index, offset) = *self.producer.context().places.lock().last()?;
        Some((Partition::new(&self.last_topic, index), offset))
    }

    /// After `flush`: where each record went, by its id.
    pub fn take_places(&mut self) -> HashMap<Vec<u8>, (Partition, i64)> {
        self.sent = 0;
        let mut places = self.producer.context().places.lock();
        let ids = self.ids.iter_mut().flat_map(|ids| ids.drain(..));
        ids.zip(places.drain(..))
            .filter(|(_, (_, offset))| *offset >= 0)
            .map(|((id, topic), (index, offset))| (id, (Partition { topic, index }, offset)))
            .collect()
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.begun) {
            self.patiently("commit", |producer| producer.commit_transaction(STALL))?;
        }
        Ok(())
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        // The client would wait for someone else to take its reports.
        self.deliver(0)?;
        self.take_places();
        self.producer.context().failure.lock().take();
        if std::mem::take(&mut self.begun) {
            self.patiently("abort", |producer| producer.abort_transaction(STALL))?;
        }
        match self.producer.client().fatal_error() {
            Some((code, why)) => Err(self.give_up(classify("abort", code, &why))),
            None => Ok(()),
        }
    }
}
