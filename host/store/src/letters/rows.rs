//! A letter's row, and how it goes from pending to confirmed.

use std::borrow::Cow;
use std::sync::Arc;

use penstock_core::schema::Schema;
use penstock_core::{
    Batch, Cause, Column, Error, Identity, Incident, Letter, Lineage, Message, MessageId, Record,
    Stage,
};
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

/// A letter to be saved.
pub struct NewLetter {
    /// The letter whose number and place it takes.
    pub revises: Option<u64>,
    pub incident: Arc<Incident>,
    pub key: Option<Vec<u8>>,
    pub superseded: bool,
    pub lineage: Option<Lineage>,
}

impl NewLetter {
    pub fn new(incident: Arc<Incident>) -> Self {
        Self {
            revises: None,
            incident,
            key: None,
            superseded: false,
            lineage: None,
        }
    }

    /// What it counts towards the limit, which is about what it takes on disk.
    pub fn size(&self) -> u64 {
        let Incident {
            error,
            message,
            reason,
            ..
        } = &*self.incident;
        let details = (error.details.iter()).map(|(name, value)| name.len() + value.len());
        let text = error.message.len() + details.sum::<usize>() + reason.len();
        let place = (message.iter()).map(|it| it.topic.len() + it.id.as_bytes().len());
        let sources = self.lineage.iter().flat_map(|it| &it.source);
        let records = (message.iter().map(|it| &it.record).chain(sources))
            .map(|it| it.byte_size() + Schema::of(it).map_or(0, |schema| schema.text().len()));
        (LETTER_OVERHEAD + text + place.chain(records).sum::<usize>()) as u64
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
         (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)",
    )?;
    let (mut last, mut all_bytes) = (None, 0);
    for letter in &letters {
        let incident = &letter.incident;
        let revision = letter.revises.map(|number| -(number as i64));
        let number = revision.or_else(|| numbers.next());
        let message = incident.message.as_ref().expect("a letter has a record");
        let handler = incident.handler.as_deref();
        let details = serde_json::to_string(&incident.error.details).map_err(corrupt)?;
        let record = encode_record(&message.record);
        let lineage = letter.lineage.as_ref().map(encode_lineage);
        let bytes = letter.size() as i64;
        all_bytes += bytes;

        // Stands in for what does not outlive this turn, and equals nothing.
        let later = ValueRef::Real(f64::NAN);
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
            later,
            ValueRef::Integer(incident.attempts.into()),
            handler.map(|handler| handler.name.as_str()).into(),
            handler.map(|handler| handler.version.as_str()).into(),
            handler.map(|handler| handler.hash.as_str()).into(),
            incident.reason.as_str().into(),
            later,
            letter.key.as_deref().into(),
            ValueRef::Integer(letter.superseded.into()),
            ValueRef::Integer(bytes),
            later,
        ];
        let (before, mut row) = (last.replace(columns), columns);
        (row[13], row[19]) = (details.as_str().into(), record[..].into());
        row[23] = lineage.as_deref().into();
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

fn encode_record(record: &Record) -> Vec<u8> {
    let mut record = Cow::Borrowed(record);
    if let Some(schema) = Schema::of(&record) {
        (record.to_mut().headers).push((SCHEMA_TEXT.into(), Some(schema.text().into())));
    }
    let mut batch = Batch::new("");
    batch.push([0], &record);
    codec::encode(&batch)
}

fn decode_record(bytes: &[u8]) -> Result<Record> {
    let (data, ends, nulls) = (vec![0], vec![1], Vec::new());
    let batch = codec::decode("", bytes, |_| Some(Column { data, ends, nulls }));
    let mut record = batch.map_err(corrupt)?.get(0).to_message().record;
    if let Some((name, Some(text))) = record.headers.last()
        && name == SCHEMA_TEXT
        && Some(Schema::register(&String::from_utf8_lossy(text))) == Schema::of(&record)
    {
        record.headers.pop();
    }
    Ok(record)
}

/// Its three numbers in four bytes each, little-endian, and then the source record if there is one.
fn encode_lineage(lineage: &Lineage) -> Vec<u8> {
    let numbers = [lineage.parts, lineage.before, lineage.after].map(u32::to_le_bytes);
    let source = lineage.source.as_ref().map(encode_record);
    [numbers.as_flattened(), &source.unwrap_or_default()].concat()
}

fn decode_lineage(bytes: &[u8]) -> Result<Lineage> {
    let numbers = bytes.as_chunks().0.first_chunk();
    let numbers = numbers.ok_or_else(|| corrupt("a letter's source record is cut short"))?;
    let [parts, before, after] = numbers.map(u32::from_le_bytes);
    let source = Some(&bytes[size_of_val(numbers)..]).filter(|rest| !rest.is_empty());
    Ok(Lineage {
        parts,
        before,
        after,
        source: source.map(decode_record).transpose()?,
    })
}

/// How many letters there are, without those of the pending checkpoint.
pub fn confirmed(db: &Connection, pipeline: i64) -> Result<u64> {
    let select = "SELECT max(0, letter_count
                  - (SELECT count(*) FROM letters WHERE pipeline = ?1 AND letter < 0)
                  - (SELECT count(*) FROM letters WHERE pipeline = ?1 AND letter >= next_letter))
                  FROM pipelines WHERE id = ?1";
    value(db, select, [pipeline])
}

pub fn confirm_pending(db: &Connection, pipeline: i64) -> Result<()> {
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
pub fn delete(db: &Connection, pipeline: i64, test: &str, number: u64) -> Result<()> {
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
    let message = Message {
        topic: row.get("topic")?,
        id: MessageId::from_bytes(row.get::<_, Vec<u8>>("id")?),
        record: decode_record(row.get_ref("record")?.as_blob()?)?,
    };
    let lineage = row.get_ref("source_record")?.as_blob_or_null()?;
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
        message: Some(message),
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
        lineage: lineage.map(decode_lineage).transpose()?,
    })
}
