//! Reads the rows of tables for the SDK's snapshot driver, on a connection of its own.

use std::time::{Duration, Instant};

use penstock_sdk::Result;
use penstock_sdk::cdc::Fault;
use penstock_sdk::cdc::snapshot::{Chunk, Read, Reader, Row};
use postgres_client::{Client, Raw, Request, quote};

use crate::catalog::Table;
use crate::id::Lsn;
use crate::pgoutput::{Cell, parse_data_row};
use crate::relation::SHAPE;
use crate::row::{self, Layout, release_if_large};
use crate::server::Server;
use crate::settings::Config;
use crate::sql::{LOCK_NOT_AVAILABLE, View, qualified, unexpected};
use crate::tables::Tables;
use crate::types::Types;

/// For the log, or for a commit to show.
const SOON: Read = Read::Later(Duration::from_millis(10));

/// For a lock or an open transaction, or for the catalog to be read again.
const LATER: Read = Read::Later(Duration::from_millis(500));

/// The table is locked, or it or its schema has gone.
const PASSING: [&str; 3] = [LOCK_NOT_AVAILABLE, "42P01", "3F000"];

/// The stream has only what is on disk, and an idle server may leave the log's end unwritten for
/// many seconds. Any commit has it written, even one that changes nothing.
const FLUSH: &str = "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() - '0/0' < $1";
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// No text has it.
const CURSOR_SEPARATOR: u8 = 0;

/// What lasts from one read to the next.
#[derive(Default)]
pub struct Snapshot {
    connection: Option<Client>,
    pub scan: Option<Scan>,
    flushed_at: Option<Instant>,
    /// Transactions that the log has given, and that the server may not show yet.
    pub given: Vec<u32>,
}

/// The read of a table with no key: one query, whose rows are taken as there is room.
pub struct Scan {
    pub view: View,
    /// The log may have updates and deletes of the table.
    pub holds_log: bool,
    mark: Lsn,
    query: Query,
}

/// A [`Snapshot`] with what it needs from the session.
pub struct Reading<'a> {
    pub snapshot: &'a mut Snapshot,
    pub client: &'a mut Client,
    pub tables: &'a mut Tables,
    pub types: &'a mut Types,
    pub server: &'a Server,
    pub config: &'a Config,
    /// The log has been read up to here.
    pub passed: Lsn,
}

struct Query {
    layout: Layout,
    /// The layout's columns, with the key first, so that a row which is cut short still has that.
    order: Vec<usize>,
}

/// How the rows of a read ended.
enum End {
    /// The chunk is full, after so many.
    Full(usize),
    /// The query has no more than these.
    Complete(usize),
}

impl Snapshot {
    pub fn close(&mut self) {
        self.connection = None;
    }
}

impl Reader for Reading<'_> {
    fn read(&mut self, chunk: &mut Chunk) -> Result<Read> {
        if chunk.continues_scan() {
            return self.continue_scan(chunk);
        }
        let name = chunk.table();
        if !self.tables.catalog.tables.contains_key(name) {
            return Ok(Read::Gone);
        }
        match self.tables.gate(self.client, name)? {
            Some(mark) if self.has_passed(mark.0)? => {}
            Some(_) => return Ok(SOON),
            None => return Ok(LATER),
        }
        let table = &self.tables.catalog.tables[name];
        let query = Query::new(table, self.types, self.client)?;
        let cursor = chunk.from().map(String::from_utf8_lossy);
        let from = Vec::from_iter(
            cursor
                .iter()
                .flat_map(|it| it.split(char::from(CURSOR_SEPARATOR))),
        );
        if cursor.is_some() && from.len() != table.key.len() {
            return Ok(Read::Restart);
        }
        // Unless it is put back, dropping it ends whatever it was doing.
        let mut connection = match self.snapshot.connection.take() {
            Some(connection) => connection,
            None => self.server.join(self.client.sibling()?)?,
        };
        connection.send(&query.request(table, &from, chunk.limit()))?;
        let reply = connection.reply()?;
        if (reply.refusal.as_ref()).is_some_and(|it| PASSING.contains(&&*it.sqlstate)) {
            return Ok(LATER);
        }
        let moment = reply.into_result()?.row();
        let (view, mark) = (View::parse(moment.text(0)), Lsn(moment.number(1)));
        self.snapshot.given.retain(|xid| !view.sees(*xid));
        if moment.text(2) != table.root().relation.shape {
            return Ok(LATER);
        }
        if table.key.is_empty() && self.snapshot.given.is_empty() {
            let holds_log = table
                .leaves()
                .any(|it| it.has_edits && it.relation.identifies_rows(&[]));
            self.snapshot.scan = Some(Scan {
                view,
                holds_log,
                mark,
                query,
            });
            self.snapshot.connection = Some(connection);
            return self.continue_scan(chunk);
        }
        if table.key.is_empty() {
            return Ok(SOON);
        }
        let is_last = match query.take_rows(&mut connection, chunk, self.config)? {
            End::Complete(count) => count < chunk.limit(),
            End::Full(count) if count == chunk.limit() => {
                connection.reply()?.into_result().map(|_| false)?
            }
            End::Full(_) => false,
        };
        self.snapshot.connection = Some(connection).filter(Client::is_ready);
        Ok(match self.snapshot.given.is_empty() {
            true => Read::Chunk {
                mark: mark.0,
                is_last,
            },
            false => SOON,
        })
    }

    fn has_passed(&mut self, mark: u64) -> Result<bool> {
        let has_passed = self.passed.0 >= mark;
        let flushed_at = &mut self.snapshot.flushed_at;
        if !has_passed && flushed_at.is_none_or(|then| then.elapsed() >= FLUSH_INTERVAL) {
            *flushed_at = Some(Instant::now());
            self.client.query(FLUSH, &[&mark.to_string()])?;
        }
        Ok(has_passed)
    }

    fn end_scan(&mut self) {
        self.snapshot.scan = None;
        let connection = self.snapshot.connection.take().filter(Client::is_ready);
        // If that fails, the next read connects again.
        self.snapshot.connection =
            connection.and_then(|mut it| it.query("COMMIT", &[]).ok().map(|_| it));
    }
}

