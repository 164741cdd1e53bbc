//! How each kind of value is written as JSON.

use std::fmt;
use std::io::Write;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

use super::time::{self, Date, Time};

/// A value from a database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// SQL's NULL.
    Null,
    /// True or false.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    UInt(u64),
    /// Single precision. NaN and the infinities become strings.
    Float(f32),
    /// Double precision. NaN and the infinities become strings.
    Double(f64),
    /// A decimal: its digits, as the database shows them.
    Decimal(&'a str),
    /// A string.
    Text(&'a str),
    /// Bytes, which are written in base64.
    Binary(&'a [u8]),
    /// A date with no time.
    Date(Date),
    /// A time of day or a length of time, and whether it is negative.
    Time(Time, bool),
    /// A date and time in no zone.
    DateTime(Date, Time),
    /// A moment, as seconds since the Unix epoch and microseconds after that.
    Instant(i64, u32),
    /// JSON on one line, which is written as it is.
    Json(&'a [u8]),
}

impl Value<'_> {
    /// Appends the value.
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(value) => json(value, out),
            Self::Int(value) => json(value, out),
            Self::UInt(value) => json(value, out),
            Self::Float(value) if value.is_finite() => json(value, out),
            Self::Float(value) => Self::Double(value.into()).write(out),
            Self::Double(value) if value.is_finite() => json(value, out),
            Self::Double(f64::INFINITY) => json("Infinity", out),
            Self::Double(f64::NEG_INFINITY) => json("-Infinity", out),
            Self::Double(_) => json("NaN", out),
            Self::Decimal(text) | Self::Text(text) => json(text, out),
            Self::Binary(bytes) => quoted(Base64Display::new(bytes, &STANDARD), out),
            Self::Date(date) => quoted(date, out),
            Self::Time(time, false) => quoted(time, out),
            Self::Time(time, true) => quoted(format_args!("-{time}"), out),
            Self::DateTime(date, time) => quoted(format_args!("{date}T{time}"), out),
            Self::Instant(seconds, microsecond) => {
                let (date, time) = time::in_utc(seconds, microsecond);
                quoted(format_args!("{date}T{time}Z"), out);
            }
            Self::Json(text) => out.extend_from_slice(text),
        }
    }
}

pub(super) fn json(value: impl serde::Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &value).expect("text and numbers always serialise into memory");
}

/// For text that needs no escapes.
fn quoted(text: impl fmt::Display, out: &mut Vec<u8>) {
    write!(out, "\"{text}\"").expect("memory takes any write");
}

/// Appends a JSON array. `write` appends one item, given its index.
pub fn write_array<T, E>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(usize, T, &mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(index, item, out)?;
    }
    out.push(b']');
    Ok(())
}

/// Appends a JSON object, a member at a time.
#[must_use = "an object must be ended"]
pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Object<'a> {
    /// Opens the object.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self {
            out,
            is_empty: true,
        }
    }

    /// Starts a member. The caller appends exactly one value to what this returns.
    pub fn member(&mut self, name: &str) -> &mut Vec<u8> {
        self.separate();
        json(name, self.out);
        self.out.push(b':');
        self.out
    }

    /// Adds a member.
    pub fn with(mut self, name: &str, value: Value<'_>) -> Self {
        value.write(self.member(name));
        self
    }

    /// Adds members, in order.
    pub fn with_all(self, members: &[(&str, Value<'_>)]) -> Self {
        (members.iter()).fold(self, |object, (name, value)| object.with(name, *value))
    }

    /// Adds the members of an object that this type has written. No bytes at all have none.
    pub fn with_members_of(mut self, object: &[u8]) -> Self {
        if let [b'{', members @ .., b'}'] = object
            && !members.is_empty()
        {
            self.separate();
            self.out.extend_from_slice(members);
        }
        self
    }

    /// Closes the object.
    pub fn end(self) {
        self.out.push(b'}');
    }

    fn separate(&mut self) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_written_as_documented() {
        let date = |year, month, day| Date { year, month, day };
        let time = |hour, microsecond| Time {
            hour,
            minute: 59,
            second: 7,
            microsecond,
        };
        for (value, expected) in [
            (Value::Int(i64::MIN), "-9223372036854775808"),
            (Value::UInt(u64::MAX), "18446744073709551615"),
            (Value::Float(0.1), "0.1"),
            (Value::Double(3.0), "3.0"),
            (Value::Double(f64::NAN), r#""NaN""#),
            (Value::Double(f64::INFINITY), r#""Infinity""#),
            (Value::Float(f32::NEG_INFINITY), r#""-Infinity""#),
            (Value::Decimal("12.30"), r#""12.30""#),
            (Value::Text("é\"\n\0"), r#""é\"\n\u0000""#),
            (Value::Binary(b"\xff\0"), r#""/wA=""#),
            (Value::Date(date(0, 0, 0)), r#""0000-00-00""#),
            (Value::Time(time(838, 0), true), r#""-838:59:07""#),
            (Value::Time(time(1, 120_000), false), r#""01:59:07.120""#),
            (
                Value::DateTime(date(2024, 2, 29), time(23, 120)),
                r#""2024-02-29T23:59:07.000120""#,
            ),
            (Value::Instant(0, 0), r#""1970-01-01T00:00:00Z""#),
            (Value::Instant(-1, 999_000), r#""1969-12-31T23:59:59.999Z""#),
            (Value::Instant(951_782_400, 0), r#""2000-02-29T00:00:00Z""#),
            (
                Value::Instant(4_107_542_400, 0),
                r#""2100-03-01T00:00:00Z""#,
            ),
            (
                Value::Instant(253_402_300_800, 0),
                r#""+010000-01-01T00:00:00Z""#,
            ),
            (
                Value::Instant(-62_167_219_201, 0),
                r#""-000001-12-31T23:59:59Z""#,
            ),
            (
                Value::Instant(i64::MAX / 1000, 807_000),
                r#""+292278994-08-17T07:12:55.807Z""#,
            ),
        ] {
            let mut out = Vec::new();
            value.write(&mut out);
            assert_eq!(str::from_utf8(&out).unwrap(), expected);
        }
    }
}
