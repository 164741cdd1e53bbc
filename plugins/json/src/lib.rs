//! The `json` transform: checks that values are JSON, and can take keys from them.

mod fields;
mod precision;
mod runs;
mod scan;
mod schema;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use penstock_sdk::{Context, Error, Output, Record, Result, Transform, code};

use crate::fields::{Field, Fields};
use crate::scan::{Found, SyntaxError};
use crate::schema::Schema;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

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
        let text = original.strip_prefix(BYTE_ORDER_MARK).unwrap_or(original);
        if scan::is_blank(text) {
            return Ok(());
        }
        scan::scan(text, &self.fields, &mut self.found).map_err(|error| malformed(text, error))?;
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
fn malformed(text: &[u8], error: SyntaxError) -> Error {
    // UTF-16 starts with a NUL too, but has another as its third byte and none as its second.
    if let [0, a, b, c, d, _, ..] = *text
        && (a == 0 || b != 0)
    {
        let id = u32::from_be_bytes([a, b, c, d]);
        let message = format!(
            "the value has a schema registry's five-byte framing (a zero byte, then schema id {id}), so it is not plain JSON; have the producer write JSON without it, or remove it in a transform before this one"
        );
        return Error::bad_record(code::MALFORMED_RECORD, message)
            .with_detail("column", 1)
            .with_detail("schema_id", id);
    }
    let mut lines = text[..error.offset].split(|&byte| byte == b'\n');
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let last = lines.next_back().unwrap_or_default();
    let column = 1 + last.len() - last.iter().filter(is_continuation).count();
    let place = match lines.count() {
        0 => format!("column {column}"),
        before => format!("line {} of the value, column {column}", before + 1),
    };
    let message = if error.offset == text.len() {
        format!("the JSON is cut off at {place}: {}", error.fault)
    } else {
        format!("the value is not valid JSON at {place}: {}", error.fault)
    };
    Error::bad_record(code::MALFORMED_RECORD, message).with_detail("column", column)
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
