//! Makes a table ready for the changes of one table of the source, or says what it lacks.

use penstock_sdk::{Error, Result, code};
use postgres_client::quote;

use super::change::Change;
use super::event::Op;
use super::notes::{Layout, Notes};
use super::replica;
use crate::create::{self, Types, Wanted, mismatch, widens};
use crate::routes::{Known, Routes};
use crate::session::Session;
use crate::table::{Table, quote_all};

const PRIMARY_KEY: &str =
    "SELECT conname FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'p'";

pub struct Tables {
    pub routes: Routes,
    pub notes: Notes,
    pub types: Types,
    /// What the user needs to work as a replica, if anything.
    pub missing_grant: Option<String>,
}

/// The names of a change's table: at the source, and here as SQL.
#[derive(Default)]
pub struct Names {
    pub origin: String,
    pub route: String,
}

impl Tables {
    /// Says whether the table is there. One that is not has no rows to delete.
    pub fn fit(
        &mut self,
        session: &mut Session,
        names: &Names,
        change: &Change<'_>,
    ) -> Result<bool> {
        let known = self.routes.table_if_there(session, &names.route)?;
        let (settings, event) = (&session.mapping.settings, &change.event);
        let creates = settings.create;
        let mut columns = match (&change.schema, &event.after) {
            (None, Some(row)) if creates => {
                create::inferred(settings, known.as_ref().map(|it| &it.encoder), row)
            }
            _ => Vec::new(),
        };
        let is_fitted = |known: &&mut Known| known.is_fitted(&change.schema, &names.origin);
        if columns.is_empty() && known.as_ref().is_some_and(is_fitted) {
            return Ok(true);
        }

        let key = change.key_columns(settings);
        let is_described = change.schema.is_some() && !key.is_empty();
        if known.is_none() && event.after.is_none() && !is_described {
            return Ok(false);
        }
        admit(&mut self.notes, session, names, event.source.is_mongodb())?;
        if let Some(schema) = change.schema.as_ref().filter(|_| creates) {
            columns = self.types.declared(session, schema)?;
            let layout = Layout {
                since: event.source.ts_ms,
                columns: columns.clone(),
                // Only a source's own schema says for certain that there is none.
                has_key: !key.is_empty() || event.is_from_debezium,
            };
            // With `ignore_unknown`, the table's columns are the user's choice.
            let table = known.filter(|_| !session.mapping.settings.ignore_unknown);
            let table = table.map(|it| &it.encoder.table);
            follow(&mut self.notes, session, names, table, layout)?;
        }
        if creates {
            create::provide(session, &mut self.routes, &names.route, &columns, &key)?;
        }
        let known = self.routes.table(session, &names.route)?;
        replica::require_no_triggers(&known.encoder.table, self.missing_grant.as_deref())?;
        let is_tombstone = change.record.value().is_none();
        if event.op == Op::Truncate || is_tombstone && key.is_empty() {
            return Ok(true);
        }
        set_key(session, known, change, key)?;
        let encoder = &mut known.encoder;
        encoder.set_json_strings(&session.mapping, |field, it| {
            change.has_json_text(field, it)
        });
        // A tombstone, or an event that lacks the primary key, does not speak for those after it.
        let is_typical =
            !is_tombstone && (encoder.has_key() || encoder.table.primary_key().is_empty());
        known.fitted = is_typical.then(|| (change.schema.clone(), names.origin.clone()));
        Ok(true)
    }
}

/// Notes that the table has rows of this origin. Two share one only if `table` says so.
fn admit(
    notes: &mut Notes,
    session: &Session,
    Names { origin, route }: &Names,
    is_mongodb: bool,
) -> Result<()> {
    let origins = notes.get(route).map(|note| &note.origins);
    if origins.is_some_and(|origins| origins.contains_key(origin)) {
        return Ok(());
    }
    let other = origins.and_then(|origins| origins.keys().next());
    if let Some(other) = other.filter(|_| session.mapping.settings.table.is_none()) {
        let name = if is_mongodb {
            "{{ .source.collection }}"
        } else {
            "{{ .source.table }}"
        };
        return Err(Error::invalid_config(format!(
            "both {other:?} and {origin:?} would go to the table {route}; set `table` to \
             \"{{{{ .source.db }}}}.{name}\" for a schema for each database, or to \"{name}\" \
             to let them share it"
        )));
    }
    notes.edit(route).origins.insert(origin.clone(), None);
    Ok(())
}

