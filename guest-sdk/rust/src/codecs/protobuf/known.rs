//! The well-known messages that stand for one value, such as a time.

use std::io::Write;

use crate::codecs::Misfit;
use crate::codecs::scalar::{self, Unit::Nanos};
use crate::codecs::strict::{self, Fit};
use crate::json::Part;

const NANOS_IN_A_SECOND: i128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Known {
    /// It is its only field: a wrapper, a `Struct` or a `ListValue`.
    Wrapper,
    /// Any JSON.
    Value,
    Decimal,
    Temporal(Temporal),
}

/// A message of up to four integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Temporal {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
}

impl Known {
    pub fn of(name: &str, fields: usize) -> Option<Self> {
        Some(match (name, fields) {
            ("google.protobuf.Value", 6) => Self::Value,
            ("google.protobuf.Struct", 1) => Self::Wrapper,
            (_, 1) if name.starts_with("google.protobuf.") && name.ends_with("Value") => {
                Self::Wrapper
            }
            ("confluent.type.Decimal", 3) => Self::Decimal,
            ("google.protobuf.Timestamp", 2) => Self::Temporal(Temporal::Timestamp),
            ("google.protobuf.Duration", 2) => Self::Temporal(Temporal::Duration),
            ("google.type.Date", 3) => Self::Temporal(Temporal::Date),
            ("google.type.TimeOfDay", 4) => Self::Temporal(Temporal::TimeOfDay),
            _ => return None,
        })
    }
}

impl Temporal {
    pub fn write(self, fields: [i64; 4], out: &mut Vec<u8>) -> Fit {
        let nanos = |seconds, nanos| i128::from(seconds) * NANOS_IN_A_SECOND + i128::from(nanos);
        match (self, fields) {
            (Self::Timestamp, [seconds, rest @ 0..1_000_000_000, ..]) => {
                scalar::write_date_time(nanos(seconds, rest), Nanos, true, out);
            }
            (
                Self::Duration,
                [
                    seconds @ -315_576_000_000..=315_576_000_000,
                    rest @ -999_999_999..1_000_000_000,
                    ..,
                ],
            ) => {
                scalar::write_duration(0, 0, nanos(seconds, rest), Nanos, out);
            }
            // A zero stands for a part that is left out, as the year of a birthday may be.
            (Self::Date, [year @ 0..=9999, month @ 0..=12, day @ 0..=31, _]) => {
                write!(out, "\"{year:04}-{month:02}-{day:02}\"").expect("memory takes any write");
            }
            (
                Self::TimeOfDay,
                [
                    hours @ 0..=24,
                    minutes @ 0..60,
                    seconds @ 0..=60,
                    rest @ 0..1_000_000_000,
                ],
            ) => {
                let count = nanos((hours * 60 + minutes) * 60 + seconds, rest);
                scalar::write_time(count as i64, Nanos, out);
            }
            _ => return Err(Misfit::new(format!("is out of range for a {self:?}"))),
        }
        Ok(())
    }

    pub fn read(self, part: Part<'_>) -> Fit<[i64; 4]> {
        let wanted = match self {
            Self::Timestamp => "a time with a zone, such as \"2024-02-29T23:59:07Z\"",
            Self::Duration => "a duration such as \"PT1H2M3S\" or \"3723s\"",
            Self::Date => "a date such as \"2024-02-29\"",
            Self::TimeOfDay => "a time such as \"23:59:07\"",
        };
        strict::parsed(part, wanted, |text| self.parse(text))
    }

    fn parse(self, text: &str) -> Option<[i64; 4]> {
        let pair =
            |seconds: i128, nanos: i128| Some([seconds.try_into().ok()?, nanos as i64, 0, 0]);
        match self {
            Self::Timestamp => {
                let (count, _) = scalar::parse_date_time(text, Nanos).filter(|it| it.1)?;
                pair(
                    count.div_euclid(NANOS_IN_A_SECOND),
                    count.rem_euclid(NANOS_IN_A_SECOND),
                )
            }
            Self::Duration => {
                let iso = text
                    .strip_suffix('s')
                    .map(|seconds| format!("PT{seconds}S"));
                match scalar::parse_duration(iso.as_deref().unwrap_or(text), Nanos)? {
                    (0, 0, count) => pair(count / NANOS_IN_A_SECOND, count % NANOS_IN_A_SECOND),
                    _ => None,
                }
            }
            Self::Date => {
                let mut parts = text.splitn(3, '-').map(|it| it.parse::<u16>().ok());
                let [year, month, day] = [parts.next()??, parts.next()??, parts.next()??];
                let is_partial = (month == 0 || day == 0) && month <= 12;
                let is_valid =
                    text.len() == 10 && (is_partial || scalar::parse_date(text).is_some());
                is_valid.then(|| [year, month, day, 0].map(i64::from))
            }
            Self::TimeOfDay => {
                let count = scalar::parse_time(text, Nanos)?;
                let (seconds, nanos) = (count / 1_000_000_000, count % 1_000_000_000);
                (0..=86_400_000_000_000).contains(&count).then_some([
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60,
                    nanos,
                ])
            }
        }
    }
}
