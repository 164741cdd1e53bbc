//! The record that a source makes of a change in a database, as `docs/plugins/change-events.md`
//! describes it.
//!
//! ```
//! use penstock_sdk::cdc::{Event, Object, Op, Value};
//!
//! let mut row = Vec::new();
//! Object::new(&mut row).with("id", Value::Int(17)).end();
//! let event = Event {
//!     key: Some(&row),
//!     after: Some(&row),
//!     source: &[("table", Value::Text("orders"))],
//!     ..Event::new(Op::Create, 1_700_000_000_000)
//! };
//! let mut buffer = Vec::new();
//! let record = event.record("changes", b"1", &mut buffer);
//! assert!(record.value().unwrap().starts_with(br#"{"op":"c","before":null,"after":{"id":17}"#));
//! ```

mod table;
mod time;
mod value;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::Record;

pub use self::table::{Keys, headers};
pub use self::time::{Date, Time};
pub use self::value::{Object, Value};

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Create,
    Update,
    Delete,
    /// Every row went at once.
    Truncate,
}

impl Op {
    fn letter(self) -> &'static str {
        match self {
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
        }
    }
}

/// One change. `key`, `before` and `after` are JSON objects, as [`Object`] writes them.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub op: Op,
    /// When the database made the change, in milliseconds since the Unix epoch.
    pub changed_at: i64,
    /// From [`Keys`], if the table has a primary key.
    pub key: Option<&'a [u8]>,
    /// From [`headers`].
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
    /// The members of `source` other than `ts_ms`: `connector`, `db`, and the source's own.
    pub source: &'a [(&'a str, Value<'a>)],
    /// Further members of the event itself.
    pub extra: &'a [(&'a str, Value<'a>)],
}

impl<'a> Event<'a> {
    /// An event with nothing else in it.
    pub fn new(op: Op, changed_at: i64) -> Self {
        Self {
            op,
            changed_at,
            key: None,
            headers: &[],
            before: None,
            after: None,
            source: &[],
            extra: &[],
        }
    }

    /// The event's record, whose value replaces what `buffer` held.
    pub fn record(&self, topic: &'a str, id: &'a [u8], buffer: &'a mut Vec<u8>) -> Record<'a> {
        buffer.clear();
        self.write(now(), buffer);
        Record::new(topic, id, buffer)
            .with_key(self.key)
            .with_headers(self.headers)
            .with_timestamp(Some(self.changed_at))
    }

    /// The record that follows this event's if the setting `tombstones` is on. Only the delete of
    /// a row with a key has one.
    ///
    /// A commit can fall between the two, so it needs an id of its own, and a source that resumes
    /// after the delete's id must still give it.
    pub fn tombstone(&self, topic: &'a str, id: &'a [u8]) -> Option<Record<'a>> {
        (self.op == Op::Delete && self.key.is_some()).then(|| {
            Record::new(topic, id, &[])
                .with_value(None)
                .with_key(self.key)
                .with_headers(self.headers)
                .with_timestamp(Some(self.changed_at))
        })
    }

    fn write(&self, read_at: i64, out: &mut Vec<u8>) {
        let mut event = Object::new(out)
            .with("op", Value::Text(self.op.letter()))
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

fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &[u8] = br#"{"id":1}"#;

    #[test]
    fn an_event_has_the_documented_shape() {
        let event = Event {
            key: Some(KEY),
            before: Some(br#"{"id":1,"n":1}"#),
            after: Some(br#"{"id":1,"n":2}"#),
            source: &[("connector", Value::Text("mysql")), ("gtid", Value::Null)],
            extra: &[("more", Value::Bool(true))],
            ..Event::new(Op::Update, 5)
        };
        let mut out = Vec::new();
        event.write(7, &mut out);
        assert_eq!(
            str::from_utf8(&out).unwrap(),
            concat!(
                r#"{"op":"u","before":{"id":1,"n":1},"after":{"id":1,"n":2},"#,
                r#""source":{"connector":"mysql","gtid":null,"ts_ms":5},"ts_ms":7,"more":true}"#
            )
        );

        let start = now();
        let record = event.record("t", b"1", &mut out);
        assert_eq!((record.key(), record.timestamp()), (Some(KEY), Some(5)));
        let value: serde_json::Value = serde_json::from_slice(record.value().unwrap()).unwrap();
        assert!(value["ts_ms"].as_i64().unwrap() >= start);
    }

    #[test]
    fn only_a_delete_with_a_key_has_a_tombstone() {
        let keyed = |op| Event {
            key: Some(KEY),
            ..Event::new(op, 5)
        };
        let tombstone = keyed(Op::Delete).tombstone("t", b"2").unwrap();
        assert_eq!((tombstone.key(), tombstone.value()), (Some(KEY), None));
        assert!(keyed(Op::Update).tombstone("t", b"2").is_none());
        assert!(Event::new(Op::Delete, 5).tombstone("t", b"2").is_none());
    }
}
