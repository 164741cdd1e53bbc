use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use penstock_core::routing::{TopicRouter, TopicSettings, default_max_destinations};
use penstock_core::template::escape::{self, Escape};
use penstock_core::{
    Batch, Context, DEAD_LETTERS, Declaration, Error, Location, MessageId, Period, Rejection,
    Settings, Sink, Size, code,
};
use rusqlite::Transaction;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tables::{self, Retention, Topic};
use super::{check_name, expect_topic, unknown_topic, yes};
use crate::StateFolder;

/// Records are stored in rows of about this size: large enough to be cheap, and small enough for
/// retention and a seek to be precise.
const ROW_BYTES: usize = 256 << 10;

/// A row must stay well under SQLite's limit of 1 GB.
pub const LARGEST_RECORD: u64 = 256 << 20;

/// Tells this sink's tokens from those of another.
const TOKEN_PREFIX: &str = "topic/1/";

/// How often a busy sink applies `retention_age` to the topics that a commit does not write.
const SWEEP: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSettings {
    /// The topic to append to. It may be a template, such as `orders-{{ .region }}`.
    pub topic: String,
    /// The most topics that a template may have in use.
    #[serde(default = "default_max_destinations")]
    #[schemars(range(min = 1))]
    pub max_destinations: usize,
    /// Whether to create the topic if it is missing.
    #[serde(default = "yes")]
    pub create: bool,
    /// The most that a record's key, value and headers may hold together.
    #[serde(default = "SinkSettings::default_max_record_bytes")]
    #[schemars(extend("default" = "8MiB"))]
    pub max_record_bytes: Size,
    /// Deletes the oldest records once the topic is larger than this.
    pub retention_bytes: Option<Size>,
    /// Deletes records this long after they were written.
    pub retention_age: Option<Period>,
}

impl SinkSettings {
    fn default_max_record_bytes() -> Size {
        Size(8 << 20)
    }
}

impl TopicSettings for SinkSettings {
    const ESCAPE: Escape = escape::line;

    fn topic(&self) -> &str {
        &self.topic
    }

    fn max_destinations(&self) -> usize {
        self.max_destinations
    }

    fn check_name(name: &str, _: bool) -> Result<(), String> {
        check_name(name)
    }

    fn locations_of(&self, name: &str) -> Vec<Location> {
        vec![match name {
            Location::SOURCE_TOPIC => Location::new("topic", format!("topic:{name}")),
            _ => super::location(name),
        }]
    }
}

impl Settings for SinkSettings {
    fn locations(&self) -> Vec<Location> {
        self.topic_locations()
    }

    fn check(&self) -> Result<(), String> {
        if self.max_record_bytes.0 > LARGEST_RECORD {
            return Err("`max_record_bytes` can be at most 256MiB".into());
        }
        self.check_topic()
    }
}

/// Buffers a transaction, and appends it together with its token, which is all that `recover` needs.
pub struct TopicSink {
    settings: SinkSettings,
    state: StateFolder,
    writer: String,
    read: Vec<Location>,
    /// With a template. Otherwise all goes to `topic`.
    router: Option<TopicRouter<SinkSettings>>,
    topic: Arc<str>,
    exists: bool,
    rows: Rows,
    token: Vec<u8>,
    swept: Instant,
    /// The last commit: each topic after it, and each row with the number of its first record.
    committed: Vec<(Topic, Vec<(u64, Batch)>)>,
}

/// What is to be appended to each topic.
type Rows = BTreeMap<Arc<str>, Vec<Batch>>;

/// Neighbours in a batch that go to one topic.
type Run = (Arc<str>, Range<usize>);

impl TopicSink {
    pub fn new(settings: SinkSettings, state: StateFolder) -> Self {
        Self {
            topic: settings.template().prefix().into(),
            settings,
            state,
            writer: String::new(),
            read: Vec::new(),
            router: None,
            exists: false,
            rows: Rows::new(),
            token: Vec::new(),
            swept: Instant::now(),
            committed: Vec::new(),
        }
    }

    async fn last_token(&self) -> Result<Option<Vec<u8>>, Error> {
        let (store, writer) = (self.state.store().await?, self.writer.clone());
        store
            .read(move |db| tables::writer_token(db, &writer))
            .await
    }

