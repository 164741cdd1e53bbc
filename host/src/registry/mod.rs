//! Finds plugins by name, in the plugin folder or among the standard ones, and notices changes.

mod error;
mod file;
mod watcher;

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt as _;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use penstock_sandbox::{Cache, Component, Engine, Origin, Unfit};
use sha2::{Digest as _, Sha256};

pub(crate) use error::LoadError;
use error::Problem;
pub(crate) use watcher::{Stamp, Watcher};

/// The name and bytes of each standard plugin, as the build script found them.
static STANDARD: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/standard.rs"));

/// How many names stay loaded: more than a process uses at once. Others come back from the cache.
const MAX_LOADED: usize = 64;

/// How alike a name must be to be offered in place of a missing one.
const MIN_LIKENESS: f64 = 0.8;

pub(crate) fn is_standard(name: &str) -> bool {
    STANDARD.iter().any(|(standard, _)| *standard == name)
}

#[derive(Clone)]
pub(crate) struct Registry(Arc<Inner>);

struct Inner {
    folder: PathBuf,
    engine: Arc<Engine>,
    cache: Arc<Cache>,
    /// The latest content under each name, the last used first.
    loaded: Mutex<VecDeque<(Origin, Loading)>>,
}

type Loading = Shared<BoxFuture<'static, Result<Component, Unfit>>>;

type Wasm = Cow<'static, [u8]>;

impl Registry {
    /// Neither folder need exist.
    pub fn new(folder: PathBuf, cache: PathBuf) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Inner {
            folder,
            engine: Engine::shared()?,
            cache: Arc::new(Cache::new(cache)),
            loaded: Mutex::default(),
        })))
    }

    /// The same, on another folder.
    pub fn in_folder(&self, folder: &Path) -> Self {
        Self(Arc::new(Inner {
            folder: folder.to_owned(),
            engine: self.0.engine.clone(),
            cache: self.0.cache.clone(),
            loaded: Mutex::default(),
        }))
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// The files and the standard plugins, sorted.
    pub fn names(&self) -> Vec<String> {
        let standard = STANDARD.iter().map(|(name, _)| (*name).to_owned());
        let names: BTreeSet<_> = standard.chain(file::names(self.folder())).collect();
        names.into_iter().collect()
    }

    /// `NAME.wasm` in the folder, or else the standard plugin. When the content is the same as last
    /// time, this costs a read and a hash.
    pub async fn load(&self, name: &str) -> Result<Component, LoadError> {
        let (registry, owned) = (self.clone(), name.to_owned());
        let (origin, wasm) = tokio::task::spawn_blocking(move || registry.read(&owned))
            .await
            .map_err(|why| self.failed(name, Problem::Unreadable(why.to_string())))??;
        let loading = self.loading(&origin, wasm);
        loading
            .await
            .map_err(|why| LoadError::of(&origin, Problem::Unfit(why)))
    }

    fn read(&self, name: &str) -> Result<(Origin, Wasm), LoadError> {
        let standard = STANDARD.iter().find(|(standard, _)| *standard == name);
        let found = file::read(self.folder(), name).map_err(|why| self.failed(name, why))?;
        let (file, wasm) = match (found, standard) {
            (Some(bytes), _) => (Some(self.path(name)), Wasm::Owned(bytes)),
            (None, Some((_, bytes))) => (None, Wasm::Borrowed(bytes)),
            (None, None) => return Err(self.failed(name, Problem::Missing(self.nearest(name)))),
        };
        let origin = Origin {
            name: name.to_owned(),
            hash: hex::encode(Sha256::digest(&wasm)),
            replaces_standard: file.is_some() && standard.is_some(),
            file,
        };
        file::check_shape(&wasm).map_err(|why| LoadError::of(&origin, why))?;
        Ok((origin, wasm))
    }

    /// Joins or begins the one load of this content.
    fn loading(&self, origin: &Origin, wasm: Wasm) -> Loading {
        let mut loaded = self.0.loaded.lock();
        let index = loaded
            .iter()
            .position(|(known, _)| known.name == origin.name);
        let earlier = index.and_then(|index| loaded.remove(index));
        let loading = match earlier {
            Some((known, loading)) if known == *origin && !is_worth_repeating(&loading) => loading,
            _ => {
                let (engine, cache) = (self.0.engine.clone(), self.0.cache.clone());
                // A task of its own, so that a caller who gives up leaves no guest half run.
                let task = tokio::spawn(Component::load(engine, cache, wasm, origin.clone()));
                let joined =
                    task.map(|done| done.map_err(|why| Unfit::Invalid(why.to_string()))?);
                joined.boxed().shared()
            }
        };
        loaded.push_front((origin.clone(), loading.clone()));
        loaded.truncate(MAX_LOADED);
        loading
    }

    fn nearest(&self, name: &str) -> Option<String> {
        let stem = Path::new(name).file_stem()?.to_str()?.to_lowercase();
        let score = |known: String| (strsim::jaro_winkler(&stem, &known.to_lowercase()), known);
        let scored = self
            .names()
            .into_iter()
            .chain(
                crate::connectors::ALL
                    .iter()
                    .map(|native| native.name.to_owned()),
            )
            .filter(|known| known != name)
            .map(score);
        let (likeness, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (likeness >= MIN_LIKENESS).then_some(nearest)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(format!("{name}.wasm"))
    }

    fn failed(&self, name: &str, problem: Problem) -> LoadError {
        LoadError::unread(name, &self.path(name), problem)
    }
}

fn is_worth_repeating(loading: &Loading) -> bool {
    matches!(loading.peek(), Some(Err(why)) if why.may_pass())
}
