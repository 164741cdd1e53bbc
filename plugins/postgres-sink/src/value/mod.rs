//! From a JSON value to the text that PostgreSQL reads for a column.
//!
//! Where the server would guess or round, the value is put in a form that has one reading, or is
//! rejected with the setting that settles it.

mod bare;
mod flaw;
mod iso;
mod literal;
mod number;
mod rules;
#[cfg(test)]
mod tests;
mod time;
mod time_parser;

use std::borrow::Cow;
use std::slice;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use self::bare::is_bare;
pub use self::flaw::{BROKEN_STRING, Flaw};
use self::flaw::{
    DECIMAL_COMMA, JSON_IN_STRING, MERE_TEXT, NO_ENCODING, NOT_BASE64, Outcome, ROUNDED,
};
use self::literal::Syntax;
use self::number::Decimal;
pub use self::rules::{AmbiguousTime, Binary, DateOrder, EpochUnit, JsonStrings, Rules};
pub use self::time::Clock;
pub use self::time_parser::Zone;

/// PostgreSQL's own limit. What lies deeper is passed on as an element, for the server to judge.
const MAX_DIMENSIONS: usize = 6;

/// A column's type, with its domains looked through.
#[derive(Clone)]
pub enum Type {
    Single(Kind),
    /// With the delimiter of its elements.
    Array(Box<Type>, char),
    /// Or a multirange.
    Range(Box<Type>),
    Composite(Vec<Type>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Any type of which the empty string may be a value.
    Text,
    /// Text that is compared without its case, or without its trailing spaces.
    Caseless,
    Padded,
    /// Text of this many characters. The server refuses more, unless they are spaces.
    Limited(usize),
    /// Text that the server cuts to this many bytes.
    Cut(usize),
    Json,
    Bytes,
    Integer,
    /// With the number of decimal places that it keeps.
    Decimal(Option<i64>),
    Money(i64),
    Real,
    Double,
    /// With the number of decimal places of its seconds.
    Time(Clock, u32),
    /// An interval that drops what is smaller than this unit, as `interval day` does.
    Coarse(&'static str),
    Boolean,
    Uuid,
    /// Any other.
    NeverEmpty,
}

/// A JSON string, which is borrowed unless it has escapes.
#[derive(Default, serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Default for Type {
    fn default() -> Self {
        Self::Single(Kind::Text)
    }
}

impl Type {
    /// For one valid JSON value, with no space around it. `None` is NULL.
    pub fn read<'a>(&self, json: &'a str, rules: &Rules) -> Outcome<Option<Cow<'a, str>>> {
        let text = match (self, json.as_bytes()) {
            (_, b"null") => return Ok(None),
            (Self::Single(Kind::Json), _) => return document(json, rules),
            (Self::Array(of, delimiter), [b'[', ..]) => {
                return Ok(Some(of.array(json, *delimiter, 1, rules)?.into()));
            }
            // Such as "007" from MongoDB, in a field that first held numbers.
            (Self::Single(Kind::Integer | Kind::Decimal(_) | Kind::Boolean), [b'"', ..])
                if rules.is_change && !spells_a_value(&string(json)?) =>
            {
                return Err(MERE_TEXT);
            }
            // CSV has no other way to say NULL.
            (_, b"\"\"") if !self.may_be_empty() && !rules.is_change => return Ok(None),
            (_, [b'"', ..]) => string(json)?,
            (Self::Single(Kind::Integer), _) if json.contains(['.', 'e', 'E']) => {
                let whole = Decimal::parse(json).and_then(|number| number.whole());
                whole.map_or(json.into(), |whole| whole.to_string().into())
            }
            _ => json.into(),
        };
        match self {
            // A CSV cell that holds a JSON array, within which a string is just a string.
            Self::Array(of, delimiter) if text.starts_with('[') && is_json(&text) => {
                let rules = Rules {
                    json_strings: Some(JsonStrings::Keep),
                    ..rules.clone()
                };
                Ok(Some(of.array(&text, *delimiter, 1, &rules)?.into()))
            }
            _ => self.read_text(text, rules).map(Some),
        }
    }

    /// For text that is not wrapped in JSON, such as a part of a literal.
    pub fn read_text<'a>(&self, text: Cow<'a, str>, rules: &Rules) -> Outcome<Cow<'a, str>> {
        let (syntax, members) = match self {
            Self::Single(kind) => return Ok(kind.rewrite(&text, rules)?.map_or(text, Cow::Owned)),
            Self::Array(of, delimiter) => (Syntax::Array(*delimiter), slice::from_ref(&**of)),
            Self::Range(of) => (Syntax::Range, slice::from_ref(&**of)),
            Self::Composite(members) => (Syntax::Composite, &members[..]),
        };
        let rewritten = literal::rewrite(syntax, &text, |index, part| match members.get(index) {
            Some(of) => of.read_text(part.into(), rules),
            None => Ok(part.into()),
        })?;
        Ok(rewritten.map_or(text, Cow::Owned))
    }

    /// One spelling for all that `read` gives for equal values, or `None` if only the server knows.
    pub fn canonical(&self, text: &str) -> Option<String> {
        let Self::Single(kind) = self else {
            return Some(text.to_owned());
        };
        let word = || text.trim().to_lowercase();
        Some(match *kind {
            Kind::Text | Kind::Time(..) | Kind::Coarse(_) | Kind::NeverEmpty | Kind::Money(_) => {
                text.to_owned()
            }
            Kind::Limited(most) | Kind::Cut(most) => text.chars().take(most).collect(),
            Kind::Caseless | Kind::Bytes => text.to_lowercase(),
            Kind::Padded => text.trim_end_matches(' ').to_owned(),
            Kind::Json => {
                let mut value: serde_json::Value = serde_json::from_str(text).ok()?;
                value.sort_all_objects();
                value.to_string()
            }
            Kind::Integer => Decimal::parse(text)?.to_string(),
            Kind::Decimal(scale) => match Decimal::parse(text) {
                Some(number) => number.rounded(scale).to_string(),
                None => word(),
            },
            Kind::Real => (word().parse::<f32>().ok()? + 0.0).to_string(),
            Kind::Double => (word().parse::<f64>().ok()? + 0.0).to_string(),
            Kind::Boolean => (word() == "on" || word().starts_with(['t', 'y', '1'])).to_string(),
            Kind::Uuid => word().chars().filter(char::is_ascii_hexdigit).collect(),
        })
    }

    fn may_be_empty(&self) -> bool {
        use Kind::{Bytes, Caseless, Cut, Limited, Padded, Text};
        matches!(
            self,
            Self::Single(Text | Caseless | Padded | Limited(_) | Cut(_) | Bytes)
        )
    }

    /// A literal with elements of this type.
    fn array(&self, json: &str, delimiter: char, depth: usize, rules: &Rules) -> Outcome<String> {
        let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| BROKEN_STRING)?;
        let nests =
            depth < MAX_DIMENSIONS && !matches!(self, Self::Single(Kind::Json) | Self::Array(..));
        let mut array = String::from('{');
        for (index, element) in elements.into_iter().enumerate() {
            if index > 0 {
                array.push(delimiter);
            }
            if nests && element.get().starts_with('[') {
                array += &self.array(element.get(), delimiter, depth + 1, rules)?;
            } else if let Some(text) = self.read(element.get(), rules)? {
                literal::quote(&text, &mut array);
            } else {
                array += "NULL";
            }
        }
        Ok(array + "}")
    }
}

