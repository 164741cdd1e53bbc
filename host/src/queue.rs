//! The read queue: first in, first out, bounded in bytes, holding records and errors alike.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use crate::model::{Batch, Error, MAX_ID_BYTES, Message, MessageId};

/// Enough to keep the next stage busy through a commit, and small beside one plugin's memory.
const CAPACITY: usize = 4 << 20;

/// Counted for each entry besides its data, so that a flood of tiny entries is bounded too.
pub(crate) const ENTRY_OVERHEAD: usize = 512;

/// A source's handle to its read queue. It is cheap to clone and works from any thread.
///
/// Records and errors leave the queue in the order in which they entered. Every call fails with
/// `closed` once the source has been closed, which tells a background thread to end. Ids must
/// rise strictly within a topic; a source that breaks that rule is reported and cut off.
#[derive(Clone)]
pub struct Queue {
    shared: Arc<Shared>,
    instance: u64,
}

impl Queue {
    /// Adds records, once there is room. For a source's own tasks: within a call from the host,
    /// use [`consume_now`](Self::consume_now).
    pub async fn consume(&self, records: Batch) -> Result<(), Error> {
        let generation = self.lock()?.generation(records.topic());
        loop {
            let changed = self.shared.changed.notified();
            {
                let mut state = self.lock()?;
                if state.generation(records.topic()) != generation {
                    return Ok(()); // A seek made these stale while they waited.
                }
                if state.room() > 0 || state.seek.is_some() {
                    return self.add(&mut state, Item::Records(records));
                }
            }
            changed.await;
        }
    }

    /// [`consume`](Self::consume) for a thread that runs no async code.
    pub fn blocking_consume(&self, records: Batch) -> Result<(), Error> {
        futures::executor::block_on(self.consume(records))
    }

