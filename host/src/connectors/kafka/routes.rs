//! Which topic a record goes to, and whether that topic will take it.
//!
//! A record that the broker refuses costs its whole transaction, and one for a missing topic waits
//! for a long time first. So the sink asks beforehand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};

use super::errors::{Watch, explain};
use super::probe::{PATIENCE, Probe, partitions_in};
use super::settings::{Connection, check_topic};
use crate::model::{Cause, Error, RecordRef, code};

pub(super) const TOPIC_HEADER: &str = "penstock.topic";

/// An answer that refuses a record is asked for again once it is this old.
const FRESH: Duration = Duration::from_millis(500);

/// A broker that creates topics on demand first says that there is none. This gives it time.
const CREATION: Duration = Duration::from_secs(1);

/// Names come from records, so there could be any number. Past this, all are asked for anew.
const MAX_KNOWN: usize = 10_000;

/// A record shares its limit with the header of its batch.
const BATCH_HEADER_BYTES: usize = 61;

pub(super) struct Routes {
    pub probe: Probe,
    admin: AdminClient<Watch>,
    /// The limit is on compressed size, which only the broker sees.
    compresses: bool,
    /// Looked up for each record. Most sinks have one topic, which is quicker compared than hashed.
    known: BTreeMap<String, Known>,
}

struct Known {
    /// Its `max.message.bytes`, if this user may see that.
    limit: Result<Option<usize>, Error>,
    asked: Instant,
}

/// The last such header wins, as in Kafka's clients.
pub(super) fn topic_of<'a>(record: RecordRef<'a>, default: &'a str) -> Result<&'a str, Error> {
    let routes = record.headers().filter(|(name, _)| *name == TOPIC_HEADER);
    let Some((_, value)) = routes.last() else {
        return Ok(default);
    };
    let topic = str::from_utf8(value.unwrap_or_default()).map_err(|_| "it is not text".to_owned());
    let topic = topic.and_then(|topic| check_topic(topic).map(|()| topic));
    topic.map_err(|why| {
        Error::bad_record(
            code::INVALID_RECORD,
            format!("the header `{TOPIC_HEADER}`: {why}"),
        )
    })
}

impl Routes {
    pub fn new(connection: &Connection, pipeline: &str, probe: Probe) -> Result<Self, Error> {
        let admin = connection
            .config(&[])
            .create_with_context(Watch::new(pipeline, &connection.brokers));
        let codec = connection
            .get("compression.type")
            .or(connection.get("compression.codec"));
        Ok(Self {
            probe,
            admin: admin.map_err(|error| explain("make a client", &error))?,
            compresses: codec.is_some_and(|codec| codec != "none"),
            known: BTreeMap::new(),
        })
    }

    /// Why `topic` would refuse a record of `size` bytes. `Err` if the cluster does not answer.
    pub fn refusal(&mut self, topic: &str, size: usize) -> Result<Option<Error>, Error> {
        let compresses = self.compresses;
        let refusal = |known: &Known| match known.limit {
            Ok(Some(limit)) if !compresses && size + BATCH_HEADER_BYTES > limit => {
                let message = format!(
                    "the record has {size} bytes, and the topic {topic:?} has a `max.message.bytes` of {limit}"
                );
                Some(too_large(message, size, limit))
            }
            Ok(_) => None,
            Err(ref error) => Some(error.clone()),
        };
        let is_new = match self
            .known
            .get(topic)
            .map(|known| (refusal(known), known.asked))
        {
            Some((None, _)) => return Ok(None),
            Some((refusal, asked)) if asked.elapsed() < FRESH => return Ok(refusal),
            known => known.is_none(),
        };
        let known = self.ask(topic, if is_new { CREATION } else { Duration::ZERO })?;
        let refusal = refusal(&known);
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(topic.to_owned(), known);
        Ok(refusal)
    }

    /// A topic that was there when it was asked for, and has been deleted since.
    pub fn deleted_topic(&self) -> Option<Error> {
        let used = self.known.iter().filter(|(_, known)| known.limit.is_ok());
        used.map_while(|(topic, _)| self.probe.partitions(topic).ok())
            .find_map(|found| {
                found
                    .err()
                    .filter(|error| error.code == code::UNKNOWN_TOPIC)
            })
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    fn ask(&self, topic: &str, wait: Duration) -> Result<Known, Error> {
        let deadline = Instant::now() + wait;
        let found = loop {
            // Unlike the probe, this client has the topic created where the broker allows that.
            let found = match self.admin.inner().fetch_metadata(Some(topic), CREATION) {
                Ok(metadata) => partitions_in(&metadata, topic),
                Err(_) => self.probe.partitions(topic)?,
            };
            match found {
                Err(error) if error.cause == Cause::Transient && Instant::now() < deadline => {
                    std::thread::sleep(wait / 10);
                }
                found => break found,
            }
        };
        Ok(Known {
            limit: found.map(|_| self.limit(topic)),
            asked: Instant::now(),
        })
    }

    pub fn limit(&self, topic: &str) -> Option<usize> {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let topics = [ResourceSpecifier::Topic(topic)];
        let described = futures::executor::block_on(self.admin.describe_configs(&topics, &options));
        let config = described.ok()?.pop()?.ok()?;
        config
            .get("max.message.bytes")?
            .value
            .as_ref()?
            .parse()
            .ok()
    }
}

pub(super) fn too_large(message: String, size: usize, limit: usize) -> Error {
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("size", size.to_string())
        .with_detail("limit", limit.to_string())
}
