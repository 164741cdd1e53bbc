//! The built-in sources name their ids in any process, so their dead letters need no position.

use std::sync::Arc;

use async_trait::async_trait;
use penstock_core::{BuiltInNames, Column, Limits, MessageId, NameIds, NativeNames};

use super::{Registry, standard};
use crate::connectors;

/// The names of a source that comes with Penstock.
pub(crate) struct BuiltIn {
    pub source: Arc<str>,
    pub names: Arc<dyn NameIds>,
}

#[async_trait]
impl NameIds for BuiltIn {
    async fn name(&self, id: &MessageId) -> String {
        self.names.name(id).await
    }

    async fn name_all(&self, ids: &Column) -> Column {
        self.names.name_all(ids).await
    }

    fn built_in(&self) -> Option<Arc<str>> {
        Some(self.source.clone())
    }
}

#[async_trait]
impl BuiltInNames for Registry {
    /// A file that has since taken the source's place would not know its ids. In a build that lacks
    /// the source, they show as their own text.
    async fn of(&self, source: &str) -> Arc<dyn NameIds> {
        if let Some((origin, wasm)) = standard(source) {
            match self.loading(&origin, wasm).await {
                Ok(component) => return component.id_names(Limits::default()),
                Err(why) => tracing::warn!("ids show in the place of positions: {source:?} {why}"),
            }
        }
        let native = connectors::ALL.iter().find(|it| it.name == source);
        Arc::new(NativeNames(
            native.map_or(MessageId::to_string, |it| it.display_id),
        ))
    }
}
