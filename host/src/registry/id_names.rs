//! Lets a source name its ids in any later process, so that its dead letters need no position.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use penstock_core::{Column, LaterNames, Limits, MessageId, NameIds, NativeNames};
use penstock_sandbox::Origin;

use super::{Loading, Registry, Wasm, folder, hash_of, standard};
use crate::connectors;

/// The names of a source that comes with Penstock, or from the plugin folder.
pub(crate) struct Lasting {
    pub names: Arc<dyn NameIds>,
    pub source: Arc<str>,
    /// With the hash that it had when it was loaded.
    pub file: Option<(PathBuf, String)>,
}

#[async_trait]
impl NameIds for Lasting {
    async fn name(&self, id: &MessageId) -> String {
        self.names.name(id).await
    }

    async fn name_all(&self, ids: &Column) -> Column {
        self.names.name_all(ids).await
    }

    fn built_in(&self) -> Option<Arc<str>> {
        self.file.is_none().then(|| self.source.clone())
    }

    async fn copy(&self, most_bytes: u64) -> Option<(Arc<str>, Vec<u8>)> {
        let ((path, hash), name) = (self.file.clone()?, self.source.clone());
        let read = move || {
            path.metadata().ok().filter(|it| it.len() <= most_bytes)?;
            let wasm = folder::read(path.parent().unwrap_or(Path::new("")), &name).ok()??;
            (hash_of(&wasm) == hash).then(|| (hash.into(), wasm))
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }
}

#[async_trait]
impl LaterNames for Registry {
    /// Not by the name of a file, which may have taken the source's place and not know its ids.
    async fn of(&self, source: &str) -> Option<Result<Arc<dyn NameIds>, String>> {
        if let Some(native) = connectors::ALL.iter().find(|it| it.name == source) {
            return Some(Ok(Arc::new(NativeNames(native.display_id))));
        }
        let loading = match standard(source) {
            Some((origin, wasm)) => self.loading(&origin, wasm),
            None => (self.loaded.lock().iter())
                .find(|it| it.0.hash == source)?
                .1
                .clone(),
        };
        Some(names_of(loading).await)
    }

    async fn of_copy(&self, wasm: Vec<u8>) -> Result<Arc<dyn NameIds>, String> {
        let hash = hash_of(&wasm);
        let origin = Origin {
            name: hash.clone(),
            hash,
            replaces_standard: false,
            file: None,
        };
        names_of(self.loading(&origin, Wasm::Owned(wasm))).await
    }
}

async fn names_of(loading: Loading) -> Result<Arc<dyn NameIds>, String> {
    let component = loading.await.map_err(|why| format!("their source {why}"))?;
    Ok(component.id_names(Limits::default()))
}
