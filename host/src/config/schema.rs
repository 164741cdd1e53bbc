//! Holds a plugin's settings against its JSON Schema, and says what is wrong in a person's terms.

use boon::{Compiler, ErrorKind, InstanceToken, Schemas, SchemeUrlLoader, ValidationError};
use penstock_core::text::suggest;
use serde_json::Value;

const URL: &str = "plugin:///settings";

/// Something in a plugin's table that does not suit the plugin.
#[derive(Clone, Debug)]
pub(crate) struct Mismatch {
    /// Where in the table, as in `["config", "rules", "0"]`.
    pub path: Vec<String>,
    pub message: String,
}

impl Mismatch {
    pub fn at(key: &str, message: impl Into<String>) -> Self {
        Self {
            path: vec![key.to_owned()],
            message: message.into(),
        }
    }
}

pub(crate) fn check_settings(
    plugin: &str,
    schema: &Value,
    settings: &Value,
) -> Result<(), Mismatch> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The schema is a stranger's, and the default loader would let its `$ref` read our files.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let invalid = |error| {
        Mismatch::at(
            "plugin",
            format!("the settings schema of `{plugin}` is not valid: {error}"),
        )
    };
    compiler
        .add_resource(URL, schema.clone())
        .map_err(invalid)?;
    let index = compiler.compile(URL, &mut schemas).map_err(invalid)?;
    let Err(error) = schemas.validate(settings, index) else {
        return Ok(());
    };

    let mut leaves = Vec::new();
    collect_leaves(&error, &mut leaves);
    // A misspelt key also leaves a required one missing, and the misspelling is the news.
    let rank = |leaf: &ValidationError| {
        (
            matches!(leaf.kind, ErrorKind::AdditionalProperties { .. }),
            leaf.instance_location.tokens.len(),
        )
    };
    let worst = leaves
        .iter()
        .rev()
        .max_by_key(|leaf| rank(leaf))
        .copied()
        .unwrap_or(&error);
    let mut path = vec!["config".to_owned()];
    path.extend(
        worst
            .instance_location
            .tokens
            .iter()
            .map(|token| match token {
                InstanceToken::Prop(name) => name.to_string(),
                InstanceToken::Item(index) => index.to_string(),
            }),
    );
    let message = match &worst.kind {
        ErrorKind::AdditionalProperties { got } => {
            let pointer = worst
                .schema_url
                .split_once('#')
                .map_or("", |(_, pointer)| pointer);
            let known = schema
                .pointer(pointer)
                .and_then(|schema| schema["properties"].as_object());
            path.push(got[0].to_string());
            let known = known
                .into_iter()
                .flat_map(|known| known.keys().map(String::as_str));
            format!(
                "unknown setting `{}` for `{plugin}`; {}",
                got[0],
                suggest(&got[0], known)
            )
        }
        ErrorKind::Required { want } => {
            format!(
                "`{plugin}` needs the setting `{}` in `{}`; `penstock plugins {plugin}` lists its settings",
                want[0],
                path.join(".")
            )
        }
        _ => {
            let rivals = leaves.iter().filter(|leaf| {
                leaf.instance_location.to_string() == worst.instance_location.to_string()
            });
            format!(
                "`{}` of `{plugin}` {}",
                path[1.min(path.len() - 1)..].join("."),
                expectation(rivals.map(|leaf| &leaf.kind).collect())
            )
        }
    };
    Err(Mismatch { path, message })
}

fn collect_leaves<'e, 's, 'v>(
    error: &'e ValidationError<'s, 'v>,
    leaves: &mut Vec<&'e ValidationError<'s, 'v>>,
) {
    if error.causes.is_empty() {
        leaves.push(error);
    }
    error
        .causes
        .iter()
        .for_each(|cause| collect_leaves(cause, leaves));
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
    let values: Vec<_> = values
        .into_iter()
        .filter(|value| !value.is_null())
        .map(Value::to_string)
        .collect();
    types.retain(|name| name != "null");
    types.dedup();
    match values.is_empty() {
        true => format!("must be of type {}", types.join(" or ")),
        false => format!("must be one of {}", values.join(", ")),
    }
}
