//! What an event leaves to be added to the queue.

use std::io;
use std::rc::Rc;

use change_event::Op;
use penstock_sdk::{Error, code};

use super::event::{Event, inflate};
use crate::cursor::{Cursor, invalid};
use crate::filter::TableName;
use crate::row::Table;

pub struct Work {
    /// The event's number in its transaction.
    pub number: u32,
    pub timestamp: u32,
    pub server_id: u32,
    pub task: Task,
}

pub enum Task {
    Rows(Rows),
    Truncate(TableName),
    Report(Report),
}

/// An error, and the value of the record that it stands for.
pub struct Report {
    pub error: Error,
    pub value: Vec<u8>,
}

/// An event with rows, of which those before `offset` are done.
pub struct Rows {
    pub op: Op,
    pub table: Rc<Table>,
    /// Which columns each image has: one bitmap, or two for an update.
    pub present: Vec<Vec<u8>>,
    pub offset: usize,
    pub row: u32,
    event: Rc<Event>,
    inflated: Option<Vec<u8>>,
}

/// How a type of event holds rows.
#[derive(Clone, Copy)]
pub struct RowsKind {
    op: Op,
    has_extra_header: bool,
    is_compressed: bool,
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
            row: 0,
            event,
            inflated,
        })
    }

    pub fn rest(&self) -> &[u8] {
        &self.inflated.as_deref().unwrap_or(self.event.body())[self.offset..]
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
        Self::new(error, event, [map, &event.bytes].concat())
    }

    pub fn new(mut error: Error, event: &Event, value: Vec<u8>) -> Self {
        if event.is_cut() {
            error = error.with_detail("truncated", true);
        }
        Self { error, value }
    }
}

impl From<Report> for Task {
    fn from(report: Report) -> Self {
        Self::Report(report)
    }
}
