//! A letter's row, and how it goes from pending to confirmed.

use std::sync::Arc;

use penstock_core::schema::Schema;
use penstock_core::{Batch, Cause, Column, Error, Identity, Incident, Letter, Message, Stage};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Row, params};

use crate::codec;
use crate::sqlite::checksum::{self, LETTERS};
use crate::sqlite::connection::{execute, rows, value};
use crate::sqlite::error::corrupt;

/// About what a letter's short fields and its index entry take.
const LETTER_OVERHEAD: usize = 224;

/// The last header of a stored record that names a schema. It has the schema's text, which no
/// plugin may have registered by the time of a replay.
const SCHEMA_TEXT: &str = "__schema.text";

/// What a letter counts towards the limit, which is about what it takes on disk.
pub fn letter_size(incident: &Incident) -> u64 {
    let error = &incident.error;
    let details = (error.details.iter()).map(|(name, value)| name.len() + value.len());
    let record = incident.message.as_ref().map_or(0, |message| {
        let schema = Schema::of(&message.record).map_or(0, |schema| schema.text().len());
        message.topic.len() + message.id.as_bytes().len() + message.record.byte_size() + schema
    });
    let text = error.message.len() + details.sum::<usize>() + incident.reason.len();
    (LETTER_OVERHEAD + record + text) as u64
}

/// A letter to be saved.
pub struct NewLetter {
    /// The letter whose number and place it takes.
    pub revises: Option<u64>,
    pub incident: Arc<Incident>,
    pub key: Option<Vec<u8>>,
    pub superseded: bool,
}

impl NewLetter {
    pub fn new(incident: Arc<Incident>) -> Self {
        Self {
            revises: None,
            incident,
            key: None,
            superseded: false,
        }
    }
}

/// Accounts for letters that were added, or with negative numbers removed.
pub fn tally(db: &Connection, pipeline: i64, count: i64, bytes: i64) -> Result<()> {
    let update = "UPDATE pipelines SET letter_count = letter_count + ?,
                  letter_bytes = letter_bytes + ? WHERE id = ?";
    execute(db, update, [count, bytes, pipeline])
}

pub fn recount(db: &Connection, pipeline: i64) -> Result<()> {
    let update = "UPDATE pipelines SET (letter_count, letter_bytes) =
                  (SELECT count(*), ifnull(sum(bytes), 0) FROM letters WHERE pipeline = ?1)
                  WHERE id = ?1";
    execute(db, update, [pipeline])
}

pub fn next_letter(db: &Connection, pipeline: i64) -> Result<u64> {
    let select = "SELECT next_letter FROM pipelines WHERE id = ?";
    value(db, select, [pipeline])
}

pub fn add_pending(db: &Connection, pipeline: i64, letters: Vec<NewLetter>) -> Result<()> {
    if letters.is_empty() {
        return Ok(());
    }
    let mut numbers = next_letter(db, pipeline)? as i64..;
    let mut insert = db.prepare_cached(
        "INSERT INTO letters VALUES
         (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)",
    )?;
    let (mut last, mut all_bytes) = (None, 0);
    for letter in &letters {
        let incident = &letter.incident;
        let revision = letter.revises.map(|number| -(number as i64));
        let number = revision.or_else(|| numbers.next());
        let message = incident.message.as_ref().expect("a letter has a record");
        let handler = incident.handler.as_deref();
        let details = serde_json::to_string(&incident.error.details).map_err(corrupt)?;
        let record = encode_with_schema(message);
        let bytes = letter_size(incident) as i64;
        all_bytes += bytes;

        // Null stands in for the details and the record, which do not outlive this turn.
        let columns = [
            ValueRef::Integer(pipeline),
            number.map_or(ValueRef::Null, ValueRef::Integer),
            ValueRef::Integer(incident.failed_at.as_millisecond()),
            message.topic.as_str().into(),
            message.id.as_bytes().into(),
            incident.position.as_str().into(),
            ValueRef::Integer(incident.part.into()),
            incident.stage.name().into(),
            incident.step.as_str().into(),
            incident.plugin.as_str().into(),
            incident.error.cause.name().into(),
            incident.error.code.as_str().into(),
            incident.error.message.as_str().into(),
            ValueRef::Null,
            ValueRef::Integer(incident.attempts.into()),
            handler.map(|handler| handler.name.as_str()).into(),
            handler.map(|handler| handler.version.as_str()).into(),
            handler.map(|handler| handler.hash.as_str()).into(),
            incident.reason.as_str().into(),
            ValueRef::Null,
            letter.key.as_deref().into(),
            ValueRef::Integer(letter.superseded.into()),
            ValueRef::Integer(bytes),
        ];
        let (before, mut row) = (last.replace(columns), columns);
        (row[13], row[19]) = (details.as_str().into(), record[..].into());
        // A value stays bound, and most of a letter is like the one before it.
        for (index, value) in row.into_iter().enumerate() {
            if before.as_ref().is_none_or(|before| before[index] != value) {
                insert.raw_bind_parameter(index + 1, value)?;
            }
        }
        insert.raw_bind_parameter(row.len() + 1, checksum::of(row))?;
        insert.raw_execute()?;
    }
    tally(db, pipeline, letters.len() as i64, all_bytes)
}

