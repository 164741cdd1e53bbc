//! Every row has a checksum of its other columns, since SQLite checks only its own structure.

use flate2::Crc;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql, params_from_iter};

use super::connection::{execute, rows, value};
use super::error::corrupt;

/// Shorter values are gathered, since the CRC is fast only on long runs.
const GATHER_BYTES: usize = 512;

pub struct Table {
    pub name: &'static str,
    /// Its first columns.
    key: &'static [&'static str],
    /// The table whose id is the first column.
    owner: Option<&'static str>,
    /// A row in a person's terms, with the owner's name and the last column of the key.
    what: &'static str,
}

pub const PIPELINES: Table = Table {
    name: "pipelines",
    key: &["id"],
    owner: Some("pipelines"),
    what: "the checkpoint (token and counts) of the pipeline {owner}",
};

pub const REPORTS: Table = Table {
    name: "reports",
    key: &["pipeline"],
    owner: Some("pipelines"),
    what: "the report of the last run of the pipeline {owner}",
};

pub const POSITIONS: Table = Table {
    name: "positions",
    key: &["pipeline", "topic"],
    owner: Some("pipelines"),
    what: "the position of the pipeline {owner} in {key}",
};

pub const PLUGIN_STATE: Table = Table {
    name: "plugin_state",
    key: &["pipeline", "step", "key"],
    owner: Some("pipelines"),
    what: "the value that a plugin of the pipeline {owner} saved as {key}",
};

pub const STORES: Table = Table {
    name: "stores",
    key: &["id"],
    owner: Some("stores"),
    what: "the account of the state store {owner}",
};
pub const ENTRIES: Table = Table {
    name: "entries",
    key: &["store", "key"],
    owner: Some("stores"),
    what: "a value in the state store {owner}",
};
pub const LETTERS: Table = Table {
    name: "letters",
    key: &["pipeline", "letter"],
    owner: Some("pipelines"),
    what: "dead letter {key} of the pipeline {owner}, which `penstock dead purge --letter {key}` deletes with any of its group,",
};

pub const SOURCES: Table = Table {
    name: "sources",
    key: &["pipeline", "hash"],
    owner: Some("pipelines"),
    what: "the copy of a source that names the positions of the dead letters of the pipeline {owner}",
};

pub const TOPICS: Table = Table {
    name: "topics",
    key: &["id"],
    owner: Some("topics"),
    what: "the entry of the topic {owner}",
};

pub const BATCHES: Table = Table {
    name: "batches",
    key: &["topic", "next"],
    owner: Some("topics"),
    what: "the batch of the topic {owner} that ends before record {key}",
};

pub const SUBSCRIPTIONS: Table = Table {
    name: "subscriptions",
    key: &["topic", "name"],
    owner: Some("topics"),
    what: "the subscription {key} of the topic {owner}",
};

pub const WRITERS: Table = Table {
    name: "writers",
    key: &["name"],
    owner: None,
    what: "the token of the topic sink of {key}",
};

/// The tables with a row or two for each pipeline or topic.
pub const SMALL: [Table; 4] = [PIPELINES, TOPICS, SUBSCRIPTIONS, WRITERS];

pub const LARGE: [Table; 5] = [REPORTS, POSITIONS, PLUGIN_STATE, LETTERS, BATCHES];

/// Each with the schema version that added it.
pub const LATER: [(i64, Table); 3] = [(3, STORES), (3, ENTRIES), (5, SOURCES)];

/// CRC-32 over the place, type, length and bytes of each value that is not null.
pub fn of<'a>(values: impl IntoIterator<Item = ValueRef<'a>>) -> i64 {
    let (mut crc, mut gathered) = (Crc::new(), Vec::with_capacity(2 * GATHER_BYTES));
    for (place, value) in (0..).zip(values) {
        let (kind, bytes): (u8, &[u8]) = match value {
            ValueRef::Null => continue,
            ValueRef::Integer(number) => (1, &number.to_le_bytes()),
            ValueRef::Real(number) => (2, &number.to_le_bytes()),
            ValueRef::Text(bytes) => (3, bytes),
            ValueRef::Blob(bytes) => (4, bytes),
        };
        gathered.extend_from_slice(&[place, kind]);
        gathered.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        if bytes.len() < GATHER_BYTES {
            gathered.extend_from_slice(bytes);
        } else {
            crc.update(&gathered);
            crc.update(bytes);
            gathered.clear();
        }
    }
    crc.update(&gathered);
    // Signed, it fits in four bytes of a row.
    (crc.sum() as i32).into()
}

/// What a row's `sum` should be, and the index of that column.
fn due(row: &Row) -> (i64, usize) {
    let columns = 0..row.as_ref().column_count();
    let is_sum = |&index: &usize| row.as_ref().column_name(index) == Ok("sum");
    let sum = columns.clone().rfind(is_sum).expect("every table has one");
    let value = |index| {
        if index == sum {
            ValueRef::Null
        } else {
            row.get_ref_unwrap(index)
        }
    };
    (of(columns.map(value)), sum)
}

