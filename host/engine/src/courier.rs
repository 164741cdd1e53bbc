//! Takes dead letters to the sink that `[dead_letters]` names.

use std::collections::HashSet;

use penstock_core::{
    Batch, Cause, Context, DEAD_LETTERS, Error, Incident, Plugin, Purpose, Record, Rejection, Sink,
    Stage,
};
use penstock_store::{Checkpoint, Journal};

use super::driver::Driver;
use super::outlet::{Outlet, Trouble};
use super::parcel::BATCH_BYTES;
use super::{Step, context};

/// Bounds the error's message and a stub's key, so that a stub fits wherever anything does.
const SHORT_BYTES: usize = 1024;

/// Where dead letters go, besides or instead of the state folder.
#[derive(Debug)]
pub struct DeadLetters {
    pub sink: Plugin<dyn Sink>,
    pub keep_local: bool,
}

/// A letter's source record, step and part, which tell it from all others of a run.
pub(super) type Key = (u64, String, u32);

pub(super) struct Courier {
    /// It has a journal of its own, since it recovers apart from the pipeline's sink.
    pub outlet: Outlet,
    pub post: Post,
}

/// What has become of the open transaction's letters.
pub(super) struct Post {
    keep_local: bool,
    pipeline: Context,
    source: Driver,
    /// Committed at the courier's own sink, so a resend of the transaction leaves them out.
    delivered: HashSet<Key>,
    /// The sink refused their records. It gets a stub, and the state folder the whole letter.
    refused: HashSet<Key>,
}

impl Courier {
    pub async fn new(
        DeadLetters { sink, keep_local }: DeadLetters,
        journal: &Journal,
        source: Driver,
    ) -> Result<Self, Error> {
        // No file's stem has a slash, so this is the name of no pipeline file.
        let name = format!("{}/{DEAD_LETTERS}", journal.name());
        let own = Journal::open(journal.store(), &name).await?;
        let own = own.with_instance(journal.instance()).await?;
        Ok(Self {
            outlet: Outlet::new(sink, own, DEAD_LETTERS, Purpose::Pipeline),
            post: Post {
                keep_local,
                pipeline: context(journal, DEAD_LETTERS, Purpose::Pipeline),
                source,
                delivered: HashSet::new(),
                refused: HashSet::new(),
            },
        })
    }

    pub fn step(&self) -> Step {
        self.outlet.step()
    }

    pub async fn open(&mut self) -> Result<(), Trouble> {
        match self.outlet.is_open() {
            true => Ok(()),
            false => self.outlet.open().await,
        }
    }

    /// Commits letters at the courier's own sink. False if they have to be sent again.
    pub async fn deliver(&mut self, letters: &[(Key, &Incident)]) -> Result<bool, Trouble> {
        let mut letters = letters.to_vec();
        letters.retain(|(key, _)| !self.post.delivered.contains(key));
        if letters.is_empty() {
            return Ok(true);
        }
        self.open().await?;
        let prepared = match self.post.write(&mut self.outlet, &letters, None).await {
            Ok(true) => self.outlet.prepare().await.map(Some),
            other => other.map(|_| None),
        };
        let Ok(Some(token)) = prepared else {
            self.outlet.abort().await;
            return prepared.map(|_| false).map_err(Trouble::Sink);
        };
        let checkpoint = Checkpoint {
            token,
            ..Checkpoint::default()
        };
        self.outlet.commit(checkpoint, Vec::new()).await?;
        let keys = letters.into_iter().map(|(key, _)| key);
        self.post.delivered.extend(keys);
        Ok(true)
    }

    /// If this fails, the next letter opens the sink again and meets whatever is still wrong.
    pub async fn keep_alive(&mut self) {
        if self.outlet.is_open() && self.outlet.flush().await.is_err() {
            self.outlet.abandon().await;
        }
    }
}

impl Post {
    pub fn stays_local(&self, key: &Key) -> bool {
        self.keep_local || self.refused.contains(key)
    }

    pub fn committed(&mut self) {
        self.delivered.clear();
        self.refused.clear();
    }

    /// Writes and flushes. False if the sink's transaction is to be aborted and sent again.
    pub async fn write(
        &mut self,
        outlet: &mut Outlet,
        letters: &[(Key, &Incident)],
        route: Option<&(String, Vec<u8>)>,
    ) -> Result<bool, Error> {
        let Err(error) = self.try_write(outlet, letters, route).await else {
            return Ok(true);
        };
        // The sink has not said which record is at fault. Size is by far the commonest reason.
        let largest = letters
            .iter()
            .filter(|(key, _)| error.may_be_one_record() && !self.refused.contains(key))
            .max_by_key(|(_, letter)| letter.message.as_ref().map(|m| m.record.byte_size()));
        match largest {
            Some((key, letter)) => Ok(!self.refuse(key, letter, &error)),
            None => Err(error),
        }
    }

