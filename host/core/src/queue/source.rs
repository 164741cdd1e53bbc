//! The source's end of the queue.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::sync::oneshot;

use super::entry::{Item, ORIGIN, StateWrite, VALUE, origin_key};
use super::state::{Shared, State};
use super::transaction::{Mark, boundaries};
use crate::model::{Batch, Error, Message, MessageId, Task, code};

/// Room for a path, which may be a topic's name or part of a key.
const MAX_KEY_BYTES: usize = 8 << 10;

/// Each write travels in a checkpoint.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A source's handle to its read queue. It is cheap to clone and works from any thread.
///
/// Records and errors leave the queue in the order in which they entered. Every call fails with
/// `closed` once the source has been closed, which tells a background thread to end. Ids must
/// rise strictly within a topic; a source that breaks that rule is reported and cut off.
#[derive(Clone)]
pub struct Queue {
    pub(super) shared: Arc<Shared>,
    pub(super) instance: u64,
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
        let item = Item::Error(error.into(), failed.map(Box::new));
        self.add(&mut *self.lock()?, item)
    }

    /// Moves a topic's position past input that held no record.
    pub fn advance(&self, topic: &str, id: MessageId) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Advance(topic.into(), id))
    }

    /// Drops the saved position and origin of a topic that is gone for good, once its records are
    /// settled.
    pub fn forget(&self, topic: &str) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Forget(topic.into()))?;
        self.write(ORIGIN, topic, None)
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

    /// Ends the wait that `Progress::Idle` began, as there is something to read.
    pub fn wake(&self) {
        self.shared.change(|state| state.is_woken = true);
    }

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
        let saved = match self.origin(topic) {
            None => return self.set_origin(topic, origin),
            Some(saved) if saved == origin => return Ok(()),
            Some(saved) => saved,
        };
        let message = format!(
            "the saved position of {topic:?} belongs to {saved}, but the source now finds \
             {origin}, where it would skip or repeat records. Point the source back, or \
             choose where to go on with `penstock seek`"
        );
        Err(Error::fatal(code::HISTORY_LOST, message))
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
}

#[doc(hidden)]
impl Queue {
    /// A handle that takes nothing and has no state.
    pub fn closed() -> Self {
        let (shared, instance) = Default::default();
        Self { shared, instance }
    }

    /// Answered once all that has been added is committed and acknowledged. Dropped by a reader
    /// that does not commit.
    pub fn barrier(&self) -> oneshot::Receiver<()> {
        self.shared.barrier()
    }

    /// Like [`reset`](Self::reset), and a pipeline also drops what it has read of the topic and
    /// not committed. It works during `close` too.
    pub fn revoke(&self, topic: &str) {
        self.shared.change(|state| {
            if state.instance == self.instance {
                state.reset(topic);
                state.revoked.insert(topic.to_owned(), state.sequence);
                state.revocations += 1;
            }
        });
    }

    /// Lets a topic's next id be lower than its last, and drops nothing. For an unordered source.
    pub fn step_back(&self, topic: &str) -> Result<(), Error> {
        self.lock()?.last_ids.remove(topic);
        Ok(())
    }

    /// [`consume_now`](Self::consume_now), where transactions begin and end among the records.
    /// `marks` are in order, and none lies beyond the records.
    pub fn consume_marked(&self, records: Batch, marks: &[Mark]) -> Result<(), Error> {
        let (state, len) = (&mut *self.lock()?, records.len());
        let (mut found, stays_open) = boundaries(len as u32, marks, state.is_in_transaction());
        let whole = found.last().map_or(0, |&last| last as usize);
        let has_boundary = !found.is_empty();
        if found.first() == Some(&0) {
            state.end_transaction();
            found.remove(0);
        }
        if whole > 0 {
            let item = Item::Records(records.slice(0..whole));
            self.add_with(state, item, Some(found))?;
        }
        if has_boundary {
            state.end_transaction();
        }
        if stays_open {
            state.begin_transaction();
        }
        if whole < len {
            self.add(state, Item::Records(records.slice(whole..len)))?;
        }
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Says how far what the source reads now is behind its origin.
    pub fn report_lag(&self, lag: Duration) -> Result<(), Error> {
        self.lock()?.activity.lag = Some(lag);
        Ok(())
    }

    /// Replaces the list of unfinished tasks.
    pub fn report_tasks(&self, tasks: Vec<Task>) -> Result<(), Error> {
        self.lock()?.activity.tasks = tasks;
        Ok(())
    }

    /// The bytes of all keys and values.
    pub fn state_bytes(&self) -> usize {
        self.shared.state.lock().value_bytes
    }

    fn saved(&self, key: &str) -> Option<Vec<u8>> {
        self.shared.state.lock().values.get(key).cloned()
    }

    fn write(&self, prefix: &str, key: &str, value: Option<Vec<u8>>) -> Result<(), Error> {
        let mut state = self.lock()?;
        let (key_bytes, value_bytes) = (key.len(), value.as_ref().map_or(0, Vec::len));
        if key_bytes > MAX_KEY_BYTES || value_bytes > MAX_VALUE_BYTES {
            let error = Error::misbehaved(format!(
                "it saved a key of {key_bytes} bytes with a value of {value_bytes}; the limits \
                 are {MAX_KEY_BYTES} and {MAX_VALUE_BYTES}"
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

    fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        let state = self.shared.state.lock();
        if !state.open || state.instance != self.instance {
            return Err(Error::closed("source"));
        }
        Ok(state)
    }

    fn add(&self, state: &mut State, item: Item) -> Result<(), Error> {
        self.add_with(state, item, None)
    }

    fn add_with(
        &self,
        state: &mut State,
        item: Item,
        boundaries: Option<Vec<u32>>,
    ) -> Result<(), Error> {
        let checked = state.check_ids(&item);
        match &checked {
            Ok(()) => state.push_with(item, boundaries),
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
