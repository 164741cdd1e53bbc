//! Follows the log's transactions, and finds in each event what there is to add to the queue.

mod cascade;
mod history;
mod pending;
mod query_events;
mod report;
mod row_events;
mod rows;
mod transaction;
mod xa;

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::{io, mem};

use mysql_common::binlog::events::GtidEvent;
use penstock_sdk::cdc::{Offset as _, TableName};
use penstock_sdk::{Error, Size, code};

use self::cascade::{Cascades, Catalog};
pub use self::history::{Counter, History};
pub use self::pending::{Action, Origin, Pending};
pub use self::report::Report;
pub use self::rows::Rows;
use self::rows::RowsKind;
use self::transaction::{Ending, FirstPass, Transaction};
use self::xa::{Held, Xa};
use crate::checkpoint::Checkpoint;
use crate::cursor::{Cursor, ensure, invalid};
use crate::event::{Event, LogFile, Payload, kind};
use crate::filter::Filter;
use crate::gtid::Gtid;
use crate::id::{Fingerprint, Id, Offset, Place, RestartPoint, Sequence, Tally, mark};
use crate::row::Table;
use crate::server::ServerInfo;

/// A table gets a new id whenever the server opens it anew, so those of the past are dropped.
const MAX_TABLES: usize = 1024;

#[derive(Default)]
pub struct Decoder {
    filter: Filter,
    pub server: ServerInfo,
    pub history: History,
    /// The time of the last transaction, in milliseconds since the Unix epoch.
    pub logged_at: Option<i64>,
    limit: usize,
    file: Rc<LogFile>,
    /// Where the transaction starts, or the next one will. Reading can always begin there.
    position: u32,
    /// The events since `position`, remarks aside, and their bytes.
    count: u32,
    bytes: u64,
    /// The end of the last event, as its header gives it.
    end: u32,
    fingerprint: Option<Fingerprint>,
    group: Group,
    /// Set while a large transaction is read for the second time.
    first_pass: Option<FirstPass>,
    /// Whether the events from `position` on are wanted again.
    wants_rewind: bool,
    xa: Xa,
    tables: HashMap<u64, Rc<Table>>,
    catalog: Catalog,
    /// The tables that the catalog must have before the next step.
    lookups: Vec<TableName>,
    // What is under way, from the first to be dealt with to the last.
    pending: VecDeque<Pending>,
    payload: Option<Payload>,
    inbox: Option<Event>,
}

/// What the records of a transaction share.
pub struct TransactionInfo<'a> {
    pub boundary: Id,
    pub connector: &'static str,
    pub counter: &'a Counter,
    pub file: &'a str,
    pub gtid: Option<&'a str>,
    pub committed_at: Option<i64>,
}

/// A transaction, or a statement that is logged on its own.
#[derive(Default)]
struct Group {
    is_open: bool,
    /// Whether it goes on after a statement.
    is_transaction: bool,
    transaction: Transaction,
    cascades: Cascades,
    counter: Counter,
    gtid: Option<String>,
    /// In milliseconds since the Unix epoch. Only MySQL gives it.
    committed_at: Option<i64>,
}

impl Decoder {
    pub fn new(
        filter: Filter,
        limit: usize,
        server: ServerInfo,
        file: Rc<LogFile>,
        position: u32,
        fingerprint: Option<Fingerprint>,
    ) -> Self {
        Self {
            filter,
            server,
            limit,
            file,
            position,
            fingerprint,
            ..Self::default()
        }
    }

    pub fn wants_event(&self) -> bool {
        self.pending.is_empty() && self.payload.is_none() && self.inbox.is_none()
    }

    /// Whether every transaction that it has begun has been dealt with.
    pub fn is_between_transactions(&self) -> bool {
        self.wants_event() && !self.group.is_open && self.first_pass.is_none()
    }