    async fn try_write(
        &mut self,
        outlet: &mut Outlet,
        letters: &[(Key, &Incident)],
        route: Option<&(String, Vec<u8>)>,
    ) -> Result<(), Error> {
        let mut due: Vec<_> = letters.iter().collect();
        let (mut next, mut most) = (0, usize::MAX);
        while let Some((_, first)) = due.get(next) {
            let topic = first.message.as_ref().map_or("", |message| &message.topic);
            let (start, mut batch) = (next, Batch::new(topic));
            while let Some((key, letter)) = due.get(next)
                && let Some(message) = letter.message.as_ref().filter(|m| m.topic == topic)
                && batch.byte_size() < BATCH_BYTES
                && batch.len() < most
            {
                batch.push(&message.id, &self.record(key, letter, route));
                next += 1;
            }
            let rejections = match outlet.write(&batch).await {
                // Without transactions, what the sink took before is unharmed.
                Err(error) if error.cause == Cause::BadRecord && !outlet.is_transactional() => {
                    if batch.len() > 1 {
                        (next, most) = (start, batch.len() / 2);
                        continue;
                    }
                    vec![Rejection { index: 0, error }]
                }
                written => written?,
            };
            for rejection in rejections {
                let entry @ (key, letter) = due[start + rejection.index as usize];
                let error = rejection.error;
                if !(error.may_be_one_record() && self.refuse(key, letter, &error)) {
                    return Err(error);
                }
                due.push(entry);
            }
        }
        outlet.flush().await
    }

    /// False if it was a stub already.
    fn refuse(&mut self, key: &Key, letter: &Incident, error: &Error) -> bool {
        let first = self.refused.insert(key.clone());
        if first {
            tracing::warn!(
                pipeline = self.pipeline.pipeline,
                code = error.code,
                "the dead letter for {} is sent without its record, which stays in the state folder: {}",
                letter.place().unwrap_or_default(),
                error.message
            );
        }
        first
    }

    /// The failed record, with the error's context in headers.
    fn record(&self, key: &Key, letter: &Incident, route: Option<&(String, Vec<u8>)>) -> Record {
        let message = letter.message.as_ref().expect("a letter has a record");
        let is_stub = self.refused.contains(key);
        let mut record = match is_stub {
            true => Record {
                key: (message.record.key.clone()).filter(|key| key.len() <= SHORT_BYTES),
                ..Record::new("")
            },
            false => message.record.clone(),
        };
        // By its own time, a destination's retention could delete the letter at once.
        record.timestamp = Some(letter.failed_at.as_millisecond());
        // Left as it is, this would send the letter to where the record could not go.
        for (name, _) in &mut record.headers {
            if name == "penstock.topic" {
                *name = "penstock.errors.routed.to".into();
            }
        }
        let mut add = |name: &str, value: &str| {
            let value = Some(value.as_bytes().to_vec());
            record.headers.push((name.to_owned(), value));
        };
        match coordinates(message).filter(|_| self.source.facts().abilities.offsets) {
            Some((topic, partition, offset)) => {
                add("__connect.errors.topic", topic);
                add("__connect.errors.partition", partition);
                add("__connect.errors.offset", &offset.to_string());
            }
            None => add("__connect.errors.topic", &message.topic),
        }
        let stage = match letter.stage {
            Stage::Read => "TASK_POLL",
            Stage::Transform => "TRANSFORMATION",
            Stage::Write => "TASK_PUT",
        };
        let Error { code, cause, .. } = &letter.error;
        let text = &letter.error.message;
        let text = &text[..text.floor_char_boundary(SHORT_BYTES)];
        add("__connect.errors.connector.name", &self.pipeline.pipeline);
        add("__connect.errors.stage", stage);
        add("__connect.errors.class.name", &letter.plugin);
        add("__connect.errors.exception.class.name", code);
        add("__connect.errors.exception.message", text);
        add("penstock.errors.cause", cause.name());
        add("penstock.errors.step", &letter.step);
        add("penstock.errors.id", &message.id.to_string());
        add("penstock.errors.position", &letter.position);
        add("penstock.errors.attempts", &letter.attempts.to_string());
        add("penstock.errors.failed.at", &letter.failed_at.to_string());
        add("penstock.errors.instance", &self.pipeline.instance);
        if let Some(timestamp) = message.record.timestamp {
            add("penstock.errors.timestamp", &timestamp.to_string());
        }
        if letter.is_truncated() {
            add("penstock.errors.truncated", "true");
        }
        if is_stub {
            add("penstock.errors.omitted", "true");
        }
        let route = route.map(|(name, value)| (name.clone(), Some(value.clone())));
        record.headers.extend(route);
        record
    }
}

/// The stream, partition and offset of a record whose source has declared `offsets`.
fn coordinates(message: &penstock_core::Message) -> Option<(&str, &str, i64)> {
    let (stream, partition) = message.topic.rsplit_once('-')?;
    let offset = message.id.as_bytes().try_into().ok()?;
    Some((stream, partition, i64::from_be_bytes(offset)))
}
