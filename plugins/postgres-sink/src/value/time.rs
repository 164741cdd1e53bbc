//! Gives a date or time one meaning, and writes it in ISO 8601, which no server setting changes.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, TimeDelta, Timelike};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::flaw::*;
use super::number::Decimal;
use super::rules::{AmbiguousTime, DateOrder, EpochUnit, Rules};
use super::time_parser::{Part, TimeOfDay, TimeParts, Zone};

const DAY: i64 = 86_400;
const BILLION: i128 = 1_000_000_000;

/// In these years, `20240301` is a date. As an epoch it would be within 1970.
const COMPACT_YEARS: std::ops::Range<i32> = 1000..3000;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Date,
    Timestamp,
    /// A timestamp with a time zone.
    Instant,
    Time,
    ZonedTime,
    Interval,
}

struct Moment {
    date: Option<NaiveDate>,
    time: TimeOfDay,
    zone: Option<Zone>,
}

impl Clock {
    pub fn rewrite(self, text: &str, places: u32, rules: &Rules) -> Outcome<Option<String>> {
        let unsigned = text.trim_start_matches(['-', '+']);
        if unsigned.eq_ignore_ascii_case("infinity") {
            return Ok(None);
        }
        let moment = match (Decimal::parse(text), rules.epoch_unit) {
            (Some(number), _) if self == Self::Interval => return span(&number, places, rules),
            (None, _) if self == Self::Interval => return worded_span(text, places, rules),
            (Some(number), Some(unit)) => self.epoch(&number, unit)?,
            (Some(_), None) => {
                let is_compact = |date: NaiveDate| COMPACT_YEARS.contains(&date.year());
                let moment = Moment::parse(text, rules).ok();
                let moment = moment.filter(|moment| moment.date.is_some_and(is_compact));
                let whole = text.split('.').next().unwrap_or(text);
                (moment.filter(|_| [8, 14].contains(&whole.len()))).ok_or(NO_UNIT)?
            }
            (None, _) => Moment::parse(text, rules)?,
        };
        self.write(moment, places, rules).map(Some)
    }

