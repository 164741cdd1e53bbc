//! What a connector reads in one go, and how it is asked for that.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cdc::event::{Event, JsonNulls, Op};
use crate::cdc::records::{self, Fault};
use crate::cdc::tables::TableName;
use crate::cdc::value::{Object, Value};
use crate::schema::SchemaId;
use crate::{Error, Result};

/// Large enough to hide a query's round trip, and small enough to be read within a turn.
const CHUNK_BYTES: usize = if cfg!(test) { 1 << 10 } else { 2 << 20 };

/// Nothing is known of the rows of a table's first chunk, so it has few, and the next ones grow.
pub const FIRST_LIMIT: usize = if cfg!(test) { 3 } else { 128 };
const MOST_GROWTH: usize = 8;

/// Reads the rows of a database's tables.
pub trait Reader {
    /// Calls [`Chunk::describe`], and then [`Chunk::push`] for the rows of [`Chunk::table`] in the
    /// order of its key, from [`Chunk::from`] on, up to [`Chunk::limit`]. It may block meanwhile.
    ///
    /// **The read must see every transaction that the log has given so far**, also to an earlier
    /// instance. A server may log one before it shows it. If in doubt, answer [`Read::Later`].
    fn read(&mut self, chunk: &mut Chunk) -> Result<Read>;

    /// Whether every change up to a mark from [`Read`] has gone through the emitter. It must become
    /// true on an idle database too.
    fn has_passed(&mut self, mark: u64) -> Result<bool>;

    /// A scan has ended or was given up, so its view can be closed.
    fn end_scan(&mut self) {}
}

/// What came of a [`Reader::read`]. A `mark` is the connector's own number for a place in the log
/// that no transaction which the read saw comes after. Marks are never saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Rows of a table with a key.
    Chunk {
        /// See above.
        mark: u64,
        /// The table has no more.
        is_last: bool,
    },
    /// Rows of a table with no key. The view stays open for the next read.
    Scan {
        /// That of the view.
        mark: u64,
        /// The table has no more.
        is_last: bool,
    },
    /// It cannot be read just now. Any rows are dropped.
    Later(Duration),
    /// The cursor does not fit the table's key any more. The snapshot starts again, behind a `t`.
    Restart,
    /// The table is not there. It gets a new snapshot if it is listed again.
    Gone,
}

/// One row. `key` and `after` are JSON objects, as in an [`Event`].
#[derive(Clone, Debug, Default)]
pub struct Row<'a> {
    /// The connector's own bytes for the row's key, which come back in [`Chunk::from`]. They are
    /// saved, and need not sort. Empty in a scan.
    pub cursor: &'a [u8],
    /// `None` in a scan.
    pub key: Option<&'a [u8]>,
    /// `None` if a fault left nothing of it.
    pub after: Option<&'a [u8]>,
    /// See [`JsonNulls`].
    pub json_nulls: &'a [&'a str],
    /// Further members of the event.
    pub extra: &'a [(&'a str, Value<'a>)],
    /// Why it goes to the error handlers.
    pub fault: Option<Fault<'a>>,
}

/// Rows on their way from the database to the queue.
#[derive(Default)]
pub struct Chunk {
    pub(super) table: TableName,
    pub(super) from: Option<Vec<u8>>,
    /// The row at `from` has been read before.
    pub(super) skips_first: bool,
    pub(super) continues_scan: bool,
    pub(super) limit: usize,
    pub(super) max_record_bytes: usize,
    pub(super) read_at: i64,
    pub(super) mark: u64,
    pub(super) schema: Option<SchemaId>,
    source: Vec<u8>,
    bytes: Vec<u8>,
    rows: Vec<Held>,
    /// The rows before this one have been taken.
    next: usize,
    /// The rows' indexes, in the order of their keys' bytes, once a change has needed that.
    by_key: Vec<usize>,
}

/// The ranges are of the chunk's bytes.
struct Held {
    cursor: Range<usize>,
    key: Range<usize>,
    value: Range<usize>,
    /// Stands in for `value`.
    patched: Option<Box<[u8]>>,
    error: Option<Box<Error>>,
    hash: u64,
    is_due: bool,
}

/// A row that is ready for the queue.
pub struct Taken<'a> {
    pub cursor: &'a [u8],
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub error: Option<&'a Error>,
    pub hash: u64,
}

impl Chunk {
    /// The table to read.
    pub fn table(&self) -> &TableName {
        &self.table
    }

    /// The cursor to start at, **inclusively**, or `None` for the table's start. Its row may be gone.
    pub fn from(&self) -> Option<&[u8]> {
        self.from.as_deref()
    }

    /// Whether to go on in the view that the last read left open.
    pub fn continues_scan(&self) -> bool {
        self.continues_scan
    }

