//! A record as a change to one row of one table.

use std::rc::Rc;

use penstock_sdk::schema::{Schema, Type};
use penstock_sdk::{Error, Record, Result};

use super::event::{Event, Op};
use crate::create;
use crate::encoder::Encoder;
use crate::object::Object;
use crate::row::{Action, Cell, Row, invalid};
use crate::settings::Settings;
use crate::table::{Column, Table};
use crate::value::Text;

/// What the sources and Debezium add to a key.
const KEY_EXTRAS: [&str; 3] = ["__db", "__table", "__dbz__physicalTableIdentifier"];

pub struct Change<'a> {
    /// Without Kafka Connect's wrapping.
    pub record: Record<'a>,
    pub schema: Option<Rc<Schema>>,
    /// That of a tombstone is a bare delete.
    pub event: Event<'a>,
}

/// A change takes a second row if it moves its row to another key.
pub type Rows<'a> = [Option<Row<'a>>; 2];

impl<'a> Change<'a> {
    /// The columns of the key, if the settings or the record say what it is.
    pub fn key_columns(&self, settings: &Settings) -> Vec<String> {
        if !settings.key.is_empty() {
            return settings.key.clone();
        }
        let is_document = match self.record.value() {
            Some(_) => self.event.source.is_mongodb(),
            None => self
                .record_key()
                .is_some_and(|key| key.get("_id").is_some()),
        };
        let fields = match &self.schema {
            // A shard key may be missing from a document.
            _ if is_document => vec!["_id".to_owned()],
            Some(schema) if !schema.key.is_empty() => schema.key.clone(),
            _ => self.key_fields().unwrap_or_default(),
        };
        create::key_of(settings, &fields)
    }

    /// The table's own primary key, unless that is one which the copy makes up.
    pub fn primary_key(&self, settings: &Settings, table: &Table) -> Vec<String> {
        let has = |column: &String| {
            let mut fields = self.row().into_iter().flat_map(Object::iter);
            fields.any(|(field, _)| settings.column_of(field) == Some(column))
                || table.column(column).is_some_and(|it| !it.has_default)
        };
        let key = table.primary_key();
        if key.iter().all(has) { key } else { Vec::new() }
    }

    /// The same bytes for all changes of a row. They do not depend on the types of its columns, as
    /// altering one may be how a rejected change is mended.
    pub fn identity(&self, settings: &Settings, route: &str, key: &[String]) -> Option<Vec<u8>> {
        let mut identity = route.as_bytes().to_vec();
        if key.is_empty() {
            // A change to a table with no key names the whole row, so it cannot undo a later one.
            let place = [self.record.topic().as_bytes(), self.record.id()];
            return Some([&identity[..], &place.join(&0)].join(&0));
        }
        let mut key = Vec::from_iter(key);
        key.sort();
        let in_key = self.record_key();
        for column in key {
            let rows = [
                self.row(),
                self.event.document_key.as_ref(),
                in_key.as_ref(),
            ];
            let mut members = rows.into_iter().flatten().flat_map(Object::iter);
            let (_, value) = members.find(|(field, value)| {
                settings.column_of(field) == Some(column) && *value != "null"
            })?;
            identity.push(0);
            identity.extend(value.trim_matches('"').bytes());
        }
        Some(identity)
    }

    /// Whether a string in this field holds the JSON for a JSON column, or else is a JSON string.
    pub fn has_json_text(&self, field: &str, column: &Column) -> bool {
        let event = &self.event;
        let mut fields = self.schema.iter().flat_map(|schema| &schema.fields);
        match fields.find(|it| it.name == field).map(|it| &it.kind) {
            Some(Type::List(element)) => **element == Type::Text,
            Some(kind) => *kind == Type::Text,
            None if event.is_from_debezium || event.source.is_mysql() => true,
            // Of PostgreSQL's types, only a `jsonb` outside of an array is written in place.
            None => event.source.is_postgresql() && column.base_type != "jsonb",
        }
    }

    /// Whether it makes a row, and lacks values for that.
    pub fn is_move(&self) -> bool {
        self.event.op == Op::Create && !self.event.unchanged.is_empty()
    }

