//! Applies change events.

mod change;
mod event;
mod fit;
mod moves;
mod notes;
mod replica;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use penstock_sdk::codecs::connect::Decoder;
use penstock_sdk::schema::{Schema, Schemas};
use penstock_sdk::template::Router;
use penstock_sdk::{Batch, Cause, Context, Error, Record, Result};
use postgres_client::Client;

use self::change::Change;
pub use self::event::is_event;
use self::event::{Event, Op, origin_of_tombstone};
use self::fit::{Names, Tables};
use self::moves::Deleted;
use self::notes::{Notes, Place};
use crate::commits::Commits;
use crate::create::Types;
use crate::load::Rejection;
use crate::rejection::no_row;
use crate::routes::Routes;
use crate::row::invalid;
use crate::session::{Pending, Session};
use crate::template::escape;

/// A row's index is its record's times this, plus its place among the record's rows.
const ROWS_PER_RECORD: usize = 2;

pub struct Changes {
    /// Without one, a change goes to the table that it names.
    router: Option<Router>,
    tables: Tables,
    decoder: Decoder,
    schemas: Schemas,
    /// Those of the change in hand.
    names: Names,
    deleted: Option<Deleted>,
}

/// What came out of Kafka Connect's wrapping. The ranges are of a buffer.
struct Unwrapped {
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    schema: Option<Rc<Schema>>,
}

impl Changes {
    pub fn new(
        client: &mut Client,
        router: Option<Router>,
        routes: Routes,
        commits: &Commits,
        context: &Context,
    ) -> Result<Self> {
        let (commit_table, writer) = commits.row_name();
        Ok(Self {
            router,
            tables: Tables {
                routes,
                notes: Notes::new(commit_table, writer),
                types: Types::default(),
                missing_grant: replica::missing_grant(client, context.is_check())?,
            },
            decoder: Decoder::default(),
            schemas: Schemas::default(),
            names: Names::default(),
            deleted: None,
        })
    }

    pub fn begin(&self, client: &mut Client) -> Result<()> {
        match self.tables.missing_grant {
            None => replica::begin(client),
            Some(_) => Ok(()),
        }
    }

    pub fn prepare(&mut self, client: &mut Client) -> Result<()> {
        self.tables.notes.save(client)
    }

    pub fn abort(&mut self) {
        self.tables.notes.abort();
    }

    pub fn end_transaction(&mut self) {
        self.tables.routes.end_transaction();
    }

    pub fn write(&mut self, session: &mut Session, batch: &Batch<'_>) -> Result<Vec<Rejection>> {
        self.tables.routes.begin_batch();
        self.tables.notes.load(&mut session.client)?;
        let mut buffer = Vec::new();
        let records = batch.records();
        let records = records.map(|(index, it)| (index, it, self.unwrap(it, &mut buffer)));
        let records = Vec::from_iter(records);

        let mut pending = Pending::default();
        for (index, record, unwrapped) in records {
            let index = index * ROWS_PER_RECORD;
            match unwrapped.and_then(|it| it.change(record, &buffer)) {
                Ok(change) => self.apply(session, &mut pending, index, &change)?,
                Err(error) => pending.reject(index, error)?,
            }
        }
        if let Some(deleted) = &mut self.deleted {
            deleted.read(session, &mut pending)?;
        }
        let rejections = pending.finish(session)?.into_iter();
        let mut rejections =
            HashMap::from_iter(rejections.map(|it| (it.0 / ROWS_PER_RECORD, it.1)));
        if !rejections.is_empty() {
            self.note_rejections(session, batch, &mut rejections);
        }
        Ok(Vec::from_iter(rejections))
    }

    /// There is none for a truncation, or for a change that a truncation has voided, so that no
    /// replay sends either.
    pub fn key(&mut self, session: &mut Session, record: Record<'_>) -> Option<Vec<u8>> {
        self.inspect(session, record, |_, _, key| Some(key))
    }

    fn unwrap(&mut self, record: Record<'_>, buffer: &mut Vec<u8>) -> Result<Unwrapped> {
        let mut decode = |bytes: Option<&[u8]>| {
            let start = buffer.len();
            let decoded = bytes.map_or(Ok(None), |bytes| self.decoder.decode(bytes, buffer));
            decoded.map(|it| it.map(|it| (start..buffer.len(), it.schema)))
        };
        // A key need not be JSON.
        let key = decode(record.key()).ok().flatten().map(|it| it.0);
        let (value, schema) = match decode(record.value())? {
            Some((value, schema)) => (Some(value), schema),
            None => (None, self.schemas.of(record)?),
        };
        let schema = schema.filter(|schema| schema.changes);
        Ok(Unwrapped { key, value, schema })
    }

    /// Sets `names`, and says whether the change concerns a table.
    fn name(&mut self, change: &Change<'_>, is_written: bool) -> Result<bool> {
        let Names { origin, route } = &mut self.names;
        origin.clear();
        route.clear();
        if change.record.value().is_none() {
            // Compaction may have taken its delete. If nothing of its table is here, nor is its row.
            *origin = origin_of_tombstone(change.record);
            route.push_str(self.tables.notes.route_of(origin).unwrap_or_default());
            return Ok(!route.is_empty() && change.record.key().is_some());
        }
        change.event.source.write_origin(origin);
        match &mut self.router {
            _ if change.event.op == Op::Message => return Ok(false),
            Some(router) if is_written => route.push_str(router.route(&change.record)?),
            Some(router) => router.template().render(&change.record, escape, route)?,
            None => change.event.source.write_route(route)?,
        }
        Ok(true)
    }

