//! Exact numbers, as an unscaled integer and a power of ten.

use num_bigint::BigInt;

/// Conversion takes quadratic time. This is room for all that PostgreSQL allows after the point.
const MAX_DIGITS: usize = 20_000;

/// An exact number of up to 20,000 digits, which keeps its trailing zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    unscaled: Unscaled,
    scale: i32,
}

/// Nearly all fit the first, which needs no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Unscaled {
    Small(i128),
    Large(BigInt),
}

impl Decimal {
    /// From a big-endian integer in two's complement. `None` if it has too many digits.
    pub fn from_bytes(bytes: &[u8], scale: i32) -> Option<Self> {
        let unscaled = match bytes.len() {
            ..=16 => {
                let is_negative = bytes.first().is_some_and(|&first| first >= 0x80);
                let mut all = [if is_negative { 0xff } else { 0 }; 16];
                all[16 - bytes.len()..].copy_from_slice(bytes);
                Unscaled::Small(i128::from_be_bytes(all))
            }
            // A byte is worth a little over 12/5 digits.
            length if length > MAX_DIGITS * 5 / 12 => return None,
            _ => Unscaled::Large(BigInt::from_signed_bytes_be(bytes)),
        };
        Self::new(unscaled, scale)
    }

    /// From a number as JSON writes it.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = match text.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, exponent.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let magnitude = digits.strip_prefix('-').unwrap_or(digits);
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let all = whole.bytes().chain(fraction.bytes());
        if whole.is_empty() || !all.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let sign = if magnitude.len() < digits.len() {
            -1
        } else {
            1
        };
        let unscaled = match whole.len() + fraction.len() {
            ..=38 => {
                Unscaled::Small(all.fold(0, |sum, it| sum * 10 + i128::from(it - b'0')) * sign)
            }
            39..=MAX_DIGITS => {
                Unscaled::Large(BigInt::parse_bytes(&all.collect::<Vec<_>>(), 10)? * sign)
            }
            _ => return None,
        };
        Self::new(unscaled, (fraction.len() as i32).checked_sub(exponent)?)
    }

    fn new(unscaled: Unscaled, scale: i32) -> Option<Self> {
        (scale.unsigned_abs() as usize <= MAX_DIGITS).then_some(Self { unscaled, scale })
    }

    /// How many digits follow the point.
    pub fn scale(&self) -> i32 {
        self.scale
    }

    /// The same number with this many digits after the point. `None` if that would round it.
    pub fn with_scale(self, scale: i32) -> Option<Self> {
        let (shift, grows) = (scale.abs_diff(self.scale), scale > self.scale);
        if shift == 0 {
            return Some(self);
        }
        if let (&Unscaled::Small(number), Some(power)) =
            (&self.unscaled, 10_i128.checked_pow(shift))
            && let Some(shifted) = match grows {
                true => number.checked_mul(power),
                false => (number % power == 0).then(|| number / power),
            }
        {
            return Self::new(Unscaled::Small(shifted), scale);
        }
        if shift as usize > MAX_DIGITS {
            return None;
        }
        let number = match self.unscaled {
            Unscaled::Small(number) => number.into(),
            Unscaled::Large(number) => number,
        };
        let power = BigInt::from(10).pow(shift);
        let shifted = match grows {
            true => number * power,
            false => (&number % &power == BigInt::ZERO).then(|| number / power)?,
        };
        Self::new(Unscaled::Large(shifted), scale)
    }

    /// The number times ten to this power.
    pub fn shifted(self, power: i32) -> Option<Self> {
        Self::new(self.unscaled, self.scale.checked_sub(power)?)
    }

    /// The number, if it is whole and fits.
    pub fn to_integer(self) -> Option<i128> {
        match self.with_scale(0)?.unscaled {
            Unscaled::Small(number) => Some(number),
            Unscaled::Large(number) => number.try_into().ok(),
        }
    }

    /// How many digits the unscaled integer has.
    pub fn precision(&self) -> usize {
        self.with_digits(|_, digits| digits.len())
    }

    /// Appends the unscaled integer in two's complement, big-endian and in as few bytes as can be.
    pub fn write_bytes(&self, out: &mut Vec<u8>) {
        match &self.unscaled {
            Unscaled::Small(number) => {
                let spare_bits = (number ^ (number >> 127)).leading_zeros() - 1;
                out.extend_from_slice(&number.to_be_bytes()[spare_bits as usize / 8..]);
            }
            Unscaled::Large(number) => out.extend(number.to_signed_bytes_be()),
        }
    }

    /// Appends it as a JSON number with no exponent.
    pub fn write(&self, out: &mut Vec<u8>) {
        let places = self.scale.unsigned_abs() as usize;
        self.with_digits(|is_negative, digits| {
            if is_negative {
                out.push(b'-');
            }
            if self.scale <= 0 {
                out.extend_from_slice(digits);
                return out.resize(out.len() + if digits == b"0" { 0 } else { places }, b'0');
            }
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
            out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
            out.push(b'.');
            out.resize(out.len() + places - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        });
    }

    fn with_digits<T>(&self, take: impl FnOnce(bool, &[u8]) -> T) -> T {
        let (mut buffer, large) = (itoa::Buffer::new(), &mut String::new());
        let text = match &self.unscaled {
            Unscaled::Small(number) => match i64::try_from(*number) {
                Ok(number) => buffer.format(number),
                Err(_) => buffer.format(*number),
            },
            Unscaled::Large(number) => {
                *large = number.to_string();
                large
            }
        };
        take(
            text.starts_with('-'),
            text.trim_start_matches('-').as_bytes(),
        )
    }
}
