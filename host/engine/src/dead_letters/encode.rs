//! Turns a dead letter into a record for a sink, with the error's context in headers.

use std::collections::HashSet;

use penstock_core::{Context, Error, Message, Record, Stage};

use super::letter::{LetterId, PendingLetter};
use crate::source::SourceHandle;

/// Bounds the error's message and a stub's key, so that a stub fits wherever anything does.
const SHORT_BYTES: usize = 1024;

pub struct Encoder {
    pub pipeline: Context,
    pub source: SourceHandle,
    /// The header with which letters go within the transaction of the pipeline's own sink.
    pub route: Option<(String, Vec<u8>)>,
    /// The sink refused their records. It gets a stub, and the state folder the whole letter.
    pub stubs: HashSet<LetterId>,
}

impl Encoder {
    /// Has a letter that was refused sent as a stub. False if it was one already.
    pub fn make_stub(&mut self, letter: &PendingLetter, error: &Error) -> bool {
        let is_new = self.stubs.insert(letter.id());
        if is_new {
            tracing::warn!(
                pipeline = self.pipeline.pipeline,
                code = error.code,
                "the dead letter for {} is sent without its record, which stays in the state folder: {}",
                letter
                    .new
                    .incident
                    .to_incident()
                    .place()
                    .unwrap_or_default(),
                error.message
            );
        }
        is_new
    }

    pub fn is_stub(&self, letter: &PendingLetter) -> bool {
        self.stubs.contains(&letter.id())
    }

    pub fn encode(&self, letter: &PendingLetter) -> Record {
        let (is_stub, mut letter) = (self.is_stub(letter), letter.new.incident.to_incident());
        let mut message = letter.message.take().expect("a letter has a record");
        let own_time = message.record.timestamp;
        let mut record = match is_stub {
            true => Record {
                key: (message.record.key.take()).filter(|key| key.len() <= SHORT_BYTES),
                ..Record::new("")
            },
            false => std::mem::take(&mut message.record),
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
        match coordinates(&message).filter(|_| self.source.abilities().offsets) {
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
        if let Some(timestamp) = own_time {
            add("penstock.errors.timestamp", &timestamp.to_string());
        }
        if letter.is_truncated() {
            add("penstock.errors.truncated", "true");
        }
        if is_stub {
            add("penstock.errors.omitted", "true");
        }
        let route = self.route.clone().map(|(name, value)| (name, Some(value)));
        record.headers.extend(route);
        record
    }
}

/// The stream, partition and offset of a record whose source has declared `offsets`.
fn coordinates(message: &Message) -> Option<(&str, &str, i64)> {
    let (stream, partition) = message.topic.rsplit_once('-')?;
    let offset = message.id.as_bytes().try_into().ok()?;
    Some((stream, partition, i64::from_be_bytes(offset)))
}
