//! Dates and times in ISO 8601. They have types of their own, as the calendar crates refuse some
//! that databases hold: MySQL's zero dates, and years beyond a few hundred thousand in MongoDB.

use std::fmt;

use chrono::{DateTime, Datelike, Timelike};

/// The calendar repeats itself after this long.
const SECONDS_IN_400_YEARS: i64 = 146_097 * 86_400;

/// A date, which need not be in the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    /// With its sign.
    pub year: i64,
    /// From 1, or 0 in a zero date.
    pub month: u8,
    /// From 1, or 0 in a zero date.
    pub day: u8,
}

impl fmt::Display for Date {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { year, month, day } = self;
        match year {
            0..=9999 => write!(formatter, "{year:04}-{month:02}-{day:02}"),
            _ => write!(formatter, "{year:+07}-{month:02}-{day:02}"),
        }
    }
}

/// A time, whose hour may be past 23.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// From 0.
    pub hour: u32,
    /// From 0 to 59.
    pub minute: u8,
    /// From 0 to 59.
    pub second: u8,
    /// The fraction of the second.
    pub microsecond: u32,
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hour, minute, second) = (self.hour, self.minute, self.second);
        write!(formatter, "{hour:02}:{minute:02}:{second:02}")?;
        match self.microsecond {
            0 => Ok(()),
            fraction if fraction % 1000 == 0 => write!(formatter, ".{:03}", fraction / 1000),
            fraction => write!(formatter, ".{fraction:06}"),
        }
    }
}

pub(super) fn in_utc(seconds: i64, microsecond: u32) -> (Date, Time) {
    let like = DateTime::from_timestamp(seconds.rem_euclid(SECONDS_IN_400_YEARS), 0);
    let like = like.expect("it is within 400 years of 1970").naive_utc();
    let date = Date {
        year: i64::from(like.year()) + 400 * seconds.div_euclid(SECONDS_IN_400_YEARS),
        month: like.month() as u8,
        day: like.day() as u8,
    };
    let time = Time {
        hour: like.hour(),
        minute: like.minute() as u8,
        second: like.second() as u8,
        microsecond,
    };
    (date, time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_day_of_eight_centuries_follows_the_one_before() {
        let mut days = -135_140;
        for year in 1600..2400 {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let february = 28 + u8::from(is_leap);
            let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
            for (month, length) in (1..).zip(lengths) {
                for day in 1..=length {
                    assert_eq!(in_utc(days * 86_400, 0).0, Date { year, month, day });
                    days += 1;
                }
            }
        }
    }
}
