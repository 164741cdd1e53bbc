//! Dead letters.

use std::sync::Arc;

use penstock_core::{Batch, Cause, Column, Error, Identity, Incident, Letter, Stage, code};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Row, Transaction, params, params_from_iter};
use serde::{Deserialize, Serialize};

use super::checksum::{self, LETTERS, PIPELINES};
use super::journal::pipeline_id;
use super::{FULL, Journal, Store, blocking, codec, corrupt, reserve};

/// A page of letters ends at this much record data, so that any number can be gone through.
const PAGE_BYTES: usize = 4 << 20;

/// The same bound, for letters with little data.
const PAGE_LETTERS: usize = 4096;

/// Room for about two million small letters, and little of a disk.
pub const MAX_LETTER_BYTES: u64 = 1 << 30;

/// About what a letter's short fields and its index entry take.
const LETTER_OVERHEAD: usize = 224;

/// What a letter counts towards the limit, which is about what it takes on disk.
pub fn letter_size(incident: &Incident) -> u64 {
    let Error {
        message, details, ..
    } = &incident.error;
    let details = details.iter().map(|(name, value)| name.len() + value.len());
    let record = incident.message.as_ref().map_or(0, |message| {
        message.topic.len() + message.id.as_bytes().len() + message.record.byte_size()
    });
    let error = message.len() + details.sum::<usize>() + incident.reason.len();
    (LETTER_OVERHEAD + record + error) as u64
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
    pub fn new(revises: Option<u64>, incident: Arc<Incident>) -> Self {
        Self {
            revises,
            incident,
            key: None,
            superseded: false,
        }
    }
}

/// Chooses letters. An empty list, or `None`, allows any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub letters: Vec<u64>,
    pub codes: Vec<String>,
    pub stages: Vec<Stage>,
    pub topics: Vec<String>,
    /// In milliseconds since the Unix epoch. `since` is inclusive and `until` is not.
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl Filter {
    /// The SQL condition for confirmed letters that match, and its values.
    pub(super) fn condition(&self, pipeline: Option<i64>) -> (String, Vec<Value>) {
        let mut sql = "pipeline = ?1 AND letter > 0 \
                       AND letter < (SELECT next_letter FROM pipelines WHERE id = ?1)"
            .to_owned();
        let mut values = vec![Value::from(pipeline)];
        let lists = [
            ("letter", serde_json::json!(self.letters)),
            ("code", serde_json::json!(self.codes)),
            ("stage", serde_json::json!(self.stages)),
            ("topic", serde_json::json!(self.topics)),
        ];
        for (column, list) in lists.into_iter().filter(|(_, list)| list.get(0).is_some()) {
            sql += &format!(" AND {column} IN (SELECT value FROM json_each(?))");
            values.push(list.to_string().into());
        }
        for (test, time) in [
            (" AND failed_at >= ?", self.since),
            (" AND failed_at < ?", self.until),
        ] {
            if let Some(time) = time {
                sql += test;
                values.push(time.into());
            }
        }
        (sql, values)
    }
}

impl Store {
    /// The next page of letters numbered above `after`, oldest first. Empty at the end.
    pub async fn letters(
        &self,
        pipeline: &str,
        filter: &Filter,
        after: u64,
    ) -> Result<Vec<Letter>, Error> {
        let (pipeline, filter) = (pipeline.to_owned(), filter.clone());
        self.read(move |db| {
            let id = pipeline_id(db, &pipeline)?;
            let (condition, values) = filter.condition(id);
            // `after` comes first, since SQLite starts from the first lower bound that it is given.
            let sql = format!(
                "SELECT * FROM letters WHERE letter > {after} AND {condition} ORDER BY letter"
            );
            let mut select = db.prepare(&sql)?;
            let mut rows = select.query(params_from_iter(values))?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            while bytes < PAGE_BYTES && page.len() < PAGE_LETTERS {
                let Some(row) = rows.next()? else { break };
                LETTERS.check(db, row)?;
                bytes += row.get_ref("record")?.as_blob()?.len();
                page.push(letter(row)?);
            }
            // Only at the end, so that a missing letter hides none of the others.
            if let Some(id) = id.filter(|_| page.is_empty() && filter == Filter::default()) {
                check_count(db, id)?;
            }
            Ok(page)
        })
        .await
    }

