//! Notices when a table's rows change with no word in the log, and has it read again.
//!
//! [`Seen`] is a stored format.

use std::collections::BTreeMap;

use penstock_sdk::cdc::TableName;
use penstock_sdk::cdc::snapshot::Snapshots;
use penstock_sdk::{Error, Queue, Result, State, code};
use postgres_client::Client;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::{Catalog, Part, Table};
use crate::id::Lsn;
use crate::relation::Column;
use crate::settings::Config;
use crate::sql::qualified;

/// Begins the key of each [`Seen`] in the state.
const SEEN: &str = "seen ";

/// A table or a partition, as it was at the last look.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Seen {
    /// The schema and the name of the table that it is, or is part of.
    table: (String, String),
    attached_by: Option<u32>,
    /// A partition that has gone is kept until the log has passed this.
    removed_at: Option<Lsn>,
    /// Its count of updates and deletes, if those are not published.
    edits: Option<u64>,
    file: u32,
    last_column: i16,
    /// Hashes of the types of all columns, and of the key's.
    types: u64,
    key_types: u64,
}

/// By OID, and by whether it is a partition of the table.
pub struct Drift(BTreeMap<(u32, bool), Seen>);

/// What a table needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cure {
    /// Rows have changed or come.
    Refresh(&'static str),
    /// Some may have gone.
    Replace(&'static str),
}

const REMOVED: Cure = Cure::Replace("a partition was dropped or detached");

impl Drift {
    pub fn load(state: &State) -> Result<Self> {
        let entry = |(key, value): (String, Vec<u8>)| {
            let key = serde_json::from_str(&key[SEEN.len()..]).ok()?;
            Some((key, serde_json::from_slice(&value).ok()?))
        };
        let entries: Option<_> = state.scan(SEEN).into_iter().map(entry).collect();
        let why = "the saved state of the tables is from a newer version";
        (entries.map(Self)).ok_or_else(|| Error::fatal(code::UNSUPPORTED, why))
    }

    /// The table that a partition which has gone belonged to, at a commit.
    pub fn former_table(&self, oid: u32, commit: Lsn) -> Option<TableName> {
        let seen = self.0.get(&(oid, true))?;
        (commit < seen.removed_at?).then(|| seen.table_name())
    }

    /// Gives the tables that have become due. The log has been read up to `passed`.
    pub fn look(
        &mut self,
        client: &mut Client,
        catalog: &Catalog,
        config: &Config,
        passed: Lsn,
        snapshots: &mut Snapshots,
        queue: &mut Queue,
    ) -> Result<Vec<TableName>> {
        let (mut now, mut cures) = (BTreeMap::new(), BTreeMap::new());
        let mut note = |name: &TableName, cure: Cure| {
            let worst = cures.entry(name.clone()).or_insert(cure);
            *worst = cure.max(*worst);
        };
        for (name, table) in catalog.tables.iter().filter(|(_, it)| it.is_published()) {
            let old = |key| {
                self.0
                    .get(&key)
                    .filter(|it| it.removed_at.is_none() && it.table_name() == *name)
            };
            let is_known = old((table.root().relation.oid, false)).is_some();
            for (index, part) in table.parts.iter().enumerate() {
                let (key, seen) = ((part.relation.oid, index > 0), Seen::new(name, part));
                match old(key).filter(|old| index == 0 || old.attached_by == seen.attached_by) {
                    None if is_known && has_brought_rows(client, part)? => {
                        note(
                            name,
                            Cure::Refresh("a partition was attached with its rows"),
                        );
                    }
                    None => {}
                    Some(old) if old.is_edited(&seen) && !snapshots.will_replace(name) => {
                        // What follows it in the queue counts only if a handler lets the pipeline go on.
                        queue.notify_error(unpublished_edit(name, part), None);
                        note(
                            name,
                            Cure::Replace("it has no replica identity, and was changed"),
                        );
                    }
                    Some(old) => old
                        .rewrite(&seen, part, table)
                        .into_iter()
                        .for_each(|it| note(name, it)),
                }
                now.insert(key, seen);
            }
        }
        for (key, old) in self.0.iter().filter(|((_, is_partition), _)| *is_partition) {
            let stays = |it: &Seen| it.table == old.table && it.attached_by == old.attached_by;
            let name = old.table_name();
            let has_left = old.removed_at.is_none() && !now.get(key).is_some_and(stays);
            let is_read = catalog.tables.get(&name).is_some_and(Table::is_published);
            if has_left && is_read && !config.keeps_removed_partitions {
                note(&name, REMOVED);
            }
            if old.removed_at.is_none_or(|lsn| passed < lsn) {
                let removed_at = old.removed_at.or(Some(catalog.mark));
                now.entry(*key).or_insert_with(|| Seen {
                    removed_at,
                    ..old.clone()
                });
            }
        }
        for (name, cure) in &cures {
            let (Cure::Refresh(why) | Cure::Replace(why)) = cure;
            announce(name, why);
            match cure {
                Cure::Refresh(_) => snapshots.refresh(name, queue),
                Cure::Replace(_) => snapshots.request(name, queue),
            }
        }
        self.save(now, queue);
        Ok(cures.into_keys().collect())
    }

    fn save(&mut self, now: BTreeMap<(u32, bool), Seen>, queue: &mut Queue) {
        let name = |key| format!("{SEEN}{}", serde_json::json!(key));
        for key in self.0.keys().filter(|key| !now.contains_key(key)) {
            queue.set_state(&name(key), None);
        }
        for (key, seen) in now
            .iter()
            .filter(|(key, seen)| self.0.get(key) != Some(seen))
        {
            let value = serde_json::to_vec(seen).expect("it is text and numbers");
            queue.set_state(&name(key), Some(&value));
        }
        self.0 = now;
    }
}

impl Seen {
    fn new(table: &TableName, part: &Part) -> Self {
        let relation = &part.relation;
        Self {
            table: (table.database.clone(), table.table.clone()),
            attached_by: relation.attached_by,
            removed_at: None,
            edits: Some(relation.edits).filter(|_| !part.has_edits),
            file: relation.file,
            last_column: relation.columns.last().map_or(0, |column| column.number),
            types: hash_types(relation.columns.iter()),
            key_types: hash_types(relation.indexed_columns()),
        }
    }

    fn table_name(&self) -> TableName {
        TableName::new(&self.table.0, &self.table.1)
    }

    fn is_edited(&self, now: &Self) -> bool {
        self.edits
            .zip(now.edits)
            .is_some_and(|(then, now)| then < now)
    }

    /// What an `ALTER TABLE` has done to the rows since.
    fn rewrite(&self, now: &Self, part: &Part, table: &Table) -> Option<Cure> {
        let columns = &part.relation.columns;
        let (old, new) =
            columns.split_at(columns.partition_point(|it| it.number <= self.last_column));
        let is_rewritten = self.file != now.file && self.types != hash_types(old.iter());
        let is_published = |column: &Column| table.columns.iter().any(|it| it.name == column.name);
        if is_rewritten && self.key_types != now.key_types {
            Some(Cure::Replace("its key was converted to another type"))
        } else if is_rewritten {
            Some(Cure::Refresh("a column was converted to another type"))
        } else if new
            .iter()
            .any(|column| (column.is_filled || self.file != now.file) && is_published(column))
        {
            Some(Cure::Refresh("a column was added with a default"))
        } else {
            None
        }
    }
}

pub fn announce(table: &TableName, why: &str) {
    eprintln!(
        "warning: {} gets a new snapshot, since {why}",
        qualified(table)
    );
}

fn has_brought_rows(client: &mut Client, part: &Part) -> Result<bool> {
    if part.is_partitioned || part.relation.is_born_partition {
        return Ok(false);
    }
    let sql = "SELECT pg_relation_size($1::oid) > 0";
    Ok(client
        .query(sql, &[&part.relation.oid.to_string()])?
        .row()
        .is_true(0))
}

fn hash_types<'a>(columns: impl Iterator<Item = &'a Column>) -> u64 {
    let numbers = columns.flat_map(|column| [column.type_oid, column.modifier as u32]);
    xxh3_64(&Vec::from_iter(numbers.flat_map(u32::to_be_bytes)))
}

fn unpublished_edit(table: &TableName, part: &Part) -> Error {
    let name = qualified(&part.name);
    let message = format!(
        "rows of {name} were updated or deleted, which the log does not have, as the table has no \
         replica identity. Put it in `exclude`, or read it again with `penstock source FILE snapshot \
         {}.{}`. To capture all its changes, after a new snapshot, give it a primary key or run: \
         ALTER TABLE {name} REPLICA IDENTITY FULL;",
        table.database, table.table
    );
    Error::fatal("no-replica-identity", message)
}
