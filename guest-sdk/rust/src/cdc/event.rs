//! The envelope of a change.

use super::tables::TableName;
use super::value::{Object, Value};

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
            extra: &[],
        }
    }

    /// Replaces what `out` held.
    pub(super) fn write(&self, read_at: i64, out: &mut Vec<u8>) {
        let rows = [self.before, self.after].into_iter().flatten();
        out.clear();
        // Growing by doubling would take up to three times the memory of a large row.
        out.reserve(rows.map(<[u8]>::len).sum::<usize>() + ENVELOPE_BYTES);
        let op = match self.op {
            Op::Create => "c",
            Op::Update => "u",
            Op::Delete => "d",
            Op::Truncate => "t",
        };
        let mut event = Object::new(out)
            .with("op", Value::Text(op))
            .with("before", self.before.map_or(Value::Null, Value::Json))
            .with("after", self.after.map_or(Value::Null, Value::Json));
        Object::new(event.member("source"))
            .with_all(self.source)
            .with("ts_ms", Value::Int(self.changed_at))
            .end();
        event
            .with("ts_ms", Value::Int(read_at))
            .with_all(self.extra)
            .end();
    }
}