    /// Whether what is about to be added may do more to a table than insert into it.
    pub fn may_rewrite(&self, table: &TableName) -> bool {
        let rewrites = |pending: &Pending| match &pending.action {
            // Only the start of a large transaction is known.
            _ if self.first_pass.is_some() => true,
            Action::Rows(rows) => rows.table.name == *table && !rows.only_inserts(),
            Action::Describe(..) => false,
            _ => true,
        };
        self.pending.iter().any(rewrites)
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// The file and position of the [boundary](Self::boundary).
    pub fn place(&self) -> (&str, u32) {
        (&self.file.name, self.position)
    }

    /// `Some` if what is saved must be replaced, ahead of any id from `boundary` on.
    pub fn take_checkpoint(&mut self, boundary: Offset) -> Option<Option<Checkpoint>> {
        let (origin, xa) = (&self.server.origin, self.xa.restart());
        (self.history.needs_checkpoint(xa))
            .then(|| (self.history).checkpoint(origin, boundary.to_id().as_ref(), xa))
    }

    pub fn accept(&mut self, event: Event) {
        self.inbox = Some(event);
    }

    /// Where the next event must come from, if it is not the one after the last.
    pub fn take_rewind(&mut self) -> Option<RestartPoint> {
        mem::take(&mut self.wants_rewind).then(|| self.here())
    }

    /// The id just before the current transaction, or else the next.
    pub fn boundary(&self) -> Id {
        Id {
            place: Place {
                file: self.file.number,
                position: self.position,
                ..Place::default()
            },
            restart: self.xa.restart().unwrap_or_else(|| self.here()),
            fingerprint: self.fingerprint,
            sequence: self.history.number().map(|number| Sequence {
                number,
                tally: Tally::default(),
            }),
        }
    }

    /// Decodes one event, unless something is pending. That goes to `emit`, step after step, until
    /// `emit` breaks.
    pub fn step(
        &mut self,
        emit: impl FnOnce(&mut Pending, &TransactionInfo<'_>) -> ControlFlow<()>,
    ) {
        let boundary = self.boundary();
        if let Some(pending) = self.pending.front_mut() {
            let transaction = TransactionInfo {
                boundary,
                connector: self.server.connector(),
                counter: &self.group.counter,
                file: &self.file.name,
                gtid: self.group.gtid.as_deref(),
                committed_at: self.group.committed_at,
            };
            if emit(pending, &transaction).is_break() {
                self.pending.pop_front();
            }
        } else if let Some(payload) = &mut self.payload {
            match payload.next(self.limit) {
                Ok(Some(event)) => self.decode(Rc::new(event)),
                Ok(None) => self.payload = None,
                Err(why) => {
                    let outer = payload.outer.clone();
                    (self.payload, self.count) = (None, self.count + 1);
                    self.add(&outer, Report::undecodable(&outer, None, why));
                    self.commit();
                }
            }
        } else if let Some(event) = self.inbox.take() {
            self.locate(&event);
            self.decode(Rc::new(event));
        }
        if self.wants_event() && !self.group.is_open {
            if self.first_pass.is_none() {
                self.history.end(&self.group.counter);
            }
            self.group = Group::default();
            self.move_to(self.end);
        }
    }

    fn here(&self) -> RestartPoint {
        RestartPoint {
            file: self.file.number,
            position: self.position,
            identity: self.file.identity,
        }
    }

    /// Takes note of where an event of the file lies.
    fn locate(&mut self, event: &Event) {
        if event.file.number != self.file.number {
            // A transaction that a crash left unfinished was never committed.
            (self.group, self.first_pass, self.fingerprint) = Default::default();
            self.history.is_inside = false;
            self.tables.clear();
            (self.file, self.position, self.bytes) = (event.file.clone(), 0, 0);
            self.move_to(LogFile::FIRST_EVENT);
        }
        self.end = if event.is_damaged { 0 } else { event.end };
        if kind::GTIDS.contains(&event.kind) {
            self.move_to(self.end.saturating_sub(event.size as u32));
        }
        if !kind::REMARKS.contains(&event.kind) {
            self.bytes += event.size;
        }
        let has_a_place = u64::from(self.end) >= u64::from(self.position) + self.bytes;
        if kind::ENDINGS.contains(&event.kind) && has_a_place && self.first_pass.is_none() {
            self.fingerprint = event.fingerprint();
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
        let why = "its checksum is wrong, so the log is damaged";
        ensure(!event.is_damaged, why)?;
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
            _ => return Err(invalid("this version does not know that type")),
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
        let gtid = Gtid::of(event)?;
        self.group.gtid = gtid.as_ref().map(Gtid::to_string);
        self.group.counter = (self.history).begin(gtid, mark(self.file.number, self.position));
        if event.kind == kind::MARIADB_GTID {
            const STANDALONE: u8 = 1;
            const PREPARED_XA: u8 = 64;
            let mut body = Cursor(event.body());
            let (_gtid, flags) = (body.take(12)?, body.byte()?);
            self.group.is_transaction = flags & STANDALONE == 0;
            self.group.transaction.is_xa = flags & PREPARED_XA != 0;
        } else {
            let microseconds = event.parse::<GtidEvent>()?.original_commit_timestamp();
            self.group.committed_at = (microseconds > 0).then_some((microseconds / 1000) as i64);
        }
        self.logged_at = (self.group.committed_at).or(Some(i64::from(event.timestamp) * 1000));
        Ok(())
    }

    fn commit(&mut self) {
        self.group.is_open = false;
        self.release();
    }

    /// Lets go of what the transaction holds, or has it read again if that was too much.
    fn release(&mut self) {
        let count = self.count;
        self.first_pass.take_if(|pass| *pass.events.end() <= count);
        match mem::take(&mut self.group.transaction).end(count) {
            Ending::Held(pending) => self.pending.extend(pending),
            Ending::Overflowed(first_pass) => {
                (self.first_pass, self.wants_rewind) = (Some(first_pass), true);
                (self.count, self.bytes, self.end) = (0, 0, 0);
                (self.group, self.payload) = Default::default();
            }
        }
    }

    fn prepare(&mut self) {
        let (mut transaction, count) = (mem::take(&mut self.group.transaction), self.count);
        let xid = mem::take(&mut transaction.xid);
        // If reading began inside it, its commit is reported as that of an unknown one.
        if let (true, Ending::Held(pending)) = (transaction.is_xa, transaction.end(count)) {
            self.history.note_prepared(self.here());
            self.xa.prepare(Held {
                start: self.here(),
                xid,
                pending,
                count,
            });
        }
        self.group.is_open = false;
    }

    fn end_statement(&mut self) {
        self.group.is_open &= self.group.is_transaction;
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

    fn add(&mut self, event: &Event, action: impl Into<Action>) {
        self.add_at(event, 0, action);
    }

    fn add_at(&mut self, event: &Event, row: u32, action: impl Into<Action>) {
        let pending = Pending::new(event, self.count, row, action.into());
        match &self.first_pass {
            Some(pass) => self.pending.extend(pass.keeps(&pending).then_some(pending)),
            None if self.group.is_transaction => self.group.transaction.hold(pending),
            None => self.pending.push_back(pending),
        }
    }
}
