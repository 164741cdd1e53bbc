//! What the queue holds, and the rules for what may enter. No waiting.

use std::collections::{BTreeMap, HashMap, VecDeque};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::transaction::{Held, Transaction, is_held};
use super::{Entry, Item, SourceState, StateWrite};
use crate::model::{Activity, Error, MAX_ID_BYTES, MessageId};

/// Enough to keep the next stage busy through a commit, and small beside one plugin's memory.
pub const CAPACITY: usize = 4 << 20;

/// What the two ends share.
#[derive(Default)]
pub(super) struct Shared {
    pub state: Mutex<State>,
    pub changed: Notify,
}

impl Shared {
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }

    pub fn barrier(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.change(|state| state.push(Item::Barrier(sender)));
        receiver
    }
}

#[derive(Default)]
pub(super) struct State {
    pub entries: VecDeque<Entry>,
    pub bytes: usize,
    pub added: usize,
    pub sequence: u64,
    pub instance: u64,
    pub open: bool,
    pub finished: bool,
    pub idle: bool,
    pub read_since_idle: bool,
    /// Errors with no record that are queued or being decided.
    pub undecided: VecDeque<Error>,
    /// The last id that entered, for each topic.
    pub last_ids: BTreeMap<String, MessageId>,
    pub generations: HashMap<String, u64>,
    /// For each topic that was given up, the last entry that this made void.
    pub revoked: HashMap<String, u64>,
    pub revocations: u64,
    pub seek: Option<Seek>,
    /// The source's state, with every write that has entered.
    pub values: SourceState,
    pub value_bytes: usize,
    /// What it holds is neither in `entries` nor in `bytes`.
    pub transaction: Transaction,
    /// The most that a transaction may have and still be held.
    pub hold_bytes: usize,
    pub activity: Activity,
    /// In place of [`CAPACITY`], where memory is short.
    pub capacity: Option<usize>,
    /// What the source waits for has happened.
    pub is_woken: bool,
}

/// A seek under way. The reader waits, since only the outcome tells which entries are stale.
pub(super) struct Seek {
    pub sequence: u64,
    pub last_ids: BTreeMap<String, MessageId>,
}