fn encode_with_schema(message: &Message) -> Vec<u8> {
    let Some(schema) = Schema::of(&message.record) else {
        return codec::encode(&Batch::single(message));
    };
    let mut message = message.clone();
    (message.record.headers).push((SCHEMA_TEXT.into(), Some(schema.text().into())));
    codec::encode(&Batch::single(&message))
}

fn register_schema(mut message: Message) -> Message {
    if let Some((name, Some(text))) = message.record.headers.last()
        && name == SCHEMA_TEXT
        && Some(Schema::register(&String::from_utf8_lossy(text))) == Schema::of(&message.record)
    {
        message.record.headers.pop();
    }
    message
}

pub fn confirm_pending(db: &Connection, pipeline: i64, replayed: &[u64]) -> Result<()> {
    for number in replayed {
        delete(db, pipeline, "letter = ?", *number)?;
    }
    let revises = "pipeline = ? AND letter < 0";
    for number in LETTERS.select(db, revises, [pipeline], |row| row.get::<_, i64>("letter"))? {
        let update = "UPDATE letters SET letter = -letter WHERE pipeline = ? AND letter = ?";
        execute(db, update, [pipeline, number])?;
        LETTERS.seal(db, params![pipeline, -number])?;
    }
    let update = "UPDATE pipelines SET next_letter = max(next_letter,
                  1 + ifnull((SELECT max(letter) FROM letters WHERE pipeline = ?1), 0)) WHERE id = ?1";
    execute(db, update, [pipeline])
}

/// Deletes the letters that pass `test`, which takes `number`. Damage could make any letter pass.
fn delete(db: &Connection, pipeline: i64, test: &str, number: u64) -> Result<()> {
    let test = format!("pipeline = ? AND {test}");
    let values = params![pipeline, number];
    let sizes: Vec<i64> = LETTERS.select(db, &test, values, |row| row.get("bytes"))?;
    execute(db, &format!("DELETE FROM letters WHERE {test}"), values)?;
    let (count, bytes) = (sizes.len() as i64, sizes.iter().sum::<i64>());
    tally(db, pipeline, -count, -bytes)
}

pub fn keys(db: &Connection, pipeline: i64) -> Result<Vec<(u64, Vec<u8>)>> {
    let sql = "SELECT letter, key FROM letters WHERE pipeline = ? AND letter > 0 AND letter < ?
               AND key IS NOT NULL AND NOT superseded";
    let values = params![pipeline, next_letter(db, pipeline)?];
    rows(db, sql, values, |row| row.try_into())
}

pub fn supersede(db: &Connection, pipeline: i64, letters: &[u64]) -> Result<()> {
    for number in letters {
        let update = "UPDATE letters SET superseded = 1 WHERE pipeline = ? AND letter = ?";
        let key = params![pipeline, number];
        LETTERS.amend(db, key, || execute(db, update, key))?;
    }
    Ok(())
}

pub fn drop_pending(db: &Connection, pipeline: i64) -> Result<()> {
    delete(db, pipeline, "letter < ?", 0)?;
    delete(db, pipeline, "letter >= ?", next_letter(db, pipeline)?)
}

pub fn letter(row: &Row) -> Result<Letter> {
    let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
    let id: Vec<u8> = row.get("id")?;
    let (ends, data, nulls) = (vec![id.len() as u32], id, Vec::new());
    let ids = |_| Some(Column { data, ends, nulls });
    let record = codec::decode(text("topic")?, row.get_ref("record")?.as_blob()?, ids);
    let (stage, cause) = (text("stage")?, text("cause")?);
    let stage = Stage::ALL.into_iter().find(|known| known.name() == stage);
    let cause = Cause::ALL.into_iter().find(|known| known.name() == cause);
    let unknown = || corrupt("a letter has an unknown stage or cause");
    let (stage, cause) = stage.zip(cause).ok_or_else(unknown)?;
    let handler = match row.get("handler")? {
        Some(name) => Some(Arc::new(Identity {
            name,
            version: row.get("handler_version")?,
            hash: row.get("handler_hash")?,
        })),
        None => None,
    };
    let incident = Incident {
        failed_at: jiff::Timestamp::from_millisecond(row.get("failed_at")?).map_err(corrupt)?,
        stage,
        step: row.get("step")?,
        plugin: row.get("plugin")?,
        error: Error::new(cause, text("code")?, text("message")?)
            .with_details(serde_json::from_str(text("details")?).map_err(corrupt)?),
        message: Some(register_schema(
            record.map_err(corrupt)?.get(0).to_message(),
        )),
        position: row.get("position")?,
        part: row.get("part")?,
        attempts: row.get("attempts")?,
        handler,
        reason: row.get("reason")?,
    };
    Ok(Letter {
        number: row.get("letter")?,
        key: row.get("key")?,
        superseded: row.get("superseded")?,
        incident,
    })
}
