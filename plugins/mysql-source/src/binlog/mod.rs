//! Follows the log's transactions, and finds in each event what there is to add to the queue.

mod alter;
mod cascade;
mod event;
mod queries;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;
mod transaction;
mod work;
mod xa;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::{io, mem};

use mysql_common::binlog::events::GtidEvent;
use penstock_sdk::{Error, Queue, Size, code};

use self::cascade::{Cascades, Catalog};
use self::event::Payload;
pub use self::event::{Event, inflate, kind};
use self::transaction::{Ending, Survey, Transaction};
use self::work::RowsKind;
pub use self::work::{Report, Rows, Task, Work};
use self::xa::{Held, Xa};
use crate::client::{Facts, ForeignKeys, LogFile, Start};
use crate::cursor::{Cursor, invalid};
use crate::filter::{Filter, TableName};
use crate::id::{Id, Mark, Origin, Place};
use crate::output::{Output, Stamp};
use crate::row::Table;
use crate::schema::Schema;

/// A table gets a new id whenever the server opens it anew, so those of the past are dropped.
const MAX_TABLES: usize = 1024;

pub struct Decoder {
    filter: Filter,
    facts: Facts,
    limit: usize,
    file: Rc<LogFile>,
    /// Where the transaction starts, or the next one will. Reading can always begin there.
    position: u32,
    /// The events since `position`, remarks aside, and their bytes.
    count: u32,
    bytes: u64,
    /// The end of the last event, as its header gives it.
    end: u32,
    mark: Option<Mark>,
    group: Group,
    /// Set while a large transaction is read for the second time.
    survey: Option<Survey>,
    /// Whether the events from `position` on are wanted again.
    wants_rewind: bool,
    xa: Xa,
    tables: HashMap<u64, Rc<Table>>,
    catalog: Catalog,
    /// The tables that the catalog must have before the next step.
    lookups: Vec<TableName>,
    // What is under way, from the first to be dealt with to the last.
    work: VecDeque<Work>,
    payload: Option<Payload>,
    inbox: Option<Event>,
}

/// A transaction, or a statement that is logged on its own.
#[derive(Default)]
struct Group {
    is_open: bool,
    /// Whether it goes on after a statement.
    is_transaction: bool,
    transaction: Transaction,
    cascades: Cascades,
    gtid: Option<String>,
    /// In milliseconds since the Unix epoch. Only MySQL gives it.
    committed_at: Option<i64>,
}

impl Decoder {
    pub fn new(
        filter: Filter,
        limit: usize,
        facts: Facts,
        file: Rc<LogFile>,
        position: u32,
        mark: Option<Mark>,
    ) -> Self {
        Self {
            filter,
            facts,
            limit,
            file,
            position,
            count: 0,
            bytes: 0,
            end: 0,
            mark,
            group: Group::default(),
            survey: None,
            wants_rewind: false,
            xa: Xa::default(),
            tables: HashMap::new(),
            catalog: Catalog::new(),
            lookups: Vec::new(),
            work: VecDeque::new(),
            payload: None,
            inbox: None,
        }
    }

    pub fn wants_event(&self) -> bool {
        self.work.is_empty() && self.payload.is_none() && self.inbox.is_none()
    }

    pub fn accept(&mut self, event: Event) {
        self.inbox = Some(event);
    }

    /// Where the next event must come from, if it is not the one after the last.
    pub fn take_rewind(&mut self) -> Option<Origin> {
        mem::take(&mut self.wants_rewind).then(|| self.here())
    }

    /// Has `look_up` find the foreign keys that the next step needs, if it needs any.
    pub fn fill_catalog<E>(
        &mut self,
        mut look_up: impl FnMut(&TableName, &Filter) -> Result<Option<ForeignKeys>, E>,
    ) -> Result<(), E> {
        while let Some(name) = self.lookups.pop() {
            if let Entry::Vacant(entry) = self.catalog.entry(name) {
                let keys = look_up(entry.key(), &self.filter)?;
                entry.insert(keys);
            }
        }
        Ok(())
    }

