//! Sizes and durations as people write them.

use std::borrow::Cow;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// Longer periods would overflow the clock, and mean "never" as well as this does.
const LONGEST_PERIOD: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A number of bytes above zero: `1024` or `"8MiB"`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

/// A time: `"250ms"` or `"7days"`.
#[derive(Clone, Copy, Debug)]
pub struct Period(pub Duration);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let written = || Some(value.as_str()?.parse::<ByteSize>().ok()?.as_u64());
        match value.as_u64().or_else(written) {
            Some(bytes @ 1..) => Ok(Self(bytes)),
            _ => Err(de::Error::custom(format!(
                "{value} is not a size above zero; write one such as 1024 or \"8MiB\""
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value.as_str().map(humantime::parse_duration) {
            Some(Ok(time)) => Ok(Self(time.min(LONGEST_PERIOD))),
            _ => Err(de::Error::custom(format!(
                "{value} is not a duration; write one with its unit, such as \"250ms\" or \"5s\""
            ))),
        }
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"], "examples": [1024, "8MiB"] })
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["250ms", "5s"] })
    }
}