impl State {
    pub fn room(&self) -> usize {
        if self.undecided.is_empty() {
            self.capacity.unwrap_or(CAPACITY).saturating_sub(self.bytes)
        } else {
            0
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let held = self.held().into_iter().flat_map(|held| &held.entries);
        self.entries.iter().chain(held).map(|entry| &entry.item)
    }

    pub fn held(&self) -> Option<&Held> {
        match &self.transaction {
            Transaction::Held(held) => Some(held),
            _ => None,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        !matches!(self.transaction, Transaction::None)
    }

    pub fn begin_transaction(&mut self) {
        if !self.is_in_transaction() {
            self.transaction = Transaction::Held(Held::default());
        }
    }

    pub fn end_transaction(&mut self) {
        if let Transaction::Held(mut held) = std::mem::take(&mut self.transaction) {
            held.end();
            self.release(held);
        }
    }

    fn release(&mut self, held: Held) {
        self.bytes += held.bytes;
        self.entries.extend(held.entries);
        (held.barriers.into_iter()).for_each(|reply| self.push(Item::Barrier(reply)));
    }

    /// Takes nothing more from the source, and takes back its open transaction.
    pub fn close(&mut self) {
        (self.open, self.activity) = Default::default();
        let Transaction::Held(held) = std::mem::take(&mut self.transaction) else {
            return;
        };
        for (topic, id) in held.ids_before {
            match id {
                Some(id) => self.last_ids.insert(topic, id),
                None => self.last_ids.remove(&topic),
            };
        }
        for entry in held.entries.into_iter().rev() {
            if let Item::State(write) = entry.item {
                self.set_value(&write.key, write.before);
            }
        }
    }

    pub fn generation(&self, topic: &str) -> u64 {
        self.generations.get(topic).copied().unwrap_or(0)
    }

    pub fn reset(&mut self, topic: &str) {
        self.drop_stale(topic, u64::MAX);
        self.last_ids.remove(topic);
        *self.generations.entry(topic.to_owned()).or_default() += 1;
    }

    pub fn check_ids(&mut self, item: &Item) -> Result<(), Error> {
        let Some(topic) = item.topic() else {
            return Ok(());
        };
        if let Transaction::Held(held) = &mut self.transaction
            && !held.ids_before.contains_key(topic)
        {
            (held.ids_before).insert(topic.to_owned(), self.last_ids.get(topic).cloned());
        }
        let before = self.last_ids.get(topic).map(MessageId::as_bytes);
        let last = match item {
            Item::Records(batch) if batch.is_empty() => return Ok(()),
            Item::Records(batch) => {
                last_if_rising(topic, before, batch.iter().map(|record| record.id()))?
            }
            Item::Error(_, Some(failed)) => last_if_rising(topic, before, [failed.id.as_bytes()])?,
            Item::Advance(_, id) if before == Some(id.as_bytes()) => return Ok(()),
            Item::Advance(_, id) => last_if_rising(topic, before, [id.as_bytes()])?,
            _ => {
                self.last_ids.remove(topic);
                return Ok(());
            }
        };
        self.last_ids.insert(topic.to_owned(), last);
        Ok(())
    }

    pub fn push(&mut self, item: Item) {
        self.push_with(item, None);
    }

    /// `boundaries` are as in an [`Entry`]. Within a transaction there are no others.
    pub fn push_with(&mut self, item: Item, boundaries: Option<Vec<u32>>) {
        match &item {
            Item::Records(batch) if batch.is_empty() => return,
            Item::Error(error, None) => {
                // A source that repeats itself while it is held up needs only one decision.
                if let Some(newest) = self.entries.back()
                    && newest.instance == self.instance
                    && matches!(&newest.item, Item::Error(queued, None) if queued == error)
                {
                    return;
                }
                self.undecided.push_back(Error::clone(error));
            }
            _ => {}
        }
        let size = item.byte_size();
        self.added += size;
        self.sequence += 1;
        let mut entry = self.entry(item);
        match (&mut self.transaction, entry.item) {
            (Transaction::Held(held), Item::Barrier(reply)) => held.barriers.push(reply),
            (Transaction::Held(held), item) if is_held(&item) => {
                let goes_on = boundaries.is_none();
                (entry.item, entry.boundaries) = (item, Some(boundaries.unwrap_or_default()));
                held.entries.push(entry);
                held.bytes += size;
                if goes_on && held.bytes > self.hold_bytes {
                    let mut held = std::mem::take(held);
                    held.entries.iter_mut().for_each(|it| it.boundaries = None);
                    self.transaction = Transaction::Oversized;
                    self.release(held);
                }
            }
            (_, item) => {
                (entry.item, entry.boundaries) = (item, boundaries);
                self.entries.push_back(entry);
                self.bytes += size;
            }
        }
    }

    fn entry(&self, item: Item) -> Entry {
        Entry {
            item,
            instance: self.instance,
            sequence: self.sequence,
            boundaries: None,
        }
    }

    /// Gives the value that was there.
    pub fn set_value(&mut self, key: &str, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let size = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, |v| key.len() + v.len());
        self.value_bytes += size(&value);
        let before = match value {
            Some(value) => self.values.insert(key.to_owned(), value),
            None => self.values.remove(key),
        };
        self.value_bytes -= size(&before);
        before
    }

    pub fn cut_off(&mut self, error: Error) {
        self.push(Item::Error(error.into(), None));
        self.close();
    }

    pub fn drop_stale(&mut self, topic: &str, through: u64) {
        self.remove(|entry| entry.sequence <= through && entry.item.topic() == Some(topic));
    }

    /// Takes out the entries that pass `test`.
    pub fn remove(&mut self, test: impl Fn(&Entry) -> bool) -> Vec<Item> {
        let gone: VecDeque<_>;
        (gone, self.entries) = self.entries.drain(..).partition(&test);
        let mut gone: Vec<_> = gone.into_iter().map(|entry| entry.item).collect();
        self.bytes -= gone.iter().map(Item::byte_size).sum::<usize>();
        if let Transaction::Held(held) = &mut self.transaction {
            for entry in held.entries.extract_if(.., |entry| test(entry)) {
                held.bytes -= entry.item.byte_size();
                gone.push(entry.item);
            }
        }
        gone
    }

    /// Takes out the writes that pass `test`, which is also given their place in the sequence.
    pub fn remove_writes(&mut self, test: impl Fn(u64, &StateWrite) -> bool) -> Vec<StateWrite> {
        let passes =
            |it: &Entry| matches!(&it.item, Item::State(write) if test(it.sequence, write));
        let write = |item| match item {
            Item::State(write) => Some(*write),
            _ => None,
        };
        self.remove(passes).into_iter().filter_map(write).collect()
    }

    pub fn pop(&mut self) -> Option<Entry> {
        if self.seek.is_some() {
            return None;
        }
        if self.finished {
            self.end_transaction();
        }
        if let Some(entry) = self.entries.pop_front() {
            self.bytes -= entry.item.byte_size();
            self.read_since_idle |= entry.item.count() > 0;
            return Some(entry);
        }
        if self.finished {
            return Some(self.entry(Item::Finished));
        }
        (self.idle && std::mem::take(&mut self.read_since_idle)).then(|| self.entry(Item::Idle))
    }
}

fn last_if_rising<'a>(
    topic: &str,
    mut last: Option<&'a [u8]>,
    ids: impl IntoIterator<Item = &'a [u8]>,
) -> Result<MessageId, Error> {
    for id in ids {
        if id.len() > MAX_ID_BYTES {
            let size = id.len();
            return Err(Error::misbehaved(format!(
                "an id in {topic:?} has {size} bytes; the limit is {MAX_ID_BYTES}"
            )));
        }
        if let Some(last) = last.filter(|&last| !is_after(id, last)) {
            let (id, last) = (hex::encode(id), hex::encode(last));
            return Err(Error::misbehaved(format!(
                "ids must rise within a topic, but in {topic:?} the id {id} follows {last}"
            )));
        }
        last = Some(id);
    }
    Ok(MessageId::from_bytes(last.unwrap_or_default()))
}

/// Most ids differ within their first word, which spares a call to `memcmp` for each record.
fn is_after(id: &[u8], last: &[u8]) -> bool {
    let word = |id: &[u8]| id.first_chunk().copied().map(u64::from_be_bytes);
    matches!((word(id), word(last)), (Some(id), Some(last)) if id > last) || id > last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_ordered_as_their_bytes_whatever_their_lengths() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut id = || {
            let mut id = vec![7; random.usize(6..11)];
            let place = random.usize(..id.len());
            id[place] = random.u8(6..9);
            id
        };
        for _ in 0..2000 {
            let (id, last) = (id(), id());
            assert_eq!(is_after(&id, &last), id > last, "{id:?} {last:?}");
        }
    }
}
