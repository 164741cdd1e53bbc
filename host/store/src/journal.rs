//! One pipeline's positions, counts and checkpoints.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::queue::{SourceState, StateChanges};
use penstock_core::text::hide_secrets;
use penstock_core::{Counts, Error, MessageId, Position};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::checksum::{PIPELINES, PLUGIN_STATE, POSITIONS, REPORTS};
use super::{Lock, NewLetter, Store, corrupt, letters};

/// The only step that has state.
const SOURCE: &str = "source";

/// The right to move one pipeline's state, and the means. Clones share the lock.
#[derive(Clone)]
pub struct Journal {
    store: Store,
    pub(super) id: i64,
    name: Arc<str>,
    known_as: Arc<str>,
    instance: Arc<str>,
    pub max_letter_bytes: u64,
    lock: Arc<Lock>,
}

/// What one commit changes. It is stored as JSON while it is pending.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// `None` forgets the topic.
    pub positions: BTreeMap<String, Option<MessageId>>,
    /// The source's writes.
    #[serde(default, with = "hex_values")]
    pub state: StateChanges,
    pub counts: Counts,
    /// Letters that a replay has delivered or revised.
    pub replayed: Vec<u64>,
    /// Letters under whose keys a later record is written.
    #[serde(default)]
    pub superseded: Vec<u64>,
    /// With a token, the checkpoint is pending until the sink has committed.
    #[serde(with = "hex_token")]
    pub token: Option<Vec<u8>>,
}

mod hex_token {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(token: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        token.as_ref().map(hex::encode).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(hex::decode).transpose().map_err(de::Error::custom)
    }
}

mod hex_values {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::StateChanges;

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

/// The confirmed state.
#[derive(Debug, Default)]
pub struct Saved {
    pub counts: Counts,
    pub pass_read: u64,
    pub pass_skipped: u64,
    pub positions: BTreeMap<String, Position>,
    pub state: SourceState,
    /// The token to recover with. `None` if the sink ended cleanly.
    pub token: Option<Vec<u8>>,
    /// Whether that token's checkpoint is pending.
    pub pending: bool,
    /// The token of the last run, if that ended cleanly.
    pub last_token: Option<Vec<u8>>,
    /// Why the sink may have lost commits.
    pub doubt: Option<String>,
    pub skip: Option<(String, MessageId)>,
}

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

impl Journal {
    /// How the lock and the control socket name a pipeline.
    pub fn describe(name: &str) -> String {
        format!("pipeline {name:?}")
    }

    pub async fn open(store: &Store, name: &str) -> Result<Self, Error> {
        let lock = Lock::acquire(store.folder(), &Self::describe(name))?;
        let name: Arc<str> = name.into();
        let key = name.clone();
        let (id, known_as, instance) = store
            .write(move |db| {
                let added = db.execute(
                    "INSERT INTO pipelines (name, instance) VALUES (?, lower(hex(randomblob(8))))
                     ON CONFLICT DO NOTHING",
                    [&key],
                )?;
                if added > 0 {
                    PIPELINES.seal(db, params![db.last_insert_rowid()])?;
                }
                let select =
                    "SELECT id, ifnull(known_as, name), instance FROM pipelines WHERE name = ?";
                db.query_row(select, [&key], |row| row.try_into())
            })
            .await?;
        Ok(Self {
            store: store.clone(),
            id,
            name,
            known_as,
            instance,
            max_letter_bytes: store.0.max_letter_bytes,
            lock: Arc::new(lock),
        })
    }

    /// Saves `instance` in place of the one that was there.
    pub async fn with_instance(mut self, instance: &str) -> Result<Self, Error> {
        if *self.instance != *instance {
            self.update("instance = ?", vec![instance.to_owned().into()])
                .await?;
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
            letters::add_pending(db, id, letters)?;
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
            match checkpoint {
                Some(checkpoint) if took_effect => apply(db, id, &checkpoint),
                _ => letters::drop_pending(db, id),
            }
        })
        .await
    }

    /// Changes positions and state outside a commit. They also override the pending checkpoint's.
    pub async fn set_positions(
        &self,
        positions: Vec<(String, Option<Position>)>,
        state: StateChanges,
    ) -> Result<(), Error> {
        self.write(move |db, id| {
            let mut checkpoint = pending(db, id)?;
            if let Some(checkpoint) = &mut checkpoint {
                for (topic, _) in &positions {
                    checkpoint.positions.remove(topic);
                }
                checkpoint.state.retain(|key, _| !state.contains_key(key));
            }
            set_progress(db, id, positions.into_iter(), &state)?;
            set_pending(db, id, checkpoint.as_ref())
        })
        .await
    }

