//! Embedded topics and the state database.

use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, OpenFlags, Row, params_from_iter};
use serde_json::{Value, json};

use super::Project;

/// A connection whose edits get valid checksums when it is dropped, as if Penstock had made them.
pub struct Database(Connection);

impl std::ops::Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.total_changes() > 0 && !std::thread::panicking() {
            self.seal().unwrap();
        }
    }
}

impl Database {
    fn seal(&self) -> rusqlite::Result<()> {
        let sql = "SELECT t.name, group_concat(c.name || ' = ?', ' AND ' ORDER BY c.cid), count(*)
                   FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND c.pk
                   AND 'sum' IN (SELECT name FROM pragma_table_info(t.name))
                   GROUP BY 1 ORDER BY t.name = 'pipelines'";
        let tables: Vec<(String, String, usize)> = (self.prepare(sql)?)
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (table, key, key_length) in tables {
            if table == "pipelines" {
                self.execute_batch(
                    "UPDATE pipelines SET
                     digest = (SELECT ifnull(sum(sum), 0) FROM positions WHERE pipeline = pipelines.id)
                        + (SELECT ifnull(sum(sum), 0) FROM plugin_state WHERE pipeline = pipelines.id),
                     (letter_count, letter_bytes) = (SELECT count(*) + ifnull(sum(more), 0), ifnull(sum(bytes), 0)
                        FROM letters WHERE pipeline = pipelines.id)",
                )?;
            }
            let values = |row: &Row| {
                let key = (0..key_length).map(|index| row.get(index));
                [Ok(checksum(row).into())].into_iter().chain(key).collect()
            };
            let rows: Vec<Vec<Sql>> = (self.prepare(&format!("SELECT * FROM {table}"))?)
                .query_map([], values)?
                .collect::<Result<_, _>>()?;
            for row in rows {
                let update = format!("UPDATE {table} SET sum = ? WHERE {key}");
                self.execute(&update, params_from_iter(row))?;
            }
        }
        Ok(())
    }
}

/// As the format defines it.
fn checksum(row: &Row) -> i32 {
    let mut crc = flate2::Crc::new();
    let names = Vec::from_iter(row.as_ref().column_names());
    for place in (0..names.len()).filter(|&place| names[place] != "sum") {
        let (kind, bytes) = match row.get_ref_unwrap(place) {
            ValueRef::Integer(number) => (1, number.to_le_bytes().to_vec()),
            ValueRef::Text(bytes) => (3, bytes.to_vec()),
            ValueRef::Blob(bytes) => (4, bytes.to_vec()),
            _ => continue,
        };
        crc.update(&[place as u8, kind]);
        crc.update(&(bytes.len() as u32).to_le_bytes());
        crc.update(&bytes);
    }
    crc.sum() as i32
}

impl Project {
    /// The state database, as another program would open it.
    pub fn database(&self) -> Database {
        Database(Connection::open(self.path(".penstock/state.db")).unwrap())
    }

    /// One number, or `None` if it is not there yet. It leaves a crashed process's log as it is.
    pub fn query(&self, sql: &str) -> Option<u64> {
        let path = self.path(".penstock/state.db");
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
        database.query_row(sql, [], |row| row.get(0)).ok()
    }
}

pub fn topic_source(settings: &str) -> String {
    format!("[source]\nplugin = 'topic'\nconfig = {{ {settings} }}\n")
}

pub fn topic_sink(settings: &str) -> String {
    format!("[sink]\nplugin = 'topic'\nconfig = {{ {settings} }}\n")
}

/// Null, empty and binary in every place. The version 1 fixture holds these, so they cannot change.
pub fn awkward_records() -> Vec<Value> {
    let headers = json!([
        { "name": "a", "value": null },
        { "name": "a", "value": "" },
        { "name": "", "value_base64": "gA==" },
    ]);
    vec![
        json!({ "key": null, "value": null, "headers": [], "timestamp": null }),
        json!({ "key": "", "value": "", "headers": headers, "timestamp": 0 }),
        json!({ "key_base64": "/wA=", "value_base64": "AP8K", "headers": [], "timestamp": -1 }),
        json!({ "key": "é", "value": "a\r\n\u{0}\u{1b}", "headers": [], "timestamp": 1_700_000_000_000_i64 }),
    ]
}

pub fn awkward_lines() -> String {
    awkward_records()
        .iter()
        .map(|record| format!("{record}\n"))
        .collect()
}

/// Keeps only the fields that hold the record.
pub fn records(mut lines: Vec<Value>) -> Vec<Value> {
    for line in &mut lines {
        line.as_object_mut().unwrap().retain(|field, _| {
            ["key", "value", "headers", "timestamp"].contains(&field.trim_end_matches("_base64"))
        });
    }
    lines
}
