//! The tables that a template names. One that cannot be used fails only its own records.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use penstock_sdk::template::{Router, Template};
use penstock_sdk::{Cause, Error, Record, Result, code};
use postgres_client::{Client, Name};

use crate::load::Loader;
use crate::row::{Encoder, invalid};
use crate::settings::{COMMIT_TABLE, Mapping};
use crate::table::{NAME_BYTES, Table};
use crate::template::escape;

/// Describing hundreds of tables takes longer than a transaction lasts, so what is known of one is
/// kept this long, unless its version changes. That leaves out its partitions and its types' parts.
const MAX_AGE: Duration = Duration::from_secs(60);

struct Known {
    encoder: Encoder,
    version: String,
    since: Instant,
}

/// Its maps go by what the template gives.
pub struct Routes {
    router: Router,
    commit_table: Name,
    /// The tables that are locked, each with its number in the loader.
    open: HashMap<String, (usize, Known)>,
    /// Those of earlier transactions.
    idle: HashMap<String, Known>,
    /// Holds for one batch, so that a table is used as soon as it is there.
    refused: HashMap<String, Error>,
    /// Those that were only asked for keys.
    described: HashMap<String, Option<Encoder>>,
}

impl Routes {
    pub fn new(template: Template, commit_table: Name, mapping: &Mapping) -> Self {
        Self {
            router: Router::new(template, escape, mapping.settings.max_destinations.get()),
            commit_table,
            open: HashMap::new(),
            idle: HashMap::new(),
            refused: HashMap::new(),
            described: HashMap::new(),
        }
    }

    pub fn begin_batch(&mut self) {
        self.refused.clear();
    }

    pub fn end_transaction(&mut self) {
        let open = self.open.drain().map(|(route, (_, known))| (route, known));
        self.idle.extend(open);
        self.idle.retain(|_, known| known.since.elapsed() < MAX_AGE);
        self.described.clear();
    }

    /// The record's table. The inner error rejects the record, and the outer fails the transaction.
    pub fn table(
        &mut self,
        client: &mut Client,
        mapping: &Mapping,
        loader: &mut Loader,
        record: Record<'_>,
    ) -> Result<Result<(usize, &Encoder)>> {
        let route = match self.router.route(&record).map_err(Error::from) {
            Err(error) if error.cause == Cause::BadRecord => return Ok(Err(error)),
            route => route?,
        };
        if !self.open.contains_key(route) {
            if let Some(refusal) = self.refused.get(route) {
                return Ok(Err(refusal.clone()));
            }
            let idle = self.idle.remove(route);
            let opened = loader.attempt(client, |client| {
                if let Some(known) = idle {
                    let name = &known.encoder.table.name;
                    let version = Table::version(client, name).map_err(|error| unfit(name, error));
                    if version? == known.version {
                        return Ok(known);
                    }
                }
                let name = find(client, route, &self.commit_table)?;
                open(client, &name, mapping).map_err(|error| unfit(&name, error))
            })?;
            match opened {
                Ok(known) => {
                    let number = loader.add(client, &known.encoder)?;
                    self.open.insert(route.to_owned(), (number, known));
                }
                Err(error)
                    if error.cause == Cause::BadRecord || error.code == code::UNKNOWN_TOPIC =>
                {
                    self.refused.insert(route.to_owned(), error.clone());
                    return Ok(Err(error));
                }
                Err(error) => return Err(error),
            }
        }
        let (number, known) = &self.open[route];
        Ok(Ok((*number, &known.encoder)))
    }

    /// The table's name, then the row's key. Only the table can say which keys are equal, so there
    /// is none while it is missing. `loader` is that of the open transaction, if there is one.
    pub fn key(
        &mut self,
        client: &mut Client,
        mapping: &Mapping,
        loader: Option<&mut Loader>,
        record: Record<'_>,
    ) -> Option<Vec<u8>> {
        if mapping.settings.key.is_empty() {
            return None;
        }
        let mut route = String::new();
        (self.router.template().render(&record, escape, &mut route)).ok()?;
        if self.described.len() > mapping.settings.max_destinations.get() {
            self.described.clear();
        }
        let encoder = match self.open.get(&route) {
            Some((_, known)) => &known.encoder,
            None => (self.described.entry(route))
                .or_insert_with_key(|route| {
                    let describe = |client: &mut Client| {
                        let name = find(client, route, &self.commit_table)?;
                        Encoder::new(Table::describe(client, &name)?, mapping)
                    };
                    match loader {
                        Some(loader) => loader.attempt(client, describe).ok()?.ok(),
                        None => describe(client).ok(),
                    }
                })
                .as_ref()?,
        };
        Some([encoder.table.name.sql().into_bytes(), encoder.key(record)?].concat())
    }
}

/// The table's name with its schema, if records may go there.
fn find(client: &mut Client, route: &str, commit_table: &Name) -> Result<Name> {
    let name = Name::parse("table", route).map_err(|_| {
        let message = format!("`table` gives {route}, and a name has at most {NAME_BYTES} bytes");
        invalid("42622", message)
    })?;
    let allowed = |name: Name| {
        let is_system = |schema: &str| schema.starts_with("pg_") || schema == "information_schema";
        let what = match name.schema.as_deref() {
            Some(schema) if is_system(schema) => "belongs to the system",
            // Another pipeline may keep its commits in another schema.
            _ if name == *commit_table || name.table == COMMIT_TABLE => "is for commits",
            _ => return Ok(name),
        };
        let message = format!("`table` gives {name}, which {what}");
        Err(invalid("42939", message).with_detail("table", name))
    };
    let name = allowed(name)?;
    let Some(found) = Table::find(client, &name).map_err(|error| unfit(&name, error))? else {
        let mut message = format!("the table {name} does not exist; create it");
        if (name.schema.iter().chain([&name.table]))
            .any(|part| part.contains(|it: char| it == '.' || it.is_ascii_uppercase()))
        {
            message += ", or compute another name with `jq`: a value keeps its capitals and dots";
        }
        let error = Error::transient(code::UNKNOWN_TOPIC, message);
        return Err((error.with_detail("sqlstate", "42P01")).with_detail("table", name));
    };
    allowed(found)
}

fn open(client: &mut Client, name: &Name, mapping: &Mapping) -> Result<Known> {
    let version = Table::version(client, name)?;
    let encoder = Encoder::new(Table::describe(client, name)?, mapping)?;
    encoder.table.check(client, &mapping.settings.key)?;
    // No token could list all the tables ever written, so nothing would notice the loss.
    if let Some(table) = Table::unlogged(client, name)? {
        return Err(Error::invalid_config(format!(
            "{table} is unlogged, so a crash would empty it; run ALTER TABLE {table} SET LOGGED"
        )));
    }
    Ok(Known {
        encoder,
        version,
        since: Instant::now(),
    })
}

/// What would stop a sink with one table is here like a missing table, which handlers can wait for.
fn unfit(name: &Name, mut error: Error) -> Error {
    if error.cause == Cause::Fatal {
        error.message = format!("the table {name} cannot be used: {}", error.message);
        (error.cause, error.code) = (Cause::Transient, code::UNKNOWN_TOPIC.to_owned());
    }
    error.with_detail("table", name)
}
