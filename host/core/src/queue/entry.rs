//! What travels in the queue: records, errors, positions, and writes to the source's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::model::{Batch, Error, Message, MessageId};

/// Counted for each entry besides its data, so that a flood of tiny entries is bounded too.
pub const ENTRY_OVERHEAD: usize = 512;

#[derive(Debug)]
pub enum Item {
    Records(Batch),
    Error(Arc<Error>, Option<Box<Message>>),
    Advance(Arc<str>, MessageId),
    Forget(Arc<str>),
    State(Box<StateWrite>),
    /// Answered once everything before it is committed and acknowledged.
    Barrier(oneshot::Sender<()>),
    /// The source has nothing more for now. Comes once after any records.
    Idle,
    /// The source has ended, and everything that it added has been read.
    Finished,
}

impl Item {
    pub(super) fn topic(&self) -> Option<&str> {
        match self {
            Self::Records(batch) => Some(batch.topic()),
            Self::Error(_, failed) => failed.as_ref().map(|message| message.topic.as_str()),
            Self::Advance(topic, _) | Self::Forget(topic) => Some(topic),
            Self::State(_) | Self::Barrier(_) | Self::Idle | Self::Finished => None,
        }
    }

    /// How many records it holds, or stands in for.
    pub(super) fn count(&self) -> usize {
        match self {
            Self::Records(batch) => batch.len(),
            Self::Error(_, Some(_)) => 1,
            _ => 0,
        }
    }

    pub(super) fn byte_size(&self) -> usize {
        let data = match self {
            Self::Records(batch) => batch.byte_size(),
            Self::Error(error, None) => error.message.len(),
            Self::Error(error, Some(failed)) => error.message.len() + failed.record.byte_size(),
            Self::State(write) => write.byte_size(),
            _ => 0,
        };
        data + ENTRY_OVERHEAD
    }
}

/// An item, and which opening of the source it came from.
#[derive(Debug)]
pub struct Entry {
    pub item: Item,
    pub instance: u64,
    pub sequence: u64,
    /// If it has to do with a transaction of the source: after how many of its records a commit may
    /// end, ascending. 0 stands for the end of an item that has none. With `None`, anywhere.
    pub boundaries: Option<Vec<u32>>,
}

pub(super) const VALUE: &str = "value/";
pub(super) const ORIGIN: &str = "origin/";

/// A source's state as it is saved, with values and origins under prefixes of their own.
pub type SourceState = BTreeMap<String, Vec<u8>>;

/// Changes to a [`SourceState`]. `None` removes the key.
pub type StateChanges = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Clone, Debug)]
pub struct StateWrite {
    pub key: String,
    pub value: Option<Vec<u8>>,
    /// What to go back to if the write is dropped from the queue.
    pub(super) before: Option<Vec<u8>>,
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
