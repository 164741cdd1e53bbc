//! From records to rows. Messages are logged, so they hold no value of a record.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use penstock_sdk::schema::null_advice;
use penstock_sdk::{Error, Record, Result};

use crate::object::Object;
use crate::row::{Action, Cell, Row, invalid, malformed};
use crate::settings::Mapping;
use crate::table::{Column, Table};
use crate::value::{BROKEN_STRING, Flaw, JsonStrings, Rules};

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
    creates: bool,
    /// Each column of the key, with its field.
    key: Vec<(usize, String)>,
    /// How many columns need a value.
    required: usize,
}

impl Encoder {
    pub fn new(table: Table, mapping: &Mapping) -> Result<Self> {
        let settings = &mapping.settings;
        // Changes may be of many tables, and from before and after a column was renamed.
        let is_taken = |column: &Column| {
            !settings.takes_changes() && settings.rename.values().any(|name| *name == column.name)
        };
        let mut targets: HashMap<_, _> = (table.columns.iter().enumerate())
            .filter(|(_, column)| !is_taken(column))
            .map(|(index, column)| (column.name.clone(), index))
            .collect();
        // A column that a setting names may be still to come, or that of another table.
        let is_complete = !settings.create && !settings.takes_changes();
        for (field, column) in &settings.rename {
            match writable(&table, "rename", column) {
                Err(_) if !is_complete => targets.remove(field),
                found => targets.insert(field.clone(), found?),
            };
        }
        targets.retain(|field, _| !settings.ignore.contains(field));
        for (setting, columns) in settings.named_columns().iter().filter(|_| is_complete) {
            (columns.iter()).try_for_each(|column| writable(&table, setting, column).map(drop))?;
        }
        let lookalikes = (targets.iter())
            .filter(|(_, column)| !table.columns[**column].is_generated)
            .map(|(field, column)| (outline(field), *column));
        let mut encoder = Self {
            rules: (table.columns.iter().map(|c| mapping.rules(&c.name))).collect(),
            lookalikes: lookalikes.collect(),
            key: Vec::new(),
            required: table.columns.iter().filter(|c| is_required(c)).count(),
            table,
            targets,
            ignore: settings.ignore.clone(),
            ignore_unknown: settings.ignore_unknown,
            creates: settings.create,
        };
        encoder.set_key(&settings.key)?;
        Ok(encoder)
    }

    pub fn set_key(&mut self, columns: &[String]) -> Result<()> {
        let key = columns.iter().map(|name| {
            let column = self.table.columns.iter().position(|it| it.name == *name);
            let column = match column {
                // The source has made the value that the copy will make again.
                Some(column) if self.rules[column].is_change => column,
                _ => writable(&self.table, "key", name)?,
            };
            match self.targets.iter().find(|(_, target)| **target == column) {
                Some((field, _)) => Ok((column, field.clone())),
                None => {
                    let why = format!("`ignore` or `rename` leaves no field for {name:?}");
                    Err(Error::invalid_setting("key", why))
                }
            }
        });
        self.key = key.collect::<Result<_>>()?;
        Ok(())
    }

    /// Settles what a string for a JSON column is, where the settings do not.
    pub fn set_json_strings(
        &mut self,
        mapping: &Mapping,
        holds_json: impl Fn(&str, &Column) -> bool,
    ) {
        for (field, &index) in &self.targets {
            let column = &self.table.columns[index];
            let chosen = mapping.rules(&column.name).json_strings;
            self.rules[index].json_strings = chosen.or(Some(match holds_json(field, column) {
                true => JsonStrings::Parse,
                false => JsonStrings::Keep,
            }));
        }
    }

    /// The index of the column that a field goes to.
    pub fn target(&self, field: &str) -> Option<usize> {
        self.targets.get(field).copied()
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn is_key(&self, column: usize) -> bool {
        self.key.iter().any(|(key, _)| *key == column)
    }

    pub fn key_columns(&self) -> Vec<usize> {
        self.key.iter().map(|(column, _)| *column).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        let columns = self.key.iter().map(|(at, _)| &self.table.columns[*at]);
        columns.map(|column| column.name.clone()).collect()
    }

    /// The same bytes for all records of one row, even those that are rejected for another field.
    pub fn key(&self, record: Record<'_>) -> Option<Vec<u8>> {
        let cells = match record.value() {
            Some(value) => self.key_fields(&Object::parse(value).ok()?),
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
        match record.value() {
            Some(value) => self.object_row(table, index, &Object::parse(value)?),
            None => self.keyed_row(table, index, Action::Delete, self.tombstone(record.key())?),
        }
    }

    pub fn object_row<'a>(&self, table: usize, index: usize, of: &Object<'a>) -> Result<Row<'a>> {
        self.keyed_row(table, index, Action::Insert, self.fields(of)?)
    }

