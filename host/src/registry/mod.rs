//! Finds plugins by name, in the plugin folder or among the standard ones.

mod folder;
mod id_names;

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt as _;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use penstock_sandbox::{Cache, Component, Engine, Origin, Unfit};
use sha2::{Digest as _, Sha256};

use self::folder::Problem;
pub(crate) use self::id_names::Lasting;
use crate::connectors;

/// The name, SHA-256 and bytes of each standard plugin, as the build script found them.
static STANDARD: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/standard.rs"));

/// How many names stay loaded: more than a process uses at once. Others come back from the cache.
const MAX_LOADED: usize = 64;

/// How alike a name must be to be offered in place of a missing one.
const MIN_LIKENESS: f64 = 0.8;

/// Whether Penstock has a plugin of this name, in this build or in one with more features.
pub(crate) fn is_built_in(name: &str) -> bool {
    built_in().any(|known| known == name) || connectors::OPTIONAL.contains(&name)
}

fn built_in() -> impl Iterator<Item = &'static str> {
    let native = connectors::ALL.iter().map(|native| native.name);
    STANDARD.iter().map(|(name, ..)| *name).chain(native)
}

fn standard(name: &str) -> Option<(Origin, Wasm)> {
    let &(name, hash, bytes) = STANDARD.iter().find(|(standard, ..)| *standard == name)?;
    let origin = Origin {
        name: name.to_owned(),
        hash: hash.to_owned(),
        replaces_standard: false,
        file: None,
    };
    Some((origin, Wasm::Borrowed(bytes)))
}

fn hash_of(wasm: &[u8]) -> String {
    hex::encode(Sha256::digest(wasm))
}

/// Why a plugin did not load.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct LoadError {
    pub message: String,
    /// The SHA-256 of the content, if it could be read.
    pub hash: Option<String>,
    pub is_missing: bool,
}

impl LoadError {
    fn of(origin: &Origin, problem: impl Display) -> Self {
        let message = match &origin.file {
            Some(path) => format!("{} {problem}", path.display()),
            None => format!("the standard plugin {:?} {problem}", origin.name),
        };
        let hash = Some(origin.hash.clone());
        Self {
            message,
            hash,
            is_missing: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Registry {
    pub folder: PathBuf,
    engine: Arc<Engine>,
    cache: Arc<Cache>,
    /// The latest content under each name, the last used first.
    loaded: Arc<Mutex<VecDeque<(Origin, Loading)>>>,
}

type Loading = Shared<BoxFuture<'static, Result<Component, Unfit>>>;

type Wasm = Cow<'static, [u8]>;

impl Registry {
    /// Neither folder need exist.
    pub fn new(folder: PathBuf, cache: PathBuf) -> anyhow::Result<Self> {
        Ok(Self {
            folder,
            engine: Engine::shared()?,
            cache: Arc::new(Cache::new(cache)),
            loaded: Arc::default(),
        })
    }

    /// The same, on another folder.
    pub fn in_folder(&self, folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            loaded: Arc::default(),
            ..self.clone()
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.wasm"))
    }

    /// The files, the standard plugins and the native connectors.
    pub fn names(&self) -> BTreeSet<String> {
        let files = folder::names(&self.folder);
        built_in().map(str::to_owned).chain(files).collect()
    }

    /// `NAME.wasm` in the folder, or else the standard plugin. When the content is the same as last
    /// time, this costs a read and a hash. The caller has looked for a native connector.
    pub async fn load(&self, name: &str) -> Result<Component, LoadError> {
        let (registry, owned) = (self.clone(), name.to_owned());
        let read = tokio::task::spawn_blocking(move || registry.read(&owned)).await;
        let unread = |is_missing, message| LoadError {
            message,
            hash: None,
            is_missing,
        };
        let (origin, wasm) = read
            .unwrap_or_else(|why| Err(Problem::Unreadable(why.into())))
            .map_err(|why| unread(false, format!("{} {why}", self.path(name).display())))?
            .ok_or_else(|| unread(true, self.missing(name, self.alike(name).first())))?;
        folder::check_shape(&wasm).map_err(|why| LoadError::of(&origin, why))?;
        let loaded = self.loading(&origin, wasm).await;
        loaded.map_err(|why| LoadError::of(&origin, why))
    }

    fn read(&self, name: &str) -> Result<Option<(Origin, Wasm)>, Problem> {
        let Some(bytes) = folder::read(&self.folder, name)? else {
            return Ok(standard(name));
        };
        let origin = Origin {
            name: name.to_owned(),
            hash: hash_of(&bytes),
            replaces_standard: standard(name).is_some(),
            file: Some(self.path(name)),
        };
        Ok(Some((origin, Wasm::Owned(bytes))))
    }

    /// Joins or begins the one load of this content.
    fn loading(&self, origin: &Origin, wasm: Wasm) -> Loading {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|(it, _)| it.name == origin.name);
        let may_pass = |loading: &Loading| matches!(loading.peek(), Some(Err(it)) if it.may_pass());
        let loading = match index.and_then(|index| loaded.remove(index)) {
            Some((known, loading)) if known == *origin && !may_pass(&loading) => loading,
            _ => {
                let (engine, cache) = (self.engine.clone(), self.cache.clone());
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

    pub fn missing(&self, name: &str, nearest: Option<&String>) -> String {
        if connectors::OPTIONAL.contains(&name) {
            return format!(
                "`{name}` is not in this build; install Penstock with `--features {name}`"
            );
        }
        let advice = match nearest {
            Some(nearest) => format!("did you mean {nearest:?}?"),
            None => "`penstock plugins` lists what there is".into(),
        };
        format!(
            "there is no plugin {name:?}: {} is missing, and no standard plugin has that name; {advice}",
            self.path(name).display()
        )
    }

    /// The names that may have been meant, the likeliest first.
    pub fn alike(&self, name: &str) -> Vec<String> {
        let stem = Path::new(name).file_stem().unwrap_or_default();
        let stem = stem.to_string_lossy().to_lowercase();
        let likeness = |known: &String| strsim::jaro_winkler(&stem, &known.to_lowercase());
        let mut alike = Vec::from_iter(self.names());
        alike.retain(|known| known != name && likeness(known) >= MIN_LIKENESS);
        alike.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
        alike
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host asks the registry for such a name only in a build that lacks the connector.
    #[tokio::test]
    async fn a_connector_that_was_left_out_gets_its_feature_named() {
        let folder = tempfile::tempdir().unwrap();
        let registry = Registry::new(folder.path().into(), folder.path().join("cache")).unwrap();
        for name in connectors::OPTIONAL {
            let message = registry.load(name).await.err().unwrap().message;
            assert!(
                message.ends_with(&format!("`--features {name}`")),
                "{message}"
            );
            assert!(is_built_in(name));
            assert!(include_str!("../../Cargo.toml").contains(&format!("\n{name} = [")));
        }
    }
}
