//! An error that takes the place of an event's records.

use std::io;

use penstock_sdk::{Error, code};

use crate::event::Event;
use crate::filter::quoted;
use crate::row::Table;

/// An error, and the value of the record that it stands for.
pub struct Report {
    pub error: Error,
    pub value: Vec<u8>,
    /// Whether a rollback makes it void.
    pub is_of_rows: bool,
}

impl Report {
    /// The record's value is the event, behind its table map if it has one, as in the log.
    pub fn undecodable(event: &Event, table: Option<&Table>, why: io::Error) -> Self {
        let subject = match table {
            Some(table) => format!("an event with rows of {}", quoted(&table.name)),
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