impl Kind {
    /// `None` if the server can only read the text as it was meant, or refuse it.
    fn rewrite(self, text: &str, rules: &Rules) -> Outcome<Option<String>> {
        let is_exact = match self {
            Self::Time(clock, places) if rules.is_change && iso::suits(text, clock, places) => {
                return Ok(iso::with_era(text));
            }
            Self::Time(Clock::Date, _) if iso::is_plain_date(text) => return Ok(None),
            Self::Time(clock, places) => return clock.rewrite(text.trim(), places, rules),
            Self::Bytes => return bytes(text, rules.binary),
            Self::Money(_) if !number::has_plain_groups(text) => return Err(DECIMAL_COMMA),
            Self::Coarse(_) if rules.round => {
                return Clock::Interval.rewrite(text.trim(), 0, rules);
            }
            _ if rules.round => true,
            Self::Coarse(unit) if rules.is_change && iso::is_in_whole(unit, text) => true,
            Self::Coarse(unit) => (text.trim().split_once(' ')).is_some_and(|(count, word)| {
                count.parse::<i64>().is_ok() && word.trim_end_matches('s') == unit
            }),
            Self::Limited(most) => {
                text.chars().count() <= most || text.trim_end_matches(' ').chars().count() > most
            }
            // A `"char"` beyond ASCII is written in octal.
            Self::Cut(1)
                if matches!(
                    text.as_bytes(),
                    [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7']
                ) =>
            {
                true
            }
            Self::Cut(most) => text.len() <= most,
            Self::Decimal(Some(scale)) => number::fits(text, scale),
            Self::Money(scale) => number::fits(&text.replace(['$', ',', '(', ')'], ""), scale),
            Self::Real => number::survives::<f32>(text, f32::DIGITS),
            Self::Double => number::survives::<f64>(text, f64::DIGITS),
            _ => true,
        };
        if is_exact { Ok(None) } else { Err(ROUNDED) }
    }
}

/// The value of a JSON number, if that is whole.
pub fn whole_number(json: &str) -> Option<i128> {
    json.parse().ok().or_else(|| Decimal::parse(json)?.whole())
}

/// For a `json` or `jsonb` column. Every CSV cell is a string, whatever it holds.
fn document<'a>(json: &'a str, rules: &Rules) -> Outcome<Option<Cow<'a, str>>> {
    if !json.starts_with('"') || rules.json_strings == Some(JsonStrings::Keep) {
        return Ok(Some(json.into()));
    }
    let text = string(json)?;
    match rules.json_strings {
        Some(_) if rules.is_change => Ok(Some(text)),
        Some(_) => Ok(Some(text).filter(|text| !["", "null"].contains(&text.trim()))),
        None if text.is_empty() || is_json(&text) => Err(JSON_IN_STRING),
        None => Ok(Some(json.into())),
    }
}

