//! Turns the flags into a loaded plugin, as a pipeline file's table would be.

use std::path::Path;

use penstock_core::{Grants, Kind, Limits};
use penstock_sandbox::Component;
use serde_json::{Map, Value};

use super::args::{Role, TableArgs, Try};
use super::usage;
use crate::config::{ConfigError, Spec, read_value};
use crate::host::{Host, Loaded};

pub(super) async fn load(host: &Host, args: &Try) -> anyhow::Result<(Kind, Loaded)> {
    let name = args.plugin.as_str();
    let role = args.role.map(|role| match role {
        Role::Source => Kind::Source,
        Role::Sink => Kind::Sink,
    });
    let (kind, loaded) = if let Some(native) = host.native(name) {
        let either = || {
            usage(format!(
                "add `--as source` or `--as sink`: `{name}` is both"
            ))
        };
        let kind = role.ok_or_else(either)?;
        let schema = native.role(kind).map_or(Value::Null, |it| (it.schema)());
        let spec = spec(name, &args.table, &schema)?;
        (kind, host.load(&spec, kind, None).await)
    } else {
        let component = component(host, name).await?;
        let (kind, name) = (component.kind(), &component.identity().name);
        if role.is_some_and(|role| role != kind) {
            return Err(usage(format!("`{name}` is a {kind}; remove --as")).into());
        }
        let spec = spec(name, &args.table, component.schema())?;
        (kind, host.set_up(component, &spec, None))
    };
    Ok((kind, loaded.map_err(|mismatch| usage(mismatch.message))?))
}

async fn component(host: &Host, name: &str) -> anyhow::Result<Component> {
    let loaded = if name.contains('/') || name.ends_with(".wasm") {
        let path = Path::new(name);
        if let Err(error) = path.metadata() {
            return Err(usage(format!("cannot read {name}: {error}")).into());
        }
        // The registry follows no link out of a folder, but the user has named this very file.
        let path = match path.is_symlink() {
            true => path.canonicalize()?,
            false => path.to_owned(),
        };
        let file = path.file_name().and_then(|file| file.to_str());
        let stem = file.and_then(|file| file.strip_suffix(".wasm"));
        let (Some(folder), Some(stem)) = (path.parent(), stem) else {
            return Err(usage(format!("{name} is not a .wasm file; name the built plugin")).into());
        };
        host.registry.in_folder(folder).load(stem).await
    } else {
        host.registry.load(name).await
    };
    Ok(loaded.map_err(|error| usage(error.to_string()))?)
}

fn spec(name: &str, table: &TableArgs, schema: &Value) -> Result<Spec, ConfigError> {
    let (mut config, default) = (Map::new(), Limits::default());
    for (key, text) in &table.set {
        let value = setting(key, text, &schema["properties"][key])?;
        if config.insert(key.clone(), value).is_some() {
            let advice = "give a list in brackets, as in '[\"a\", \"b\"]'";
            return Err(usage(format!("`{key}` is set twice; {advice}")));
        }
    }
    Ok(Spec {
        config,
        allow: Grants {
            read: table.allow_read.clone(),
            write: table.allow_write.clone(),
            net: table.allow_net.clone(),
            env: table.allow_env.clone(),
            stdout: table.allow_stdout,
        },
        limits: Limits {
            memory: table.memory_limit.map_or(default.memory, |size| size.0),
            cpu: table.cpu_limit.unwrap_or(default.cpu),
            call: table.call_limit.unwrap_or(default.call),
        },
        ..Spec::new(name)
    })
}

/// A shell strips quotes, so only the setting's `schema` can tell the text `007` from a number.
fn setting(key: &str, text: &str, schema: &Value) -> Result<Value, ConfigError> {
    let is_text = match &schema["type"] {
        Value::Array(types) => types.iter().all(|name| name == "string" || name == "null"),
        name => name == "string",
    };
    let parsed = text.trim().parse::<toml::Value>().ok();
    let value = match parsed.or_else(|| serde_json::from_str(text).ok()) {
        Some(value) if value.is_str() || !is_text => value,
        None if !is_text && text.trim_start().starts_with(['[', '{']) => {
            return Err(usage(format!(
                "the value of `{key}` is neither TOML nor JSON; keep the shell from its quotes, \
                 as in --set '{key}=[\"a\", \"b\"]'"
            )));
        }
        _ => text.into(),
    };
    read_value(&format!("--set {key}"), &value)
}
