//! Makes the records, and keeps back those that an earlier connection has added.

use std::io;
use std::ops::ControlFlow;

use penstock_sdk::cdc::{Event, Keys, Op, Value};
use penstock_sdk::{Error, Queue, Record, code};

use crate::TOPIC;
use crate::binlog::{Report, Rows, Task, Work};
use crate::cursor::{Cursor, invalid};
use crate::filter::TableName;
use crate::id::{Id, Place};
use crate::row::{Image, Layout};
use crate::schema::Schema;

// The parts of one row. A change of key has all three, as it does in Debezium.
const CHANGE: u8 = 0;
const TOMBSTONE: u8 = 1;
const NEW_KEY: u8 = 2;

/// More than an event has around its two rows.
const ENVELOPE_BYTES: usize = 2048;

/// Buffers that a large row has grown past this are given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// What the records of a transaction share.
pub struct Stamp<'a> {
    pub boundary: Id,
    pub is_mariadb: bool,
    pub file: &'a str,
    pub gtid: Option<&'a str>,
    pub committed_at: Option<i64>,
}

pub struct Output {
    writer: Writer,
    before: Image,
    after: Image,
}

struct Writer {
    /// The last id that entered the queue.
    last: Option<Id>,
    tombstones: bool,
    keys: Keys,
    buffer: Vec<u8>,
}

/// One row of one event.
#[derive(Clone, Copy)]
struct Spot<'a> {
    stamp: &'a Stamp<'a>,
    event: u32,
    row: u32,
    server_id: u32,
    changed_at: i64,
}

impl Output {
    pub fn new(last: Option<Id>, tombstones: bool, keys: Keys) -> Self {
        Self {
            writer: Writer {
                last,
                tombstones,
                keys,
                buffer: Vec::new(),
            },
            before: Image::default(),
            after: Image::default(),
        }
    }

    pub fn last(&self) -> Option<Id> {
        self.writer.last
    }

    /// For a seek, which may go back.
    pub fn forget_last(&mut self) {
        self.writer.last = None;
    }

    pub fn keys(&mut self) -> &mut Keys {
        &mut self.writer.keys
    }

    /// Does nothing unless the id is further on.
    pub fn advance(&mut self, id: Id, queue: &mut Queue) {
        if let Some(id) = claim(&mut self.writer.last, id) {
            queue.advance(TOPIC, &id);
        }
    }

    /// Adds the records of the next row, and breaks when the work is done.
    pub fn step(
        &mut self,
        work: &mut Work,
        stamp: &Stamp<'_>,
        queue: &mut Queue,
    ) -> ControlFlow<()> {
        let spot = Spot {
            stamp,
            event: work.number,
            row: work.row,
            server_id: work.server_id,
            changed_at: (stamp.committed_at).unwrap_or(i64::from(work.timestamp) * 1000),
        };
        match &mut work.task {
            Task::Rows(rows) => {
                let was_added = |last: Id| {
                    last.place
                        >= Spot {
                            row: u32::MAX,
                            ..spot
                        }
                        .id(0)
                        .place
                };
                if rows.rest().is_empty() || self.last().is_some_and(was_added) {
                    return ControlFlow::Break(());
                }
                match self.row(rows, spot, queue) {
                    Ok(()) => {
                        work.row += 1;
                        return ControlFlow::Continue(());
                    }
                    Err(why) => self.writer.report(&rows.undecodable(why), spot, queue),
                }
            }
            Task::Truncate(name) => {
                let change = Event::new(Op::Truncate, spot.changed_at);
                self.writer.change(change, name, None, spot, CHANGE, queue);
            }
            Task::Report(report) => self.writer.report(report, spot, queue),
            // What is read again, from an undecided XA transaction on, is older than what is saved.
            Task::Describe(..)
                if self
                    .last()
                    .is_some_and(|last| is_past(last, stamp.boundary)) => {}
            Task::Describe(table, schema) => schema.save(table, queue),
            Task::Alter(_)
                if self
                    .last()
                    .is_some_and(|last| last.place >= spot.id(CHANGE).place) => {}
            Task::Alter(alter) => {
                let new = alter.apply(&Schema::load(&alter.table, &queue.state()));
                match &new {
                    // It must not be judged again, by the schema that it has made.
                    Ok(_) => self.advance(spot.id(CHANGE), queue),
                    Err(report) => self.writer.report(report, spot, queue),
                }
                new.unwrap_or_default().save(&alter.table, queue);
            }
        }
        ControlFlow::Break(())
    }

