//! From records to rows. Messages are logged, so they hold no value of a record.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use penstock_sdk::{Error, Record, Result, code};
use serde_json::value::RawValue;

use crate::settings::Mapping;
use crate::table::{Column, Table};
use crate::value::{BROKEN_STRING, Flaw, Rules, Text};

/// What exports write for NULL.
const NULL_MARKERS: [&str; 6] = [r"\N", "NULL", "NA", "N/A", "None", "nil"];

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
    /// Its number among the tables of the transaction.
    pub table: usize,
    pub deletes: bool,
    /// Indexes into the table's columns.
    pub columns: Vec<usize>,
}

pub struct Encoder {
    pub table: Table,
    /// One for each column.
    rules: Vec<Rules>,
    /// For each field, its column.
    targets: HashMap<String, usize>,
    /// The same, by the field's `outline`.
    lookalikes: HashMap<String, usize>,
    ignore: BTreeSet<String>,
    ignore_unknown: bool,
    /// Each column of the key, with its field.
    key: Vec<(usize, String)>,
    /// How many columns need a value.
    required: usize,
}

impl Encoder {
    pub fn new(table: Table, mapping: &Mapping) -> Result<Self> {
        let settings = &mapping.settings;
        let find = |setting: &str, name: &str| {
            let mut columns = table.columns.iter();
            let index = columns.position(|column| column.name == name && !column.is_generated);
            index.ok_or_else(|| {
                let why = format!("{} has no column {name:?} that can be written", table.name);
                Error::invalid_setting(setting, why)
            })
        };
        let mut targets: HashMap<_, _> = (table.columns.iter().enumerate())
            .filter(|(_, column)| !settings.rename.values().any(|name| *name == column.name))
            .map(|(index, column)| (column.name.clone(), index))
            .collect();
        for (field, column) in &settings.rename {
            targets.insert(field.clone(), find("rename", column)?);
        }
        targets.retain(|field, _| !settings.ignore.contains(field));
        let key = settings.key.iter().map(|name| {
            let column = find("key", name)?;
            match targets.iter().find(|(_, target)| **target == column) {
                Some((field, _)) => Ok((column, field.clone())),
                None => {
                    let why = format!("`ignore` or `rename` leaves no field for {name:?}");
                    Err(Error::invalid_setting("key", why))
                }
            }
        });
        for (setting, columns) in settings.named_columns() {
            (columns.iter()).try_for_each(|column| find(setting, column).map(drop))?;
        }
        let lookalikes = (targets.iter())
            .filter(|(_, column)| !table.columns[**column].is_generated)
            .map(|(field, column)| (outline(field), *column));
        Ok(Self {
            rules: (table.columns.iter().map(|c| mapping.rules(&c.name))).collect(),
            lookalikes: lookalikes.collect(),
            key: key.collect::<Result<_>>()?,
            required: table.columns.iter().filter(|c| is_required(c)).count(),
            table,
            targets,
            ignore: settings.ignore.clone(),
            ignore_unknown: settings.ignore_unknown,
        })
    }

    pub fn key_columns(&self) -> Vec<usize> {
        self.key.iter().map(|(column, _)| *column).collect()
    }

    /// The same bytes for all records of one row, even those that are rejected for another field.
    pub fn key(&self, record: Record<'_>) -> Option<Vec<u8>> {
        let cells = match record.value() {
            Some(value) => self.key_fields(&object(value).ok()?),
            None => self.tombstone(record.key()),
        };
        let cells = cells.ok().filter(|cells| cells.len() == self.key.len())?;
        let parts = cells.into_iter().map(|(index, text)| {
            let column = &self.table.columns[index];
            Some((&column.name, column.of.canonical(&text?)?))
        });
        let parts: BTreeMap<_, _> = parts.collect::<Option<_>>()?;
        serde_json::to_vec(&parts)
            .ok()
            .filter(|_| !parts.is_empty())
    }

