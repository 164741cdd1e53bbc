//! Strings, and conversions to and from them.

use std::borrow::Cow;

use jaq_core::ValT;

use super::table::builtins;
use crate::value::{
    Document, Kind, Number, Outcome, Val, describe, expected, fail, split, to_json,
};

builtins! {
    "tostring" / 0 => |input, _| Ok(input.into_string()),
    "tojson" / 0 => |input, _| Ok(to_json(&input)),
    "fromjson" / 0 => |input, _| from_json(&input),
    "tonumber" / 0 => |input, _| to_number(input),
    "utf8bytelength" / 0 => |input, _| Ok(input.string()?.len().into()),
    "ascii_downcase" / 0 => |input, _| Ok(input.string()?.to_ascii_lowercase().into()),
    "ascii_upcase" / 0 => |input, _| Ok(input.string()?.to_ascii_uppercase().into()),
    "downcase" / 0 => |input, _| Ok(input.string()?.to_lowercase().into()),
    "upcase" / 0 => |input, _| Ok(input.string()?.to_uppercase().into()),
    "trim" / 0 => |input, _| Ok(input.string()?.trim().into()),
    "ltrim" / 0 => |input, _| Ok(input.string()?.trim_start().into()),
    "rtrim" / 0 => |input, _| Ok(input.string()?.trim_end().into()),
    "ltrimstr" / 1 => |input, it| Ok(strip(input, &it[0], |text, it| text.strip_prefix(it))),
    "rtrimstr" / 1 => |input, it| Ok(strip(input, &it[0], |text, it| text.strip_suffix(it))),
    "startswith" / 1 => |input, it| Ok(input.string()?.starts_with(it[0].string()?).into()),
    "endswith" / 1 => |input, it| Ok(input.string()?.ends_with(it[0].string()?).into()),
    "split" / 1 => |input, separator| Ok(split(input.string()?, separator[0].string()?)),
    "join" / 1 => |input, separator| join(input, separator[0].string()?, |text| text.into()),
    "explode" / 0 => |input, _| Ok(input.string()?.chars().map(|it| Val::from(it as i64)).collect()),
    "implode" / 0 => |input, _| implode(&input.array()?),
    "_log" / 0 => |input, _| {
        eprintln!("{}", input.clone().into_string().string()?);
        Ok(input)
    },
    "env" / 0 => |_, _| Val::from_map(std::env::vars().map(|(name, it)| (name.into(), it.into()))),
}

fn from_json(text: &Val) -> Outcome {
    let refuse = |why: String| {
        fail(
            [text],
            format!("{} cannot be parsed: {why}", describe(text)),
        )
    };
    let parsed = Document::parse(text.string()?.as_bytes());
    parsed.map(Val::Node).map_err(|error| refuse(error.message))
}

pub(super) fn to_number(value: Val) -> Outcome {
    if value.kind() == Kind::Number {
        return Ok(value);
    }
    let number = value.as_str().and_then(|text| Number::parse(text.trim()));
    let refuse = || {
        fail(
            [&value],
            format!("{} cannot be parsed as a number", describe(&value)),
        )
    };
    number.map(Val::from).ok_or_else(refuse)
}

/// Anything but a string with that affix stays as it is.
fn strip(value: Val, affix: &Val, strip: for<'a> fn(&'a str, &str) -> Option<&'a str>) -> Val {
    let stripped = value.as_str().zip(affix.as_str());
    let stripped = stripped.and_then(|(text, affix)| strip(text, affix).map(Val::from));
    stripped.unwrap_or(value)
}

/// Null is empty, and only strings are quoted.
pub(super) fn join(row: Val, separator: &str, quote: fn(&str) -> Cow<'_, str>) -> Outcome {
    let mut line = String::new();
    for (index, cell) in row.elements()?.iter().enumerate() {
        line += if index > 0 { separator } else { "" };
        match cell.kind() {
            Kind::Null => {}
            Kind::String => line += &quote(cell.string()?),
            Kind::Array | Kind::Object => {
                return Err(expected("a scalar that can be joined", cell));
            }
            _ => line += to_json(cell).string()?,
        }
    }
    Ok(line.into())
}

fn implode(codes: &[Val]) -> Outcome {
    let character = |code: &Val| {
        let character = u32::try_from(code.float()? as i64)
            .ok()
            .and_then(char::from_u32);
        Ok(character.unwrap_or(char::REPLACEMENT_CHARACTER))
    };
    codes
        .iter()
        .map(character)
        .collect::<Outcome<String>>()
        .map(Val::from)
}
