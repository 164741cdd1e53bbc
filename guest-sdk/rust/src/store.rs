use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::bindings::store as host;

thread_local! {
    /// The index of the record at hand, to which writes belong.
    pub(crate) static ORIGIN: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Stands in for the host under test. Each value has its expiry.
type Memory = BTreeMap<String, (Vec<u8>, Option<Instant>)>;

/// The state store of a transform or a sink, from [`Context::store`](crate::Context::store).
///
/// A write is saved in the same commit as the record at hand. If that record is rejected or has to
/// come again, the write is taken back. So what is kept here is exact across retries, swaps and
/// crashes, as what is kept in a plugin's own memory is not. A key has at most 8 KiB, and a value
/// 16 MiB. Reads go to disk, so a store may be far larger than memory.
///
/// ```
/// let store = penstock_sdk::testing::context(&[]).store();
/// store.set("seen/17", b"yes");
/// assert_eq!(store.get("seen/17").unwrap(), b"yes");
/// assert_eq!(store.scan("seen/").count(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct Store(Option<Arc<Mutex<Memory>>>);

impl Store {
    pub(crate) fn in_host() -> Self {
        Self(None)
    }

    pub(crate) fn in_memory() -> Self {
        Self(Some(Arc::default()))
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        match self.memory() {
            Some(memory) => memory.get(key).map(|(value, _)| value.clone()),
            None => host::get(key),
        }
    }

    /// The keys that start with `prefix`, in order, with their values. They are read a few at a
    /// time, and may be removed on the way.
    pub fn scan(&self, prefix: &str) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
        let (store, prefix, mut after) = (self.clone(), prefix.to_owned(), None);
        let pages = std::iter::from_fn(move || {
            let page = store.page(&prefix, after.as_deref());
            after = Some(page.last()?.0.clone());
            Some(page)
        });
        pages.flatten()
    }

    /// Sets a key for good.
    pub fn set(&self, key: &str, value: &[u8]) {
        self.write(key, Some(value), None);
    }

    /// Sets a key that expires once `ttl` has passed on the clock.
    pub fn set_expiring(&self, key: &str, value: &[u8], ttl: Duration) {
        self.write(key, Some(value), Some(ttl));
    }

    /// Removes a key.
    pub fn remove(&self, key: &str) {
        self.write(key, None, None);
    }

    fn write(&self, key: &str, value: Option<&[u8]>, ttl: Option<Duration>) {
        let Some(mut memory) = self.memory() else {
            let ms = ttl.map(|it| it.as_millis().try_into().unwrap_or(u64::MAX));
            return host::set(ORIGIN.get(), key, value, ms);
        };
        let expiry = ttl.and_then(|it| Instant::now().checked_add(it));
        match value {
            Some(value) => memory.insert(key.to_owned(), (value.to_vec(), expiry)),
            None => memory.remove(key),
        };
    }

    fn page(&self, prefix: &str, after: Option<&str>) -> Vec<(String, Vec<u8>)> {
        let Some(memory) = self.memory() else {
            return host::scan(prefix, after);
        };
        let rest = memory
            .iter()
            .filter(|(key, _)| key.starts_with(prefix) && Some(key.as_str()) > after);
        rest.map(|(key, (value, _))| (key.clone(), value.clone()))
            .collect()
    }

    fn memory(&self) -> Option<MutexGuard<'_, Memory>> {
        let mut memory = self
            .0
            .as_ref()?
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        memory.retain(|_, (_, expiry)| expiry.is_none_or(|it| it > Instant::now()));
        Some(memory)
    }
}
