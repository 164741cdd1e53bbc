//! Lists and counts letters.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use penstock_core::{Error, Letter};
use rusqlite::{Connection, Row, params, params_from_iter};

use super::Filter;
use super::group::SPAN;
use super::rows::{amount, letters, next_letter};
use crate::Store;
use crate::sqlite::checksum::{LETTERS, PIPELINES, pipeline_id};
use crate::sqlite::connection::{rows, value};
use crate::sqlite::error::corrupt;

/// A page of letters ends at this much record data, so that any number can be gone through.
const PAGE_BYTES: usize = 4 << 20;

/// The same bound, for letters with little data.
const PAGE_LETTERS: usize = 4096;

impl Store {
    /// The next page of letters numbered above `after`, oldest first. Empty at the end.
    pub async fn letters(
        &self,
        pipeline: &str,
        filter: &Filter,
        after: u64,
    ) -> Result<Vec<Letter>, Error> {
        let (pipeline, filter) = (pipeline.to_owned(), filter.clone());
        let read = self.read(move |db| {
            let id = pipeline_id(db, &pipeline)?;
            let (mut page, mut left) = (Vec::new(), after.saturating_add(1)..i64::MAX as u64);
            while page.is_empty() && !left.is_empty() {
                page = read_page(db, id, &filter, &mut left, Order::OldestFirst, PAGE_LETTERS)?;
            }
            // Only at the end, so that a missing letter hides none of the others.
            if let Some(id) = id.filter(|_| page.is_empty() && filter == Filter::default()) {
                check_count(db, id)?;
            }
            Ok(page)
        });
        let mut page = read.await?;
        self.name_positions(&mut page).await;
        Ok(page)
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
            let single = format!(
                "SELECT code, count(*) FROM letters WHERE {condition} AND last IS NULL GROUP BY 1"
            );
            let mut counts: Vec<(String, u64)> =
                rows(db, &single, params_from_iter(&values), |row| row.try_into())?;
            let groups = format!("SELECT * FROM letters WHERE {condition} AND last IS NOT NULL");
            counts.extend(rows(db, &groups, params_from_iter(&values), |row| {
                let count = match filter.takes_whole(row)? {
                    true => amount(row).0 as u64,
                    false => matching(db, &filter, row)?.len() as u64,
                };
                Ok((row.get("code")?, count))
            })?);
            let mut totals = BTreeMap::new();
            for (code, count) in counts.into_iter().filter(|it| it.1 > 0) {
                *totals.entry(code).or_default() += count;
            }
            let mut totals = Vec::from_iter(totals);
            totals.sort_by_key(|&(_, count): &(String, u64)| Reverse(count));
            Ok(totals)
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
}

/// At most `most` letters from one end of the numbers `left`, which then has those not looked at.
pub(super) fn read_page(
    db: &Connection,
    pipeline: Option<i64>,
    filter: &Filter,
    left: &mut Range<u64>,
    order: Order,
    most: usize,
) -> rusqlite::Result<Vec<Letter>> {
    let (condition, values) = filter.condition(pipeline);
    let (most, mut covered) = (most.clamp(1, PAGE_LETTERS), left.clone());
    let direction = if order == Order::NewestFirst {
        "DESC"
    } else {
        "ASC"
    };
    // The range comes first, since SQLite starts from the first bounds that it is given.
    let mut select = db.prepare(&format!(
        "SELECT * FROM letters WHERE letter >= {} AND letter < {} AND {condition}
 ORDER BY letter {direction}",
        left.start, left.end
    ))?;
    let (mut found, mut page, mut bytes) =
        (select.query(params_from_iter(&values))?, Vec::new(), 0);
    while let Some(row) = found.next()? {
        if bytes >= PAGE_BYTES || page.len() >= most {
            match order {
                Order::OldestFirst => covered.end = row.get("letter")?,
                Order::NewestFirst => covered.start = row.get::<_, u64>("letter")? + 1,
            }
            break;
        }
        page.extend(matching(db, filter, row)?);
        bytes += amount(row).1 as usize;
    }
    let start = covered.start;
    let reaching_in = format!(
        "SELECT * FROM letters INDEXED BY letter_groups
 WHERE last >= {start} AND last < {start} + {SPAN} AND letter < {start} AND {condition}"
    );
    for more in rows(db, &reaching_in, params_from_iter(&values), |row| {
        matching(db, filter, row)
    })? {
        page.extend(more);
    }
    page.retain(|it| covered.contains(&it.number));
    page.sort_unstable_by_key(|it| it.number);
    if order == Order::NewestFirst {
        page.reverse();
    }
    let next = page.get(most).map(|it| it.number);
    match order {
        Order::OldestFirst => left.start = next.unwrap_or(covered.end),
        Order::NewestFirst => left.end = next.map_or(covered.start, |it| it + 1),
    }
    page.truncate(most);
    Ok(page)
}

fn matching(db: &Connection, filter: &Filter, row: &Row) -> rusqlite::Result<Vec<Letter>> {
    LETTERS.check(db, row)?;
    let (mut found, takes_whole) = (letters(row)?, filter.takes_whole(row)?);
    found.retain(|letter| takes_whole || filter.takes(letter));
    Ok(found)
}

fn check_count(db: &Connection, pipeline: i64) -> rusqlite::Result<()> {
    let count = "SELECT count(*) + (SELECT ifnull(sum(more), 0) FROM letters
                 WHERE pipeline = ?1 AND last IS NOT NULL) FROM letters WHERE pipeline = ?1";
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
