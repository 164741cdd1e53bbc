//! The tables behind embedded topics. Each function runs within the caller's transaction.

use penstock_core::{Batch, Column, MessageId};
use rusqlite::types::ValueRef;
use rusqlite::{OptionalExtension, Result, Row, Transaction, params};

use super::id::{ID_BYTES, id_of, number_of};
use crate::codec;
use crate::sqlite::checksum::{self, BATCHES, SUBSCRIPTIONS, TOPICS, WRITERS};
use crate::sqlite::connection::{execute, rows};
use crate::sqlite::error::corrupt;

/// A topic at one moment. It holds the records numbered from `first` to before `next`.
#[derive(Clone, Debug)]
pub struct Topic {
    id: u32,
    pub name: String,
    pub first: u64,
    pub next: u64,
    bytes: u64,
}

/// What a topic keeps. `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub bytes: Option<u64>,
    pub age_ms: Option<i64>,
}

impl Topic {
    pub fn find(db: &Transaction, name: &str) -> Result<Option<Self>> {
        let topic = |row: &Row| {
            let (id, name, first, next, bytes) = row.try_into()?;
            Ok(Self {
                id,
                name,
                first,
                next,
                bytes,
            })
        };
        Ok(TOPICS.select(db, "name = ?", [name], topic)?.pop())
    }

    pub fn find_or_create(db: &Transaction, name: &str) -> Result<Self> {
        if let Some(topic) = Self::find(db, name)? {
            return Ok(topic);
        }
        db.execute("INSERT INTO topics (name) VALUES (?)", [name])?;
        TOPICS.seal(db, params![db.last_insert_rowid()])?;
        Self::get(db, name)
    }

