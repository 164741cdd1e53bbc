//! Reads a collection's documents in chunks, in the order of `_id`, for the SDK's snapshots.

use std::time::Duration;

use bson::spec::ElementType;
use bson::{RawBson, RawDocument, RawDocumentBuf, Timestamp, cstr, rawdoc};
use penstock_sdk::cdc::snapshot::{Chunk, Read, Reader, Row};
use penstock_sdk::cdc::{self, TableName, Value};
use penstock_sdk::{Error, Result, code};

use crate::deployment::Deployment;
use crate::errors::{self, garbled};
use crate::json::{Fault, Writer};
use crate::key::{self, ID};
use crate::side_connection::SideConnection;
use crate::wire::Connection;

/// Marks are cluster times.
pub fn mark(Timestamp { time, increment }: Timestamp) -> u64 {
    u64::from(time) << 32 | u64::from(increment)
}

pub struct Documents<'a> {
    pub side: &'a mut SideConnection,
    pub at: &'a Deployment,
    pub writer: Writer,
    /// A read has to see all up to here, which a new primary may not show at once.
    pub position: Option<Timestamp>,
    /// The stream has given every change up to this mark.
    pub passed: u64,
}

impl Reader for Documents<'_> {
    fn read(&mut self, chunk: &mut Chunk) -> Result<Read> {
        // What a majority has is never rolled back, and is all that the stream gives.
        let mut concern = rawdoc! { "level": "majority" };
        if let Some(time) = self.position {
            concern.append(cstr!("afterClusterTime"), time);
        }
        let (name, writer) = (chunk.table().clone(), self.writer);
        let source = [
            ("connector", Value::Text("mongodb")),
            ("db", Value::Text(&name.database)),
            ("collection", Value::Text(&name.table)),
        ];
        chunk.describe(&source, None);
        let read = self.side.with(self.at, |connection| {
            let query = Query {
                key_paths: key::paths(&name, connection)?,
                name,
                concern,
                writer,
                chunk,
                mark: 0,
                has_max_key: false,
                json: Vec::new(),
            };
            query.run(connection)
        });
        match read {
            // It was dropped or renamed under the read, and the stream will say so.
            Err(error) if errors::is(&error, errors::QUERY_PLAN_KILLED) => {
                Ok(Read::Later(Duration::ZERO))
            }
            read => read,
        }
    }

    fn has_passed(&mut self, mark: u64) -> Result<bool> {
        Ok(self.passed >= mark)
    }
}

/// The reading of one chunk. A row's cursor is its document's key, as BSON.
struct Query<'a> {
    name: TableName,
    key_paths: Vec<String>,
    concern: RawDocumentBuf,
    writer: Writer,
    chunk: &'a mut Chunk,
    mark: u64,
    has_max_key: bool,
    json: Vec<u8>,
}

impl Query<'_> {
    /// A filter with `$gte` would match only values of the cursor's own type. `min` is a place in
    /// the index, under the collection's collation. But a range that has one stops short of
    /// `MaxKey`, and cannot begin there, so that document is asked for apart.
    fn run(mut self, connection: &mut Connection) -> Result<Read> {
        let is_last = match self.chunk.from() {
            None => self.find(rawdoc! {}, connection)?,
            Some(cursor) => {
                let cursor = RawDocument::from_bytes(cursor).map_err(garbled)?;
                let min = key::of(cursor, &[ID]).map_err(garbled)?;
                let has_ended =
                    is_max_key(&min) || self.find(rawdoc! { "min": min }, connection)?;
                let rest = rawdoc! { "filter": { "_id": RawBson::MaxKey } };
                has_ended && (self.has_max_key || self.find(rest, connection)?)
            }
        };
        let mark = self.mark;
        Ok(Read::Chunk { mark, is_last })
    }

    /// Says whether the chunk has all that `range` leaves.
    fn find(&mut self, range: RawDocumentBuf, connection: &mut Connection) -> Result<bool> {
        let (name, limit) = (self.name.clone(), self.chunk.limit());
        let mut find = rawdoc! {
            "find": name.table.as_str(),
            "hint": { "_id": 1 },
            "sort": { "_id": 1 },
            "limit": limit as i64,
            "batchSize": limit as i64,
            "readConcern": self.concern.clone(),
        };
        for member in &range {
            let (option, value) = member.map_err(garbled)?;
            find.append(option, value);
        }
        let (mut batch, mut count) = (connection.query(&name.database, find)?, 0);
        loop {
            self.mark = self.mark.max(mark(batch.operation_time()?));
            while !self.chunk.is_full()
                && let Some(document) = batch.next_document()
            {
                self.push(document)?;
                count += 1;
            }
            let (id, is_read) = (batch.cursor_id, batch.is_read());
            if id == 0 {
                return Ok(is_read && count < limit);
            }
            batch.discard();
            if self.chunk.is_full() {
                let kill = rawdoc! { "killCursors": name.table.as_str(), "cursors": [id] };
                return connection.run(&name.database, kill).map(|_| false);
            }
            let more = rawdoc! { "getMore": id, "collection": name.table.as_str() };
            batch = connection.query(&name.database, more)?;
        }
    }

    fn push(&mut self, document: &RawDocument) -> Result<()> {
        let cursor = key::of(document, &self.key_paths).map_err(garbled)?;
        self.has_max_key = is_max_key(&cursor);
        self.json.clear();
        // A document that is too large still needs its key.
        let has_key = self
            .writer
            .unlimited()
            .write(&cursor, &mut self.json)
            .is_ok();
        let key_length = self.json.len();
        let written = self.writer.write(document, &mut self.json);
        let (key, after) = self.json.split_at(key_length);
        let extra = [("documentKey", Value::Json(key))];
        self.chunk.push(Row {
            cursor: cursor.as_bytes(),
            key: has_key.then_some(key),
            after: written.is_ok().then_some(after),
            extra: &extra[..usize::from(has_key)],
            fault: written.err().map(|fault| match fault {
                Fault::TooLarge => cdc::Fault::TooLarge,
                Fault::Malformed(why) => {
                    let message = format!(
                        "a document of {} cannot be decoded: {why}; the record's value is its BSON",
                        self.name
                    );
                    let error = Error::bad_record(code::MALFORMED_RECORD, message);
                    cdc::Fault::Undecodable(error, document.as_bytes())
                }
            }),
            ..Row::default()
        });
        Ok(())
    }
}

fn is_max_key(key: &RawDocument) -> bool {
    let mut members = key.iter_elements().flatten();
    members.any(|it| it.key().as_str() == ID && it.element_type() == ElementType::MaxKey)
}
