use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::state::{Seek, Shared, State};
use super::{Entry, Item, Queue, SourceState, StateChanges, origin_key};
use crate::model::{Activity, Error, MessageId};

/// The host's end of the queue.
#[derive(Clone, Default)]
pub struct Reader(Arc<Shared>);

/// The queue at one moment.
pub struct Level {
    pub room: usize,
    pub bytes: usize,
    /// All bytes that have ever entered.
    pub added: usize,
    /// False once the source was closed or cut off.
    pub open: bool,
    pub finished: bool,
    pub instance: u64,
    /// The oldest error with no record that has yet to be decided.
    pub undecided: Option<Error>,
}

/// The origins that a seek has set aside, and where the queue then ended.
pub struct Withheld {
    origins: StateChanges,
    sequence: u64,
}

impl Reader {
    /// A handle for a source that is about to open after `resume`. Earlier handles stop working.
    pub fn open(&self, resume: BTreeMap<String, MessageId>) -> Queue {
        let instance = self.0.change(|state| {
            state.close();
            state.instance += 1;
            (state.open, state.finished, state.idle) = (true, false, false);
            state.last_ids = resume;
            state.instance
        });
        let shared = self.0.clone();
        Queue { shared, instance }
    }

    /// The source turned out unable to resume, so its ids need not rise above these.
    pub fn disregard(&self, resume: &BTreeMap<String, MessageId>) {
        let is_new = |topic: &String, id: &mut MessageId| resume.get(topic) != Some(id);
        self.0.change(|state| state.last_ids.retain(is_new));
    }

    /// Takes nothing more from the source, and takes back its open transaction.
    pub fn close(&self) {
        self.0.change(State::close);
    }

    /// Holds back each transaction of the source until it ends, or has more than so many bytes.
    pub fn hold_transactions(&self, bytes: usize) {
        self.0.state.lock().hold_bytes = bytes;
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.0.state.lock().capacity = Some(bytes);
    }

    /// Whether the source has asked for a turn since the last call.
    pub fn take_wake(&self) -> bool {
        std::mem::take(&mut self.0.state.lock().is_woken)
    }

    pub fn activity(&self) -> Activity {
        self.0.state.lock().activity.clone()
    }

    /// Takes the next entry. Nothing is lost if the future is dropped.
    pub async fn next(&self) -> Entry {
        loop {
            let changed = self.changed();
            if let Some(entry) = self.try_next() {
                return entry;
            }
            changed.await;
        }
    }

    pub fn try_next(&self) -> Option<Entry> {
        let entry = self.0.state.lock().pop()?;
        self.0.changed.notify_waiters();
        Some(entry)
    }

    /// Shows `look` the entries that are next, for as long as it gives true. They stay in the queue.
    pub fn look_ahead(&self, look: impl FnMut(&Entry) -> bool) {
        self.0.state.lock().entries.iter().all(look);
    }

    /// Takes out the next `count` entries, if they still end with the entry `sequence`.
    pub fn pass_over(&self, count: usize, sequence: u64) -> bool {
        let taken = self.0.change(|state| {
            let last = state.entries.get(count.checked_sub(1)?)?;
            if last.sequence != sequence {
                return None;
            }
            // They are freed once the lock has been let go.
            (0..count).map(|_| state.pop()).collect::<Option<Vec<_>>>()
        });
        taken.is_some()
    }