    /// For cells that must include the key, if there is one.
    pub fn keyed_row<'a>(
        &self,
        table: usize,
        index: usize,
        action: Action,
        mut cells: Vec<Cell<'a>>,
    ) -> Result<Row<'a>> {
        cells.sort_unstable_by_key(|(column, _)| *column);
        if let Some([(column, _), _]) = cells.array_windows().find(|[one, next]| one.0 == next.0) {
            let name = &self.table.columns[*column].name;
            let message = format!("two fields go to the column {name:?}; put one in `ignore`");
            return Err(invalid("42701", message));
        }
        self.require_key(&cells)?;
        if action != Action::Delete {
            cells.retain(|(column, _)| !self.table.columns[*column].is_generated);
        }
        Ok(Row {
            is_suspect: action != Action::Delete && self.is_suspect(&cells),
            ..Row::new(table, index, action, cells)
        })
    }

    /// A NULL equals nothing, so its row could never be replaced or deleted.
    pub fn require_key(&self, cells: &[Cell<'_>]) -> Result<()> {
        for (key, field) in &self.key {
            if !(cells.iter()).any(|(column, value)| column == key && value.is_some()) {
                return Err(no_key(field));
            }
        }
        Ok(())
    }

    pub fn fields<'a>(&self, object: &Object<'a>) -> Result<Vec<Cell<'a>>> {
        let (mut cells, mut unknown) = (Vec::with_capacity(object.len()), Vec::new());
        let mut is_ignored = false;
        for (field, value) in object.iter() {
            match self.targets.get(field) {
                Some(&column) => cells.push(self.cell(column, field, value)?),
                None if self.ignore.contains(field) => is_ignored = true,
                // Its column is added once a value shows the type.
                None if self.creates && value == "null" => {}
                None => unknown.push(field),
            }
        }
        match unknown.is_empty() {
            true if cells.is_empty() && is_ignored => {
                let message = "`ignore` leaves out every field of the record".to_owned();
                Err(invalid("42703", message))
            }
            true => Ok(cells),
            false => {
                unknown.sort_unstable();
                self.leave_out(&unknown, &cells).map(|()| cells)
            }
        }
    }

    /// `ignore_unknown` covers neither a whole record, nor a field that seems meant for a column
    /// which would otherwise stay empty.
    fn leave_out(&self, unknown: &[&str], cells: &[Cell<'_>]) -> Result<()> {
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
            "; add one, or use `rename`, `ignore`, `ignore_unknown` or `create`".to_owned()
        };
        let (table, field) = (&self.table.name, first.unwrap_or(&unknown[0]));
        let message = format!("{table} has no column for the field {field:?}{advice}");
        Err(invalid("42703", message).with_detail("field", field))
    }

    pub fn key_fields<'a>(&self, object: &Object<'a>) -> Result<Vec<Cell<'a>>> {
        let present = self.key.iter().filter_map(|(column, _)| {
            let (field, value) = object
                .iter()
                .find(|it| self.target(it.0) == Some(*column))?;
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
        match (Object::parse(key), &*self.key) {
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

    fn cell<'a>(&self, index: usize, field: &str, value: &'a str) -> Result<Cell<'a>> {
        let column = &self.table.columns[index];
        // An upsert can insert an identity, but not update one.
        let is_fixed = column.is_always_identity
            && !self.key.is_empty()
            && self.key.iter().all(|(key, _)| *key != index);
        if (column.is_generated || is_fixed) && !self.rules[index].is_change {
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
                let text: String = serde_json::from_str(value).unwrap_or_default();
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

pub fn no_key(field: &str) -> Error {
    let message = format!("the key's field {field:?} is missing, null or empty");
    invalid("23502", message).with_detail("field", field)
}

/// The index of a column that a setting names.
fn writable(table: &Table, setting: &str, name: &str) -> Result<usize> {
    let mut columns = table.columns.iter();
    let index = columns.position(|column| column.name == name && !column.is_generated);
    index.ok_or_else(|| {
        let why = format!("{} has no column {name:?} that can be written", table.name);
        Error::invalid_setting(setting, why)
    })
}

fn is_required(column: &Column) -> bool {
    column.is_not_null && !column.has_default
}

/// A name without its case, spacing and punctuation.
fn outline(name: &str) -> String {
    let letters = name.chars().filter(|sign| sign.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}
