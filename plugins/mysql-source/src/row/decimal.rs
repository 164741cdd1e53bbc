//! Decimals as text. `mysql_common` takes any bytes for digits, and gives such as `-127.-1`.

use std::fmt::Write;
use std::{io, iter};

use mysql_common::binlog::decimal::{DIG_PER_DEC, DIG_TO_BYTES};

use crate::cursor::{Cursor, invalid};

/// Digits come in groups of nine, with a shorter group at either end. The first bit is set in a
/// positive number, and a negative one has all its bits inverted.
pub fn text(bytes: &[u8], precision: usize, scale: usize) -> io::Result<String> {
    let no_decimal = || invalid("it is not a decimal number");
    let whole = precision.checked_sub(scale).ok_or_else(no_decimal)?;
    let is_negative = bytes.first().is_some_and(|first| first & 0x80 == 0);
    let full = iter::repeat_n(DIG_PER_DEC, whole / DIG_PER_DEC + scale / DIG_PER_DEC);
    let widths = (iter::once(whole % DIG_PER_DEC).chain(full)).chain([scale % DIG_PER_DEC]);
    let (mut bytes, mut digits) = (Cursor(bytes), String::with_capacity(precision));
    for width in widths.filter(|&width| width > 0) {
        let size = usize::from(DIG_TO_BYTES[width]);
        let all_bits = (1 << (8 * size)) - 1;
        let sign = u64::from(digits.is_empty()) << (8 * size - 1);
        let group = bytes.big_endian(size)? ^ sign ^ if is_negative { all_bits } else { 0 };
        _ = write!(digits, "{group:0width$}");
    }
    // A group that is too great for its width has made more.
    if digits.len() != precision {
        return Err(no_decimal());
    }
    let (whole, fraction) = digits.split_at(whole);
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty());
    let sign = if is_negative { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Ok([sign, whole.unwrap_or("0"), point, fraction].concat())
}

#[cfg(test)]
mod tests {
    use mysql_common::binlog::decimal::Decimal;

    use super::*;

    #[test]
    fn every_size_of_decimal_is_read_as_it_was_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for (whole, scale) in (1..=35).flat_map(|whole| (0..=30).map(move |it| (whole, it))) {
            let digits = (0..whole + scale).map(|at| random.u8(u8::from(at == 0)..10));
            let mut number: String = digits.map(|digit| char::from(b'0' + digit)).collect();
            number.insert(whole, '.');
            for sign in ["", "-"] {
                let written = format!("{sign}{}", number.trim_end_matches('.'));
                let (decimal, mut bytes) = (written.parse::<Decimal>().unwrap(), Vec::new());
                decimal.write_bin(&mut bytes).unwrap();
                assert_eq!(text(&bytes, whole + scale, scale).unwrap(), written);
            }
        }
    }

    #[test]
    fn bytes_that_are_no_digits_are_refused() {
        assert_eq!(text(b"\x8c\x05", 3, 1).unwrap(), "12.5");
        assert_eq!(text(b"\x7f\xfa", 3, 1).unwrap(), "-0.5");
        assert_eq!(text(b"\x80\0\0\0\x07", 11, 0).unwrap(), "7");
        assert_eq!(text(b"\x85", 2, 2).unwrap(), "0.05");
        for (bytes, precision, scale) in [
            (&b"\x8c\x0a"[..], 3, 1),
            (b"\xe4\x05", 3, 1),
            (b"\x8c\x05", 1, 3),
            (b"\x8c", 3, 1),
        ] {
            text(bytes, precision, scale).unwrap_err();
        }
    }
}
