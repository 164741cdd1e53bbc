//! From a JSON value to the text that PostgreSQL reads for a column. No number is ever parsed.

use std::borrow::Cow;

use serde_json::value::RawValue;

/// PostgreSQL's own limit. What lies deeper is passed on as an element, for the server to judge.
const MAX_DIMENSIONS: usize = 6;

/// More digits than any integer column holds.
const MAX_INTEGER_DIGITS: usize = 20;

#[derive(Clone, Copy, Default)]
pub struct Type {
    pub kind: Kind,
    /// Set for an array of `kind`.
    pub array_delimiter: Option<char>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// Any type of which the empty string may be a value.
    #[default]
    Text,
    Json,
    Integer,
    /// Any other.
    NeverEmpty,
}

/// A JSON string, which is borrowed unless it has escapes.
#[derive(serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Type {
    /// `None` is NULL. It fails only on a string with half of a surrogate pair.
    pub fn text(self, value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
        match self.array_delimiter {
            None => self.kind.text(value),
            Some(delimiter) if value.get().starts_with('[') => {
                let mut literal = String::new();
                self.kind.array(value, delimiter, 1, &mut literal)?;
                Ok(Some(literal.into()))
            }
            Some(_) => Kind::NeverEmpty.text(value),
        }
    }
}

impl Kind {
    fn text(self, value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
        let json = value.get();
        Ok(match (self, json.as_bytes()) {
            (_, b"null") => None,
            (Self::Json, _) => Some(json.into()),
            // CSV has no other way to say NULL.
            (Self::Integer | Self::NeverEmpty, b"\"\"") => None,
            (_, [b'"', ..]) => Some(serde_json::from_str::<Text<'_>>(json)?.0),
            (Self::Integer, [b'-' | b'0'..=b'9', ..]) if json.contains(['.', 'e', 'E']) => {
                Some(whole_number(json).map_or(json.into(), Cow::Owned))
            }
            _ => Some(json.into()),
        })
    }

    fn array(
        self,
        array: &RawValue,
        delimiter: char,
        dimension: usize,
        literal: &mut String,
    ) -> serde_json::Result<()> {
        let elements: Vec<&RawValue> = serde_json::from_str(array.get())?;
        literal.push('{');
        for (index, element) in elements.into_iter().enumerate() {
            if index > 0 {
                literal.push(delimiter);
            }
            if element.get().starts_with('[') && self != Self::Json && dimension < MAX_DIMENSIONS {
                self.array(element, delimiter, dimension + 1, literal)?;
            } else if let Some(text) = self.text(element)? {
                literal.push('"');
                literal.push_str(&text.replace('\\', r"\\").replace('"', "\\\""));
                literal.push('"');
            } else {
                literal.push_str("NULL");
            }
        }
        literal.push('}');
        Ok(())
    }
}

/// `3.0` and `1e3` are whole numbers in JSON, but PostgreSQL does not read them as integers.
fn whole_number(json: &str) -> Option<String> {
    let (sign, json) = json.split_at(usize::from(json.starts_with('-')));
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some("0".to_owned());
    }
    let point = whole.len().checked_add_signed(exponent.parse().ok()?)?;
    let zeros = point.checked_sub(significant.len())?;
    (zeros < MAX_INTEGER_DIGITS).then(|| [sign, significant, &"0".repeat(zeros)].concat())
}
