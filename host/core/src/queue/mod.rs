//! The read queue: first in, first out, bounded in bytes, holding records and errors alike.

mod reader;
mod source_state;
mod state;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use crate::model::{Batch, Error, Message, MessageId};
pub use reader::Reader;
pub use source_state::{SourceState, StateChanges, StateWrite, origin_key};
use state::State;
pub use state::{ENTRY_OVERHEAD, Entry, Item};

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

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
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

    /// Drops the saved position and origin of a topic that is gone for good, once its records are
    /// settled.
    pub fn forget(&self, topic: &str) -> Result<(), Error> {
        self.add(&mut *self.lock()?, Item::Forget(topic.into()))?;
        self.drop_origin(topic)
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
    #[doc(hidden)]
    pub fn barrier(&self) -> oneshot::Receiver<()> {
        Reader(self.shared.clone()).barrier()
    }

    /// Like [`reset`](Self::reset), and a pipeline also drops what it has read of the topic and
    /// not committed. It works during `close` too.
    #[doc(hidden)]
    pub fn revoke(&self, topic: &str) {
        Reader(self.shared.clone()).change(|state| {
            if state.instance == self.instance {
                state.reset(topic);
                state.revoked.insert(topic.to_owned(), state.sequence);
                state.revocations += 1;
            }
        });
    }

    /// Lets a topic's next id be lower than its last, and drops nothing. For an unordered source.
    #[doc(hidden)]
    pub fn step_back(&self, topic: &str) -> Result<(), Error> {
        self.lock()?.last_ids.remove(topic);
        Ok(())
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
