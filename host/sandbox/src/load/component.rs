use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::{
    Error, Handler, Identity, Kind, Limits, Location, NameIds, Plugin, Sink, Source, SourceCommand,
    Transform,
};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::Cache;
use super::contract::{Questions, Unfit, brief, classify, interfaces, schema};
use crate::adapters::{
    Exports, Guest, HandlerExports, IdNames, SinkExports, SourceExports, TransformExports,
};
use crate::grants::Setup;
use crate::imports::Log;
use crate::instance::{Code, Engine, Instance};
use crate::limits::{MAX_TEXT_BYTES, MAX_WORD_BYTES, cut};
use crate::wire::check;

/// `describe` and `locate` have nothing to wait for, and a listing or a start waits for them.
const QUESTION_TIME: Duration = Duration::from_secs(20);

/// A compiled plugin that is known to fit the contract.
#[derive(Clone)]
pub struct Component(Arc<Inner>);

struct Inner {
    code: Arc<Code>,
    identity: Identity,
    origin: Origin,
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

impl Component {
    /// Compiles off the async threads, checks the types, and asks the plugin what it is.
    pub async fn load(
        engine: Arc<Engine>,
        cache: Arc<Cache>,
        wasm: impl AsRef<[u8]> + Send + 'static,
        origin: Origin,
    ) -> Result<Self, Unfit> {
        let (compiler, hash) = (engine.wasmtime.clone(), origin.hash.clone());
        let compile = move || cache.compile(&compiler, wasm.as_ref(), &hash);
        let compiled = spawn_blocking(compile).await;
        let compiled = compiled.map_err(|why| Unfit::Invalid(brief(why)))?;
        let compiled = compiled.map_err(|why| Unfit::Invalid(brief(why.root_cause())))?;
        let (shape, wasmtime) = (compiled.component_type(), engine.wasmtime.clone());
        let exports = interfaces(shape.exports(&wasmtime).map(|(name, _)| name))?;
        let imports = interfaces(shape.imports(&wasmtime).map(|(name, _)| name))?;
        let kind = classify(&exports, &imports)?;
        let linked = engine.linker.instantiate_pre(&compiled);
        let code = Arc::new(Code {
            engine,
            linked: linked.map_err(|why| Unfit::MissingImport(brief(why)))?,
            name: origin.name.clone(),
            kind,
            transactional: kind == Kind::Sink && exports.contains(&"transaction"),
            imports_schemas: imports.contains(&"schemas"),
        });

        let failed = |error| Unfit::Describe(Box::new(error));
        let mut instance = grantless(&code).await.map_err(failed)?;
        let mismatch = |why| Unfit::Mismatch(brief(why));
        let Questions { describe, locate } =
            Questions::find(&mut instance, kind).map_err(mismatch)?;
        let (description,) = instance.call(describe, ()).await.map_err(failed)?;
        drop(instance);
        let schema = spawn_blocking(move || schema(&description.config_schema)).await;
        let schema = schema.map_err(|why| Unfit::BadSchema(brief(why)))??;
        Ok(Self(Arc::new(Inner {
            code,
            identity: Identity {
                name: origin.name.clone(),
                version: cut(description.version, MAX_WORD_BYTES),
                hash: origin.hash.clone(),
            },
            origin,
            has_locations: locate.is_some(),
            summary: cut(description.summary, MAX_TEXT_BYTES),
            schema,
        })))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn kind(&self) -> Kind {
        self.0.code.kind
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
        self.0.code.transactional
    }

    /// What the plugin would read or write with these settings, if it says.
    pub async fn locations(&self, config: &Value) -> Result<Vec<Location>, Error> {
        if !self.0.has_locations {
            return Ok(Vec::new());
        }
        let mut instance = grantless(&self.0.code).await?;
        let questions = Questions::find(&mut instance, self.kind()).map_err(Error::misbehaved)?;
        let locate = questions.locate.expect("it was there at loading");
        check::locations(instance.call(locate, (config.to_string(),)).await?.0)
    }

    /// Those of a source.
    pub async fn commands(&self) -> Result<Vec<SourceCommand>, Error> {
        let mut instance = grantless(&self.0.code).await?;
        let exports = SourceExports::find(&mut instance).map_err(Error::misbehaved)?;
        match exports.commands {
            Some(commands) => Ok(check::commands(instance.call(commands.list, ()).await?.0)),
            None => Ok(Vec::new()),
        }
    }

    /// Has a source make a value from each mended record, which comes with its error.
    pub async fn parse(
        &self,
        config: &Value,
        mended: Vec<(Error, Vec<u8>)>,
    ) -> Result<Vec<Result<Vec<u8>, Error>>, Error> {
        let mut instance = grantless(&self.0.code).await?;
        let exports = SourceExports::find(&mut instance).map_err(Error::misbehaved)?;
        let (config, mut values) = (config.to_string(), Vec::new());
        for (Error { details, .. }, raw) in mended {
            values.push(match exports.parse {
                Some(parse) => {
                    let (value,) = instance.call(parse, (config.clone(), details, raw)).await?;
                    value.map_err(check::error)
                }
                None => Ok(raw),
            });
        }
        Ok(values)
    }

    /// For a source.
    pub fn id_names(&self, limits: Limits) -> Arc<dyn NameIds> {
        Arc::new(IdNames::new(self.0.code.clone(), limits))
    }

    pub fn source(&self, setup: Setup) -> Plugin<dyn Source> {
        Plugin {
            names: self.id_names(setup.limits),
            ..Plugin::new(self.identity().clone(), self.guest::<SourceExports>(setup))
        }
    }

    pub fn transform(&self, setup: Setup) -> Plugin<dyn Transform> {
        let guest = self.guest::<TransformExports>(setup);
        Plugin::new(self.identity().clone(), guest)
    }

    pub fn sink(&self, setup: Setup) -> Plugin<dyn Sink> {
        Plugin::new(self.identity().clone(), self.guest::<SinkExports>(setup))
    }

    pub fn handler(&self, setup: Setup) -> Plugin<dyn Handler> {
        Plugin::new(self.identity().clone(), self.guest::<HandlerExports>(setup))
    }

    fn guest<E: Exports>(&self, setup: Setup) -> Box<Guest<E>> {
        Box::new(Guest::new(self.0.code.clone(), setup))
    }
}

impl fmt::Debug for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Component({})", self.identity())
    }
}

/// An instance that only answers questions.
async fn grantless(code: &Code) -> Result<Instance, Error> {
    let setup = Setup::grantless(Limits {
        call: QUESTION_TIME,
        ..Limits::default()
    });
    Instance::start(code, &setup, false, &Log::new(None, &code.name)).await
}
