//! The library's entry point, which turns a `Spec` into a checked plugin.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::{
    Error, Grants, Handler, Identity, Kind, Limits, Plugin, Purpose, Sink, Source, Transform, code,
};
use penstock_engine::{Consumer, Pipeline, Producer};
use penstock_sandbox::{Component, Setup};
use penstock_store::{Journal, MAX_LETTER_BYTES, StateFolder};

use crate::config::{Spec, SpecError, pipeline_files};
use crate::connectors::{self, Configured, Native};
use crate::include::{self, WatchedFiles};
use crate::loaded::Loaded;
use crate::registry::Registry;

/// How much of a hash a message shows.
const SHORT_HASH: usize = 12;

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
    pub(crate) base: PathBuf,
    pub(crate) watched: WatchedFiles,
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
    pub fn plugins(mut self, folder: impl Into<PathBuf>) -> Self {
        self.plugins = folder.into();
        self
    }

    /// Where state is kept. The default is `.penstock` in the host's folder.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state = folder.into();
        self
    }

    /// Where compiled plugins are kept. The default is `$PENSTOCK_CACHE`, or else
    /// `penstock/compiled` in the user's cache folder. Whoever can write there can run native code.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(folder.into());
        self
    }

    /// The most that the dead letters of one pipeline or producer may take in the state folder.
    /// It fails at the first that does not fit. The default is 1 GiB.
    pub fn max_dead_letter_bytes(mut self, bytes: u64) -> Self {
        self.max_dead_letter_bytes = bytes;
        self
    }

    /// Makes the host. Folders are created when they are first needed.
    pub fn build(self) -> Result<Host, Error> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let below = |name, path| Some(Path::new(&variable(name)?).join(path));
        let cache = (self.cache)
            .or_else(|| variable("PENSTOCK_CACHE").map(PathBuf::from))
            .or_else(|| below("XDG_CACHE_HOME", "penstock/compiled"))
            .or_else(|| below("HOME", ".cache/penstock/compiled"))
            .unwrap_or_else(|| self.state.join("compiled"));
        let registry = Registry::new(self.plugins, cache.clone())
            .map_err(|error| Error::fatal(code::UNSUPPORTED, format!("{error:#}")))?;
        let mut state = StateFolder::new(self.state);
        state.max_letter_bytes = self.max_dead_letter_bytes;
        state.names = Some(Arc::new(registry.clone()));
        Ok(Host {
            registry,
            state,
            instance: None,
            base: self.base,
            watched: WatchedFiles::default(),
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
        let base = Some(folder).filter(|folder| !folder.as_os_str().is_empty());
        HostBuilder {
            base: base.unwrap_or(Path::new(".")).to_owned(),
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
        let native = connectors::ALL.iter().find(|native| native.name == name);
        native.filter(|_| !self.registry.path(name).exists())
    }

    /// `file` is the pipeline file that asks for the plugin.
    pub(crate) async fn load(
        &self,
        spec: &Spec,
        kind: Kind,
        file: Option<&Path>,
    ) -> Result<Loaded, SpecError> {
        if let Some(native) = self.native(&spec.name) {
            return self.set_up_native(native, spec, kind);
        }
        let name = &spec.name;
        let why = match self.registry.load(name).await {
            Ok(component) if component.kind() == kind => return self.set_up(component, spec, file),
            Ok(component) => {
                let mut error = wrong_kind(name, component.kind().name(), kind);
                if let Some(nearest) = self.nearest(name, kind).await {
                    error.message += &format!("; did you mean {nearest:?}?");
                }
                return Err(error);
            }
            Err(error) => match &error.hash {
                Some(hash) => format!("{error} (hash {hash:.SHORT_HASH$})"),
                None if error.is_missing => {
                    (self.registry).missing(name, self.nearest(name, kind).await.as_ref())
                }
                None => error.message,
            },
        };
        Err(SpecError::at("plugin", why))
    }

    /// The plugin of this kind that was most likely meant by `name`.
    async fn nearest(&self, name: &str, kind: Kind) -> Option<String> {
        for other in self.registry.alike(name) {
            let fits = match self.native(&other) {
                Some(native) => native.role(kind).is_some(),
                None => (self.registry.load(&other).await).is_ok_and(|it| it.kind() == kind),
            };
            if fits {
                return Some(other);
            }
        }
        None
    }

    fn set_up_native(
        &self,
        native: &'static Native,
        spec: &Spec,
        kind: Kind,
    ) -> Result<Loaded, SpecError> {
        let name = native.name;
        let role = (native.role(kind)).ok_or_else(|| wrong_kind(name, "source or a sink", kind))?;
        spec.pin.check(&Identity::native(name))?;
        let config = spec.settings(&(role.schema)())?;
        let locations = (role.check)(&config)
            .map_err(|why| SpecError::at("config", format!("the settings of `{name}`: {why}")))?;
        for (key, is_set) in [
            ("allow", spec.allow != Grants::default()),
            ("limits", spec.limits != Limits::default()),
        ] {
            if is_set {
                let why = format!(
                    "`{name}` is native and has no sandbox, so `{key}` would do nothing; remove it"
                );
                return Err(SpecError::at(key, why));
            }
        }
        Ok(Loaded::Native(Configured {
            native,
            config,
            locations,
            state: self.state.clone(),
            base: self.base.clone(),
        }))
    }

    /// Checks a component's settings and grants, and reads the file that it includes.
    pub(crate) fn set_up(
        &self,
        component: Component,
        spec: &Spec,
        file: Option<&Path>,
    ) -> Result<Loaded, SpecError> {
        spec.pin.check(component.identity())?;
        let config = spec.settings(component.schema())?;
        let private = vec![
            ("the state folder", self.state.path.clone()),
            ("the cache of compiled plugins", self.cache.clone()),
        ];
        let mut protected = vec![("the plugin folder", self.registry.folder.clone())];
        protected.extend(private.clone());
        protected.extend(file.map(|file| ("the pipeline file", file.to_owned())));
        // Its neighbours are safe along with it, unless they are links that lead elsewhere.
        let neighbours = file.and_then(|_| pipeline_files(&self.base).ok());
        let links = (neighbours.into_iter().flatten()).filter(|path| path.is_symlink());
        protected.extend(links.map(|path| ("another pipeline's file", path)));
        let mut setup = Setup {
            config,
            include: None,
            grants: spec.allow.clone(),
            limits: spec.limits,
            base: self.base.clone(),
            protected,
            private,
        };
        setup.check().map_err(|why| SpecError::at("allow", why))?;
        setup.include = include::read(&component, &setup, file, &self.watched)
            .map_err(|why| SpecError::in_setting(include::SETTING, why))?;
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

fn wrong_kind(name: &str, is: &str, due: Kind) -> SpecError {
    let why = format!("`{name}` is a {is}, but a {due} is due here");
    SpecError::at("plugin", why)
}
