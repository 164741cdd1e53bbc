//! Parses the setting `types`.

use serde_json::{Map, Value};

use crate::schema::{Field, Type};
use crate::{Error, Result};

/// The most that an `i128` holds, and that most readers take.
pub const MAX_PRECISION: u32 = 38;

const FORMS: &str = "a type is boolean, int16, int32, int64, uint64, float32, float64, \
    decimal(12,2) with up to 38 digits, numeric, text, bytes, uuid, date, time, date-time, \
    timestamp, json or map<TYPE>; or [TYPE] for a list, or a table for an object's fields";

pub fn parse(types: &Map<String, Value>) -> Result<Vec<Field>> {
    fields(types, "types")
}

fn fields(types: &Map<String, Value>, setting: &str) -> Result<Vec<Field>> {
    let field = |(name, it)| Ok(Field::new(name, kind(it, &format!("{setting}.{name}"))?));
    types.iter().map(field).collect()
}

fn kind(value: &Value, setting: &str) -> Result<Type> {
    let found = match value {
        Value::Object(members) => Some(Type::Struct(fields(members, setting)?)),
        Value::Array(one) if one.len() == 1 => Some(Type::List(kind(&one[0], setting)?.into())),
        Value::String(name) => named(&name.replace(' ', "").to_lowercase()),
        _ => None,
    };
    found.ok_or_else(|| Error::invalid_setting(setting, format!("{value} is no type; {FORMS}")))
}

fn named(name: &str) -> Option<Type> {
    if let Some(values) = name.strip_prefix("map<") {
        return Some(Type::Map(named(values.strip_suffix('>')?)?.into()));
    }
    if let Some(digits) = name.strip_prefix("decimal(") {
        let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
        return is_decimal(precision, scale).then_some(Type::Decimal { precision, scale });
    }
    serde_json::from_value(name.into()).ok()
}

/// Whether a column can have this type.
pub fn is_decimal(precision: u32, scale: u32) -> bool {
    (1..=MAX_PRECISION).contains(&precision) && scale <= precision
}