    fn row(&mut self, rows: &mut Rows, spot: Spot<'_>, queue: &mut Queue) -> io::Result<()> {
        let (layout, name) = (rows.table.layout()?, &rows.table.name);
        let mut rest = Cursor(rows.rest());
        let mut images = match rows.op {
            Op::Create => [None, Some(&mut self.after)],
            Op::Delete => [Some(&mut self.before), None],
            _ => [Some(&mut self.before), Some(&mut self.after)],
        };
        for (image, present) in images.iter_mut().flatten().zip(&rows.present) {
            image.read(layout, present, &mut rest)?;
        }
        let length = rows.rest().len() - rest.0.len();
        if length == 0 {
            return Err(invalid("it has rows with no columns"));
        }
        let images = images.map(|image| image.map(|image| &*image));
        let flaw = flaw_in(layout, name, images, spot);
        // To a versioned table's present, a row whose period ends is deleted, and its past is nothing.
        let is_current = |image: &&Image| flaw.is_some() || !layout.period.has_ended(image);
        let [before, after] = images.map(|image| image.filter(is_current));
        let key = |image: Option<_>| image.and_then(Image::key);
        let event = |op, before: Option<_>, after: Option<_>| Event {
            key: key(after).or(key(before)),
            before: before.map(Image::json),
            after: after.map(Image::json),
            ..Event::new(op, spot.changed_at)
        };
        let mut add = |event, part| {
            self.writer
                .change(event, name, flaw.as_ref(), spot, part, queue)
        };
        match (before, after) {
            (None, None) => {}
            (None, Some(_)) => add(event(Op::Create, None, after), CHANGE),
            (Some(_), None) => add(event(Op::Delete, before, None), CHANGE),
            _ if flaw.is_some() || key(before) == key(after) => {
                add(event(Op::Update, before, after), CHANGE);
            }
            _ => {
                add(event(Op::Delete, before, None), CHANGE);
                add(event(Op::Create, None, after), NEW_KEY);
            }
        }
        if self.writer.buffer.capacity() > KEPT_CAPACITY {
            (self.before, self.after, self.writer.buffer) = Default::default();
        }
        rows.offset += length;
        Ok(())
    }
}

/// What keeps a row's images, before and after, from being a change as they are.
fn flaw_in(
    layout: &Layout,
    name: &TableName,
    images: [Option<&Image>; 2],
    spot: Spot<'_>,
) -> Option<Error> {
    if let Some(flaw) = images.into_iter().flatten().find_map(Image::flaw) {
        let message = format!("cannot decode a row of {name}: {flaw}");
        return Some(Error::bad_record(code::MALFORMED_RECORD, message));
    }
    let doubt = |image| {
        layout
            .period
            .doubt(image, images[0].is_none(), spot.changed_at / 1000)
    };
    let column = &layout.columns[images.into_iter().flatten().find_map(doubt)?].name;
    let table = format!("{}.{}", name.database, name.table);
    let message = format!(
        "the log does not tell whether {name} is system-versioned, and so whether its rows of the \
         past are changes. If it is, set `row_end = {{ {table:?} = {column:?} }}`, and if not, \
         `row_end = {{ {table:?} = \"\" }}`"
    );
    // Not a bad record: to skip it would leave the rows of the past, and drop the current ones.
    Some(Error::fatal(code::UNSUPPORTED, message))
}

/// Whether `id` is of a later transaction.
fn is_past(id: Id, other: Id) -> bool {
    (id.place.file, id.place.position) > (other.place.file, other.place.position)
}

/// The id's bytes, unless it is not after the last.
fn claim(last: &mut Option<Id>, id: Id) -> Option<Vec<u8>> {
    let is_new = last.is_none_or(|last| id.place > last.place);
    is_new.then(|| last.insert(id).to_bytes())
}

impl Writer {
    /// A change with a flaw goes to the handlers instead, with as much as is known of it.
    fn change(
        &mut self,
        event: Event<'_>,
        name: &TableName,
        flaw: Option<&Error>,
        spot: Spot<'_>,
        part: u8,
        queue: &mut Queue,
    ) {
        let Spot { stamp, .. } = spot;
        let connector = if stamp.is_mariadb { "mariadb" } else { "mysql" };
        let source = [
            ("connector", Value::Text(connector)),
            ("db", Value::Text(&name.database)),
            ("table", Value::Text(&name.table)),
            ("server_id", Value::UInt(spot.server_id.into())),
            ("gtid", stamp.gtid.map_or(Value::Null, Value::Text)),
            ("file", Value::Text(stamp.file)),
            ("pos", Value::UInt(stamp.boundary.place.position.into())),
            ("event", Value::UInt(spot.event.into())),
            ("row", Value::UInt(spot.row.into())),
        ];
        let (database, table) = (&name.database, &name.table);
        let headers = penstock_sdk::cdc::headers(database, table);
        let event = Event {
            key: event.key.map(|key| self.keys.of(key, database, table)),
            headers: &headers,
            source: &source,
            ..event
        };
        if let Some(id) = claim(&mut self.last, spot.id(part)) {
            let rows = [event.before, event.after].into_iter().flatten();
            self.buffer.clear();
            self.buffer
                .reserve(rows.map(<[u8]>::len).sum::<usize>() + ENVELOPE_BYTES);
            let record = event.record(TOPIC, &id, &mut self.buffer);
            match flaw {
                None => queue.consume(record),
                Some(flaw) => queue.notify_error(flaw.clone(), Some(record)),
            }
        }
        if self.tombstones && event.op == Op::Delete && flaw.is_none() {
            let id = spot.id(TOMBSTONE);
            if let Some(tombstone) = event.tombstone(TOPIC, &id.to_bytes())
                && claim(&mut self.last, id).is_some()
            {
                queue.consume(tombstone);
            }
        }
    }

    fn report(&mut self, report: &Report, spot: Spot<'_>, queue: &mut Queue) {
        let Report { error, value, .. } = report;
        if let Some(id) = claim(&mut self.last, spot.id(CHANGE)) {
            let record = Record::new(TOPIC, &id, value).with_timestamp(Some(spot.changed_at));
            queue.notify_error(error.clone(), Some(record));
        }
    }
}

impl Spot<'_> {
    fn id(self, part: u8) -> Id {
        let boundary = self.stamp.boundary;
        let place = Place {
            event: self.event,
            row: self.row,
            part,
            ..boundary.place
        };
        Id { place, ..boundary }
    }
}
