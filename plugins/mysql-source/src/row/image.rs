//! One row, as JSON.

use std::io;
use std::ops::Range;

use penstock_sdk::cdc::{Object, Value};

use super::column::Column;
use crate::cursor::{Cursor, bit};

/// A row before or after a change. Its buffers serve row after row.
#[derive(Default)]
pub struct Image {
    json: Vec<u8>,
    key: Vec<u8>,
    /// Where each column's value is in `json`. Empty for one that was not logged.
    spans: Vec<Range<usize>>,
    flaw: Option<String>,
}

impl Image {
    /// Fails only if the row's end cannot be found. A value that makes no sense is a flaw.
    pub fn read(
        &mut self,
        columns: &[Column],
        present: &[u8],
        row: &mut Cursor<'_>,
    ) -> io::Result<()> {
        self.json.clear();
        self.spans.clear();
        self.flaw = None;
        let logged = (0..columns.len()).filter(|&index| bit(present, index));
        let nulls = row.take(logged.count().div_ceil(8))?;
        let mut logged = 0;
        let mut object = Object::new(&mut self.json);
        for (index, column) in columns.iter().enumerate() {
            let name = &column.name;
            if !bit(present, index) {
                self.flaw.get_or_insert_with(|| {
                    format!("`{name}` was not logged; have the client that made the change use binlog_row_image = FULL")
                });
                self.spans.push(0..0);
                continue;
            }
            let out = object.member(name);
            let start = out.len();
            if bit(nulls, logged) {
                Value::Null.write(out);
            } else {
                let bytes = column.kind.take(row)?;
                if let Err(why) = column.kind.write(bytes, out) {
                    out.truncate(start);
                    Value::Binary(bytes).write(out);
                    self.flaw
                        .get_or_insert_with(|| format!("`{name}` is given in base64, as {why}"));
                }
            }
            self.spans.push(start..out.len());
            logged += 1;
        }
        object.end();
        Ok(())
    }

    pub fn json(&self) -> &[u8] {
        &self.json
    }

    pub fn key(&self) -> Option<&[u8]> {
        Some(&self.key[..]).filter(|key| !key.is_empty())
    }

    pub fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }

    /// A column's JSON, which is empty if it was not logged.
    pub fn value(&self, index: usize) -> &[u8] {
        &self.json[self.spans[index].clone()]
    }

    /// `indexes` are those of the primary key. There is none unless all were logged.
    pub fn make_key(&mut self, columns: &[Column], indexes: &[usize]) {
        self.key.clear();
        if indexes.is_empty() || indexes.iter().any(|&index| self.spans[index].is_empty()) {
            return;
        }
        let mut key = Object::new(&mut self.key);
        for &index in indexes {
            let value = &self.json[self.spans[index].clone()];
            key.member(&columns[index].name).extend_from_slice(value);
        }
        key.end();
    }
}
