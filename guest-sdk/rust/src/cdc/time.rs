//! Dates and times in ISO 8601. The calendar crates refuse some that databases hold: MySQL's zero
//! dates, and years beyond a few hundred thousand in MongoDB.

use std::fmt;

const SECONDS_A_DAY: i64 = 86_400;

/// A date, which need not be in the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    pub year: i64,
    pub month: u8,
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
    pub hour: u32,
    pub minute: u8,
    pub second: u8,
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

pub(crate) fn in_utc(seconds: i64, microsecond: u32) -> (Date, Time) {
    let of_day = seconds.rem_euclid(SECONDS_A_DAY) as u32;
    let time = Time {
        hour: of_day / 3600,
        minute: (of_day / 60 % 60) as u8,
        second: (of_day % 60) as u8,
        microsecond,
    };
    (date_of(seconds.div_euclid(SECONDS_A_DAY)), time)
}

/// Years are counted from March here, which puts each leap day at the end of its cycle.
fn date_of(days_since_1970: i64) -> Date {
    const FIRST_OF_MARCH_2000: i64 = 11_017;
    const DAYS_IN_400_YEARS: i64 = 146_097;
    const MONTHS: [i64; 12] = [31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29];

    let days = days_since_1970 - FIRST_OF_MARCH_2000;
    let mut year = 2000 + 400 * days.div_euclid(DAYS_IN_400_YEARS);
    let mut days = days.rem_euclid(DAYS_IN_400_YEARS);
    for (years, length, last) in [(100, 36_524, 3), (4, 1461, 24), (1, 365, 3)] {
        let cycles = (days / length).min(last);
        year += cycles * years;
        days -= cycles * length;
    }
    let mut month = 0;
    while days >= MONTHS[month] {
        days -= MONTHS[month];
        month += 1;
    }
    Date {
        year: year + i64::from(month >= 10),
        month: ((month + 2) % 12 + 1) as u8,
        day: days as u8 + 1,
    }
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
                    assert_eq!(date_of(days), Date { year, month, day });
                    days += 1;
                }
            }
        }
    }
}
