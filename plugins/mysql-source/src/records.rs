//! Makes the records of what the decoder has found.

use std::io;
use std::ops::ControlFlow;

use penstock_sdk::cdc::{Emitter, Event, Fault, Op, Rising, TableName, Value};
use penstock_sdk::{Error, Queue};

use crate::binlog::{Action, Origin, Pending, Report, Rows, TransactionInfo};
use crate::id::{Id, Offset, Place, Sequence, Tally};
use crate::row::Image;
use crate::schema::Schema;

// The parts of one row. A change of key has all three, as it does in Debezium.
const CHANGE: u8 = 0;
const TOMBSTONE: u8 = 1;
const NEW_KEY: u8 = 2;

/// The buffers of a row that is larger than this are given back.
const KEPT_ROW_BYTES: usize = 1 << 20;

pub struct Records {
    pub emitter: Emitter<Offset>,
    /// That of the server whose log is being read.
    pub epoch: u64,
    /// The changes before this mark are among the rows of the open scan, if there is one.
    pub scanned_to: u64,
    /// The tables whose definitions have changed since this was last emptied.
    pub redefined: Vec<TableName>,
    /// Whether the last transaction that gave a change has yet to end.
    pub is_in_transaction: bool,
    images: [Image; 2],
}

/// Makes the records of one row of one event.
struct RowWriter<'a> {
    emitter: &'a mut Emitter<Offset>,
    epoch: u64,
    is_scanned: bool,
    is_in_transaction: &'a mut bool,
    queue: &'a mut Queue,
    transaction: &'a TransactionInfo<'a>,
    place: Place,
    server_id: u32,
    changed_at: i64,
}

impl Records {
    pub fn new(emitter: Emitter<Offset>) -> Self {
        Self {
            emitter,
            epoch: 0,
            scanned_to: 0,
            redefined: Vec::new(),
            is_in_transaction: false,
            images: Default::default(),
        }
    }

    pub fn end_transaction(&mut self, queue: &mut Queue) {
        self.is_in_transaction = false;
        self.emitter.end_transaction(queue);
    }

    /// Adds the records of the next row, and breaks when there is no other.
    pub fn step(
        &mut self,
        pending: &mut Pending,
        transaction: &TransactionInfo<'_>,
        queue: &mut Queue,
    ) -> ControlFlow<()> {
        let mut writer = RowWriter {
            emitter: &mut self.emitter,
            epoch: self.epoch,
            is_scanned: transaction.boundary.place.mark() < self.scanned_to,
            is_in_transaction: &mut self.is_in_transaction,
            queue,
            transaction,
            place: Place {
                event: pending.number,
                row: pending.row,
                ..transaction.boundary.place
            },
            server_id: pending.server_id,
            changed_at: (transaction.committed_at).unwrap_or(i64::from(pending.timestamp) * 1000),
        };
        // It is read again from an undecided XA transaction on, or after a failover.
        if transaction.counter.is_given || writer.has_passed(u32::MAX, u32::MAX) {
            transaction.counter.pass();
            return ControlFlow::Break(());
        }
        match &mut pending.action {
            Action::Rows(rows) if rows.is_done() => {}
            Action::Rows(rows) => match writer.row(rows, &mut self.images) {
                Ok(()) => {
                    if (self.images.iter()).any(|image| image.json().len() > KEPT_ROW_BYTES) {
                        self.images = Default::default();
                    }
                    pending.row += 1;
                    return ControlFlow::Continue(());
                }
                Err(why) => writer.report(&rows.undecodable(why)),
            },
            Action::Truncate(name) => {
                let event = Event::new(Op::Truncate, name, writer.changed_at);
                writer.change(event, None, CHANGE);
            }
            Action::Report(report) => writer.report(report),
            Action::Describe(table, schema) => schema.save(table, writer.queue),
            Action::Alter(alter) => {
                if let Some(id) = writer.next_statement() {
                    let new = alter.apply(&Schema::load(&alter.table, &writer.queue.state()));
                    let error = new.as_ref().err();
                    let tables = std::slice::from_ref(&alter.name);
                    writer.conclude(id, tables, error, &alter.statement);
                    new.unwrap_or_default().save(&alter.table, writer.queue);
                }
            }
            Action::Rewrite(tables, report) => {
                if let Some(id) = writer.next_statement() {
                    writer.conclude(id, tables, Some(&report.error), &report.value);
                }
            }
            Action::Redefine(name, origin) => {
                let is_new = !writer.has_passed(pending.number, 0);
                let snapshots = writer.emitter.snapshots();
                match origin {
                    Origin::EmptyIfNew if snapshots.is_listed(name) => {}
                    Origin::Empty | Origin::EmptyIfNew if is_new => {
                        snapshots.table_created(name, writer.queue);
                    }
                    _ => {}
                }
                self.redefined.push(name.clone());
            }
        }
        ControlFlow::Break(())
    }
}