    /// The id just before the current transaction, or else the next.
    pub fn boundary(&self) -> Id {
        Id {
            place: Place {
                file: self.file.number,
                position: self.position,
                ..Place::default()
            },
            origin: self.xa.origin().unwrap_or_else(|| self.here()),
            mark: self.mark,
        }
    }

    /// Deals with one row, or one event.
    pub fn step(&mut self, output: &mut Output, queue: &mut Queue) {
        let boundary = self.boundary();
        if let Some(work) = self.work.front_mut() {
            let stamp = Stamp {
                boundary,
                is_mariadb: self.facts.is_mariadb,
                file: &self.file.name,
                gtid: self.group.gtid.as_deref(),
                committed_at: self.group.committed_at,
            };
            if output.step(work, &stamp, queue).is_break() {
                self.work.pop_front();
            }
        } else if let Some(mut payload) = self.payload.take() {
            match payload.next(self.limit) {
                Ok(Some(event)) => {
                    self.payload = Some(payload);
                    self.decode(Rc::new(event));
                }
                Ok(None) => {}
                Err(why) => {
                    self.count += 1;
                    self.add(
                        &payload.outer,
                        Report::undecodable(&payload.outer, None, why),
                    );
                    self.commit();
                }
            }
        } else if let Some(event) = self.inbox.take() {
            self.locate(&event);
            self.decode(Rc::new(event));
        }
        if self.wants_event() && !self.group.is_open {
            self.group = Group::default();
            self.move_to(self.end);
        }
    }

    fn here(&self) -> Origin {
        Origin {
            file: self.file.number,
            position: self.position,
            maker: self.file.maker,
        }
    }

    /// Takes note of where an event of the file lies.
    fn locate(&mut self, event: &Event) {
        if event.file.number != self.file.number {
            // A transaction that a crash left unfinished was never committed.
            (self.group, self.survey, self.mark) = Default::default();
            self.tables.clear();
            (self.file, self.position, self.bytes) = (event.file.clone(), 0, 0);
            self.move_to(Start::FIRST_EVENT);
        }
        self.end = if event.is_damaged { 0 } else { event.end };
        if kind::GTIDS.contains(&event.kind) {
            self.move_to(self.end.saturating_sub(event.size as u32));
        }
        if !kind::REMARKS.contains(&event.kind) {
            self.bytes += event.size;
        }
        let has_a_place = u64::from(self.end) >= u64::from(self.position) + self.bytes;
        if kind::ENDINGS.contains(&event.kind) && has_a_place && self.survey.is_none() {
            self.mark = event.mark();
        }
    }

    /// A position that is missing, or has wrapped round at 4 GiB, is of no use for resuming. Events
    /// are then counted on from the last good one.
    fn move_to(&mut self, position: u32) {
        let least = u64::from(self.position) + self.bytes.max(1);
        if u64::from(position) >= least {
            (self.position, self.count, self.bytes) = (position, 0, 0);
            self.xa.move_on();
        }
    }

    fn decode(&mut self, event: Rc<Event>) {
        if kind::REMARKS.contains(&event.kind) && !event.is_damaged {
            return;
        }
        self.count += 1;
        if let Err(why) = self.interpret(&event) {
            if event.is_damaged || event.kind == kind::TABLE_MAP {
                // Rows must not be read by an older map than their own.
                self.tables.clear();
            }
            self.add(&event, Report::undecodable(&event, None, why));
            // It may have been the commit, and the report must not wait for another.
            if event.is_damaged && !self.group.transaction.is_xa {
                self.release();
            }
        }
    }