    /// Ready at the first change after this call.
    pub fn changed(&self) -> tokio::sync::futures::Notified<'_> {
        self.0.changed.notified()
    }

    pub fn level(&self) -> Level {
        let state = self.0.state.lock();
        Level {
            room: state.room(),
            bytes: state.bytes,
            added: state.added,
            open: state.open,
            finished: state.finished,
            instance: state.instance,
            undecided: state.undecided.front().cloned(),
        }
    }

    /// The records that are queued, and the bytes of their keys and values.
    pub fn contents(&self) -> (u64, u64) {
        let (mut records, mut bytes) = (0, 0);
        for item in self.0.state.lock().items() {
            let (count, size) = match item {
                Item::Records(batch) => (batch.len(), batch.payload_size()),
                Item::Error(_, Some(failed)) => (1, failed.record.byte_size()),
                _ => continue,
            };
            records += count as u64;
            bytes += size as u64;
        }
        (records, bytes)
    }

    /// An open transaction does not count, as it may yet be taken back.
    pub fn has_id(&self, topic: &str) -> bool {
        let state = self.0.state.lock();
        match state.held().and_then(|held| held.ids_before.get(topic)) {
            Some(before) => before.is_some(),
            None => state.last_ids.contains_key(topic),
        }
    }

    pub fn last_ids(&self) -> BTreeMap<String, MessageId> {
        self.0.state.lock().last_ids.clone()
    }

    /// Rises each time that the source gives up a topic.
    pub fn revocations(&self) -> u64 {
        self.0.state.lock().revocations
    }

    /// Whether the source has given up the topic since it added the entry `sequence`.
    pub fn is_revoked(&self, topic: &str, sequence: u64) -> bool {
        let state = self.0.state.lock();
        (state.revoked.get(topic)).is_some_and(|&through| sequence <= through)
    }

    /// Adds an error that the host met in a call to the source.
    pub fn report(&self, error: Error) {
        self.0
            .change(|state| state.push(Item::Error(error.into(), None)));
    }

    /// The last error with no record that was taken has been dealt with.
    pub fn decided(&self) {
        self.0.change(|state| state.undecided.pop_front());
    }

    pub fn barrier(&self) -> oneshot::Receiver<()> {
        self.0.barrier()
    }

    pub fn set_idle(&self, idle: bool) {
        self.0.change(|state| state.idle = idle);
    }

    pub fn finish(&self) {
        self.0.change(|state| state.finished = true);
    }

    /// Drops all that is queued for a topic.
    pub fn drop_topic(&self, topic: &str) {
        self.0.change(|state| state.drop_stale(topic, u64::MAX));
    }

    pub fn begin_seek<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        self.0.change(|state| {
            let removed = topics.filter_map(|topic| state.last_ids.remove_entry(topic));
            let (last_ids, sequence) = (removed.collect(), state.sequence);
            state.seek = Some(Seek { sequence, last_ids });
        });
    }

    /// Drops what the seek made stale. For each topic that moved, gives the id that the source
    /// named, with `advance`, as the one before its new position.
    pub fn end_seek(&self, moved: &[&str]) -> Vec<Option<MessageId>> {
        self.0.change(|state| {
            let mut seek = state.seek.take().expect("a seek is under way");
            state.finished &= moved.is_empty();
            let named = moved.iter().map(|&topic| {
                seek.last_ids.remove(topic);
                state.drop_stale(topic, seek.sequence);
                match state.items().find(|item| item.topic() == Some(topic)) {
                    Some(Item::Advance(_, id)) => Some(id.clone()),
                    _ => None,
                }
            });
            let named = named.collect();
            if !moved.is_empty() {
                state.end_transaction();
            }
            for (topic, id) in seek.last_ids {
                state.last_ids.entry(topic).or_insert(id);
            }
            named
        })
    }

    /// Before the source is first opened.
    pub fn load_state(&self, values: SourceState) {
        self.0.change(|state| {
            let sizes = values.iter().map(|(key, value)| key.len() + value.len());
            (state.value_bytes, state.values) = (sizes.sum(), values);
        });
    }

    /// Whether one topic's queued records may be tied to other entries: to a value that speaks of
    /// them, or to the rest of their transaction.
    pub fn is_entangled(&self) -> bool {
        let state = self.0.state.lock();
        let is_value = |item: &Item| matches!(item, Item::State(write) if !write.is_origin());
        state.items().any(is_value)
            || state.held().is_some()
            || state.entries.iter().any(|it| it.boundaries.is_some())
    }

    /// Drops the queued entries of every topic, and undoes the queued writes.
    pub fn rewind(&self) {
        self.0.change(|state| {
            state.remove(|entry| entry.item.topic().is_some());
            for write in state.remove_writes(|_, _| true).into_iter().rev() {
                state.set_value(&write.key, write.before);
            }
        });
    }

    /// Lets these topics adopt a new origin in the seek that follows.
    pub fn withhold_origins<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Withheld {
        self.0.change(|state| Withheld {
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
        mut withheld: Withheld,
        moved: impl Iterator<Item = &'a str>,
    ) -> StateChanges {
        self.0.change(|state| {
            let mut changes: StateChanges = moved.map(|topic| (origin_key(topic), None)).collect();
            withheld.origins.retain(|key, _| !changes.contains_key(key));
            let new = state.remove_writes(|sequence, _| sequence > withheld.sequence);
            changes.extend(new.into_iter().map(|write| (write.key, write.value)));
            for (key, origin) in withheld.origins {
                changes.remove(&key);
                state.set_value(&key, origin);
            }
            state.remove_writes(|_, old| changes.contains_key(&old.key));
            changes
        })
    }
}
