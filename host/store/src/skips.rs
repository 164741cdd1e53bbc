//! The records that `penstock skip` has answered for, until they are committed. They can be several,
//! as no commit ends within a transaction of the source.

use penstock_core::MessageId;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Row, params};

use crate::sqlite::checksum::PLUGIN_STATE;
use crate::sqlite::connection::execute;
use crate::sqlite::error::corrupt;

/// They are kept like the state of a step of this name, under `ID TOPIC`, with no value. In a database
/// that had room for only one, that one is in the pipeline's own row.
const STEP: &str = "skip";

/// A topic, with its secrets hidden, and an id.
pub type Skip = (String, MessageId);

/// Gives what they add to the pipeline's digest too.
pub fn all(db: &Connection, pipeline: i64) -> Result<(Vec<Skip>, i64)> {
    let mut digest = 0;
    let read = |row: &Row| {
        digest += row.get::<_, i64>("sum")?;
        let key = row.get_ref("key")?.as_str()?.split_once(' ');
        let (id, topic) = key.ok_or_else(|| corrupt("a skipped record has no topic"))?;
        let id = hex::decode(id).map_err(corrupt)?;
        Ok((topic.to_owned(), MessageId::from_bytes(id)))
    };
    let ours = "pipeline = ? AND step = ?";
    let mut skips = PLUGIN_STATE.select(db, ours, params![pipeline, STEP], read)?;
    let in_row = |row: &Row| {
        let id = row.get::<_, Option<Vec<u8>>>("skip_id")?;
        Ok(Option::zip(
            row.get("skip_topic")?,
            id.map(MessageId::from_bytes),
        ))
    };
    let select = "SELECT skip_topic, skip_id FROM pipelines WHERE id = ?";
    skips.extend(db.prepare_cached(select)?.query_row([pipeline], in_row)?);
    Ok((skips, digest))
}

pub fn add(db: &Connection, pipeline: i64, skip: &Skip) -> Result<()> {
    set(db, pipeline, skip, Some(ValueRef::Blob(&[])))
}

/// Removes those that pass `test`.
pub fn remove(db: &Connection, pipeline: i64, test: impl Fn(&Skip) -> bool) -> Result<()> {
    let (skips, _) = all(db, pipeline)?;
    for skip @ (topic, id) in skips.iter().filter(|skip| test(skip)) {
        set(db, pipeline, skip, None)?;
        let update = "UPDATE pipelines SET skip_topic = NULL, skip_id = NULL
                      WHERE id = ? AND skip_topic = ? AND skip_id = ?";
        execute(db, update, params![pipeline, topic, id.as_bytes()])?;
    }
    Ok(())
}

fn set(db: &Connection, pipeline: i64, (topic, id): &Skip, value: Option<ValueRef>) -> Result<()> {
    let key = format!("{} {topic}", hex::encode(id.as_bytes()));
    let key = [ValueRef::Integer(pipeline), STEP.into(), (&*key).into()];
    let update = "UPDATE pipelines SET digest = digest + ? WHERE id = ?";
    execute(db, update, [PLUGIN_STATE.set(db, &key, value)?, pipeline])
}
