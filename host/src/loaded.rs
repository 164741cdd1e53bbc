//! A plugin that has passed its checks, be it a component or a native connector.

use std::sync::Arc;

use penstock_core::{Error, Handler, Identity, Location, Plugin, Sink, Source, Transform};
use penstock_sandbox::{Component, Setup};

use crate::connectors::Configured;
use crate::registry::Lasting;

/// A plugin whose kind, settings and grants have been checked. It can be made any number of times.
#[derive(Clone)]
pub(crate) enum Loaded {
    Component(Component, Box<Setup>),
    Native(Configured),
}

impl Loaded {
    pub fn identity(&self) -> Identity {
        match self {
            Self::Component(component, _) => component.identity().clone(),
            Self::Native(it) => Identity::native(it.native.name),
        }
    }

    pub fn component(&self) -> Option<&Component> {
        match self {
            Self::Component(component, _) => Some(component),
            Self::Native(_) => None,
        }
    }

    /// The text of the file that the host has read for it.
    pub fn include(&self) -> Option<&str> {
        match self {
            Self::Component(_, setup) => setup.include.as_deref(),
            Self::Native(_) => None,
        }
    }

    /// With the text that `other` includes, if both include one.
    pub fn with_include_of(mut self, other: &Self) -> Self {
        if let (Self::Component(_, setup), Some(text)) = (&mut self, other.include())
            && setup.include.is_some()
        {
            setup.include = Some(text.to_owned());
        }
        self
    }

    /// What a source reads, or a sink writes.
    pub async fn locations(&self) -> Result<Vec<Location>, Error> {
        match self {
            Self::Component(component, setup) => component.locations(&setup.config).await,
            Self::Native(it) => Ok(it.locations.clone()),
        }
    }

    /// Whether it reaches a server, or listens, when it opens.
    pub fn uses_network(&self) -> bool {
        match self {
            Self::Component(_, setup) => {
                !(setup.grants.net.is_empty() && setup.grants.listen.is_empty())
            }
            Self::Native(it) => !it.native.is_embedded(),
        }
    }

    /// Whether it came from the plugin folder, and not with Penstock.
    pub fn is_from_file(&self) -> bool {
        self.component().is_some_and(|it| it.file().is_some())
    }

    pub fn source(&self) -> Plugin<dyn Source> {
        let mut plugin = match self {
            Self::Component(component, setup) => component.source(Setup::clone(setup)),
            Self::Native(it) => (it.native.make_source)(&it.config, it.state.clone(), &it.base),
        };
        let path = self.component().and_then(|it| it.file());
        plugin.names = Arc::new(Lasting {
            names: plugin.names,
            source: plugin.identity.name.as_str().into(),
            file: path.map(|it| (it.to_owned(), plugin.identity.hash.clone())),
        });
        plugin
    }

    pub fn sink(&self) -> Plugin<dyn Sink> {
        match self {
            Self::Component(component, setup) => component.sink(Setup::clone(setup)),
            Self::Native(it) => (it.native.make_sink)(&it.config, it.state.clone(), &it.base),
        }
    }

    pub fn transform(&self) -> Plugin<dyn Transform> {
        match self {
            Self::Component(component, setup) => component.transform(Setup::clone(setup)),
            Self::Native(_) => unreachable!("no transform is native"),
        }
    }

    pub fn handler(&self) -> Plugin<dyn Handler> {
        match self {
            Self::Component(component, setup) => component.handler(Setup::clone(setup)),
            Self::Native(_) => unreachable!("no handler is native"),
        }
    }
}