impl Reading<'_> {
    fn continue_scan(&mut self, chunk: &mut Chunk) -> Result<Read> {
        let (Some(scan), Some(connection)) = (&self.snapshot.scan, &mut self.snapshot.connection)
        else {
            return Ok(Read::Restart);
        };
        let end = scan.query.take_rows(connection, chunk, self.config)?;
        Ok(Read::Scan {
            mark: scan.mark.0,
            is_last: matches!(end, End::Complete(_)),
        })
    }
}

impl Query {
    fn new(table: &Table, types: &mut Types, client: &mut Client) -> Result<Self> {
        let mut columns = Vec::new();
        for column in &table.columns {
            let known = types.get(client, column.type_oid, column.modifier)?;
            columns.push((column.name.clone(), known));
        }
        let index_of = |name: &String| table.columns.iter().position(|it| it.name == *name);
        let key = Vec::from_iter(table.key.iter().filter_map(index_of));
        let rest = (0..columns.len()).filter(|index| !key.contains(index));
        Ok(Self {
            order: key.iter().copied().chain(rest).collect(),
            layout: Layout::new(columns, key),
        })
    }

    /// Its first group gives the view, the mark and the table's shape, and its second the rows.
    fn request(&self, table: &Table, from: &[&str], limit: usize) -> Request {
        let names = Vec::from_iter(
            self.order
                .iter()
                .map(|it| quote(&self.layout.columns[*it].name)),
        );
        let mut conditions =
            Vec::from_iter(table.filter.iter().map(|filter| format!("({filter})")));
        conditions.extend((!from.is_empty()).then(|| self.layout.compare_key(">=")));
        conditions.push("true".into());
        let mut rows = format!(
            "SELECT {} FROM {} WHERE {}",
            names.join(", "),
            table.sql(),
            conditions.join(" AND ")
        );
        if !table.key.is_empty() {
            rows += &format!(
                " ORDER BY {} LIMIT {limit}",
                names[..table.key.len()].join(", ")
            );
        }
        let moment = format!(
            "SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0', {SHAPE} \
             FROM pg_class c WHERE c.oid = $1::regclass"
        );
        let mut request = Request::new("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[]);
        request
            .run("SET LOCAL lock_timeout = 200", &[])
            // A view from before a rewrite of the table would find it empty.
            .run(&format!("LOCK {} IN ACCESS SHARE MODE", table.sql()), &[])
            .run(&moment, &[&qualified(&table.root().name)])
            .set_local("search_path", table.search_path())
            // With no statistics, the planner would sort the whole table for each chunk.
            .set_local("enable_sort", "off")
            .set_local("max_parallel_workers_per_gather", "0")
            .sync()
            .run(&rows, from);
        if !table.key.is_empty() {
            request.run("COMMIT", &[]);
        }
        request.sync();
        request
    }

    fn take_rows(
        &self,
        connection: &mut Client,
        chunk: &mut Chunk,
        config: &Config,
    ) -> Result<End> {
        let (layout, table) = (&self.layout, chunk.table().clone());
        chunk.describe(&row::source(&config.database, &table), Some(&layout.schema));
        let (mut received, mut cells) = (Vec::new(), vec![Cell::Absent; self.order.len()]);
        let (mut cursor, mut key, mut after) = (Vec::new(), Vec::new(), Vec::new());
        let mut count = 0;
        while !chunk.is_full() {
            let (bytes, is_cut) = match connection.raw(config.max_message_bytes(), None)? {
                Raw::Data { bytes, is_cut } => (bytes, is_cut),
                Raw::End(reply) => return reply.into_result().map(|_| End::Complete(count)),
                Raw::Streaming | Raw::Nothing => return Err(unexpected("a row")),
            };
            if parse_data_row(bytes, &mut received).is_none() && !is_cut {
                return Err(unexpected("a row"));
            }
            received.resize(cells.len(), Cell::Absent);
            for (index, cell) in self.order.iter().zip(received.drain(..)) {
                cells[*index] = cell;
            }
            cursor.clear();
            for text in layout.key_texts(bytes, &cells) {
                cursor.extend_from_slice(text);
                cursor.push(CURSOR_SEPARATOR);
            }
            cursor.pop();
            let has_key =
                layout.has_key(&cells) && layout.write_key(bytes, &cells, &mut key).is_ok();
            let fault = match layout.write_row(bytes, &cells, &mut after) {
                Err(error) => Some(Fault::Undecodable(error, bytes)),
                Ok(()) => {
                    (is_cut || after.len() > config.max_record_bytes).then_some(Fault::TooLarge)
                }
            };
            chunk.push(Row {
                cursor: &cursor,
                key: has_key.then_some(&key),
                after: fault.is_none().then_some(&after),
                json_nulls: &layout.json_nulls(bytes, &cells),
                extra: &[],
                fault,
            });
            release_if_large(&mut after);
            count += 1;
        }
        Ok(End::Full(count))
    }
}
