//! A letter's row, and how it goes from pending to confirmed.

use std::borrow::Cow;
use std::sync::Arc;

use penstock_core::schema::Schema;
use penstock_core::{
    Batch, Cause, Column, Error, Identity, Incident, Letter, Lineage, Message, MessageId, Record,
    SharedIncident, Stage,
};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Row, params, params_from_iter};

use super::group::{self, Numbered, SPAN};
use crate::codec;
use crate::sqlite::checksum::{self, LETTERS};
use crate::sqlite::connection::{execute, rows, value};
use crate::sqlite::error::corrupt;

/// About what a letter's short fields and its index entry take.
const LETTER_OVERHEAD: usize = 224;

/// The last header of a stored record that names a schema. It has the schema's text, which no
/// plugin may have registered by the time of a replay.
const SCHEMA_TEXT: &str = "__schema.text";

const SUM_COLUMN: usize = 25;

/// A letter to be saved.
pub struct NewLetter {
    /// The letter whose number and place it takes.
    pub revises: Option<u64>,
    pub incident: SharedIncident,
    pub key: Option<Vec<u8>>,
    pub superseded: bool,
    pub lineage: Option<Lineage>,
}

impl NewLetter {
    pub fn new(incident: SharedIncident) -> Self {
        Self {
            revises: None,
            incident,
            key: None,
            superseded: false,
            lineage: None,
        }
    }

    /// What it counts towards the limit, which is about what it takes in a row of its own.
    pub fn size(&self) -> u64 {
        let (record, source) = (self.incident.record(), self.source());
        let text = record.topic().len() + self.incident.common().reason.len();
        let content = self.incident.content_size() + source.map_or(0, Record::byte_size);
        let schemas = [Schema::of_ref(record), source.and_then(Schema::of)];
        let schemas: usize = schemas.iter().flatten().map(|it| it.text().len()).sum();
        (LETTER_OVERHEAD + text + content + schemas) as u64
    }