    /// A number counts from 1970 in UTC, or from midnight for a time of day.
    fn epoch(self, number: &Decimal, unit: EpochUnit) -> Outcome<Moment> {
        let (total, is_finer) = nanoseconds(number, unit)?;
        let seconds = total.div_euclid(BILLION).try_into().ok();
        let moment = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0));
        let moment = moment.filter(|moment| (1..=9999).contains(&moment.year()));
        let moment = moment.ok_or(OTHER_UNIT)?;
        let is_time = matches!(self, Self::Time | Self::ZonedTime);
        if is_time && !(0..DAY).contains(&moment.timestamp()) {
            return Err(OTHER_UNIT);
        }
        Ok(Moment {
            date: (!is_time).then(|| moment.date_naive()),
            time: TimeOfDay {
                seconds: moment.num_seconds_from_midnight(),
                nanoseconds: total.rem_euclid(BILLION) as u32,
                is_finer,
            },
            zone: (!is_time).then_some(Zone::Offset(0)),
        })
    }

    fn write(self, moment: Moment, places: u32, rules: &Rules) -> Outcome<String> {
        let Moment { date, time, zone } = moment;
        let drops_a_part = match self {
            Self::Date => time != TimeOfDay::default(),
            Self::Time | Self::ZonedTime => date.is_some(),
            _ => false,
        };
        if drops_a_part && !rules.round {
            return Err(LOST_PART);
        }
        let fraction = fraction(time.nanoseconds, time.is_finer, places, rules)?;
        if self == Self::Date {
            return Ok(with_date(date.ok_or(UNREADABLE)?, ""));
        }
        let is_zoned = matches!(self, Self::Instant | Self::ZonedTime);
        let zone = match zone {
            None if is_zoned => {
                let zone = rules.time_zone.as_ref().or(rules.server_zone.as_ref());
                zone.ok_or(NO_ZONE)?.clone()
            }
            None => Zone::Offset(0),
            Some(Zone::Shared) if is_zoned => rules.time_zone.clone().ok_or(SHARED_ZONE)?,
            Some(zone) => zone,
        };
        let offsets = date.and_then(|date| two_offsets(&zone, date, time.seconds));
        let zone = match offsets.filter(|_| is_zoned) {
            None => zone,
            Some([one, other]) => match rules.ambiguous_time.ok_or(CLOCK_CHANGE)? {
                AmbiguousTime::Earlier => Zone::Offset(one.max(other)),
                AmbiguousTime::Later => Zone::Offset(one.min(other)),
            },
        };
        let (shift, suffix) = match zone {
            // This type keeps the offset itself.
            Zone::Offset(east) if self == Self::ZonedTime => {
                let sign = if east < 0 { '-' } else { '+' };
                (0, format!("{sign}{}", clock(east.unsigned_abs())))
            }
            Zone::Offset(east) => (east, if is_zoned { "+00" } else { "" }.to_owned()),
            Zone::Named(name) if is_zoned => (0, format!(" {name}")),
            Zone::Session(_) => (0, " ".to_owned()),
            _ => return Err(LOST_ZONE),
        };
        let seconds = i64::from(time.seconds) - i64::from(shift);
        let show = |seconds| format!("{}{fraction}{suffix}", clock(seconds));
        match (self, date) {
            (Self::Time | Self::ZonedTime, _) if shift == 0 => Ok(show(time.seconds)),
            (Self::Time, _) => Ok(show(seconds.rem_euclid(DAY) as u32)),
            (_, None) => Err(UNREADABLE),
            (_, Some(date)) => {
                let midnight = date.and_time(NaiveTime::MIN);
                let moment = midnight.checked_add_signed(TimeDelta::seconds(seconds));
                let moment = moment.ok_or(NO_SUCH_DAY)?;
                let time = format!(" {}", show(moment.num_seconds_from_midnight()));
                Ok(with_date(moment.date(), &time))
            }
        }
    }
}

impl Moment {
    fn parse(text: &str, rules: &Rules) -> Outcome<Self> {
        let parsed = TimeParts::parse(text).ok_or(UNREADABLE)?;
        let date = match *parsed.parts {
            [] if parsed.time.is_some() => None,
            [first, second, third] => Some(date([first, second, third], parsed.is_bc, rules)?),
            _ => return Err(UNREADABLE),
        };
        Ok(Self {
            date,
            time: parsed.time.unwrap_or_default(),
            zone: parsed.zone,
        })
    }
}

fn date(parts: [Part; 3], is_bc: bool, rules: &Rules) -> Outcome<NaiveDate> {
    use DateOrder::{Dmy, Mdy, Ymd};
    use Part::{Month, Short, Year};
    let day = |year: u32, month, day| {
        let year = i32::try_from(year).ok().filter(|year| *year > 0)?;
        NaiveDate::from_ymd_opt(if is_bc { 1 - year } else { year }, month, day)
    };
    let full = |year: u32| {
        let first = u32::from(rules.two_digit_years_from.ok_or(NO_CENTURY)?);
        Ok(first + (year + 100 - first % 100) % 100)
    };
    match (parts, rules.date_order) {
        ([Year(y), Short(m) | Month(m), Short(d)], _)
        | ([Short(d), Month(m), Year(y)] | [Month(m), Short(d), Year(y)], _) => {
            day(y, m, d).ok_or(NO_SUCH_DAY)
        }
        ([Short(d), Short(m), Year(y)], Some(Dmy)) | ([Short(m), Short(d), Year(y)], Some(Mdy)) => {
            day(y, m, d).ok_or(OTHER_ORDER)
        }
        ([Short(a), Short(b), Year(y)], _) => match (day(y, a, b), day(y, b, a)) {
            (Some(one), Some(other)) if one != other => Err(NO_ORDER),
            (one, other) => one.or(other).ok_or(NO_SUCH_DAY),
        },
        ([Month(m), Short(d), Short(y)], _)
        | ([Short(d), Month(m), Short(y)], Some(Dmy | Mdy))
        | ([Short(d), Short(m), Short(y)], Some(Dmy))
        | ([Short(m), Short(d), Short(y)], Some(Mdy))
        | ([Short(y), Short(m) | Month(m), Short(d)], Some(Ymd)) => {
            day(full(y)?, m, d).ok_or(OTHER_ORDER)
        }
        ([Short(_), Short(_) | Month(_), Short(_)], None) => Err(NO_ORDER),
        _ => Err(UNREADABLE),
    }
}