    /// How many letters have each code, the commonest first.
    pub async fn count_letters(
        &self,
        pipeline: &str,
        filter: &Filter,
    ) -> Result<Vec<(String, u64)>, Error> {
        let (pipeline, filter) = (pipeline.to_owned(), filter.clone());
        self.read(move |db| {
            let (condition, values) = filter.condition(pipeline_id(db, &pipeline)?);
            let sql = format!(
                "SELECT code, count(*) FROM letters WHERE {condition} GROUP BY 1 ORDER BY 2 DESC, 1"
            );
            db.prepare(&sql)?
                .query_map(params_from_iter(values), |row| row.try_into())?
                .collect()
        })
        .await
    }

    /// The number that the next letter will get.
    pub async fn next_letter(&self, pipeline: &str) -> Result<u64, Error> {
        let pipeline = pipeline.to_owned();
        self.read(move |db| pipeline_id(db, &pipeline)?.map_or(Ok(1), |id| next_letter(db, id)))
            .await
    }
}

impl Journal {
    /// What this pipeline's letters count towards its limit.
    pub async fn letter_bytes(&self) -> Result<u64, Error> {
        let id = self.id;
        let select = "SELECT max(letter_bytes, 0) FROM pipelines WHERE id = ?";
        self.store()
            .read(move |db| db.prepare_cached(select)?.query_row([id], |row| row.get(0)))
            .await
    }

    /// Letters are stored only along with the space that it takes to purge them.
    pub(super) async fn reserve_for(&self, letters: &[NewLetter]) -> Result<(), Error> {
        if letters.is_empty() {
            return Ok(());
        }
        let sizes = letters.iter().map(|letter| letter_size(&letter.incident));
        let bytes = sizes.sum::<u64>() + self.store().read(|db| all_bytes(db)).await?;
        let folder = self.store().folder().to_owned();
        blocking(move || {
            reserve::keep(&folder, bytes).map_err(|error| {
                let folder = folder.display();
                let message = format!("cannot store dead letters in {folder}: {error}. {FULL}");
                Error::transient(code::STATE_UNAVAILABLE, message)
            })
        })
        .await
    }
}

/// Of all pipelines.
pub(super) fn all_bytes(db: &Connection) -> rusqlite::Result<u64> {
    db.prepare_cached("SELECT ifnull(sum(max(letter_bytes, 0)), 0) FROM pipelines")?
        .query_row([], |row| row.get(0))
}

/// Accounts for letters that were added, or with negative numbers removed.
pub(super) fn tally(
    db: &Connection,
    pipeline: i64,
    count: i64,
    bytes: i64,
) -> rusqlite::Result<()> {
    let update = "UPDATE pipelines SET letter_count = letter_count + ?,
                  letter_bytes = letter_bytes + ? WHERE id = ?";
    db.prepare_cached(update)?
        .execute([count, bytes, pipeline])
        .map(drop)
}

pub(super) fn recount(db: &Connection, pipeline: i64) -> rusqlite::Result<()> {
    let update = "UPDATE pipelines SET (letter_count, letter_bytes) =
                  (SELECT count(*), ifnull(sum(bytes), 0) FROM letters WHERE pipeline = ?1)
                  WHERE id = ?1";
    db.execute(update, [pipeline]).map(drop)
}

fn check_count(db: &Connection, pipeline: i64) -> rusqlite::Result<()> {
    let count = "SELECT count(*) FROM letters WHERE pipeline = ?";
    let found: i64 = db.query_row(count, [pipeline], |row| row.get(0))?;
    let checked = PIPELINES.get(db, params![pipeline], |row| {
        let (name, due): (String, i64) = (row.get("name")?, row.get("letter_count")?);
        match found == due {
            true => Ok(()),
            false => Err(corrupt(format!(
                "the pipeline {name:?} has {found} dead letters, but stored {due}; \
                 `penstock dead purge` with no filter deletes them, and counts afresh"
            ))),
        }
    });
    checked.map(drop)
}

fn next_letter(db: &Transaction, pipeline: i64) -> rusqlite::Result<u64> {
    db.prepare_cached("SELECT next_letter FROM pipelines WHERE id = ?")?
        .query_row([pipeline], |row| row.get(0))
}