    /// The source record, if this letter keeps one beside its own.
    pub(super) fn source(&self) -> Option<&Record> {
        self.lineage.as_ref()?.source.as_ref()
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
                  (SELECT count(*) + ifnull(sum(more), 0), ifnull(sum(bytes), 0)
                   FROM letters WHERE pipeline = ?1)
                  WHERE id = ?1";
    execute(db, update, [pipeline])
}

pub fn next_letter(db: &Connection, pipeline: i64) -> Result<u64> {
    let select = "SELECT next_letter FROM pipelines WHERE id = ?";
    value(db, select, [pipeline])
}

pub fn add_pending(db: &Connection, pipeline: i64, letters: &[NewLetter]) -> Result<()> {
    if letters.is_empty() {
        return Ok(());
    }
    let mut numbers = next_letter(db, pipeline)? as i64..;
    let letters = Vec::from_iter(letters.iter().map(|letter| {
        let revision = letter.revises.map(|number| -(number as i64));
        let number = revision.or_else(|| numbers.next()).expect("they never end");
        Numbered {
            number,
            size: letter.size(),
            letter,
        }
    }));
    group::for_each_row(&letters, |row| insert(db, pipeline, row))?;
    account_for(db, pipeline, &letters)
}

fn account_for(db: &Connection, pipeline: i64, added: &[Numbered]) -> Result<()> {
    let bytes: u64 = added.iter().map(|it| it.size).sum();
    tally(db, pipeline, added.len() as i64, bytes as i64)
}

/// Stores again letters of one group whose row has been deleted: in one row, or else each in its own.
pub fn put_back(
    db: &Connection,
    pipeline: i64,
    letters: Vec<Letter>,
    together: bool,
) -> Result<()> {
    let new = |it: Letter| {
        (
            it.number as i64,
            NewLetter {
                lineage: it.lineage,
                ..NewLetter::new(it.incident.into())
            },
        )
    };
    let letters = Vec::from_iter(letters.into_iter().map(new));
    let letters = Vec::from_iter(letters.iter().map(|(number, letter)| Numbered {
        number: *number,
        size: letter.size(),
        letter,
    }));
    let mut rows = letters.chunks(if together { SPAN as usize } else { 1 });
    rows.try_for_each(|row| insert(db, pipeline, row))?;
    account_for(db, pipeline, &letters)
}

/// Makes sure that a letter has a row of its own, in which it can be changed.
pub fn separate(db: &Connection, pipeline: i64, number: u64) -> Result<()> {
    let select = "SELECT letter FROM letters INDEXED BY letter_groups
              WHERE pipeline = ?1 AND last >= ?2 AND last < ?2 + ?3 AND letter <= ?2";
    for first in rows(db, select, params![pipeline, number, SPAN], |row| {
        row.get::<_, u64>(0)
    })? {
        let group = LETTERS
            .get(db, params![pipeline, first], letters)?
            .unwrap_or_default();
        if group.iter().any(|it| it.number == number) {
            delete(db, pipeline, "letter = ?", first)?;
            return put_back(db, pipeline, group, false);
        }
    }
    Ok(())
}

/// One row.
fn insert(db: &Connection, pipeline: i64, letters: &[Numbered]) -> Result<()> {
    let (Numbered { number, letter, .. }, followers) = (letters[0], &letters[1..]);
    let incident = letter.incident.to_incident();
    let message = incident.message.as_ref().expect("a letter has a record");
    let handler = incident.handler.as_deref();
    let details = serde_json::to_string(&incident.error.details).map_err(corrupt)?;
    let record = encode_record(&message.record);
    let lineage = letter.lineage.as_ref().map(encode_lineage);
    let last = followers.last().map(|it| it.number);
    let encoded = last.map(|_| group::encode(followers));
    let mut row = [
        ValueRef::Integer(pipeline),
        ValueRef::Integer(number),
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
        details.as_str().into(),
        ValueRef::Integer(incident.attempts.into()),
        handler.map(|handler| handler.name.as_str()).into(),
        handler.map(|handler| handler.version.as_str()).into(),
        handler.map(|handler| handler.hash.as_str()).into(),
        incident.reason.as_str().into(),
        record[..].into(),
        letter.key.as_deref().into(),
        ValueRef::Integer(letter.superseded.into()),
        ValueRef::Integer(letters.iter().map(|it| it.size as i64).sum()),
        lineage.as_deref().into(),
        encoded.as_deref().into(),
        ValueRef::Null,
        last.map_or(
            ValueRef::Null,
            |_| ValueRef::Integer(followers.len() as i64),
        ),
        last.map_or(ValueRef::Null, ValueRef::Integer),
        incident.named_by.as_deref().into(),
    ];
    row[SUM_COLUMN] = ValueRef::Integer(checksum::of(row));
    let insert = "INSERT INTO letters VALUES
              (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    execute(db, insert, params_from_iter(row))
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
    let mut record = batch.map_err(corrupt)?.get(0).to_record();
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
                  - (SELECT count(*) + ifnull(sum(more), 0) FROM letters
                     WHERE pipeline = ?1 AND letter >= next_letter))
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
                  1 + ifnull((SELECT max(letter) FROM letters WHERE pipeline = ?1), 0),
                  1 + ifnull((SELECT max(last) FROM letters WHERE pipeline = ?1 AND last IS NOT NULL), 0)) WHERE id = ?1";
    execute(db, update, [pipeline])
}

/// Deletes the letters that pass `test`, which takes `number`. Damage could make any letter pass.
pub fn delete(db: &Connection, pipeline: i64, test: &str, number: u64) -> Result<()> {
    let test = format!("pipeline = ? AND {test}");
    let values = params![pipeline, number];
    let found = LETTERS.select(db, &test, values, |row| Ok(amount(row)))?;
    if found.is_empty() {
        return Ok(());
    }
    execute(db, &format!("DELETE FROM letters WHERE {test}"), values)?;
    let (count, bytes) = found
        .iter()
        .fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
    tally(db, pipeline, -count, -bytes)
}

/// How many letters a row has, and their size. It may be damaged.
pub fn amount(row: &Row) -> (i64, i64) {
    let number = |column| i64::from(row.get::<_, u32>(column).unwrap_or(0));
    (1 + number("more"), number("bytes"))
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

/// All that a row has, in order.
pub fn letters(row: &Row) -> Result<Vec<Letter>> {
    let mut all = vec![letter(row)?];
    if let Some(followers) = row.get_ref("followers")?.as_blob_or_null()? {
        all.extend(group::decode(&all[0], followers)?);
    }
    Ok(all)
}

/// The first that a row has.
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
        named_by: row.get("named_by")?,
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
