//! The `schema` setting.

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use penstock_sdk::{Error, Result, code};
use serde_json::Value;

use crate::precision;

/// A message can quote the value, which may be megabytes long.
const MOST_QUOTED_CHARS: usize = 200;

pub struct Schema {
    validator: Validator,
    divides: bool,
}

impl Schema {
    pub fn compile(setting: Value) -> Result<Self> {
        let text = match setting {
            Value::String(text) => text,
            document => document.to_string(),
        };
        let document = serde_json::from_str(&text).map_err(|error| {
            Error::invalid_config(format!(
                "`schema` must be the schema itself, as a table or as JSON text: {error}"
            ))
        })?;
        let unusable = |why| Error::invalid_config(format!("`schema` is not usable: {why}"));
        if let Some(long) = precision::long_numbers(&text).next() {
            let number = shorten(long.text.into());
            return Err(unusable(format!(
                "{number} has more digits than it can hold; round it"
            )));
        }
        let validator = jsonschema::options().offline().build(&document);
        let validator = validator.map_err(|error| match error.kind() {
            Kind::Referencing(_) => unusable(format!(
                "{error}; a `$ref` can only point within the schema, so copy what it needs into `$defs`"
            )),
            _ => unusable(format!("at {:?}, {error}", error.instance_path().as_str())),
        })?;
        let divides = text.contains("\"multipleOf\"");
        Ok(Self { validator, divides })
    }

    /// Checks text whose syntax is known to be sound.
    pub fn check(&self, text: &str) -> Result<()> {
        let value = parse(text)?;
        (self.validator.validate(&value)).map_err(|error| describe(&error))?;
        // A number that lies between two floats passes only if its neighbours do.
        let Some(first) = precision::long_numbers(text).next() else {
            return Ok(());
        };
        let unknown =
            precision::long_numbers(text).find(|long| long.is_beyond_floats(self.divides));
        if let Some(long) = unknown {
            return Err(too_long(long.text));
        }
        for step in [f64::next_down, f64::next_up] {
            if !self
                .validator
                .is_valid(&parse(&precision::rounded(text, step))?)
            {
                return Err(too_long(first.text));
            }
        }
        Ok(())
    }
}

fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|error| {
        let message = format!("the value cannot be held against the schema: {error}");
        Error::bad_record(code::INVALID_RECORD, message)
    })
}

fn too_long(number: &str) -> Error {
    let message = format!(
        "whether the value meets the schema depends on more digits than the check can hold, as in {}; \
         round such numbers, or send them as strings",
        shorten(number.into())
    );
    Error::bad_record(code::INVALID_RECORD, message)
}

fn describe(error: &ValidationError<'_>) -> Error {
    let location = error.instance_path();
    let member = match error.kind() {
        Kind::Required { property } => property.as_str(),
        Kind::AdditionalProperties { unexpected } => unexpected.first().map(String::as_str),
        _ => None,
    };
    let field = shorten(
        member
            .map_or_else(|| location.clone(), |name| location.join(name))
            .to_string(),
    );
    let subject = match field.as_str() {
        "" => "the value".to_owned(),
        field => format!("the field {field:?}"),
    };
    let message = format!(
        "{subject} breaks the schema: {}",
        shorten(error.to_string())
    );
    Error::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
}

/// Cuts out the middle, since a message ends with what was expected.
fn shorten(mut text: String) -> String {
    let head = text.char_indices().nth(MOST_QUOTED_CHARS / 2);
    let tail = text.char_indices().nth_back(MOST_QUOTED_CHARS / 2);
    if let (Some((head, _)), Some((tail, _))) = (head, tail)
        && head < tail
    {
        text.replace_range(head..tail, "…");
    }
    text
}
