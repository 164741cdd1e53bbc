//! From records to rows.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use penstock_sdk::{Error, Record, Result, code};
use postgres_client::Name;
use serde_json::value::RawValue;

use crate::invalid;
use crate::settings::{self, Mapping};
use crate::table::{Column, Table};
use crate::value::Text;

/// As in the `json` transform, the last of a repeated name counts.
type Object<'a> = BTreeMap<Text<'a>, &'a RawValue>;

pub struct Row<'a> {
    /// Its record's place in the batch.
    pub index: usize,
    pub shape: Shape,
    /// One for each column of the shape. `None` is NULL.
    pub values: Vec<Option<Cow<'a, str>>>,
    /// It looks set to break a NOT NULL or a length, though only the server can say.
    pub is_suspect: bool,
}

/// Rows of one shape share a statement.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub deletes: bool,
    /// Indexes into the table's columns.
    pub columns: Vec<usize>,
}

pub struct Encoder {
    table: Name,
    columns: Vec<Column>,
    /// For each field, its column.
    targets: HashMap<String, usize>,
    ignore: BTreeSet<String>,
    ignore_unknown: bool,
    /// Each column of the key, with its field.
    key: Vec<(usize, String)>,
    /// How many columns need a value.
    required: usize,
}

impl Encoder {
    pub fn new(table: &Table, mapping: &Mapping) -> Result<Self> {
        let find = |setting: &str, name: &str| {
            let mut columns = table.columns.iter();
            let index = columns.position(|column| column.name == name && !column.is_generated);
            index.ok_or_else(|| {
                let why = format!("{} has no column {name:?} that can be written", table.name);
                settings::invalid(setting, &why)
            })
        };
        let mut targets: HashMap<_, _> = (table.columns.iter().enumerate())
            .filter(|(_, column)| !mapping.fields.contains_key(&column.name))
            .map(|(index, column)| (column.name.clone(), index))
            .collect();
        for (column, field) in &mapping.fields {
            targets.insert(field.clone(), find("rename", column)?);
        }
        targets.retain(|field, _| !mapping.ignore.contains(field));
        let key = mapping.key.iter().map(|name| {
            let column = find("key", name)?;
            match targets.iter().find(|(_, target)| **target == column) {
                Some((field, _)) => Ok((column, field.clone())),
                None => {
                    let why = format!("`ignore` or `rename` leaves no field for {name:?}");
                    Err(settings::invalid("key", &why))
                }
            }
        });
        Ok(Self {
            key: key.collect::<Result<_>>()?,
            table: table.name.clone(),
            columns: table.columns.clone(),
            required: table.columns.iter().filter(|c| is_required(c)).count(),
            targets,
            ignore: mapping.ignore.clone(),
            ignore_unknown: mapping.ignore_unknown,
        })
    }

    pub fn key_columns(&self) -> Vec<usize> {
        self.key.iter().map(|(column, _)| *column).collect()
    }

