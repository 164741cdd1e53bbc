//! The imports that only a source has: `queue`, `state` and `reporting`.
//!
//! The queue's own refusals are not passed on: it refuses only once it has been closed, or has
//! itself reported the source's fault.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::queue::{ENTRY_OVERHEAD, Mark, Queue};
use penstock_core::{Batch, Error, Message};
use wasmtime::Result;

use super::advice::Advice;
use crate::limits;
use crate::wire::{self, check};
use crate::workers::release_woken_task;

/// Less is not worth waking a thread for. The reader gets it when the source next waits or yields.
const RELEASE_BYTES: usize = 128 << 10;

/// Bounds what a source can make the host hold, since no call to the queue waits.
pub struct GuestQueue {
    /// It is a closed one in an instance that only describes itself or names ids.
    pub queue: Queue,
    /// The source has declared that its ids may fall from one call to the next.
    pub unordered: bool,
    advice: Arc<Advice>,
    limit: usize,
    /// Counts across calls, or a source that is held up could add its limit in each.
    added: usize,
    /// What has been added since the reader was last let onto another thread.
    unreleased: usize,
    /// The host keeps a position for each of these until the source forgets it.
    topics: HashSet<Arc<str>>,
    topic_bytes: usize,
}

impl GuestQueue {
    pub fn new(limit: usize, advice: Arc<Advice>) -> Self {
        Self {
            queue: Queue::closed(),
            unordered: false,
            advice,
            limit,
            added: 0,
            unreleased: 0,
            topics: HashSet::new(),
            topic_bytes: 0,
        }
    }

    /// The reader has caught up.
    pub fn has_room(&mut self) {
        self.added = 0;
    }

    fn admit(&mut self, bytes: usize) -> Result<&Queue, Error> {
        self.added += bytes + ENTRY_OVERHEAD;
        self.unreleased += bytes + ENTRY_OVERHEAD;
        if self.added > self.limit {
            let limit = limits::size(self.limit as u64);
            return Err(Error::misbehaved(format!(
                "the source ignored `room`, and added more than its `limits.memory` of {limit} \
                 to the queue"
            )));
        }
        Ok(&self.queue)
    }

    fn release_reader(&mut self) {
        if self.unreleased >= RELEASE_BYTES {
            self.unreleased = 0;
            release_woken_task();
        }
    }

    fn admit_state(&mut self, bytes: usize) -> Result<&Queue, Error> {
        if self.queue.state_bytes() > self.limit {
            let limit = limits::size(self.limit as u64);
            let why = format!("the source's state is larger than its `limits.memory` of {limit}");
            return Err(Error::misbehaved(why));
        }
        self.admit(bytes)
    }

    fn mark(&mut self, begins: bool) {
        let marks = [Mark { after: 0, begins }];
        let _ = self.queue.consume_marked(Batch::new(""), &marks);
    }

    /// Readies a topic for the ids of one call.
    fn enter(&mut self, name: &str) -> Result<Arc<str>, Error> {
        if self.unordered {
            let _ = self.queue.step_back(name);
        }
        if let Some(known) = self.topics.get(name) {
            return Ok(known.clone());
        }
        let name: Arc<str> = check::topic(name.to_owned())?.into();
        self.topic_bytes += name.len() + ENTRY_OVERHEAD;
        if self.topic_bytes > self.limit {
            let count = self.topics.len();
            let message = format!("the source has more than {count} topics; raise `limits.memory`");
            return Err(Error::misbehaved(message));
        }
        self.topics.insert(name.clone());
        Ok(name)
    }
}

impl wire::queue::Host for GuestQueue {
    fn consume(&mut self, records: wire::Batch) -> Result<()> {
        let topic = self.enter(&records.topic)?;
        let records = check::batch(topic, records.ids.ends.len(), records)?;
        let _ = self.admit(records.byte_size())?.consume_now(records);
        self.release_reader();
        Ok(())
    }

    fn begin_transaction(&mut self) -> Result<()> {
        self.mark(true);
        Ok(())
    }

    fn end_transaction(&mut self) -> Result<()> {
        self.mark(false);
        Ok(())
    }

    fn consume_marked(
        &mut self,
        records: wire::Batch,
        marks: Vec<wire::queue::Mark>,
    ) -> Result<()> {
        let len = records.ids.ends.len();
        let marks = check::marks(marks, len)?;
        let records = check::batch(self.enter(&records.topic)?, len, records)?;
        // Marks alone add nothing to the queue.
        if len > 0 {
            self.admit(records.byte_size())?;
        }
        let _ = self.queue.consume_marked(records, &marks);
        self.release_reader();
        Ok(())
    }

    fn notify_error(&mut self, error: wire::Error, failed: Option<wire::Message>) -> Result<()> {
        let error = self.advice.error(error);
        let failed = failed.map(check::message).transpose()?;
        let mut bytes = error.text_size() + size_of_val(error.details.as_slice());
        if let Some(Message { topic, id, record }) = &failed {
            self.enter(topic)?;
            bytes += topic.len() + id.as_bytes().len();
            bytes += record.byte_size() + size_of_val(record.headers.as_slice());
        }
        let _ = self.admit(bytes)?.notify_error(error, failed);
        Ok(())
    }

    fn advance(&mut self, topic: String, id: Vec<u8>) -> Result<()> {
        let (topic, id) = (self.enter(&topic)?, check::id(id)?);
        let queue = self.admit(topic.len() + id.as_bytes().len())?;
        let _ = queue.advance(&topic, id);
        Ok(())
    }

    fn forget(&mut self, topic: String) -> Result<()> {
        let topic = check::topic(topic)?;
        if self.topics.remove(topic.as_str()) {
            self.topic_bytes -= topic.len() + ENTRY_OVERHEAD;
        }
        let _ = self.admit(topic.len())?.forget(&topic);
        Ok(())
    }
}

impl wire::state::Host for GuestQueue {
    fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        Ok(self.queue.state(&key))
    }

    fn scan(&mut self, prefix: String) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(self.queue.scan_state(&prefix))
    }

    fn set(&mut self, key: String, value: Option<Vec<u8>>) -> Result<()> {
        let queue = match &value {
            Some(value) => self.admit_state(key.len() + value.len())?,
            None => self.admit(key.len())?,
        };
        let _ = queue.set_state(&key, value);
        Ok(())
    }

    fn check_origin(&mut self, topic: String, origin: String) -> Result<Result<(), wire::Error>> {
        if self.queue.origin(&topic).is_none() {
            return self.set_origin(topic, origin).map(Ok);
        }
        let checked = self.queue.check_origin(&topic, &origin);
        Ok(checked.map_err(|error| wire::Error {
            cause: wire::Cause::Fatal,
            code: error.code,
            message: error.message,
            retry_after_ms: None,
            details: error.details,
        }))
    }

    fn origin(&mut self, topic: String) -> Result<Option<String>> {
        Ok(self.queue.origin(&topic))
    }

    fn set_origin(&mut self, topic: String, origin: String) -> Result<()> {
        let queue = self.admit_state(topic.len() + origin.len())?;
        let _ = queue.set_origin(&topic, &origin);
        Ok(())
    }
}

impl wire::reporting::Host for GuestQueue {
    fn report_tasks(&mut self, tasks: Vec<wire::reporting::Task>) -> Result<()> {
        let _ = self.queue.report_tasks(check::tasks(tasks));
        Ok(())
    }

    fn report_lag(&mut self, ms: u64) -> Result<()> {
        let _ = self.queue.report_lag(Duration::from_millis(ms));
        Ok(())
    }
}
