//! What a number, a string or some bytes stand for, and how that is written as JSON.

use crate::codecs::Misfit;
use crate::codecs::scalar::{self, Decimal, Unit};
use crate::json::{Tree, write_string};

/// Stands for a column's value that a change event does not have. Debezium disguises it as the
/// column's type, and it is always decoded to this string.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// What Debezium sends for PostgreSQL's infinities: as a timestamp in any unit, and as a date.
pub(super) const INFINITIES: [(&str, i64, i64); 2] = [
    ("infinity", 9_223_372_036_825_200_000, -2_147_472_692),
    ("-infinity", -9_223_372_036_832_400_000, -2_147_472_691),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::codecs) enum Logical {
    Plain,
    Int8,
    Int16,
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    /// A record of `scale` and `value`.
    VariableDecimal,
    /// The same two, as Avro inside bytes.
    BigDecimal,
    Date,
    Time(Unit),
    DateTime(Unit),
    Timestamp(Unit),
    /// A string that holds a moment.
    ZonedTimestamp,
    ZonedTime,
    Interval,
    MicroDuration,
    /// Months, days and milliseconds, in twelve bytes.
    Duration,
    Json,
    Uuid,
    /// Little-endian, with the number of bits if that is fixed.
    Bits(Option<usize>),
}

impl Logical {
    pub fn decimal(scale: i32) -> Self {
        let precision = None;
        Self::Decimal { precision, scale }
    }

    #[inline]
    pub fn write_integer(self, number: i64, out: &mut Vec<u8>) {
        let infinity = || match self {
            Self::Date => INFINITIES.iter().find(|it| it.2 == number),
            _ => INFINITIES.iter().find(|it| it.1 == number),
        };
        match self {
            Self::Date | Self::DateTime(_) | Self::Timestamp(_) if let Some(it) = infinity() => {
                write_string(it.0, out);
            }
            Self::Date => scalar::write_date(number as i32, out),
            Self::Time(unit) => scalar::write_time(number, unit, out),
            Self::DateTime(unit) => scalar::write_date_time(number.into(), unit, false, out),
            Self::Timestamp(unit) => scalar::write_date_time(number.into(), unit, true, out),
            Self::MicroDuration => scalar::write_duration(0, 0, number.into(), Unit::Micros, out),
            _ => scalar::write_integer(number, out),
        }
    }

    pub fn write_bytes(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
        match (self, bytes.as_chunks()) {
            (Self::Decimal { scale, .. }, _) => {
                let number = Decimal::from_bytes(bytes, scale);
                (number.ok_or_else(|| Misfit::new("is a decimal of over 20,000 digits"))?)
                    .write(out);
            }
            (Self::Uuid, _) if let Ok(bytes) = bytes.try_into() => scalar::write_uuid(bytes, out),
            (Self::Duration, (&[months, days, millis], [])) => {
                let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
                scalar::write_duration(
                    months.into(),
                    days.into(),
                    millis.into(),
                    Unit::Millis,
                    out,
                );
            }
            (Self::Bits(length), _) => {
                let bit = |at: usize| bytes.get(at / 8).map_or(0, |byte| byte >> (at % 8) & 1);
                let used = (0..bytes.len() * 8)
                    .rfind(|&at| bit(at) == 1)
                    .map_or(0, |at| at + 1);
                out.push(b'"');
                out.extend(
                    (0..used.max(length.unwrap_or(0)))
                        .rev()
                        .map(|at| b'0' + bit(at)),
                );
                out.push(b'"');
            }
            _ => scalar::write_base64(bytes, out),
        }
        Ok(())
    }

    #[inline]
    pub fn write_text(self, text: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
        // MySQL lets an empty string into a JSON column.
        if self != Self::Json || text.is_empty() || text == UNAVAILABLE {
            write_string(text, out);
            return Ok(());
        }
        match Tree::default().parse(text.as_bytes()) {
            Ok(value) => value.write(out),
            Err(error) => {
                return Err(Misfit::new(format!(
                    "should hold JSON, but {}",
                    error.message
                )));
            }
        }
        Ok(())
    }
}
