//! Turns the flags into a loaded plugin, as a pipeline file's table would be.

use std::path::Path;

use penstock_core::Kind;
use penstock_core::text::suggest;
use penstock_sandbox::Component;
use serde_json::Value;

use super::args::{TableArgs, Try};
use crate::config::{ConfigError, PipelineFile, Spec, read_setting};
use crate::host::Host;
use crate::loaded::Loaded;

pub(super) async fn load(host: &Host, args: &Try) -> Result<(Kind, Loaded), ConfigError> {
    let name = args.plugin.as_str();
    let (kind, loaded) = if let Some(native) = host.native(name) {
        let advice = format!("add `--as source` or `--as sink`: `{name}` is both");
        let kind = args.role.ok_or(ConfigError::new(advice))?;
        let schema = native.role(kind).map_or(Value::Null, |it| (it.schema)());
        let spec = amend(Spec::new(name), &args.table, &schema)?;
        (kind, host.load(&spec, kind, None).await)
    } else {
        let component = component(host, name).await.map_err(ConfigError::new)?;
        let (kind, name) = (component.kind(), &component.identity().name);
        if args.role.is_some_and(|role| role != kind) {
            let why = format!("`{name}` is a {kind}; remove --as");
            return Err(ConfigError::new(why));
        }
        let spec = amend(Spec::new(name), &args.table, component.schema())?;
        (kind, host.set_up(component, &spec, None))
    };
    Ok((kind, loaded.map_err(|it| ConfigError::new(it.message))?))
}

/// A transform of a pipeline file, with the flags on top of its table, and the name of its step.
pub(super) async fn load_step(
    host: &Host,
    file: &Path,
    args: &Try,
) -> Result<(String, Loaded), ConfigError> {
    let mut tables = PipelineFile::read(file)?.transforms;
    let mut steps: Vec<_> = (1..=tables.len())
        .map(|it| format!("transform-{it}"))
        .collect();
    let refuse = |why: String| ConfigError::new(format!("{} has {why}", file.display()));
    let index = match (&args.step, tables.len()) {
        (_, 0) => return Err(refuse("no transform to try; name a plugin instead".into())),
        (None, 1) => 0,
        (None, _) => {
            let steps = steps.join(" or ");
            return Err(refuse(format!("several transforms; add --step {steps}")));
        }
        (Some(step), _) => steps.iter().position(|it| it == step).ok_or_else(|| {
            let advice = suggest(step, steps.iter().map(String::as_str));
            refuse(format!("no transform `{step}`; {advice}"))
        })?,
    };
    let table = tables.swap_remove(index);
    // If it does not load, that is said below, with the place in the file.
    let component = host.registry.load(&table.spec.name).await;
    let schema = component.as_ref().map_or(&Value::Null, Component::schema);
    let spec = amend(table.spec.clone(), &args.table, schema)?;
    let loaded = host.load(&spec, Kind::Transform, Some(file)).await;
    let loaded = loaded.map_err(|error| match spec == table.spec {
        true => table.error(error),
        false => ConfigError::new(error.message),
    })?;
    Ok((steps.swap_remove(index), loaded))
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

/// Settings and limits take the place of those in `spec`, and grants are added.
fn amend(mut spec: Spec, table: &TableArgs, schema: &Value) -> Result<Spec, ConfigError> {
    for (index, (key, text)) in table.set.iter().enumerate() {
        let value = setting(key, text, &schema["properties"][key])?;
        if table.set[..index].iter().any(|(other, _)| other == key) {
            let advice = "give a list in brackets, as in '[\"a\", \"b\"]'";
            return Err(ConfigError::new(format!("`{key}` is set twice; {advice}")));
        }
        let (value, scalars) = read_setting(&format!("--set {key}"), key, &value)?;
        spec.config.insert(key.clone(), value);
        spec.scalars
            .retain(|scalar| scalar.path.first() != Some(key));
        spec.scalars.extend(scalars);
    }
    let Spec { allow, limits, .. } = &mut spec;
    allow.read.extend_from_slice(&table.allow_read);
    allow.write.extend_from_slice(&table.allow_write);
    allow.net.extend_from_slice(&table.allow_net);
    allow.listen.extend_from_slice(&table.allow_listen);
    allow.env.extend_from_slice(&table.allow_env);
    allow.stdout |= table.allow_stdout;
    limits.memory = table.memory_limit.map_or(limits.memory, |size| size.0);
    limits.cpu = table.cpu_limit.unwrap_or(limits.cpu);
    limits.call = table.call_limit.unwrap_or(limits.call);
    Ok(spec)
}

/// A shell strips quotes, so only the setting's `schema` can tell the text `007` from a number.
fn setting(key: &str, text: &str, schema: &Value) -> Result<toml::Value, ConfigError> {
    // In a language of its own, such as jq, quotes are part of the text.
    if schema.get("contentMediaType").is_some() {
        return Ok(text.into());
    }
    let is_text = match &schema["type"] {
        Value::Array(types) => types.iter().all(|name| name == "string" || name == "null"),
        name => name == "string",
    };
    let parsed = text.trim().parse::<toml::Value>().ok();
    match parsed.or_else(|| serde_json::from_str(text).ok()) {
        Some(value) if value.is_str() || !is_text => Ok(value),
        None if !is_text && text.trim_start().starts_with(['[', '{']) => {
            Err(ConfigError::new(format!(
                "the value of `{key}` is neither TOML nor JSON; keep the shell from its quotes, \
                 as in --set '{key}=[\"a\", \"b\"]'"
            )))
        }
        _ => Ok(text.into()),
    }
}
