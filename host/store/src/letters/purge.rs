//! Deletes dead letters and gives their space back, even on a full disk.

use std::path::Path;
use std::time::Duration;

use penstock_core::{Error, Letter};
use rusqlite::{Connection, Result, TransactionBehavior, params, params_from_iter};

use super::{Filter, rows};
use crate::notes::PURGED;
use crate::sqlite::checksum::{LETTERS, PIPELINES, pipeline_id};
use crate::sqlite::connection::{
    BUSY_TIMEOUT, PAGE_BYTES, connection, database_path, execute, log_path,
};
use crate::sqlite::error::{explain, is_full};
use crate::sqlite::reserve;
use crate::store::blocking;
use crate::{Store, disk};

/// About how many pages one transaction changes, unless the disk has no room for that.
const STEP_PAGES: u64 = 512;

/// Letters that lie apart cost a page each, and neighbours far less.
const LETTERS_PER_PAGE: u64 = 8;

/// The size at which SQLite itself would move the log into the database.
const LOG_BYTES: u64 = 16 << 20;

/// Pipelines cannot commit while we wait for readers to leave the log.
const READER_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Step {
    rows: Vec<Chosen>,
    deleted: usize,
    /// The number of the last row that was looked at.
    lowest: Option<i64>,
}

/// A row to delete.
struct Chosen {
    first: i64,
    amount: (i64, i64),
    /// Those of its group that do not match.
    kept: Vec<Letter>,
}

impl Store {
    /// Gives how many were deleted.
    pub async fn purge_letters(&self, pipeline: &str, filter: &Filter) -> Result<usize, Error> {
        let (store, pipeline, filter) = (self.clone(), pipeline.to_owned(), filter.clone());
        blocking(move || {
            store.check_present()?;
            let folder = store.folder();
            purge(folder, &pipeline, &filter).map_err(|error| explain(folder, &error))
        })
        .await
    }
}

fn purge(folder: &Path, pipeline: &str, filter: &Filter) -> Result<usize> {
    let mut db = connection(&database_path(folder))?;
    // Pages that a commit cuts off the end of the file then never reach the log.
    db.execute_batch("PRAGMA cache_spill = OFF; PRAGMA wal_autocheckpoint = 0;")?;
    let Some(pipeline) = pipeline_id(&db, pipeline)? else {
        return Ok(0);
    };
    let released = reserve::release(folder);
    let deleted = delete(&mut db, folder, pipeline, filter);
    let _ = empty_log(&db);
    drop(released);
    let _ = reserve::keep(folder, reserve::letter_bytes(&db)?);
    deleted
}

fn delete(db: &mut Connection, folder: &Path, pipeline: i64, filter: &Filter) -> Result<usize> {
    let (mut deleted, mut before, mut pages) = (0, i64::MAX, STEP_PAGES);
    loop {
        match step(db, pipeline, filter, before, pages) {
            Ok((Step { lowest: None, .. }, freed)) if freed < pages => return Ok(deleted),
            Ok((step, _)) => {
                (deleted, before) = (deleted + step.deleted, step.lowest.unwrap_or(0));
                // An attempt that fails for want of space would leave us none.
                let log = log_path(folder).metadata().map_or(0, |log| log.len());
                if (LOG_BYTES..disk::free_bytes(folder)).contains(&log) {
                    empty_log(db)?;
                }
            }
            Err(error) if pages > 1 && is_full(&error) => {
                let _ = empty_log(db);
                pages /= 2;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Deletes the newest letters below `before`, since they lie at the end of the file, which can be
/// cut off with no page to move. Also gives how many pages were given back.
fn step(
    db: &mut Connection,
    pipeline: i64,
    filter: &Filter,
    before: i64,
    pages: u64,
) -> Result<(Step, u64)> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut step = choose(&db, pipeline, filter, before, pages)?;
    PIPELINES.amend(&db, params![pipeline], || {
        for Chosen {
            first,
            amount: (count, bytes),
            kept,
        } in std::mem::take(&mut step.rows)
        {
            execute(
                &db,
                "DELETE FROM letters WHERE pipeline = ? AND letter = ?",
                [pipeline, first],
            )?;
            rows::tally(&db, pipeline, -count, -bytes)?;
            if !kept.is_empty() {
                rows::put_back(&db, pipeline, kept, true)?;
            }
        }
        if step.lowest.is_none() && *filter == Filter::default() {
            rows::recount(&db, pipeline)?;
        }
        PURGED.add(&db, pipeline, step.deleted)
    })?;
    // Each step of this statement gives one page back to the file system.
    let freed = db
        .prepare(&format!("PRAGMA incremental_vacuum({pages})"))?
        .query_map([], |_| Ok(1))?
        .sum::<Result<u64>>()?;
    db.commit().map(|()| (step, freed))
}

fn choose(
    db: &Connection,
    pipeline: i64,
    filter: &Filter,
    before: i64,
    pages: u64,
) -> Result<Step> {
    let (condition, values) = filter.condition(Some(pipeline));
    let limit = pages * LETTERS_PER_PAGE;
    let mut select = db.prepare(&format!(
        "SELECT * FROM letters WHERE letter < {before} AND {condition}
         ORDER BY letter DESC LIMIT {limit}"
    ))?;
    let by_number = Filter {
        letters: filter.letters.clone(),
        ..Filter::default()
    };
    let mut rows = select.query(params_from_iter(values))?;
    let (mut step, mut bytes) = (Step::default(), 0);
    while bytes < pages * PAGE_BYTES / 2
        && let Some(row) = rows.next()?
    {
        let (first, amount): (i64, _) = (row.get("letter")?, rows::amount(row));
        (step.lowest, bytes) = (Some(first), bytes + amount.1 as u64);
        let mut kept = Vec::new();
        match LETTERS.check(db, row) {
            Ok(()) if filter.takes_whole(row)? => {}
            Ok(()) => kept.extend(
                rows::letters(row)?
                    .into_iter()
                    .filter(|it| !filter.takes(it)),
            ),
            // A damaged letter may match by mistake, but deleting it by its number is how to go on.
            Err(_)
                if *filter == by_number
                    && (filter.letters.is_empty() || filter.letters.contains(&(first as u64))) => {}
            Err(damage) => return Err(damage),
        }
        if let count @ 1.. = amount.0 as usize - kept.len() {
            step.deleted += count;
            step.rows.push(Chosen {
                first,
                amount,
                kept,
            });
        }
    }
    Ok(step)
}

/// Moves the log into the database, and cuts both files to size.
fn empty_log(db: &Connection) -> Result<()> {
    db.busy_timeout(READER_TIME)?;
    let emptied = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    db.busy_timeout(BUSY_TIMEOUT).and(emptied)
}
