//! The parts of a record that a template can name.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// As seconds this is in the year 5138, and as milliseconds in 1973.
const FIRST_IN_MILLISECONDS: f64 = 1e11;

/// A record, as a template sees it.
pub trait Fields {
    /// The topic that it was read from.
    fn topic(&self) -> &str;
    /// Its key.
    fn key(&self) -> Option<&[u8]>;
    /// Its value.
    fn value(&self) -> Option<&[u8]>;
    /// The last header of this name.
    fn header(&self, name: &str) -> Option<&[u8]>;
    /// In milliseconds since the Unix epoch.
    fn timestamp(&self) -> Option<i64>;
}

#[derive(Clone, Debug)]
pub enum Field {
    Topic,
    Key,
    Timestamp,
    Header(String),
    Value(Vec<Step>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    Element(usize),
}

/// Errors go on from "it".
impl Field {
    pub fn text<'a>(&self, record: &'a impl Fields) -> Result<Cow<'a, str>, &'static str> {
        let text = |bytes| str::from_utf8(bytes).map(Cow::from).or(Err("is not UTF-8"));
        let text = match self {
            Self::Topic => record.topic().into(),
            Self::Key => text(record.key().ok_or("is missing")?)?,
            Self::Header(name) => text(record.header(name).ok_or("is missing")?)?,
            Self::Timestamp => record.timestamp().ok_or("is missing")?.to_string().into(),
            Self::Value(steps) => {
                let tombstone =
                    "is missing, as the record is a tombstone; route by `$key` or a header";
                scalar(record.value().ok_or(tombstone)?, steps)?
            }
        };
        if text.is_empty() {
            Err("is empty")
        } else {
            Ok(text)
        }
    }

    /// In UTC. A time that has no offset is taken as it stands.
    pub fn time(&self, record: &impl Fields) -> Result<DateTime, &'static str> {
        let text = self.text(record)?;
        let instant = match text.parse::<f64>().ok().filter(|it| it.is_finite()) {
            Some(number) if matches!(self, Self::Timestamp) => {
                Timestamp::from_millisecond(number as i64)
            }
            // Such as 20240701, which would be a day in 1970.
            Some(number) if number.abs() < FIRST_IN_MILLISECONDS / 1000.0 => {
                return Err(
                    "is too small for a time in seconds; make ISO 8601 text of it with `jq`",
                );
            }
            Some(number) if number.abs() < FIRST_IN_MILLISECONDS => {
                Timestamp::from_second(number as i64)
            }
            Some(number) => Timestamp::from_millisecond(number as i64),
            None => text.parse(),
        };
        let time = instant
            .map(|it| TimeZone::UTC.to_datetime(it))
            .or_else(|_| text.parse());
        time.or(Err(
            "is no time in ISO 8601, or in seconds or milliseconds since 1970",
        ))
    }
}

fn scalar<'a>(value: &'a [u8], steps: &[Step]) -> Result<Cow<'a, str>, &'static str> {
    let not_json = "cannot be read, as the record's value is not JSON";
    let mut json = str::from_utf8(value).or(Err(not_json))?;
    json = json.trim_start_matches('\u{feff}').trim_ascii();
    for step in steps {
        let mut parser = serde_json::Deserializer::from_str(json);
        let found = match (step, json.as_bytes().first()) {
            (Step::Member(name), Some(b'{')) => parser.deserialize_map(Member(name)),
            (Step::Element(index), Some(b'[')) => serde::Deserialize::deserialize(&mut parser)
                .map(|all: Vec<_>| all.get(*index).copied()),
            _ => parser.deserialize_ignored_any(IgnoredAny).map(|_| None),
        };
        json = found.or(Err(not_json))?.ok_or("is missing")?.get();
    }
    match json.as_bytes() {
        b"null" => Err("is null"),
        [b'{' | b'[', ..] => Err("is an object or an array"),
        [b'"', ..] if !json.contains('\\') => Ok(json[1..json.len() - 1].into()),
        [b'"', ..] => serde_json::from_str::<String>(json)
            .map(Cow::from)
            .or(Err("has half a surrogate pair")),
        _ => Ok(json.into()),
    }
}

/// Finds the last member of a name, and builds nothing.
struct Member<'n>(&'n str);

impl<'a> Visitor<'a> for Member<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(is_it) = members.next_key_seed(Name(self.0))? {
            let value = members.next_value()?;
            found = if is_it { Some(value) } else { found };
        }
        Ok(found)
    }
}

/// Says whether a name is this one.
struct Name<'n>(&'n str);

impl<'a> DeserializeSeed<'a> for Name<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, name: D) -> Result<bool, D::Error> {
        name.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a name")
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<bool, E> {
        Ok(name == self.0.as_bytes())
    }
}