    fn interpret(&mut self, event: &Rc<Event>) -> io::Result<()> {
        if event.is_damaged {
            return Err(invalid("its checksum is wrong, so the log is damaged"));
        }
        match event.kind {
            kind if kind::GTIDS.contains(&kind) => self.begin(event)?,
            kind::QUERY | kind::COMPRESSED_QUERY => self.query(event)?,
            kind::EXECUTE_LOAD_QUERY => self.report_statement(event, None, event.bytes.clone()),
            kind::XID => self.commit(),
            kind::XA_PREPARE if Cursor(event.body()).byte()? != 0 => self.commit(),
            kind::XA_PREPARE => self.prepare(),
            kind::TABLE_MAP => self.map_table(event)?,
            kind::TRANSACTION_PAYLOAD => {
                self.group.is_open = false;
                self.require_whole(event)?;
                self.payload = Some(Payload::new(event.clone())?);
            }
            kind::INCIDENT => {
                let message = "the server notes an incident: it made changes that it could not log; \
                               copy the tables again if that matters";
                let error = Error::fatal(code::HISTORY_LOST, message);
                self.add(event, Report::new(error, event, event.bytes.clone()));
                self.release();
                self.end_statement();
            }
            kind if kind == kind::PARTIAL_UPDATE_ROWS || RowsKind::of(kind).is_some() => {
                self.rows(event)?;
            }
            _ if event.is_ignorable => {}
            _ => {
                return Err(invalid(
                    "this version of the plugin does not know that type",
                ));
            }
        }
        Ok(())
    }

    fn begin(&mut self, event: &Event) -> io::Result<()> {
        let unfinished = mem::take(&mut self.group).transaction;
        self.group.is_open = true;
        if self.tables.len() > MAX_TABLES {
            self.tables.clear();
        }
        if !unfinished.is_empty() {
            let why = invalid("the transaction before it has no end, so its rows are left out");
            self.add(event, Report::undecodable(event, None, why));
        }
        if event.kind == kind::MARIADB_GTID {
            const STANDALONE: u8 = 1;
            const PREPARED_XA: u8 = 64;
            let mut body = Cursor(event.body());
            let (sequence, domain) = (body.little_endian(8)?, body.little_endian(4)?);
            let flags = body.byte()?;
            self.group.gtid = Some(format!("{domain}-{}-{sequence}", event.server_id));
            self.group.is_transaction = flags & STANDALONE == 0;
            self.group.transaction.is_xa = flags & PREPARED_XA != 0;
            return Ok(());
        }
        let gtid: GtidEvent = event.parse()?;
        let microseconds = gtid.original_commit_timestamp();
        self.group.committed_at = (microseconds > 0).then_some((microseconds / 1000) as i64);
        self.group.gtid = (event.kind != kind::ANONYMOUS_GTID).then(|| {
            let server = uuid::Uuid::from_bytes(gtid.sid());
            match gtid.tag() {
                Some(tag) => format!("{server}:{tag}:{}", gtid.gno()),
                None => format!("{server}:{}", gtid.gno()),
            }
        });
        Ok(())
    }

    fn commit(&mut self) {
        self.group.is_open = false;
        self.release();
    }

    /// Lets go of what the transaction holds, or has it read again if that was too much.
    fn release(&mut self) {
        let count = self.count;
        self.survey.take_if(|survey| *survey.events.end() <= count);
        match mem::take(&mut self.group.transaction).end(count) {
            Ending::Held(work) => self.work.extend(work),
            Ending::Overflowed(survey) => {
                (self.survey, self.wants_rewind) = (Some(survey), true);
                (self.count, self.bytes, self.end) = (0, 0, 0);
                (self.group, self.payload) = Default::default();
            }
        }
    }

    fn prepare(&mut self) {
        let (mut transaction, count) = (mem::take(&mut self.group.transaction), self.count);
        let xid = mem::take(&mut transaction.xid);
        // If reading began inside it, its commit is reported as that of an unknown one.
        if let (true, Ending::Held(work)) = (transaction.is_xa, transaction.end(count)) {
            self.xa.prepare(self.here(), Held { xid, work, count });
        }
        self.group.is_open = false;
    }

    fn end_statement(&mut self) {
        self.group.is_open &= self.group.is_transaction;
    }

