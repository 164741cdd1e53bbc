//! Every row ends with a checksum of its other columns, since SQLite checks only its own structure.

use flate2::Crc;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params_from_iter};

use super::corrupt;

/// Shorter values are gathered, since the CRC is fast only on long runs.
const GATHER_BYTES: usize = 512;

pub(super) struct Table {
    pub name: &'static str,
    /// Its first columns.
    key: &'static [&'static str],
    /// The table whose id is the first column.
    owner: Option<&'static str>,
    /// A row in a person's terms, with the owner's name and the last column of the key.
    what: &'static str,
}

pub(super) const PIPELINES: Table = Table {
    name: "pipelines",
    key: &["id"],
    owner: Some("pipelines"),
    what: "the checkpoint (token and counts) of the pipeline {owner}",
};

pub(super) const REPORTS: Table = Table {
    name: "reports",
    key: &["pipeline"],
    owner: Some("pipelines"),
    what: "the report of the last run of the pipeline {owner}",
};

pub(super) const POSITIONS: Table = Table {
    name: "positions",
    key: &["pipeline", "topic"],
    owner: Some("pipelines"),
    what: "the position of the pipeline {owner} in {key}",
};

pub(super) const PLUGIN_STATE: Table = Table {
    name: "plugin_state",
    key: &["pipeline", "step", "key"],
    owner: Some("pipelines"),
    what: "the value that a plugin of the pipeline {owner} saved as {key}",
};

pub(super) const LETTERS: Table = Table {
    name: "letters",
    key: &["pipeline", "letter"],
    owner: Some("pipelines"),
    what: "dead letter {key} of the pipeline {owner}, which `penstock dead purge --letter {key}` deletes,",
};

pub(super) const TOPICS: Table = Table {
    name: "topics",
    key: &["id"],
    owner: Some("topics"),
    what: "the entry of the topic {owner}",
};

pub(super) const BATCHES: Table = Table {
    name: "batches",
    key: &["topic", "next"],
    owner: Some("topics"),
    what: "the batch of the topic {owner} that ends before record {key}",
};

pub(super) const SUBSCRIPTIONS: Table = Table {
    name: "subscriptions",
    key: &["topic", "name"],
    owner: Some("topics"),
    what: "the subscription {key} of the topic {owner}",
};

pub(super) const WRITERS: Table = Table {
    name: "writers",
    key: &["name"],
    owner: None,
    what: "the token of the topic sink of {key}",
};

/// The tables with a row or two for each pipeline or topic.
pub(super) const SMALL: [Table; 4] = [PIPELINES, TOPICS, SUBSCRIPTIONS, WRITERS];

pub(super) const LARGE: [Table; 5] = [REPORTS, POSITIONS, PLUGIN_STATE, LETTERS, BATCHES];

/// CRC-32 over the place, type, length and bytes of each value that is not null.
pub(super) fn of<'a>(values: impl IntoIterator<Item = ValueRef<'a>>) -> i64 {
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
    let last = row.as_ref().column_count() - 1;
    (of((0..last).map(|index| row.get_ref_unwrap(index))), last)
}

impl Table {
    /// `row` has all of the table's columns. Gives its checksum.
    pub fn check(&self, db: &Connection, row: &Row) -> Result<i64> {
        let (sum, last) = due(row);
        match row.get_ref(last)? == ValueRef::Integer(sum) {
            true => Ok(sum),
            false => Err(corrupt(format!(
                "{} fails its checksum",
                self.describe(db, row)?
            ))),
        }
    }

    pub fn check_all(&self, db: &Connection) -> Result<()> {
        db.prepare(&format!("SELECT * FROM {}", self.name))?
            .query_map([], |row| self.check(db, row).map(drop))?
            .collect()
    }

    /// Reads the row with this key, once it has passed its check.
    pub fn get<T>(
        &self,
        db: &Connection,
        key: &[&dyn ToSql],
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        db.prepare_cached(&self.by_key("SELECT * FROM", ""))?
            .query_row(key, |row| self.check(db, row).and_then(|_| read(row)))
            .optional()
    }

    /// Adds or replaces a row, given all but its checksum, and gives that.
    pub fn put(&self, db: &Connection, values: &[ValueRef]) -> Result<i64> {
        let (name, marks) = (self.name, "?, ".repeat(values.len()));
        let mut insert =
            db.prepare_cached(&format!("INSERT OR REPLACE INTO {name} VALUES ({marks}?)"))?;
        let sum = of(values.iter().copied());
        let row = values.iter().copied().chain([ValueRef::Integer(sum)]);
        insert.execute(params_from_iter(row)).map(|_| sum)
    }

    /// Like `put`, or with no `value` removes the row. Gives what that adds to the table's sums.
    pub fn set(&self, db: &Connection, key: &[ValueRef], value: Option<ValueRef>) -> Result<i64> {
        let old: Option<i64> = db
            .prepare_cached(&self.by_key("SELECT sum FROM", ""))?
            .query_row(params_from_iter(key), |row| row.get(0))
            .optional()?;
        let new = match value {
            Some(value) => self.put(db, &[key, &[value]].concat())?,
            None => db
                .prepare_cached(&self.by_key("DELETE FROM", ""))?
                .execute(params_from_iter(key))
                .map(|_| 0)?,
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
        db.prepare_cached(&self.by_key("SELECT * FROM", ""))?
            .query_map(key, |row| self.seal_row(db, row))?
            .collect()
    }

    pub fn seal_all(&self, db: &Connection) -> Result<()> {
        db.prepare(&format!("SELECT * FROM {}", self.name))?
            .query_map([], |row| self.seal_row(db, row))?
            .collect()
    }

    fn seal_row(&self, db: &Connection, row: &Row) -> Result<()> {
        let key = (0..self.key.len()).map(|index| row.get_ref_unwrap(index));
        let values = std::iter::once(ValueRef::Integer(due(row).0)).chain(key);
        db.prepare_cached(&self.by_key("UPDATE", " SET sum = ?"))?
            .execute(params_from_iter(values))
            .map(drop)
    }

    fn by_key(&self, verb: &str, change: &str) -> String {
        let key = self.key.join(" = ? AND ");
        format!("{verb} {}{change} WHERE {key} = ?", self.name)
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
