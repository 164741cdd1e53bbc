//! The state store of a transform or a sink.
//!
//! Writes wait in a log, each at the place of the record that it was made for. A commit saves the
//! start of the log, and a record that has to come again cuts off its end.

mod log;
mod size;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use self::log::Log;
pub use self::size::ENTRY_BYTES;
use crate::model::{Batch, Error};

/// Room for a path or a URL.
const MAX_KEY_BYTES: usize = 8 << 10;
/// Room for a record that is held back.
const MAX_VALUE_BYTES: usize = 16 << 20;
/// A page of a scan ends at so many entries, or once it has so many bytes.
#[doc(hidden)]
pub const PAGE: (usize, usize) = (256, 1 << 20);
/// No text has this byte. It is the host's own key, and ends the range of keys with a prefix.
const BEYOND_TEXT: u8 = 0xff;

/// A source record's ordinal, and which of the records made from it this is.
#[doc(hidden)]
pub type Place = (u64, u32);

#[doc(hidden)]
#[derive(Clone)]
pub struct Value {
    pub bytes: Vec<u8>,
    /// In milliseconds since the Unix epoch.
    pub expires: Option<i64>,
}

impl Value {
    fn is_live(&self) -> bool {
        self.expires.is_none_or(|time| time > now())
    }
}

/// What has been committed, expired or not. Reads see one moment until `release`.
#[doc(hidden)]
pub trait Committed: Send {
    fn get(&mut self, key: &[u8]) -> Result<Option<Value>, Error>;

    /// The first [`PAGE`] of the keys from `from` to before `until`.
    fn scan(&mut self, from: &[u8], until: &[u8]) -> Result<Vec<(Vec<u8>, Value)>, Error>;

    /// The size of the entries, without those that have expired by `time`.
    fn size(&mut self, time: i64) -> Result<u64, Error>;

    fn release(&mut self);
}

/// What a commit is to save of one store.
#[doc(hidden)]
pub struct Changes {
    /// Each key once, in order. A null value removes it, and the timestamp is its expiry.
    pub entries: Batch,
    /// Where they end in the log.
    end: u64,
}

/// Keys and values that are saved in the same commit as the records that they were written for.
///
/// If a record is rejected, or has to come again, what was written for it and for all behind it
/// is taken back. A transform is then opened anew. A sink is not, and so must cache nothing.
/// Clones share the store.
#[derive(Clone, Default)]
pub struct StateStore(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    committed: Option<Box<dyn Committed>>,
    log: Log,
    limit: Option<u64>,
    is_used: bool,
}

impl StateStore {
    /// The value of a key.
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.used().get(key.as_bytes())
    }

    /// The next few keys that start with `prefix`, in order, with their values. Empty at the end.
    pub fn scan(&self, prefix: &str, after: Option<&str>) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let (mut inner, until) = (self.used(), [prefix.as_bytes(), &[BEYOND_TEXT]].concat());
        let next = after.map(|key| [key.as_bytes(), &[0]].concat());
        let mut from = next.unwrap_or_default().max(prefix.into());
        while from < until {
            let page = inner.page(&from, &until)?;
            let Some((last, _)) = page.last_key_value() else {
                break;
            };
            from = [last, &[0][..]].concat();
            let live = page.into_iter().filter_map(|(key, value)| {
                Some((
                    String::from_utf8(key).ok()?,
                    value.filter(Value::is_live)?.bytes,
                ))
            });
            let live = Vec::from_iter(live);
            if !live.is_empty() {
                return Ok(live);
            }
        }
        Ok(Vec::new())
    }

    /// Sets a key, or with no value removes it. It expires after `ttl`, if there is one.
    ///
    /// `origin` is the index, in the batch at hand, of the record that the write is for. A
    /// transform's `apply` has to give it. A sink's write with none belongs to its last record.
    pub fn set(
        &self,
        origin: Option<u32>,
        key: &str,
        value: Option<Vec<u8>>,
        ttl: Option<Duration>,
    ) -> Result<(), Error> {
        let (key_bytes, value_bytes) = (key.len(), value.as_ref().map_or(0, Vec::len));
        if key_bytes > MAX_KEY_BYTES || value_bytes > MAX_VALUE_BYTES {
            return Err(Error::misbehaved(format!(
                "it stored a key of {key_bytes} bytes with a value of {value_bytes}; the limits \
                 are {MAX_KEY_BYTES} and {MAX_VALUE_BYTES}"
            )));
        }
        let ttl = ttl.map(|time| time.as_millis().try_into().unwrap_or(i64::MAX));
        let expires = ttl.map(|ms| now().saturating_add(ms));
        let value = value.map(|bytes| Value { bytes, expires });
        self.used().log.stage(origin, key.as_bytes(), value);
        Ok(())
    }

    fn used(&self) -> MutexGuard<'_, Inner> {
        let mut inner = self.0.lock();
        inner.is_used = true;
        inner
    }
}

