//! Numbers. Integers are exact up to 64 bits, decimals when a program asks, and the rest are floats.

use std::cmp::Ordering;
use std::rc::Rc;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use jaq_core::ops::Math;
use smol_str::SmolStr;

/// Every decimal of this many characters has a float of its own.
const MOST_EXACT_CHARS: usize = 15;

/// A decimal is written out in full, so `1e999999999` would fill the memory.
const MAX_DECIMAL_DIGITS: u64 = 1000;

/// Of a quotient that does not end, as in IEEE 754's decimal128.
const QUOTIENT_DIGITS: u64 = 34;

#[derive(Clone)]
pub enum Number {
    Int(i64),
    Float(f64),
    /// As it was written in JSON. It is a float in arithmetic, unless it meets a decimal.
    Literal(SmolStr),
    Decimal(Rc<BigDecimal>),
}

impl Number {
    /// `json` is a number's.
    pub fn from_json(json: &str) -> Self {
        match json.parse() {
            Ok(integer) if json != "-0" => Self::Int(integer),
            _ => Self::Literal(json.into()),
        }
    }

    /// Takes what JSON does, and also such as `+1`, `007` and `.5`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_numeric = |byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
        let float = text.parse().ok().filter(|_| text.bytes().all(is_numeric))?;
        Some(match serde_json::from_str::<serde::de::IgnoredAny>(text) {
            Ok(_) => Self::from_json(text),
            Err(_) => text.parse().map_or(Self::Float(float), Self::Int),
        })
    }

    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Int(integer) => *integer as f64,
            Self::Float(float) => *float,
            Self::Literal(text) => text.parse().unwrap_or(f64::NAN),
            Self::Decimal(decimal) => decimal.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// A float gives its shortest spelling. `None` for what is not finite, or has too many digits.
    pub fn to_decimal(&self) -> Option<BigDecimal> {
        bounded(match self {
            Self::Int(integer) => BigDecimal::from(*integer),
            Self::Float(float) => float.to_string().parse().ok()?,
            Self::Literal(text) => text.parse().ok()?,
            Self::Decimal(decimal) => BigDecimal::clone(decimal),
        })
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(float) if float.is_nan())
    }

    /// Exact, with NaN below all else.
    pub fn compare(&self, other: &Self) -> Ordering {
        if let (Self::Int(left), Self::Int(right)) = (self, other) {
            return left.cmp(right);
        }
        match self.to_f64().partial_cmp(&other.to_f64()) {
            Some(Ordering::Equal) if !(self.fits_a_float() && other.fits_a_float()) => {
                let decimals = self.to_decimal().zip(other.to_decimal());
                decimals.map_or(Ordering::Equal, |(left, right)| left.cmp(&right))
            }
            Some(ordering) => ordering,
            None => other.is_nan().cmp(&self.is_nan()),
        }
    }

    fn fits_a_float(&self) -> bool {
        match self {
            Self::Int(integer) => integer.unsigned_abs() < 1 << f64::MANTISSA_DIGITS,
            Self::Float(_) => true,
            Self::Literal(text) => text.len() <= MOST_EXACT_CHARS,
            Self::Decimal(_) => false,
        }
    }

    /// The error goes on from "cannot be".
    pub fn calculate(&self, operator: Math, other: &Self) -> Result<Self, &'static str> {
        const BY_ZERO: &str = "divided because the divisor is zero";
        let divides = matches!(operator, Math::Div | Math::Rem);
        if matches!(self, Self::Decimal(_)) || matches!(other, Self::Decimal(_)) {
            let too_long = "calculated with as decimals, which have at most 1000 digits";
            let (left, right) = self.to_decimal().zip(other.to_decimal()).ok_or(too_long)?;
            if divides && right.is_zero() {
                return Err(BY_ZERO);
            }
            return bounded(decimals(left, operator, right))
                .map(Self::from)
                .ok_or(too_long);
        }
        if let (&Self::Int(left), &Self::Int(right)) = (self, other)
            && let Some(exact) = integers(left, operator, right)
        {
            return Ok(Self::Int(exact));
        }
        let (left, right) = (self.to_f64(), other.to_f64());
        Ok(Self::Float(match operator {
            Math::Add => left + right,
            Math::Sub => left - right,
            Math::Mul => left * right,
            Math::Div if right == 0.0 => return Err(BY_ZERO),
            Math::Div => left / right,
            Math::Rem if right.trunc() == 0.0 => return Err(BY_ZERO),
            Math::Rem => return Ok(self.remainder(other)),
        }))
    }

    /// Of the whole parts. An id that is too long for an integer is still divided exactly.
    fn remainder(&self, other: &Self) -> Self {
        let whole = |number: &Self| Some(number.to_decimal()?.with_scale(0));
        let exact = whole(self).zip(whole(other));
        let exact = exact.and_then(|(left, right)| (left % right).to_i64());
        exact.map_or_else(|| Self::Float(self.to_f64() % other.to_f64()), Self::Int)
    }

    pub fn negated(&self) -> Self {
        match self {
            Self::Int(integer) => Self::from_json(&(-i128::from(*integer)).to_string()),
            Self::Float(float) => Self::Float(-float),
            Self::Literal(text) => match text.strip_prefix('-') {
                Some(positive) => Self::from_json(positive),
                None => Self::from_json(&format!("-{text}")),
            },
            Self::Decimal(decimal) => Self::from(-BigDecimal::clone(decimal)),
        }
    }

    /// To a whole number, which `float` does for a float and `mode` for a decimal.
    pub fn to_whole(&self, float: fn(f64) -> f64, mode: RoundingMode) -> Self {
        match self {
            Self::Int(_) => self.clone(),
            Self::Decimal(decimal) => Self::from(decimal.with_scale_round(0, mode)),
            Self::Literal(text) if !text.contains(['.', 'e', 'E']) => self.clone(),
            _ => Self::Float(float(self.to_f64())),
        }
    }

    /// False for what JSON has no number for.
    pub fn write(&self, out: &mut Vec<u8>) -> bool {
        /// Below this, jq writes a whole float as an integer.
        const WHOLE: f64 = 1e17;
        match self {
            Self::Int(integer) => out.extend(itoa::Buffer::new().format(*integer).as_bytes()),
            Self::Float(float) if !float.is_finite() => return false,
            Self::Float(float) if float.fract() == 0.0 && float.abs() < WHOLE => {
                return Self::Int(*float as i64).write(out);
            }
            Self::Float(float) => return serde_json::to_writer(out, float).is_ok(),
            Self::Literal(text) => out.extend(text.as_bytes()),
            Self::Decimal(decimal) => out.extend(decimal.to_plain_string().as_bytes()),
        }
        true
    }
}

