//! Holds a plugin's settings against its JSON Schema, and says what is wrong in a person's terms.

use boon::{Compiler, ErrorKind, InstanceToken, Schemas, SchemeUrlLoader, ValidationError};
use penstock_core::text::{printable, suggest};
use penstock_core::{Error, code};
use serde_json::Value;

const URL: &str = "plugin:///settings";

/// Something in a plugin's table that does not suit the plugin.
#[derive(Clone, Debug)]
pub(crate) struct SpecError {
    /// Where in the table, as in `["config", "rules", "0"]`.
    pub path: Vec<String>,
    pub message: String,
}

impl SpecError {
    pub fn at(key: &str, message: impl Into<String>) -> Self {
        Self {
            path: vec![key.to_owned()],
            message: message.into(),
        }
    }

    /// `setting` is as in `path`, or `headers.NAME` for one within a table.
    pub fn in_setting(setting: &str, message: impl Into<String>) -> Self {
        let mut error = Self::at("config", message);
        error.path.extend(setting.splitn(2, '.').map(str::to_owned));
        error
    }
}

impl From<SpecError> for Error {
    fn from(error: SpecError) -> Self {
        Self::fatal(code::INVALID_CONFIG, printable(&error.message))
    }
}

pub(crate) fn check_settings(
    plugin: &str,
    schema: &Value,
    config: &Value,
) -> Result<(), SpecError> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The schema is a stranger's, and the default loader would let its `$ref` read our files.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let invalid = |error| {
        let why = format!("the settings schema of `{plugin}` is not valid: {error}");
        SpecError::at("plugin", why)
    };
    (compiler.add_resource(URL, schema.clone())).map_err(invalid)?;
    let index = compiler.compile(URL, &mut schemas).map_err(invalid)?;
    let validated = schemas.validate(config, index);
    validated.map_err(|error| explain(plugin, schema, &error))
}

/// Picks the most telling of the ways in which the settings failed.
fn explain(plugin: &str, schema: &Value, error: &ValidationError) -> SpecError {
    let leaves = leaves(error);
    // A misspelt key also leaves a required one missing, and the misspelling is the news.
    let worst = leaves.iter().rev().copied().max_by_key(|leaf| {
        let is_unknown = matches!(leaf.kind, ErrorKind::AdditionalProperties { .. });
        (is_unknown, leaf.instance_location.tokens.len())
    });
    let worst = worst.unwrap_or(error);
    let mut path = path_of(worst);
    let message = match &worst.kind {
        ErrorKind::AdditionalProperties { got } => {
            let (_, pointer) = worst.schema_url.split_once('#').unwrap_or_default();
            let table = schema.pointer(pointer).unwrap_or(&Value::Null);
            let known = table["properties"].as_object().into_iter().flatten();
            let advice = suggest(&got[0], known.map(|(name, _)| name.as_str()));
            path.push(got[0].to_string());
            format!("unknown setting `{}` for `{plugin}`; {advice}", got[0])
        }
        ErrorKind::Required { want } => format!(
            "`{plugin}` needs the setting `{}` in `{}`; `penstock plugins {plugin}` lists its settings",
            want[0],
            path.join(".")
        ),
        _ => {
            let rivals = leaves.iter().filter(|leaf| path_of(leaf) == path);
            let expected = expectation(rivals.map(|leaf| &leaf.kind).collect());
            let setting = path[1.min(path.len() - 1)..].join(".");
            format!("`{setting}` of `{plugin}` {expected}")
        }
    };
    SpecError { path, message }
}

fn leaves<'e, 's, 'v>(error: &'e ValidationError<'s, 'v>) -> Vec<&'e ValidationError<'s, 'v>> {
    match &error.causes[..] {
        [] => vec![error],
        causes => causes.iter().flat_map(leaves).collect(),
    }
}

fn path_of(error: &ValidationError) -> Vec<String> {
    let tokens = error.instance_location.tokens.iter();
    let keys = tokens.map(|token| match token {
        InstanceToken::Prop(name) => name.to_string(),
        InstanceToken::Item(index) => index.to_string(),
    });
    std::iter::once("config".to_owned()).chain(keys).collect()
}

/// Sums up the ways in which one value failed, one for each alternative of its schema.
fn expectation(kinds: Vec<&ErrorKind>) -> String {
    let (mut values, mut types) = (Vec::new(), Vec::new());
    for kind in kinds {
        match kind {
            ErrorKind::Const { want } => values.push(*want),
            ErrorKind::Enum { want } => values.extend(want.iter()),
            ErrorKind::Type { want, .. } => types.extend(want.iter().map(|name| name.to_string())),
            // The usual texts for these quote the value, which may be a secret.
            ErrorKind::Pattern { want, .. } => return format!("must match the pattern {want}"),
            ErrorKind::Format { want, .. }
            | ErrorKind::ContentEncoding { want, .. }
            | ErrorKind::ContentMediaType { want, .. } => return format!("must be valid {want}"),
            other => return format!("is not valid: {other}"),
        }
    }
    // TOML has no null, so it is no use as advice.
    values.retain(|value| !value.is_null());
    let values: Vec<_> = values.into_iter().map(Value::to_string).collect();
    types.retain(|name| name != "null");
    types.dedup();
    match values.is_empty() {
        true => format!("must be of type {}", types.join(" or ")),
        false => format!("must be one of {}", values.join(", ")),
    }
}
