//! One pipeline's positions, counts and checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use penstock_core::queue::StateChanges;
use penstock_core::{Error, MessageId, code};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Transaction, params, params_from_iter};
use serde::de::DeserializeOwned;

use crate::checkpoint::{
    Checkpoint, Moves, Recovery, Saved, apply, pending, saved, set_pending, set_progress,
};
use crate::letters::positions::drop_unused_sources;
use crate::letters::rows::{self as letters, NewLetter};
use crate::notes::SEEKS;
use crate::sqlite::checksum::{PIPELINES, REPORTS, pipeline_id};
use crate::sqlite::connection::{execute, value};
use crate::sqlite::error::{FULL, corrupt};
use crate::sqlite::reserve;
use crate::state_stores::rows as stores;
use crate::store::blocking;
use crate::{Lock, Store, skips};

/// The right to move one pipeline's state, and the means. Clones share the lock.
#[derive(Clone)]
pub struct Journal {
    store: Store,
    pub(super) id: i64,
    name: Arc<str>,
    known_as: Arc<str>,
    instance: Arc<str>,
    pub max_letter_bytes: u64,
    seeks: Arc<AtomicU64>,
    lock: Arc<Lock>,
}

impl Journal {
    /// How the lock and the control socket name a pipeline.
    pub fn describe(name: &str) -> String {
        format!("pipeline {name:?}")
    }

    pub async fn open(store: &Store, name: &str) -> Result<Self, Error> {
        let lock = Lock::acquire(store.folder(), &Self::describe(name))?;
        let name: Arc<str> = name.into();
        let key = name.clone();
        let find_or_create = move |db: &Transaction| {
            let insert = "INSERT INTO pipelines (name, instance)
                          VALUES (?, lower(hex(randomblob(8)))) ON CONFLICT DO NOTHING";
            if db.execute(insert, [&key])? > 0 {
                PIPELINES.seal(db, params![db.last_insert_rowid()])?;
            }
            let select =
                "SELECT id, ifnull(known_as, name), instance FROM pipelines WHERE name = ?";
            let (id, known_as, instance) = db.query_row(select, [&key], |row| row.try_into())?;
            drop_unused_sources(db, id)?;
            Ok((id, known_as, instance, SEEKS.get(db, id)?))
        };
        let (id, known_as, instance, seeks) = store.write(find_or_create).await?;
        Ok(Self {
            store: store.clone(),
            id,
            name,
            known_as,
            instance,
            max_letter_bytes: store.0.max_letter_bytes,
            seeks: Arc::new(seeks.into()),
            lock: Arc::new(lock),
        })
    }

