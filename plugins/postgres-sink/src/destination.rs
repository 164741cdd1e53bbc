//! Where records go, and in what way. The transaction is the caller's.

use penstock_sdk::schema::Schemas;
use penstock_sdk::template::Router;
use penstock_sdk::{Batch, Context, Error, Record, Result};
use postgres_client::Name;

use crate::changes::{self, Changes};
use crate::commits::{self, Commits};
use crate::create::{self, Types};
use crate::encoder::Encoder;
use crate::load::Rejection;
use crate::object::Object;
use crate::routes::Routes;
use crate::row::Row;
use crate::session::{Pending, Session};
use crate::table::Table;
use crate::template::{TableSetting, escape};

/// What tokens have for the destination, if `table` is not set.
const OWN_TABLES: &str = "the tables that change events name";

/// Tables are read or checked anew in each transaction that writes, so that a change to one counts.
pub enum Destination {
    One(Box<Encoder>),
    Routed(Box<Routed>),
    Changes(Box<Changes>),
}

/// Rows for the tables of a template, or for one that may have to be created.
pub struct Routed {
    router: Router,
    routes: Routes,
    schemas: Schemas,
    types: Types,
}

impl Destination {
    pub fn open(
        session: &mut Session,
        table: Option<TableSetting>,
        mut commit_table: Name,
        context: &Context,
    ) -> Result<(Self, Commits)> {
        let (client, mapping) = (&mut session.client, &session.mapping);
        let settings = &mapping.settings;
        let (template, schema, shown) = match table {
            Some(TableSetting::One(name)) if !settings.create && !settings.takes_changes() => {
                let encoder = Encoder::new(Table::describe(client, &name)?, mapping)?;
                encoder.table.check(client, &settings.key)?;
                let name = encoder.table.name.clone();
                commit_table.schema = commit_table.schema.or(name.schema.clone());
                let commits = Commits::new(commit_table, name.to_string(), Some(name), context);
                return Ok((Self::One(Box::new(encoder)), commits));
            }
            Some(TableSetting::One(name)) => {
                let name = commits::with_schema(client, "table", name)?;
                if !settings.create || Table::find(client, &name)?.is_some() {
                    let table = Encoder::new(Table::describe(client, &name)?, mapping)?.table;
                    table.check(client, &settings.key)?;
                }
                let template = TableSetting::constant(&name)?;
                (Some(template), name.schema.clone(), name.to_string())
            }
            Some(TableSetting::Routed { template, schema }) => {
                let text = settings.table.clone().unwrap_or_default();
                (Some(template), schema, text)
            }
            None => (None, None, OWN_TABLES.to_owned()),
        };
        commit_table.schema = commit_table.schema.or(schema);
        let commit_table = commits::with_schema(client, "commit_table", commit_table)?;
        let routes = Routes::new(commit_table.clone());
        let commits = Commits::new(commit_table, shown, None, context);
        let router = template.map(|it| Router::new(it, escape, settings.max_destinations.get()));
        let destination = match router {
            Some(router) if !settings.takes_changes() => Self::Routed(Box::new(Routed {
                router,
                routes,
                schemas: Schemas::default(),
                types: Types::default(),
            })),
            _ => Self::Changes(Changes::new(client, router, routes, &commits, context)?.into()),
        };
        Ok((destination, commits))
    }

    pub fn key(&mut self, session: &mut Session, record: Record<'_>) -> Option<Vec<u8>> {
        match self {
            Self::One(encoder) => encoder.key(record),
            Self::Routed(routed) => routed.key(session, record),
            Self::Changes(changes) => changes.key(session, record),
        }
    }

