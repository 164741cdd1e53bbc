//! Reads a change event, as Penstock's sources and Debezium write it.

use std::fmt::Write;

use penstock_sdk::codecs::connect::UNAVAILABLE;
use penstock_sdk::{Record, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::object::{self, Object};
use crate::row::invalid;
use crate::value::Text;

const ENVELOPE: &str = "a change event, which is an object with an `op` of r, c, u, d or t, and \
                        rows that are objects in `before` and `after`";

/// Debezium's placeholder for a `bytea`, where no schema has shown it for what it is.
const UNAVAILABLE_BYTES: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum Op {
    #[serde(rename = "r", alias = "c")]
    Create,
    #[serde(rename = "u")]
    Update,
    #[default]
    #[serde(rename = "d")]
    Delete,
    #[serde(rename = "t")]
    Truncate,
    /// Debezium's for `pg_logical_emit_message`, which changes no table.
    #[serde(rename = "m")]
    Message,
}

#[derive(Default, Deserialize)]
pub struct Event<'a> {
    pub op: Op,
    #[serde(borrow)]
    pub before: Option<Object<'a>>,
    #[serde(borrow)]
    pub after: Option<Object<'a>>,
    #[serde(borrow, default)]
    pub source: Source<'a>,
    pub ts_ms: Option<i64>,
    #[serde(borrow, default, deserialize_with = "or_default")]
    pub unchanged: Vec<Text<'a>>,
    #[serde(borrow, default, deserialize_with = "or_default")]
    pub json_nulls: JsonNulls<'a>,
    #[serde(borrow, rename = "documentKey")]
    pub document_key: Option<Object<'a>>,
    #[serde(default, rename = "afterIsLater", deserialize_with = "or_default")]
    pub after_is_later: bool,
    #[serde(skip)]
    pub is_from_debezium: bool,
    #[serde(skip)]
    pub has_placeholders: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source<'a> {
    #[serde(borrow)]
    connector: Text<'a>,
    #[serde(borrow)]
    db: Option<Text<'a>>,
    #[serde(borrow)]
    schema: Option<Text<'a>>,
    #[serde(borrow, alias = "collection")]
    table: Option<Text<'a>>,
    pub ts_ms: Option<i64>,
    #[serde(borrow)]
    lsn: Option<&'a RawValue>,
    version: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JsonNulls<'a> {
    #[serde(borrow)]
    pub before: Vec<Text<'a>>,
    #[serde(borrow)]
    pub after: Vec<Text<'a>>,
}

impl<'a> Event<'a> {
    pub fn parse(value: &'a [u8], was_wrapped: bool) -> Result<Self> {
        let mut event: Self = object::parse(value, ENVELOPE)?;
        event.is_from_debezium = was_wrapped || event.source.version.is_some();
        if let Some(row) = event.after.as_mut().filter(|_| !event.unchanged.is_empty()) {
            // A format with a schema has had to write something for them.
            row.take(|name, _| event.unchanged.contains(name));
        } else if event.is_from_debezium {
            let [_, after] = [&mut event.before, &mut event.after].map(|row| {
                row.as_mut()
                    .map(|it| it.take(|_, json| is_placeholder(json)))
            });
            event.unchanged = after.unwrap_or_default();
            event.has_placeholders = !event.unchanged.is_empty();
        }
        Ok(event)
    }
}

impl Source<'_> {
    pub fn is_mongodb(&self) -> bool {
        self.connector.0 == "mongodb"
    }

    pub fn is_mysql(&self) -> bool {
        ["mysql", "mariadb"].contains(&&*self.connector.0)
    }

    pub fn is_postgresql(&self) -> bool {
        self.connector.0 == "postgresql"
    }

    /// The same for the two events of one change.
    pub fn position(&self) -> (Option<i64>, &str) {
        (self.ts_ms, self.lsn.map_or("", RawValue::get))
    }

    /// Appends the name of the table at the source.
    pub fn write_origin(&self, out: &mut String) {
        if let Some(Text(space)) = self.schema.as_ref().or(self.db.as_ref()) {
            out.push_str(space);
            out.push('.');
        }
        out.push_str(self.table.as_ref().map_or("", |it| &it.0));
    }

    /// Appends the name of its copy, as SQL. A database of MySQL or MongoDB is not a schema.
    pub fn write_route(&self, out: &mut String) -> Result<()> {
        let Some(table) = &self.table else {
            let message = "the event has no `source.table`; set `table`".to_owned();
            return Err(invalid("22004", message));
        };
        for Text(part) in self.schema.iter().chain([table]) {
            let _ = match part.contains('"') {
                true => write!(out, "\"{}\".", part.replace('"', "\"\"")),
                false => write!(out, "\"{part}\"."),
            };
        }
        out.pop();
        Ok(())
    }
}

/// The name at the source of a tombstone's table. Debezium's topics end in that.
pub fn origin_of_tombstone(record: Record<'_>) -> String {
    let header = |name| record.headers().iter().find(|it| it.0 == name)?.1;
    match (header("__db"), header("__table")) {
        (Some(space), Some(table)) => String::from_utf8_lossy(&[space, table].join(&b'.')).into(),
        _ => {
            let topic = match record.topic().rsplit_once('-') {
                Some((topic, partition)) if partition.parse::<u32>().is_ok() => topic,
                _ => record.topic(),
            };
            let start = topic.rmatch_indices('.').nth(1).map_or(0, |it| it.0 + 1);
            topic[start..].to_owned()
        }
    }
}

/// Whether a value that was taken for a row is a change event.
pub fn is_event(value: &[u8]) -> bool {
    let Ok(object) = Object::parse(value) else {
        return false;
    };
    let has = |name| object.get(name).is_some();
    match object.get("payload") {
        Some(payload) if has("schema") => is_event(payload.as_bytes()),
        _ => has("source") && (has("before") || has("after")) && Event::parse(value, false).is_ok(),
    }
}

/// A format with a schema writes null for a member that is not there.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn is_placeholder(json: &str) -> bool {
    let only_element = json.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let text = only_element.unwrap_or(json).trim_matches('"');
    text == UNAVAILABLE || text == UNAVAILABLE_BYTES
}
