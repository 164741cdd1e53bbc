//! A JSON Schema of pipeline files, for editors. The parser has the last word.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::check_settings;
use super::variables::has_type;

/// Any string may be one that the environment fills in.
const VARIABLE: &str = r"\$\{";

/// So may a number or a boolean, if nothing else is in the string.
const WHOLE_VARIABLE: &str = r"^\$\{[^{}]+\}$";

/// A plugin in one role.
pub(crate) struct Installed<'a> {
    pub name: &'a str,
    /// `source`, `transform`, `sink` or `handler`.
    pub kind: &'a str,
    pub summary: &'a str,
    pub is_native: bool,
    pub schema: &'a Value,
}

pub(crate) fn pipeline_schema(plugins: &[Installed]) -> Value {
    let size = |description: &str| {
        json!({
            "description": description, "type": ["integer", "string"], "minimum": 1,
            "pattern": format!(r"^\s*[0-9.]+\s*[A-Za-z]*\s*$|{VARIABLE}"), "examples": ["8MiB"],
        })
    };
    let time = |description: &str| {
        json!({
            "description": description, "type": "string",
            "pattern": format!(r"^\s*[0-9].*[A-Za-z]\s*$|^0$|{VARIABLE}"), "examples": ["250ms", "5s"],
        })
    };
    let texts = |description: &str| json!({ "description": description, "type": "array", "items": { "type": "string" } });
    let flag = |description: &str| json!({ "description": description, "type": "boolean" });

    let mut net = texts("The hosts that the plugin may connect to, each as host:port.");
    net["items"]["pattern"] = format!("^[^/]+:[0-9]+$|{VARIABLE}").into();
    let allow = strict(
        "What the plugin may reach. Nothing is granted otherwise.",
        json!({
            "read": texts("The folders that the plugin may read."),
            "write": texts("The folders that the plugin may read and write. A missing one is created."),
            "net": net,
            "listen": texts("The addresses at which the plugin may accept connections, each as IP:port."),
            "env": texts("The environment variables that the plugin may read."),
            "stdout": flag("Whether the plugin may write to standard output."),
        }),
    );
    let limits = strict(
        "What the plugin may use.",
        json!({
            "memory": size("Its memory: \"256MiB\" by default."),
            "cpu": time("The processor time of one call: \"5s\" by default."),
            "call": time("The wall time of one call: \"60s\" by default."),
            "state": size("The size of its state store: \"2GiB\" by default."),
        }),
    );
    let commit = strict(
        "When records and positions are committed.",
        json!({
            "interval": time("Commit after this long."),
            "bytes": size("Commit once this much has been written."),
            "on_idle": flag("Whether to commit when the source has nothing more for now."),
        }),
    );

    let mut definitions = Map::from_iter([("allow".into(), allow), ("limits".into(), limits)]);
    for (index, plugin) in plugins.iter().enumerate() {
        definitions.insert(format!("settings-{index}"), embedded(plugin.schema, index));
    }
    let table = |kind, description| table(plugins, kind, description);
    let mut dead_letters = table("sink", "Where dead letters go.");
    dead_letters["properties"]["keep_local"] = flag("Whether the state folder keeps them too.");
    dead_letters["properties"]["max_bytes"] =
        size("The most that they may take in the state folder: \"1GiB\" by default.");
    // The limit may stand alone.
    dead_letters["required"] = json!([]);
    dead_letters["anyOf"] =
        json!([{ "required": ["plugin"] }, { "required": ["max_bytes"], "maxProperties": 1 }]);
    let mut schema = strict(
        "A Penstock pipeline.",
        json!({
            "source": table("source", "Where records come from."),
            "transform": { "type": "array", "items": table("transform", "Checks, filters or rewrites records.") },
            "sink": table("sink", "Where records go."),
            "handler": { "type": "array", "items": table("handler", "Decides what becomes of a failing record.") },
            "dead_letters": dead_letters,
            "commit": commit,
        }),
    );
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["required"] = json!(["source", "sink"]);
    schema["$defs"] = definitions.into();
    admit_variables(&mut schema);
    schema
}

/// Lets a variable stand wherever a number or a boolean is due.
fn admit_variables(node: &mut Value) {
    const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
    let is_scalar = ["boolean", "integer", "number"].map(|name| has_type(node, name));
    if is_scalar.contains(&true) && !has_type(node, "string") {
        let only = || vec![node["type"].clone()];
        let mut types = node["type"].as_array().cloned().unwrap_or_else(only);
        types.push("string".into());
        (node["type"], node["pattern"]) = (types.into(), WHOLE_VARIABLE.into());
    }
    match node {
        Value::Array(items) => items.iter_mut().for_each(admit_variables),
        Value::Object(members) => (members.iter_mut())
            .filter(|(keyword, _)| !DATA.contains(&keyword.as_str()))
            .for_each(|(_, value)| admit_variables(value)),
        _ => {}
    }
}

