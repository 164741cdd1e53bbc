//! The records that a transform or a sink is tried on: lines of input, or a pipeline's dead letters.

use penstock_core::{Error, Message, MessageId, Record, Stage};
use penstock_store::{Filter, Store};
use serde::Deserialize;

use crate::cli::input::{Chunk, Lines, Unreadable};
use crate::cli::terminal::say;

/// The topic of a record that comes with none.
const TOPIC: &str = "input";

/// How a line of `dead list --json` begins.
const LETTER_START: &[u8] = b"{\"letter\":";

pub(super) struct Sample {
    pub message: Message,
    pub position: String,
}

pub(super) enum Samples {
    /// With `records`, each line is a whole record in JSON.
    Lines {
        lines: Lines,
        records: bool,
    },
    Letters(Letters),
}

/// The dead letters of one transform.
pub(super) struct Letters {
    /// `None` if nothing has run yet.
    pub store: Option<Store>,
    pub pipeline: String,
    pub step: String,
    /// The number of the last letter that was read.
    pub after: u64,
}

/// Where a record came from, as far as its line says.
#[derive(Default, Deserialize)]
struct Place {
    topic: Option<String>,
    position: Option<String>,
}

impl Samples {
    /// The next few, and whether more may follow them.
    pub async fn next(&mut self) -> (Vec<Sample>, anyhow::Result<bool>) {
        match self {
            Self::Lines { lines, records } => {
                let Chunk { records, more } = lines.chunk(|line| read(line, *records)).await;
                if let Some((1, (first, Place { topic: None, .. }))) = records.first()
                    && (first.value.as_ref()).is_some_and(|it| it.starts_with(LETTER_START))
                {
                    say(
                        "note: these lines look like dead letters; add --records to try their records",
                    );
                }
                let sample = |(number, (record, Place { topic, position }))| Sample {
                    message: message(number, topic, record),
                    position: position.unwrap_or_else(|| format!("line {number}")),
                };
                let samples = records.into_iter().map(sample).collect();
                (samples, more.map_err(Into::into))
            }
            Self::Letters(letters) => match letters.page().await {
                Ok(Some(samples)) => (samples, Ok(true)),
                end => (Vec::new(), end.map(|_| false).map_err(Into::into)),
            },
        }
    }
}

impl Letters {
    async fn page(&mut self) -> Result<Option<Vec<Sample>>, Error> {
        let Some(store) = &self.store else {
            return Ok(None);
        };
        let filter = Filter {
            stages: vec![Stage::Transform],
            ..Filter::default()
        };
        let letters = store.letters(&self.pipeline, &filter, self.after).await?;
        let Some(last) = letters.last() else {
            return Ok(None);
        };
        self.after = last.number;
        let ours = (letters.into_iter()).filter(|letter| letter.incident.step == self.step);
        let samples = ours.filter_map(|letter| {
            let Message { topic, record, .. } = letter.incident.message?;
            Some(Sample {
                message: message(letter.number, Some(topic), record),
                position: letter.incident.position,
            })
        });
        Ok(Some(samples.collect()))
    }
}

fn read(line: &Lines, is_record: bool) -> Result<Option<(Record, Place)>, Unreadable> {
    let record = line.record(is_record)?;
    let place = if is_record { line.json()? } else { None };
    let place = place.transpose().map_err(|why| {
        line.refuse(format!(
            "has a `topic` or `position` that is not text ({why})"
        ))
    })?;
    Ok(record.map(|record| (record, place.unwrap_or_default())))
}

/// A record's id is the number of its line or letter.
pub(super) fn message(number: u64, topic: Option<String>, record: Record) -> Message {
    let id = MessageId::from_bytes(number.to_be_bytes());
    let topic = topic.unwrap_or_else(|| TOPIC.into());
    Message { topic, id, record }
}
