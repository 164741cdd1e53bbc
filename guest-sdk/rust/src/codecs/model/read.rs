//! Takes a JSON value back to the number, the string or the bytes that a logical type stores.

use std::borrow::Cow;

use super::graph::{Member, Model, Node, Shape};
use super::logical::{INFINITIES, Logical, UNAVAILABLE};
use crate::codecs::Misfit;
use crate::codecs::scalar::{self, Unit};
use crate::codecs::strict::{self, Fit};
use crate::json::{Kind, Part};

impl Node {
    /// For an `Int` or a `Long`. A time may also be given as its count.
    pub fn read_integer(&self, part: Part<'_>) -> Fit<i64> {
        let number = match (self.logical, part.kind()) {
            (Logical::Int8, _) => strict::integer::<i8>(part, "a whole number of 8 bits")?.into(),
            (Logical::Int16, _) => {
                strict::integer::<i16>(part, "a whole number of 16 bits")?.into()
            }
            (Logical::Plain, _) | (_, Kind::Number) => strict::integer(part, self.shape.noun())?,
            (logical, _) => {
                let count = part.string().and_then(|text| logical.count(&text));
                count.ok_or_else(|| Misfit::expected(logical.noun(), part))?
            }
        };
        match self.shape {
            Shape::Int if i32::try_from(number).is_err() => {
                Err(Misfit::expected(self.shape.noun(), part))
            }
            _ => Ok(number),
        }
    }

    /// For `Bytes` or a `Fixed`. Appends them.
    pub fn read_bytes(&self, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
        let start = out.len();
        match self.logical {
            Logical::Decimal { precision, scale } => {
                let number = strict::decimal(part)?.with_scale(scale);
                let rounded = || {
                    Misfit::expected(
                        format!("a number with at most {scale} decimal places"),
                        part,
                    )
                };
                let number = number.ok_or_else(rounded)?;
                number.write_bytes(out);
                if let Some(most) = precision.filter(|&most| number.precision() > most as usize)
                    && out[start..] != *UNAVAILABLE.as_bytes()
                {
                    return Err(Misfit::expected(format!("a decimal({most},{scale})"), part));
                }
                if let Shape::Fixed(size) = self.shape {
                    let sign = if out[start] >= 0x80 { 0xff } else { 0 };
                    let padding = size.saturating_sub(out.len() - start);
                    out.splice(start..start, std::iter::repeat_n(sign, padding));
                }
            }
            Logical::Uuid => out.extend(strict::parsed(part, "a UUID", scalar::parse_uuid)?),
            Logical::Duration => out.extend(
                strict::parsed(part, "a duration such as \"P1M2DT3S\"", duration)?.as_flattened(),
            ),
            Logical::Bits(_) => strict::parsed(part, "a string of 0 and 1", |text| {
                let byte = |bits| u8::from_str_radix(str::from_utf8(bits).ok()?, 2).ok();
                let mut bytes = text.as_bytes().rchunks(8);
                bytes.try_for_each(|bits| byte(bits).map(|byte| out.push(byte)))
            })?,
            _ => strict::base64(part, out)?,
        }
        match self.shape {
            Shape::Fixed(size) if out.len() - start != size => {
                Err(Misfit::expected(format!("{size} bytes long"), part))
            }
            _ => Ok(()),
        }
    }

    /// For a `String`.
    pub fn read_text<'a>(&self, part: Part<'a>) -> Fit<Cow<'a, str>> {
        if self.logical == Logical::Json && !is_placeholder(part) {
            return Ok(part.text().into());
        }
        let text = strict::string(part)?;
        let fits = match self.logical {
            Logical::Uuid => scalar::parse_uuid(&text).is_some(),
            Logical::ZonedTimestamp => {
                matches!(scalar::parse_date_time(&text, Unit::Nanos), Some((_, true)))
                    || INFINITIES.iter().any(|it| it.0 == text)
            }
            _ => true,
        };
        match fits || text == UNAVAILABLE {
            true => Ok(text),
            false => Err(Misfit::expected(self.logical.noun(), part)),
        }
    }

    /// For a decimal that has a scale of its own: that, and its bytes.
    pub fn read_scaled(part: Part<'_>) -> Fit<(i32, Vec<u8>)> {
        let (number, mut bytes) = (strict::decimal(part)?, Vec::new());
        number.write_bytes(&mut bytes);
        Ok((number.scale(), bytes))
    }
}

impl Member {
    /// The JSON to encode in place of this value, if that is Debezium's placeholder.
    #[inline]
    pub fn disguise(&self, model: &Model, part: Part<'_>) -> Option<&[u8]> {
        let disguise = self
            .placeholder
            .as_deref()
            .filter(|_| is_placeholder(part))?;
        (model.nodes[model.without_null(self.node)].logical != Logical::Json).then_some(disguise)
    }
}

impl Logical {
    fn count(self, text: &str) -> Option<i64> {
        let infinity = INFINITIES.iter().find(|it| it.0 == text);
        match (self, infinity) {
            (Self::Date, Some(&(.., days))) => Some(days),
            (Self::DateTime(_) | Self::Timestamp(_), Some(&(_, count, _))) => Some(count),
            (Self::Date, _) => scalar::parse_date(text),
            (Self::Time(unit), _) => scalar::parse_time(text, unit),
            (Self::DateTime(unit) | Self::Timestamp(unit), _) => {
                let (count, has_zone) = scalar::parse_date_time(text, unit)?;
                count
                    .try_into()
                    .ok()
                    .filter(|_| has_zone == (self == Self::Timestamp(unit)))
            }
            _ => match scalar::parse_duration(text, Unit::Micros)? {
                (0, 0, count) => count.try_into().ok(),
                _ => None,
            },
        }
    }

    #[cold]
    fn noun(self) -> String {
        let (what, unit) = match self {
            Self::Date => ("a date such as \"2024-02-29\"", None),
            Self::Time(unit) => ("a time such as \"23:59:07\"", Some(unit)),
            Self::DateTime(unit) => (
                "a time with no zone, such as \"2024-02-29T23:59:07\"",
                Some(unit),
            ),
            Self::Timestamp(unit) => (
                "a time with a zone, such as \"2024-02-29T23:59:07Z\"",
                Some(unit),
            ),
            Self::ZonedTimestamp => return Self::Timestamp(Unit::Nanos).noun(),
            Self::Uuid => ("a UUID", None),
            _ => ("a duration such as \"PT1H2M3S\"", None),
        };
        match unit {
            Some(unit) => format!("{what}, with at most {} decimal places", unit as u8),
            None => what.to_owned(),
        }
    }
}

fn duration(text: &str) -> Option<[[u8; 4]; 3]> {
    let (months, days, millis) = scalar::parse_duration(text, Unit::Millis)?;
    let parts: [u32; 3] = [
        months.try_into().ok()?,
        days.try_into().ok()?,
        millis.try_into().ok()?,
    ];
    Some(parts.map(u32::to_le_bytes))
}

fn is_placeholder(part: Part<'_>) -> bool {
    part.text().len() == UNAVAILABLE.len() + 2 && part.string().is_some_and(|it| it == UNAVAILABLE)
}
