//! The tables that records are routed to. One that cannot be used fails only its own records.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::schema::Schema;
use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::{Client, Name};

use crate::encoder::Encoder;
use crate::row::invalid;
use crate::session::{Session, is_rejection};
use crate::settings::{COMMIT_TABLE, Mapping};
use crate::table::{NAME_BYTES, Table};

/// Describing hundreds of tables takes longer than a transaction lasts, so what is known of one is
/// kept this long, unless its version changes. That leaves out its partitions and its types' parts.
const MAX_AGE: Duration = Duration::from_secs(60);

pub struct Known {
    pub encoder: Encoder,
    /// Its number in the loader, while it is open.
    pub number: usize,
    /// The schema and the origin of the records that it was last made ready for in this transaction.
    pub fitted: Option<(Option<Rc<Schema>>, String)>,
    version: String,
    since: Instant,
}

/// Its maps go by route: a table's name as SQL, which may lack its schema.
pub struct Routes {
    commit_table: Name,
    /// The tables that are locked.
    open: HashMap<String, Known>,
    /// Those of earlier transactions.
    idle: HashMap<String, Known>,
    /// Holds for one batch, so that a table is used as soon as it is there.
    refused: HashMap<String, Error>,
    /// Those that were only asked for keys.
    described: HashMap<String, Option<Encoder>>,
}

impl Known {
    pub fn is_fitted(&self, schema: &Option<Rc<Schema>>, origin: &str) -> bool {
        // Pointers are compared first.
        (self.fitted.as_ref()).is_some_and(|it| it.0 == *schema && it.1 == origin)
    }
}

impl Routes {
    pub fn new(commit_table: Name) -> Self {
        Self {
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
        self.idle.extend(self.open.drain());
        self.idle.retain(|_, known| known.since.elapsed() < MAX_AGE);
        self.described.clear();
    }

    /// For a table that the sink has created or altered.
    pub fn forget(&mut self, route: &str) {
        self.open.remove(route);
        self.refused.remove(route);
    }

    /// Locks it on first use. A rejection leaves the transaction sound.
    pub fn table(&mut self, session: &mut Session, route: &str) -> Result<&mut Known> {
        if !self.open.contains_key(route) {
            if let Some(refusal) = self.refused.get(route) {
                return Err(refusal.clone());
            }
            let idle = self.idle.remove(route);
            let opened = session.attempt(|client, mapping| {
                if let Some(known) = idle {
                    let name = &known.encoder.table.name;
                    let version = Table::version(client, name).map_err(|error| unfit(name, error));
                    if version? == known.version {
                        return Ok(known);
                    }
                }
                let name = find(client, route, &self.commit_table)?;
                open(client, &name, mapping).map_err(|error| unfit(&name, error))
            });
            let mut known = opened.inspect_err(|error| {
                if is_rejection(error) {
                    self.refused.insert(route.to_owned(), error.clone());
                }
            })?;
            known.number = session.loader.add(&mut session.client, &known.encoder)?;
            known.fitted = None;
            self.open.insert(route.to_owned(), known);
        }
        Ok(self.open.get_mut(route).expect("it was just opened"))
    }

    /// The same, but `None` for a missing table that the sink may create.
    pub fn table_if_there(
        &mut self,
        session: &mut Session,
        route: &str,
    ) -> Result<Option<&mut Known>> {
        let creates = session.mapping.settings.create;
        match self.table(session, route) {
            Err(error)
                if creates && matches!(error.detail("sqlstate"), Some("42P01" | "3F000")) =>
            {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// Takes no lock.
    pub fn describe(&mut self, session: &mut Session, route: &str) -> Option<&Encoder> {
        if let Some(known) = self.open.get(route) {
            return Some(&known.encoder);
        }
        if self.described.len() > session.mapping.settings.max_destinations.get() {
            self.described.clear();
        }
        let describe = |client: &mut Client, mapping: &Mapping| {
            let name = find(client, route, &self.commit_table)?;
            Encoder::new(Table::describe(client, &name)?, mapping)
        };
        let entry = self.described.entry(route.to_owned());
        (entry.or_insert_with(|| session.attempt(describe).ok())).as_ref()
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
        let mut message = format!("the table {name} does not exist; create it, or set `create`");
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
        number: 0,
        fitted: None,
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
