use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Handler, Link, Sink, Source, Transform};
use crate::model::{Identity, MessageId};

/// A source, transform, sink or handler with its settings, not yet opened.
///
/// A `Host` makes one from a component, and the functions here from native code.
pub struct Plugin<T: ?Sized> {
    #[doc(hidden)]
    pub identity: Identity,
    #[doc(hidden)]
    pub code: Box<T>,
    /// Apart from `code`, so that ids can be named while a source is busy or closed.
    #[doc(hidden)]
    pub names: Arc<dyn NameIds>,
    #[doc(hidden)]
    pub link: Option<Arc<dyn Link>>,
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
    #[doc(hidden)]
    pub fn new(identity: Identity, code: Box<T>) -> Self {
        Self {
            identity,
            code,
            names: Arc::new(NativeNames(MessageId::to_string)),
            link: None,
        }
    }
}

impl<T: ?Sized> fmt::Debug for Plugin<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plugin({})", self.identity)
    }
}

/// Says ids as a person would. It cannot fail: the fallback is the id's own text.
#[doc(hidden)]
#[async_trait]
pub trait NameIds: Send + Sync {
    async fn name(&self, id: &MessageId) -> String;
}

struct NativeNames(fn(&MessageId) -> String);

#[async_trait]
impl NameIds for NativeNames {
    async fn name(&self, id: &MessageId) -> String {
        self.0(id)
    }
}
