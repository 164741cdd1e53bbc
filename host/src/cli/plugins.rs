//! `plugins` and `schema`.

use std::io::Write as _;

use anyhow::bail;
use futures::future::join_all;
use penstock_core::Kind;
use penstock_core::text::{json_line, printable};
use serde::Serialize;
use serde_json::Value;

use super::explain::fact;
use super::options::Options;
use super::settings_help;
use super::terminal::{Exit, columns, say};
use crate::config::{ConfigError, Installed, pipeline_schema};
use crate::connectors::Role;
use crate::host::Host;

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
    let host = options.host()?;
    if let Some(name) = name {
        for (index, entry) in entries(&host, name).await.into_iter().enumerate() {
            if let Some(error) = entry.error {
                bail!(ConfigError::new(error));
            }
            let gap = if index > 0 { "\n" } else { "" };
            options.print(&entry, || format!("{gap}{}", describe(&entry)))?;
        }
        return Ok(Exit::Done);
    }
    let entries = installed(&host).await;
    let cells = |it: &Entry| match &it.error {
        Some(error) => vec![it.name.clone(), format!("failed to load: {error}")],
        None => {
            let facts = [&it.kind, &it.version, &it.origin, &it.summary];
            let facts = facts.map(|fact| fact.clone().unwrap_or_default());
            [it.name.clone()].into_iter().chain(facts).collect()
        }
    };
    let lines = columns(&Vec::from_iter(entries.iter().map(cells)));
    for (mut entry, line) in entries.into_iter().zip(lines) {
        entry.schema = Value::Null;
        options.print_line(&entry, line)?;
    }
    Ok(Exit::Done)
}

pub(super) async fn schema(options: &Options) -> anyhow::Result<Exit> {
    let entries = installed(&options.host()?).await;
    for error in entries.iter().filter_map(|entry| entry.error.as_ref()) {
        say(format!("warning: the schema leaves out a plugin: {error}"));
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
    let names = host.registry.names();
    let loaded = join_all(names.iter().map(|name| entries(host, name))).await;
    loaded.into_iter().flatten().collect()
}

async fn entries(host: &Host, name: &str) -> Vec<Entry> {
    let named = || Entry {
        name: name.to_owned(),
        ..Entry::default()
    };
    if let Some(native) = host.native(name) {
        let entry = |kind: Kind, role: &Role| Entry {
            kind: Some(kind.to_string()),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            origin: Some("native".into()),
            transactional: kind == Kind::Sink && native.transactional,
            summary: Some(native.summary.into()),
            schema: (role.schema)(),
            ..named()
        };
        let source = entry(Kind::Source, &native.source);
        return vec![source, entry(Kind::Sink, &native.sink)];
    }
    vec![match host.registry.load(name).await {
        Ok(component) => Entry {
            kind: Some(component.kind().to_string()),
            version: Some(component.identity().version.clone()),
            hash: Some(component.identity().hash.clone()),
            origin: Some(
                (component.file()).map_or("standard".into(), |it| it.display().to_string()),
            ),
            transactional: component.is_transactional(),
            summary: Some(component.summary().to_owned()),
            schema: component.schema().clone(),
            ..named()
        },
        Err(error) => Entry {
            hash: error.hash,
            error: Some(error.message),
            ..named()
        },
    }]
}

fn describe(entry: &Entry) -> String {
    let summary = entry.summary.as_deref().unwrap_or("");
    let mut lines = vec![printable(&format!("{}: {summary}", entry.name))];
    let kind = entry.kind.clone().map(|kind| match entry.transactional {
        true => kind + ", transactional",
        false => kind,
    });
    for (label, value) in [
        ("kind", &kind),
        ("version", &entry.version),
        ("hash", &entry.hash),
        ("origin", &entry.origin),
    ] {
        lines.extend(value.as_ref().map(|value| fact(label, value)));
    }
    let settings = settings_help::lines(&entry.schema);
    let none = if settings.is_empty() { " none" } else { "" };
    lines.push(format!("settings:{none}"));
    lines.extend(settings.iter().map(|line| printable(line)));
    lines.join("\n")
}
