//! Embedded topics and the state database.

use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use super::Project;

impl Project {
    /// The state database, as another program would open it.
    pub fn database(&self) -> Connection {
        Connection::open(self.path(".penstock/state.db")).unwrap()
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
