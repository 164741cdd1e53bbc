//! Turns a JSON value into that of a column, unless that would change it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::number::{self, Exact, MAX_SAFE_INTEGER};
use super::rows::{Form, Rows, Value};
use super::shape::{Clock, Kind, MAX_INT64_PRECISION, Shape};
use crate::codecs::encode::cell;
use crate::codecs::encode::types::MAX_PRECISION;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

/// What integers become once one is too large for 64 bits.
const LARGE_INTEGER: Kind = Kind::Decimal {
    precision: MAX_PRECISION as u8,
    scale: 0,
};

/// The content of a string in quotes. `None` if it has half a surrogate pair.
pub fn unquote(json: &[u8], escaped: bool) -> Option<Cow<'_, [u8]>> {
    match escaped {
        true => (serde_json::from_slice(json).ok()).map(|text: String| text.into_bytes().into()),
        false => Some(json[1..json.len() - 1].into()),
    }
}

/// Widens `shape` as the value needs. `None` if it does not fit. It is not null.
pub fn convert(shape: &mut Shape, json: &[u8], escaped: bool, rows: &mut Rows) -> Option<Value> {
    match (shape.kind, json[0]) {
        (Kind::Json, _) => Some(rows.put(json)),
        (_, b'"') => string(shape, &unquote(json, escaped)?, rows),
        (Kind::Cell { .. }, b'{' | b'[') => Some(rows.put_with(|it| cell::write(json, false, it))),
        (Kind::Cell { .. }, _) => Some(rows.put(json)),
        (Kind::Unknown | Kind::Boolean, first @ (b't' | b'f')) => {
            shape.kind = Kind::Boolean;
            Some(i64::from(first == b't').into())
        }
        (_, b'-' | b'0'..=b'9') if shape.is_given => given_number(shape.kind, json, rows),
        (_, b'-' | b'0'..=b'9') => inferred_number(shape, json, rows),
        _ => None,
    }
}

fn inferred_number(shape: &mut Shape, json: &[u8], rows: &mut Rows) -> Option<Value> {
    match shape.kind {
        Kind::Unknown | Kind::Int64 if number::is_integer(json) => {
            let Some(integer) = number::parse::<i64>(json) else {
                shape.kind = LARGE_INTEGER;
                return given_number(LARGE_INTEGER, json, rows);
            };
            shape.kind = Kind::Int64;
            shape.is_wide |= integer.unsigned_abs() > MAX_SAFE_INTEGER;
            Some(integer.into())
        }
        Kind::Unknown | Kind::Int64 | Kind::Float64 if !shape.is_wide => {
            shape.kind = Kind::Float64;
            number::lossless_float(json).map(Value::from)
        }
        kind => given_number(kind, json, rows),
    }
}

fn given_number(kind: Kind, text: &[u8], rows: &mut Rows) -> Option<Value> {
    let whole = || Exact::parse(text)?.scaled(MAX_PRECISION, 0);
    let finite = |float: f64| float.is_finite().then_some(float.into());
    Some(match kind {
        Kind::Int16 => i64::from(i16::try_from(whole()?).ok()?).into(),
        Kind::Int32 => i64::from(i32::try_from(whole()?).ok()?).into(),
        Kind::Int64 => i64::try_from(whole()?).ok()?.into(),
        Kind::Uint64 => u64::try_from(whole()?).ok()?.cast_signed().into(),
        Kind::Float32 => finite(number::parse::<f32>(text)?.into())?,
        Kind::Float64 => finite(number::parse(text)?)?,
        Kind::Numeric => rows.put(text),
        Kind::Decimal { precision, scale } => {
            let digits = Exact::parse(text)?.scaled(precision.into(), scale.into())?;
            match precision {
                ..=MAX_INT64_PRECISION => (digits as i64).into(),
                _ => rows.put(&digits.to_be_bytes()),
            }
        }
        _ => return None,
    })
}

fn string(shape: &mut Shape, text: &[u8], rows: &mut Rows) -> Option<Value> {
    match shape.kind {
        Kind::Unknown | Kind::Text => {
            shape.kind = Kind::Text;
            Some(rows.put(text))
        }
        Kind::Cell { escape_formulas } => {
            Some(rows.put_with(|out| cell::write(text, escape_formulas, out)))
        }
        _ if !shape.is_given => None,
        Kind::Decimal { .. } | Kind::Numeric => given_number(shape.kind, text, rows),
        Kind::Float32 | Kind::Float64 => match text {
            b"NaN" | b"Infinity" | b"-Infinity" => number::parse::<f64>(text).map(Value::from),
            _ => None,
        },
        Kind::Bytes => {
            let mut decoded = Ok(());
            let value = rows.put_with(|out| decoded = BASE64_STANDARD.decode_vec(text, out));
            decoded.ok().map(|()| value)
        }
        Kind::Uuid => uuid(text).map(|uuid| rows.put(&uuid.to_be_bytes())),
        Kind::Date => {
            let day = Pieces::parse(text).ok().filter(|it| it.time().is_none())?;
            let since = day.date().duration_since(EPOCH.date());
            Some((since.as_secs() / SECONDS_PER_DAY).into())
        }
        Kind::Time { clock, nanos } => {
            let since = nanoseconds(clock, text)?;
            let in_nanos = i64::try_from(since).ok();
            if !nanos && since % 1000 == 0 {
                shape.is_wide |= in_nanos.is_none();
                return Some(((since / 1000) as i64).into());
            }
            shape.kind = Kind::Time { clock, nanos: true };
            let bits = in_nanos.filter(|_| !shape.is_wide)?.cast_unsigned();
            Some(Value::new(Form::Nanoseconds, bits))
        }
        _ => None,
    }
}

/// Since midnight, or since 1970. The text must have an offset exactly if the clock is UTC.
fn nanoseconds(clock: Clock, text: &[u8]) -> Option<i128> {
    // The parser would take a leap second for the second before it.
    if text.windows(3).any(|it| it == b":60") || text.windows(7).any(|it| it == b"T235960") {
        return None;
    }
    if clock == Clock::OfDay {
        let is_bare = text.iter().all(|it| matches!(it, b'0'..=b':' | b'.'));
        let time: Time = number::parse(text).filter(|_| is_bare)?;
        return Some(time.duration_since(Time::midnight()).as_nanos());
    }
    let pieces = Pieces::parse(text).ok()?;
    let offset = match (clock, pieces.to_numeric_offset()) {
        (Clock::Utc, Some(offset)) => i128::from(offset.seconds()) * 1_000_000_000,
        (Clock::Local, None) => 0,
        _ => return None,
    };
    let civil = (pieces.date()).to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Some(civil.duration_since(EPOCH).as_nanos() - offset)
}

fn uuid(text: &[u8]) -> Option<u128> {
    let mut characters = (text.len() == 36).then_some(text)?.iter().enumerate();
    characters.try_fold(0, |uuid, (at, &byte)| match at {
        8 | 13 | 18 | 23 => (byte == b'-').then_some(uuid),
        _ => Some(uuid << 4 | u128::from(char::from(byte).to_digit(16)?)),
    })
}
