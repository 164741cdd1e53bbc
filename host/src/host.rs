use std::path::{Path, PathBuf};

use penstock_core::text::printable;
use penstock_core::{
    Error, Grants, Handler, Identity, Kind, Limits, Location, Plugin, Purpose, Sink, Source,
    Transform, code,
};
use penstock_engine::{Consumer, Pipeline, Producer};
use penstock_sandbox::{Component, Setup};
use penstock_store::{Journal, MAX_LETTER_BYTES, StateFolder};
use serde_json::Value;

use crate::config::{Mismatch, Spec, check_settings, pipeline_files};
use crate::connectors::{self, Native};
use crate::registry::Registry;

/// Loads plugins, and opens consumers, producers and pipelines on one state folder.
///
/// It needs a Tokio runtime with I/O and time enabled. Clones share everything.
///
/// Consumers, producers and pipelines have names, under which their positions and dead letters
/// are saved. A name can be in use only once at a time, across processes.
#[derive(Clone)]
pub struct Host {
    pub(crate) registry: Registry,
    pub(crate) state: StateFolder,
    /// Takes the place of each pipeline's saved instance.
    pub(crate) instance: Option<String>,
    base: PathBuf,
    cache: PathBuf,
}

/// Chooses a [`Host`]'s folders and limits.
#[derive(Clone, Debug)]
#[must_use]
pub struct HostBuilder {
    base: PathBuf,
    plugins: PathBuf,
    state: PathBuf,
    cache: Option<PathBuf>,
    max_dead_letter_bytes: u64,
}

impl HostBuilder {
    /// Where `NAME.wasm` is looked for. The default is `plugins` in the host's folder.
    pub fn plugins(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            plugins: folder.into(),
            ..self
        }
    }

    /// Where state is kept. The default is `.penstock` in the host's folder.
    pub fn state(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            state: folder.into(),
            ..self
        }
    }

    /// Where compiled plugins are kept. The default is `$PENSTOCK_CACHE`, or else
    /// `penstock/compiled` in the user's cache folder. Whoever can write there can run native code.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            cache: Some(folder.into()),
            ..self
        }
    }

    /// The most that the dead letters of one pipeline or producer may take in the state folder.
    /// It fails at the first that does not fit. The default is 1 GiB.
    pub fn max_dead_letter_bytes(self, bytes: u64) -> Self {
        Self {
            max_dead_letter_bytes: bytes,
            ..self
        }
    }

    /// Makes the host. Folders are created when they are first needed.
    pub fn build(self) -> Result<Host, Error> {
        let folder = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let of_user = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let cache = self
            .cache
            .or_else(|| folder("PENSTOCK_CACHE"))
            .or_else(|| Some(of_user()?.join("penstock/compiled")));
        let cache = cache.unwrap_or_else(|| self.state.join("compiled"));
        let registry = Registry::new(self.plugins, cache.clone())
            .map_err(|error| Error::fatal(code::UNSUPPORTED, format!("{error:#}")))?;
        let mut state = StateFolder::new(self.state);
        state.max_letter_bytes = self.max_dead_letter_bytes;
        Ok(Host {
            registry,
            state,
            instance: None,
            base: self.base,
            cache,
        })
    }
}

