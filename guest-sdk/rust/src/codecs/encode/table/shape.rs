//! What a column holds.

use std::fmt;

use crate::codecs::encode::types::is_decimal;
use crate::schema::Type;

/// A decimal with more digits takes 16 bytes.
pub const MAX_INT64_PRECISION: u8 = 18;

#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub kind: Kind,
    /// By a setting or the source, and so not to be widened to another type.
    pub is_given: bool,
    /// It has had a value that the next wider kind could not hold: an integer that is no double, or
    /// a time that is out of reach in nanoseconds.
    pub is_wide: bool,
}

impl Shape {
    pub fn inferred(kind: Kind) -> Self {
        Self {
            kind,
            is_given: false,
            is_wide: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// It has had only nulls.
    Unknown,
    Boolean,
    Int16,
    Int32,
    Int64,
    Uint64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Digits as text, where no decimal has room for them.
    Numeric,
    Text,
    Bytes,
    Uuid,
    Date,
    Time {
        clock: Clock,
        nanos: bool,
    },
    Json,
    /// Anything, as CSV.
    Cell {
        escape_formulas: bool,
    },
    /// The names in a map.
    Key,
    Struct,
    List,
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    OfDay,
    Local,
    Utc,
}

impl From<&Type> for Kind {
    fn from(given: &Type) -> Self {
        let time = |clock| Self::Time {
            clock,
            nanos: false,
        };
        match *given {
            Type::Boolean => Self::Boolean,
            Type::Int16 => Self::Int16,
            Type::Int32 => Self::Int32,
            Type::Int64 => Self::Int64,
            Type::Uint64 => Self::Uint64,
            Type::Float32 => Self::Float32,
            Type::Float64 => Self::Float64,
            Type::Decimal { precision, scale } if is_decimal(precision, scale) => Self::Decimal {
                precision: precision as u8,
                scale: scale as u8,
            },
            Type::Decimal { .. } | Type::Numeric => Self::Numeric,
            Type::Text => Self::Text,
            Type::Bytes => Self::Bytes,
            Type::Uuid => Self::Uuid,
            Type::Date => Self::Date,
            Type::Time => time(Clock::OfDay),
            Type::DateTime => time(Clock::Local),
            Type::Timestamp => time(Clock::Utc),
            Type::Json => Self::Json,
            Type::List(_) => Self::List,
            Type::Map(_) => Self::Map,
            Type::Struct(_) => Self::Struct,
        }
    }
}

/// As the setting `types` has it.
impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "decimal({precision},{scale})"),
            Self::Time { clock, .. } => formatter.write_str(match clock {
                Clock::OfDay => "time",
                Clock::Local => "date-time",
                Clock::Utc => "timestamp",
            }),
            _ => formatter.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}
