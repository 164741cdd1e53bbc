//! Writes a table's rows and keys as JSON, for the log and for snapshots alike.

use penstock_sdk::cdc::{TableName, Value};
use penstock_sdk::json::write_string;
use penstock_sdk::schema::{Field, Native, Schema, SchemaId};
use penstock_sdk::{Error, Result, code};
use postgres_client::quote;

use crate::pgoutput::Cell;
use crate::types::Known;
use crate::value::Codec;

/// A buffer that a large row has grown past this is given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// The columns of a table, in the order in which the server sends them.
pub struct Layout {
    pub columns: Vec<Column>,
    /// Indexes of `columns`, in the key's order.
    pub key: Vec<usize>,
    pub schema: SchemaId,
}

pub struct Column {
    pub name: String,
    /// `,"name":`
    label: Vec<u8>,
    known: Known,
}

impl Layout {
    pub fn new(columns: Vec<(String, Known)>, key: Vec<usize>) -> Self {
        let field = |(index, (name, known)): (usize, &(String, Known))| Field {
            // A column that is NOT NULL today may have had nulls at a place that the log has yet to give.
            required: key.contains(&index),
            native: Some(Native {
                system: "postgresql".into(),
                name: known.name.clone(),
            }),
            ..Field::new(name, known.kind.clone())
        };
        let schema = Schema {
            fields: columns.iter().enumerate().map(field).collect(),
            key: key.iter().map(|index| columns[*index].0.clone()).collect(),
            changes: true,
        };
        let column = |(name, known): (String, Known)| {
            let mut label = vec![b','];
            write_string(&name, &mut label);
            label.push(b':');
            Column { name, label, known }
        };
        Self {
            columns: columns.into_iter().map(column).collect(),
            key,
            schema: schema.register(),
        }
    }

    /// Replaces `out` by an object of the cells that are not absent.
    pub fn write_row(&self, bytes: &[u8], cells: &[Cell], out: &mut Vec<u8>) -> Result<()> {
        write_object(self.columns.iter().zip(cells), bytes, out)
    }

    /// Whether the table has a key, and the cells all of it.
    pub fn has_key(&self, cells: &[Cell]) -> bool {
        let is_there = |index: &usize| matches!(cells.get(*index), Some(Cell::Text(_)));
        !self.key.is_empty() && self.key.iter().all(is_there)
    }

    /// As [`write_row`](Self::write_row), for cells that [have the key](Self::has_key).
    pub fn write_key(&self, bytes: &[u8], cells: &[Cell], out: &mut Vec<u8>) -> Result<()> {
        let members = self.key.iter().map(|&at| (&self.columns[at], &cells[at]));
        write_object(members, bytes, out)
    }

    /// The text of each of the key's columns.
    pub fn key_texts<'a>(&self, bytes: &'a [u8], cells: &[Cell]) -> impl Iterator<Item = &'a [u8]> {
        self.key.iter().map(move |index| match cells.get(*index) {
            Some(Cell::Text(range)) => &bytes[range.clone()],
            _ => &[],
        })
    }

    /// The columns that hold JSON's own `null`.
    pub fn json_nulls(&self, bytes: &[u8], cells: &[Cell]) -> Vec<&str> {
        self.names(cells, |column, cell| match (&column.known.codec, cell) {
            (Codec::Json, Cell::Text(range)) => &bytes[range.clone()] == b"null",
            _ => false,
        })
    }

    pub fn absent(&self, cells: &[Cell]) -> Vec<&str> {
        self.names(cells, |_, cell| *cell == Cell::Absent)
    }

    /// SQL that compares the key with parameters from `$1` on.
    pub fn compare_key(&self, operator: &str) -> String {
        let side = |(number, index): (usize, &usize)| {
            let Column { name, known, .. } = &self.columns[*index];
            let cast = &known.bare_name;
            (
                format!("{}::{cast}", quote(name)),
                format!("${}::{cast}", number + 1),
            )
        };
        let (columns, parameters): (Vec<_>, Vec<_>) = self.key.iter().enumerate().map(side).unzip();
        format!(
            "({}) {operator} ({})",
            columns.join(", "),
            parameters.join(", ")
        )
    }

    fn names(&self, cells: &[Cell], fits: impl Fn(&Column, &Cell) -> bool) -> Vec<&str> {
        let mut names = Vec::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            if fits(column, cell) {
                names.push(&*column.name);
            }
        }
        names
    }
}

/// The members of `source` that all events of a table share.
pub fn source<'a>(database: &'a str, table: &'a TableName) -> [(&'static str, Value<'a>); 4] {
    [
        ("connector", Value::Text("postgresql")),
        ("db", Value::Text(database)),
        ("schema", Value::Text(&table.database)),
        ("table", Value::Text(&table.table)),
    ]
}

pub fn release_if_large(buffer: &mut Vec<u8>) {
    if buffer.capacity() > KEPT_CAPACITY {
        *buffer = Vec::new();
    }
}

fn write_object<'a>(
    members: impl Iterator<Item = (&'a Column, &'a Cell)>,
    bytes: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    out.clear();
    for (column, cell) in members {
        let text = match cell {
            Cell::Absent => continue,
            Cell::Null => None,
            Cell::Text(range) => Some(&bytes[range.clone()]),
        };
        out.extend_from_slice(&column.label);
        match text.map(simdutf8::basic::from_utf8) {
            None => out.extend_from_slice(b"null"),
            Some(Ok(text)) => {
                if text.len() > KEPT_CAPACITY {
                    // Growing by doubling would take up to three times the memory.
                    out.reserve(text.len() + KEPT_CAPACITY);
                }
                column.known.codec.write(text, out);
            }
            Some(Err(_)) => {
                let why = format!(
                    "the column {} is not UTF-8; mend the row",
                    quote(&column.name)
                );
                return Err(Error::bad_record(code::MALFORMED_RECORD, why));
            }
        }
    }
    match out.first_mut() {
        Some(comma) => *comma = b'{',
        None => out.push(b'{'),
    }
    out.push(b'}');
    Ok(())
}