fn strict(description: &str, properties: Value) -> Value {
    json!({ "description": description, "type": "object", "additionalProperties": false, "properties": properties })
}

/// A name that is not installed passes, since the file may be meant for another plugin folder.
fn table(plugins: &[Installed], kind: &str, description: &str) -> Value {
    let fitting = (plugins.iter().enumerate()).filter(|(_, plugin)| plugin.kind == kind);
    let mut names: Vec<_> = (fitting.clone())
        .map(|(_, plugin)| json!({ "const": plugin.name, "description": plugin.summary }))
        .collect();
    let installed: BTreeSet<_> = plugins.iter().map(|plugin| plugin.name).collect();
    names.push(json!({ "type": "string", "not": { "enum": installed } }));
    // Some editors take a table that does not mention other keys to forbid them.
    let mut table = strict(
        description,
        json!({
            "plugin": { "description": "The plugin's name.", "anyOf": names },
            "version": { "description": "Refuses another version of the plugin. \"1.2\" allows any 1.2.x.", "type": "string" },
            "sha256": { "description": "Refuses a plugin whose file has another SHA-256.", "type": "string" },
            "config": { "description": "The plugin's own settings.", "type": "object", "additionalProperties": true },
            "allow": { "$ref": "#/$defs/allow" },
            "limits": { "$ref": "#/$defs/limits" },
        }),
    );
    table["required"] = json!(["plugin"]);
    let by_name = fitting.map(|(index, plugin)| {
        let mut then = json!({ "properties": { "config": { "$ref": format!("#/$defs/settings-{index}") } } });
        if check_settings(plugin.name, plugin.schema, &json!({})).is_err() {
            then["required"] = json!(["config"]);
        }
        if plugin.is_native {
            let none = json!({ "description": "A native connector has no sandbox.", "maxProperties": 0 });
            then["properties"]["allow"] = none.clone();
            then["properties"]["limits"] = none;
        }
        json!({ "if": { "required": ["plugin"], "properties": { "plugin": { "const": plugin.name } } }, "then": then })
    });
    let by_name: Vec<_> = by_name.collect();
    if !by_name.is_empty() {
        table["allOf"] = by_name.into();
    }
    table
}

/// A plugin's schema as part of ours. Editors follow an embedded `$id` badly, so references are
/// rewritten. One that would not survive that checks nothing, rather than spoil the whole.
fn embedded(schema: &Value, index: usize) -> Value {
    let (mut schema, key) = (schema.clone(), format!("settings-{index}"));
    if let Some(root) = schema.as_object_mut() {
        root.retain(|keyword, _| !["$schema", "$id", "title"].contains(&keyword.as_str()));
    }
    let home = format!("#/$defs/{key}");
    let compiles = |schema: &Value| {
        let whole = json!({ "$defs": { key.as_str(): schema }, "$ref": home });
        let refusal = check_settings("", &whole, &json!({})).err();
        refusal.is_none_or(|error| error.path != ["plugin"])
    };
    if rebase(&mut schema, &home) && compiles(&schema) {
        schema
    } else {
        json!({})
    }
}

/// False if it has a reference or an identifier that is not a plain pointer.
fn rebase(node: &mut Value, home: &str) -> bool {
    const REFERENCES: [&str; 5] = ["$ref", "$id", "$anchor", "$dynamicRef", "$dynamicAnchor"];
    let is_pointer = |target: &str| target == "#" || target.starts_with("#/");
    match node {
        Value::Array(items) => items.iter_mut().all(|item| rebase(item, home)),
        Value::Object(members) => members.iter_mut().all(|(keyword, value)| match value {
            Value::String(target) if keyword == "$ref" && is_pointer(target) => {
                target.replace_range(..1, home);
                true
            }
            Value::String(_) => !REFERENCES.contains(&keyword.as_str()),
            value => rebase(value, home),
        }),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strangers_schema_is_rebased_or_left_out() {
        let recursive = json!({ "$id": "urn:a", "properties": { "$ref": { "$ref": "#" } } });
        let rebased = json!({ "properties": { "$ref": { "$ref": "#/$defs/settings-4" } } });
        assert_eq!(embedded(&recursive, 4), rebased);
        for unfit in [
            json!({ "$ref": "#a", "$defs": { "a": { "$anchor": "a" } } }),
            json!({ "$schema": "http://json-schema.org/draft-07/schema#", "items": [true] }),
        ] {
            assert_eq!(embedded(&unfit, 0), json!({}));
        }
    }
}
