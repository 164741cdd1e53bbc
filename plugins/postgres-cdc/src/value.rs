//! From PostgreSQL's text for a value to JSON, as `docs/plugins/change-events.md` describes it.
//!
//! Text that is not as expected stays a string, so nothing is lost.

use std::io::Write;

use penstock_sdk::cdc::Value;
use penstock_sdk::json::write_string;

/// How the values of a type are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Codec {
    Text,
    Boolean,
    Number,
    /// With the decimal places of the server's currency.
    Money(usize),
    Bytes,
    /// A date or a timestamp.
    Moment,
    Time,
    Json,
    /// With the delimiter of its elements.
    Array(Box<Codec>, char),
}

impl Codec {
    pub fn write(&self, text: &str, out: &mut Vec<u8>) {
        let start = out.len();
        let written = match self {
            Self::Text => None,
            Self::Boolean => put(if text == "t" { "true" } else { "false" }, out),
            // Only NaN and the infinities end in a letter.
            Self::Number if !text.ends_with(|it: char| it.is_ascii_digit()) => None,
            Self::Number | Self::Json => put(text, out),
            Self::Money(places) => money(text, *places, out),
            Self::Bytes => bytes(text, out),
            Self::Moment => moment(text, out),
            Self::Time => {
                out.push(b'"');
                time(text, out).and_then(|()| put("\"", out))
            }
            Self::Array(element, delimiter) => array(text, element, *delimiter, out),
        };
        if written.is_none() {
            out.truncate(start);
            write_string(text, out);
        }
    }
}

fn put(text: &str, out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(text.as_bytes());
    Some(())
}

/// Each locale has its own symbol and separators, and may show a debt in brackets.
fn money(text: &str, places: usize, out: &mut Vec<u8>) -> Option<()> {
    let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
    let (whole, fraction) = digits.split_at(digits.len().checked_sub(places)?);
    let sign = if text.contains(['-', '(', '−']) {
        "-"
    } else {
        ""
    };
    let point = if places > 0 { "." } else { "" };
    write!(out, "\"{sign}{whole}{point}{fraction}\"").ok()
}

fn bytes(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let bytes = hex::decode(text.strip_prefix("\\x")?).ok()?;
    out.reserve(bytes.len() / 3 * 4 + 8);
    Value::Binary(&bytes).write(out);
    Some(())
}

/// Reads `2024-02-29`, which ` 23:59:07.12`, `+00` and ` BC` may follow.
fn moment(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (text, is_bc) = without(text, " BC");
    let (text, is_utc) = without(text, "+00");
    let (year, rest) = text.split_at(text.bytes().position(|it| !it.is_ascii_digit())?);
    let (day, clock) = rest.split_at_checked("-02-29".len())?;
    out.push(b'"');
    match (year.len(), is_bc) {
        (4, false) => put(year, out)?,
        _ => match year.parse::<i64>().ok()? {
            // ISO 8601 has a year 0.
            1 if is_bc => put("0000", out)?,
            year => write!(out, "{:+07}", if is_bc { 1 - year } else { year }).ok()?,
        },
    }
    put(day, out)?;
    if !clock.is_empty() {
        out.push(b'T');
        time(clock.strip_prefix(' ')?, out)?;
    }
    put(if is_utc { "Z\"" } else { "\"" }, out)
}

fn without<'a>(text: &'a str, suffix: &str) -> (&'a str, bool) {
    (text.strip_suffix(suffix)).map_or((text, false), |rest| (rest, true))
}

/// Gives a fraction three or six digits.
fn time(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let places = text.len().saturating_sub("23:59:07.".len());
    put(text, out)?;
    put(&"00"[..places.next_multiple_of(3) - places], out)
}

/// Reads `{{1,NULL},{"a \"b\"",c}}`. One that begins with its bounds is not for JSON to hold.
fn array(text: &str, element: &Codec, delimiter: char, out: &mut Vec<u8>) -> Option<()> {
    let (mut rest, mut unescaped) = (Some(text).filter(|it| it.starts_with('{'))?, String::new());
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        rest = match first {
            '{' => put("[", out).and(Some(after))?,
            '}' => put("]", out).and(Some(after))?,
            _ if first == delimiter => put(",", out).and(Some(after))?,
            '"' => {
                let after = unquote(after, &mut unescaped)?;
                element.write(&unescaped, out);
                after
            }
            _ => {
                let (word, after) = rest.split_at(rest.find([delimiter, '}'])?);
                match word {
                    "NULL" => put("null", out)?,
                    _ => element.write(word, out),
                }
                after
            }
        };
    }
    Some(())
}

/// Gives what follows the closing quote.
fn unquote<'a>(text: &'a str, unescaped: &mut String) -> Option<&'a str> {
    unescaped.clear();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some(characters.as_str()),
            '\\' => unescaped.push(characters.next()?),
            other => unescaped.push(other),
        }
    }
}
