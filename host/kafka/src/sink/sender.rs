//! Hands records to one producer, and keeps count of those since its last commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::{Batch, Cause, Context, Error, Purpose, RecordRef, Rejection};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _};

use super::backpressure::{Throttle, weight};
use super::producer::{Producer, STALL};
use super::routing::Destinations;
use super::spread::{self, Spread};
use super::topics::{BATCH_HEADER_BYTES, Offer, Topics, too_large};
use crate::cluster::{PATIENCE, produce};
use crate::errors::{is_of_missing_topic, resend, unknown_topic};
use crate::format::id::Partition;
use crate::settings::SinkSettings;

/// A client never lets go of a topic, and would create it again if it were deleted. So a client
/// that has one out of use for this long, in milliseconds, is replaced.
const IDLE_TOPIC_MS: i64 = 60 * 60 * 1000;

/// The most that a record, and each of its headers, adds to a batch besides its content.
const FRAMING_BYTES: usize = 36;

/// The client locks the topic while it takes a run of records, and stamps them with one time.
const RUN_RECORDS: usize = 1024;

/// Where records went, by the ids that they were written with.
pub type Places = HashMap<Vec<u8>, (Partition, i64)>;

/// With a template: when either producer last sent to each topic.
pub type Used = Arc<Mutex<HashMap<String, i64>>>;

pub struct Sender {
    pub producer: Producer,
    pub destinations: Arc<Destinations>,
    pub topics: Topics,
    /// Where records with no key go, if they are not free to go anywhere.
    pub pinned: Vec<Partition>,
    /// When its open transaction began.
    pub begun: Option<Instant>,
    is_transactional: bool,
    used: Used,
    /// The bytes that may share a batch, for topics that take less than the client's batches hold.
    batched: usize,
    throttle: Throttle,
    spread: Spread,
    /// The number of records sent since `take_places`, which also numbers the next.
    sent: usize,
    /// The id and topic of each of those records, if anyone will ask where they went.
    ids: Option<Vec<(Vec<u8>, String)>>,
}

impl Sender {
    pub fn new(
        producer: Producer,
        destinations: Arc<Destinations>,
        used: Used,
        settings: &SinkSettings,
        context: &Context,
    ) -> Self {
        Self {
            producer,
            destinations,
            topics: Topics::new(settings),
            pinned: Vec::new(),
            begun: None,
            is_transactional: settings.transactional,
            used,
            batched: 0,
            throttle: Throttle::new(),
            spread: Spread::default(),
            sent: 0,
            ids: (context.purpose != Purpose::Pipeline).then(Vec::new),
        }
    }

    pub fn is_between_commits(&self) -> bool {
        self.sent == 0 && self.begun.is_none()
    }

    pub fn has_idle_topic(&self) -> bool {
        let now = jiff::Timestamp::now().as_millisecond();
        self.used
            .lock()
            .values()
            .any(|used| now - used > IDLE_TOPIC_MS)
    }

