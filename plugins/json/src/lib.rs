//! The `json` transform: checks that values are JSON, and can take keys from them.

mod fields;
mod precision;
mod schema;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use penstock_sdk::{Context, Error, Output, Record, Result, Transform, code, json};

use crate::fields::{Field, Fields, Found};
use crate::schema::Schema;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// Fields that each value must have: a top-level name, or a JSON Pointer such as "/user/id".
    #[serde(default)]
    required: Vec<String>,
    /// The field that becomes the record's key, named as in `required`.
    key: Option<String>,
    /// A JSON Schema that each value must meet, as a table or as JSON text.
    #[schemars(extend("type" = ["object", "boolean", "string"]))]
    schema: Option<serde_json::Value>,
}

struct Json {
    fields: Fields,
    /// Every field that must be there, the key's included.
    required: Vec<Field>,
    key: Option<Field>,
    schema: Option<Schema>,
    found: Found,
}

impl Transform for Json {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context) -> Result<Self> {
        let mut fields = Fields::default();
        let names = settings.required.iter().chain(&settings.key);
        let required: Vec<_> = names.map(|name| fields.add(name)).collect::<Result<_>>()?;
        Ok(Self {
            key: settings.key.and_then(|_| required.last().cloned()),
            schema: settings.schema.map(Schema::compile).transpose()?,
            found: vec![None; fields.len()],
            fields,
            required,
        })
    }

    #[inline(always)]
    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let Some(original) = record.value() else {
            output.keep();
            return Ok(());
        };
        let Some(text) = json::content(original) else {
            return Ok(());
        };
        self.fields.find(text, &mut self.found)?;
        if let Some(field) = self
            .required
            .iter()
            .find(|field| self.found[field.node].is_none())
        {
            return Err(missing(field, text));
        }
        if let Some(schema) = &self.schema {
            schema.check(&String::from_utf8_lossy(text))?;
        }

        let record = record.with_value(Some(text));
        if let Some(field) = &self.key
            && let Some(span) = self.found[field.node].clone()
        {
            output.emit(record.with_key(key(field, &text[span])?.as_deref()));
        } else if text.len() < original.len() {
            output.emit(record);
        } else {
            output.keep();
        }
        Ok(())
    }
}

/// A string gives its text and `null` no key. Anything else is taken as it is written.
fn key<'a>(field: &Field, json: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>> {
    Ok(match json {
        b"null" => None,
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
        [b'"', ..] => {
            let text: String = serde_json::from_slice(json).map_err(|_| {
                let message = format!("the key field {:?} holds half a surrogate pair", field.name);
                invalid(message, &field.name)
            })?;
            Some(text.into_bytes().into())
        }
        _ => Some(json.into()),
    })
}

#[cold]
fn missing(field: &Field, text: &[u8]) -> Error {
    let name = &field.name;
    let hint = if name.starts_with('/') {
        String::new()
    } else if !text.trim_ascii_start().starts_with(b"{") {
        ": the value is not an object".to_owned()
    } else if name.contains('.') {
        format!(
            "; for a nested field, write {:?}",
            format!("/{}", name.replace('.', "/"))
        )
    } else {
        String::new()
    };
    invalid(
        format!("the required field {name:?} is missing{hint}"),
        name,
    )
}

fn invalid(message: String, field: &str) -> Error {
    Error::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
}

penstock_sdk::export_transform!(Json);
