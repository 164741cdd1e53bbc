//! Whether a topic will take a record and keep it.
//!
//! A record that the broker refuses costs its whole transaction, and one for a missing topic waits
//! for a long time first. So the sink asks beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::{Cause, Error, code};

use crate::cluster::{Cluster, TopicConfig, partitions_in};
use crate::settings::{OldTimestamps, SinkSettings};

/// An answer that refuses a record is asked for again once it is this old.
const FRESH: Duration = Duration::from_millis(500);

/// A broker that creates topics on demand first says that there is none. This gives it time.
const CREATION: Duration = Duration::from_secs(1);

/// Names come from records, so there could be any number. Past this, all are asked for anew.
const MAX_KNOWN: usize = 10_000;

/// A record shares its limit with the header of its batch.
pub const BATCH_HEADER_BYTES: usize = 61;

/// A broker's default of seven days, for a topic whose settings this login may not see.
const STOCK_RETENTION_MS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Clone)]
pub struct Topics {
    /// The limit is on compressed size, which only the broker sees.
    compresses: bool,
    old_timestamps: OldTimestamps,
    /// Looked up for each record. Most sinks have one topic, which is quicker compared than hashed.
    known: BTreeMap<String, Known>,
}

#[derive(Clone)]
struct Known {
    /// `None` if this login may not see it.
    config: Result<Option<TopicConfig>, Error>,
    asked: Instant,
}

/// What a topic goes by, when it is offered a record.
#[derive(Clone, Copy)]
pub struct Offer {
    pub size: usize,
    pub timestamp: Option<i64>,
    pub now: i64,
}

impl Topics {
    pub fn new(settings: &SinkSettings) -> Self {
        let connection = settings.connection();
        let codec = connection
            .get("compression.type")
            .or(connection.get("compression.codec"));
        Self {
            compresses: codec.is_some_and(|codec| codec != "none"),
            old_timestamps: settings.old_timestamps,
            known: BTreeMap::new(),
        }
    }

    /// The timestamp to write, or why `topic` is no place for the record. The outer error is that
    /// the cluster does not answer.
    pub fn admit(
        &mut self,
        cluster: &Mutex<Cluster>,
        topic: &str,
        offer: Offer,
    ) -> Result<Result<Option<i64>, Error>, Error> {
        let known = self.known.get(topic);
        let wait = match known.map(|known| (self.judge(topic, known, offer), known.asked)) {
            Some((outcome, asked)) if outcome.is_ok() || asked.elapsed() < FRESH => {
                return Ok(outcome);
            }
            Some(_) => Duration::ZERO,
            None => CREATION,
        };
        let known = Known::ask(&cluster.lock(), topic, wait)?;
        let outcome = self.judge(topic, &known, offer);
        self.remember(topic, known);
        Ok(outcome)
    }