    /// A failed delivery is left for `flush` to report, since it may be of an earlier write.
    pub fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let mut rejections = Vec::new();
        self.send_all(records, &mut 0, |rejection| {
            rejections.push(rejection);
            true
        })?;
        // This fails only by giving the client up, which `flush` reports.
        let _ = self.producer.wait(|reports, held| {
            self.throttle.has_room(reports.arrivals.lock().answered) || held == 0
        });
        Ok(rejections)
    }

    /// Says how many of the first records it took. Whatever kept it from the next is for `write` to
    /// wait for or report.
    pub fn write_first(&mut self, records: &Batch) -> usize {
        let (held, mut taken) = (self.producer.take_reports(), 0);
        let answered = self.producer.reports().arrivals.lock().answered;
        if self.throttle.has_room(answered) || held == 0 {
            let _ = self.send_all(records, &mut taken, |_| false);
        }
        taken
    }

    /// Sends from `next` on, for as long as the client works and `goes_past` each rejection.
    fn send_all(
        &mut self,
        records: &Batch,
        next: &mut usize,
        mut goes_past: impl FnMut(Rejection) -> bool,
    ) -> Result<(), Error> {
        if self.producer.broken.is_some() || self.producer.reports().failure.lock().is_some() {
            return Ok(());
        }
        let (destinations, now) = (
            self.destinations.clone(),
            jiff::Timestamp::now().as_millisecond(),
        );
        // With no header and no template there is nothing to work out.
        let own = (destinations.plain()).filter(|_| records.body().headers.ends.is_empty());
        let routed = records.iter().take(own.map_or(records.len(), |_| 0));
        let routes = routed.map(|record| destinations.of(record));
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        if destinations.plain().is_none() {
            let topics = routes.iter().flatten().map(|topic| &**topic);
            self.topics.introduce(&self.producer.cluster, topics)?;
        }
        while *next < records.len() {
            match self.send_run(records, *next, now) {
                Err(_) if self.producer.broken.is_some() => break,
                Ok(0) => {}
                taken => {
                    *next += taken?;
                    continue;
                }
            }
            let refusal = match own.map_or_else(|| routes[*next].as_deref(), Ok) {
                Ok(topic) => match self.send(records.get(*next), topic, now) {
                    Err(_) if self.producer.broken.is_some() => break,
                    sent => sent?,
                },
                Err(error) => Some(error.clone()),
            };
            let index = *next as u32;
            if refusal.is_some_and(|error| !goes_past(Rejection { index, error })) {
                break;
            }
            *next += 1;
        }
        Ok(())
    }

    /// Hands over the records from `first` on that have only a key and a value, and that the sink's
    /// own topic surely takes. Says how many. Whatever ended the run is for `send` to deal with.
    fn send_run(&mut self, records: &Batch, first: usize, now: i64) -> Result<usize, Error> {
        let is_bare = |it: &RecordRef| it.timestamp().is_none() && it.headers().next().is_none();
        if !is_bare(&records.get(first)) {
            return Ok(0);
        }
        let destinations = self.destinations.clone();
        let Some(topic) = destinations
            .plain()
            .filter(|topic| self.pinned(topic).is_none())
        else {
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
            let mut all = self.used.lock();
            match all.get_mut(topic) {
                Some(used) => *used = now,
                None => drop(all.insert(topic.to_owned(), now)),
            }
        }
        self.begin()?;
        let mut unsent = BaseRecord {
            topic,
            partition: self.pinned(topic).filter(|_| record.key().is_none()),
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

    /// The partition for the next record with no key, if that is not free to go anywhere.
    fn pinned(&self, topic: &str) -> Option<i32> {
        let mut pinned = self.pinned.iter().filter(|one| one.topic == topic);
        let place = self.sent.checked_rem(pinned.clone().count())?;
        pinned.nth(place).map(|one| one.index)
    }

    pub fn begin(&mut self) -> Result<(), Error> {
        if self.is_transactional && self.begun.is_none() {
            (self.producer).patiently("begin a transaction", |it| it.begin_transaction())?;
            self.begun = Some(Instant::now());
        }
        Ok(())
    }

    /// Waits until all that was sent has arrived.
    pub fn flush(&mut self) -> Result<(), Error> {
        let producer = &mut self.producer;
        producer.deliver(0)?;
        if self.sent == 0 && producer.client.context().is_suspicious() {
            producer.require_cluster()?;
        }
        let Some(failure) = producer.reports().failure.lock().take() else {
            return Ok(());
        };
        let failure = (producer.require_no_fatal_error("write").err()).unwrap_or(failure);
        // A deleted topic makes the records for all others time out. Sent again, only its own fail.
        let is_transient = failure.cause == Cause::Transient;
        let deleted = is_transient.then(|| self.topics.deleted(&producer.cluster.lock()));
        self.topics.forget();
        self.spread = Spread::default();
        self.take_places();
        let failure = self.destinations.blame(failure);
        Err(deleted.flatten().map_or(failure, Error::asking_for_resend))
    }

    pub fn take_places(&mut self) -> Places {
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
        self.begun = None;
        Ok(())
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        // The client would wait for someone else to take its reports.
        self.producer.deliver(0)?;
        self.take_places();
        self.producer.reports().failure.lock().take();
        if self.begun.take().is_some() {
            (self.producer).patiently("abort", |it| it.abort_transaction(STALL))?;
        }
        self.producer.require_no_fatal_error("abort")
    }
}