    /// Why the topic takes no records, if it is missing.
    async fn missing(&self, topic: &Arc<str>) -> Result<Option<Error>, Error> {
        let (store, name) = (self.state.store().await?, topic.clone());
        Ok(match store.read(move |db| Topic::find(db, &name)).await? {
            Some(_) => None,
            None => Some(unknown_topic(store, topic).await),
        })
    }

    async fn route(&mut self, records: &Batch) -> Result<(Vec<Run>, Vec<Rejection>), Error> {
        let (mut runs, mut rejections) = (Vec::<Run>::new(), Vec::new());
        let Some(router) = &mut self.router else {
            if !self.exists {
                self.missing(&self.topic).await?.map_or(Ok(()), Err)?;
                self.exists = true;
            }
            return Ok((vec![(self.topic.clone(), 0..records.len())], rejections));
        };
        for (index, record) in records.iter().enumerate() {
            match (router.route(record)?, runs.last_mut()) {
                (Ok(topic), Some((last, run))) if topic == *last && run.end == index => {
                    run.end += 1
                }
                (Ok(topic), _) => runs.push((topic, index..index + 1)),
                (Err(error), _) => rejections.push(rejection(index, error)),
            }
        }
        if !self.settings.create {
            let mut missing = BTreeMap::new();
            for (topic, run) in &runs {
                if !missing.contains_key(topic) {
                    missing.insert(topic.clone(), self.missing(topic).await?);
                }
                if let Some(error) = &missing[topic] {
                    rejections.extend(run.clone().map(|index| rejection(index, error.clone())));
                }
            }
            runs.retain(|(topic, _)| missing[topic].is_none());
        }
        Ok((runs, rejections))
    }

    fn buffer(&mut self, records: &Batch, (topic, run): Run, rejections: &mut Vec<Rejection>) {
        let limit = self.settings.max_record_bytes.0 as usize;
        let (mut start, mut bytes) = (run.start, 0);
        let mut keep = |range: Range<usize>| {
            if !range.is_empty() {
                let rows = self.rows.entry(topic.clone()).or_default();
                match rows.last_mut() {
                    Some(row) if row.byte_size() < ROW_BYTES / 2 => row.extend(records, range),
                    _ => rows.push(records.slice(range)),
                }
            }
        };
        for index in run.clone() {
            let size = records.get(index).byte_size();
            if size > limit {
                let message = format!(
                    "the record has {size} bytes, and the topic's `max_record_bytes` is {limit}"
                );
                let error = Error::bad_record(code::RECORD_TOO_LARGE, message);
                rejections.push(rejection(index, error));
                keep(start..index);
                (start, bytes) = (index + 1, 0);
            } else if bytes + size > ROW_BYTES {
                keep(start..index);
                (start, bytes) = (index, size);
            } else {
                bytes += size;
            }
        }
        keep(start..run.end);
    }

    /// Appends the buffered records and applies retention, all in one transaction.
    async fn store(&mut self, mut rows: Rows, token: Option<Vec<u8>>) -> Result<(), Error> {
        let writer = self.writer.clone();
        let retention = Retention {
            bytes: self.settings.retention_bytes.map(|size| size.0),
            age_ms: (self.settings.retention_age).map(|age| age.0.as_millis() as i64),
        };
        if self.router.is_none() {
            rows.entry(self.topic.clone()).or_default();
        }
        // Under its template, so that an edit does not bring one set of topics under another's age.
        let list = (self.router.is_some() && retention.age_ms.is_some())
            .then(|| format!("{writer}/{}", self.settings.topic));
        let sweeps = rows.is_empty() || self.swept.elapsed() >= SWEEP;
        if sweeps {
            self.swept = Instant::now();
        }
        let stored = self.state.store().await?.write(move |db| {
            if let Some(token) = token {
                tables::set_writer_token(db, &writer, &token)?;
            }
            let listed = (list.as_ref()).map_or(Ok(BTreeSet::new()), |it| aging_topics(db, it))?;
            for name in listed.iter().filter(|_| sweeps) {
                rows.entry(name.as_str().into()).or_default();
            }
            let (now, mut aging) = (jiff::Timestamp::now().as_millisecond(), listed.clone());
            let mut stored = Vec::new();
            for (name, rows) in rows {
                let found = match rows.is_empty() {
                    true => Topic::find(db, &name)?,
                    // `write` has refused the records of one that may not be created.
                    false => Some(Topic::find_or_create(db, &name)?),
                };
                let Some(mut topic) = found else { continue };
                let mut numbered = Vec::new();
                for row in rows {
                    let first = topic.next;
                    topic.append(db, &row, now)?;
                    numbered.push((first, row));
                }
                let overtaken = topic.trim(db, retention, now)?;
                match topic.first < topic.next {
                    true => aging.insert(topic.name.clone()),
                    false => aging.remove(&topic.name),
                };
                stored.push((topic, numbered, overtaken));
            }
            if let Some(list) = list.filter(|_| aging != listed) {
                let names = Vec::from_iter(aging).join("\n");
                tables::set_writer_token(db, &list, names.as_bytes())?;
            }
            Ok(stored)
        });
        let stored = stored.await?;
        self.committed.clear();
        for (topic, rows, overtaken) in stored {
            for (subscription, lost) in overtaken {
                tracing::warn!(
                    pipeline = self.writer,
                    "retention has overtaken the subscription {subscription:?} of the topic {:?}, and deleted {lost} records that it has not acknowledged",
                    topic.name
                );
            }
            self.committed.push((topic, rows));
        }
        Ok(())
    }
}