    /// Adds records without waiting. For `pump`, which is told how much room there is.
    pub fn consume_now(&self, records: Batch) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Records(records))
    }

    /// Adds an error without waiting. The reader meets it after everything added before it.
    /// With `failed`, it stands in for that record. Without, it concerns the whole source.
    pub fn notify_error(&self, error: Error, failed: Option<Message>) -> Result<(), Error> {
        self.add(
            &mut *self.lock()?,
            Item::Error(Box::new(error), failed.map(Box::new)),
        )
    }

    /// Moves a topic's position past input that held no record.
    pub fn advance(&self, topic: &str, id: MessageId) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Advance(topic.into(), id))
    }

    /// Drops the saved position of a topic that is gone for good, once its records are settled.
    pub fn forget(&self, topic: &str) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Forget(topic.into()))
    }

    /// Drops a topic's records that are still queued or waiting for room, and lets its ids begin
    /// anew. For a topic that is about to be read from another place, or by someone else.
    pub fn reset(&self, topic: &str) -> Result<(), Error> {
        self.lock()?.reset(topic);
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Says that the input has ended, as a pull source does with `Progress::Finished`.
    pub fn finish(&self) -> Result<(), Error> {
        self.lock()?.finished = true;
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Answered once all that has been added is committed and acknowledged. Dropped by a reader
    /// that does not commit.
    pub(crate) fn barrier(&self) -> oneshot::Receiver<()> {
        Reader(self.shared.clone()).barrier()
    }

    /// Like [`reset`](Self::reset), and a pipeline also drops what it has read of the topic and
    /// not committed. It works during `close` too.
    pub(crate) fn revoke(&self, topic: &str) {
        Reader(self.shared.clone()).change(|state| {
            if state.instance == self.instance {
                state.reset(topic);
                state.revoked.insert(topic.to_owned(), state.sequence);
                state.revocations += 1;
            }
        });
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        let state = self.shared.state.lock();
        if state.open && state.instance == self.instance {
            Ok(state)
        } else {
            Err(Error::closed("source"))
        }
    }

    fn add(&self, state: &mut State, item: Item) -> Result<(), Error> {
        let checked = state.check_ids(&item);
        match &checked {
            Ok(()) => state.push(item),
            // Taking anything after a dropped batch would leave a hole.
            Err(error) => state.cut_off(error.clone()),
        }
        self.shared.changed.notify_waiters();
        checked
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Queue").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) enum Item {
    Records(Batch),
    Error(Box<Error>, Option<Box<Message>>),
    Advance(Arc<str>, MessageId),
    Forget(Arc<str>),
    /// Answered once everything before it is committed and acknowledged.
    Barrier(oneshot::Sender<()>),
    /// The source has nothing more for now. Comes once after any records.
    Idle,
    /// The source has ended, and everything that it added has been read.
    Finished,
}

impl Item {
    fn topic(&self) -> Option<&str> {
        match self {
            Self::Records(batch) => Some(batch.topic()),
            Self::Error(_, failed) => failed.as_ref().map(|message| message.topic.as_str()),
            Self::Advance(topic, _) | Self::Forget(topic) => Some(topic),
            Self::Barrier(_) | Self::Idle | Self::Finished => None,
        }
    }

    fn byte_size(&self) -> usize {
        let data = match self {
            Self::Records(batch) => batch.byte_size(),
            Self::Error(error, failed) => {
                error.message.len()
                    + failed
                        .as_ref()
                        .map_or(0, |message| message.record.byte_size())
            }
            _ => 0,
        };
        data + ENTRY_OVERHEAD
    }
}

/// An item, and which opening of the source it came from.
#[derive(Debug)]
pub(crate) struct Entry {
    pub item: Item,
    pub instance: u64,
    pub sequence: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    bytes: usize,
    added: usize,
    sequence: u64,
    instance: u64,
    open: bool,
    finished: bool,
    idle: bool,
    read_since_idle: bool,
    /// Errors with no record that are queued or being decided.
    undecided: VecDeque<Error>,
    /// The last id that entered, for each topic.
    last_ids: BTreeMap<String, MessageId>,
    generations: HashMap<String, u64>,
    /// For each topic that was given up, the last entry that this made void.
    revoked: HashMap<String, u64>,
    revocations: u64,
    seek: Option<Seek>,
}

/// A seek under way. The reader waits, since only the outcome tells which entries are stale.
struct Seek {
    sequence: u64,
    last_ids: BTreeMap<String, MessageId>,
}

impl State {
    fn room(&self) -> usize {
        if self.undecided.is_empty() {
            CAPACITY.saturating_sub(self.bytes)
        } else {
            0
        }
    }

    fn generation(&self, topic: &str) -> u64 {
        self.generations.get(topic).copied().unwrap_or(0)
    }

    fn reset(&mut self, topic: &str) {
        self.drop_stale(topic, u64::MAX);
        self.last_ids.remove(topic);
        *self.generations.entry(topic.to_owned()).or_default() += 1;
    }

    fn check_ids(&mut self, item: &Item) -> Result<(), Error> {
        let Some(topic) = item.topic() else {
            return Ok(());
        };
        let before = self.last_ids.get(topic).map(MessageId::as_bytes);
        let last = match item {
            Item::Records(batch) if batch.is_empty() => return Ok(()),
            Item::Records(batch) => {
                last_if_rising(topic, before, batch.iter().map(|record| record.id()))?
            }
            Item::Error(_, Some(failed)) => {
                last_if_rising(topic, before, [failed.id.as_bytes()].into_iter())?
            }
            Item::Advance(_, id) if before == Some(id.as_bytes()) => return Ok(()),
            Item::Advance(_, id) => last_if_rising(topic, before, [id.as_bytes()].into_iter())?,
            _ => {
                self.last_ids.remove(topic);
                return Ok(());
            }
        };
        self.last_ids.insert(topic.to_owned(), last);
        Ok(())
    }

    fn push(&mut self, item: Item) {
        match &item {
            Item::Records(batch) if batch.is_empty() => return,
            Item::Error(error, None) => {
                // A source that repeats itself while it is held up needs only one decision.
                let newest = self
                    .entries
                    .back()
                    .filter(|entry| entry.instance == self.instance);
                if matches!(newest, Some(Entry { item: Item::Error(queued, None), .. }) if queued == error)
                {
                    return;
                }
                self.undecided.push_back(Error::clone(error));
            }
            _ => {}
        }
        self.bytes += item.byte_size();
        self.added += item.byte_size();
        self.sequence += 1;
        self.entries.push_back(Entry {
            item,
            instance: self.instance,
            sequence: self.sequence,
        });
    }

    fn cut_off(&mut self, error: Error) {
        self.push(Item::Error(Box::new(error), None));
        self.open = false;
    }

    fn drop_stale(&mut self, topic: &str, through: u64) {
        self.entries
            .retain(|entry| entry.sequence > through || entry.item.topic() != Some(topic));
        self.bytes = self
            .entries
            .iter()
            .map(|entry| entry.item.byte_size())
            .sum();
    }

    fn pop(&mut self) -> Option<Entry> {
        if self.seek.is_some() {
            return None;
        }
        if let Some(entry) = self.entries.pop_front() {
            self.bytes -= entry.item.byte_size();
            self.read_since_idle |=
                matches!(entry.item, Item::Records(_) | Item::Error(_, Some(_)));
            return Some(entry);
        }
        let item = if self.finished {
            Item::Finished
        } else if self.idle && std::mem::take(&mut self.read_since_idle) {
            Item::Idle
        } else {
            return None;
        };
        Some(Entry {
            item,
            instance: self.instance,
            sequence: self.sequence,
        })
    }
}

fn last_if_rising<'a>(
    topic: &str,
    mut last: Option<&'a [u8]>,
    ids: impl Iterator<Item = &'a [u8]>,
) -> Result<MessageId, Error> {
    for id in ids {
        if id.len() > MAX_ID_BYTES {
            let size = id.len();
            return Err(Error::misbehaved(format!(
                "an id in {topic:?} has {size} bytes; the limit is {MAX_ID_BYTES}"
            )));
        }
        if let Some(last) = last.filter(|&last| id <= last) {
            let (id, last) = (hex::encode(id), hex::encode(last));
            return Err(Error::misbehaved(format!(
                "ids must rise within a topic, but in {topic:?} the id {id} follows {last}"
            )));
        }
        last = Some(id);
    }
    Ok(MessageId::from_bytes(last.unwrap_or_default()))
}

/// The host's end of the queue.
#[derive(Clone, Default)]
pub(crate) struct Reader(Arc<Shared>);

/// The queue at one moment.
pub(crate) struct Level {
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

impl Reader {
    /// A handle for a source that is about to open after `resume`. Earlier handles stop working.
    pub fn open(&self, resume: BTreeMap<String, MessageId>) -> Queue {
        let instance = self.change(|state| {
            state.instance += 1;
            (state.open, state.finished, state.idle) = (true, false, false);
            state.last_ids = resume;
            state.instance
        });
        Queue {
            shared: self.0.clone(),
            instance,
        }
    }

    /// The source turned out unable to resume, so its ids need not rise above these.
    pub fn disregard(&self, resume: &BTreeMap<String, MessageId>) {
        self.change(|state| {
            state
                .last_ids
                .retain(|topic, id| resume.get(topic) != Some(id))
        });
    }

    pub fn close(&self) {
        self.change(|state| state.open = false);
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
        let sizes = |entry: &Entry| match &entry.item {
            Item::Records(batch) => (batch.len(), batch.payload_size()),
            Item::Error(_, Some(failed)) => (1, failed.record.byte_size()),
            _ => (0, 0),
        };
        let state = self.0.state.lock();
        state
            .entries
            .iter()
            .map(sizes)
            .fold((0, 0), |sum, (records, bytes)| {
                (sum.0 + records as u64, sum.1 + bytes as u64)
            })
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
        self.change(|state| state.push(Item::Error(Box::new(error), None)));
    }

    /// The last error with no record that was taken has been dealt with.
    pub fn decided(&self) {
        self.change(|state| state.undecided.pop_front());
    }

    pub fn barrier(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.change(|state| state.push(Item::Barrier(sender)));
        receiver
    }

    pub fn set_idle(&self, idle: bool) {
        self.change(|state| state.idle = idle);
    }

    pub fn finish(&self) {
        self.change(|state| state.finished = true);
    }

    /// Drops all that is queued for a topic.
    pub fn drop_topic(&self, topic: &str) {
        self.change(|state| state.drop_stale(topic, u64::MAX));
    }

    pub fn begin_seek<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        self.change(|state| {
            let last_ids = topics
                .filter_map(|topic| state.last_ids.remove_entry(topic))
                .collect();
            state.seek = Some(Seek {
                sequence: state.sequence,
                last_ids,
            });
        });
    }

    /// Drops what the seek made stale. For each topic that moved, gives the id that the source
    /// named, with `advance`, as the one before its new position.
    pub fn end_seek(&self, moved: &[&str]) -> Vec<Option<MessageId>> {
        self.change(|state| {
            let Seek {
                sequence,
                mut last_ids,
            } = state.seek.take().expect("a seek is under way");
            state.finished &= moved.is_empty();
            let named = moved.iter().map(|&topic| {
                last_ids.remove(topic);
                state.drop_stale(topic, sequence);
                let first = state
                    .entries
                    .iter()
                    .find(|entry| entry.item.topic() == Some(topic));
                match first.map(|entry| &entry.item) {
                    Some(Item::Advance(_, id)) => Some(id.clone()),
                    _ => None,
                }
            });
            let named = named.collect();
            for (topic, id) in last_ids {
                state.last_ids.entry(topic).or_insert(id);
            }
            named
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        result
    }
}
