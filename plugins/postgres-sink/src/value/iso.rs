//! Dates and times as change events have them, which the server reads nearly as they are. They
//! reach further into the past and the future than the calendar that other values are read with.

use chrono::NaiveDate;

use super::time::Clock;

/// Whether it is a day as `YYYY-MM-DD`, which is how most come, and how they would be rewritten.
pub fn is_plain_date(text: &str) -> bool {
    let number = |digits: &[u8]| {
        let add = |sum, digit: &u8| Some(sum * 10 + char::from(*digit).to_digit(10)?);
        digits.iter().try_fold(0, add)
    };
    let bytes @ [b'1'..=b'9', _, _, _, b'-', _, _, b'-', _, _] = text.as_bytes() else {
        return false;
    };
    let parts = [&bytes[..4], &bytes[5..7], &bytes[8..]].map(number);
    matches!(parts, [Some(y), Some(m), Some(d)] if NaiveDate::from_ymd_opt(y as i32, m, d).is_some())
}

/// Whether it is in ISO 8601, with just the parts that its column keeps.
pub fn suits(text: &str, clock: Clock, places: u32) -> bool {
    let form = match clock {
        Clock::Date => "-00-00",
        Clock::Timestamp | Clock::Instant => "-00-00T00:00:00",
        _ => return false,
    };
    let rest = year(text).map(|(_, rest)| rest);
    let Some((head, end)) = rest.and_then(|rest| rest.split_at_checked(form.len())) else {
        return false;
    };
    let fraction = match clock {
        Clock::Instant => end.strip_suffix('Z'),
        _ => Some(end),
    };
    let fits = |(sign, form): (u8, u8)| sign == form || form == b'0' && sign.is_ascii_digit();
    head.bytes().zip(form.bytes()).all(fits)
        && match fraction.map(str::as_bytes) {
            Some([]) => true,
            Some([b'.', digits @ ..]) if clock != Clock::Date => {
                let is_kept = |(place, digit): (u32, &u8)| place < places || *digit == b'0';
                digits.iter().all(u8::is_ascii_digit) && (0..).zip(digits).all(is_kept)
            }
            _ => false,
        }
}

/// `None` for a year of four digits. The server takes no sign, and has no year 0.
pub fn with_era(text: &str) -> Option<String> {
    match year(text)? {
        (year @ ..=0, rest) => Some(format!("{:04}{rest} BC", 1 - i64::from(year))),
        (year, rest) => (text.starts_with('+')).then(|| format!("{year:04}{rest}")),
    }
}

/// Whether it is a duration with nothing in it that is smaller than the unit.
pub fn is_in_whole(unit: &str, text: &str) -> bool {
    let Some(text) = text.strip_prefix('P') else {
        return false;
    };
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let (of_date, of_time) = match unit {
        "year" => ("Y", ""),
        "month" => ("YM", ""),
        "day" => ("YMD", ""),
        "hour" => ("YMD", "H"),
        _ => ("YMD", "HM"),
    };
    [(date, of_date), (time, of_time)]
        .iter()
        .all(|(text, kept)| {
            text.split_inclusive(char::is_alphabetic).all(|part| {
                let is_kept = part.ends_with(|it| kept.contains(it)) && !part.contains('.');
                is_kept || !part.contains(|it| matches!(it, '1'..='9'))
            })
        })
}

/// And what follows it.
fn year(text: &str) -> Option<(i32, &str)> {
    let (year, rest) = text.split_at(4 + text.get(4..)?.find('-')?);
    Some((year.parse().ok()?, rest))
}
