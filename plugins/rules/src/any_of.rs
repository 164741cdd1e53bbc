use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A condition that is written as one value or as a list of them.
pub struct AnyOf<T>(Vec<T>);

impl<T: PartialEq> AnyOf<T> {
    /// A condition that is not set admits everything.
    pub fn admits(condition: &Option<Self>, value: &T) -> bool {
        condition
            .as_ref()
            .is_none_or(|values| values.0.contains(value))
    }
}

// An untagged enum would hide which value is wrong and what the choices are.
impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyOf<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) if values.is_empty() => {
                return Err(Error::custom("an empty list matches nothing"));
            }
            Value::Array(values) => values,
            value => vec![value],
        };
        let parsed: Result<_, _> = values.into_iter().map(T::deserialize).collect();
        parsed.map(Self).map_err(Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for AnyOf<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("AnyOf{}", T::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one, "minItems": 1 }] })
    }
}
