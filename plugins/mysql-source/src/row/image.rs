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

/// What a row has for a column.
enum Found<'a> {
    Bytes(&'a [u8]),
    Null,
    Nothing,
}

impl Image {
    /// Fails only if the row's end cannot be found. A value that makes no sense is a flaw.
    pub fn read(
        &mut self,
        columns: &[Column],
        present: &[u8],
        row: &mut Cursor<'_>,
    ) -> io::Result<()> {
        let logged = (0..columns.len()).filter(|&index| bit(present, index));
        let nulls = row.take(logged.count().div_ceil(8))?;
        let mut logged = 0;
        self.fill(columns, Column::write, |index, column| {
            if !bit(present, index) {
                return Ok(Found::Nothing);
            }
            logged += 1;
            match bit(nulls, logged - 1) {
                true => Ok(Found::Null),
                false => column.kind.take(row).map(Found::Bytes),
            }
        })
    }

    /// The same for a row that a query has given.
    pub fn read_text(&mut self, columns: &[Column], row: &mut Cursor<'_>) -> io::Result<()> {
        const NULL: u8 = 0xfb;
        self.fill(columns, Column::write_text, |_, _| match row.0 {
            [NULL, ..] => row.byte().map(|_| Found::Null),
            _ => row.string().map(Found::Bytes),
        })
    }

    fn fill<'a>(
        &mut self,
        columns: &[Column],
        write: impl Fn(&Column, &[u8], &mut Vec<u8>) -> io::Result<()>,
        mut next: impl FnMut(usize, &Column) -> io::Result<Found<'a>>,
    ) -> io::Result<()> {
        self.json.clear();
        self.spans.clear();
        self.flaw = None;
        let mut object = Object::new(&mut self.json);
        for (index, column) in columns.iter().enumerate() {
            let (name, found) = (&column.name, next(index, column)?);
            if column.is_internal {
                self.spans.push(0..0);
                continue;
            }
            if let Found::Nothing = found {
                self.flaw.get_or_insert_with(|| {
                    format!("`{name}` was not logged; have the client that made the change use binlog_row_image = FULL")
                });
                self.spans.push(0..0);
                continue;
            }
            let out = object.member(name);
            let start = out.len();
            match found {
                Found::Bytes(bytes) => {
                    if let Err(why) = write(column, bytes, out) {
                        out.truncate(start);
                        Value::Binary(bytes).write(out);
                        let flaw = || format!("`{name}` is given in base64, as {why}");
                        self.flaw.get_or_insert_with(flaw);
                    }
                }
                Found::Null | Found::Nothing => Value::Null.write(out),
            }
            self.spans.push(start..out.len());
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
