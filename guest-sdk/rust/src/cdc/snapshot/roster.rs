//! Which tables have had their snapshot, and which are due. It is kept in the source's state.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::cdc::settings::Start;
use crate::cdc::tables::TableName;
use crate::{Error, Queue, Result, State, code};

/// Begins the key of each table's [`Entry`].
const TABLES: &str = "snapshot of ";

/// Once this key is there, a table with no entry is one whose rows have not been read. Until then
/// it is one that an earlier release, or a run with another `start`, has been following.
const COMPLETE: &str = "snapshots";

/// A table that the source reads.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    /// Its name, as in its events.
    pub name: TableName,
    /// If this differs from what it was, the log has not covered the table all along, as when it
    /// was dropped and made again. It then gets a new snapshot, behind a `t`. It may be empty.
    pub identity: String,
    /// About how many rows it has, for `status`.
    pub rows: Option<u64>,
    /// The log has had its changes only since it was found. If it is new to a pipeline that has run,
    /// it gets a snapshot whatever `start` says.
    pub is_logged_late: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Due, and nothing of the table has been emitted.
    New,
    /// Due, and some rows may have been emitted. With no key to tell them by, it needs a `t`.
    Again,
    /// Due, behind a `t`.
    Afresh,
    Done,
    /// Dropped, or no longer selected.
    Absent,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    stage: Stage,
    /// Snapshots are taken in the order of these. It is 0 if the table has had none.
    serial: u32,
    identity: Option<String>,
}

#[derive(Default)]
pub struct Roster {
    entries: HashMap<TableName, Entry>,
    /// By serial number.
    due: BTreeMap<u32, TableName>,
    estimates: HashMap<TableName, u64>,
    pub last_serial: u32,
    is_automatic: bool,
    /// No change has been emitted, by this instance or another.
    is_pristine: bool,
    is_complete: bool,
    is_saved: bool,
}

impl Roster {
    pub fn load(start: Start, is_first_run: bool, state: &State) -> Result<Self> {
        let (is_automatic, is_saved) = (start == Start::Snapshot, state.get(COMPLETE).is_some());
        let mut roster = Self {
            is_automatic,
            is_pristine: is_first_run,
            is_complete: is_saved || (is_first_run && is_automatic),
            is_saved,
            ..Self::default()
        };
        for (key, value) in state.scan(TABLES) {
            let name = serde_json::from_str::<(String, String)>(&key[TABLES.len()..]);
            let (Ok((database, table)), Ok(entry)) = (name, serde_json::from_slice(&value)) else {
                let why = "the saved progress of the snapshots is from a newer version";
                return Err(Error::fatal(code::UNSUPPORTED, why));
            };
            roster.insert(TableName::new(database, table), entry);
        }
        Ok(roster)
    }

    /// To be called ahead of the log's first position, which alone would pass for an earlier release's.
    pub fn save(&mut self, queue: &mut Queue) {
        if self.is_complete && !std::mem::replace(&mut self.is_saved, true) {
            queue.set_state(COMPLETE, Some(b"on"));
        }
    }

    pub fn set_tables(&mut self, tables: Vec<Listed>, queue: &mut Queue) {
        let listed: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let mut gone = self.present();
        gone.retain(|name| !listed.contains(name));
        for name in gone {
            self.set(&name, Stage::Absent, None, queue);
        }
        self.estimates.clear();
        for table in tables {
            let is_late = table.is_logged_late && !self.is_pristine;
            let is_wanted = self.is_complete && (self.is_automatic || is_late);
            let differs = |it: &Entry| it.identity.as_ref().is_some_and(|it| *it != table.identity);
            let stage = match self.entries.get(&table.name) {
                Some(entry) if entry.stage != Stage::Absent && !differs(entry) => None,
                _ if !is_wanted => Some(Stage::Done),
                Some(_) => Some(Stage::Afresh),
                None if self.is_pristine => Some(Stage::New),
                None => Some(Stage::Again),
            };
            match stage {
                Some(stage) => self.set(&table.name, stage, Some(table.identity), queue),
                None => self.edit(&table.name, queue, |it| it.identity = Some(table.identity)),
            }
            self.estimates
                .extend(table.rows.map(|rows| (table.name, rows)));
        }
        (self.is_complete, self.is_pristine) = (true, false);
        self.save(queue);
    }

    /// A table that becomes due goes to the end of the line.
    pub fn set(
        &mut self,
        name: &TableName,
        stage: Stage,
        identity: Option<String>,
        queue: &mut Queue,
    ) {
        let old = self.entries.get(name);
        let entry = Entry {
            stage,
            serial: match stage.is_due() {
                true => self.last_serial.saturating_add(1),
                false => old.map_or(0, |old| old.serial),
            },
            identity: identity.or_else(|| old?.identity.clone()),
        };
        self.write(name, entry, queue);
    }

    /// Makes the snapshots from this one on due, and no others.
    pub fn rewind_to(&mut self, serial: u32, queue: &mut Queue) {
        for name in self.present() {
            self.edit(&name, queue, |entry| {
                if entry.serial < serial.max(1) {
                    entry.stage = Stage::Done;
                } else if entry.stage != Stage::Afresh {
                    entry.stage = Stage::Again;
                }
            });
        }
    }

    pub fn is_automatic(&self) -> bool {
        self.is_automatic && self.is_complete
    }

    pub fn stage(&self, name: &TableName) -> Option<Stage> {
        self.entries.get(name).map(|entry| entry.stage)
    }

    /// With their serial numbers, in order.
    pub fn due(&self) -> impl Iterator<Item = (u32, &TableName)> {
        self.due.iter().map(|(serial, name)| (*serial, name))
    }

    pub fn estimate(&self, name: &TableName) -> Option<u64> {
        self.estimates.get(name).copied()
    }

    /// The tables that the source reads, in order.
    pub fn present(&self) -> Vec<TableName> {
        let present = (self.entries.iter()).filter(|(_, entry)| entry.stage != Stage::Absent);
        let mut names: Vec<_> = present.map(|(name, _)| name.clone()).collect();
        names.sort();
        names
    }

    fn edit(&mut self, name: &TableName, queue: &mut Queue, edit: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.entries.get(name).cloned() {
            edit(&mut entry);
            self.write(name, entry, queue);
        }
    }

    fn write(&mut self, name: &TableName, entry: Entry, queue: &mut Queue) {
        if self.entries.get(name) != Some(&entry) {
            let key = format!("{TABLES}{}", serde_json::json!([name.database, name.table]));
            let value = serde_json::to_vec(&entry).expect("an entry is text and numbers");
            queue.set_state(&key, Some(&value));
            self.insert(name.clone(), entry);
        }
    }

    fn insert(&mut self, name: TableName, entry: Entry) {
        let (serial, is_due) = (entry.serial, entry.stage.is_due());
        if let Some(old) = self.entries.insert(name.clone(), entry) {
            self.due.remove(&old.serial);
        }
        if is_due {
            self.due.insert(serial, name);
        }
        self.last_serial = self.last_serial.max(serial);
    }
}

impl Stage {
    pub fn is_due(self) -> bool {
        matches!(self, Self::New | Self::Again | Self::Afresh)
    }
}
