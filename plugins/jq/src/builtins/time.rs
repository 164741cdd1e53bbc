//! Dates. A time is seconds since the Unix epoch, or jq's array of its parts in UTC.

use std::fmt::Display;

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::table::builtins;
use crate::value::{Error, Outcome, Val, describe, expected, fail};

const ISO: &str = "%Y-%m-%dT%H:%M:%SZ";

/// As seconds this is in the year 5138, and as milliseconds in 1973.
const FIRST_IN_MILLISECONDS: f64 = 1e11;

builtins! {
    "now" / 0 => |_, _| Ok(seconds(Timestamp::now())),
    "gmtime" / 0 => |input, _| Ok(parts(time(&input)?)),
    "mktime" / 0 => |input, _| Ok(time(&input)?.as_second().into()),
    "todate" / 0 => |input, _| format(&input, ISO, TimeZone::UTC),
    "todate" / 1 => |input, it| format(&input, "%Y-%m-%dT%H:%M:%S%:z", zone(&it[0])?),
    "strftime" / 1 => |input, it| format(&input, it[0].string()?, TimeZone::UTC),
    "strftime" / 2 => |input, it| format(&input, it[0].string()?, zone(&it[1])?),
    "fromdate" / 0 => |input, _| from_iso(&input, None),
    "fromdate" / 1 => |input, it| from_iso(&input, Some(zone(&it[0])?)),
    "strptime" / 1 => |input, it| parse(&input, it[0].string()?, &TimeZone::UTC),
    "strptime" / 2 => |input, it| parse(&input, it[0].string()?, &zone(&it[1])?),
    "fromepoch" / 0 => |input, _| from_either_unit(input),
    "fromepoch" / 1 => |input, unit| super::text::to_number(input)? / per_second(&unit[0])?.into(),
    "toepoch" / 1 => |input, unit| to_epoch(&input, per_second(&unit[0])?),
}

pub fn zone(name: &Val) -> Outcome<TimeZone> {
    let wanted = "the name of a time zone, such as \"Europe/Paris\"";
    TimeZone::get(name.string()?).map_err(|_| expected(wanted, name))
}

fn time(value: &Val) -> Outcome<Timestamp> {
    if let Some(seconds) = value.as_f64() {
        // A float has no more digits than these for a time of our day.
        let micros = Some((seconds * 1e6).round()).filter(|micros| micros.is_finite());
        let time = micros.and_then(|micros| Timestamp::from_microsecond(micros as i64).ok());
        let wanted = "a time in seconds; `fromepoch` reads milliseconds";
        return time.ok_or_else(|| expected(wanted, value));
    }
    let numbers = value
        .as_array()
        .and_then(|it| it.iter().map(Val::as_f64).collect());
    let time = numbers.and_then(|numbers: Vec<f64>| from_parts(&numbers));
    time.ok_or_else(|| {
        expected(
            "a time; `fromdate` and `strptime` read one from text",
            value,
        )
    })
}

/// Parts that are out of range carry over, so that adding to a day gives a later date.
fn from_parts(parts: &[f64]) -> Option<Timestamp> {
    let &[year, month, day, hour, minute, second, ..] = parts else {
        return None;
    };
    let (year, month) = (year + (month / 12.0).floor(), month.rem_euclid(12.0));
    let first = Date::new(i16::try_from(year as i64).ok()?, month as i8 + 1, 1).ok()?;
    let micros = ((((day - 1.0) * 24.0 + hour) * 60.0 + minute) * 60.0 + second) * 1e6;
    let rest = SignedDuration::from_micros(micros.round() as i64);
    let start = first.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp();
    start.checked_add(rest).ok()
}