impl Host {
    /// A host in `folder`, which plays the part of a pipeline file's folder: relative grants start
    /// there, and it holds `plugins` and `.penstock`.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(folder).build()
    }

    /// Like [`new`](Self::new), with a choice of the other folders.
    pub fn builder(folder: impl AsRef<Path>) -> HostBuilder {
        let folder = folder.as_ref();
        // An empty path joins like the current folder, but cannot be opened like it.
        let base = if folder.as_os_str().is_empty() {
            Path::new(".")
        } else {
            folder
        };
        HostBuilder {
            base: base.to_owned(),
            plugins: folder.join("plugins"),
            state: folder.join(".penstock"),
            cache: None,
            max_dead_letter_bytes: MAX_LETTER_BYTES,
        }
    }

    /// Loads a source, and checks its settings and grants.
    pub async fn source(&self, spec: &Spec) -> Result<Plugin<dyn Source>, Error> {
        Ok(self.load(spec, Kind::Source, None).await?.source())
    }

    /// Loads a transform, likewise.
    pub async fn transform(&self, spec: &Spec) -> Result<Plugin<dyn Transform>, Error> {
        Ok(self.load(spec, Kind::Transform, None).await?.transform())
    }

    /// Loads a sink, likewise.
    pub async fn sink(&self, spec: &Spec) -> Result<Plugin<dyn Sink>, Error> {
        Ok(self.load(spec, Kind::Sink, None).await?.sink())
    }

    /// Loads a handler, likewise.
    pub async fn handler(&self, spec: &Spec) -> Result<Plugin<dyn Handler>, Error> {
        Ok(self.load(spec, Kind::Handler, None).await?.handler())
    }

    /// Opens `source` after what the last consumer of this name acknowledged.
    pub async fn consumer(
        &self,
        name: &str,
        source: Plugin<dyn Source>,
    ) -> Result<Consumer, Error> {
        Consumer::open(self.journal(name).await?, source, Purpose::Program).await
    }

    /// Opens `sink`, and has it undo what the last producer of this name left unfinished.
    pub async fn producer(
        &self,
        name: &str,
        sink: Plugin<dyn Sink>,
        handlers: Vec<Plugin<dyn Handler>>,
    ) -> Result<Producer, Error> {
        Producer::open(self.journal(name).await?, sink, handlers).await
    }

    /// A pipeline that goes on from the last commit under this name.
    pub fn pipeline(
        &self,
        name: &str,
        source: Plugin<dyn Source>,
        sink: Plugin<dyn Sink>,
    ) -> Pipeline {
        Pipeline::new(self.state.clone(), name, source, sink)
    }

    /// Lets a pipeline or producer whose sink gave `history-lost` go on with its destination as it
    /// is, as `penstock skip` does. False if its sink was not in doubt.
    pub async fn clear_doubt(&self, name: &str) -> Result<bool, Error> {
        self.journal(name).await?.clear_doubt().await
    }

    pub(crate) async fn journal(&self, name: &str) -> Result<Journal, Error> {
        let journal = Journal::open(self.state.store().await?, name).await?;
        match &self.instance {
            Some(instance) => journal.with_instance(instance).await,
            None => Ok(journal),
        }
    }

    /// A file wins over a native connector, so that a connector added later breaks nobody's plugin.
    pub(crate) fn native(&self, name: &str) -> Option<&'static Native> {
        connectors::find(name)
            .filter(|_| !self.registry.folder().join(format!("{name}.wasm")).exists())
    }

    /// `file` is the pipeline file that asks for the plugin.
    pub(crate) async fn load(
        &self,
        spec: &Spec,
        kind: Kind,
        file: Option<&Path>,
    ) -> Result<Loaded, Mismatch> {
        let (name, config) = (spec.name.as_str(), Value::from(spec.config.clone()));
        let wrong_kind = |is: &str| {
            Mismatch::at(
                "plugin",
                format!("`{name}` is a {is}, but a {kind} is due here"),
            )
        };
        if let Some(native) = self.native(name) {
            let role = native
                .role(kind)
                .ok_or_else(|| wrong_kind("source or a sink"))?;
            check_settings(name, &(role.schema)(), &config)?;
            let locations = (role.check)(&config).map_err(|why| {
                Mismatch::at("config", format!("the settings of `{name}`: {why}"))
            })?;
            for (key, is_set) in [
                ("allow", spec.allow != Grants::default()),
                ("limits", spec.limits != Limits::default()),
            ] {
                if is_set {
                    return Err(Mismatch::at(
                        key,
                        format!(
                            "`{name}` is native and has no sandbox, so `{key}` would do nothing; remove it"
                        ),
                    ));
                }
            }
            return Ok(Loaded::Native {
                native,
                config,
                locations,
                state: self.state.clone(),
                base: self.base.clone(),
            });
        }

        let component = self.registry.load(name).await.map_err(|error| {
            if error.hash().is_none()
                && connectors::OPTIONAL.contains(&name)
                && connectors::find(name).is_none()
            {
                let why = format!(
                    "`{name}` is not in this build; install Penstock with `--features {name}`"
                );
                return Mismatch::at("plugin", why);
            }
            let hash = error
                .hash()
                .and_then(|hash| hash.get(..12))
                .map(|hash| format!(" (hash {hash})"));
            Mismatch::at("plugin", format!("{error}{}", hash.unwrap_or_default()))
        })?;
        if component.kind() != kind {
            return Err(wrong_kind(&component.kind().to_string()));
        }
        self.set_up(component, spec, file)
    }

    /// Checks a component's settings and grants.
    pub(crate) fn set_up(
        &self,
        component: Component,
        spec: &Spec,
        file: Option<&Path>,
    ) -> Result<Loaded, Mismatch> {
        let config = Value::from(spec.config.clone());
        check_settings(&spec.name, component.schema(), &config)?;
        let private = vec![
            ("the state folder", self.state.path.clone()),
            ("the cache of compiled plugins", self.cache.clone()),
        ];
        let mut protected = vec![("the plugin folder", self.registry.folder().to_owned())];
        protected.extend(private.clone());
        protected.extend(file.map(|file| ("the pipeline file", file.to_owned())));
        // Its neighbours are safe along with it, unless they are links that lead elsewhere.
        let neighbours = file.and_then(|_| pipeline_files(&self.base).ok());
        let links = neighbours
            .into_iter()
            .flatten()
            .filter(|path| path.is_symlink());
        protected.extend(links.map(|path| ("another pipeline's file", path)));
        let setup = Setup {
            config,
            grants: spec.allow.clone(),
            limits: spec.limits,
            base: self.base.clone(),
            protected,
            private,
        };
        setup.check().map_err(|why| Mismatch::at("allow", why))?;
        Ok(Loaded::Component(component, Box::new(setup)))
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("folder", &self.base)
            .finish_non_exhaustive()
    }
}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        Self::fatal(code::INVALID_CONFIG, printable(&mismatch.message))
    }
}