    /// Any error is the record's fault.
    pub fn row<'a>(&self, index: usize, record: Record<'a>) -> Result<Row<'a>> {
        let deletes = record.value().is_none();
        let mut cells = match record.value() {
            Some(value) => self.fields(value)?,
            None => self.tombstone(record.key())?,
        };
        cells.sort_unstable_by_key(|(column, _)| *column);
        // A NULL equals nothing, so its row could never be replaced or deleted.
        for (key, field) in &self.key {
            if !(cells.iter()).any(|(column, value)| column == key && value.is_some()) {
                let message = format!("the key's field {field:?} is missing, null or empty");
                return Err(invalid("23502", message).with_detail("field", field));
            }
        }
        Ok(Row {
            index,
            is_suspect: !deletes && self.is_suspect(&cells),
            shape: Shape {
                deletes,
                columns: cells.iter().map(|(column, _)| *column).collect(),
            },
            values: cells.into_iter().map(|(_, value)| value).collect(),
        })
    }

    fn fields<'a>(&self, value: &'a [u8]) -> Result<Vec<Cell<'a>>> {
        let object = object(value)?;
        let mut cells = Vec::with_capacity(object.len());
        for (Text(field), value) in object {
            match self.targets.get(&*field) {
                Some(&column) => cells.push(self.cell(column, &field, value)?),
                None if self.ignore_unknown || self.ignore.contains(&*field) => {}
                None => {
                    let message = format!(
                        "{} has no column for the field {field:?}; add one, or use `rename`, \
                         `ignore` or `ignore_unknown`",
                        self.table
                    );
                    return Err(invalid("42703", message).with_detail("field", field));
                }
            }
        }
        Ok(cells)
    }

    /// The record's key is a JSON object with the key's fields, or the text of its only one.
    fn tombstone<'a>(&self, key: Option<&'a [u8]>) -> Result<Vec<Cell<'a>>> {
        let refuse = |sqlstate, why: &str| invalid(sqlstate, format!("the value is null, {why}"));
        let key = match (key, self.key.is_empty()) {
            (_, true) => return Err(refuse("22004", "which deletes a row only if `key` is set")),
            (None, _) => return Err(refuse("22004", "and so is the key of the row to delete")),
            (Some(key), _) => key,
        };
        match (object(key), &*self.key) {
            (Ok(object), columns) => {
                let present = columns.iter().filter_map(|(column, field)| {
                    let (_, value) = object.iter().find(|(name, _)| name.0 == **field)?;
                    Some(self.cell(*column, field, value))
                });
                present.collect()
            }
            (Err(_), [(column, _)]) => match str::from_utf8(key) {
                Ok(text) => Ok(vec![(*column, Some(text.into()))]),
                Err(_) => Err(refuse("22021", "and the key is not UTF-8")),
            },
            (Err(_), _) => Err(refuse(
                "22P02",
                "and the key is not a JSON object with a field for each column of `key`",
            )),
        }
    }

    fn cell<'a>(&self, index: usize, field: &str, value: &'a RawValue) -> Result<Cell<'a>> {
        let column = &self.columns[index];
        // An upsert can insert an identity, but not update one.
        let is_fixed = column.is_always_identity
            && !self.key.is_empty()
            && self.key.iter().all(|(key, _)| *key != index);
        if column.is_generated || is_fixed {
            let message = format!(
                "the column {:?} is generated, so it cannot take the field {field:?}; put that in \
                 `ignore`",
                column.name
            );
            return Err(invalid("428C9", message).with_detail("field", field));
        }
        let text = column.of.text(value).map_err(|_| {
            malformed(format!(
                "the field {field:?} holds half of a surrogate pair"
            ))
            .with_detail("field", field)
        })?;
        Ok((index, text))
    }

    fn is_suspect(&self, cells: &[Cell<'_>]) -> bool {
        let mut required = 0;
        for (index, value) in cells {
            let column = &self.columns[*index];
            required += usize::from(is_required(column));
            let fits = match (value, column.max_characters) {
                (None, _) => !column.is_not_null,
                (Some(text), Some(most)) => text.len() <= most || text.chars().count() <= most,
                (Some(_), None) => true,
            };
            if !fits {
                return true;
            }
        }
        required < self.required
    }
}

/// The index of a column, and its value.
type Cell<'a> = (usize, Option<Cow<'a, str>>);

fn is_required(column: &Column) -> bool {
    column.is_not_null && !column.has_default
}

fn object(bytes: &[u8]) -> Result<Object<'_>> {
    let text = str::from_utf8(bytes).map_err(|_| malformed("the value is not UTF-8".into()))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str(text).map_err(|error| {
        if text.trim().is_empty() {
            malformed("the value is blank; the `json` transform filters out blank lines".into())
        } else if error.is_data() {
            malformed("the value is not a JSON object".into())
        } else {
            malformed(format!("the value is not JSON: {error}"))
        }
    })
}

fn malformed(message: String) -> Error {
    Error::bad_record(code::MALFORMED_RECORD, message).with_detail("sqlstate", "22032")
}