fn parts(time: Timestamp) -> Val {
    let time = TimeZone::UTC.to_datetime(time);
    let second = f64::from(time.second()) + f64::from(time.subsec_nanosecond()) / 1e9;
    let weekday = time.weekday().to_sunday_zero_offset();
    let [month, day, hour, minute, weekday] = [
        time.month() - 1,
        time.day(),
        time.hour(),
        time.minute(),
        weekday,
    ]
    .map(f64::from);
    let [year, day_of_year] = [time.year(), time.day_of_year() - 1].map(f64::from);
    let parts = [year, month, day, hour, minute, second, weekday, day_of_year];
    parts.into_iter().map(Val::from).collect()
}

fn seconds(time: Timestamp) -> Val {
    match time.subsec_nanosecond() {
        0 => time.as_second().into(),
        _ => (time.as_microsecond() as f64 / 1e6).into(),
    }
}

fn format(value: &Val, format: &str, zone: TimeZone) -> Outcome {
    let time = BrokenDownTime::from(&time(value)?.to_zoned_datetime(zone));
    let text = time.to_string_with_config(&Config::new().custom(PosixCustom::new()), format);
    text.map(Val::from)
        .map_err(|why| fail([], format!("the format {format:?} is wrong: {why}")))
}

/// A time with no offset is in `zone`.
fn from_iso(value: &Val, zone: Option<TimeZone>) -> Outcome {
    let text = value.string()?;
    let time = match (text.parse::<Timestamp>(), text.parse::<DateTime>(), zone) {
        (Ok(time), ..) => Ok(time),
        (_, Ok(local), Some(zone)) => zone.to_ambiguous_timestamp(local).unambiguous(),
        (_, Ok(_), None) => {
            let why = "it has no offset, so name its zone, as in `fromdate(\"UTC\")`";
            return Err(unreadable(value, "ISO 8601", why));
        }
        (_, Err(why), _) => Err(why),
    };
    time.map(seconds)
        .map_err(|why| unreadable(value, "ISO 8601", why))
}

fn parse(value: &Val, format: &str, zone: &TimeZone) -> Outcome {
    let text = value.string()?;
    // Of the abbreviations for zones, only these say which is meant.
    let universal = ["UTC", "GMT"]
        .into_iter()
        .find(|it| format.contains("%Z") && text.contains(it));
    let plain = format.replace("%Z", universal.unwrap_or("%Z"));
    let time = BrokenDownTime::parse(plain, text).and_then(|mut parsed| {
        if parsed.offset().is_some() || parsed.timestamp().is_some() {
            return parsed.to_timestamp();
        }
        if parsed.month().is_some() && parsed.day().is_none() {
            parsed.set_day(Some(1))?;
        }
        let zone = if universal.is_some() {
            &TimeZone::UTC
        } else {
            zone
        };
        zone.to_ambiguous_timestamp(parsed.to_datetime()?)
            .unambiguous()
    });
    time.map(parts)
        .map_err(|why| unreadable(value, format_args!("{format:?}"), why))
}

fn unreadable(value: &Val, format: impl Display, why: impl Display) -> Error {
    fail(
        [value],
        format!(
            "{} is not a date in the format {format}: {why}",
            describe(value)
        ),
    )
}

fn from_either_unit(value: Val) -> Outcome {
    let number = super::text::to_number(value.clone())?;
    match number.float()?.abs() / FIRST_IN_MILLISECONDS {
        ..1.0 => Ok(number),
        ..1000.0 => number / Val::from(1000_i64),
        _ => Err(expected(
            "in seconds or milliseconds; name its unit, as in `fromepoch(\"us\")`",
            &value,
        )),
    }
}

fn to_epoch(value: &Val, per_second: i64) -> Outcome {
    let count = time(value)?
        .as_nanosecond()
        .div_euclid((1_000_000_000 / per_second).into());
    i64::try_from(count)
        .map(Val::from)
        .map_err(|_| expected("a time that fits that unit", value))
}

fn per_second(unit: &Val) -> Outcome<i64> {
    let power = ["s", "ms", "us", "ns"]
        .iter()
        .position(|it| unit.as_str() == Some(it));
    let power = power.ok_or_else(|| expected("\"s\", \"ms\", \"us\" or \"ns\"", unit))?;
    Ok(1000_i64.pow(power as u32))
}