/// `None` for a pipeline that has never run.
pub fn pipeline_id(db: &Connection, name: &str) -> Result<Option<i64>> {
    value(db, "SELECT id FROM pipelines WHERE name = ?", [name]).optional()
}

impl Table {
    /// `row` has all of the table's columns.
    pub fn check(&self, db: &Connection, row: &Row) -> Result<()> {
        let (sum, column) = due(row);
        if row.get_ref(column)? != ValueRef::Integer(sum) {
            let what = self.describe(db, row)?;
            return Err(corrupt(format!("{what} fails its checksum")));
        }
        Ok(())
    }

    pub fn check_all(&self, db: &Connection) -> Result<()> {
        self.select(db, "true", [], |_| Ok(())).map(drop)
    }

    /// Reads each row that meets an SQL condition, once it has passed its check.
    pub fn select<T>(
        &self,
        db: &Connection,
        condition: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let sql = format!("SELECT * FROM {} WHERE {condition}", self.name);
        let checked = |row: &Row| self.check(db, row).and_then(|()| read(row));
        rows(db, &sql, params, checked)
    }

    /// The same for the row with this key.
    pub fn get<T>(
        &self,
        db: &Connection,
        key: &[&dyn ToSql],
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.select(db, &self.by_key(), key, read)?.pop())
    }

    /// Adds or replaces a row, given all but its checksum, and gives that.
    pub fn put(&self, db: &Connection, values: &[ValueRef]) -> Result<i64> {
        let (name, marks) = (self.name, "?, ".repeat(values.len()));
        let insert = format!("INSERT OR REPLACE INTO {name} VALUES ({marks}?)");
        let sum = of(values.iter().copied());
        let row = values.iter().copied().chain([ValueRef::Integer(sum)]);
        execute(db, &insert, params_from_iter(row)).map(|()| sum)
    }

    /// Like `put`, or with no `last` column removes the row. Gives what that adds to the table's sums.
    pub fn set(&self, db: &Connection, key: &[ValueRef], last: Option<ValueRef>) -> Result<i64> {
        let row = format!("FROM {} WHERE {}", self.name, self.by_key());
        let old = value(db, &format!("SELECT sum {row}"), params_from_iter(key)).optional()?;
        let new = match last {
            Some(last) => self.put(db, &[key, &[last]].concat())?,
            None => execute(db, &format!("DELETE {row}"), params_from_iter(key)).map(|()| 0)?,
        };
        Ok(new.wrapping_sub(old.unwrap_or(0)))
    }

    /// Lets `work` update a row. It is checked first, or damage would get a valid checksum.
    pub fn amend<T>(
        &self,
        db: &Connection,
        key: &[&dyn ToSql],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.get(db, key, |_| Ok(()))?;
        let value = work()?;
        self.seal(db, key).map(|()| value)
    }

    /// Gives the row with this key, if there is one, the checksum of what it now holds.
    pub fn seal(&self, db: &Connection, key: &[&dyn ToSql]) -> Result<()> {
        self.seal_where(db, &self.by_key(), key)
    }

    pub fn seal_where(&self, db: &Connection, condition: &str, params: impl Params) -> Result<()> {
        let select = format!("SELECT * FROM {} WHERE {condition}", self.name);
        let update = format!("UPDATE {} SET sum = ? WHERE {}", self.name, self.by_key());
        let seal = |row: &Row| {
            let key = (0..self.key.len()).map(|index| row.get_ref_unwrap(index));
            let values = std::iter::once(ValueRef::Integer(due(row).0)).chain(key);
            execute(db, &update, params_from_iter(values))
        };
        rows(db, &select, params, seal).map(drop)
    }

    fn by_key(&self) -> String {
        self.key.join(" = ? AND ") + " = ?"
    }

    fn describe(&self, db: &Connection, row: &Row) -> Result<String> {
        let show = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Text(text) => format!("{:?}", String::from_utf8_lossy(text)),
            _ => "(unreadable)".to_owned(),
        };
        let owner = self.owner.and_then(|table| {
            let select = format!("SELECT name FROM {table} WHERE id = ?");
            let name = |row: &Row| Ok(show(row.get_ref(0)?));
            db.query_row(&select, [row.get_ref_unwrap(0)], name).ok()
        });
        let what = (self.what).replace("{key}", &show(row.get_ref(self.key.len() - 1)?));
        Ok(what.replacen("{owner}", owner.as_deref().unwrap_or("(unknown)"), 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cannot_trade_bytes_types_or_places() {
        use ValueRef::{Blob, Null, Text};
        let rows: [&[ValueRef]; 5] = [
            &[Text(b"ab"), Text(b"")],
            &[Text(b"a"), Text(b"b")],
            &[Blob(b"ab"), Text(b"")],
            &[Text(b"ab"), Null],
            &[Null, Text(b"ab")],
        ];
        let sums: std::collections::BTreeSet<_> = rows.map(|row| of(row.to_vec())).into();
        assert_eq!(sums.len(), rows.len());
        assert_eq!(of([Text(b"ab")]), of([Text(b"ab"), Null]));
    }
}
