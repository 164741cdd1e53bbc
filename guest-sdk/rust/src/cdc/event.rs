//! The envelope of a change.

use super::tables::TableName;
use super::value::{Object, Value, json};
use crate::schema::SchemaId;

/// More than an event usually has around its two rows.
const ENVELOPE_BYTES: usize = 2048;

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A row was inserted.
    Create,
    /// A row was updated.
    Update,
    /// A row was deleted.
    Delete,
    /// Every row went at once.
    Truncate,
    /// A snapshot found a row.
    Read,
}

/// The JSON columns of each row whose `null` is JSON's own, and not SQL's NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonNulls<'a> {
    /// In `before`.
    pub before: &'a [&'a str],
    /// In `after`.
    pub after: &'a [&'a str],
}

/// One change. `key`, `before` and `after` are JSON objects, as [`Object`] writes them.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// What happened.
    pub op: Op,
    /// Where it happened.
    pub table: &'a TableName,
    /// When the database made the change, in milliseconds since the Unix epoch.
    pub changed_at: i64,
    /// The columns of the primary key, if the table has one.
    pub key: Option<&'a [u8]>,
    /// The row before an update or a delete.
    pub before: Option<&'a [u8]>,
    /// The row after an insert or an update.
    pub after: Option<&'a [u8]>,
    /// The members of `source` other than `ts_ms`: `connector`, `db`, and the connector's own.
    pub source: &'a [(&'a str, Value<'a>)],
    /// More of those, which go first, as a JSON object that was written once for many events.
    pub shared_source: &'a [u8],
    /// Names the types of the rows' columns. The schema has `changes` set.
    pub schema: Option<&'a SchemaId>,
    /// The columns that `after` lacks, because an update left them as they were.
    pub unchanged: &'a [&'a str],
    /// Tells two kinds of `null` apart.
    pub json_nulls: JsonNulls<'a>,
    /// The view of an open [scan](super::snapshot) sees this change's transaction.
    pub is_scanned: bool,
    /// Further members of the event itself. One that is too large keeps only the first.
    pub extra: &'a [(&'a str, Value<'a>)],
}

impl<'a> Event<'a> {
    /// An event with nothing else in it.
    pub fn new(op: Op, table: &'a TableName, changed_at: i64) -> Self {
        Self {
            op,
            table,
            changed_at,
            key: None,
            before: None,
            after: None,
            source: &[],
            shared_source: &[],
            schema: None,
            unchanged: &[],
            json_nulls: JsonNulls::default(),
            is_scanned: false,
            extra: &[],
        }
    }

    /// Appends it.
    pub(super) fn write(&self, read_at: i64, out: &mut Vec<u8>) {
        let rows = [self.before, self.after].into_iter().flatten();
        // Growing by doubling would take up to three times the memory of a large row.
        out.reserve(rows.map(<[u8]>::len).sum::<usize>() + ENVELOPE_BYTES);
        let op = match self.op {
            Op::Create => "c",
            Op::Update => "u",
            Op::Delete => "d",
            Op::Truncate => "t",
            Op::Read => "r",
        };
        let mut event = Object::new(out)
            .with("op", Value::Text(op))
            .with("before", self.before.map_or(Value::Null, Value::Json))
            .with("after", self.after.map_or(Value::Null, Value::Json));
        Object::new(event.member("source"))
            .with_members_of(self.shared_source)
            .with_all(self.source)
            .with("ts_ms", Value::Int(self.changed_at))
            .end();
        let mut event = event.with("ts_ms", Value::Int(read_at));
        if !self.unchanged.is_empty() {
            json(self.unchanged, event.member("unchanged"));
        }
        let JsonNulls { before, after } = self.json_nulls;
        if !before.is_empty() || !after.is_empty() {
            let mut nulls = Object::new(event.member("json_nulls"));
            json(before, nulls.member("before"));
            json(after, nulls.member("after"));
            nulls.end();
        }
        event.with_all(self.extra).end();
    }
}