/// The offsets around a change of the clocks that repeats or skips this local time, where the
/// server would just pick one.
fn two_offsets(zone: &Zone, date: NaiveDate, seconds: u32) -> Option<[i32; 2]> {
    let zone = match zone {
        // In a value, the server takes an abbreviation such as CET for a fixed offset.
        Zone::Named(name) if name.len() > 3 => TimeZone::get(name).ok()?,
        Zone::Session(name) => TimeZone::get(name).ok()?,
        _ => return None,
    };
    let local = i64::from(date.to_epoch_days()) * DAY + i64::from(seconds);
    let local = Offset::UTC.to_datetime(jiff::Timestamp::from_second(local).ok()?);
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { .. } => None,
        AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => {
            Some([before.seconds(), after.seconds()])
        }
    }
}

/// A number for an interval, which the server would take as seconds.
fn span(number: &Decimal, places: u32, rules: &Rules) -> Outcome<Option<String>> {
    if number.whole() == Some(0) {
        return Ok(None);
    }
    let (total, is_finer) = nanoseconds(number, rules.epoch_unit.ok_or(NO_UNIT)?)?;
    let fraction = fraction((total.abs() % BILLION) as u32, is_finer, places, rules)?;
    let sign = if total < 0 { "-" } else { "" };
    let seconds = total.abs() / BILLION;
    Ok(Some(format!("{sign}{seconds}{fraction} seconds")))
}

/// The server reads an interval with units one way only, but may round its seconds.
fn worded_span(text: &str, places: u32, rules: &Rules) -> Outcome<Option<String>> {
    let (_, end) = text.rsplit_once('.').unwrap_or_default();
    let unit = end.trim_start_matches(|sign: char| sign.is_ascii_digit());
    let digits = end[..end.len() - unit.len()].trim_end_matches('0');
    let is_seconds = unit.is_empty() || unit.trim_start().starts_with(['s', 'S']);
    match is_seconds && digits.len() > places as usize && !rules.round {
        true => Err(ROUNDED),
        false => Ok(None),
    }
}

/// And whether a fraction of one is left over.
fn nanoseconds(number: &Decimal, unit: EpochUnit) -> Outcome<(i128, bool)> {
    let (places, factor) = match unit {
        EpochUnit::Days => (9, DAY.into()),
        EpochUnit::S => (9, 1),
        EpochUnit::Ms => (6, 1),
        EpochUnit::Us => (3, 1),
        EpochUnit::Ns => (0, 1),
    };
    let count = number.shifted(places).ok_or(OTHER_UNIT)?;
    let total = count.checked_mul(factor).ok_or(OTHER_UNIT)?;
    Ok((total, !number.fits(places)))
}

fn fraction(nanoseconds: u32, is_finer: bool, places: u32, rules: &Rules) -> Outcome<String> {
    let fits = !is_finer && nanoseconds.is_multiple_of(10_u32.pow(9 - places));
    match nanoseconds {
        _ if !fits && !rules.round => Err(ROUNDED),
        0 => Ok(String::new()),
        _ => Ok(format!(".{nanoseconds:09}")),
    }
}

fn clock(seconds: u32) -> String {
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!("{hours:02}:{minutes:02}:{:02}", seconds % 60)
}

fn with_date(date: NaiveDate, time: &str) -> String {
    let (is_ad, year) = date.year_ce();
    let era = if is_ad { "" } else { " BC" };
    format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}
