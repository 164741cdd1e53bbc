//! Reads numbers without changing them.

use std::io::Cursor;

use crate::codecs::encode::types::MAX_PRECISION;

/// A double holds every integer up to this.
pub const MAX_SAFE_INTEGER: u64 = 1 << 53;

/// A double holds, and gives back, any number of fewer digits than this has.
const SAFE_DIGITS: u64 = 10_u64.pow(15);

const SHORT_BYTES: usize = 18;

/// Each is exact, so a division by it is correctly rounded.
const POWERS: [f64; SHORT_BYTES] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17,
];

/// A JSON number of few digits and no exponent, as nearly all are.
pub struct Short {
    is_negative: bool,
    digits: u64,
    fraction: usize,
}

impl Short {
    #[inline(always)]
    pub fn parse(number: &[u8]) -> Option<Self> {
        let (is_negative, text) = sign(number);
        if text.len() > SHORT_BYTES {
            return None;
        }
        let (mut digits, mut fraction) = (0, 0);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
                b'.' => fraction = text.len() - at - 1,
                _ => return None,
            }
        }
        Some(Self {
            is_negative,
            digits,
            fraction,
        })
    }

    #[inline(always)]
    pub fn safe_integer(self) -> Option<i64> {
        let digits = self.digits.cast_signed();
        (self.fraction == 0 && self.digits <= MAX_SAFE_INTEGER).then_some(if self.is_negative {
            -digits
        } else {
            digits
        })
    }

    #[inline(always)]
    pub fn safe_float(self) -> Option<f64> {
        let float = self.digits.cast_signed() as f64 / POWERS[self.fraction];
        (self.digits < SAFE_DIGITS).then_some(if self.is_negative { -float } else { float })
    }
}

/// `digits` times ten to the `exponent`, with no zero at the end of the digits.
#[derive(PartialEq)]
pub struct Exact {
    digits: i128,
    count: u32,
    exponent: i64,
}

impl Exact {
    /// Takes any text. `None` if it is no number, or has too many significant digits.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (is_negative, text) = sign(text);
        let mut parts = text.splitn(2, |byte| matches!(byte, b'e' | b'E'));
        let mantissa = parts
            .next()
            .filter(|it| it.iter().any(u8::is_ascii_digit))?;
        let mut exponent = i64::from(parts.next().map_or(Some(0), parse::<i32>)?);
        let (mut digits, mut count, mut zeros, mut has_point) = (0_i128, 0, 0, false);
        for &byte in mantissa {
            match byte {
                b'.' if !has_point => has_point = true,
                b'0' => zeros += u32::from(count > 0),
                b'1'..=b'9' if count + zeros < MAX_PRECISION => {
                    digits = digits * 10_i128.pow(zeros + 1) + i128::from(byte - b'0');
                    (count, zeros) = (count + zeros + 1, 0);
                }
                _ => return None,
            }
            exponent -= i64::from(has_point && byte != b'.');
        }
        Some(Self {
            digits: if is_negative { -digits } else { digits },
            count,
            exponent: if count == 0 {
                0
            } else {
                exponent + i64::from(zeros)
            },
        })
    }

    /// Its digits as a decimal of this type, unless that would drop one.
    pub fn scaled(self, precision: u32, scale: u32) -> Option<i128> {
        let zeros = u32::try_from(self.exponent + i64::from(scale)).ok()?;
        (self.count.checked_add(zeros)? <= precision).then(|| self.digits * 10_i128.pow(zeros))
    }
}

/// The double that prints as this number: in its shortest form, or to as many digits.
pub fn lossless_float(number: &[u8]) -> Option<f64> {
    let float = parse::<f64>(number).filter(|it| it.is_finite())?;
    if is_integer(number) {
        return (format!("{float:.0}").as_bytes() == number).then_some(float);
    }
    let mut shortest = Cursor::new([0; 32]);
    serde_json::to_writer(&mut shortest, &float).ok()?;
    let shortest = &shortest.get_ref()[..shortest.position() as usize];
    if shortest == number {
        return Some(float);
    }
    let exact = Exact::parse(number)?;
    let is_it = |text: &[u8]| Exact::parse(text).as_ref() == Some(&exact);
    let places = exact.count.saturating_sub(1) as usize;
    (is_it(shortest) || is_it(format!("{float:.places$e}").as_bytes())).then_some(float)
}

pub fn is_integer(number: &[u8]) -> bool {
    sign(number).1.iter().all(u8::is_ascii_digit)
}

pub fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[inline(always)]
fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, text),
    }
}
