//! What a source keeps besides its positions: values under keys, and each topic's origin.

use std::collections::BTreeMap;

use super::state::State;
use super::{Item, Queue, Reader};
use crate::model::{Error, code};

/// Room for a path, which may be a topic's name or part of a key.
const MAX_KEY_BYTES: usize = 8 << 10;

/// Each write travels in a checkpoint.
const MAX_VALUE_BYTES: usize = 64 << 10;

const VALUE: &str = "value/";
const ORIGIN: &str = "origin/";

/// A source's state as it is saved, with values and origins under prefixes of their own.
pub type SourceState = BTreeMap<String, Vec<u8>>;

/// Changes to a [`SourceState`]. `None` removes the key.
pub type StateChanges = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Clone, Debug)]
pub struct StateWrite {
    pub key: String,
    pub value: Option<Vec<u8>>,
    /// What to go back to if the write is dropped from the queue.
    before: Option<Vec<u8>>,
}

impl StateWrite {
    /// An origin holds for the records after it, and so need not wait for those before it.
    pub fn is_origin(&self) -> bool {
        self.key.starts_with(ORIGIN)
    }

    pub fn byte_size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

pub fn origin_key(topic: &str) -> String {
    format!("{ORIGIN}{topic}")
}

impl Queue {
    /// What the source last set for this key, in this run or an earlier one.
    pub fn state(&self, key: &str) -> Option<Vec<u8>> {
        self.saved(&format!("{VALUE}{key}"))
    }

    /// Every key that starts with `prefix`, in order, with its value.
    pub fn scan_state(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let (state, prefix) = (self.shared.state.lock(), format!("{VALUE}{prefix}"));
        (state.values.range(prefix.clone()..))
            .take_while(|(key, _)| key.starts_with(&prefix))
            .map(|(key, value)| (key[VALUE.len()..].to_owned(), value.clone()))
            .collect()
    }

    /// Saves a value once the records added so far are settled. `None` removes the key.
    /// A key has at most 8 KiB, and a value 64 KiB.
    pub fn set_state(&self, key: &str, value: Option<Vec<u8>>) -> Result<(), Error> {
        self.write(VALUE, key, value)
    }

    /// Ties a topic's position to the history that it is read from. `origin` names that history,
    /// as `cluster 7, topic id 12` does, and is the same at any address. A topic with no origin
    /// adopts this one, and one with another gives `history-lost`.
    ///
    /// Call it before reading a topic, after each reconnect, and at the start of `seek`. The host
    /// drops a topic's origin on [`forget`](Self::forget), and just before an operator's seek.
    pub fn check_origin(&self, topic: &str, origin: &str) -> Result<(), Error> {
        match self.origin(topic) {
            None => self.set_origin(topic, origin),
            Some(saved) if saved == origin => Ok(()),
            Some(saved) => Err(Error::fatal(
                code::HISTORY_LOST,
                format!(
                    "the saved position of {topic:?} belongs to {saved}, but the source now finds \
                     {origin}, where it would skip or repeat records. Point the source back, or \
                     choose where to go on with `penstock seek`"
                ),
            )),
        }
    }

    /// With [`set_origin`](Self::set_origin), for an origin that may rightly change.
    pub fn origin(&self, topic: &str) -> Option<String> {
        let origin = self.saved(&origin_key(topic))?;
        Some(String::from_utf8_lossy(&origin).into_owned())
    }

    /// Replaces a topic's origin.
    pub fn set_origin(&self, topic: &str, origin: &str) -> Result<(), Error> {
        self.write(ORIGIN, topic, Some(origin.into()))
    }

    /// The bytes of all keys and values.
    pub fn state_bytes(&self) -> usize {
        self.shared.state.lock().value_bytes
    }

    pub(super) fn drop_origin(&self, topic: &str) -> Result<(), Error> {
        self.write(ORIGIN, topic, None)
    }

