//! Changes stores. Each function runs in the caller's transaction.

use penstock_core::store::{ENTRY_BYTES, now};
use penstock_core::{Batch, Column};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Result, params, params_from_iter};

use super::OF_A_TRANSFORM;
use crate::codec;
use crate::sqlite::checksum::{self, ENTRIES, STORES};
use crate::sqlite::connection::{execute, rows, value};
use crate::sqlite::error::corrupt;

/// Past this size, reading every entry would delay each start, and one is checked when it is read.
const FULL_CHECK_BYTES: i64 = 64 << 20;

/// Saves a checkpoint's changes to each store, either for good or as pending.
pub fn save(
    db: &Connection,
    pipeline: i64,
    all: &[(String, Batch)],
    is_pending: bool,
) -> Result<()> {
    for (name, changes) in all {
        let insert = "INSERT INTO stores VALUES (NULL, ?, ?, 0, 0, NULL, 0) ON CONFLICT DO NOTHING";
        if db
            .prepare_cached(insert)?
            .execute(params![pipeline, name])?
            > 0
        {
            STORES.seal(db, params![db.last_insert_rowid()])?;
        }
        let select = "SELECT id FROM stores WHERE pipeline = ? AND name = ?";
        let id: i64 = value(db, select, params![pipeline, name])?;
        STORES.amend(db, params![id], || match is_pending {
            true => set_pending(db, id, Some(codec::encode(changes))),
            false => apply(db, id, changes),
        })?;
    }
    Ok(())
}

/// Applies or drops the pending changes.
pub fn resolve(db: &Connection, pipeline: i64, took_effect: bool) -> Result<()> {
    let pending = STORES.select(
        db,
        "pipeline = ? AND pending IS NOT NULL",
        [pipeline],
        |row| {
            let changes = codec::decode("", row.get_ref("pending")?.as_blob()?, |_| {
                Some(Column::default())
            });
            Ok((row.get::<_, i64>("id")?, changes.map_err(corrupt)?))
        },
    )?;
    for (id, changes) in pending {
        set_pending(db, id, None)?;
        if took_effect {
            apply(db, id, &changes)?;
        }
        STORES.seal(db, params![id])?;
    }
    Ok(())
}

fn set_pending(db: &Connection, id: i64, changes: Option<Vec<u8>>) -> Result<()> {
    execute(
        db,
        "UPDATE stores SET pending = ? WHERE id = ?",
        params![changes, id],
    )
}

fn apply(db: &Connection, id: i64, changes: &Batch) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?)")?;
    let mut measure =
        db.prepare_cached("SELECT length(value) FROM entries WHERE store = ? AND key = ?")?;
    let mut delete = db.prepare_cached("DELETE FROM entries WHERE store = ? AND key = ?")?;
    let (mut count, mut bytes) = (0, 0);
    for change in changes.iter() {
        let key = change.key().unwrap_or_default();
        let size = |value: usize| (ENTRY_BYTES + key.len() + value) as i64;
        let row = change.value().map(|value| {
            let expires = change.timestamp().map_or(ValueRef::Null, ValueRef::Integer);
            let row = [ValueRef::Integer(id), key.into(), value.into(), expires];
            (count, bytes) = (count + 1, bytes + size(value.len()));
            row.into_iter()
                .chain([ValueRef::Integer(checksum::of(row))])
        });
        let mut add = || {
            row.clone()
                .map_or(Ok(0), |row| insert.execute(params_from_iter(row)))
        };
        // Most keys are new, and then this is all.
        if add()? == 0
            && let Some(old) = measure
                .query_row(params![id, key], |row| row.get(0))
                .optional()?
        {
            delete.execute(params![id, key])?;
            add()?;
            (count, bytes) = (count - 1, bytes - size(old));
        }
    }
    tally(db, id, count, bytes)?;
    expire(db, id)
}

fn expire(db: &Connection, id: i64) -> Result<()> {
    let (expired, time) = ("FROM entries WHERE store = ? AND expires <= ?", now());
    let select = format!(
        "SELECT count(*), ifnull(sum({ENTRY_BYTES} + length(key) + length(value)), 0) {expired}"
    );
    let (count, bytes): (i64, i64) = db
        .prepare_cached(&select)?
        .query_row([id, time], |row| row.try_into())?;
    execute(db, &format!("DELETE {expired}"), [id, time])?;
    tally(db, id, -count, -bytes)
}

fn tally(db: &Connection, id: i64, count: i64, bytes: i64) -> Result<()> {
    execute(
        db,
        "UPDATE stores SET count = count + ?, bytes = bytes + ? WHERE id = ?",
        [count, bytes, id],
    )
}

/// Looks for damage in the pipeline's stores, and deletes what has expired.
pub fn tidy(db: &Connection, pipeline: i64) -> Result<()> {
    let select = "SELECT id, name, count, bytes FROM stores WHERE pipeline = ?";
    let stores: Vec<(i64, String, usize, i64)> =
        rows(db, select, [pipeline], |row| row.try_into())?;
    for (id, name, count, bytes) in stores {
        if bytes <= FULL_CHECK_BYTES
            && ENTRIES.select(db, "store = ?", [id], |_| Ok(()))?.len() != count
        {
            return Err(corrupt(format!(
                "a value is missing from the state store {name:?}"
            )));
        }
        STORES.amend(db, params![id], || expire(db, id))?;
    }
    Ok(())
}

pub fn forget_transforms(db: &Connection, pipeline: i64) -> Result<()> {
    let stores = "FROM stores WHERE pipeline = ? AND instr(name, ?) = 1";
    let values = params![pipeline, OF_A_TRANSFORM];
    execute(
        db,
        &format!("DELETE FROM entries WHERE store IN (SELECT id {stores})"),
        values,
    )?;
    execute(db, &format!("DELETE {stores}"), values)
}