    /// Asks for a write's new topics together, so that the broker creates them all at once, and
    /// the missing ones share one wait.
    pub fn introduce<'a>(
        &mut self,
        cluster: &Mutex<Cluster>,
        topics: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let (new, mut wait) = (self.unknown(topics), CREATION);
        for topic in &new {
            let cluster = cluster.lock();
            if (cluster
                .admin()?
                .inner()
                .fetch_metadata(Some(topic), CREATION))
            .is_err()
            {
                break;
            }
        }
        for topic in new {
            let known = Known::ask(&cluster.lock(), topic, wait)?;
            wait = known.config.as_ref().map_or(Duration::ZERO, |_| CREATION);
            self.remember(topic, known);
        }
        Ok(())
    }

    /// Learns which of these are compacted, and creates none.
    pub fn look_up<'a>(
        &mut self,
        cluster: &Cluster,
        topics: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        for topic in self.unknown(topics) {
            if cluster.partitions(topic)?.is_ok() {
                let (config, asked) = (Ok(cluster.config(topic)?), Instant::now());
                self.remember(topic, Known { config, asked });
            }
        }
        Ok(())
    }

    fn unknown<'a>(&self, topics: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        topics.filter(|it| !self.known.contains_key(*it)).collect()
    }

    fn remember(&mut self, topic: &str, known: Known) {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(topic.to_owned(), known);
    }

    /// Its `max.message.bytes`.
    pub fn limit(&self, topic: &str) -> Option<usize> {
        Some((*self.known.get(topic)?.config.as_ref().ok()?)?.max_message_bytes)
    }

    fn judge(&self, topic: &str, known: &Known, offer: Offer) -> Result<Option<i64>, Error> {
        let (config, size) = (known.config.clone()?, offer.size);
        if let Some(limit) = config.map(|config| config.max_message_bytes)
            && !self.compresses
            && size + BATCH_HEADER_BYTES > limit
        {
            let message = format!(
                "the record has {size} bytes, and the topic {topic:?} has a `max.message.bytes` of {limit}"
            );
            return Err(too_large(message, size, limit));
        }
        let Some(time) = offer.timestamp else {
            return Ok(None);
        };
        let retention = config.map_or(Some(STOCK_RETENTION_MS), |config| config.retention_ms);
        let passed = retention.filter(|&retention| offer.now.saturating_sub(time) >= retention);
        let why = match (self.old_timestamps, passed) {
            (OldTimestamps::Keep, _) | (_, None) if time > 0 => return Ok(Some(time)),
            (OldTimestamps::Now, _) => return Ok(None),
            (_, Some(retention)) if time > 0 => format!(
                "the topic {topic:?} would delete it at once, {} `retention.ms` of {retention}. Raise \
                 that, or set the sink's `old_timestamps` to \"now\" or \"keep\"",
                match config {
                    Some(_) => "with its",
                    None => "unless its settings, which this login may not see, differ from the default",
                }
            ),
            _ => "Kafka takes only times after 1970 began. Set the sink's `old_timestamps` to \"now\"".into(),
        };
        let time = jiff::Timestamp::from_millisecond(time)
            .map_or_else(|_| time.to_string(), |time| time.to_string());
        let message = format!("the record's timestamp is {time}, and {why}");
        Err(Error::bad_record(code::INVALID_RECORD, message))
    }

    /// A record's key among all topics, unless it is known to replace nothing.
    pub fn key(&self, topic: &str, key: &[u8]) -> Option<Vec<u8>> {
        match self.known.get(topic).map(|known| &known.config) {
            Some(Ok(Some(config))) if !config.compacts => None,
            _ => Some([topic.as_bytes(), b"/", key].concat()),
        }
    }

    /// A topic that was there when it was asked for, and has been deleted since.
    pub fn deleted(&self, cluster: &Cluster) -> Option<Error> {
        let used = self.known.iter().filter(|(_, known)| known.config.is_ok());
        used.map_while(|(topic, _)| cluster.partitions(topic).ok())
            .filter_map(Result::err)
            .find(|error| error.code == code::UNKNOWN_TOPIC)
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }
}

impl Known {
    fn ask(cluster: &Cluster, topic: &str, wait: Duration) -> Result<Self, Error> {
        let deadline = Instant::now() + wait;
        let config = loop {
            // Unlike the other, this client has the topic created where the broker allows that.
            let client = cluster.admin()?.inner();
            let found = match client.fetch_metadata(Some(topic), CREATION) {
                Ok(metadata) => partitions_in(&metadata, topic),
                Err(_) => cluster.partitions(topic)?,
            };
            match found {
                Err(error) if error.cause == Cause::Transient && Instant::now() < deadline => {
                    std::thread::sleep(wait / 10);
                }
                Err(error) => break Err(error),
                Ok(_) => break Ok(cluster.config(topic)?),
            }
        };
        Ok(Self {
            config,
            asked: Instant::now(),
        })
    }
}

pub fn too_large(message: String, size: usize, limit: usize) -> Error {
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("size", size.to_string())
        .with_detail("limit", limit.to_string())
}