    fn saved(&self, key: &str) -> Option<Vec<u8>> {
        self.shared.state.lock().values.get(key).cloned()
    }

    fn write(&self, prefix: &str, key: &str, value: Option<Vec<u8>>) -> Result<(), Error> {
        let mut state = self.lock()?;
        let sizes = (key.len(), value.as_ref().map_or(0, Vec::len));
        if sizes.0 > MAX_KEY_BYTES || sizes.1 > MAX_VALUE_BYTES {
            let error = Error::misbehaved(format!(
                "it saved a key of {} bytes with a value of {}; the limits are {MAX_KEY_BYTES} \
                 and {MAX_VALUE_BYTES}",
                sizes.0, sizes.1
            ));
            state.cut_off(error.clone());
            self.shared.changed.notify_waiters();
            return Err(error);
        }
        let key = format!("{prefix}{key}");
        let before = state.set_value(&key, value.clone());
        if before == value {
            return Ok(());
        }
        let write = StateWrite { key, value, before };
        self.add(&mut state, Item::State(Box::new(write)))
    }
}

/// The origins that a seek has set aside, and where the queue then ended.
pub struct Withheld {
    origins: StateChanges,
    sequence: u64,
}

impl Reader {
    /// Before the source is first opened.
    pub fn load_state(&self, values: SourceState) {
        self.change(|state| {
            let sizes = values.iter().map(|(key, value)| key.len() + value.len());
            (state.value_bytes, state.values) = (sizes.sum(), values);
        });
    }

    /// Whether a queued value may speak of records that are still queued.
    pub fn holds_values(&self) -> bool {
        let state = self.0.state.lock();
        let mut items = state.entries.iter().map(|entry| &entry.item);
        items.any(|item| matches!(item, Item::State(write) if !write.is_origin()))
    }

    /// Drops the queued entries of every topic, and undoes the queued writes.
    pub fn rewind(&self) {
        self.change(|state| {
            let dropped = state.remove(|entry| {
                entry.item.topic().is_some() || matches!(entry.item, Item::State(_))
            });
            for item in dropped.into_iter().rev() {
                if let Item::State(write) = item {
                    state.set_value(&write.key, write.before);
                }
            }
        });
    }

    /// Lets these topics adopt a new origin in the seek that follows.
    pub fn withhold_origins<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Withheld {
        self.change(|state| Withheld {
            origins: (topics.map(origin_key))
                .map(|key| (key.clone(), state.set_value(&key, None)))
                .collect(),
            sequence: state.sequence,
        })
    }

    /// Ends that seek. Takes out of the queue what has to be saved with the new positions, and gives
    /// the topics that did not move their origins back.
    pub fn adopt_origins<'a>(
        &self,
        Withheld {
            mut origins,
            sequence,
        }: Withheld,
        moved: impl Iterator<Item = &'a str>,
    ) -> StateChanges {
        self.change(|state| {
            let mut changes: StateChanges = moved.map(|topic| (origin_key(topic), None)).collect();
            origins.retain(|key, _| !changes.contains_key(key));
            let is_new = |entry: &super::Entry| {
                entry.sequence > sequence && matches!(entry.item, Item::State(_))
            };
            for item in state.remove(is_new) {
                if let Item::State(write) = item {
                    changes.insert(write.key, write.value);
                }
            }
            for (key, origin) in origins {
                changes.remove(&key);
                state.set_value(&key, origin);
            }
            state.remove(
                |entry| matches!(&entry.item, Item::State(old) if changes.contains_key(&old.key)),
            );
            changes
        })
    }
}

impl State {
    /// Gives the value that was there.
    fn set_value(&mut self, key: &str, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let size = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, |v| key.len() + v.len());
        self.value_bytes += size(&value);
        let before = match value {
            Some(value) => self.values.insert(key.to_owned(), value),
            None => self.values.remove(key),
        };
        self.value_bytes -= size(&before);
        before
    }
}