#[doc(hidden)]
impl StateStore {
    pub fn over(committed: impl Committed + 'static) -> Self {
        let store = Self::default();
        store.0.lock().committed = Some(Box::new(committed));
        store
    }

    pub fn set_limit(&self, bytes: u64) {
        self.0.lock().limit = Some(bytes);
    }

    /// Whether the plugin has ever read or written it.
    pub fn is_used(&self) -> bool {
        self.0.lock().is_used
    }

    /// What the host keeps beside the plugin's keys.
    pub fn note(&self) -> Result<Option<Vec<u8>>, Error> {
        self.0.lock().get(&[BEYOND_TEXT])
    }

    pub fn set_note(&self, origin: Option<u32>, bytes: Vec<u8>) {
        let value = Some(Value {
            bytes,
            expires: None,
        });
        self.0.lock().log.stage(origin, &[BEYOND_TEXT], value);
    }

    /// The memory that the writes of the call under way take.
    pub fn staged_bytes(&self) -> usize {
        self.0.lock().log.staged_bytes
    }

    /// The memory that all writes take which are not committed.
    pub fn unsaved_bytes(&self) -> usize {
        self.0.lock().log.bytes
    }

    /// Ends a call to the plugin. If it passed, its writes get the places of their origins.
    /// Otherwise, or if they cannot stand, they are dropped.
    pub fn end_call<T>(
        &self,
        result: Result<T, Error>,
        place: impl Fn(Option<u32>) -> Result<Place, Error>,
    ) -> Result<T, Error> {
        let inner = &mut *self.0.lock();
        let result = result.and_then(|value| {
            inner.check_size()?;
            inner.log.settle(place).map(|()| value)
        });
        inner.log.unstage();
        inner.release();
        result
    }

    /// Whether anything was written for a record at these places.
    pub fn wrote_for(&self, places: std::ops::RangeInclusive<Place>) -> bool {
        self.0.lock().log.has(places)
    }

    /// Takes back what was written from this place on, and says whether there was any.
    pub fn roll_back(&self, from: Place) -> bool {
        self.0.lock().log.roll_back(from)
    }

    /// What was written for the source records before the ordinal `end`, if anything.
    pub fn changes_before(&self, end: u64) -> Option<Changes> {
        self.0.lock().log.changes_before(end)
    }

    /// Those changes have been saved.
    pub fn committed(&self, changes: &Changes) {
        let inner = &mut *self.0.lock();
        inner.log.forget_before(changes.end);
        inner.release();
    }
}

impl Inner {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = match (self.log.get(key), &mut self.committed) {
            (Some(written), _) => written.cloned(),
            (None, Some(committed)) => committed.get(key)?,
            (None, None) => None,
        };
        Ok(value.filter(Value::is_live).map(|it| it.bytes))
    }

    /// The first keys of the range, removed ones among them, with none left out in between.
    fn page(
        &mut self,
        from: &[u8],
        until: &[u8],
    ) -> Result<BTreeMap<Vec<u8>, Option<Value>>, Error> {
        let saved = match &mut self.committed {
            Some(committed) => committed.scan(from, until)?,
            None => Vec::new(),
        };
        let last_saved = saved.last().map(|(key, _)| key.clone());
        let mut page = BTreeMap::from_iter(saved.into_iter().map(|(key, it)| (key, Some(it))));
        let (mut count, mut bytes) = (0, 0);
        for (key, value) in self.log.range(from, until) {
            if count >= PAGE.0
                || bytes >= PAGE.1
                || last_saved.as_deref().is_some_and(|it| key > it)
            {
                page.split_off(key);
                break;
            }
            (count, bytes) = (count + 1, bytes + value.map_or(0, |it| it.bytes.len()));
            page.insert(key.to_vec(), value.cloned());
        }
        Ok(page)
    }

    fn release(&mut self) {
        if let Some(committed) = &mut self.committed {
            committed.release();
        }
    }
}

impl std::fmt::Debug for StateStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StateStore").finish_non_exhaustive()
    }
}

/// The time by which keys expire.
#[doc(hidden)]
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
