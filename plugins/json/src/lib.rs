//! The `json` transform: checks that values are JSON, and can take keys from them.

mod precision;
mod schema;
#[cfg(test)]
mod tests;

use penstock_sdk::json::{self, Field, Fields};
use penstock_sdk::{Context, Output, Record, Result, Transform};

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

            fields,
            required,
        })
    }

    fn is_stateless(&self) -> bool {
        true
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
        self.fields.find(text)?;
        for field in &self.required {
            self.fields.require(field, text)?;
        }
        if let Some(schema) = &self.schema {
            schema.check(&String::from_utf8_lossy(text))?;
        }

        let record = record.with_value(Some(text));
        if let Some(field) = &self.key {
            output.emit(record.with_key(self.fields.key(field, text)?.as_deref()));
        } else if text.len() < original.len() {
            output.emit(record);
        } else {
            output.keep();
        }
        Ok(())
    }
}

penstock_sdk::export_transform!(Json);
