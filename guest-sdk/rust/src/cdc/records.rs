//! From an event to a record in the queue, for the log and for snapshots alike.

use std::time::{SystemTime, UNIX_EPOCH};

use super::event::Event;
use super::tables::TableName;
use crate::schema::SchemaId;
use crate::{Error, Queue, Record, code};

pub const DATABASE: &str = "__db";
pub const TABLE: &str = "__table";

/// Why a change goes to the error handlers, in its record's place.
#[derive(Clone, Debug)]
pub enum Fault<'a> {
    /// The event holds as much of it as is known.
    Incomplete(Error),
    /// These bytes, as the database sent them, become the record's value.
    Undecodable(Error, &'a [u8]),
    /// The connector has already found it to be over the limit.
    TooLarge,
}

/// Appends a record's value, and gives the error that it stands for, if any.
pub fn render(
    event: &Event,
    fault: Option<Fault>,
    read_at: i64,
    limit: usize,
    out: &mut Vec<u8>,
) -> Option<Error> {
    if let Some(Fault::Undecodable(error, bytes)) = fault {
        out.extend_from_slice(bytes);
        return Some(error);
    }
    let start = out.len();
    event.write(read_at, out);
    match (fault, out.len() - start <= limit) {
        (None, true) => None,
        (Some(Fault::Incomplete(error)), true) => Some(error),
        _ => {
            let outline = Event {
                before: None,
                after: None,
                extra: event.extra.get(..1).unwrap_or_default(),
                ..*event
            };
            out.truncate(start);
            outline.write(read_at, out);
            Some(too_large(event, limit))
        }
    }
}

/// Adds a record with its headers. They are all that a tombstone has, if its key is bare.
pub fn add(
    record: Record,
    table: &TableName,
    schema: Option<&SchemaId>,
    error: Option<Error>,
    queue: &mut Queue,
) {
    let headers = [
        (DATABASE, Some(table.database.as_bytes())),
        (TABLE, Some(table.table.as_bytes())),
        schema.map(SchemaId::header).unwrap_or_default(),
    ];
    let record = record.with_headers(&headers[..2 + usize::from(schema.is_some())]);
    match error {
        None => queue.consume(record),
        Some(error) => queue.notify_error(error, Some(record)),
    }
}

/// In milliseconds since the Unix epoch.
pub fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

fn too_large(event: &Event, limit: usize) -> Error {
    let message = format!(
        "a change to {} is over max_record_bytes = {limit}; raise that, and `limits.memory` to \
         eight times as much",
        event.table
    );
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("limit", limit)
        .with_detail("truncated", true)
}