impl RowWriter<'_> {
    fn row(&mut self, rows: &mut Rows, buffers: &mut [Image; 2]) -> io::Result<()> {
        let images = rows.next(buffers)?;
        let (layout, name, changed_at) = (rows.table.layout()?, &rows.table.name, self.changed_at);
        let flaw = layout.flaw(name, images, changed_at);
        // To a versioned table's present, a row whose period ends is deleted, and its past is nothing.
        let is_current = |image: &&Image| flaw.is_some() || !layout.period.has_ended(image);
        let [before, after] = images.map(|image| image.filter(is_current));
        let key = |image: Option<_>| image.and_then(Image::key);
        let event = |op, before: Option<_>, after: Option<_>| Event {
            key: key(after).or(key(before)),
            before: before.map(Image::json),
            after: after.map(Image::json),
            schema: rows.table.schema_id(),
            ..Event::new(op, name, changed_at)
        };
        match (before, after) {
            (None, None) => {}
            (None, Some(_)) => self.change(event(Op::Create, None, after), flaw, CHANGE),
            (Some(_), None) => self.change(event(Op::Delete, before, None), flaw, CHANGE),
            _ if flaw.is_some() || key(before) == key(after) => {
                self.change(event(Op::Update, before, after), flaw, CHANGE);
            }
            _ => {
                self.change(event(Op::Delete, before, None), None, CHANGE);
                self.change(event(Op::Create, None, after), None, NEW_KEY);
            }
        }
        Ok(())
    }

    /// A change with a flaw goes to the handlers instead, with as much as is known of it.
    fn change(&mut self, event: Event<'_>, flaw: Option<Error>, part: u8) {
        let TransactionInfo { file, gtid, .. } = *self.transaction;
        let source = &[
            ("connector", Value::Text(self.transaction.connector)),
            ("db", Value::Text(&event.table.database)),
            ("table", Value::Text(&event.table.table)),
            ("server_id", Value::UInt(self.server_id.into())),
            ("gtid", gtid.map_or(Value::Null, Value::Text)),
            ("file", Value::Text(file)),
            ("pos", Value::UInt(self.place.position.into())),
            ("event", Value::UInt(self.place.event.into())),
            ("row", Value::UInt(self.place.row.into())),
        ];
        let event = Event {
            source,
            is_scanned: self.is_scanned,
            ..event
        };
        let (counter, is_sound) = (self.transaction.counter, flaw.is_none());
        self.begin_transaction();
        if let Some(tally) = counter.count(event.key.unwrap_or(event.table.table.as_bytes())) {
            let fault = flaw.map(Fault::Incomplete);
            (self.emitter).emit(self.id(part, tally), &event, fault, self.queue);
        }
        if let (true, Op::Delete, Some(tally)) = (is_sound, event.op, counter.tombstone()) {
            (self.emitter).tombstone(self.id(TOMBSTONE, tally), &event, self.queue);
        }
    }

    fn report(&mut self, report: &Report) {
        if let Some(tally) = self.transaction.counter.count(&[]) {
            self.reject(self.id(CHANGE, tally), &report.error, &report.value);
        }
    }

    /// The id of a statement, unless it has been judged before, by what was known then.
    fn next_statement(&self) -> Option<Offset> {
        let id = self.id(CHANGE, self.transaction.counter.count(&[])?);
        self.emitter.is_new(&id).then_some(id)
    }

    /// `error` says that a statement has changed these tables' rows without logging them. That does
    /// no harm to a table whose snapshot is still to come, or can start again.
    fn conclude(&mut self, id: Offset, tables: &[TableName], error: Option<&Error>, text: &[u8]) {
        if let Some(error) = error {
            let snapshots = self.emitter.snapshots();
            if !tables.iter().all(|name| snapshots.is_awaited(name)) {
                return self.reject(id, error, text);
            }
            (tables.iter()).for_each(|name| snapshots.request(name, self.queue));
        }
        self.emitter.advance(id, self.queue);
    }

    fn reject(&mut self, id: Offset, error: &Error, value: &[u8]) {
        self.begin_transaction();
        (self.emitter).reject(id, error.clone(), value, Some(self.changed_at), self.queue);
    }

    fn begin_transaction(&mut self) {
        *self.is_in_transaction = true;
        self.emitter.begin_transaction();
    }

    /// Whether an earlier connection got as far as this row of the transaction.
    fn has_passed(&self, event: u32, row: u32) -> bool {
        let mut place = self.place;
        (place.event, place.row) = (event, row);
        let has_reached = |last: &Offset| (last.epoch, last.offset.place) >= (self.epoch, place);
        self.emitter.position().is_some_and(has_reached)
    }

    fn id(&self, part: u8, tally: Tally) -> Offset {
        let (boundary, epoch) = (self.transaction.boundary, self.epoch);
        let offset = Id {
            place: Place { part, ..self.place },
            sequence: (boundary.sequence).map(|sequence| Sequence { tally, ..sequence }),
            ..boundary
        };
        Rising { epoch, offset }
    }
}
