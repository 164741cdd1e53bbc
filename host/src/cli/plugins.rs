//! `plugins` and `schema`.

use std::collections::BTreeSet;
use std::io::Write as _;
use std::path::Path;

use penstock_core::Kind;
use penstock_core::text::{json_line, printable};
use serde::Serialize;
use serde_json::Value;

use super::args::Options;
use super::{Exit, say};
use crate::config::{ConfigError, Installed, pipeline_schema};
use crate::connectors;
use crate::host::Host;

/// Descriptions are wrapped to fit a terminal of the usual width.
const LINE_CHARACTERS: usize = 80;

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
        for (index, entry) in entries(&host, name).await.into_iter().enumerate() {
            if let Some(error) = entry.error {
                return Err(ConfigError(printable(&error)).into());
            }
            let gap = if index > 0 { "\n" } else { "" };
            options.print(&entry, || format!("{gap}{}", describe(&entry)))?;
        }
        return Ok(Exit::Done);
    }
    let mut entries = installed(&host).await;
    let cells = |entry: &Entry| {
        let name = Some(entry.name.clone());
        [&name, &entry.kind, &entry.version, &entry.origin]
            .map(|text| printable(text.as_deref().unwrap_or("")))
    };
    let mut widths = [0; 4];
    for entry in &mut entries {
        entry.schema = Value::Null;
        for (width, cell) in widths.iter_mut().zip(cells(entry)) {
            *width = cell.chars().count().max(*width);
        }
    }
    for entry in &entries {
        options.print(entry, || {
            let cells = cells(entry).into_iter().zip(widths);
            let mut cells = cells.map(|(cell, width)| format!("{cell:<width$}  "));
            match &entry.error {
                Some(error) => {
                    cells.next().unwrap_or_default() + "failed to load: " + &printable(error)
                }
                None => {
                    cells.collect::<String>() + &printable(entry.summary.as_deref().unwrap_or(""))
                }
            }
        })?;
    }
    Ok(Exit::Done)
}

pub(super) async fn schema(options: &Options) -> anyhow::Result<Exit> {
    let entries = installed(&options.host_in(Path::new(""))?).await;
    for error in entries.iter().filter_map(|entry| entry.error.as_ref()) {
        say(&printable(&format!(
            "warning: the schema leaves out a plugin: {error}"
        )));
    }
    let plugins = entries.iter().filter_map(|entry| {
        Some(Installed {
            name: &entry.name,
            kind: entry.kind.as_deref()?,
            summary: entry.summary.as_deref()?,
            is_native: entry.hash.is_none(),
            schema: &entry.schema,
        })
    });
    let schema = pipeline_schema(&plugins.collect::<Vec<_>>());
    writeln!(std::io::stdout(), "{}", json_line(&schema))?;
    Ok(Exit::Done)
}

async fn installed(host: &Host) -> Vec<Entry> {
    let natives = connectors::ALL.iter().map(|native| native.name.to_owned());
    let names: BTreeSet<_> = host.registry.names().into_iter().chain(natives).collect();
    let loads = names.iter().map(|name| entries(host, name));
    futures::future::join_all(loads)
        .await
        .into_iter()
        .flatten()
        .collect()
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
            transactional: kind == Kind::Sink && native.transactional,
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
    const MAX_LINES: usize = 2000;

    /// Lists the required settings first.
    fn list_settings(&self, node: &'a Value, depth: usize, lines: &mut Vec<String>) {
        let indent = " ".repeat(4 * depth - 2);
        let required = node["required"].as_array();
        let is_required =
            |name: &str| required.is_some_and(|keys| keys.iter().any(|key| key == name));
        let mut settings = Vec::from_iter(node["properties"].as_object().into_iter().flatten());
        settings.sort_by_key(|(name, _)| !is_required(name));
        for (name, setting) in settings {
            if lines.len() > Self::MAX_LINES {
                lines.push(format!("{indent}and more, which --json shows"));
                return;
            }
            let alternatives = self.alternatives(setting);
            let note = match &setting["default"] {
                _ if is_required(name) => ", required".to_owned(),
                Value::Null => String::new(),
                default => format!(", default {default}"),
            };
            lines.push(format!(
                "{indent}{name}: {}{note}",
                self.types(&alternatives)
            ));
            let description = setting["description"].as_str().unwrap_or("");
            wrap(description, &format!("{indent}    "), lines);
            let mut nested = alternatives
                .iter()
                .flat_map(|node| [vec![*node], self.alternatives(&node["items"])])
                .flatten();
            if depth < Self::MAX_DEPTH
                && let Some(node) = nested.find(|node| node["properties"].is_object())
            {
                self.list_settings(node, depth + 1, lines);
            }
        }
    }

    /// In the words of TOML, in which settings are written.
    fn types(&self, alternatives: &[&'a Value]) -> String {
        let names = type_names(alternatives);
        let items = alternatives.iter().find_map(|node| node.get("items"));
        let items = items.map(|items| type_names(&self.alternatives(items)));
        let list = match items.as_deref() {
            Some([only]) => format!("list of {only}"),
            Some(items) if !items.is_empty() && items.iter().all(|item| names.contains(item)) => {
                "list of these".to_owned()
            }
            Some(items) if !items.is_empty() => format!("list of ({})", items.join(" | ")),
            _ => "list".to_owned(),
        };
        let names = names
            .iter()
            .map(|name| if name == "list" { &list } else { name }.as_str());
        names.collect::<Vec<_>>().join(" | ")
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

fn wrap(text: &str, indent: &str, lines: &mut Vec<String>) {
    let first = lines.len();
    for word in text.split_whitespace() {
        match lines[first..].last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < LINE_CHARACTERS => {
                line.extend([" ", word])
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
}

fn type_names(alternatives: &[&Value]) -> Vec<String> {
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
                    .map(|name| match name.as_str() {
                        Some("array") => "list",
                        Some("object") => "table",
                        name => name.unwrap_or("any"),
                    })
                    .map(str::to_owned),
            ),
        }
    }
    names.retain(|name| name != "null");
    names.dedup();
    names
}
