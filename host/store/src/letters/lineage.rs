//! The letters that came from one source record, and how a replay of them moves the counts.

use std::collections::HashSet;

use penstock_core::{Error, Letter, Record};
use rusqlite::{Connection, Result, params};

use super::rows::{delete, letter, separate};
use crate::Store;
use crate::notes::{FIRST_COUNTED, REPLAYED};
use crate::sqlite::checksum::{LETTERS, pipeline_id};
use crate::sqlite::connection::{execute, value};

/// The topic and id matter where some letters of a record went to a sink, and got no number.
const RELATED: &str = "pipeline = ? AND letter BETWEEN ? AND ? AND topic = ? AND id = ?";

/// The stored letters of one source record.
#[derive(Default)]
pub struct Family {
    pub numbers: Vec<u64>,
    pub source: Option<Record>,
    /// Whether any of them is.
    pub superseded: bool,
}

impl Store {
    pub async fn family(&self, pipeline: &str, of: &Letter) -> Result<Family, Error> {
        let (pipeline, (first, last)) = (pipeline.to_owned(), numbers_of_family(of));
        let (topic, id) = (of.message().topic.clone(), of.message().id.clone());
        self.read(move |db| {
            let values = params![
                pipeline_id(db, &pipeline)?,
                first,
                last,
                topic,
                id.as_bytes()
            ];
            let mut family = Family::default();
            for letter in LETTERS.select(db, RELATED, values, letter)? {
                // One that a replay has split again no longer stands for its whole part.
                if letter.lineage.as_ref().is_some_and(|it| it.parts == 0) {
                    continue;
                }
                family.numbers.push(letter.number);
                family.superseded |= letter.superseded;
                family.source = (family.source).or(letter.lineage.and_then(|it| it.source));
            }
            Ok(family)
        })
        .await
    }
}

fn numbers_of_family(letter: &Letter) -> (i64, i64) {
    let (before, after) = (letter.lineage.as_ref()).map_or((0, 0), |it| (it.before, it.after));
    let number = letter.number as i64;
    (
        (number - i64::from(before)).max(1),
        number + i64::from(after),
    )
}

/// Deletes the `replayed` letters. A source record stops counting as skipped once its last letter
/// is among those `recovered`.
pub fn settle_replayed(
    db: &Connection,
    pipeline: i64,
    replayed: &[u64],
    recovered: &[(u64, bool)],
) -> Result<()> {
    if replayed.is_empty() {
        return Ok(());
    }
    replayed
        .iter()
        .try_for_each(|&number| separate(db, pipeline, number))?;
    let done: HashSet<_> = recovered.iter().map(|(number, _)| number).collect();
    for number in replayed.iter().filter(|number| !done.contains(number)) {
        delete(db, pipeline, "letter = ?", *number)?;
    }
    let first_counted = FIRST_COUNTED.get(db, pipeline)?;
    for &(number, is_filtered) in recovered {
        let found = LETTERS.get(db, params![pipeline, number], letter)?;
        delete(db, pipeline, "letter = ?", number)?;
        if let Some(letter) = found
            && number >= first_counted
            && is_last_of_its_record(db, pipeline, &letter)?
        {
            let update = "UPDATE pipelines SET skipped = skipped - 1, filtered = filtered + ?
                          WHERE id = ? AND skipped > 0";
            execute(db, update, params![is_filtered, pipeline])?;
        }
    }
    REPLAYED.add(db, pipeline, recovered.len())
}

fn is_last_of_its_record(db: &Connection, pipeline: i64, gone: &Letter) -> Result<bool> {
    let (message, (first, last)) = (gone.message(), numbers_of_family(gone));
    let has_any = |from: i64, to: i64| {
        let select = format!("SELECT EXISTS (SELECT * FROM letters WHERE {RELATED})");
        let values = params![pipeline, from, to, message.topic, message.id.as_bytes()];
        value::<bool>(db, &select, values)
    };
    let stands_alone = gone.lineage.as_ref().is_some_and(|it| it.parts == 0);
    // A letter that has just failed again waits under its negative number.
    Ok(!stands_alone && (first == last || !(has_any(first, last)? || has_any(-last, -first)?)))
}
