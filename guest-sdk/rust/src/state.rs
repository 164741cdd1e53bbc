use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::bindings::state as host;
use crate::{Error, Result, code};

/// What a source keeps besides its positions, from [`Context::state`](crate::Context::state).
///
/// It is saved in the same commits as the records, and a source always sees its own writes. Values
/// are written with [`Queue::set_state`](crate::Queue::set_state), which orders them among the
/// records.
///
/// ```
/// let state = penstock_sdk::testing::context(&[]).state();
/// assert!(state.check_origin("orders", "cluster 7").is_ok());
/// assert_eq!(state.check_origin("orders", "cluster 8").unwrap_err().code, "history-lost");
/// ```
#[derive(Clone, Debug)]
pub struct State(Option<Arc<Mutex<Memory>>>);

/// Stands in for the host under test.
#[derive(Debug, Default)]
struct Memory {
    values: BTreeMap<String, Vec<u8>>,
    origins: BTreeMap<String, String>,
}

impl State {
    pub(crate) fn in_host() -> Self {
        Self(None)
    }

    pub(crate) fn in_memory() -> Self {
        Self(Some(Arc::default()))
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        match self.memory() {
            Some(memory) => memory.values.get(key).cloned(),
            None => host::get(key),
        }
    }

    /// Every key that starts with `prefix`, in order, with its value.
    pub fn scan(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let Some(memory) = self.memory() else {
            return host::scan(prefix);
        };
        (memory.values.range(prefix.to_owned()..))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// Ties a topic's position to the history that it is read from. `origin` names that history,
    /// as `cluster 7, topic id 12` does, and is the same at any address. A topic with no origin
    /// adopts this one, and one with another gives `history-lost`.
    ///
    /// Call it before reading a topic, after each reconnect, and at the start of `seek`. The host
    /// drops a topic's origin just before a seek that an operator asked for.
    pub fn check_origin(&self, topic: &str, origin: &str) -> Result<()> {
        let Some(mut memory) = self.memory() else {
            return Ok(host::check_origin(topic, origin)?);
        };
        let saved = (memory.origins.entry(topic.to_owned())).or_insert(origin.to_owned());
        if saved == origin {
            return Ok(());
        }
        let message = format!("the position of {topic:?} belongs to {saved}, not to {origin}");
        Err(Error::fatal(code::HISTORY_LOST, message))
    }

    /// With [`set_origin`](Self::set_origin), for an origin that may rightly change.
    pub fn origin(&self, topic: &str) -> Option<String> {
        match self.memory() {
            Some(memory) => memory.origins.get(topic).cloned(),
            None => host::origin(topic),
        }
    }

    /// Replaces a topic's origin.
    pub fn set_origin(&self, topic: &str, origin: &str) {
        match self.memory() {
            Some(mut memory) => _ = memory.origins.insert(topic.to_owned(), origin.to_owned()),
            None => host::set_origin(topic, origin),
        }
    }

    pub(crate) fn set(&self, key: &str, value: Option<&[u8]>) {
        let Some(mut memory) = self.memory() else {
            return host::set(key, value);
        };
        match value {
            Some(value) => memory.values.insert(key.to_owned(), value.to_vec()),
            None => memory.values.remove(key),
        };
    }

    /// Does under test what the host does by itself.
    pub(crate) fn take_origin(&self, topic: &str) -> Option<String> {
        self.memory()?.origins.remove(topic)
    }

    fn memory(&self) -> Option<MutexGuard<'_, Memory>> {
        let locked = self.0.as_ref()?.lock();
        Some(locked.unwrap_or_else(PoisonError::into_inner))
    }
}
