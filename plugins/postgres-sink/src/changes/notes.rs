//! What the sink remembers of the tables that it applies changes to. It is JSON in a further row of
//! the table of commits, so it is always as old as the copy. That is a stored format.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use penstock_sdk::{Error, Record, Result};
use postgres_client::{Client, Name};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::create::Wanted;

/// For each table. The row is written whole.
const MAX_REJECTED: usize = 10_000;

pub struct Notes {
    table: Name,
    writer: String,
    /// By route. They are read on first use, when no earlier instance can still change them.
    notes: Option<BTreeMap<String, Note>>,
    is_changed: bool,
    /// Not yet in the notes. These outlast an abort, as the host does not send them again.
    rejected: HashMap<String, BTreeSet<u64>>,
    was_aborted: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Note {
    /// The tables at the source that have been written to this one.
    pub origins: BTreeMap<String, Option<Layout>>,
    pub truncated: Option<Place>,
    /// Hashes of the keys of rows that the copy may lack, because they were rejected.
    rejected: BTreeSet<u64>,
}

/// A table at the source, as its newest schema had it.
#[derive(Deserialize, Serialize)]
pub struct Layout {
    /// The `source.ts_ms` of the first event that had it.
    pub since: Option<i64>,
    pub columns: Vec<Wanted>,
    pub has_key: bool,
}

/// Where an event was in the stream.
#[derive(Deserialize, Serialize)]
pub struct Place {
    topic: String,
    id: Vec<u8>,
    ts_ms: Option<i64>,
}

impl Place {
    pub fn of(record: Record<'_>, ts_ms: Option<i64>) -> Self {
        Self {
            topic: record.topic().to_owned(),
            id: record.id().to_vec(),
            ts_ms,
        }
    }

    /// Whether a record came before this, or may have.
    pub fn follows(&self, record: Record<'_>, ts_ms: Option<i64>) -> bool {
        match record.topic() == self.topic {
            true => record.id() < &*self.id,
            false => ts_ms <= self.ts_ms,
        }
    }
}

impl Notes {
    pub fn new(table: &Name, writer: &str) -> Self {
        Self {
            table: table.clone(),
            writer: format!("{writer}/tables"),
            notes: None,
            is_changed: false,
            rejected: HashMap::new(),
            was_aborted: false,
        }
    }

    /// To be called ahead of the methods below.
    pub fn load(&mut self, client: &mut Client) -> Result<()> {
        if self.notes.is_none() {
            let (table, writer) = (&self.table, &self.writer);
            let sql = format!("SELECT last_commit FROM {} WHERE writer = $1", table.sql());
            let row = client.query(&sql, &[writer])?.row();
            let notes = serde_json::from_slice(row.bytes(0).unwrap_or(b"{}")).map_err(|_| {
                Error::invalid_config(format!(
                    "the row {writer:?} of {table} is damaged; delete it"
                ))
            });
            self.notes = Some(notes?);
        }
        Ok(())
    }

    pub fn get(&self, route: &str) -> Option<&Note> {
        self.notes.as_ref()?.get(route)
    }

    pub fn edit(&mut self, route: &str) -> &mut Note {
        self.is_changed = true;
        let notes = self.notes.as_mut().expect("they were loaded");
        notes.entry(route.to_owned()).or_default()
    }

    /// Where a table of the source has gone, if that is one place.
    pub fn route_of(&self, origin: &str) -> Option<&str> {
        let mut notes = self.notes.iter().flatten();
        let mut next = || notes.find(|(_, note)| note.origins.contains_key(origin));
        let (route, _) = next()?;
        next().is_none().then_some(route)
    }

    pub fn truncate(&mut self, route: &str, place: Place) {
        let note = self.edit(route);
        note.truncated = Some(place);
        note.rejected.clear();
        self.rejected.remove(route);
    }

    pub fn reject(&mut self, route: &str, key: &[u8]) {
        let keys = self.rejected.entry(route.to_owned()).or_default();
        if keys.len() < MAX_REJECTED {
            keys.insert(xxh3_64(key));
        }
    }

    /// `key` is asked only if any row was.
    pub fn was_rejected(&self, route: &str, key: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        let sets = [
            self.get(route).map(|it| &it.rejected),
            self.rejected.get(route),
        ];
        let mut sets = sets.iter().flatten().filter(|it| !it.is_empty()).peekable();
        let hash = sets.peek().and_then(|_| Some(xxh3_64(&key()?)));
        hash.is_some_and(|hash| sets.any(|keys| keys.contains(&hash)))
    }

    pub fn save(&mut self, client: &mut Client) -> Result<()> {
        // This may be the commit that stops short of a rejected record, which is then not skipped.
        if !std::mem::take(&mut self.was_aborted) && !self.rejected.is_empty() {
            self.load(client)?;
            for (route, keys) in std::mem::take(&mut self.rejected) {
                let saved = &mut self.edit(&route).rejected;
                let room = MAX_REJECTED.saturating_sub(saved.len());
                saved.extend(keys.into_iter().take(room));
            }
        }
        if self.is_changed {
            let sql = format!(
                "INSERT INTO {} (writer, owner, last_commit) VALUES ($1, '', $2) ON CONFLICT (writer) \
                 DO UPDATE SET last_commit = excluded.last_commit, committed_at = now()",
                self.table.sql()
            );
            let json = serde_json::to_string(&self.notes).expect("its keys are strings");
            client.query(&sql, &[&self.writer, &json])?;
            self.is_changed = false;
        }
        Ok(())
    }

    pub fn abort(&mut self) {
        (self.notes, self.is_changed, self.was_aborted) = (None, false, true);
    }
}
