//! Names the positions of letters that were stored without, as they are read to be shown. A source
//! that may be gone by then is kept with them.

use std::sync::Arc;

use penstock_core::{Column, Error, LaterNames, Letter, MessageId, NameIds, NativeNames};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};

use crate::sqlite::checksum::SOURCES;
use crate::sqlite::connection::execute;
use crate::{Journal, Store};

impl Journal {
    /// From now on, letters may be named by this hash.
    pub async fn keep_source(&self, hash: Arc<str>, wasm: Vec<u8>) -> Result<(), Error> {
        self.write(move |db, id| {
            let row = [ValueRef::Integer(id), (*hash).into(), wasm[..].into()];
            SOURCES.put(db, &row).map(drop)
        })
        .await
    }
}

/// Only as a journal opens, since a run may hold letters that it has yet to save.
pub fn drop_unused_sources(db: &Connection, pipeline: i64) -> Result<()> {
    let delete = "DELETE FROM sources
                  WHERE pipeline = ?1 AND NOT EXISTS (SELECT 1 FROM letters WHERE pipeline = ?1)";
    execute(db, delete, [pipeline])
}

impl Store {
    pub(super) async fn name_positions(&self, letters: &mut [Letter]) {
        let Some(names) = &self.0.names else {
            return;
        };
        while let Some(source) = letters.iter().find_map(|it| it.incident.named_by.clone()) {
            let is_ours = |it: &&mut Letter| it.incident.named_by.as_ref() == Some(&source);
            let ours = Vec::from_iter(letters.iter_mut().filter(is_ours));
            let ids = Column::from_iter(ours.iter().map(|it| &it.message().id));
            let names = self.names_of(&**names, source).await.unwrap_or_else(|why| {
                tracing::warn!("ids show in the place of positions: {why}");
                Arc::new(NativeNames(MessageId::to_string))
            });
            let positions = names.name_all(&ids).await;
            for (index, letter) in ours.into_iter().enumerate() {
                let position = String::from_utf8_lossy(positions.bytes(index));
                letter.incident.set_position(position.into_owned());
            }
        }
    }

    async fn names_of(
        &self,
        names: &dyn LaterNames,
        source: Arc<str>,
    ) -> Result<Arc<dyn NameIds>, String> {
        if let Some(known) = names.of(&source).await {
            return known;
        }
        let missing = format!("this build has no source {source:?}");
        let read = self.read(move |db| {
            SOURCES.select(db, "hash = ? LIMIT 1", [source], |row| row.get("wasm"))
        });
        let wasm = read.await.map_err(|error| error.message)?.pop();
        names.of_copy(wasm.ok_or(missing)?).await
    }
}