impl From<BigDecimal> for Number {
    fn from(decimal: BigDecimal) -> Self {
        Self::Decimal(Rc::new(decimal))
    }
}

fn integers(left: i64, operator: Math, right: i64) -> Option<i64> {
    match operator {
        Math::Add => left.checked_add(right),
        Math::Sub => left.checked_sub(right),
        Math::Mul => left.checked_mul(right),
        Math::Div => (left.checked_rem(right)? == 0).then(|| left / right),
        Math::Rem => left.checked_rem(right),
    }
}

fn decimals(left: BigDecimal, operator: Math, right: BigDecimal) -> BigDecimal {
    let scales = [&left, &right].map(BigDecimal::fractional_digit_count);
    // The library drops the scale of a zero, and of a factor that is one.
    let widest = scales[0].max(scales[1]);
    match operator {
        Math::Add => (left + right).with_scale(widest),
        Math::Sub => (left - right).with_scale(widest),
        Math::Mul => (left * right).with_scale(scales[0] + scales[1]),
        Math::Rem => (left % right).with_scale(widest),
        Math::Div => {
            let quotient = (left / right).with_prec(QUOTIENT_DIGITS).normalized();
            quotient.with_scale(quotient.fractional_digit_count().max(scales[0] - scales[1]))
        }
    }
}

fn bounded(decimal: BigDecimal) -> Option<BigDecimal> {
    let scale = decimal.fractional_digit_count().unsigned_abs();
    (decimal.digits().max(scale) <= MAX_DECIMAL_DIGITS).then_some(decimal)
}
