//! What an event leaves to be added to the queue.

use penstock_sdk::cdc::TableName;
use penstock_sdk::{Error, code};

use super::report::Report;
use super::rows::Rows;
use crate::event::Event;
use crate::schema::{Alteration, Schema};

/// About what one takes besides its bytes.
const OVERHEAD_BYTES: usize = 512;

/// For an error that stands in for changes which the log lacks.
pub const ADVICE: &str = "copy the table again with `penstock source FILE snapshot TABLE`, or do the \
    same at the destination and run `penstock skip`";

pub struct Pending {
    /// The event's number in its transaction.
    pub number: u32,
    /// Its row in that event, or the next of its rows.
    pub row: u32,
    pub timestamp: u32,
    pub server_id: u32,
    pub action: Action,
}

pub enum Action {
    Rows(Rows),
    Truncate(TableName),
    Report(Report),
    /// What is now known of the table with this name.
    Describe(String, Schema),
    Alter(Alter),
    /// A statement has made, altered or dropped a table that is read.
    Redefine(TableName, Origin),
    /// These tables have gained or lost rows with no events.
    Rewrite(Vec<TableName>, Report),
}

/// Whether the log has all of a table's rows from here on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Empty,
    EmptyIfNew,
    Unknown,
}

/// An `ALTER TABLE` that keeps the table's rows.
pub struct Alter {
    pub name: TableName,
    /// What its schema is saved under.
    pub table: String,
    pub alterations: Vec<Alteration>,
    pub is_strict: bool,
    pub statement: Vec<u8>,
    pub is_cut: bool,
}

impl Alter {
    /// The table's new schema, or an error if its values may have changed.
    pub fn apply(&self, old: &Schema) -> Result<Schema, Error> {
        let error = |why: &str| {
            let message = format!(
                "an ALTER TABLE may have changed values of {} without logging them, as it {why}; {ADVICE}",
                self.table
            );
            Error::bad_record(code::UNSUPPORTED, message)
        };
        if self.is_cut {
            return Err(error("is over `max_event_bytes`").with_detail("truncated", true));
        }
        (old.altered(&self.alterations, self.is_strict)).map_err(|why| error(&why))
    }
}

impl Pending {
    pub fn new(event: &Event, number: u32, row: u32, action: Action) -> Self {
        Self {
            number,
            row,
            timestamp: event.timestamp,
            server_id: event.server_id,
            action,
        }
    }

    pub fn size(&self) -> usize {
        let bytes = match &self.action {
            Action::Rows(rows) => rows.size(),
            Action::Report(report) | Action::Rewrite(_, report) => report.value.len(),
            Action::Truncate(_)
            | Action::Describe(..)
            | Action::Alter(_)
            | Action::Redefine(..) => 0,
        };
        OVERHEAD_BYTES + bytes
    }

    /// A rollback undoes these. What a statement did, or a damaged event, may have outlived it.
    pub fn is_of_rows(&self) -> bool {
        match &self.action {
            Action::Report(report) => report.is_of_rows,
            action => matches!(action, Action::Rows(_)),
        }
    }
}

impl From<Report> for Action {
    fn from(report: Report) -> Self {
        Self::Report(report)
    }
}
