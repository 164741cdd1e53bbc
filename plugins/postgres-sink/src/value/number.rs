//! Decimal numbers, taken apart without rounding.

use std::fmt::{self, LowerExp};
use std::str::FromStr;

/// `digits` times ten to the `power`. Equal numbers have equal parts.
#[derive(Default, PartialEq)]
pub struct Decimal {
    is_negative: bool,
    /// With no zero at either end.
    digits: String,
    power: i64,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let power = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        Some(Self::new(text.starts_with('-'), &digits, power))
    }

    fn new(is_negative: bool, digits: &str, power: i64) -> Self {
        let trimmed = digits.trim_end_matches('0');
        match trimmed.trim_start_matches('0') {
            "" => Self::default(),
            significant => Self {
                is_negative,
                digits: significant.to_owned(),
                power: power + (digits.len() - trimmed.len()) as i64,
            },
        }
    }

    /// Whether it has no more than `scale` decimal places.
    pub fn fits(&self, scale: i64) -> bool {
        self.digits.is_empty() || -self.power <= scale
    }

    pub fn whole(&self) -> Option<i128> {
        self.fits(0).then(|| self.shifted(0))?
    }

    /// Times ten to the `places`, without the fraction that is left. `None` if it is too large.
    pub fn shifted(&self, places: i64) -> Option<i128> {
        let power = self.power + places;
        let whole_digits = (self.digits.len() as i64 + power.min(0)).max(0);
        let size = match &self.digits[..whole_digits as usize] {
            "" => 0,
            head => {
                let factor = 10_i128.checked_pow(power.max(0).try_into().ok()?)?;
                head.parse::<i128>().ok()?.checked_mul(factor)?
            }
        };
        Some(if self.is_negative { -size } else { size })
    }

    /// Half away from zero, as the server does it.
    pub fn rounded(self, scale: Option<i64>) -> Self {
        let Some(scale) = scale.filter(|scale| !self.fits(*scale)) else {
            return self;
        };
        match self.shifted(scale + 1) {
            Some(tenths) => {
                let size = (tenths.unsigned_abs() + 5) / 10;
                Self::new(self.is_negative, &size.to_string(), -scale)
            }
            None => self,
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        write!(formatter, "{sign}0{}e{}", self.digits, self.power)
    }
}

/// False only for a number with more than `scale` decimal places.
pub fn fits(text: &str, scale: i64) -> bool {
    let fraction = text.bytes().skip_while(|byte| *byte != b'.').skip(1);
    let has_exponent = text.bytes().any(|byte| matches!(byte, b'e' | b'E'));
    (fraction.count() as i64 <= scale && !has_exponent)
        || Decimal::parse(text).is_none_or(|number| number.fits(scale))
}

/// Whether the nearest float gives back all the digits of `text`. Any `safe_digits` come back.
pub fn survives<Float: FromStr + LowerExp>(text: &str, safe_digits: u32) -> bool {
    if text.len() <= safe_digits as usize {
        return true;
    }
    let (Some(given), Ok(float)) = (Decimal::parse(text), text.trim().parse::<Float>()) else {
        return true;
    };
    // The formatter takes no greater precision, and no float has as many digits.
    let places = given.digits.len().clamp(1, 1000) - 1;
    // What is out of range shows as `inf`, and is for the server to refuse.
    let agrees = |shown: String| Decimal::parse(&shown).is_none_or(|shown| shown == given);
    given.digits.len() <= safe_digits as usize
        || agrees(format!("{float:e}"))
        || agrees(format!("{float:.places$e}"))
}

/// Whether each comma is before the decimal point, and has three digits behind it.
pub fn has_plain_groups(text: &str) -> bool {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count();
    !fraction.contains(',') && whole.split(',').skip(1).all(|group| digits(group) == 3)
}
