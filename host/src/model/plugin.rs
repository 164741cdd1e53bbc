use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::link::{Link, Unlinked};
use super::{Handler, MessageId, Sink, Source, Transform};

/// A source, transform, sink or handler with its settings, not yet opened.
///
/// [`Host`](crate::Host) makes one from a component, and the functions here from native code.
pub struct Plugin<T: ?Sized> {
    pub(crate) identity: Identity,
    pub(crate) code: Box<T>,
    /// Apart from `code`, so that ids can be named while a source is busy or closed.
    pub(crate) names: Arc<dyn NameIds>,
    pub(crate) link: Arc<dyn Link>,
}

impl Plugin<dyn Source> {
    /// A native source. Handlers, logs and dead letters know it by `name`.
    pub fn source<S: Source>(name: &str, source: S) -> Self {
        let names = Arc::new(NativeNames(S::display_id));
        Self {
            names,
            ..Self::new(Identity::native(name), Box::new(source))
        }
    }
}

impl Plugin<dyn Transform> {
    /// A native transform.
    pub fn transform(name: &str, transform: impl Transform) -> Self {
        Self::new(Identity::native(name), Box::new(transform))
    }
}

impl Plugin<dyn Sink> {
    /// A native sink.
    pub fn sink(name: &str, sink: impl Sink) -> Self {
        Self::new(Identity::native(name), Box::new(sink))
    }
}

impl Plugin<dyn Handler> {
    /// A native handler.
    pub fn handler(name: &str, handler: impl Handler) -> Self {
        Self::new(Identity::native(name), Box::new(handler))
    }
}

impl<T: ?Sized> Plugin<T> {
    pub(crate) fn new(identity: Identity, code: Box<T>) -> Self {
        Self {
            identity,
            code,
            names: Arc::new(NativeNames(MessageId::to_string)),
            link: Arc::new(Unlinked),
        }
    }
}

impl<T: ?Sized> fmt::Debug for Plugin<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plugin({})", self.identity)
    }
}

/// Which code a plugin is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub name: String,
    /// Empty for native code.
    pub version: String,
    /// The SHA-256 of the component, in hexadecimal. Empty for native code.
    pub hash: String,
}

impl Identity {
    pub fn native(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        match self.hash.get(..12) {
            Some(hash) => write!(f, " {} ({hash})", self.version),
            None => Ok(()),
        }
    }
}

/// Says ids as a person would. It cannot fail: the fallback is the id's own text.
#[async_trait]
pub(crate) trait NameIds: Send + Sync {
    async fn name(&self, id: &MessageId) -> String;
}

struct NativeNames(fn(&MessageId) -> String);

#[async_trait]
impl NameIds for NativeNames {
    async fn name(&self, id: &MessageId) -> String {
        self.0(id)
    }
}
