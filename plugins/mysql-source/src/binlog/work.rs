//! What an event leaves to be added to the queue.

use std::io;
use std::rc::Rc;

use penstock_sdk::cdc::Op;
use penstock_sdk::{Error, code};

use super::event::{Event, inflate};
use crate::cursor::{Cursor, invalid};
use crate::filter::TableName;
use crate::row::{Image, Table};
use crate::schema::{Alteration, Schema};

/// About what a piece of work takes besides its bytes.
const OVERHEAD_BYTES: usize = 512;

pub struct Work {
    /// The event's number in its transaction.
    pub number: u32,
    /// Its row in that event, or the next of its rows.
    pub row: u32,
    pub timestamp: u32,
    pub server_id: u32,
    pub task: Task,
}

pub enum Task {
    Rows(Rows),
    Truncate(TableName),
    Report(Report),
    /// What is now known of the table with this name.
    Describe(String, Schema),
    Alter(Alter),
}

/// An `ALTER TABLE` that keeps the table's rows.
pub struct Alter {
    pub table: String,
    pub alterations: Vec<Alteration>,
    pub is_strict: bool,
    pub statement: Vec<u8>,
    pub is_cut: bool,
}

impl Alter {
    /// The table's new schema, or a report if its values may have changed.
    pub fn apply(&self, old: &Schema) -> Result<Schema, Report> {
        let new = match self.is_cut {
            true => Err("is over `max_event_bytes`".to_owned()),
            false => old.altered(&self.alterations, self.is_strict),
        };
        new.map_err(|why| {
            let message = format!(
                "an ALTER TABLE may have changed values of {} without logging them, as it {why}; do \
                 the same at the destination or copy the table again, and run `penstock skip`",
                self.table
            );
            let error = Error::bad_record(code::UNSUPPORTED, message);
            Report {
                error: if self.is_cut { error.with_detail("truncated", true) } else { error },
                value: self.statement.clone(),
                is_of_rows: false,
            }
        })
    }
}

/// An error, and the value of the record that it stands for.
pub struct Report {
    pub error: Error,
    pub value: Vec<u8>,
    /// Whether a rollback makes it void.
    pub is_of_rows: bool,
}

/// An event with rows, of which those before `offset` are done.
pub struct Rows {
    pub op: Op,
    pub table: Rc<Table>,
    /// Which columns each image has: one bitmap, or two for an update.
    pub present: Vec<Vec<u8>>,
    pub offset: usize,
    event: Rc<Event>,
    inflated: Option<Vec<u8>>,
}

/// How a type of event holds rows.
#[derive(Clone, Copy)]
pub struct RowsKind {
    pub op: Op,
    has_extra_header: bool,
    is_compressed: bool,
}

impl Work {
    pub fn new(event: &Event, number: u32, row: u32, task: Task) -> Self {
        Self {
            number,
            row,
            timestamp: event.timestamp,
            server_id: event.server_id,
            task,
        }
    }

    pub fn size(&self) -> usize {
        OVERHEAD_BYTES
            + match &self.task {
                Task::Rows(rows) => {
                    rows.event.bytes.len() + rows.inflated.as_ref().map_or(0, Vec::len)
                }
                Task::Truncate(_) | Task::Describe(..) | Task::Alter(_) => 0,
                Task::Report(report) => report.value.len(),
            }
    }

    /// A rollback undoes these. What a statement did, or a damaged event, may have outlived it.
    pub fn is_of_rows(&self) -> bool {
        matches!(
            self.task,
            Task::Rows(_)
                | Task::Report(Report {
                    is_of_rows: true,
                    ..
                })
        )
    }
}

impl RowsKind {
    pub fn of(kind: u8) -> Option<Self> {
        let (first, has_extra_header, is_compressed) = match kind {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return None,
        };
        Some(Self {
            op: [Op::Create, Op::Update, Op::Delete][usize::from(kind - first)],
            has_extra_header,
            is_compressed,
        })
    }
}

impl Rows {
    pub fn new(
        event: Rc<Event>,
        kind: RowsKind,
        table: Rc<Table>,
        limit: usize,
    ) -> io::Result<Self> {
        let mut body = Cursor(event.body());
        // The table's id, and flags.
        body.take(8)?;
        if kind.has_extra_header {
            let length = body.little_endian(2)? as usize;
            body.take(length.saturating_sub(2))?;
        }
        let columns = body.packed()?;
        if columns != table.layout()?.width() {
            return Err(invalid("it does not have the columns of its table map"));
        }
        let images = if kind.op == Op::Update { 2 } else { 1 };
        let present = (0..images).map(|_| Ok(body.take(columns.div_ceil(8))?.to_vec()));
        let present = present.collect::<io::Result<_>>()?;
        let (offset, inflated) = match kind.is_compressed {
            true => (0, Some(inflate(body.0, limit)?)),
            false => (event.body().len() - body.0.len(), None),
        };
        Ok(Self {
            op: kind.op,
            table,
            present,
            offset,
            event,
            inflated,
        })
    }

    pub fn rest(&self) -> &[u8] {
        &self.inflated.as_deref().unwrap_or(self.event.body())[self.offset..]
    }

    /// Whether one of these updates may change a column that `counts`, given its index.
    pub fn may_change(self, counts: impl Fn(usize) -> bool) -> bool {
        let (Ok(layout), mut rest) = (self.table.layout(), Cursor(self.rest())) else {
            return true;
        };
        let mut images = [Image::default(), Image::default()];
        while !rest.is_empty() {
            let length = rest.0.len();
            let is_read = (images.iter_mut().zip(&self.present))
                .all(|(image, present)| image.read(layout, present, &mut rest).is_ok());
            let [before, after] = &images;
            let differs = |index| counts(index) && before.value(index) != after.value(index);
            let is_changed = || (0..layout.width()).any(differs) || layout.period.has_ended(after);
            if !is_read || is_changed() || rest.0.len() == length {
                return true;
            }
        }
        false
    }

    pub fn undecodable(&self, why: io::Error) -> Report {
        Report::undecodable(&self.event, Some(&self.table), why)
    }
}

impl Report {
    /// The record's value is the event, behind its table map if it has one, as in the log.
    pub fn undecodable(event: &Event, table: Option<&Table>, why: io::Error) -> Self {
        let subject = match table {
            Some(table) => format!("an event with rows of {}", table.name),
            None => format!("an event of type {}", event.kind),
        };
        let code = match why.kind() {
            io::ErrorKind::FileTooLarge => code::RECORD_TOO_LARGE,
            _ => code::MALFORMED_RECORD,
        };
        let error = Error::bad_record(code, format!("cannot decode {subject}: {why}"));
        let map = table.map_or(&[][..], |table| &table.map.bytes);
        Self {
            is_of_rows: table.is_some(),
            ..Self::new(error, event, [map, &event.bytes].concat())
        }
    }

    pub fn new(mut error: Error, event: &Event, value: Vec<u8>) -> Self {
        if event.is_cut() {
            error = error.with_detail("truncated", true);
        }
        Self {
            error,
            value,
            is_of_rows: false,
        }
    }
}

impl From<Report> for Task {
    fn from(report: Report) -> Self {
        Self::Report(report)
    }
}
