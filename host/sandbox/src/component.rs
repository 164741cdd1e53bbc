//! A compiled plugin that is known to fit the contract.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::{
    Cause, Error, Handler, Identity, Kind, Limits, Location, Plugin, Sink, Source, Transform,
};
use serde_json::Value;
use wasmtime::component::InstancePre;

use super::adapters::{self, Guest, IdNames};
use super::convert::{MAX_TEXT_BYTES, MAX_WORD_BYTES, cut};
use super::instance::{Instance, State};
use super::output::Log;
use super::{Cache, Engine, Setup, wire};

const PACKAGE: &str = "penstock:plugin/";

/// Versions of the contract that differ only after this prefix fit each other.
const VERSIONS: &str = "0.1.";

/// Many times what the settings of a large connector need.
const MAX_SCHEMA_BYTES: usize = 256 << 10;

/// Each of a source is compared with each of a sink.
const MAX_LOCATIONS: usize = 256;

/// `describe` has nothing to wait for, and a listing of plugins waits for it.
const DESCRIBE_TIME: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Component(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    code: InstancePre<State>,
    identity: Identity,
    origin: Origin,
    kind: Kind,
    transactional: bool,
    has_locations: bool,
    summary: String,
    schema: Value,
}

/// Where a component's bytes came from.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    pub name: String,
    /// The SHA-256 of the bytes, in hexadecimal.
    pub hash: String,
    pub file: Option<PathBuf>,
    pub replaces_standard: bool,
}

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

impl Component {
    /// Compiles off the async threads, checks the types, and asks the plugin what it is.
    pub async fn load(
        engine: Arc<Engine>,
        cache: Arc<Cache>,
        wasm: impl AsRef<[u8]> + Send + 'static,
        origin: Origin,
    ) -> Result<Self, Unfit> {
        let (compiler, hash) = (engine.clone(), origin.hash.clone());
        let compile = move || cache.compile(&compiler, wasm.as_ref(), &hash);
        let compiled = tokio::task::spawn_blocking(compile)
            .await
            .map_err(|why| Unfit::Invalid(brief(why)))?
            .map_err(|why| Unfit::Invalid(brief(why.root_cause())))?;
        let (shape, wasmtime) = (compiled.component_type(), engine.wasmtime.clone());
        let exports = interfaces(shape.exports(&wasmtime).map(|(name, _)| name))?;
        let imports = interfaces(shape.imports(&wasmtime).map(|(name, _)| name))?;
        let kind = classify(&exports, &imports)?;
        let transactional = kind == Kind::Sink && exports.contains(&"transaction");
        let code = engine.linker.instantiate_pre(&compiled);
        let code = code.map_err(|why| Unfit::MissingImport(brief(why)))?;

        let description = describe(&engine, &code, &origin.name, kind, transactional).await?;
        let schema = tokio::task::spawn_blocking(move || schema(&description.config_schema))
            .await
            .map_err(|why| Unfit::BadSchema(brief(why)))??;
        Ok(Self(Arc::new(Inner {
            engine,
            code,
            identity: Identity {
                name: origin.name.clone(),
                version: cut(description.version, MAX_WORD_BYTES),
                hash: origin.hash.clone(),
            },
            origin,
            kind,
            transactional,
            has_locations: exports.contains(&"locations"),
            summary: cut(description.summary, MAX_TEXT_BYTES),
            schema,
        })))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn summary(&self) -> &str {
        &self.0.summary
    }

    /// A JSON Schema that compiles, and refers to nothing outside itself.
    pub fn schema(&self) -> &Value {
        &self.0.schema
    }

    /// `None` for a standard plugin.
    pub fn file(&self) -> Option<&Path> {
        self.0.origin.file.as_deref()
    }

    pub fn replaces_standard(&self) -> bool {
        self.0.origin.replaces_standard
    }

    pub fn is_transactional(&self) -> bool {
        self.0.transactional
    }

    /// What the plugin would read or write with these settings, if it says.
    pub async fn locations(&self, config: &Value) -> Result<Vec<Location>, Error> {
        if !self.0.has_locations {
            return Ok(Vec::new());
        }
        let mut instance = self.start(grantless(&self.identity().name)?).await?;
        let locate = instance.function("locations", "locate");
        let locate = locate.map_err(Error::misbehaved)?;
        let (found,): (Vec<wire::locations::Location>,) =
            instance.call(&locate, (config.to_string(),)).await?;
        let convert = |found: wire::locations::Location| {
            Location::new(
                &cut(found.setting, MAX_WORD_BYTES),
                cut(found.uri, MAX_TEXT_BYTES),
            )
        };
        Ok(found.into_iter().take(MAX_LOCATIONS).map(convert).collect())
    }

    pub fn source(&self, setup: Setup) -> Plugin<dyn Source> {
        let names = Arc::new(IdNames::new(self.clone(), setup.limits));
        let guest = Guest::<adapters::SourceExports>::new(self.clone(), setup);
        Plugin {
            names,
            ..Plugin::new(self.identity().clone(), Box::new(guest))
        }
    }

    pub fn transform(&self, setup: Setup) -> Plugin<dyn Transform> {
        let guest = Guest::<adapters::TransformExports>::new(self.clone(), setup);
        Plugin::new(self.identity().clone(), Box::new(guest))
    }

    pub fn sink(&self, setup: Setup) -> Plugin<dyn Sink> {
        let guest = Guest::<adapters::SinkExports>::new(self.clone(), setup);
        Plugin::new(self.identity().clone(), Box::new(guest))
    }

    pub fn handler(&self, setup: Setup) -> Plugin<dyn Handler> {
        let guest = Guest::<adapters::HandlerExports>::new(self.clone(), setup);
        Plugin::new(self.identity().clone(), Box::new(guest))
    }

    pub(super) async fn start(&self, state: State) -> Result<Instance, Error> {
        Instance::start(&self.0.engine, &self.0.code, state).await
    }
}

impl fmt::Debug for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Component({})", self.identity())
    }
}

