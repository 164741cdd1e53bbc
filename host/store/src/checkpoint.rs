//! How a pipeline's checkpoints are saved and read. Each function runs in the caller's transaction.

use std::collections::BTreeMap;

use penstock_core::queue::{SourceState, StateChanges};
use penstock_core::text::hide_secrets;
use penstock_core::{Batch, Counts, MessageId, Position};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::letters::{rows as letters, settle_replayed};
use crate::skips::{self, Skip};
use crate::sqlite::checksum::{PIPELINES, PLUGIN_STATE, POSITIONS};
use crate::sqlite::connection::{execute, value};
use crate::sqlite::error::corrupt;

/// The only step whose state is kept here. Others have state stores.
const SOURCE: &str = "source";

/// What one commit changes. It is stored as JSON while it is pending.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// `None` forgets the topic.
    pub positions: BTreeMap<String, Option<MessageId>>,
    /// The source's writes.
    #[serde(default, with = "hex_values")]
    pub state: StateChanges,
    /// The changes to each state store, by its name. While pending, they are kept with the store.
    #[serde(skip)]
    pub stores: Vec<(String, Batch)>,
    pub counts: Counts,
    /// Skips of a source record beyond its first, which only handlers count.
    #[serde(default)]
    pub further_skips: u64,
    /// Letters that a replay has delivered, filtered out or revised.
    pub replayed: Vec<u64>,
    /// Those of them that did not fail again, and whether each was filtered out.
    #[serde(default)]
    pub recovered: Vec<(u64, bool)>,
    /// Letters under whose keys a later record is written.
    #[serde(default)]
    pub superseded: Vec<u64>,
    /// With a token, the checkpoint is pending until the sink has committed.
    #[serde(with = "hex_token")]
    pub token: Option<Vec<u8>>,
}

mod hex_token {
    use super::*;

    pub fn serialize<S: Serializer>(token: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        token.as_ref().map(hex::encode).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(hex::decode).transpose().map_err(de::Error::custom)
    }
}

mod hex_values {
    use super::*;

