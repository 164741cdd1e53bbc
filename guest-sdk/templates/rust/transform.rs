use penstock_sdk::{Context, Error, Output, Record, Result, Transform, code};
use serde_json::Value;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// The field whose value is hidden.
    field: String,
}

struct Plugin(Settings);

impl Transform for Plugin {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context) -> Result<Self> {
        Ok(Self(settings))
    }

    /// Lets it run on several cores. Remove it if a record's outcome comes to depend on others.
    fn is_stateless(&self) -> bool {
        true
    }

    /// With nothing put into `output`, the record is filtered out.
    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let mut value: Value = serde_json::from_slice(record.value().unwrap_or(b"null"))
            .map_err(|why| Error::bad_record(code::MALFORMED_RECORD, why.to_string()))?;
        match value.get_mut(&self.0.field) {
            Some(field) => {
                *field = "***".into();
                output.emit(record.with_value(Some(value.to_string().as_bytes())));
            }
            None => output.keep(),
        }
        Ok(())
    }
}

penstock_sdk::export_transform!(Plugin);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, json};

    use super::*;

    #[test]
    fn hides_the_field_and_rejects_what_is_not_json() {
        let mut plugin: Plugin = testing::open_transform(json!({ "field": "pin" })).unwrap();
        let input = testing::messages([r#"{"pin":1234}"#, "{"]);
        let outcomes = testing::apply(&mut plugin, &input).unwrap();
        assert_eq!(outcomes[0], Ok(testing::messages([r#"{"pin":"***"}"#])));
        assert_eq!(outcomes[1].as_ref().unwrap_err().code, "malformed-record");
    }
}