fn classify(exports: &[&str], imports: &[&str]) -> Result<Kind, Unfit> {
    let mut kinds = Kind::ALL
        .into_iter()
        .filter(|kind| exports.contains(&kind.name()));
    let kind = kinds.next().ok_or(Unfit::NoInterface)?;
    if let Some(other) = kinds.next() {
        return Err(Unfit::TwoKinds(kind, other));
    }
    for import in ["queue", "state"] {
        if kind != Kind::Source && imports.contains(&import) {
            return Err(Unfit::SourceImport(kind, import));
        }
    }
    Ok(kind)
}

/// Picks out the contract's interfaces, by their short names.
fn interfaces<'a>(names: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>, Unfit> {
    let ours = names.filter_map(|name| Some((name, name.strip_prefix(PACKAGE)?)));
    ours.map(|(name, rest)| match rest.split_once('@') {
        Some((interface, version)) if version.starts_with(VERSIONS) => Ok(interface),
        _ => Err(Unfit::UnknownVersion(brief(name))),
    })
    .collect()
}

/// For an instance that only answers questions.
fn grantless(name: &str) -> Result<State, Error> {
    let setup = Setup::grantless(Limits {
        call: DESCRIBE_TIME,
        ..Limits::default()
    });
    State::new(&setup, false, &Log::new(None, name), false)
}

async fn describe(
    engine: &Arc<Engine>,
    code: &InstancePre<State>,
    name: &str,
    kind: Kind,
    transactional: bool,
) -> Result<wire::metadata::Description, Unfit> {
    let failed = |error| Unfit::Describe(Box::new(error));
    let mismatch = |why| Unfit::Mismatch(brief(why));
    let state = grantless(name).map_err(failed)?;
    let mut instance = Instance::start(engine, code, state).await.map_err(failed)?;
    adapters::check_types(&mut instance, kind, transactional).map_err(mismatch)?;
    let describe = instance
        .function("metadata", "describe")
        .map_err(mismatch)?;
    let (description,) = instance.call(&describe, ()).await.map_err(failed)?;
    Ok(description)
}

fn schema(text: &str) -> Result<Value, Unfit> {
    const URL: &str = "plugin:///settings.json";
    let bad = |why: &dyn fmt::Display| Unfit::BadSchema(brief(format_args!("{why:#}")));
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(bad(&format!("it has more than {MAX_SCHEMA_BYTES} bytes")));
    }
    let schema: Value = serde_json::from_str(text).map_err(|why| bad(&why))?;
    let mut compiler = boon::Compiler::new();
    // The default loader would follow a `$ref` to any file on this machine.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    compiler
        .add_resource(URL, schema.clone())
        .map_err(|why| bad(&why))?;
    compiler
        .compile(URL, &mut boon::Schemas::new())
        .map_err(|why| bad(&why))?;
    Ok(schema)
}

/// Such texts quote the component, which may make them any length.
fn brief(why: impl fmt::Display) -> String {
    cut(why.to_string(), MAX_TEXT_BYTES)
}
