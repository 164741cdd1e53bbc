//! Numbers that the host keeps for a pipeline. One that was never set is 0.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, params};

use crate::sqlite::checksum::PLUGIN_STATE;

/// They are kept like the state of a step of this name, in eight bytes, little-endian.
const STEP: &str = "penstock";

#[derive(Clone, Copy)]
pub struct Note(&'static str);

/// 1 from `penstock pause` until `penstock resume`.
pub const PAUSED: Note = Note("paused");

/// How many letters have left in each way.
pub const REPLAYED: Note = Note("replayed");
pub const PURGED: Note = Note("purged");

/// Letters below this number are from before a reset, so the counts know nothing of them.
pub const FIRST_COUNTED: Note = Note("first-counted");

pub const SEEKS: Note = Note("seeks");

impl Note {
    pub fn get(self, db: &Connection, pipeline: i64) -> Result<u64> {
        let found = PLUGIN_STATE.get(db, params![pipeline, STEP, self.0], |row| row.get("value"));
        Ok(found?.map_or(0, u64::from_le_bytes))
    }

    pub fn set(self, db: &Connection, pipeline: i64, number: u64) -> Result<()> {
        let value = ValueRef::Blob(&number.to_le_bytes());
        let row = [
            ValueRef::Integer(pipeline),
            STEP.into(),
            self.0.into(),
            value,
        ];
        PLUGIN_STATE.put(db, &row).map(drop)
    }

    pub fn add(self, db: &Connection, pipeline: i64, count: usize) -> Result<()> {
        match count {
            0 => Ok(()),
            _ => self.set(db, pipeline, self.get(db, pipeline)? + count as u64),
        }
    }
}
