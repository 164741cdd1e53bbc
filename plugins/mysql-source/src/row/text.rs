//! Values as a query gives them, which become the same JSON as those of the log.

use std::io;

use penstock_sdk::cdc::Value;

use super::column::{Column, Kind};
use super::json;
use crate::cursor::{ensure, invalid};

const ZERO_DATE: &[u8] = b"0000-00-00";

impl Column {
    /// Text is in the column's own character set, a `TIMESTAMP` in UTC, a `FLOAT` widened to a
    /// `DOUBLE`, and a `BIT` a number.
    pub fn write_text(&self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let text = || str::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8"));
        let double = || text()?.parse::<f64>().map_err(io::Error::other);
        match self.kind {
            Kind::Integer { .. } | Kind::Bits(_) | Kind::Year => number(bytes, out)?,
            Kind::Float => Value::Float(double()? as f32).write(out),
            Kind::Double => Value::Double(double()?).write(out),
            Kind::Decimal { .. } => {
                out.push(b'"');
                number(bytes, out)?;
                out.push(b'"');
            }
            Kind::Date | Kind::Time(_) | Kind::DateTime(_) => time(bytes, b"", out)?,
            Kind::Timestamp(_) if bytes.starts_with(ZERO_DATE) => time(bytes, b"", out)?,
            Kind::Timestamp(_) => time(bytes, b"Z", out)?,
            Kind::Enum(..) | Kind::Set(..) => {
                let label = self.charset.decode(bytes);
                Value::Text(&label.ok_or_else(|| invalid("its label is not text"))?).write(out);
            }
            Kind::Json(_) => Value::Text(&json::compact(text()?)?).write(out),
            Kind::String { .. } | Kind::Geometry(_) | Kind::Vector(_) => self.write(bytes, out)?,
        }
        Ok(())
    }
}

/// Without the zeros that `ZEROFILL` puts before it.
fn number(mut digits: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    let is_number = |sign: &u8| matches!(sign, b'0'..=b'9' | b'-' | b'.');
    let fits = !digits.is_empty() && digits.iter().all(is_number);
    ensure(fits, "it is not a number").map(|()| out.extend_from_slice(digits))
}

/// In ISO 8601, with a fraction of six digits, three or none.
fn time(bytes: &[u8], zone: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let is_time = |sign: &u8| matches!(sign, b'0'..=b'9' | b'-' | b':' | b'.' | b' ');
    ensure(bytes.iter().all(is_time), "it is not a date or a time")?;
    let point = bytes.iter().position(|&sign| sign == b'.');
    let (whole, given) = bytes.split_at(point.unwrap_or(bytes.len()));
    let mut fraction = *b".000000";
    (fraction.iter_mut().zip(given)).for_each(|(digit, given)| *digit = *given);
    out.push(b'"');
    out.extend((whole.iter()).map(|&sign| if sign == b' ' { b'T' } else { sign }));
    out.extend_from_slice(match &fraction {
        b".000000" => &[],
        [milliseconds @ .., b'0', b'0', b'0'] => milliseconds,
        microseconds => microseconds,
    });
    out.extend_from_slice(zone);
    out.push(b'"');
    Ok(())
}
