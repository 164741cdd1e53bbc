//! Makes the tables and columns that records need, in the transaction that writes them.

mod types;
mod widening;

use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::{Client, Name, quote};

pub use self::types::{Types, Wanted, inferred};
pub use self::widening::widens;
use crate::encoder::no_key;
use crate::routes::Routes;
use crate::row::invalid;
use crate::session::Session;
use crate::settings::Settings;
use crate::table::{Column, NAME_BYTES, Table, create_schema, quote_all};

/// The code of a table that a person has to alter.
const SCHEMA_MISMATCH: &str = "schema-mismatch";

const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

/// Creates the table with that key, or else adds and widens its columns.
pub fn provide(
    session: &mut Session,
    routes: &mut Routes,
    route: &str,
    columns: &[Wanted],
    key: &[String],
) -> Result<()> {
    let (name, sql) = match routes.table_if_there(session, route)? {
        Some(known) => {
            let (table, adds) = (
                &known.encoder.table,
                !session.mapping.settings.ignore_unknown,
            );
            (table.name.clone(), alteration(table, columns, adds)?)
        }
        None => {
            let name = Name::parse("table", route)?;
            let sql = creation(&name, columns, key)?;
            (name, Some(sql))
        }
    };
    if let Some(sql) = sql {
        session.perform(|client| run(client, &name, &sql))?;
        routes.forget(route);
    }
    Ok(())
}

/// The columns for the fields of a key, or none if one of them is left out.
pub fn key_of(settings: &Settings, fields: &[String]) -> Vec<String> {
    let columns = fields
        .iter()
        .map(|it| Some(settings.column_of(it)?.to_owned()));
    columns.collect::<Option<_>>().unwrap_or_default()
}

/// The host commits the records before this one, so they never meet the table as it is altered.
pub fn mismatch(table: &Name, message: String) -> Error {
    Error::fatal(SCHEMA_MISMATCH, message).with_detail("table", table)
}

fn creation(name: &Name, columns: &[Wanted], key: &[String]) -> Result<String> {
    if let Some(missing) = (key.iter()).find(|key| columns.iter().all(|it| it.name != **key)) {
        return Err(no_key(missing));
    }
    let mut parts = columns.iter().map(definition).collect::<Result<Vec<_>>>()?;
    if !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", quote_all(key)));
    }
    Ok(format!(
        "CREATE TABLE {} ({})",
        name.sql(),
        parts.join(", ")
    ))
}

fn alteration(table: &Table, columns: &[Wanted], adds: bool) -> Result<Option<String>> {
    let mut steps = Vec::new();
    for wanted in columns {
        match table.column(&wanted.name) {
            None if adds => steps.push(format!("ADD COLUMN {}", definition(wanted)?)),
            Some(Column { type_name, .. })
                if widens(type_name, &wanted.of) && !widens(&wanted.of, type_name) =>
            {
                steps.push(format!(
                    "ALTER COLUMN {} TYPE {}",
                    quote(&wanted.name),
                    wanted.of
                ));
            }
            _ => {}
        }
    }
    let sql = || format!("ALTER TABLE {} {}", table.name.sql(), steps.join(", "));
    Ok((!steps.is_empty()).then(sql))
}

fn definition(Wanted { name, of }: &Wanted) -> Result<String> {
    let why = match name.len() {
        _ if SYSTEM_COLUMNS.contains(&&**name) => {
            "PostgreSQL has a system column of that name".into()
        }
        1..=NAME_BYTES if !name.contains('\0') => return Ok(format!("{} {of}", quote(name))),
        _ => format!("a name has 1 to {NAME_BYTES} bytes, and no NUL"),
    };
    let field = &name[..name.floor_char_boundary(2 * NAME_BYTES)];
    let message = format!(
        "no column can be made for the field {field:?}, as {why}; use `rename` or `ignore`"
    );
    Err(invalid("42602", message).with_detail("field", field))
}

fn run(client: &mut Client, name: &Name, sql: &str) -> Result<()> {
    let outcome = create_schema(client, name).and_then(|()| client.query(sql, &[]));
    let Err(mut error) = outcome else {
        return Ok(());
    };
    Err(match error.detail("sqlstate") {
        // Another session has just made it.
        Some("23505" | "42P06" | "42P07") => {
            (error.cause, error.code) = (Cause::Transient, code::UNAVAILABLE.to_owned());
            error.asking_for_resend()
        }
        Some("54011") => invalid("54011", format!("{name} would have too many columns")),
        _ => {
            if error.cause == Cause::Fatal && error.code != code::UNAUTHORIZED {
                error.code = SCHEMA_MISMATCH.to_owned();
            }
            error.with_advice(&format!("the records need this to be run: {sql}"))
        }
    })
}
