//! Positions in a topic, and how much of it is unread.

use std::collections::BTreeMap;

/// For each topic, the id after which to go on.
pub type Resume = BTreeMap<String, Vec<u8>>;

/// Where to move a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// The oldest record is read next.
    Earliest,
    /// Only records that arrive from now on are read.
    Latest,
    /// This record is read next.
    At(Vec<u8>),
    /// The record after this one is read next.
    After(Vec<u8>),
    /// The first record at or after this time, in milliseconds since the Unix epoch.
    Time(i64),
}

/// The state of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// The id of its newest record, if that is known.
    pub last_id: Option<Vec<u8>>,
    /// How much has yet to be read, if that is known.
    pub backlog: Option<Backlog>,
}

impl Topic {
    /// A topic of which nothing more is known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            last_id: None,
            backlog: None,
        }
    }

    /// Adds the id of its newest record.
    #[must_use]
    pub fn with_last_id(self, id: impl Into<Vec<u8>>) -> Self {
        Self {
            last_id: Some(id.into()),
            ..self
        }
    }

    /// Adds how much has yet to be read.
    #[must_use]
    pub fn with_backlog(self, backlog: Backlog) -> Self {
        Self {
            backlog: Some(backlog),
            ..self
        }
    }
}

/// An amount of unread input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// In records.
    Records(u64),
    /// In bytes.
    Bytes(u64),
}