    /// For a topic that has been found before. Topics are never deleted.
    pub fn get(db: &Transaction, name: &str) -> Result<Self> {
        Self::find(db, name)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    /// No other topic of this database has the same, whatever its name.
    pub fn origin(&self) -> String {
        format!("embedded topic {}", self.id)
    }

    /// The number 0 stands before the first record.
    pub fn id_of(&self, number: u64) -> MessageId {
        id_of(self.id, number)
    }

    /// `None` if this topic cannot have made the id.
    pub fn number_of(&self, id: &MessageId) -> Option<u64> {
        number_of(id).filter(|&number| number < self.next && self.id_of(number) == *id)
    }

    pub fn append(&mut self, db: &Transaction, batch: &Batch, now: i64) -> Result<()> {
        let records = codec::encode(batch);
        let times = batch.iter().map(|record| record.timestamp().unwrap_or(now));
        let latest = times.max().unwrap_or(now);
        self.next += batch.len() as u64;
        self.bytes += records.len() as u64;
        let [id, next, now, latest] =
            [self.id.into(), self.next as i64, now, latest].map(ValueRef::Integer);
        BATCHES.put(db, &[id, next, now, latest, records[..].into()])?;
        self.save(db)
    }

    /// About `room` bytes of the records from the one numbered `from`. It ends before damage, and
    /// fails if that comes first.
    pub fn read(&self, db: &Transaction, from: u64, room: usize) -> Result<Vec<Batch>> {
        let mut select =
            db.prepare_cached("SELECT * FROM batches WHERE topic = ? AND next > ? ORDER BY next")?;
        let mut rows = select.query(params![self.id, from])?;
        let (mut batches, mut bytes, mut due) = (Vec::new(), 0, from.max(self.first));
        while bytes < room && due < self.next {
            // The number of the next record that may be whole.
            let (fault, beyond) = match rows.next()?.map(|row| (row, self.batch(db, row))) {
                Some((_, Ok((first, batch)))) if first <= due => {
                    bytes += batch.byte_size() + penstock_core::queue::ENTRY_OVERHEAD;
                    batches.push(batch.slice((due - first) as usize..batch.len()));
                    due = first + batch.len() as u64;
                    continue;
                }
                Some((_, Ok((first, _)))) => ("are missing", first),
                Some((row, Err(_))) => ("fail their checksum", row.get("next")?),
                None => ("are missing", self.next),
            };
            if batches.is_empty() {
                let (name, last) = (&self.name, beyond.min(self.next) - 1);
                return Err(corrupt(format!(
                    "records {due} to {last} of the topic {name:?} {fault}; `penstock seek` to \
                     after:{} goes on without them",
                    self.id_of(last)
                )));
            }
            break;
        }
        Ok(batches)
    }

    /// The number of the first record at or after `time`, or else `next`. A record with no
    /// timestamp counts by when it was appended.
    pub fn number_at(&self, db: &Transaction, time: i64) -> Result<u64> {
        let sql =
            "SELECT * FROM batches WHERE topic = ? AND latest_time >= ? ORDER BY next LIMIT 1";
        let found = db.query_row(sql, params![self.id, time], |row| {
            let ((first, batch), appended_at) = (self.batch(db, row)?, row.get("appended_at")?);
            let times = batch.iter().map(|it| it.timestamp().unwrap_or(appended_at));
            Ok((first, times.take_while(|&at| at < time).count() as u64))
        });
        let (first, earlier) = found.optional()?.unwrap_or((self.next, 0));
        // The batch before it was passed over on the strength of its time alone.
        BATCHES.get(db, params![self.id, first], |_| Ok(()))?;
        Ok(first + earlier)
    }

    /// Deletes the oldest batches that are past the limits. Size alone never takes the newest.
    /// Gives each subscription that this overtook, and how many records it lost. One that was
    /// behind already is left out, or an abandoned one would be reported at every commit.
    pub fn trim(
        &mut self,
        db: &Transaction,
        retention: Retention,
        now: i64,
    ) -> Result<Vec<(String, u64)>> {
        let before = self.first;
        let mut select = db.prepare_cached(
            "SELECT next, appended_at, length(records) FROM batches WHERE topic = ? ORDER BY next",
        )?;
        for row in select.query_map([self.id], |row| <(u64, i64, u64)>::try_from(row))? {
            let (next, appended_at, bytes) = row?;
            let is_over = retention.bytes.is_some_and(|limit| self.bytes > limit);
            let (too_large, age) = (is_over && next < self.next, now - appended_at);
            let too_old = retention.age_ms.is_some_and(|limit| age > limit);
            if !too_large && !too_old {
                break;
            }
            (self.first, self.bytes) = (next, self.bytes.saturating_sub(bytes));
        }
        if self.first == before {
            return Ok(Vec::new());
        }
        let delete = "DELETE FROM batches WHERE topic = ? AND next <= ?";
        execute(db, delete, params![self.id, self.first])?;
        self.save(db)?;
        let overtaken = "SELECT name, ?2 - acknowledged - 1 FROM subscriptions
                         WHERE topic = ?1 AND acknowledged + 1 < ?2 AND acknowledged + 1 >= ?3";
        let values = params![self.id, self.first, before];
        rows(db, overtaken, values, |row| row.try_into())
    }

    /// The number of the last record that a subscription has acknowledged.
    pub fn subscription(&self, db: &Transaction, name: &str) -> Result<Option<u64>> {
        SUBSCRIPTIONS.get(db, params![self.id, name], |row| row.get("acknowledged"))
    }

    pub fn set_subscription(&self, db: &Transaction, name: &str, acknowledged: u64) -> Result<()> {
        let [id, acknowledged] = [self.id.into(), acknowledged as i64].map(ValueRef::Integer);
        let row = [id, name.into(), acknowledged];
        SUBSCRIPTIONS.put(db, &row).map(drop)
    }

    fn save(&self, db: &Transaction) -> Result<()> {
        let [id, first, next, bytes] = [self.id.into(), self.first, self.next, self.bytes]
            .map(|number: u64| ValueRef::Integer(number as i64));
        let sum = checksum::of([id, self.name.as_str().into(), first, next, bytes]);
        let update = "UPDATE topics SET first = ?, next = ?, bytes = ?, sum = ? WHERE id = ?";
        execute(db, update, params![first, next, bytes, sum, id])
    }

    /// A row's records, and the number of the first.
    fn batch(&self, db: &Transaction, row: &Row) -> Result<(u64, Batch)> {
        BATCHES.check(db, row)?;
        let next: u64 = row.get("next")?;
        let ids = |len: usize| {
            let (mut data, nulls) = (Vec::new(), Vec::new());
            for number in next.checked_sub(len as u64)?..next {
                data.extend(self.id.to_be_bytes());
                data.extend(number.to_be_bytes());
            }
            let ends = (1..=len).map(|count| (count * ID_BYTES) as u32).collect();
            Some(Column { data, ends, nulls })
        };
        let records = row.get_ref("records")?.as_blob()?;
        let batch = codec::decode(&self.name, records, ids).map_err(corrupt)?;
        Ok((next - batch.len() as u64, batch))
    }
}

pub fn names(db: &Transaction) -> Result<Vec<String>> {
    let select = "SELECT name FROM topics ORDER BY name";
    rows(db, select, [], |row| row.get(0))
}

/// The token of the last transaction that a topic sink committed.
pub fn writer_token(db: &Transaction, writer: &str) -> Result<Option<Vec<u8>>> {
    WRITERS.get(db, params![writer], |row| row.get("token"))
}

pub fn set_writer_token(db: &Transaction, writer: &str, token: &[u8]) -> Result<()> {
    WRITERS.put(db, &[writer.into(), token.into()]).map(drop)
}