/// The topics that a template has written and that still hold records. The template cannot tell
/// them, since another's topic may fit it too. They are kept like a token, a name on each line.
fn aging_topics(db: &Transaction, list: &str) -> rusqlite::Result<BTreeSet<String>> {
    let names = tables::writer_token(db, list)?.unwrap_or_default();
    Ok((String::from_utf8_lossy(&names).lines().map(str::to_owned)).collect())
}

fn rejection(index: usize, error: Error) -> Rejection {
    let index = index as u32;
    Rejection { index, error }
}

#[async_trait]
impl Sink for TopicSink {
    fn avoid(&mut self, read: &[Location]) {
        self.read = read.to_vec();
    }

    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.writer.clone_from(&context.pipeline);
        self.rows.clear();
        self.router = TopicRouter::new(&self.settings, &self.read, context.step == DEAD_LETTERS);
        if self.router.is_none() && !self.settings.create && context.check {
            expect_topic(&self.state, &self.topic).await?;
        }
        if self.router.is_none() && self.settings.create && !context.check {
            let (store, name) = (self.state.store().await?, self.topic.clone());
            let created = store.write(move |db| Topic::find_or_create(db, &name));
            created.await?;
            self.exists = true;
        }
        Ok(())
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let (runs, mut rejections) = self.route(records).await?;
        for run in runs {
            self.buffer(records, run, &mut rejections);
        }
        rejections.sort_by_key(|rejection| rejection.index);
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        // An idle sink gets only this call, and records age meanwhile.
        if self.rows.is_empty() && self.settings.retention_age.is_some() {
            self.store(Rows::new(), None).await?;
        }
        Ok(())
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        self.committed.iter().find_map(|(topic, rows)| {
            let (first, row) =
                rows.get(rows.partition_point(|(_, row)| row.get(row.len() - 1).id() < id))?;
            let number = first + row.find(id)? as u64;
            Some((topic.name.clone(), topic.id_of(number)))
        })
    }

    fn is_transactional(&self) -> bool {
        true
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        self.token = format!("{TOKEN_PREFIX}{:032x}", fastrand::u128(..)).into_bytes();
        Ok(self.token.clone())
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let rows = std::mem::take(&mut self.rows);
        self.committed.clear();
        self.store(rows, Some(self.token.clone())).await
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.rows.clear();
        Ok(())
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        if !token.starts_with(TOKEN_PREFIX.as_bytes()) {
            let message = "the last run wrote to another sink and did not end cleanly; run it once more with that sink, then change it";
            return Err(Error::fatal(code::INVALID_CONFIG, message));
        }
        let last = self.last_token().await?;
        Ok(last.as_deref() == Some(token))
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        let last = self.last_token().await?;
        if token.starts_with(TOKEN_PREFIX.as_bytes()) && last.is_some_and(|last| last != token) {
            let message = "the last commit to the topic is not the one that this pipeline saved";
            return Err(Error::fatal(code::HISTORY_LOST, message));
        }
        Ok(())
    }
}
