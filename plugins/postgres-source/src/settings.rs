//! The settings, and the tables that they select.

use std::collections::{BTreeMap, BTreeSet};

use penstock_sdk::{Error, Period, Result, Size};
use postgres_client::Name;

use crate::catalog::Table;

/// Half of the most that PostgreSQL or the host takes in one piece.
const MAX_RECORD_BYTES: Size = Size(512 << 20);

/// `postgres-sink` keeps its notes there by default.
const COMMIT_TABLE: &str = "penstock_commits";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The database, as in "postgres://user@host:5432/database".
    pub url: String,
    /// The user's password.
    pub password: Option<String>,
    /// The tables to read, written as in SQL, in which `*` stands for any text: ["sales.*"].
    tables: Vec<String>,
    /// Tables to leave out, written in the same way.
    #[serde(default)]
    exclude: Vec<String>,
    /// The rising column to read by, or one for each table. By default it is the primary key.
    cursor: Option<Cursor>,
    /// Looks for new rows and tables this often, such as "5s". Without it, reads once and ends.
    pub interval: Option<Period>,
    /// Tables whose cursor rises though it does not look so, as with time-ordered UUIDs.
    #[serde(default)]
    rising: Vec<String>,
    /// Reads the rows that row security shows the user, instead of refusing such a table.
    #[serde(default)]
    pub row_security: bool,
    /// Reads a row only once its cursor, a `timestamptz`, is this old, such as "30s".
    pub settle: Option<Period>,
    /// A row whose JSON is longer than this fails.
    #[serde(default = "max_record_bytes")]
    pub max_record_bytes: Size,
    #[serde(flatten)]
    pub connection: penstock_sdk::connection::Settings,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(untagged, expecting = "a column, or a column for each table")]
#[schemars(inline)]
enum Cursor {
    All(String),
    Each(BTreeMap<String, String>),
}

fn max_record_bytes() -> Size {
    Size(8 << 20)
}

/// Which tables to read, and by which cursors.
pub struct Selection {
    tables: Vec<Name>,
    exclude: Vec<Name>,
    common_cursor: Option<String>,
    /// Full names come before patterns.
    cursors: Vec<(Name, String)>,
    rising: Vec<Name>,
}

impl Selection {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.tables.is_empty() {
            let why = "name a table, or all of them with [\"*.*\"]";
            return Err(Error::invalid_setting("tables", why));
        }
        if settings.interval.is_some_and(|period| period.0.is_zero()) {
            let why = "it must be more than zero";
            return Err(Error::invalid_setting("interval", why));
        }
        if !(Size(1)..=MAX_RECORD_BYTES).contains(&settings.max_record_bytes) {
            let why = format!("it must be from 1 to {MAX_RECORD_BYTES}");
            return Err(Error::invalid_setting("max_record_bytes", why));
        }
        let (mut common_cursor, mut cursors) = (None, Vec::new());
        match &settings.cursor {
            None => {}
            Some(Cursor::All(column)) => common_cursor = Some(column.clone()),
            Some(Cursor::Each(columns)) => {
                for (table, column) in columns {
                    cursors.push((Name::parse("cursor", table)?, column.clone()));
                }
            }
        }
        cursors.sort_by_key(|(name, _)| is_pattern(name));
        let names = |setting, texts: &[String]| -> Result<Vec<_>> {
            (texts.iter().map(|text| Name::parse(setting, text))).collect()
        };
        Ok(Self {
            tables: names("tables", &settings.tables)?,
            exclude: names("exclude", &settings.exclude)?,
            common_cursor,
            cursors,
            rising: names("rising", &settings.rising)?,
        })
    }

    /// The tables to read, by topic. One that inherits from any of them holds rows of that one, so
    /// it is read too, and by the same cursor unless it has its own.
    pub fn choose(&self, all: Vec<Table>) -> BTreeMap<String, Table> {
        let mut children = BTreeMap::<u32, Vec<&Table>>::new();
        for table in &all {
            for parent in &table.parents {
                children.entry(*parent).or_default().push(table);
            }
        }
        let below = |table: &Table| children.get(&table.oid).into_iter().flatten().copied();
        let mut chosen = BTreeMap::new();
        let selected = all.iter().filter(|table| self.reads(table));
        let mut open: Vec<_> = selected.map(|table| (table, None, false)).collect();
        while let Some((table, cursor, is_rising)) = open.pop() {
            let cursor = self.own_cursor(table).or(cursor);
            let is_rising = is_rising || table.matches_any(&self.rising);
            let (mut members, mut rest) = (BTreeSet::new(), vec![table]);
            while let Some(member) = rest.pop() {
                members.insert(member.oid);
                rest.extend(below(member).filter(|child| child.is_partition));
            }
            // One that is chosen by itself keeps the cursor that its position is of.
            let heirs = below(table).filter(|child| self.is_wanted(child) && !self.reads(child));
            open.extend(heirs.map(|child| (child, cursor, is_rising)));
            let table = Table {
                members,
                cursor: cursor.or(self.common_cursor.as_ref()).cloned(),
                is_rising,
                ..table.clone()
            };
            chosen.insert(table.name.to_string(), table);
        }
        chosen
    }

    /// A partition's rows are read through its parent.
    fn is_wanted(&self, table: &Table) -> bool {
        !table.is_partition && table.name.table != COMMIT_TABLE && !table.matches_any(&self.exclude)
    }

    /// A table that is named in full is always read.
    fn reads(&self, table: &Table) -> bool {
        self.is_named(table) || self.is_wanted(table) && table.matches_any(&self.tables)
    }

    /// The entries of `tables` that are no patterns.
    pub fn named(&self) -> impl Iterator<Item = &Name> {
        self.tables.iter().filter(|name| !is_pattern(name))
    }

    pub fn is_named(&self, table: &Table) -> bool {
        table.matches_any(self.named())
    }

    pub fn with_cursors(&self) -> impl Iterator<Item = &Name> {
        self.cursors.iter().map(|(name, _)| name)
    }

    fn own_cursor(&self, table: &Table) -> Option<&String> {
        let own = self.cursors.iter().find(|(name, _)| table.matches(name));
        own.map(|(_, column)| column)
    }
}

fn is_pattern(name: &Name) -> bool {
    (name.schema.iter().chain([&name.table])).any(|part| part.contains('*'))
}
