//! The `decode` transform: turns keys and values that have a schema into plain JSON, and passes
//! their types on.

mod file;
mod framed;
mod json_schema;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod types;

use penstock_sdk::schema;
use penstock_sdk::{Cause, Context, Error, Output, Record, Result, Transform, connection, http};
use schema_registry::{Parts, Side};

use crate::file::Framing;
use crate::source::Source;
use crate::types::Types;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = http::describe_tls)]
struct Settings {
    #[serde(flatten)]
    schemas: schema_registry::Settings,
    /// With `schema_file` alone: "confluent" if records start with a schema's id, or "none". By
    /// default it is told from each record.
    framing: Option<Framing>,
    #[serde(flatten)]
    connection: connection::Settings,
}

struct Decode {
    source: Source,
    /// With `None`, the value, and a key that shows that it is encoded.
    part: Option<Parts>,
    types: Types,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Transform for Decode {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let (registry, file) = settings.schemas.open(&settings.connection, context)?;
        Ok(Self {
            source: Source::new(&settings.schemas, settings.framing, registry, file)?,
            part: settings.schemas.part,
            types: Types::default(),
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    fn apply(&mut self, original: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let (mut record, mut schema, mut key_schema) = (original, None, None);
        // The headers that no longer hold.
        let mut spent = [None; 3];
        if let Some(value) = original.value().filter(|_| self.part != Some(Parts::Key)) {
            if self.source.is_blank(value) {
                return Ok(());
            }
            self.value.clear();
            schema = self
                .source
                .decode(Side::Value, original, value, &mut self.value)?;
            record = record.with_value(Some(&*self.value).filter(|json| *json != b"null"));
            spent[..2].copy_from_slice(&[Some(Side::Value.header()), Some(schema::HEADER)]);
        }
        if let Some(key) = original.key().filter(|_| self.part != Some(Parts::Value)) {
            self.key.clear();
            let decoded = match self.part {
                Some(_) => Some(
                    self.source
                        .decode(Side::Key, original, key, &mut self.key)?,
                ),
                None => (self
                    .source
                    .decode_key_if_encoded(original, key, &mut self.key))
                .map_err(advise_on_keys)?,
            };
            if let Some(decoded) = decoded {
                (key_schema, spent[2]) = (decoded, Some(Side::Key.header()));
                record = record.with_key(bare(&mut self.key));
            }
        }
        let schema = schema.filter(|_| record.value().is_some());
        let own = schema.map(|schema| self.types.id(schema, key_schema).header());
        if original.headers().is_empty() {
            output.emit(record.with_headers(own.as_slice()));
        } else {
            let kept = original
                .headers()
                .iter()
                .filter(|it| !spent.contains(&Some(it.0)));
            output.emit(record.with_headers(&Vec::from_iter(kept.chain(own))));
        }
        Ok(())
    }
}

/// A string becomes its text, as in the keys that other plugins make, and `null` no key.
fn bare(json: &mut Vec<u8>) -> Option<&[u8]> {
    if json.starts_with(b"\"")
        && let Ok(text) = serde_json::from_slice::<String>(json)
    {
        *json = text.into_bytes();
        return Some(json);
    }
    Some(&**json).filter(|json| *json != b"null")
}

fn advise_on_keys(error: Error) -> Error {
    match error.cause {
        Cause::BadRecord => error.with_advice("to leave keys as they are, set part = \"value\""),
        _ => error,
    }
}

penstock_sdk::export_transform!(Decode);
