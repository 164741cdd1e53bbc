//! Letters as a person looks through them: by cause, and newest first. Each call is quick however
//! many there are.

use penstock_core::{Error, Letter};
use rusqlite::params;
use serde::Serialize;

use super::Filter;
use super::query::{Order, read_page};
use super::rows::{confirmed, next_letter};
use crate::Store;
use crate::sqlite::checksum::{LETTERS, pipeline_id};
use crate::sqlite::connection::value;

/// Fewer letters are grouped quickly with no index, which would slow every insert.
const INDEXED_LETTERS: u64 = 20_000;

/// The number at which a search that begins before `?2` has passed `?3` letters, or 0.
const FLOOR: &str = "SELECT max(
    ifnull((SELECT letter FROM letters WHERE pipeline = ?1 AND letter > 0 AND letter < ?2
            ORDER BY letter DESC LIMIT 1 OFFSET ?3), 0),
    ifnull((SELECT max(last) FROM letters WHERE pipeline = ?1 AND last < ?2 - ?3), 0))";

const INDEX: &str =
    "CREATE INDEX IF NOT EXISTS letters_by_code ON letters (pipeline, code, letter, more, last)";

/// The letters that one call searches, in some tens of milliseconds.
const SEARCHED_LETTERS: u64 = 50_000;

/// The letters with one error code, and where one of the newest failed and why.
#[derive(Serialize)]
pub struct Group {
    pub code: String,
    pub count: u64,
    pub newest: u64,
    pub step: String,
    pub plugin: String,
    pub message: String,
}

#[derive(Default, Serialize)]
pub struct Page {
    pub letters: Vec<Letter>,
    /// The `before` of the next page, unless this is the last. A page may be short all the same.
    pub next: Option<u64>,
}

impl Store {
    /// The largest first.
    pub async fn letter_groups(&self, pipeline: &str) -> Result<Vec<Group>, Error> {
        let name = pipeline.to_owned();
        let Some(id) = self.read(move |db| pipeline_id(db, &name)).await? else {
            return Ok(Vec::new());
        };
        if self.read(move |db| confirmed(db, id)).await? >= INDEXED_LETTERS {
            // On a full disk they are merely counted more slowly.
            let _ = self.write(|db| db.execute_batch(INDEX)).await;
        }
        self.read(move |db| {
            let select = "SELECT code, count(*) + ifnull(sum(more), 0), max(ifnull(last, letter)), max(letter)
                          FROM letters
                          WHERE pipeline = ? AND +letter BETWEEN 1 AND ? GROUP BY 1 ORDER BY 2 DESC, 1";
            let (mut select, mut groups) = (db.prepare(select)?, Vec::new());
            let mut rows = select.query(params![id, next_letter(db, id)? - 1])?;
            while let Some(row) = rows.next()? {
                let (code, count, newest, first): (String, u64, u64, u64) = row.try_into()?;
                groups.extend(LETTERS.get(db, params![id, first], |row| {
                    Ok(Group {
                        code: code.clone(),
                        count,
                        newest,
                        step: row.get("step")?,
                        plugin: row.get("plugin")?,
                        message: row.get("message")?,
                    })
                })?);
            }
            Ok(groups)
        })
        .await
    }

    /// At most `limit` letters with numbers below `before`.
    pub async fn newest_letters(
        &self,
        pipeline: &str,
        filter: &Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Page, Error> {
        let (pipeline, filter) = (pipeline.to_owned(), filter.clone());
        let read = self.read(move |db| {
            let Some(id) = pipeline_id(db, &pipeline)? else {
                return Ok(Page::default());
            };
            let before = next_letter(db, id)?.min(before.unwrap_or(u64::MAX));
            let floor: u64 = match filter.letters.is_empty() {
                true => value(db, FLOOR, params![id, before, SEARCHED_LETTERS])?,
                false => 0,
            };
            let mut left = floor + 1..before;
            let letters = read_page(db, Some(id), &filter, &mut left, Order::NewestFirst, limit)?;
            let next = (floor > 0 || !left.is_empty()).then_some(left.end);
            Ok(Page { letters, next })
        });
        let mut page = read.await?;
        self.name_positions(&mut page.letters).await;
        Ok(page)
    }
}
