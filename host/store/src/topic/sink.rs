use async_trait::async_trait;
use penstock_core::{
    Batch, Context, Declaration, Error, Location, MessageId, Period, Rejection, Settings, Sink,
    Size, code,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::tables::{self, Retention, Topic};
use super::{check_name, unknown_topic, yes};
use crate::StateFolder;

/// Records are stored in rows of about this size: large enough to be cheap, and small enough for
/// retention and a seek to be precise.
const ROW_BYTES: usize = 256 << 10;

/// A row must stay well under SQLite's limit of 1 GB.
pub const LARGEST_RECORD: u64 = 256 << 20;

/// Tells this sink's tokens from those of another.
const TOKEN_PREFIX: &str = "topic/1/";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSettings {
    /// The topic to append to.
    pub topic: String,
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

impl Settings for SinkSettings {
    fn locations(&self) -> Vec<Location> {
        vec![super::location(&self.topic)]
    }

    fn check(&self) -> Result<(), String> {
        if self.max_record_bytes.0 > LARGEST_RECORD {
            return Err("`max_record_bytes` can be at most 256MiB".into());
        }
        check_name(&self.topic)
    }
}

/// Buffers a transaction, and appends it together with its token, which is all that `recover` needs.
pub struct TopicSink {
    settings: SinkSettings,
    state: StateFolder,
    writer: String,
    exists: bool,
    rows: Vec<Batch>,
    token: Vec<u8>,
    /// The last commit: the topic after it, and each row with the number of its first record.
    committed: Option<(Topic, Vec<(u64, Batch)>)>,
}

impl TopicSink {
    pub fn new(settings: SinkSettings, state: StateFolder) -> Self {
        Self {
            settings,
            state,
            writer: String::new(),
            exists: false,
            rows: Vec::new(),
            token: Vec::new(),
            committed: None,
        }
    }

    async fn last_token(&self) -> Result<Option<Vec<u8>>, Error> {
        let (store, writer) = (self.state.store().await?, self.writer.clone());
        store
            .read(move |db| tables::writer_token(db, &writer))
            .await
    }

    /// Appends the buffered records and applies retention, all in one transaction.
    async fn store(&mut self, rows: Vec<Batch>, token: Option<Vec<u8>>) -> Result<(), Error> {
        let (name, writer) = (self.settings.topic.clone(), self.writer.clone());
        let retention = Retention {
            bytes: self.settings.retention_bytes.map(|size| size.0),
            age_ms: (self.settings.retention_age).map(|age| age.0.as_millis() as i64),
        };
        let stored = self.state.store().await?.write(move |db| {
            if let Some(token) = token {
                tables::set_writer_token(db, &writer, &token)?;
            }
            let Some(mut topic) = Topic::find(db, &name)? else {
                // Only a sink that still waits for its topic gets here, and it holds no records.
                return match rows.is_empty() {
                    true => Ok(None),
                    false => Err(rusqlite::Error::QueryReturnedNoRows),
                };
            };
            let (now, mut numbered) = (jiff::Timestamp::now().as_millisecond(), Vec::new());
            for row in rows {
                let first = topic.next;
                topic.append(db, &row, now)?;
                numbered.push((first, row));
            }
            let overtaken = topic.trim(db, retention, now)?;
            Ok(Some((topic, numbered, overtaken)))
        });
        if let Some((topic, rows, overtaken)) = stored.await? {
            for (subscription, lost) in overtaken {
                tracing::warn!(
                    pipeline = self.writer,
                    "retention has overtaken the subscription {subscription:?} of the topic {:?}, and deleted {lost} records that it has not acknowledged",
                    topic.name
                );
            }
            self.committed = Some((topic, rows));
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for TopicSink {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.writer.clone_from(&context.pipeline);
        self.rows.clear();
        if self.settings.create && !context.check {
            let (store, name) = (self.state.store().await?, self.settings.topic.clone());
            let created = store.write(move |db| Topic::find_or_create(db, &name));
            created.await?;
            self.exists = true;
        }
        Ok(())
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        if !self.exists {
            let (store, name) = (self.state.store().await?, self.settings.topic.clone());
            let found = store.read(move |db| Topic::find(db, &name)).await?;
            if found.is_none() {
                return Err(unknown_topic(store, &self.settings.topic).await);
            }
            self.exists = true;
        }
        let limit = self.settings.max_record_bytes.0 as usize;
        let (mut rejections, mut start, mut bytes) = (Vec::new(), 0, 0);
        let mut keep = |range: std::ops::Range<usize>| match self.rows.last_mut() {
            _ if range.is_empty() => {}
            Some(row) if row.byte_size() < ROW_BYTES / 2 => row.extend(records, range),
            _ => self.rows.push(records.slice(range)),
        };
        for (index, record) in records.iter().enumerate() {
            let size = record.byte_size();
            if size > limit {
                let message = format!(
                    "the record has {size} bytes, and the topic's `max_record_bytes` is {limit}"
                );
                rejections.push(Rejection {
                    index: index as u32,
                    error: Error::bad_record(code::RECORD_TOO_LARGE, message),
                });
                keep(start..index);
                (start, bytes) = (index + 1, 0);
            } else if bytes + size > ROW_BYTES {
                keep(start..index);
                (start, bytes) = (index, size);
            } else {
                bytes += size;
            }
        }
        keep(start..records.len());
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        // An idle sink gets only this call, and records age meanwhile.
        if self.rows.is_empty() && self.settings.retention_age.is_some() {
            self.store(Vec::new(), None).await?;
        }
        Ok(())
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        let (topic, rows) = self.committed.as_ref()?;
        let (first, row) =
            rows.get(rows.partition_point(|(_, row)| row.get(row.len() - 1).id() < id))?;
        let number = first + row.find(id)? as u64;
        Some((topic.name.clone(), topic.id_of(number)))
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
        self.committed = None;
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
