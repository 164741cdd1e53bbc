//! What a pipeline file says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::lookup::Lookup;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The jq program. No output filters the record out, and several split it.
    #[schemars(extend("contentMediaType" = "text/x-jq"))]
    pub program: Option<String>,
    /// A file that holds the program, in place of `program`. It needs no grant.
    #[schemars(extend("x-penstock-include" = true))]
    pub file: Option<String>,
    /// A program that gives each output's key. `$input` is the record's value before.
    #[schemars(extend("contentMediaType" = "text/x-jq"))]
    pub key: Option<String>,
    /// For each header, a program that gives its value, as for `key`. Null removes the header.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// With "text", the program gets the value as a string, like `jq -R`.
    #[serde(default)]
    pub input: Format,
    /// With "text", strings are written without quotes, like `jq -r`.
    #[serde(default)]
    pub output: Format,
    /// What becomes of a record whose value is null: "keep", "drop", or "run" the program on null.
    #[serde(default)]
    pub tombstones: Tombstones,
    /// Values that the programs get as variables, like `jq --argjson`.
    #[serde(default)]
    pub vars: BTreeMap<String, serde_json::Value>,
    /// Tables that the programs get as variables, each from a CSV or JSON file that is granted.
    #[serde(default)]
    pub lookup: BTreeMap<String, Lookup>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Format {
    #[default]
    Json,
    Text,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Tombstones {
    #[default]
    Keep,
    Drop,
    Run,
}