    /// How many rows to ask for, going by the size of those so far.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The rows are far larger than expected, and the read should end short of its limit.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= 2 * CHUNK_BYTES
    }

    /// Gives the members of each event's `source` other than `snapshot` and `ts_ms`, and its schema.
    pub fn describe(&mut self, source: &[(&str, Value)], schema: Option<&SchemaId>) {
        self.source.clear();
        Object::new(&mut self.source).with_all(source).end();
        self.schema = schema.cloned();
    }

    /// Adds the next row.
    pub fn push(&mut self, row: Row) {
        if std::mem::take(&mut self.skips_first) && self.from() == Some(row.cursor) {
            return;
        }
        if self.bytes.is_empty() && self.limit > FIRST_LIMIT {
            self.bytes.reserve(CHUNK_BYTES + CHUNK_BYTES / 4);
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        let mut append = |part: &[u8]| {
            bytes.extend_from_slice(part);
            bytes.len() - part.len()..bytes.len()
        };
        let (cursor, key) = (append(row.cursor), append(row.key.unwrap_or_default()));
        let event = Event {
            extra: row.extra,
            ..self.row_event(row.after, row.json_nulls)
        };
        let limit = self.max_record_bytes;
        let error = records::render(&event, row.fault, self.read_at, limit, &mut bytes);
        self.rows.push(Held {
            value: key.end..bytes.len(),
            cursor,
            key,
            patched: None,
            error: error.map(Box::new),
            hash: hash(&self.table, row.after.unwrap_or(row.cursor)),
            is_due: true,
        });
        self.bytes = bytes;
    }

    /// The event that goes ahead of a table's rows, to void those that came before.
    pub(super) fn truncation(&self) -> Vec<u8> {
        let mut value = Vec::new();
        self.event(Op::Truncate).write(self.read_at, &mut value);
        value
    }

    pub(super) fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn last_cursor(&self) -> Option<&[u8]> {
        Some(&self.bytes[self.rows.last()?.cursor.clone()])
    }

    /// The limit for the next chunk. It leaves room for the row that is read twice.
    pub(super) fn next_limit(&self) -> usize {
        let row_bytes = self.bytes.len() / self.rows.len().max(1);
        (CHUNK_BYTES / row_bytes.max(1)).clamp(2, self.limit * MOST_GROWTH)
    }

    /// The first row that is still due.
    pub(super) fn next_index(&mut self) -> Option<usize> {
        while !self.rows.get(self.next)?.is_due {
            self.next += 1;
        }
        Some(self.next)
    }

    /// The row with this key, if it is still due.
    pub(super) fn find(&mut self, key: &[u8]) -> Option<usize> {
        let key_of = |index: &usize| &self.bytes[self.rows[*index].key.clone()];
        if self.by_key.is_empty() {
            self.by_key.extend(0..self.rows.len());
            self.by_key.sort_by_key(key_of);
        }
        let place = self.by_key.binary_search_by_key(&key, key_of).ok()?;
        Some(self.by_key[place]).filter(|index| self.rows[*index].is_due)
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.rows[index].is_due = false;
    }

    pub(super) fn remove_all(&mut self) {
        self.rows.iter_mut().for_each(|row| row.is_due = false);
    }

    pub(super) fn row(&self, index: usize) -> Taken<'_> {
        let row = &self.rows[index];
        Taken {
            cursor: &self.bytes[row.cursor.clone()],
            key: Some(&self.bytes[row.key.clone()]).filter(|key| !key.is_empty()),
            value: (row.patched.as_deref()).unwrap_or(&self.bytes[row.value.clone()]),
            error: row.error.as_deref(),
            hash: row.hash,
        }
    }

    /// Brings a row up to an update that lacks some columns, and says whether it could.
    ///
    /// The row may be newer than the update. Then the log has yet to give the changes in between,
    /// and by the chunk's mark each column has its last value.
    pub(super) fn patch(&mut self, index: usize, update: &Event) -> bool {
        let Some(after) = self.row(index).merged_with(update) else {
            return false;
        };
        let mut value = Vec::new();
        let event = self.row_event(Some(&after), update.json_nulls.after);
        let error = records::render(
            &event,
            None,
            self.read_at,
            self.max_record_bytes,
            &mut value,
        );
        let row = &mut self.rows[index];
        (row.patched, row.error) = (Some(value.into()), error.map(Box::new));
        row.hash = hash(&self.table, &after);
        true
    }

    fn event(&self, op: Op) -> Event<'_> {
        Event {
            shared_source: &self.source,
            source: &[("snapshot", Value::Text("true"))],
            ..Event::new(op, &self.table, self.read_at)
        }
    }

    fn row_event<'a>(&'a self, after: Option<&'a [u8]>, nulls: &'a [&'a str]) -> Event<'a> {
        Event {
            after,
            json_nulls: JsonNulls {
                before: &[],
                after: nulls,
            },
            ..self.event(Op::Read)
        }
    }
}

impl Taken<'_> {
    /// The update's row, with the columns that it lacks from this one.
    fn merged_with(&self, update: &Event) -> Option<Vec<u8>> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            after: BTreeMap<String, &'a RawValue>,
        }
        let known = update.after.filter(|_| self.error.is_none())?;
        let old: Envelope = serde_json::from_slice(self.value).ok()?;
        let mut merged = Vec::new();
        let mut row = Object::new(&mut merged).with_members_of(known);
        for name in update.unchanged {
            row = row.with(name, Value::Json(old.after.get(*name)?.get().as_bytes()));
        }
        row.end();
        Some(merged)
    }
}

pub fn hash(table: &TableName, content: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(table.table.as_bytes());
    hasher.write(content);
    hasher.finish()
}