    /// Any error is the record's fault.
    pub fn row<'a>(&self, table: usize, index: usize, record: Record<'a>) -> Result<Row<'a>> {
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
                table,
                deletes,
                columns: cells.iter().map(|(column, _)| *column).collect(),
            },
            values: cells.into_iter().map(|(_, value)| value).collect(),
        })
    }

    fn fields<'a>(&self, value: &'a [u8]) -> Result<Vec<Cell<'a>>> {
        let object = object(value)?;
        let (mut cells, mut unknown) = (Vec::with_capacity(object.len()), Vec::new());
        let is_empty = object.is_empty();
        for (Text(field), value) in object {
            match self.targets.get(&*field) {
                Some(&column) => cells.push(self.cell(column, &field, value)?),
                None if self.ignore.contains(&*field) => {}
                None => unknown.push(field),
            }
        }
        match unknown.is_empty() {
            true if cells.is_empty() && !is_empty => {
                let message = "`ignore` leaves out every field of the record".to_owned();
                Err(invalid("42703", message))
            }
            true => Ok(cells),
            false => self.leave_out(&unknown, &cells).map(|()| cells),
        }
    }

    /// `ignore_unknown` covers neither a whole record, nor a field that seems meant for a column
    /// which would otherwise stay empty.
    fn leave_out(&self, unknown: &[Cow<'_, str>], cells: &[Cell<'_>]) -> Result<()> {
        let mut filled = cells.iter().map(|(column, _)| *column).collect::<Vec<_>>();
        let (mut first, mut renames) = (None, Vec::new());
        for field in unknown {
            let column = self.lookalikes.get(&outline(field));
            if let Some(&column) = column.filter(|column| !filled.contains(column)) {
                renames.push(format!("{field:?} = {:?}", self.table.columns[column].name));
                first.get_or_insert(field);
                filled.push(column);
            }
        }
        let advice = if first.is_some() {
            let renames = renames.join(", ");
            format!(
                "; names must match exactly, so set `rename = {{ {renames} }}`, or use `ignore`"
            )
        } else if cells.is_empty() {
            ", nor for any other of the record; add columns, or use `rename`".to_owned()
        } else if self.ignore_unknown {
            return Ok(());
        } else {
            "; add one, or use `rename`, `ignore` or `ignore_unknown`".to_owned()
        };
        let (table, field) = (&self.table.name, first.unwrap_or(&unknown[0]));
        let message = format!("{table} has no column for the field {field:?}{advice}");
        Err(invalid("42703", message).with_detail("field", field))
    }

    fn key_fields<'a>(&self, object: &Object<'a>) -> Result<Vec<Cell<'a>>> {
        let present = self.key.iter().filter_map(|(column, field)| {
            let (_, value) = object.iter().find(|(name, _)| name.0 == **field)?;
            Some(self.cell(*column, field, value))
        });
        present.collect()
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
            (Ok(object), _) => self.key_fields(&object),
            (Err(_), &[(index, ref field)]) => {
                let not_text = |_| refuse("22021", "and the key is not UTF-8");
                let text = str::from_utf8(key).map_err(not_text)?;
                let read =
                    (self.table.columns[index].of).read_text(text.into(), &self.rules[index]);
                let read = read.map_err(|flaw| self.flawed(index, field, text, &flaw))?;
                Ok(vec![(index, Some(read))])
            }
            (Err(_), _) => Err(refuse(
                "22P02",
                "and the key is not a JSON object with a field for each column of `key`",
            )),
        }
    }

    fn cell<'a>(&self, index: usize, field: &str, value: &'a RawValue) -> Result<Cell<'a>> {
        let column = &self.table.columns[index];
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
        match column.of.read(value, &self.rules[index]) {
            Ok(text) => Ok((index, text)),
            Err(flaw) => {
                let text: String = serde_json::from_str(value.get()).unwrap_or_default();
                Err(self.flawed(index, field, &text, &flaw))
            }
        }
    }

    fn flawed(&self, index: usize, field: &str, text: &str, flaw: &Flaw) -> Error {
        let column = &self.table.columns[index];
        let message = match null_advice(text) {
            Some(advice) => format!("the field {field:?} is no {}; {advice}", column.type_name),
            None => format!("the field {field:?} {}", flaw.why),
        };
        let error = match flaw.why == BROKEN_STRING.why {
            true => malformed(message),
            false => invalid(flaw.sqlstate, message),
        };
        (error.with_detail("field", field)).with_detail("column", &column.name)
    }

    fn is_suspect(&self, cells: &[Cell<'_>]) -> bool {
        let mut required = 0;
        for (index, value) in cells {
            let column = &self.table.columns[*index];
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

/// A name without its case, spacing and punctuation.
fn outline(name: &str) -> String {
    let letters = name.chars().filter(|sign| sign.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// A rejection of the sink's own, with the SQLSTATE that the server uses for such a fault.
pub fn invalid(sqlstate: &str, message: String) -> Error {
    Error::bad_record(code::INVALID_RECORD, message).with_detail("sqlstate", sqlstate)
}

fn malformed(message: String) -> Error {
    Error::bad_record(code::MALFORMED_RECORD, message).with_detail("sqlstate", "22032")
}

/// What to say about a rejected value that is plainly meant as NULL.
pub fn null_advice(text: &str) -> Option<String> {
    let text = text.trim();
    let is_it = |marker: &&str| marker.eq_ignore_ascii_case(text);
    NULL_MARKERS
        .iter()
        .any(is_it)
        .then(|| format!("if {text} stands for NULL, set `nulls = ['{text}']` on file-source"))
}
