//! Dates and times in ISO 8601, over all that 64 bits can count, where the calendar crates stop at
//! some year. A parser gives `None` where it would have to round.

use super::{Decimal, write_integer};

const SECONDS_IN_A_DAY: i64 = 86_400;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// From 1 March of the year 0 to 1970. Years that start in March have their leap day last.
const DAYS_TO_EPOCH: i64 = 719_468;

/// What a time is counted in. Its number is that of the digits after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unit {
    Seconds = 0,
    Millis = 3,
    Micros = 6,
    Nanos = 9,
}

impl Unit {
    /// The whole seconds of a count, and the nanoseconds after them.
    fn split(self, count: i128) -> (i64, u32) {
        let per_second = self.per_second() as i64;
        // Division in 128 bits is a slow library call.
        let seconds = match i64::try_from(count) {
            Ok(count) => count.div_euclid(per_second),
            Err(_) => count.div_euclid(per_second.into()) as i64,
        };
        let rest = (count as i64).wrapping_sub(seconds.wrapping_mul(per_second));
        (seconds, (rest * (1_000_000_000 / per_second)) as u32)
    }

    /// Counts seconds such as `7.120`.
    fn count(self, seconds: &str) -> Option<i128> {
        let scaled = Decimal::parse(seconds)?.shifted(self as i32)?;
        Some(i64::try_from(scaled.to_integer()?).ok()?.into())
    }

    fn per_second(self) -> i128 {
        [1, 1_000, 1_000_000, 1_000_000_000][self as usize / 3]
    }
}

/// A date, from the days since 1970.
pub fn write_date(days: i32, out: &mut Vec<u8>) {
    out.push(b'"');
    date(days.into(), out);
    out.push(b'"');
}

/// A time of day. As MySQL's `TIME`, it may be negative or past 24 hours.
pub fn write_time(count: i64, unit: Unit, out: &mut Vec<u8>) {
    out.extend_from_slice(if count < 0 { b"\"-" } else { b"\"" });
    let (seconds, nanos) = unit.split(i128::from(count).abs());
    clock(seconds.cast_unsigned(), nanos, out);
    out.push(b'"');
}

/// A date and time, from a count since 1970. One in UTC ends in `Z`.
pub fn write_date_time(count: i128, unit: Unit, is_utc: bool, out: &mut Vec<u8>) {
    let (seconds, nanos) = unit.split(count);
    out.push(b'"');
    date(seconds.div_euclid(SECONDS_IN_A_DAY), out);
    out.push(b'T');
    clock(seconds.rem_euclid(SECONDS_IN_A_DAY) as u64, nanos, out);
    out.extend_from_slice(if is_utc { b"Z\"" } else { b"\"" });
}

/// A length of time such as `P1M2DT3H4M5.600S`, where each part has its own sign.
pub fn write_duration(months: i64, days: i64, count: i128, unit: Unit, out: &mut Vec<u8>) {
    let (seconds, nanos) = unit.split(count.abs());
    let part = |number: i64, letter: u8, out: &mut Vec<u8>| {
        if number != 0 {
            write_integer(number, out);
            out.push(letter);
        }
    };
    out.extend_from_slice(b"\"P");
    part(months, b'M', out);
    part(days, b'D', out);
    out.push(b'T');
    part(seconds / 3600 * count.signum() as i64, b'H', out);
    part(seconds / 60 % 60 * count.signum() as i64, b'M', out);
    if count < 0 && (seconds % 60, nanos) != (0, 0) {
        out.push(b'-');
    }
    write_integer(seconds % 60, out);
    fraction(nanos, out);
    out.extend_from_slice(b"S\"");
}

fn date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = calendar(days);
    match year {
        0..=9999 => out.extend([pair(year as u64 / 100), pair(year as u64)].as_flattened()),
        _ => out.extend(format!("{year:+07}").bytes()),
    }
    let ([a, b], [c, d]) = (pair(month as u64), pair(day as u64));
    out.extend_from_slice(&[b'-', a, b, b'-', c, d]);
}