/// Stops at a change of the source's table that adding and widening columns does not match.
fn follow(
    notes: &mut Notes,
    session: &mut Session,
    Names { origin, route }: &Names,
    table: Option<&Table>,
    new: Layout,
) -> Result<()> {
    let old = (notes.get(route)).and_then(|note| note.origins.get(origin)?.as_ref());
    if let Some(old) = old {
        // A replayed letter, or a change from before a snapshot's chunk, has an older schema.
        if new.since < old.since || (&old.columns, old.has_key) == (&new.columns, new.has_key) {
            return table.map_or(Ok(()), |it| {
                require_old_columns(it, &old.columns, &new.columns)
            });
        }
        if let Some(table) = table {
            if old.has_key && !new.has_key && !table.primary_key().is_empty() {
                let (name, sql) = (&table.name, table.name.sql());
                let drop = drop_key(session, table)?.unwrap_or_default();
                let message = format!("{origin} has lost its key; run: ALTER TABLE {sql} {drop}");
                return Err(mismatch(name, message));
            }
            compare(table, &old.columns, &new.columns)
                .map_err(|what| mismatch(&table.name, format!("in {origin}, {what}")))?;
        }
    }
    notes.edit(route).origins.insert(origin.clone(), Some(new));
    Ok(())
}

/// A change from before a column was renamed must not bring back the old name.
fn require_old_columns(table: &Table, noted: &[Wanted], older: &[Wanted]) -> Result<()> {
    let has = |columns: &[Wanted], one: &Wanted| columns.iter().any(|it| it.name == one.name);
    let has_newer = noted.iter().any(|it| !has(older, it));
    let mut missing = older.iter().filter(|it| table.column(&it.name).is_none());
    let Some(Wanted { name, of }) = missing.find(|it| has_newer || has(noted, it)) else {
        return Ok(());
    };
    let message = format!(
        "a change has the column {name:?}, which {} does not have. If it was renamed, set \
         `rename = {{ {name:?} = \"ITS NEW NAME\" }}`. If not, put it in `ignore`, or run: ALTER \
         TABLE {} ADD COLUMN {} {of}",
        table.name,
        table.name.sql(),
        quote(name)
    );
    Err(mismatch(&table.name, message))
}

/// The error says what has changed, and what to run.
fn compare(table: &Table, old: &[Wanted], new: &[Wanted]) -> Result<(), String> {
    let alter = format!("ALTER TABLE {}", table.name.sql());
    let is_gone = |it: &&Wanted| {
        table.column(&it.name).is_some() && new.iter().all(|new| new.name != it.name)
    };
    for (place, Wanted { name, of }) in new.iter().enumerate() {
        let (quoted, was) = (quote(name), old.iter().find(|it| it.name == *name));
        match (was, table.column(name)) {
            (None, None) => {
                let gone = (old.get(place).filter(is_gone)).or_else(|| old.iter().find(is_gone));
                if let Some(gone) = gone.map(|it| quote(&it.name)) {
                    return Err(format!(
                        "the column {gone} has gone and {quoted} has come. If they are two \
                         columns, add {quoted} with the type {of}. If it was renamed, run: \
                         {alter} RENAME COLUMN {gone} TO {quoted}"
                    ));
                }
            }
            (Some(was), Some(column)) if !widens(&was.of, of) && column.type_name != *of => {
                return Err(format!(
                    "the column {quoted} has changed from {} to {of}, which may have changed its \
                     values; do as the source did, such as: {alter} ALTER COLUMN {quoted} TYPE \
                     {of} USING {quoted}::{of}",
                    was.of
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn set_key(
    session: &mut Session,
    known: &mut Known,
    change: &Change<'_>,
    key: Vec<String>,
) -> Result<()> {
    let encoder = &mut known.encoder;
    let key = match key.is_empty() {
        true => change.primary_key(&session.mapping.settings, &encoder.table),
        false => key,
    };
    if encoder.key_names() == key {
        return Ok(());
    }
    let (table, name) = (&encoder.table, &encoder.table.name);
    match session.attempt(|client, _| table.check(client, &key)) {
        Err(error) if error.code == code::INVALID_CONFIG => {
            let steps = drop_key(session, table)?.into_iter();
            let steps = steps.chain([format!("ADD PRIMARY KEY ({})", quote_all(&key))]);
            let message = format!(
                "the source's key is {key:?}, and {name} has no unique index on exactly that; set \
                 `key` to another, or run: ALTER TABLE {} {}",
                name.sql(),
                Vec::from_iter(steps).join(", ")
            );
            return Err(mismatch(name, message));
        }
        Err(error) if error.detail("sqlstate") == Some("42703") => {
            let message =
                format!("{name} lacks a column of the source's key {key:?}; use `rename`");
            return Err(mismatch(name, message));
        }
        checked => checked?,
    }
    encoder.set_key(&key)?;
    known.number = session.loader.add(&mut session.client, encoder)?;
    Ok(())
}

/// The clause that drops its primary key, if it has one.
fn drop_key(session: &mut Session, table: &Table) -> Result<Option<String>> {
    let rows = session
        .client
        .query(PRIMARY_KEY, &[&table.name.sql()])?
        .rows;
    Ok((rows.first()).map(|row| format!("DROP CONSTRAINT {}", quote(row.text(0)))))
}
