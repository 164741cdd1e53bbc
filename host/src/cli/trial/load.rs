//! Turns the flags into a loaded plugin, as a pipeline file's table would be.

use std::path::Path;

use penstock_core::{Grants, Kind, Limits};
use penstock_sandbox::Component;
use serde_json::{Map, Value};

use super::args::{TableArgs, Try};
use crate::config::{ConfigError, Spec, read_value};
use crate::host::Host;
use crate::loaded::Loaded;

pub(super) async fn load(host: &Host, args: &Try) -> Result<(Kind, Loaded), ConfigError> {
    let name = args.plugin.as_str();
    let (kind, loaded) = if let Some(native) = host.native(name) {
        let advice = format!("add `--as source` or `--as sink`: `{name}` is both");
        let kind = args.role.ok_or(ConfigError::new(advice))?;
        let schema = native.role(kind).map_or(Value::Null, |it| (it.schema)());
        let spec = spec(name, &args.table, &schema)?;
        (kind, host.load(&spec, kind, None).await)
    } else {
        let component = component(host, name).await.map_err(ConfigError::new)?;
        let (kind, name) = (component.kind(), &component.identity().name);
        if args.role.is_some_and(|role| role != kind) {
            let why = format!("`{name}` is a {kind}; remove --as");
            return Err(ConfigError::new(why));
        }
        let spec = spec(name, &args.table, component.schema())?;
        (kind, host.set_up(component, &spec, None))
    };
    Ok((kind, loaded.map_err(|it| ConfigError::new(it.message))?))
}

async fn component(host: &Host, name: &str) -> Result<Component, String> {
    if !name.contains('/') && !name.ends_with(".wasm") {
        return host.registry.load(name).await.map_err(|it| it.message);
    }
    let path = Path::new(name);
    let target = (path.canonicalize()).map_err(|error| format!("cannot read {name}: {error}"))?;
    // The registry follows no link out of a folder, but the user has named this very file.
    let path = if path.is_symlink() { &target } else { path };
    let file = path.file_name().and_then(|file| file.to_str());
    let stem = file.and_then(|file| file.strip_suffix(".wasm"));
    let (Some(folder), Some(stem)) = (path.parent(), stem) else {
        return Err(format!("{name} is not a .wasm file; name the built plugin"));
    };
    let registry = host.registry.in_folder(folder);
    registry.load(stem).await.map_err(|it| it.message)
}

fn spec(name: &str, table: &TableArgs, schema: &Value) -> Result<Spec, ConfigError> {
    let (mut config, default) = (Map::new(), Limits::default());
    for (key, text) in &table.set {
        let value = setting(key, text, &schema["properties"][key])?;
        if config.insert(key.clone(), value).is_some() {
            let advice = "give a list in brackets, as in '[\"a\", \"b\"]'";
            return Err(ConfigError::new(format!("`{key}` is set twice; {advice}")));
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
            return Err(ConfigError::new(format!(
                "the value of `{key}` is neither TOML nor JSON; keep the shell from its quotes, \
                 as in --set '{key}=[\"a\", \"b\"]'"
            )));
        }
        _ => text.into(),
    };
    read_value(&format!("--set {key}"), &value)
}