/// In PostgreSQL's hex format, whose `\x` cannot begin base64 or bare hex.
fn bytes(text: &str, binary: Option<Binary>) -> Outcome<Option<String>> {
    let bytes = match binary {
        Some(Binary::Text) => text.into(),
        _ if text.is_empty() || text.starts_with(r"\x") => return Ok(None),
        Some(Binary::Hex) => {
            let digits = text.strip_prefix("0x").unwrap_or(text);
            return Ok(Some(format!(r"\x{digits}")));
        }
        Some(Binary::Base64) => {
            let bare = text.replace(['\r', '\n'], "");
            let bare = bare.trim_end_matches('=');
            (STANDARD_NO_PAD.decode(bare))
                .or_else(|_| URL_SAFE_NO_PAD.decode(bare))
                .map_err(|_| NOT_BASE64)?
        }
        None => return Err(NO_ENCODING),
    };
    Ok(Some(format!(r"\x{}", hex::encode(bytes))))
}

/// `json` has been parsed once, as a string.
fn string(json: &str) -> Outcome<Cow<'_, str>> {
    if is_bare(json) {
        return Ok(json[1..json.len() - 1].into());
    }
    let Text(text) = serde_json::from_str(json).map_err(|_| BROKEN_STRING)?;
    Ok(text)
}

/// Whether it is a number or a boolean just as a database would write one.
fn spells_a_value(text: &str) -> bool {
    ["NaN", "Infinity", "-Infinity"].contains(&text) || text.trim() == text && is_json(text)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
