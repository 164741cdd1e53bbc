//! Lists and counts letters.

use penstock_core::{Error, Letter, Stage};
use rusqlite::types::Value;
use rusqlite::{Connection, Rows, params, params_from_iter};
use serde::{Deserialize, Serialize};

use super::rows::{letter, next_letter};
use crate::Store;
use crate::sqlite::checksum::{LETTERS, PIPELINES, pipeline_id};
use crate::sqlite::connection::{rows, value};
use crate::sqlite::error::corrupt;

/// A page of letters ends at this much record data, so that any number can be gone through.
const PAGE_BYTES: usize = 4 << 20;

/// The same bound, for letters with little data.
const PAGE_LETTERS: usize = 4096;

/// Chooses letters. An empty list, or `None`, allows any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub letters: Vec<u64>,
    pub codes: Vec<String>,
    pub stages: Vec<Stage>,
    pub topics: Vec<String>,
    /// In milliseconds since the Unix epoch. `since` is inclusive and `until` is not.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// The highest number, so that letters which nobody has seen yet are left alone.
    pub newest: Option<u64>,
    /// Text that stands in the record, its source record, its topic or the error's message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub search: String,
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
            // Through the index of codes, every page would have to sort all the letters.
            ("+code", serde_json::json!(self.codes)),
            ("stage", serde_json::json!(self.stages)),
            ("topic", serde_json::json!(self.topics)),
        ];
        for (column, list) in lists.into_iter().filter(|(_, list)| list.get(0).is_some()) {
            sql += &format!(" AND {column} IN (SELECT value FROM json_each(?))");
            values.push(list.to_string().into());
        }
        for (comparison, time) in [(">=", self.since), ("<", self.until)] {
            if let Some(time) = time {
                sql += &format!(" AND failed_at {comparison} ?");
                values.push(time.into());
            }
        }
        if let Some(newest) = self.newest {
            sql += &format!(" AND letter <= {newest}");
        }
        if !self.search.is_empty() {
            let text = format!("?{}", values.len() + 1);
            let columns = ["record", "source_record", "topic", "message"];
            let tests = columns.map(|it| format!("instr(CAST({it} AS BLOB), {text})"));
            sql += &format!(" AND ({})", tests.join(" OR "));
            values.push(self.search.clone().into_bytes().into());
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
            let page = read_page(
                db,
                &mut select.query(params_from_iter(values))?,
                PAGE_LETTERS,
            )?;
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
            rows(db, &sql, params_from_iter(values), |row| row.try_into())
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

pub(super) fn read_page(
    db: &Connection,
    rows: &mut Rows,
    most: usize,
) -> rusqlite::Result<Vec<Letter>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES && page.len() < most.clamp(1, PAGE_LETTERS) {
        let Some(row) = rows.next()? else { break };
        LETTERS.check(db, row)?;
        bytes += row.get::<_, usize>("bytes")?;
        page.push(letter(row)?);
    }
    Ok(page)
}

fn check_count(db: &Connection, pipeline: i64) -> rusqlite::Result<()> {
    let count = "SELECT count(*) FROM letters WHERE pipeline = ?";
    let found: i64 = value(db, count, [pipeline])?;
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