    pub fn serialize<S: Serializer>(changes: &StateChanges, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map((changes.iter()).map(|(key, value)| (key, value.as_ref().map(hex::encode))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<StateChanges, D::Error> {
        (BTreeMap::<String, Option<String>>::deserialize(from)?.into_iter())
            .map(|(key, text)| Ok((key, text.map(hex::decode).transpose()?)))
            .collect::<Result<_, hex::FromHexError>>()
            .map_err(de::Error::custom)
    }
}

/// New positions. `None` forgets the topic.
pub type Moves = Vec<(String, Option<Position>)>;

/// What a sink needs when it opens.
#[derive(Debug, Default)]
pub struct Recovery {
    /// The token of the checkpoint that is pending.
    pub pending: Option<Vec<u8>>,
    /// The token of the last confirmed commit, unless the sink has ended cleanly since.
    pub token: Option<Vec<u8>>,
    /// That token, if it has.
    pub last_token: Option<Vec<u8>>,
    /// Why the sink may have lost commits.
    pub doubt: Option<String>,
}

/// The confirmed state.
#[derive(Debug, Default)]
pub struct Saved {
    pub counts: Counts,
    pub pass_read: u64,
    pub pass_skipped: u64,
    pub positions: BTreeMap<String, Position>,
    pub state: SourceState,
    pub skips: Vec<Skip>,
}

pub fn saved(db: &Connection, id: i64) -> Result<Saved> {
    let (skips, mut digest) = skips::all(db, id)?;
    let positions = POSITIONS.select(db, "pipeline = ?", [id], |row| {
        digest += row.get::<_, i64>("sum")?;
        Ok((row.get(1)?, decode_position(row.get_ref(2)?.as_str()?)?))
    })?;
    let of_source = "pipeline = ? AND step = ?";
    let state = PLUGIN_STATE.select(db, of_source, params![id, SOURCE], |row| {
        digest += row.get::<_, i64>("sum")?;
        Ok((row.get(2)?, row.get(3)?))
    })?;
    let saved = PIPELINES.get(db, params![id], |row| pipeline(row, digest))?;
    Ok(Saved {
        positions: positions.into_iter().collect(),
        state: state.into_iter().collect(),
        skips,
        ..saved.ok_or(rusqlite::Error::QueryReturnedNoRows)?
    })
}

/// What the pipeline's own row holds. `digest` is that of its positions and state, as they were read.
fn pipeline(row: &Row, digest: i64) -> Result<Saved> {
    if row.get::<_, i64>("digest")? != digest {
        let name: String = row.get("name")?;
        return Err(corrupt(format!(
            "a position or a plugin's state is missing from the pipeline {name:?}, or is not the \
             one that it saved"
        )));
    }
    Ok(Saved {
        counts: counts(row)?,
        pass_read: row.get("pass_read")?,
        pass_skipped: row.get("pass_skipped")?,
        ..Saved::default()
    })
}

pub fn counts(row: &Row) -> Result<Counts> {
    let [read, written, filtered, skipped] =
        ["read", "written", "filtered", "skipped"].map(|column| row.get(column));
    Ok(Counts::new(read?, written?, filtered?, skipped?))
}

pub fn pending(db: &Connection, id: i64) -> Result<Option<Checkpoint>> {
    let json: Option<String> = value(db, "SELECT pending FROM pipelines WHERE id = ?", [id])?;
    let checkpoint = json.as_deref().map(serde_json::from_str);
    checkpoint.transpose().map_err(corrupt)
}

pub fn set_pending(db: &Connection, id: i64, checkpoint: Option<&Checkpoint>) -> Result<()> {
    let json = checkpoint.map(serde_json::to_string).transpose();
    let update = "UPDATE pipelines SET pending = ? WHERE id = ?";
    execute(db, update, params![json.map_err(corrupt)?, id])
}

pub fn apply(db: &Connection, id: i64, checkpoint: &Checkpoint) -> Result<()> {
    let positions = (checkpoint.positions.iter())
        .map(|(topic, last)| (topic.clone(), last.clone().map(Position::After)));
    set_progress(db, id, positions.collect(), &checkpoint.state)?;
    settle_replayed(db, id, &checkpoint.replayed, &checkpoint.recovered)?;
    letters::confirm_pending(db, id)?;
    letters::supersede(db, id, &checkpoint.superseded)?;
    let update = "UPDATE pipelines SET read = read + ?1, written = written + ?2,
                  filtered = filtered + ?3, skipped = skipped + ?4, pass_read = pass_read + ?1,
                  pass_skipped = pass_skipped + ?4 + ?5, token = ?6, last_token = NULL WHERE id = ?7";
    let (n, more, token) = (
        checkpoint.counts,
        checkpoint.further_skips,
        &checkpoint.token,
    );
    let values = params![n.read, n.written, n.filtered, n.skipped, more, token, id];
    execute(db, update, values)
}

/// Sets positions and the source's state, and keeps the pipeline's digest in step.
pub fn set_progress(db: &Connection, id: i64, moves: Moves, state: &StateChanges) -> Result<()> {
    // An answer from `skip` is spent once its record is behind us.
    skips::remove(db, id, |(of, skipped)| {
        moves.iter().any(|(topic, position)| {
            matches!(position, Some(Position::After(last)) if skipped <= last)
                && *of == hide_secrets(topic)
        })
    })?;
    let (pipeline, mut added) = (ValueRef::Integer(id), 0);
    for (topic, position) in moves {
        let text = position.as_ref().map(encode_position);
        let key = [pipeline, topic.as_str().into()];
        added += POSITIONS.set(db, &key, text.as_deref().map(Into::into))?;
    }
    for (key, value) in state {
        let key = [pipeline, SOURCE.into(), key.as_str().into()];
        added += PLUGIN_STATE.set(db, &key, value.as_deref().map(Into::into))?;
    }
    let update = "UPDATE pipelines SET digest = digest + ? WHERE id = ?";
    execute(db, update, [added, id])
}

/// As a person types it, but for a time, since the calendar does not reach every `i64`.
fn encode_position(position: &Position) -> String {
    match position {
        Position::Time(ms) => format!("time:{ms}"),
        other => other.to_string(),
    }
}

fn decode_position(text: &str) -> Result<Position> {
    match text.strip_prefix("time:") {
        Some(ms) => ms.parse().map(Position::Time).map_err(corrupt),
        None => text.parse().map_err(corrupt),
    }
}