/// A plugin whose kind, settings and grants have been checked. It can be made any number of times.
#[derive(Clone)]
pub(crate) enum Loaded {
    Component(Component, Box<Setup>),
    Native {
        native: &'static Native,
        config: Value,
        locations: Vec<Location>,
        state: StateFolder,
        base: PathBuf,
    },
}

impl Loaded {
    pub fn identity(&self) -> Identity {
        match self {
            Self::Component(component, _) => component.identity().clone(),
            Self::Native { native, .. } => Identity::native(native.name),
        }
    }

    pub fn component(&self) -> Option<&Component> {
        match self {
            Self::Component(component, _) => Some(component),
            Self::Native { .. } => None,
        }
    }

    pub fn source(&self) -> Plugin<dyn Source> {
        match self {
            Self::Component(component, setup) => component.source(Setup::clone(setup)),
            Self::Native {
                native,
                config,
                state,
                base,
                ..
            } => (native.make_source)(config, state.clone(), base),
        }
    }

    pub fn sink(&self) -> Plugin<dyn Sink> {
        match self {
            Self::Component(component, setup) => component.sink(Setup::clone(setup)),
            Self::Native {
                native,
                config,
                state,
                base,
                ..
            } => (native.make_sink)(config, state.clone(), base),
        }
    }

    pub fn transform(&self) -> Plugin<dyn Transform> {
        let Self::Component(component, setup) = self else {
            unreachable!("no transform is native")
        };
        component.transform(Setup::clone(setup))
    }

    pub fn handler(&self) -> Plugin<dyn Handler> {
        let Self::Component(component, setup) = self else {
            unreachable!("no handler is native")
        };
        component.handler(Setup::clone(setup))
    }
}