    fn map_table(&mut self, event: &Rc<Event>) -> io::Result<()> {
        (self.group.is_open, self.group.is_transaction) = (true, true);
        let id = Cursor(event.body()).little_endian(6)?;
        let is_known = |table: &Rc<Table>| table.map.body() == event.body();
        if !self.tables.get(&id).is_some_and(is_known) {
            let table = Table::new(event.clone(), &self.filter, &self.facts)?;
            self.describe(event, &table.name, table.schema());
            self.tables.insert(id, Rc::new(table));
        }
        let table = &self.tables[&id];
        if self.filter.ignores_cascades || !self.facts.hides_cascades {
            return Ok(());
        }
        if self.facts.is_mariadb {
            self.group.cascades.note_map(table);
            let tables = self.group.cascades.tables().iter();
            self.lookups = tables.map(|table| table.name.clone()).collect();
        } else if table.is_referenced && self.filter.reads_from(&table.name.database) {
            self.lookups.push(table.name.clone());
        }
        Ok(())
    }

    fn rows(&mut self, event: &Rc<Event>) -> io::Result<()> {
        const STATEMENT_END: u64 = 1;
        let mut body = Cursor(event.body());
        let (id, flags) = (body.little_endian(6)?, body.little_endian(2)?);
        let Some(table) = self.tables.get(&id).cloned() else {
            return Err(invalid(
                "it has rows, but no table map came before it; `start` must not be inside a transaction",
            ));
        };
        let mut cascades = mem::take(&mut self.group.cascades);
        if let Some(kind) = RowsKind::of(event.kind) {
            let rows = || self.open_rows(event, &table).ok();
            cascades.note_rows(&table, kind.op, event.timestamp, &self.catalog, rows);
        }
        if table.is_selected {
            let failure = |why| Report::undecodable(event, Some(&table), why).into();
            let task = self
                .open_rows(event, &table)
                .map_or_else(failure, Task::Rows);
            self.add(event, task);
        }
        if flags & STATEMENT_END == 0 {
            self.group.cascades = cascades;
        } else if let Some(report) = cascades.report(event) {
            self.add_at(event, u32::MAX, report);
        }
        Ok(())
    }

    fn open_rows(&self, event: &Rc<Event>, table: &Rc<Table>) -> io::Result<Rows> {
        self.require_whole(event)?;
        let kind = RowsKind::of(event.kind).ok_or_else(|| {
            invalid("it has only part of a JSON value; set `binlog_row_value_options` to ''")
        })?;
        Rows::new(event.clone(), kind, table.clone(), self.limit)
    }

    fn require_whole(&self, event: &Event) -> io::Result<()> {
        if !event.is_cut() {
            return Ok(());
        }
        let (size, limit) = (event.size, Size(self.limit as u64));
        let why = format!(
            "it has {size} bytes, and `max_event_bytes` is {limit}; raise that, and `limits.memory` with it"
        );
        Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
    }

    fn add(&mut self, event: &Event, task: impl Into<Task>) {
        self.add_at(event, 0, task);
    }

    /// It holds whether or not the transaction commits. Nothing is kept of a table that is not read.
    fn describe(&mut self, event: &Event, name: &TableName, schema: Schema) {
        let schema = Some(schema).filter(|_| self.filter.selects(name));
        let task = Task::Describe(self.schema_key(name), schema.unwrap_or_default());
        self.work.push_back(Work::new(event, self.count, 0, task));
    }

    fn schema_key(&self, name: &TableName) -> String {
        match self.filter.ignores_case {
            true => name.to_lowercase().to_string(),
            false => name.to_string(),
        }
    }

    fn add_at(&mut self, event: &Event, row: u32, task: impl Into<Task>) {
        let work = Work::new(event, self.count, row, task.into());
        match &self.survey {
            Some(survey) => self.work.extend(survey.keeps(&work).then_some(work)),
            None if self.group.is_transaction => self.group.transaction.hold(work),
            None => self.work.push_back(work),
        }
    }
}
