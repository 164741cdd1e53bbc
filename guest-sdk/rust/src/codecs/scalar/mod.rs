//! Single values in the JSON forms that [`Type`](crate::schema::Type) describes, from the numbers
//! and bytes that binary formats hold, and back. Each `write_` function appends one JSON value.

mod decimal;
#[cfg(test)]
mod tests;
mod time;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

pub use self::decimal::Decimal;
pub use self::time::{
    Unit, parse_date, parse_date_time, parse_duration, parse_time, write_date, write_date_time,
    write_duration, write_time,
};

/// An integer, with all its digits.
#[inline]
pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest number that reads back the same, or `"NaN"`, `"Infinity"` or `"-Infinity"`.
pub fn write_float(number: impl Into<f64> + serde::Serialize + Copy, out: &mut Vec<u8>) {
    out.extend_from_slice(match number.into() {
        f64::INFINITY => b"\"Infinity\"",
        f64::NEG_INFINITY => b"\"-Infinity\"",
        wide if wide.is_nan() => b"\"NaN\"",
        _ => return serde_json::to_writer(out, &number).expect("memory takes any write"),
    });
}

/// Bytes, in base64.
pub fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    (STANDARD.encode_slice(bytes, &mut out[start..])).expect("there is room for it");
}

/// Appends the bytes that a text holds in base64.
pub fn parse_base64(text: &str, out: &mut Vec<u8>) -> Option<()> {
    STANDARD_PAD_INDIFFERENT.decode_vec(text, out).ok()
}

/// A UUID, with hyphens and in lower case.
pub fn write_uuid(bytes: &[u8; 16], out: &mut Vec<u8>) {
    out.push(b'"');
    for (index, byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
    out.push(b'"');
}

/// The bytes of a UUID that has its hyphens.
pub fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    if !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let mut digits = text.chars().filter(|&it| it != '-');
    let number = digits.try_fold(0, |all, it| Some(all << 4 | u128::from(it.to_digit(16)?)));
    number.map(u128::to_be_bytes)
}
