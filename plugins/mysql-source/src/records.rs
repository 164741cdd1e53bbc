//! Makes the records of what the decoder has found.

use std::io;
use std::ops::ControlFlow;

use penstock_sdk::cdc::{Emitter, Event, Fault, Op, TableName, Value};
use penstock_sdk::{Error, Queue, code};

use crate::binlog::{Action, Pending, Report, Rows, TransactionInfo};
use crate::filter::quoted;
use crate::id::{Id, Place};
use crate::row::{Image, Layout};
use crate::schema::Schema;

// The parts of one row. A change of key has all three, as it does in Debezium.
const CHANGE: u8 = 0;
const TOMBSTONE: u8 = 1;
const NEW_KEY: u8 = 2;

/// The buffers of a row that is larger than this are given back.
const KEPT_ROW_BYTES: usize = 1 << 20;

pub struct Records {
    pub emitter: Emitter<Id>,
    images: [Image; 2],
}

/// Makes the records of one row of one event.
struct RowWriter<'a> {
    emitter: &'a mut Emitter<Id>,
    queue: &'a mut Queue,
    transaction: &'a TransactionInfo<'a>,
    place: Place,
    server_id: u32,
    changed_at: i64,
}

impl Records {
    pub fn new(emitter: Emitter<Id>) -> Self {
        let images = Default::default();
        Self { emitter, images }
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
        match &mut pending.action {
            Action::Rows(rows) if rows.is_done() || writer.has_passed(pending.number, u32::MAX) => {
            }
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
            // What is read again, from an undecided XA transaction on, is older than what is saved.
            Action::Describe(..) if writer.has_passed(u32::MAX, u32::MAX) => {}
            Action::Describe(table, schema) => schema.save(table, writer.queue),
            Action::Alter(_) if writer.has_passed(pending.number, 0) => {}
            Action::Alter(alter) => {
                let new = alter.apply(&Schema::load(&alter.table, &writer.queue.state()));
                match &new {
                    // It must not be judged again, by the schema that it has made.
                    Ok(_) => _ = writer.emitter.advance(writer.id(CHANGE), writer.queue),
                    Err(error) => writer.reject(error, &alter.statement),
                }
                new.unwrap_or_default().save(&alter.table, writer.queue);
            }
        }
        ControlFlow::Break(())
    }
}

impl RowWriter<'_> {
    fn row(&mut self, rows: &mut Rows, buffers: &mut [Image; 2]) -> io::Result<()> {
        let images = rows.next(buffers)?;
        let (layout, name, changed_at) = (rows.table.layout()?, &rows.table.name, self.changed_at);
        let flaw = flaw_in(layout, name, images, changed_at);
        // To a versioned table's present, a row whose period ends is deleted, and its past is nothing.
        let is_current = |image: &&Image| flaw.is_some() || !layout.period.has_ended(image);
        let [before, after] = images.map(|image| image.filter(is_current));
        let key = |image: Option<_>| image.and_then(Image::key);
        let event = |op, before: Option<_>, after: Option<_>| Event {
            key: key(after).or(key(before)),
            before: before.map(Image::json),
            after: after.map(Image::json),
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
        let is_mariadb = self.transaction.is_mariadb;
        let connector = if is_mariadb { "mariadb" } else { "mysql" };
        let source = &[
            ("connector", Value::Text(connector)),
            ("db", Value::Text(&event.table.database)),
            ("table", Value::Text(&event.table.table)),
            ("server_id", Value::UInt(self.server_id.into())),
            ("gtid", gtid.map_or(Value::Null, Value::Text)),
            ("file", Value::Text(file)),
            ("pos", Value::UInt(self.place.position.into())),
            ("event", Value::UInt(self.place.event.into())),
            ("row", Value::UInt(self.place.row.into())),
        ];
        let (event, is_sound) = (Event { source, ..event }, flaw.is_none());
        let fault = flaw.map(Fault::Incomplete);
        self.emitter.emit(self.id(part), &event, fault, self.queue);
        if is_sound {
            (self.emitter).tombstone(self.id(TOMBSTONE), &event, self.queue);
        }
    }

    fn report(&mut self, report: &Report) {
        self.reject(&report.error, &report.value);
    }

    fn reject(&mut self, error: &Error, value: &[u8]) {
        let (id, at) = (self.id(CHANGE), Some(self.changed_at));
        (self.emitter).reject(id, error.clone(), value, at, self.queue);
    }

    /// Whether an earlier connection got as far as this row of the transaction.
    fn has_passed(&self, event: u32, row: u32) -> bool {
        let mut place = self.place;
        (place.event, place.row) = (event, row);
        (self.emitter.position()).is_some_and(|last| last.place >= place)
    }

    fn id(&self, part: u8) -> Id {
        Id {
            place: Place { part, ..self.place },
            ..self.transaction.boundary
        }
    }
}

/// What keeps a row's images, before and after, from being a change as they are.
fn flaw_in(
    layout: &Layout,
    name: &TableName,
    images: [Option<&Image>; 2],
    changed_at: i64,
) -> Option<Error> {
    if let Some(flaw) = images.into_iter().flatten().find_map(Image::flaw) {
        let message = format!("cannot decode a row of {}: {flaw}", quoted(name));
        return Some(Error::bad_record(code::MALFORMED_RECORD, message));
    }
    let (is_inserted, second) = (images[0].is_none(), changed_at / 1000);
    let doubt = |image| layout.period.doubt(image, is_inserted, second);
    let column = &layout.columns[images.into_iter().flatten().find_map(doubt)?].name;
    let table = format!("{}.{}", name.database, name.table);
    let name = quoted(name);
    let message = format!(
        "the log does not tell whether {name} is system-versioned, and so whether its rows of the \
         past are changes. If it is, set `row_end = {{ {table:?} = {column:?} }}`, and if not, \
         `row_end = {{ {table:?} = \"\" }}`"
    );
    // Not a bad record: to skip it would leave the rows of the past, and drop the current ones.
    Some(Error::fatal(code::UNSUPPORTED, message))
}
