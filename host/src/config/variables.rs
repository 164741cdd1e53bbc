//! Puts environment variables into settings: `${NAME}` and `${NAME:-default}`.

use penstock_core::text::add_secret;
use serde_json::Value;

use super::secrets::{hide_typed, is_credential};

const SYNTAX: &str = "write ${NAME} or ${NAME:-default} to read an environment variable, with no \
                      braces in the default, or $${ for the characters themselves";

/// A stranger's schema may refer to itself.
const MAX_SCHEMA_STEPS: usize = 1000;

/// Looks up an environment variable.
pub(super) type Env = fn(&str) -> Option<String>;

/// A string that is wholly one variable, whose value reads as a number or a boolean. Only its
/// place can tell whether that is meant, or text such as a PIN, so it is not yet hidden.
#[derive(Clone, PartialEq)]
pub(crate) struct Scalar {
    /// Where it is, as in `["rules", "0", "max_attempts"]`.
    pub path: Vec<String>,
    pub name: String,
    pub value: Value,
    is_secret: bool,
}

/// Puts the variables into the `text` at `path`. What they hold is a secret from then on, unless
/// it is a boolean, the default or a [`Scalar`]. `$${` stands for `${` itself.
pub(super) fn expand(
    text: &str,
    path: &[String],
    env: Env,
) -> Result<(String, Option<Scalar>), String> {
    let key = path.last().map_or("", String::as_str);
    hide_typed(key, text);
    let (mut expanded, mut rest, mut has_default) = (String::new(), text, false);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(SYNTAX)?;
        let (name, value, is_default) = look_up(inside, env)?;
        let is_secret = !is_default && value.parse::<bool>().is_err();
        let is_whole = text.len() == "${}".len() + inside.len();
        if is_whole && let Ok(scalar @ (Value::Bool(_) | Value::Number(_))) = value.parse() {
            if is_default {
                hide_typed(key, &value);
            }
            let scalar = Scalar {
                path: path.to_vec(),
                name: name.to_owned(),
                value: scalar,
                is_secret,
            };
            return Ok((value, Some(scalar)));
        }
        if is_secret {
            add_secret(name, &value);
        }
        has_default |= is_default;
        expanded.extend([before, &value]);
        rest = after;
    }
    expanded += rest;
    if has_default {
        hide_typed(key, &expanded);
    }
    Ok((expanded, None))
}

/// The name and value of what is between the braces, and whether that value is the default.
fn look_up(inside: &str, env: Env) -> Result<(&str, String, bool), String> {
    let (name, default) = match inside.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inside, None),
    };
    if !is_variable_name(name) || inside.contains('{') {
        return Err(SYNTAX.into());
    }
    // As in a shell, the default also stands in for an empty value.
    let value = env(name).filter(|value| default.is_none() || !value.is_empty());
    let value = value.or(default.map(str::to_owned)).ok_or_else(|| {
        format!(
            "the environment variable {name} is not set; set it, give a default as \
             ${{{name}:-default}}, or write the value here"
        )
    })?;
    let is_default = default == Some(value.as_str());
    Ok((name, value, is_default))
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Scalar {
    /// Its text within `settings`.
    pub fn place<'a>(&self, settings: &'a mut Value) -> Option<&'a mut Value> {
        (self.path.iter()).try_fold(settings, |value, key| match value {
            Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            value => value.get_mut(key),
        })
    }

    /// Takes the place of its text if `schema` wants it and no text. Hides what is only text.
    pub(super) fn resolve(&self, settings: &mut Value, schema: &Value) {
        let Some(place) = self.place(settings) else {
            return;
        };
        let choices = choices(schema, &self.path);
        let is_wanted = choices.iter().any(|choice| match self.value {
            Value::Bool(_) => has_type(choice, "boolean"),
            _ => has_type(choice, "integer") || has_type(choice, "number"),
        });
        let is_credential = self.path.last().is_some_and(|key| is_credential(key));
        if self.is_secret && (!is_wanted || is_credential) {
            add_secret(&self.name, place.as_str().unwrap_or_default());
        }
        if is_wanted && !choices.into_iter().any(takes_any_text) {
            *place = self.value.clone();
        }
    }
}