    /// `kept` has the values that a move lacks. With `must_find`, an update that lacks values fails
    /// if its row is missing. The rows get `index` and the number after it.
    pub fn rows(
        &self,
        (table, encoder): (usize, &Encoder),
        index: usize,
        kept: Option<Vec<Cell<'a>>>,
        must_find: bool,
    ) -> Result<Rows<'a>> {
        let event = &self.event;
        let row = |index, action, cells| encoder.keyed_row(table, index, action, cells).map(Some);
        if event.op == Op::Delete {
            return Ok([row(index, Action::Delete, self.old_row(encoder)?)?, None]);
        }
        let Some(after) = &event.after else {
            // The document was gone when it was looked up, and its delete follows.
            return match event.after_is_later {
                true => Ok([None, None]),
                false => Err(self.no_row_after()),
            };
        };
        let mut cells = cells(encoder, after, &event.json_nulls.after)?;
        let is_whole = event.unchanged.is_empty() || kept.is_some();
        cells.extend(kept.into_iter().flatten());
        let old_key = match &event.before {
            Some(before) if event.op == Op::Update && encoder.has_key() => {
                let old = encoder.key_fields(before)?;
                let is_whole = encoder.require_key(&old).is_ok();
                (is_whole && old.iter().any(|cell| !cells.contains(cell))).then_some(old)
            }
            _ => None,
        };
        if is_whole && (encoder.has_key() || event.op == Op::Create) {
            let action = match event.source.is_mongodb() {
                true => Action::Replace,
                false => Action::Insert,
            };
            let mut upsert = encoder.keyed_row(table, index + 1, action, cells)?;
            upsert.is_new = event.op == Op::Create;
            let delete = old_key.map_or(Ok(None), |key| row(index, Action::Delete, key))?;
            return Ok([delete, Some(upsert)]);
        }

        let must_find = must_find || !encoder.has_key() || old_key.is_some();
        let tests = match old_key {
            Some(key) => key,
            None if encoder.has_key() => {
                encoder.require_key(&cells)?;
                let is_key = |(column, _): &mut Cell<'_>| encoder.is_key(*column);
                cells.extract_if(.., is_key).collect()
            }
            None => self.old_row(encoder)?,
        };
        cells.retain(|(column, _)| encoder.table.columns[*column].can_be_set());
        let sets = cells.len();
        cells.extend(tests);
        let update = Row::new(table, index, Action::Update { sets, must_find }, cells);
        Ok([(sets > 0).then_some(update), None])
    }

    /// What finds the row that is deleted or updated: its key, or else all of it.
    fn old_row(&self, encoder: &Encoder) -> Result<Vec<Cell<'a>>> {
        let event = &self.event;
        if encoder.has_key() {
            for row in [&event.before, &event.document_key].into_iter().flatten() {
                let key = encoder.key_fields(row)?;
                if encoder.require_key(&key).is_ok() {
                    return Ok(key);
                }
            }
            return encoder.key_fields(&self.record_key().unwrap_or_default());
        }
        let cells =
            (event.before.as_ref()).map(|row| cells(encoder, row, &event.json_nulls.before));
        let cells = cells.transpose()?.filter(|cells| !cells.is_empty());
        cells.ok_or_else(|| {
            let name = &encoder.table.name;
            let message = format!(
                "{name} has no primary key, and the event has no row in `before` to go by; run \
                 ALTER TABLE {} ADD PRIMARY KEY with the columns of the source's key",
                name.sql()
            );
            create::mismatch(name, message)
        })
    }

    fn no_row_after(&self) -> Error {
        let error = invalid("22004", "the event has no row in `after`".to_owned());
        match self.event.source.is_mongodb() {
            true => error.with_advice("leave `images` of mongodb-source at \"auto\""),
            false => error,
        }
    }

    fn row(&self) -> Option<&Object<'a>> {
        match self.event.op {
            Op::Delete => self.event.before.as_ref(),
            _ => self.event.after.as_ref(),
        }
    }

    fn record_key(&self) -> Option<Object<'a>> {
        Object::parse(self.record.key()?).ok()
    }

    /// Those of the record's key, if it is made of the row's.
    fn key_fields(&self) -> Option<Vec<String>> {
        let key = self.record_key()?;
        let fields = key.iter().filter(|(field, _)| !KEY_EXTRAS.contains(field));
        let is_in_row = |field| self.row().is_none_or(|row| row.get(field).is_some());
        (fields.map(|(field, _)| is_in_row(field).then(|| field.to_owned()))).collect()
    }
}

fn cells<'a>(
    encoder: &Encoder,
    row: &Object<'a>,
    json_nulls: &[Text<'_>],
) -> Result<Vec<Cell<'a>>> {
    let mut cells = encoder.fields(row)?;
    for column in json_nulls
        .iter()
        .filter_map(|field| encoder.target(&field.0))
    {
        if let Some((_, value)) = cells.iter_mut().find(|cell| cell.0 == column) {
            *value = Some("null".into());
        }
    }
    Ok(cells)
}
