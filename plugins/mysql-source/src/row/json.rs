//! MySQL's binary JSON as text. Going through `serde_json` would make strings of its decimals.

use std::io;

use mysql_common::binlog::jsonb::{self, JsonDom, JsonNumber, JsonScalar, ObjectKey};
use mysql_common::constants::ColumnType::*;
use mysql_common::io::ParseBuf;
use penstock_sdk::cdc::{Object, Value, write_array};

use super::decimal;
use crate::cursor::ensure;

/// The server allows 100.
const MAX_DEPTH: usize = 200;

/// Escapes make a string up to six times as long. Only values that overlap can make more text than
/// this, and with them a few hundred bytes would fill any memory.
const MAX_GROWTH: usize = 8;

const BASE64_LINE: usize = 76;

pub fn text(bytes: &[u8]) -> io::Result<String> {
    let mut out = Vec::with_capacity(bytes.len());
    let limit = bytes.len().saturating_mul(MAX_GROWTH);
    write(ParseBuf(bytes).parse(())?, 0, limit, &mut out)?;
    String::from_utf8(out).map_err(io::Error::other)
}

/// The same text, from the one that a query gives.
pub fn compact(shown: &str) -> io::Result<String> {
    let (mut out, mut rest) = (Vec::with_capacity(shown.len()), shown);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                Value::Text(&strings.next().transpose()?.unwrap_or_default()).write(&mut out);
                strings.byte_offset()
            }
            '-' | '0'..='9' => {
                let length = rest.find([',', ']', '}']).unwrap_or(rest.len());
                number(&rest[..length], &mut out);
                length
            }
            ' ' => 1,
            _ => {
                out.extend_from_slice(&rest.as_bytes()[..first.len_utf8()]);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    String::from_utf8(out).map_err(io::Error::other)
}

/// A query does not show whether it is a decimal or a double, so one that could be either is
/// written as the double with the same digits.
fn number(digits: &str, out: &mut Vec<u8>) {
    let is_double = |double: &f64| {
        let shortest = digits.strip_suffix(".0").unwrap_or(digits);
        digits.contains('e') || (digits.contains('.') && double.to_string() == shortest)
    };
    match digits.parse().ok().filter(is_double) {
        Some(double) => Value::Double(double).write(out),
        None => out.extend_from_slice(digits.as_bytes()),
    }
}

fn write(value: jsonb::Value<'_>, depth: usize, limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    ensure(depth <= MAX_DEPTH, "its JSON is nested too deeply")?;
    ensure(out.len() <= limit, "its JSON has values that overlap")?;
    let item = |_, item: io::Result<jsonb::Value<'_>>, out: &mut Vec<u8>| {
        write(item?, depth + 1, limit, out)
    };
    match value {
        jsonb::Value::SmallArray(items) => write_array(items.iter(), out, item),
        jsonb::Value::LargeArray(items) => write_array(items.iter(), out, item),
        jsonb::Value::SmallObject(members) => object(members.iter(), depth, limit, out),
        jsonb::Value::LargeObject(members) => object(members.iter(), depth, limit, out),
        jsonb::Value::Opaque(value) if value.value_type() == MYSQL_TYPE_NEWDECIMAL => {
            let [precision, scale, bytes @ ..] = value.data_raw() else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            number(
                &decimal::text(bytes, (*precision).into(), (*scale).into())?,
                out,
            );
            Ok(())
        }
        jsonb::Value::Opaque(value) if is_least_time(&value) => {
            Err(io::Error::other("its JSON has an impossible time"))
        }
        other => match other.parse()? {
            JsonDom::Scalar(value) => {
                scalar(value, out);
                Ok(())
            }
            JsonDom::Container(_) => unreachable!("containers are matched above"),
        },
    }
}

/// `mysql_common` would overflow in negating it.
fn is_least_time(value: &jsonb::OpaqueValue<'_>) -> bool {
    let times = [
        MYSQL_TYPE_DATE,
        MYSQL_TYPE_TIME,
        MYSQL_TYPE_DATETIME,
        MYSQL_TYPE_TIMESTAMP,
    ];
    times.contains(&value.value_type()) && value.data_raw().starts_with(&i64::MIN.to_le_bytes())
}

fn scalar(value: JsonScalar, out: &mut Vec<u8>) {
    match value {
        JsonScalar::Null => Value::Null.write(out),
        JsonScalar::Boolean(value) => Value::Bool(value).write(out),
        JsonScalar::Number(JsonNumber::Int(number)) => Value::Int(number).write(out),
        JsonScalar::Number(JsonNumber::Uint(number)) => Value::UInt(number).write(out),
        JsonScalar::Number(JsonNumber::Double(number)) => Value::Double(number).write(out),
        JsonScalar::Number(JsonNumber::Decimal(number)) => out.extend(number.to_string().bytes()),
        JsonScalar::String(text) => Value::Text(&text).write(out),
        // These two as the server shows them.
        JsonScalar::DateTime(time) => Value::Text(&format!("{time:.6}")).write(out),
        JsonScalar::Opaque(bytes) => {
            let mut text = bytes.to_string();
            let start = text.rfind(':').map_or(0, |colon| colon + 1);
            let digits = text.split_off(start);
            let lines = digits
                .as_bytes()
                .chunks(BASE64_LINE)
                .map(String::from_utf8_lossy);
            Value::Text(&(text + &lines.collect::<Vec<_>>().join("\n"))).write(out);
        }
    }
}

fn object<'a>(
    members: impl Iterator<Item = io::Result<(ObjectKey<'a>, jsonb::Value<'a>)>>,
    depth: usize,
    limit: usize,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let mut object = Object::new(out);
    for member in members {
        let (name, value) = member?;
        let name = str::from_utf8(name.value_raw()).map_err(io::Error::other)?;
        write(value, depth + 1, limit, object.member(name))?;
    }
    object.end();
    Ok(())
}