    /// Within a transaction, which has to be aborted after an `Err`.
    pub fn write(&mut self, session: &mut Session, batch: &mut Batch) -> Result<()> {
        let rejections = match self {
            Self::One(encoder) => {
                if !session.loader.has_begun() {
                    let table = Table::lock(&mut session.client, &encoder.table.name)?;
                    **encoder = Encoder::new(table, &session.mapping)?;
                    session.loader.add(&mut session.client, encoder)?;
                }
                write_rows(session, batch, true, |_, index, it| {
                    encoder.row(0, index, it).map(Some)
                })?
            }
            Self::Routed(routed) => {
                routed.routes.begin_batch();
                write_rows(session, batch, false, |session, index, record| {
                    routed.row(session, index, record)
                })?
            }
            Self::Changes(changes) => changes.write(session, batch)?,
        };
        for (index, error) in rejections {
            batch.reject(index, error);
        }
        Ok(())
    }

    pub fn end_transaction(&mut self) {
        match self {
            Self::One(_) => {}
            Self::Routed(routed) => routed.routes.end_transaction(),
            Self::Changes(changes) => changes.end_transaction(),
        }
    }
}

impl Routed {
    /// There is none for a tombstone whose table is still to be created.
    fn row<'a>(
        &mut self,
        session: &mut Session,
        index: usize,
        record: Record<'a>,
    ) -> Result<Option<Row<'a>>> {
        let route = self.router.route(&record)?;
        let creates = session.mapping.settings.create;
        let open = self.routes.table_if_there(session, route)?;
        let Some(value) = record.value().filter(|_| creates) else {
            return open
                .map(|it| it.encoder.row(it.number, index, record))
                .transpose();
        };
        let (object, schema) = (Object::parse(value)?, self.schemas.of(record)?);
        let encoder = open.as_ref().map(|open| &open.encoder);
        let columns = match &schema {
            Some(_) if open.as_ref().is_some_and(|it| it.is_fitted(&schema, "")) => Vec::new(),
            Some(schema) if !schema.changes => self.types.declared(session, schema)?,
            _ => create::inferred(&session.mapping.settings, encoder, &object),
        };
        if open.is_none() || !columns.is_empty() {
            expect_row(session, record)?;
            let key = match (&schema, &*session.mapping.settings.key) {
                (Some(schema), []) => create::key_of(&session.mapping.settings, &schema.key),
                (_, key) => key.to_vec(),
            };
            create::provide(session, &mut self.routes, route, &columns, &key)?;
            self.routes.table(session, route)?.fitted = Some((schema, String::new()));
        }
        let open = self.routes.table(session, route)?;
        open.encoder
            .object_row(open.number, index, &object)
            .map(Some)
    }

    /// The table's name, then the row's key. Only the table can say which keys are equal, so there
    /// is none while it is missing.
    fn key(&mut self, session: &mut Session, record: Record<'_>) -> Option<Vec<u8>> {
        if session.mapping.settings.key.is_empty() {
            return None;
        }
        let mut route = String::new();
        (self.router.template().render(&record, escape, &mut route)).ok()?;
        let encoder = self.routes.describe(session, &route)?;
        Some([encoder.table.name.sql().into_bytes(), encoder.key(record)?].concat())
    }
}

/// `works_ahead` is for a `row` that never uses the client.
fn write_rows<'a>(
    session: &mut Session,
    batch: &Batch<'a>,
    works_ahead: bool,
    mut row: impl FnMut(&mut Session, usize, Record<'a>) -> Result<Option<Row<'a>>>,
) -> Result<Vec<Rejection>> {
    let mut pending = Pending::default();
    for (index, record) in batch.records() {
        match row(session, index, record) {
            Ok(row) => row.into_iter().for_each(|row| pending.push(row)),
            Err(error) => {
                if error.detail("sqlstate") == Some("42703") {
                    expect_row(session, record)?;
                }
                pending.reject(index, error)?;
            }
        }
        if works_ahead {
            (session.loader).work_ahead(&mut session.client, &pending.rows)?;
        }
        pending.send_if_full(session)?;
    }
    pending.finish(session)
}

/// For a record that its table has no columns for.
fn expect_row(session: &Session, record: Record<'_>) -> Result<()> {
    if session.mapping.settings.input.is_none() && record.value().is_some_and(changes::is_event) {
        return Err(Error::invalid_config(
            "the records are change events; set `input = \"changes\"` to apply them to their rows, \
             or `input = \"rows\"` to store each event as a row",
        ));
    }
    Ok(())
}
