use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Batch, Error, Message, Record};

/// An error, with the record that it concerns.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub error: Error,
    /// `None` if it concerns no record, such as a lost connection.
    pub failed: Option<Box<Message>>,
}

impl Fault {
    #[doc(hidden)]
    pub fn new(error: Error, failed: Option<Box<Message>>) -> Self {
        Self { error, failed }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error, None)
    }
}

/// What a handler is asked to decide.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of plugin that failed.
    pub stage: Stage,
    /// Its place in the pipeline: `source`, `transform-1`, `sink`.
    pub step: String,
    /// Its name.
    pub plugin: String,
    /// What it reported.
    pub error: Error,
    /// The record that was rejected, or failed alone. `None` if the error concerns no record, such
    /// as a lost connection.
    pub message: Option<Message>,
    /// Which of the records that transforms made from one source record this is, from 0.
    pub part: u32,
    /// 1 the first time that this record, or this plugin, fails.
    pub attempt: u32,
    /// The time since that first failure.
    pub elapsed: Duration,
    /// Records read up to and including this one. Outlives a swap and a restart, and begins
    /// again once the source has finished.
    pub records_read: u64,
    /// Records skipped before this decision, counted likewise.
    pub records_skipped: u64,
}

impl Failure {
    /// A first attempt, with no record.
    #[doc(hidden)]
    pub fn new(stage: Stage, step: &str, plugin: &str, error: Error) -> Self {
        Self {
            stage,
            step: step.to_owned(),
            plugin: plugin.to_owned(),
            error,
            message: None,
            part: 0,
            attempt: 1,
            elapsed: Duration::ZERO,
            records_read: 0,
            records_skipped: 0,
        }
    }
}

/// Records of one batch that were rejected as bad, each for the first time.
#[doc(hidden)]
pub struct Failures<'a> {
    pub stage: Stage,
    pub step: &'a str,
    pub plugin: &'a str,
    pub records: &'a Batch,
    pub cases: &'a [Rejected<'a>],
}

/// One of [`Failures`].
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Rejected<'a> {
    /// Among the records.
    pub index: usize,
    pub error: &'a Error,
    pub part: u32,
    pub records_read: u64,
    pub records_skipped: u64,
}

impl Failures<'_> {
    pub fn failure(&self, case: &Rejected) -> Failure {
        Failure {
            message: Some(self.records.get(case.index).to_message()),
            part: case.part,
            records_read: case.records_read,
            records_skipped: case.records_skipped,
            ..Failure::new(self.stage, self.step, self.plugin, case.error.clone())
        }
    }
}

/// The three places where a record can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// In the source.
    Read,
    /// In a transform.
    Transform,
    /// In the sink.
    Write,
}

#[doc(hidden)]
impl Stage {
    pub const ALL: [Self; 3] = [Self::Read, Self::Transform, Self::Write];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Transform => "transform",
            Self::Write => "write",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What becomes of a failing record. Each response has a permanent id and name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// Keep the record as a dead letter and go on.
    Continue,
    /// Stop short of this record.
    Fail,
    /// Try again after this long.
    Retry(Duration),
    /// Try this record in its place. Topic and id stay those of the original.
    Replace(Record),
    /// Go on without keeping the record.
    Discard,
}

impl Response {
    /// Whether the pipeline goes on without the record.
    #[doc(hidden)]
    pub fn skips(&self) -> bool {
        matches!(self, Self::Continue | Self::Discard)
    }

    /// From 0 for `CONTINUE` to 4 for `DISCARD`.
    pub fn id(&self) -> u8 {
        match self {
            Self::Continue => 0,
            Self::Fail => 1,
            Self::Retry(_) => 2,
            Self::Replace(_) => 3,
            Self::Discard => 4,
        }
    }

    /// `CONTINUE`, `FAIL`, `RETRY`, `REPLACE` or `DISCARD`.
    pub fn name(&self) -> &'static str {
        ["CONTINUE", "FAIL", "RETRY", "REPLACE", "DISCARD"][usize::from(self.id())]
    }
}

/// A handler's decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// What to do.
    pub response: Response,
    /// Why, for the log and the dead letter. May be empty.
    pub reason: String,
}

impl From<Response> for Verdict {
    fn from(response: Response) -> Self {
        let reason = String::new();
        Self { response, reason }
    }
}