/// The parts of `schema` that may apply to the value at `path`.
fn choices<'a>(schema: &'a Value, path: &[String]) -> Vec<&'a Value> {
    let (mut found, mut waiting) = (Vec::new(), vec![(schema, path)]);
    for _ in 0..MAX_SCHEMA_STEPS {
        let Some((node, path)) = waiting.pop() else {
            break;
        };
        let pointer = node["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
        let lists = ["allOf", "anyOf", "oneOf"].map(|keyword| node[keyword].as_array());
        let others = (lists.into_iter().flatten().flatten())
            .chain(pointer.and_then(|pointer| schema.pointer(pointer)));
        waiting.extend(others.map(|other| (other, path)));
        let Some((key, rest)) = path.split_first() else {
            found.push(node);
            continue;
        };
        let index = key.parse::<usize>().ok();
        let item = index.and_then(|index| node["prefixItems"].get(index).or(node.get("items")));
        let member = (node["properties"].get(key)).or(node.get("additionalProperties"));
        waiting.extend(item.or(member).map(|child| (child, rest)));
    }
    found
}

fn takes_any_text(schema: &Value) -> bool {
    let narrows = |keyword: &&str| schema.get(keyword).is_some();
    has_type(schema, "string") && !["const", "enum", "pattern"].iter().any(narrows)
}

pub(super) fn has_type(schema: &Value, name: &str) -> bool {
    match &schema["type"] {
        Value::Array(types) => types.iter().any(|it| it == name),
        only => only == name,
    }
}

#[cfg(test)]
mod tests {
    use penstock_core::text::hide_secrets;
    use serde_json::json;

    use super::*;

    /// A variable holds its own name after the first letter.
    fn env(name: &str) -> Option<String> {
        name.strip_prefix('V').map(str::to_owned)
    }

    #[test]
    fn defaults_stand_in_for_unset_and_empty_variables() {
        for (text, expected) in [
            (
                "${Va:-b}/${UNSET:-c:-d}/${V:-e}/${V}${UNSET:-}",
                "a/c:-d/e/",
            ),
            (
                "$__loc__ {{ $topic }} $${A:-b}",
                "$__loc__ {{ $topic }} ${A:-b}",
            ),
        ] {
            assert_eq!(expand(text, &[], env).unwrap().0, expected);
        }
        for text in ["${A:-${B}}", "${A:-{{ .a }}}", "${A-b}", "${:-b}", "${A"] {
            assert_eq!(expand(text, &[], env).err().unwrap(), SYNTAX);
        }
    }

    #[test]
    fn the_schema_decides_the_type_and_only_text_is_hidden() {
        let schema = json!({
            "properties": {
                "count": { "type": ["integer", "null"] },
                "flag": { "type": "boolean" },
                "text": { "type": "string" },
                "size": { "type": ["integer", "string"] },
                "token": { "type": "integer" },
                "rules": { "items": { "$ref": "#/$defs/rule" } },
                "circle": { "$ref": "#/properties/circle" },
            },
            "$defs": { "rule": { "additionalProperties": {
                "anyOf": [{ "type": "number" }, { "type": "string", "const": "never" }],
            } } },
        });
        for (path, text, expected, is_hidden) in [
            ("count", "${V918201}", json!(918201), false),
            ("count", "${UNSET:--918202}", json!(-918202), false),
            ("count", "1${V918203}", json!("1918203"), true),
            ("count", "${Vx918204}", json!("x918204"), true),
            ("flag", "${Vtrue}", json!(true), false),
            ("text", "${Vfalse}", json!("false"), false),
            ("text", "${V918205}", json!("918205"), true),
            ("text", "${UNSET:-x918206}", json!("x918206"), false),
            ("size", "${V918207}", json!("918207"), false),
            ("token", "${V918208}", json!(918208), true),
            ("rules/0/a", "${UNSET:-0.5}", json!(0.5), false),
            ("circle", "${V918209}", json!("918209"), true),
            (
                "password",
                "${UNSET:-x918210-in-the-file}",
                json!("x918210-in-the-file"),
                true,
            ),
        ] {
            let keys: Vec<_> = path.split('/').map(str::to_owned).collect();
            let (value, scalar) = expand(text, &keys, env).unwrap();
            let mut settings = json!({ &keys[0]: value, "rules": [{ "a": value }] });
            scalar.inspect(|scalar| scalar.resolve(&mut settings, &schema));
            assert_eq!(settings.pointer(&format!("/{path}")), Some(&expected));
            assert_eq!(hide_secrets(&value) != value, is_hidden, "{text}");
        }
    }
}