    fn apply<'a>(
        &mut self,
        session: &mut Session,
        pending: &mut Pending<'a>,
        index: usize,
        change: &Change<'a>,
    ) -> Result<()> {
        let is_tombstone = change.record.value().is_none();
        let mut deleted = match self.deleted.take() {
            Some(last) if is_tombstone && last.key.as_deref() == change.record.key() => {
                self.deleted = Some(last);
                return Ok(());
            }
            last => last.filter(|_| change.is_move()),
        };
        if let Some(deleted) = &mut deleted {
            deleted.read(session, pending)?;
        }
        match change.event.op {
            Op::Truncate => pending.send(session)?,
            _ => pending.send_if_full(session)?,
        }
        let added = self.add(session, pending, index, change, deleted);
        added.or_else(|error| pending.reject(index, error))
    }

    /// A rejection leaves the transaction sound.
    fn add<'a>(
        &mut self,
        session: &mut Session,
        pending: &mut Pending<'a>,
        index: usize,
        change: &Change<'a>,
        deleted: Option<Deleted>,
    ) -> Result<()> {
        if !self.name(change, true)? || !self.tables.fit(session, &self.names, change)? {
            return Ok(());
        }
        let (event, route) = (&change.event, &self.names.route);
        let Tables { routes, notes, .. } = &mut self.tables;
        let known = routes.table(session, route)?;
        let encoder = &known.encoder;
        if event.op == Op::Truncate {
            if notes.get(route).is_some_and(|note| note.origins.len() > 1) {
                let (origin, name) = (&self.names.origin, &encoder.table.name);
                let message = format!(
                    "{origin:?} was truncated, and {name} has the rows of other tables too; delete \
                     its rows there, and skip this event"
                );
                return Err(invalid("0A000", message));
            }
            replica::truncate(session, &encoder.table)?;
            notes.truncate(route, Place::of(change.record, event.ts_ms));
            return Ok(());
        }
        if change.record.value().is_none() && !encoder.has_key() {
            return Ok(());
        }
        // A source's snapshot brings a missing row later. Nothing brings one that was skipped.
        let identity = || change.identity(&session.mapping.settings, route, &encoder.key_names());
        let must_find = !event.unchanged.is_empty()
            && (event.has_placeholders || notes.was_rejected(route, identity));
        let kept = deleted.and_then(|it| it.kept(route, change, encoder));
        let rows = change.rows((known.number, encoder), index, kept, must_find)?;
        rows.into_iter().flatten().for_each(|row| pending.push(row));
        if event.op == Op::Delete {
            let may_move = encoder.has_key() && event.source.is_postgresql();
            self.deleted = Some(Deleted::new(route, change, may_move));
        }
        Ok(())
    }

    /// Notes the rows that the copy may lack from now on, as PostgreSQL's updates need not be whole.
    /// Such an update of one has found nothing, if it is in this batch.
    fn note_rejections(
        &mut self,
        session: &mut Session,
        batch: &Batch<'_>,
        rejections: &mut HashMap<usize, Error>,
    ) {
        let mut missing = HashSet::new();
        for (index, record) in batch.records() {
            let is_bad = (rejections.get(&index)).map(|error| error.cause == Cause::BadRecord);
            if is_bad == Some(false) || is_bad.is_none() && missing.is_empty() {
                continue;
            }
            self.inspect(session, record, |this, event, key| {
                let route = &this.names.route;
                if is_bad.is_some() && event.after.is_some() && event.source.is_postgresql() {
                    this.tables.notes.reject(route, &key);
                    missing.extend((event.op == Op::Create).then_some(key));
                } else if is_bad.is_none() && event.unchanged.is_empty() {
                    missing.remove(&key);
                } else if is_bad.is_none() && missing.contains(&key) {
                    rejections.insert(index, no_row(route));
                }
                Some(())
            });
        }
    }

    /// Shows `work` a record's event and its key at the destination. Nothing is written.
    fn inspect<T>(
        &mut self,
        session: &mut Session,
        record: Record<'_>,
        work: impl FnOnce(&mut Self, &Event<'_>, Vec<u8>) -> Option<T>,
    ) -> Option<T> {
        let mut buffer = Vec::new();
        let change = (self
            .unwrap(record, &mut buffer)
            .ok()?
            .change(record, &buffer))
        .ok()?;
        self.tables.notes.load(&mut session.client).ok()?;
        let key = self.identity(session, &change)?;
        work(self, &change.event, key)
    }

    fn identity(&mut self, session: &mut Session, change: &Change<'_>) -> Option<Vec<u8>> {
        (self.name(change, false).ok()? && change.event.op != Op::Truncate).then_some(())?;
        let route = &self.names.route;
        let truncated = (self.tables.notes.get(route)).and_then(|note| note.truncated.as_ref());
        if truncated.is_some_and(|place| place.follows(change.record, change.event.ts_ms)) {
            return None;
        }
        let mut key = change.key_columns(&session.mapping.settings);
        if key.is_empty() {
            let table = &self.tables.routes.describe(session, route)?.table;
            key = change.primary_key(&session.mapping.settings, table);
        }
        change.identity(&session.mapping.settings, route, &key)
    }
}

impl Unwrapped {
    fn change<'a>(self, record: Record<'a>, buffer: &'a [u8]) -> Result<Change<'a>> {
        let was_wrapped = self.value.is_some();
        let key = self.key.map(|range| &buffer[range]).or(record.key());
        let value = self.value.map(|range| &buffer[range]).or(record.value());
        let value = value.filter(|value| *value != b"null");
        Ok(Change {
            event: value
                .map_or_else(|| Ok(Event::default()), |it| Event::parse(it, was_wrapped))?,
            record: record.with_key(key).with_value(value),
            schema: self.schema,
        })
    }
}
