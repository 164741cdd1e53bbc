//! Holds a component against the contract: its interfaces, their types, and its settings' schema.

use std::fmt;

use penstock_core::{Cause, Error, Kind};
use serde_json::Value;

use crate::adapters::{Exports as _, HandlerExports, SinkExports, SourceExports, TransformExports};
use crate::instance::{Function, Instance};
use crate::limits::{MAX_TEXT_BYTES, cut};
use crate::wire::{locations, metadata};

const PACKAGE: &str = "penstock:plugin/";

/// Versions of the contract that differ only after this prefix fit each other.
const VERSIONS: &str = "0.1.";

/// Many times what the settings of a large connector need.
const MAX_SCHEMA_BYTES: usize = 256 << 10;

/// Why a component is no plugin. Each text goes on from the name of its file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unfit {
    #[error("is not a valid WebAssembly component: {0}")]
    Invalid(String),
    #[error(
        "exports no known interface; a plugin exports `source`, `transform`, `sink` or `handler` \
         from penstock:plugin@0.1.0"
    )]
    NoInterface,
    #[error("exports both `{0}` and `{1}`; a plugin is of one kind")]
    TwoKinds(Kind, Kind),
    #[error(
        "was built for an unknown interface version, {0}; this Penstock knows \
         penstock:plugin@0.1, so upgrade it or rebuild the plugin"
    )]
    UnknownVersion(String),
    #[error("is a {0}, but imports the {1}, which only a source may")]
    SourceImport(Kind, &'static str),
    #[error("is a {0}, but imports the store, which only a transform or a sink may")]
    StoreImport(Kind),
    #[error("needs an import that is missing here, where plugins get WASI 0.2: {0}")]
    MissingImport(String),
    #[error("does not match the plugin interface: {0}")]
    Mismatch(String),
    #[error("cannot describe itself: {0}")]
    Describe(Box<Error>),
    #[error("has a bad schema for its settings: {0}")]
    BadSchema(String),
}

impl Unfit {
    /// Whether the same bytes might load another time.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Describe(error) if error.cause == Cause::Transient)
    }
}

pub fn classify(exports: &[&str], imports: &[&str]) -> Result<Kind, Unfit> {
    let is_exported = |kind: &Kind| exports.contains(&kind.name());
    let mut kinds = Kind::ALL.into_iter().filter(is_exported);
    let kind = kinds.next().ok_or(Unfit::NoInterface)?;
    if let Some(other) = kinds.next() {
        return Err(Unfit::TwoKinds(kind, other));
    }
    for import in ["queue", "state", "reporting", "watching"] {
        if kind != Kind::Source && imports.contains(&import) {
            return Err(Unfit::SourceImport(kind, import));
        }
    }
    if matches!(kind, Kind::Source | Kind::Handler) && imports.contains(&"store") {
        return Err(Unfit::StoreImport(kind));
    }
    Ok(kind)
}

/// Picks out the contract's interfaces, by their short names.
pub fn interfaces<'a>(names: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>, Unfit> {
    let ours = names.filter_map(|name| Some((name, name.strip_prefix(PACKAGE)?)));
    ours.map(|(name, rest)| match rest.split_once('@') {
        Some((interface, version)) if version.starts_with(VERSIONS) => Ok(interface),
        _ => Err(Unfit::UnknownVersion(brief(name))),
    })
    .collect()
}

/// What any kind of plugin is asked before it is opened.
pub struct Questions {
    pub describe: Function<(), (metadata::Description,)>,
    pub locate: Option<Function<(String,), (Vec<locations::Location>,)>>,
}

impl Questions {
    /// Also checks the types of the exports that are called later.
    pub fn find(instance: &mut Instance, kind: Kind) -> Result<Self, String> {
        match kind {
            Kind::Source => SourceExports::find(instance).map(drop),
            Kind::Transform => TransformExports::find(instance).map(drop),
            Kind::Sink => SinkExports::find(instance).map(drop),
            Kind::Handler => HandlerExports::find(instance).map(drop),
        }?;
        Ok(Self {
            describe: instance.function("metadata.describe")?,
            locate: instance.optional("locations", |it| it.function("locations.locate"))?,
        })
    }
}

pub fn schema(text: &str) -> Result<Value, Unfit> {
    const URL: &str = "plugin:///settings.json";
    let bad = |why: &dyn fmt::Display| Unfit::BadSchema(brief(format_args!("{why:#}")));
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(bad(&format!("it has more than {MAX_SCHEMA_BYTES} bytes")));
    }
    let schema: Value = serde_json::from_str(text).map_err(|why| bad(&why))?;
    let mut compiler = boon::Compiler::new();
    // The default loader would follow a `$ref` to any file on this machine.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    let added = compiler.add_resource(URL, schema.clone());
    added.map_err(|why| bad(&why))?;
    let compiled = compiler.compile(URL, &mut boon::Schemas::new());
    compiled.map(|_| schema).map_err(|why| bad(&why))
}

/// Such texts quote the component, which may make them any length.
pub fn brief(why: impl fmt::Display) -> String {
    cut(why.to_string(), MAX_TEXT_BYTES)
}
