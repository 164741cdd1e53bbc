use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

/// Going through a value keeps positions in JSON that the user never saw out of messages.
pub(crate) fn parse<T: DeserializeOwned>(config: &str) -> Result<T> {
    let not_json = |why| Error::invalid_config(format!("the settings are not JSON: {why}"));
    from_value(serde_json::from_str(config).map_err(not_json)?)
}

/// Refuses unknown keys, whether or not the type does.
pub(crate) fn from_value<T: DeserializeOwned>(value: serde_json::Value) -> Result<T> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| {
        unknown.get_or_insert_with(|| path.to_string());
    };
    let parsed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    if let Some(path) = unknown {
        return Err(Error::invalid_config(format!("unknown setting `{path}`")));
    }
    parsed.map_err(|error| match error.path().iter().next() {
        Some(_) => Error::invalid_setting(&error.path().to_string(), error.inner()),
        None => Error::invalid_config(format!("settings: {}", error.inner())),
    })
}

pub(crate) fn schema<T: JsonSchema>() -> serde_json::Value {
    let mut schema = schemars::schema_for!(T);
    let root = schema.ensure_object();
    // In a composed schema, `additionalProperties` would refuse the keys of the other parts.
    let open = [
        "additionalProperties",
        "unevaluatedProperties",
        "oneOf",
        "anyOf",
        "allOf",
        "$ref",
    ];
    if !open.iter().any(|keyword| root.contains_key(*keyword)) {
        root.insert("additionalProperties".to_owned(), false.into());
    }
    schema.to_value()
}

/// The settings of a plugin that has none.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NoSettings {}

/// A setting in bytes, written as `1024` or `"8MiB"`. `kB`, `MB` and `GB` are powers of 1000.
///
/// ```
/// use penstock_sdk::Size;
///
/// let size: Size = serde_json::from_str(r#""8MiB""#).unwrap();
/// assert_eq!(size, Size(8 << 20));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(inline, title = "", description = "", with = "serde_json::Value")]
#[schemars(extend("type" = ["integer", "string"], "minimum" = 0))]
pub struct Size(pub u64);

impl Size {
    /// The size as a length in memory, or the greatest such length if it is more.
    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl fmt::Display for Size {
    /// Exact, and in a form that the setting accepts.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (shift, unit) in [(30, "GiB"), (20, "MiB"), (10, "KiB")] {
            if self.0 != 0 && self.0.trailing_zeros() >= shift {
                return write!(formatter, "{}{unit}", self.0 >> shift);
            }
        }
        write!(formatter, "{}B", self.0)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SizeVisitor;

        impl Visitor<'_> for SizeVisitor {
            type Value = Size;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a size such as 1024 or \"8MiB\"")
            }

            fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<Size, E> {
                Ok(Size(bytes))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
                text.parse::<bytesize::ByteSize>()
                    .map(|size| Size(size.as_u64()))
                    .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        deserializer.deserialize_any(SizeVisitor)
    }
}

/// A setting that is a length of time, written as `"250ms"`, `"30s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(inline, title = "", description = "", with = "String")]
pub struct Period(pub Duration);

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PeriodVisitor;

        impl Visitor<'_> for PeriodVisitor {
            type Value = Period;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a time with its unit, such as \"250ms\" or \"5m\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Period, E> {
                humantime::parse_duration(text)
                    .map(Period)
                    .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        deserializer.deserialize_str(PeriodVisitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, JsonSchema)]
    struct Outer {
        size: Option<Size>,
        wait: Option<Period>,
        #[serde(default)]
        inner: Vec<Outer>,
    }

    #[test]
    fn sizes_and_periods_parse() {
        let outer: Outer =
            parse(r#"{"size":1024,"wait":"1m 30s","inner":[{"size":"2 kB"}]}"#).unwrap();
        assert_eq!(outer.size, Some(Size(1024)));
        assert_eq!(outer.wait, Some(Period(Duration::from_secs(90))));
        assert_eq!(outer.inner[0].size, Some(Size(2000)));
        for size in [0, 750, 1024, 1025, 8 << 20, 3 << 30].map(Size) {
            assert_eq!(
                parse::<Size>(&serde_json::to_string(&size).unwrap()),
                Ok(size)
            );
        }
    }

    #[test]
    fn errors_name_the_setting() {
        for (config, expected) in [
            (r#"{"sise":1}"#, "unknown setting `sise`"),
            (r#"{"inner":[{"x":1}]}"#, "unknown setting `inner.0.x`"),
            (
                r#"{"size":-1}"#,
                "setting `size`: invalid type: integer `-1`, expected a size",
            ),
            (r#"{"size":"big"}"#, "setting `size`: invalid value"),
            (
                r#"{"inner":[{"wait":"5"}]}"#,
                "setting `inner[0].wait`: invalid value",
            ),
        ] {
            let error = parse::<Outer>(config).unwrap_err();
            assert_eq!(error.code, "invalid-config");
            assert!(error.message.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn sizes_and_periods_have_plain_schemas() {
        use serde_json::json;

        let properties = &schema::<Outer>()["properties"];
        let size = json!({ "type": ["integer", "string", "null"], "minimum": 0 });
        assert_eq!(properties["size"], size);
        assert_eq!(properties["wait"], json!({ "type": ["string", "null"] }));
    }

    #[test]
    fn the_schema_refuses_unknown_keys() {
        assert_eq!(schema::<Outer>()["additionalProperties"], false);
        assert_eq!(schema::<NoSettings>()["additionalProperties"], false);
    }
}
