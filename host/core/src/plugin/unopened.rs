use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Handler, Sink, Source, Transform};
use crate::model::{Batch, Column, Error, Identity, MessageId};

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
        let mut plugin = Self::new(Identity::native(name), Box::new(source));
        plugin.names = Arc::new(NativeNames(S::display_id));
        plugin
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

    /// One for each.
    async fn name_all(&self, ids: &Column) -> Column {
        let mut names = Column::default();
        for index in 0..ids.ends.len() {
            let name = self.name(&MessageId::from_bytes(ids.bytes(index))).await;
            names.push(index, Some(name.as_bytes()));
        }
        names
    }

    /// The source's name, if [`LaterNames`] finds it in any later process.
    fn built_in(&self) -> Option<Arc<str>> {
        None
    }

    /// Otherwise its hash and its component, if it has one that is no larger than this.
    async fn copy(&self, _most_bytes: u64) -> Option<(Arc<str>, Vec<u8>)> {
        None
    }
}

/// Names the ids of sources long after their pipelines have run. An `Err` says why it cannot.
#[doc(hidden)]
#[async_trait]
pub trait LaterNames: Send + Sync {
    /// By the name of a built-in source, or the hash of one that is loaded. `None` if it is neither.
    async fn of(&self, source: &str) -> Option<Result<Arc<dyn NameIds>, String>>;

    async fn of_copy(&self, wasm: Vec<u8>) -> Result<Arc<dyn NameIds>, String>;
}

#[doc(hidden)]
pub struct NativeNames(pub fn(&MessageId) -> String);

#[async_trait]
impl NameIds for NativeNames {
    async fn name(&self, id: &MessageId) -> String {
        self.0(id)
    }
}

/// Lets two native connectors of one system share a transaction, and a sink take records while it
/// commits. A component can do neither.
#[async_trait]
pub trait Link: Any + Send + Sync {
    /// Called before `open`, with the link of the plugin at the pipeline's other end.
    fn pair(&self, other: Arc<dyn Link>);

    /// For a sink, before `prepare`: puts the source's new positions into the transaction, if it
    /// can. After an `Err` the transaction is aborted and sent again.
    async fn enclose(&self, _positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        Ok(())
    }

    /// For a sink, once its transaction is flushed: whether it takes the records of the next while
    /// it commits this one. An abort or a close ends both.
    async fn begin_next(&self) -> bool {
        false
    }

    /// Says how many of the first records the next transaction took, which is none once the commit
    /// has ended in any way. The others come again through `write`, which reports what is wrong.
    async fn write_next(&self, _records: &Batch) -> usize {
        0
    }

    /// For a sink: the header with which it writes a record, within its own transaction, to where
    /// the sink `other` would have.
    fn route_to(&self, _other: &dyn Link) -> Option<(String, Vec<u8>)> {
        None
    }
}