    /// The sink has ended cleanly, so its next instance has nothing to recover.
    pub async fn clear_token(&self) -> Result<(), Error> {
        self.update("last_token = token, token = NULL", Vec::new())
            .await
    }

    /// The sink may have lost commits. That stands until `clear_doubt`.
    pub async fn set_doubt(&self, why: &str) -> Result<(), Error> {
        self.update("doubt = ?", vec![why.to_owned().into()]).await
    }

    /// Lets a sink that was in doubt open with no token, and undoes the pending checkpoint, whose
    /// records are then sent again. It covers the dead-letter sink, whose journal is named
    /// `PIPELINE/STEP`. False if there was no doubt.
    pub async fn clear_doubt(&self) -> Result<bool, Error> {
        let name = self.name.clone();
        self.write(move |db, _| {
            let mut select = db.prepare(
                "SELECT * FROM pipelines
                 WHERE doubt IS NOT NULL AND instr(name || '/', ? || '/') = 1",
            )?;
            let doubted = select.query_map([&name], |row| {
                PIPELINES.check(db, row).and_then(|_| row.get("id"))
            })?;
            let doubted: Vec<i64> = doubted.collect::<Result<_, _>>()?;
            for &id in &doubted {
                let clear = "UPDATE pipelines SET doubt = NULL, token = NULL, last_token = NULL,
                             pending = NULL WHERE id = ?";
                db.execute(clear, [id])?;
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
        self.update(
            "pass_read = 0, pass_skipped = 0, skip_topic = NULL, skip_id = NULL",
            Vec::new(),
        )
        .await
    }

    pub async fn set_skip(&self, topic: &str, id: &MessageId) -> Result<(), Error> {
        let values = vec![topic.to_owned().into(), id.as_bytes().to_vec().into()];
        self.update("skip_topic = ?, skip_id = ?", values).await
    }

    pub async fn set_report(&self, report: String) -> Result<(), Error> {
        let id = self.id;
        self.store
            .write(move |db| {
                let row = [ValueRef::Integer(id), report.as_str().into()];
                REPORTS.put(db, &row).map(drop)
            })
            .await
    }

    async fn update(
        &self,
        assignments: &'static str,
        mut values: Vec<rusqlite::types::Value>,
    ) -> Result<(), Error> {
        values.push(self.id.into());
        let sql = format!("UPDATE pipelines SET {assignments} WHERE id = ?");
        self.write(move |db, _| {
            db.execute(&sql, rusqlite::params_from_iter(values))
                .map(drop)
        })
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
        self.store
            .write(move |db| PIPELINES.amend(db, params![id], || work(db, id)))
            .await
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
            let json: Option<String> = REPORTS.get(db, params![id], |row| row.get("report"))?;
            json.map(|json| serde_json::from_str(&json).map_err(corrupt))
                .transpose()
        })
        .await
    }
}

pub(super) fn pipeline_id(db: &Connection, name: &str) -> rusqlite::Result<Option<i64>> {
    db.prepare_cached("SELECT id FROM pipelines WHERE name = ?")?
        .query_row([name], |row| row.get(0))
        .optional()
}

fn saved(db: &Transaction, id: i64) -> rusqlite::Result<Saved> {
    let mut digest = 0;
    let mut select = db.prepare_cached("SELECT * FROM positions WHERE pipeline = ?")?;
    let positions = select.query_map([id], |row| {
        digest += POSITIONS.check(db, row)?;
        Ok((row.get(1)?, decode_position(row.get_ref(2)?.as_str()?)?))
    })?;
    let positions = positions.collect::<Result<_, _>>()?;
    let select = "SELECT * FROM plugin_state WHERE pipeline = ? AND step = ?";
    let mut select = db.prepare_cached(select)?;
    let state = select.query_map(params![id, SOURCE], |row| {
        digest += PLUGIN_STATE.check(db, row)?;
        Ok((row.get(2)?, row.get(3)?))
    })?;
    let state = state.collect::<Result<_, _>>()?;
    let saved = PIPELINES.get(db, params![id], |row| {
        if row.get::<_, i64>("digest")? != digest {
            let name: String = row.get("name")?;
            return Err(corrupt(format!(
                "a position or a plugin's state is missing from the pipeline {name:?}, or is not the one that it saved"
            )));
        }
        let pending_token = pending(db, id)?.and_then(|checkpoint| checkpoint.token);
        let skip_id = row
            .get::<_, Option<Vec<u8>>>("skip_id")?
            .map(MessageId::from_bytes);
        Ok(Saved {
            counts: Counts::new(row.get("read")?, row.get("written")?, row.get("filtered")?, row.get("skipped")?),
            pass_read: row.get("pass_read")?,
            pass_skipped: row.get("pass_skipped")?,
            positions,
            state,
            last_token: row
                .get::<_, Option<_>>("last_token")?
                .filter(|_| pending_token.is_none()),
            doubt: row.get("doubt")?,
            pending: pending_token.is_some(),
            token: pending_token.or(row.get("token")?),
            skip: row.get::<_, Option<String>>("skip_topic")?.zip(skip_id),
        })
    });
    saved?.ok_or(rusqlite::Error::QueryReturnedNoRows)
}

fn pending(db: &Transaction, id: i64) -> rusqlite::Result<Option<Checkpoint>> {
    let mut select = db.prepare_cached("SELECT pending FROM pipelines WHERE id = ?")?;
    let json: Option<String> = select.query_row([id], |row| row.get(0))?;
    json.map(|json| serde_json::from_str(&json).map_err(corrupt))
        .transpose()
}

fn set_pending(db: &Transaction, id: i64, checkpoint: Option<&Checkpoint>) -> rusqlite::Result<()> {
    let json = checkpoint
        .map(serde_json::to_string)
        .transpose()
        .map_err(corrupt)?;
    let mut update = db.prepare_cached("UPDATE pipelines SET pending = ? WHERE id = ?")?;
    update.execute(params![json, id]).map(drop)
}

fn apply(db: &Transaction, id: i64, checkpoint: &Checkpoint) -> rusqlite::Result<()> {
    let positions = (checkpoint.positions.iter())
        .map(|(topic, last)| (topic.clone(), last.clone().map(Position::After)));
    set_progress(db, id, positions, &checkpoint.state)?;
    letters::confirm_pending(db, id, &checkpoint.replayed)?;
    letters::supersede(db, id, &checkpoint.superseded)?;
    let Counts {
        read,
        written,
        filtered,
        skipped,
        ..
    } = checkpoint.counts;
    let mut update = db.prepare_cached(
        "UPDATE pipelines SET read = read + ?1, written = written + ?2, filtered = filtered + ?3,
         skipped = skipped + ?4, pass_read = pass_read + ?1, pass_skipped = pass_skipped + ?4,
         token = ?5, last_token = NULL WHERE id = ?6",
    )?;
    update
        .execute(params![
            read,
            written,
            filtered,
            skipped,
            checkpoint.token,
            id
        ])
        .map(drop)
}

/// Sets positions and the source's state, and keeps the pipeline's digest in step.
fn set_progress(
    db: &Transaction,
    id: i64,
    positions: impl Iterator<Item = (String, Option<Position>)>,
    state: &StateChanges,
) -> rusqlite::Result<()> {
    let (skip_topic, skip_id, mut digest): (Option<String>, Option<Vec<u8>>, i64) = db
        .prepare_cached("SELECT skip_topic, skip_id, digest FROM pipelines WHERE id = ?")?
        .query_row([id], |row| row.try_into())?;
    let (pipeline, mut skip) = (ValueRef::Integer(id), skip_topic.zip(skip_id));
    for (topic, position) in positions {
        let text = position.as_ref().map(encode_position);
        let key = [pipeline, topic.as_str().into()];
        digest = digest.wrapping_add(POSITIONS.set(db, &key, text.as_deref().map(Into::into))?);
        // An answer from `skip` is spent once its record is behind us.
        if let Some(Position::After(last)) = position {
            skip.take_if(|(of, id)| id[..] <= *last.as_bytes() && *of == hide_secrets(&topic));
        }
    }
    for (key, value) in state {
        let key = [pipeline, SOURCE.into(), key.as_str().into()];
        digest =
            digest.wrapping_add(PLUGIN_STATE.set(db, &key, value.as_deref().map(Into::into))?);
    }
    let (skip_topic, skip_id) = skip.unzip();
    db.prepare_cached("UPDATE pipelines SET skip_topic = ?, skip_id = ?, digest = ? WHERE id = ?")?
        .execute(params![skip_topic, skip_id, digest, id])
        .map(drop)
}

/// As a person types it, but for a time, since the calendar does not reach every `i64`.
fn encode_position(position: &Position) -> String {
    match position {
        Position::Time(ms) => format!("time:{ms}"),
        other => other.to_string(),
    }
}

fn decode_position(text: &str) -> rusqlite::Result<Position> {
    match text.strip_prefix("time:") {
        Some(ms) => ms.parse().map(Position::Time).map_err(corrupt),
        None => text.parse().map_err(corrupt),
    }
}