pub(super) fn add_pending(
    db: &Transaction,
    pipeline: i64,
    letters: Vec<NewLetter>,
) -> rusqlite::Result<()> {
    if letters.is_empty() {
        return Ok(());
    }
    let mut numbers = next_letter(db, pipeline)? as i64..;
    let mut insert = db.prepare_cached(
        "INSERT INTO letters VALUES
         (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)",
    )?;
    let (mut last, mut all_bytes) = (None, 0);
    for NewLetter {
        revises,
        incident,
        key,
        superseded,
    } in &letters
    {
        let number = revises
            .map(|number| -(number as i64))
            .or_else(|| numbers.next());
        let message = incident.message.as_ref().expect("a letter has a record");
        let handler = incident.handler.as_deref();
        let details = serde_json::to_string(&incident.error.details).map_err(corrupt)?;
        let record = codec::encode(&Batch::single(message));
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
            key.as_deref().into(),
            ValueRef::Integer((*superseded).into()),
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

pub(super) fn confirm_pending(
    db: &Transaction,
    pipeline: i64,
    replayed: &[u64],
) -> rusqlite::Result<()> {
    for number in replayed {
        delete(db, pipeline, "letter = ?", *number)?;
    }
    let mut select =
        db.prepare_cached("SELECT * FROM letters WHERE pipeline = ? AND letter < 0")?;
    let revisions = select.query_map([pipeline], |row| {
        LETTERS.check(db, row).and_then(|_| row.get("letter"))
    })?;
    for number in revisions.collect::<rusqlite::Result<Vec<i64>>>()? {
        db.prepare_cached("UPDATE letters SET letter = -letter WHERE pipeline = ? AND letter = ?")?
            .execute([pipeline, number])?;
        LETTERS.seal(db, params![pipeline, -number])?;
    }
    let update = "UPDATE pipelines SET next_letter = max(next_letter,
                  1 + ifnull((SELECT max(letter) FROM letters WHERE pipeline = ?1), 0)) WHERE id = ?1";
    db.prepare_cached(update)?.execute([pipeline]).map(drop)
}

/// Deletes the letters that pass `test`, which takes `number`. Damage could make any letter pass.
fn delete(db: &Transaction, pipeline: i64, test: &str, number: u64) -> rusqlite::Result<()> {
    let (mut count, mut bytes) = (0, 0);
    let rows = format!("FROM letters WHERE pipeline = ? AND {test}");
    let mut select = db.prepare_cached(&format!("SELECT * {rows}"))?;
    for size in select.query_map(params![pipeline, number], |row| {
        LETTERS
            .check(db, row)
            .and_then(|_| row.get::<_, i64>("bytes"))
    })? {
        (count, bytes) = (count + 1, bytes + size?);
    }
    db.prepare_cached(&format!("DELETE {rows}"))?
        .execute(params![pipeline, number])?;
    tally(db, pipeline, -count, -bytes)
}

pub(super) fn keys(db: &Transaction, pipeline: i64) -> rusqlite::Result<Vec<(u64, Vec<u8>)>> {
    let sql = "SELECT letter, key FROM letters WHERE pipeline = ? AND letter > 0 AND letter < ?
               AND key IS NOT NULL AND NOT superseded";
    db.prepare(sql)?
        .query_map(params![pipeline, next_letter(db, pipeline)?], |row| {
            row.try_into()
        })?
        .collect()
}

pub(super) fn supersede(db: &Transaction, pipeline: i64, letters: &[u64]) -> rusqlite::Result<()> {
    for number in letters {
        let update = "UPDATE letters SET superseded = 1 WHERE pipeline = ? AND letter = ?";
        let key = params![pipeline, number];
        LETTERS.amend(db, key, || db.prepare_cached(update)?.execute(key))?;
    }
    Ok(())
}

pub(super) fn drop_pending(db: &Transaction, pipeline: i64) -> rusqlite::Result<()> {
    delete(db, pipeline, "letter < ?", 0)?;
    delete(db, pipeline, "letter >= ?", next_letter(db, pipeline)?)
}

fn letter(row: &Row) -> rusqlite::Result<Letter> {
    let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
    let id: Vec<u8> = row.get("id")?;
    let ids = |_| {
        Some(Column {
            ends: vec![id.len() as u32],
            data: id,
            nulls: Vec::new(),
        })
    };
    let record = codec::decode(text("topic")?, row.get_ref("record")?.as_blob()?, ids)?;
    let (stage, cause) = (text("stage")?, text("cause")?);
    let stage = Stage::ALL.into_iter().find(|known| known.name() == stage);
    let cause = Cause::ALL.into_iter().find(|known| known.name() == cause);
    let (stage, cause) = stage
        .zip(cause)
        .ok_or_else(|| corrupt("a letter has an unknown stage or cause"))?;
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
        message: Some(record.get(0).to_message()),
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
