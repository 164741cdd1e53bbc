use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

/// The settings of every change source, to be flattened into its own.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(description = "")] // Or it would become the description of the connector's settings.
pub struct Settings {
    /// Follow each delete with a record that has its key and a null value.
    #[serde(default, deserialize_with = "tombstones")]
    pub tombstones: bool,
    /// Add the database and the table or collection to each key. By default they are, unless just
    /// one is read.
    #[serde(default, deserialize_with = "table_in_key")]
    pub table_in_key: Option<bool>,
}

/// Where a pipeline with no saved position begins: the type of a connector's setting `start`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// With the rows that are there, and the changes from now on. A table that is added later gets
    /// a snapshot too.
    #[default]
    Snapshot,
    /// With the changes from now on.
    Latest,
    /// With the oldest change that the log has.
    Earliest,
}

// The error of a flattened field does not otherwise name it.

fn tombstones<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    bool::deserialize(input).map_err(|why| de::Error::custom(format!("`tombstones`: {why}")))
}

fn table_in_key<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    Option::deserialize(input).map_err(|why| de::Error::custom(format!("`table_in_key`: {why}")))
}
