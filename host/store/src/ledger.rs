//! What became of a pipeline's records, and an operator's orders to pause it or start it over.

use penstock_core::queue::StateChanges;
use penstock_core::{Counts, Error};
use rusqlite::{Connection, params};

use crate::checkpoint::{counts, pending, saved, set_pending, set_progress};
use crate::letters::rows::{confirmed, next_letter};
use crate::notes::{FIRST_COUNTED, PAUSED, PURGED, REPLAYED};
use crate::sqlite::checksum::{PIPELINES, pipeline_id};
use crate::sqlite::connection::{execute, value};
use crate::state_stores::rows::forget_transforms;
use crate::{Journal, Store, skips};

/// It is as quick to read with a million letters as with none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ledger {
    pub counts: Counts,
    pub dead_letters: u64,
    pub replayed: u64,
    pub purged: u64,
    pub is_paused: bool,
}

impl Store {
    /// `None` if nothing is saved of such a pipeline.
    pub async fn ledger(&self, pipeline: &str) -> Result<Option<Ledger>, Error> {
        let name = pipeline.to_owned();
        self.read(move |db| match pipeline_id(db, &name)? {
            Some(id) if has_history(db, id)? => PIPELINES.get(db, params![id], |row| {
                Ok(Ledger {
                    counts: counts(row)?,
                    dead_letters: confirmed(db, id)?,
                    replayed: REPLAYED.get(db, id)?,
                    purged: PURGED.get(db, id)?,
                    is_paused: PAUSED.get(db, id)? > 0,
                })
            }),
            _ => Ok(None),
        })
        .await
    }
}

/// A command that only looks at a pipeline also gives it a row.
fn has_history(db: &Connection, id: i64) -> rusqlite::Result<bool> {
    let select = "SELECT read > 0 OR next_letter > 1 OR digest != 0 OR file IS NOT NULL
                  OR EXISTS (SELECT * FROM reports WHERE pipeline = id)
                  OR EXISTS (SELECT * FROM plugin_state WHERE pipeline = id)
                  FROM pipelines WHERE id = ?";
    value(db, select, [id])
}

impl Journal {
    /// Says whether that is a change.
    pub async fn set_paused(&self, is_paused: bool) -> Result<bool, Error> {
        self.write(move |db, id| {
            let was_paused = PAUSED.get(db, id)? > 0;
            PAUSED.set(db, id, is_paused.into())?;
            Ok(was_paused != is_paused)
        })
        .await
    }

    /// Forgets the counts, the last failure and the transforms' stores, and with `forget_source` the
    /// source's positions and state. The sink's token stays, since its destination does.
    pub async fn reset(&self, forget_source: bool) -> Result<(), Error> {
        self.write(move |db, id| {
            if forget_source {
                let saved = saved(db, id)?;
                let moves = saved.positions.into_keys().map(|topic| (topic, None));
                let state =
                    StateChanges::from_iter(saved.state.keys().map(|key| (key.clone(), None)));
                set_progress(db, id, moves.collect(), &state)?;
            }
            let mut checkpoint = pending(db, id)?;
            if let Some(it) = &mut checkpoint {
                (it.positions, it.state, it.counts, it.further_skips) = Default::default();
            }
            set_pending(db, id, checkpoint.as_ref())?;
            skips::remove(db, id, |_| true)?;
            forget_transforms(db, id)?;
            let last =
                "SELECT ifnull(max(ifnull(last, letter)), 0) FROM letters WHERE pipeline = ?";
            let first_counted = next_letter(db, id)?.max(value::<u64>(db, last, [id])? + 1);
            for (note, number) in [(REPLAYED, 0), (PURGED, 0), (FIRST_COUNTED, first_counted)] {
                note.set(db, id, number)?;
            }
            execute(db, "DELETE FROM reports WHERE pipeline = ?", [id])?;
            let update = "UPDATE pipelines SET read = 0, written = 0, filtered = 0, skipped = 0,
                          pass_read = 0, pass_skipped = 0 WHERE id = ?";
            execute(db, update, [id])
        })
        .await?;
        self.clear_doubt().await.map(drop)
    }
}
