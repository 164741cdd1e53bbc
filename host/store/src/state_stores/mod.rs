//! What is committed of the state stores of transforms and sinks.

mod reader;
pub(crate) mod rows;

use penstock_core::{Error, StateStore};
use rusqlite::params;

use self::reader::Reader;
use crate::sqlite::checksum::{STORES, pipeline_id};
use crate::{Journal, Store};

/// How the name of a transform's store begins. A sink's store outlives a reset, as its destination does.
pub const OF_A_TRANSFORM: &str = "transform ";

impl Journal {
    /// Nothing is read or made until the store is used.
    pub fn state_store(&self, name: &str) -> StateStore {
        StateStore::over(Reader::new(self.store().clone(), self.id, name))
    }

    /// Before a run: deletes what has expired, and looks for damage. Gives the stores' names.
    pub async fn open_state_stores(&self) -> Result<Vec<String>, Error> {
        let names = self.store().state_stores(self.name()).await?;
        if !names.is_empty() {
            self.write(|db, id| rows::tidy(db, id)).await?;
        }
        Ok(names)
    }
}

impl Store {
    /// The names of those that hold anything.
    pub async fn state_stores(&self, pipeline: &str) -> Result<Vec<String>, Error> {
        let pipeline = pipeline.to_owned();
        self.read(move |db| {
            let id = pipeline_id(db, &pipeline)?;
            STORES.select(db, "pipeline = ? AND count > 0", params![id], |row| {
                row.get("name")
            })
        })
        .await
    }
}
