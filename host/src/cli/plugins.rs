//! `plugins`.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::Exit;
use super::args::Options;
use crate::config::ConfigError;
use crate::connectors;
use crate::host::Host;
use crate::sandbox::Kind;
use crate::text::printable;

/// A plugin in one role, or why it did not load.
#[derive(Default, Serialize)]
struct Entry {
    name: String,
    kind: Option<String>,
    version: Option<String>,
    hash: Option<String>,
    /// `standard`, `native`, or the file.
    origin: Option<String>,
    transactional: bool,
    summary: Option<String>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    schema: Value,
}

pub(super) async fn plugins(options: &Options, name: Option<&str>) -> anyhow::Result<Exit> {
    let host = options.host_in(Path::new(""))?;
    if let Some(name) = name {
        for entry in entries(&host, name).await {
            if let Some(error) = entry.error {
                return Err(ConfigError(printable(&error)).into());
            }
            options.print(&entry, || describe(&entry))?;
        }
        return Ok(Exit::Done);
    }
    let natives = connectors::ALL.iter().map(|native| native.name.to_owned());
    let names: BTreeSet<_> = host.registry.names().into_iter().chain(natives).collect();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    for entry in futures::future::join_all(names.iter().map(|name| entries(&host, name)))
        .await
        .into_iter()
        .flatten()
    {
        let entry = Entry {
            schema: Value::Null,
            ..entry
        };
        options.print(&entry, || {
            let [kind, version, origin, summary] =
                [&entry.kind, &entry.version, &entry.origin, &entry.summary]
                    .map(|text| text.as_deref().unwrap_or(""));
            printable(&match &entry.error {
                Some(error) => format!("{:<width$}  failed to load: {error}", entry.name),
                None => format!(
                    "{:<width$}  {kind:<9}  {version:<7}  {origin:<8}  {summary}",
                    entry.name
                ),
            })
        })?;
    }
    Ok(Exit::Done)
}

async fn entries(host: &Host, name: &str) -> Vec<Entry> {
    let named = || Entry {
        name: name.to_owned(),
        ..Entry::default()
    };
    if let Some(native) = host.native(name) {
        let entry = |(kind, role): (Kind, &connectors::Role)| Entry {
            kind: Some(kind.to_string()),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            origin: Some("native".into()),
            transactional: kind == Kind::Sink,
            summary: Some(native.summary.into()),
            schema: (role.schema)(),
            ..named()
        };
        return [(Kind::Source, &native.source), (Kind::Sink, &native.sink)]
            .map(entry)
            .into();
    }
    vec![match host.registry.load(name).await {
        Ok(component) => Entry {
            kind: Some(component.kind().to_string()),
            version: Some(component.identity().version.clone()),
            hash: Some(component.identity().hash.clone()),
            origin: Some(
                component
                    .file()
                    .map_or("standard".into(), |file| file.display().to_string()),
            ),
            transactional: component.is_transactional(),
            summary: Some(component.summary().to_owned()),
            schema: component.schema().clone(),
            ..named()
        },
        Err(error) => Entry {
            hash: error.hash().map(str::to_owned),
            error: Some(error.to_string()),
            ..named()
        },
    }]
}

fn describe(entry: &Entry) -> String {
    let kind = entry.kind.as_ref().map(|kind| {
        if entry.transactional {
            format!("{kind}, transactional")
        } else {
            kind.clone()
        }
    });
    let mut lines = vec![format!(
        "{}: {}",
        entry.name,
        entry.summary.as_deref().unwrap_or("")
    )];
    for (label, value) in [
        ("kind", &kind),
        ("version", &entry.version),
        ("hash", &entry.hash),
        ("origin", &entry.origin),
    ] {
        lines.extend(value.as_ref().map(|value| format!("  {label:<8} {value}")));
    }
    let heading = lines.len();
    lines.push("settings:".into());
    Schema(&entry.schema).list_settings(&entry.schema, 1, &mut lines);
    if lines.len() == heading + 1 {
        lines[heading] = "settings: none".into();
    }
    lines
        .iter()
        .map(|line| printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}

/// A whole schema, within which `$ref`s are followed.
struct Schema<'a>(&'a Value);

impl<'a> Schema<'a> {
    /// A stranger's schema may refer to itself, or fan out without end.
    const MAX_DEPTH: usize = 3;
    const MAX_ALTERNATIVES: usize = 64;

    fn list_settings(&self, node: &'a Value, depth: usize, lines: &mut Vec<String>) {
        let indent = "  ".repeat(depth);
        for (name, setting) in node["properties"].as_object().into_iter().flatten() {
            let alternatives = self.alternatives(setting);
            let required = node["required"]
                .as_array()
                .is_some_and(|required| required.iter().any(|key| key == name));
            let note = match &setting["default"] {
                _ if required => ", required".to_owned(),
                Value::Null => String::new(),
                default => format!(", default {default}"),
            };
            lines.push(format!(
                "{indent}{name}: {}{note}",
                type_names(&alternatives)
            ));
            lines.extend(
                setting["description"]
                    .as_str()
                    .map(|text| format!("{indent}    {}", text.replace('\n', " "))),
            );
            if depth < Self::MAX_DEPTH {
                let nested = alternatives
                    .iter()
                    .flat_map(|node| [vec![*node], self.alternatives(&node["items"])])
                    .flatten();
                nested
                    .filter(|node| node["properties"].is_object())
                    .take(1)
                    .for_each(|node| self.list_settings(node, depth + 1, lines));
            }
        }
    }

    fn alternatives(&self, node: &'a Value) -> Vec<&'a Value> {
        let (mut found, mut open) = (Vec::new(), vec![node]);
        for _ in 0..Self::MAX_ALTERNATIVES {
            let Some(node) = open.pop() else { break };
            let target = node["$ref"]
                .as_str()
                .and_then(|pointer| self.0.pointer(pointer.strip_prefix('#')?));
            match (
                target,
                node["anyOf"].as_array().or(node["oneOf"].as_array()),
            ) {
                (Some(target), _) => open.push(target),
                (None, Some(alternatives)) => open.extend(alternatives.iter().rev()),
                (None, None) => found.push(node),
            }
        }
        found
    }
}

fn type_names(alternatives: &[&Value]) -> String {
    let mut names = Vec::new();
    for node in alternatives {
        let one_or_many = |value: &Value| {
            value
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![value.clone()])
        };
        match node.get("enum").or(node.get("const")) {
            Some(values) => names.extend(one_or_many(values).iter().map(Value::to_string)),
            None => names.extend(
                one_or_many(&node["type"])
                    .iter()
                    .map(|name| name.as_str().unwrap_or("any").to_owned()),
            ),
        }
    }
    names.retain(|name| name != "null");
    names.dedup();
    names.join(" | ")
}