    /// Saves `instance` in place of the one that was there.
    pub async fn with_instance(mut self, instance: &str) -> Result<Self, Error> {
        if *self.instance != *instance {
            let value = instance.to_owned().into();
            self.update("instance = ?", [value]).await?;
            self.instance = instance.into();
        }
        Ok(self)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name for plugins, which outlasts a change of the pipeline's own.
    pub fn known_as(&self) -> &str {
        &self.known_as
    }

    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// How often an operator has moved the source.
    pub fn seeks(&self) -> u64 {
        self.seeks.load(Relaxed)
    }

    pub async fn count_seek(&self) -> Result<(), Error> {
        self.write(|db, id| SEEKS.add(db, id, 1)).await?;
        self.seeks.fetch_add(1, Relaxed);
        Ok(())
    }

    pub async fn saved(&self) -> Result<Saved, Error> {
        self.store.saved(&self.name).await
    }

    /// Unlike `saved`, this reads no positions and no state of the source.
    pub async fn recovery(&self) -> Result<Recovery, Error> {
        let id = self.id;
        let read = move |db: &Transaction| {
            let recovery = PIPELINES.get(db, params![id], |row| {
                Ok(Recovery {
                    pending: pending(db, id)?.and_then(|checkpoint| checkpoint.token),
                    token: row.get("token")?,
                    last_token: row.get("last_token")?,
                    doubt: row.get("doubt")?,
                })
            });
            recovery?.ok_or(rusqlite::Error::QueryReturnedNoRows)
        };
        self.store.read(read).await
    }

    pub async fn save(&self, checkpoint: Checkpoint, letters: Vec<NewLetter>) -> Result<(), Error> {
        self.reserve_for(&letters).await?;
        self.write(move |db, id| {
            letters::add_pending(db, id, &letters)?;
            stores::save(db, id, &checkpoint.stores, checkpoint.token.is_some())?;
            match checkpoint.token {
                Some(_) => set_pending(db, id, Some(&checkpoint)),
                None => apply(db, id, &checkpoint),
            }
        })
        .await
    }

    /// Confirms the pending checkpoint if the sink's transaction took effect, or else undoes it.
    pub async fn resolve(&self, took_effect: bool) -> Result<(), Error> {
        self.write(move |db, id| {
            let checkpoint = pending(db, id)?;
            set_pending(db, id, None)?;
            stores::resolve(db, id, took_effect)?;
            match checkpoint {
                Some(checkpoint) if took_effect => apply(db, id, &checkpoint),
                _ => letters::drop_pending(db, id),
            }
        })
        .await
    }

    /// Changes positions and state outside a commit. They also override the pending checkpoint's.
    pub async fn set_positions(&self, positions: Moves, state: StateChanges) -> Result<(), Error> {
        self.write(move |db, id| {
            let mut checkpoint = pending(db, id)?;
            if let Some(checkpoint) = &mut checkpoint {
                for (topic, _) in &positions {
                    checkpoint.positions.remove(topic);
                }
                checkpoint.state.retain(|key, _| !state.contains_key(key));
            }
            set_progress(db, id, positions, &state)?;
            set_pending(db, id, checkpoint.as_ref())
        })
        .await
    }

    /// The sink has ended cleanly, so its next instance has nothing to recover.
    pub async fn clear_token(&self) -> Result<(), Error> {
        self.update("last_token = token, token = NULL", []).await
    }

    /// The sink may have lost commits. That stands until `clear_doubt`.
    pub async fn set_doubt(&self, why: &str) -> Result<(), Error> {
        self.update("doubt = ?", [why.to_owned().into()]).await
    }

    /// Lets a sink that was in doubt open with no token, and undoes the pending checkpoint, whose
    /// records are then sent again. It covers the dead-letter sink, whose journal is named
    /// `PIPELINE/STEP`. False if there was no doubt.
    pub async fn clear_doubt(&self) -> Result<bool, Error> {
        let name = self.name.clone();
        self.write(move |db, _| {
            let ours = "doubt IS NOT NULL AND instr(name || '/', ? || '/') = 1";
            let doubted: Vec<i64> = PIPELINES.select(db, ours, [&name], |row| row.get("id"))?;
            for &id in &doubted {
                let clear = "UPDATE pipelines SET doubt = NULL, token = NULL, last_token = NULL,
                             pending = NULL WHERE id = ?";
                db.execute(clear, [id])?;
                stores::resolve(db, id, false)?;
                letters::drop_pending(db, id)?;
                PIPELINES.seal(db, params![id])?;
            }
            Ok(!doubted.is_empty())
        })
        .await
    }

    /// The numbers and keys of the letters that a later record could supersede.
    pub async fn letter_keys(&self) -> Result<Vec<(u64, Vec<u8>)>, Error> {
        let id = self.id;
        self.store.read(move |db| letters::keys(db, id)).await
    }

    /// The source has finished.
    pub async fn end_pass(&self) -> Result<(), Error> {
        self.write(|db, id| {
            let update = "UPDATE pipelines SET pass_read = 0, pass_skipped = 0 WHERE id = ?";
            execute(db, update, [id])?;
            skips::remove(db, id, |_| true)
        })
        .await
    }

    pub async fn add_skip(&self, topic: &str, id: &MessageId) -> Result<(), Error> {
        let skip = (topic.to_owned(), id.clone());
        self.write(move |db, id| skips::add(db, id, &skip)).await
    }

    pub async fn set_report(&self, report: String) -> Result<(), Error> {
        let id = self.id;
        let put = move |db: &Transaction| {
            REPORTS.put(db, &[ValueRef::Integer(id), report.as_str().into()])
        };
        self.store.write(put).await.map(drop)
    }

    /// What this pipeline's letters count towards its limit.
    pub async fn letter_bytes(&self) -> Result<u64, Error> {
        let id = self.id;
        let select = "SELECT max(letter_bytes, 0) FROM pipelines WHERE id = ?";
        self.store.read(move |db| value(db, select, [id])).await
    }

    /// Letters are stored only along with the space that it takes to purge them.
    async fn reserve_for(&self, letters: &[NewLetter]) -> Result<(), Error> {
        if letters.is_empty() {
            return Ok(());
        }
        let sizes = letters.iter().map(NewLetter::size);
        let bytes = sizes.sum::<u64>() + self.store.read(|db| reserve::letter_bytes(db)).await?;
        let folder = self.store.folder().to_owned();
        blocking(move || {
            reserve::keep(&folder, bytes).map_err(|error| {
                let folder = folder.display();
                let message = format!("cannot store dead letters in {folder}: {error}. {FULL}");
                Error::transient(code::STATE_UNAVAILABLE, message)
            })
        })
        .await
    }

    async fn update(&self, set: &str, values: impl Into<Vec<Value>>) -> Result<(), Error> {
        let sql = format!("UPDATE pipelines SET {set} WHERE id = ?");
        let values = values.into().into_iter().chain([self.id.into()]);
        self.write(move |db, _| execute(db, &sql, params_from_iter(values)))
            .await
    }

    /// One transaction, which is given the pipeline's id and may update its row.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        // If the whole folder has gone, that is the news.
        (self.lock.check()).or_else(|gone| self.store.check_present().and(Err(gone)))?;
        let id = self.id;
        let amend = move |db: &Transaction| PIPELINES.amend(db, params![id], || work(db, id));
        self.store.write(amend).await
    }
}

impl Store {
    /// Needs no lock. A pipeline that has never run has the default state.
    pub async fn saved(&self, name: &str) -> Result<Saved, Error> {
        let name = name.to_owned();
        self.read(move |db| match pipeline_id(db, &name)? {
            Some(id) => saved(db, id),
            None => Ok(Saved::default()),
        })
        .await
    }

    pub async fn report<T: DeserializeOwned + Send + 'static>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let name = name.to_owned();
        self.read(move |db| {
            let id = pipeline_id(db, &name)?;
            REPORTS.get(db, params![id], |row| {
                serde_json::from_str(row.get_ref("report")?.as_str()?).map_err(corrupt)
            })
        })
        .await
    }
}