fn clock(seconds: u64, nanos: u32, out: &mut Vec<u8>) {
    if seconds >= 100 * 3600 {
        write_integer(seconds / 3600 / 100, out);
    }
    let [[a, b], [c, d], [e, f]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(pair);
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    fraction(nanos, out);
}

/// Three, six or nine digits, or none.
fn fraction(nanos: u32, out: &mut Vec<u8>) {
    let digits = match nanos {
        0 => return,
        _ if nanos.is_multiple_of(1_000_000) => 3,
        _ if nanos.is_multiple_of(1_000) => 6,
        _ => 9,
    };
    // The leading 1 keeps the zeros, and makes way for the point.
    let point = out.len();
    write_integer(1_000_000_000 + nanos, out);
    out[point] = b'.';
    out.truncate(point + 1 + digits);
}

fn pair(number: u64) -> [u8; 2] {
    [number / 10 % 10, number % 10].map(|digit| b'0' + digit as u8)
}

fn calendar(days: i64) -> (i64, i64, i64) {
    let era = (days + DAYS_TO_EPOCH).div_euclid(DAYS_IN_400_YEARS);
    let day = (days + DAYS_TO_EPOCH).rem_euclid(DAYS_IN_400_YEARS);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    (era * 400 + year + month / 10, (month + 2) % 12 + 1, day)
}

/// The days since 1970.
pub fn parse_date(text: &str) -> Option<i64> {
    let mut parts = text.rsplitn(3, '-');
    let (day, month) = (two_digits(parts.next()?)?, two_digits(parts.next()?)?);
    let year = i64::from(
        parts
            .next()
            .filter(|it| it.len() >= 4)?
            .parse::<i32>()
            .ok()?,
    );
    let march_year = year - i64::from(month < 3);
    let (era, within) = (march_year.div_euclid(400), march_year.rem_euclid(400));
    let in_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let days = era * DAYS_IN_400_YEARS + within * 365 + within / 4 - within / 100 + in_year;
    Some(days - DAYS_TO_EPOCH).filter(|&days| calendar(days) == (year, month, day))
}

/// The count since midnight.
pub fn parse_time(text: &str, unit: Unit) -> Option<i64> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let mut parts = magnitude.splitn(3, ':');
    let hours = parts.next().filter(|it| it.len() >= 2 && is_digits(it))?;
    let (minutes, seconds) = (two_digits(parts.next()?)?, parts.next()?);
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    if minutes > 59 || two_digits(whole)? > 59 || !is_digits(fraction) {
        return None;
    }
    let minutes = i128::from(hours.parse::<i64>().ok()?) * 60 + i128::from(minutes);
    let count = minutes * 60 * unit.per_second() + unit.count(seconds)?;
    (if magnitude.len() < text.len() {
        -count
    } else {
        count
    })
    .try_into()
    .ok()
}

/// The count since 1970, and whether the text has `Z` or an offset.
pub fn parse_date_time(text: &str, unit: Unit) -> Option<(i128, bool)> {
    let (day, rest) = text.split_once(['T', ' '])?;
    let (time, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let offset = match zone.split_at_checked(1) {
        None | Some(("Z", "")) => 0,
        Some(("Z", _)) => return None,
        Some((sign, offset)) => {
            let (hours, minutes) = offset.split_at_checked(2)?;
            let minutes = match minutes {
                "" => 0,
                _ => two_digits(minutes.strip_prefix(':').unwrap_or(minutes))?,
            };
            let hours = two_digits(hours).filter(|&hours| hours < 24 && minutes < 60)?;
            (hours * 60 + minutes) * if sign == "-" { -60 } else { 60 }
        }
    };
    let time = i128::from(parse_time(time, unit)?);
    let seconds = i128::from(parse_date(day)? * SECONDS_IN_A_DAY - offset);
    (time < i128::from(SECONDS_IN_A_DAY) * unit.per_second())
        .then(|| (seconds * unit.per_second() + time, !zone.is_empty()))
}

/// The months, the days, and the count of the rest.
pub fn parse_duration(text: &str, unit: Unit) -> Option<(i64, i64, i128)> {
    let text = text.strip_prefix('P').filter(|rest| !rest.is_empty())?;
    let (mut days, mut time) = text.split_once('T').unwrap_or((text, ""));
    let take = |text: &mut &str, letter| {
        let (number, rest) = text.split_once(letter).unwrap_or(("0", text));
        *text = rest;
        number.parse::<i32>().ok().map(i64::from)
    };
    let months = take(&mut days, 'Y')? * 12 + take(&mut days, 'M')?;
    let day_count = take(&mut days, 'D')?;
    let minutes = take(&mut time, 'H')? * 60 + take(&mut time, 'M')?;
    let seconds = match time {
        "" => 0,
        _ => unit.count(time.strip_suffix('S')?)?,
    };
    let count = i128::from(minutes) * 60 * unit.per_second() + seconds;
    days.is_empty().then_some((months, day_count, count))
}

fn two_digits(text: &str) -> Option<i64> {
    match *text.as_bytes() {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(((tens - b'0') * 10 + ones - b'0').into()),
        _ => None,
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}
