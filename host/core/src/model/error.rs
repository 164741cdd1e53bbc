use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What went wrong, in a form that a handler can match on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// Where the fault lies.
    pub cause: Cause,
    /// A stable kebab-case word. The shared ones are in [`code`].
    pub code: String,
    /// For a person.
    pub message: String,
    /// How long the other side asked us to wait.
    pub retry_after: Option<Duration>,
    /// Anything else that a handler might use, such as `http.status`.
    pub details: Vec<(String, String)>,
    resend: bool,
}

impl Error {
    /// An error with any cause.
    pub fn new(cause: Cause, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            cause,
            code: code.into(),
            message: message.into(),
            retry_after: None,
            details: Vec::new(),
            resend: false,
        }
    }

    /// See [`Cause::BadRecord`].
    pub fn bad_record(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::BadRecord, code, message)
    }

    /// See [`Cause::Transient`].
    pub fn transient(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::Transient, code, message)
    }

    /// See [`Cause::Fatal`].
    pub fn fatal(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::Fatal, code, message)
    }

    /// Adds to [`details`](Self::details).
    pub fn with_detail(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.details.push((name.into(), value.into()));
        self
    }

    /// For a sink whose transaction is lost through nobody's fault, as in a deadlock. If the error
    /// is transient, the host sends the transaction again a few times before the handlers hear.
    pub fn asking_for_resend(mut self) -> Self {
        self.resend = true;
        self
    }
}

#[doc(hidden)]
impl Error {
    pub fn with_details(mut self, details: Vec<(String, String)>) -> Self {
        self.details = details;
        self
    }

    /// The bytes of its message and details.
    pub fn text_size(&self) -> usize {
        let details = self.details.iter().map(|it| it.0.len() + it.1.len());
        self.message.len() + details.sum::<usize>()
    }

    pub fn with_cause(mut self, cause: Cause) -> Self {
        self.cause = cause;
        self
    }

    pub fn misbehaved(message: impl Into<String>) -> Self {
        Self::fatal(code::PLUGIN_MISBEHAVED, message)
    }

    pub fn not_owned(topic: &str) -> Self {
        let message = format!("this source does not read the topic {topic:?}");
        Self::fatal(code::NOT_OWNED, message)
    }

    pub fn closed(what: &str) -> Self {
        Self::fatal(code::CLOSED, format!("the {what} has been closed"))
    }

    pub fn asks_for_resend(&self) -> bool {
        self.cause == Cause::Transient && self.resend
    }

    /// Whether the plugin must be opened again before any other call.
    pub fn ruins_instance(&self) -> bool {
        self.is_crash()
            || [code::PLUGIN_TIMED_OUT, code::PLUGIN_MISBEHAVED].contains(&self.code.as_str())
    }

    /// Whether halving the batch may find a record to blame.
    pub fn may_be_one_record(&self) -> bool {
        self.cause == Cause::BadRecord || self.is_crash()
    }

    /// Whether the error is about the plugin or the other side, whatever the records.
    pub fn clears_the_records(&self) -> bool {
        match self.code.as_str() {
            _ if self.may_be_one_record() => false,
            // A record can hang a plugin, or be bound for a topic of its own.
            code::PLUGIN_TIMED_OUT | code::UNKNOWN_TOPIC => false,
            code::UNAVAILABLE
            | code::UNAUTHORIZED
            | code::INVALID_CONFIG
            | code::HISTORY_LOST
            | code::IN_USE
            | code::STATE_UNAVAILABLE
            | code::STATE_FULL
            | code::CLOSED
            | code::PLUGIN_MISBEHAVED
            | code::TLS_FAILED => true,
            // Some of the batch was taken, and bisecting would send that again and again.
            code::PARTLY_REFUSED => true,
            _ => self.cause == Cause::Transient,
        }
    }

    /// Whether fewer records might have passed in time.
    pub fn is_timeout(&self) -> bool {
        self.code == code::PLUGIN_TIMED_OUT || self.detail("timed-out") == Some("true")
    }

    pub fn detail(&self, name: &str) -> Option<&str> {
        let (_, value) = self.details.iter().find(|(known, _)| known == name)?;
        Some(value)
    }

    /// Whether the record would fail like this whatever came before it.
    pub fn stands_alone(&self) -> bool {
        [code::RECORD_TOO_LARGE, code::MALFORMED_RECORD].contains(&self.code.as_str())
    }

    fn is_crash(&self) -> bool {
        let limits = [code::PLUGIN_OUT_OF_MEMORY, code::PLUGIN_OUT_OF_CPU];
        self.code == code::PLUGIN_CRASHED || limits.contains(&self.code.as_str())
    }
}

/// Where the fault lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// In a record's content. Sending it again will not help; other records are fine.
    BadRecord,
    /// In the outside world, and it may pass: a refused connection, a missing topic.
    Transient,
    /// In the set-up, and it needs a person: bad settings, rejected credentials.
    Fatal,
}

#[doc(hidden)]
impl Cause {
    pub const ALL: [Self; 3] = [Self::BadRecord, Self::Transient, Self::Fatal];

    pub fn name(self) -> &'static str {
        match self {
            Self::BadRecord => "bad-record",
            Self::Transient => "transient",
            Self::Fatal => "fatal",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A record of a batch that was refused while the others went through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Its place in the batch.
    pub index: u32,
    /// Why.
    pub error: Error,
}

/// A [`Rejection`] whose error may be that of other records too.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct SharedRejection {
    pub index: u32,
    pub error: Arc<Error>,
}

impl From<Rejection> for SharedRejection {
    fn from(Rejection { index, error }: Rejection) -> Self {
        let error = Arc::new(error);
        Self { index, error }
    }
}

impl From<SharedRejection> for Rejection {
    fn from(SharedRejection { index, error }: SharedRejection) -> Self {
        let error = Arc::unwrap_or_clone(error);
        Self { index, error }
    }
}

/// The error codes that the host and the standard plugins share.
pub mod code {
    /// The record is over a size limit.
    pub const RECORD_TOO_LARGE: &str = "record-too-large";
    /// The record cannot be parsed.
    pub const MALFORMED_RECORD: &str = "malformed-record";
    /// The record parses, but breaks a rule.
    pub const INVALID_RECORD: &str = "invalid-record";
    /// The topic or table does not exist.
    pub const UNKNOWN_TOPIC: &str = "unknown-topic";
    /// The other side cannot be reached or used.
    pub const UNAVAILABLE: &str = "unavailable";
    /// Credentials or permissions were refused.
    pub const UNAUTHORIZED: &str = "unauthorized";
    /// The TLS handshake failed.
    pub const TLS_FAILED: &str = "tls-failed";
    /// The other side took some records of a batch, and does not say which.
    pub const PARTLY_REFUSED: &str = "partly-refused";
    /// The settings are wrong.
    pub const INVALID_CONFIG: &str = "invalid-config";
    /// This source does not read that topic.
    pub const NOT_OWNED: &str = "not-owned";
    /// The id cannot be of that topic.
    pub const INVALID_ID: &str = "invalid-id";
    /// The plugin cannot do that.
    pub const UNSUPPORTED: &str = "unsupported";
    /// The record's transaction was aborted.
    pub const ABORTED: &str = "aborted";
    /// The consumer, producer or queue has been closed.
    pub const CLOSED: &str = "closed";
    /// Another process or handle is using that name.
    pub const IN_USE: &str = "in-use";
    /// The state database cannot be read or written.
    pub const STATE_UNAVAILABLE: &str = "state-unavailable";
    /// A plugin's state store has passed its `state` limit.
    pub const STATE_FULL: &str = "state-full";
    /// Records were deleted before they were read.
    pub const HISTORY_LOST: &str = "history-lost";
    /// A transform or sink failed record after record, and took none.
    pub const ALL_RECORDS_FAILED: &str = "all-records-failed";
    /// The plugin trapped or panicked.
    pub const PLUGIN_CRASHED: &str = "plugin-crashed";
    /// The plugin passed its `memory` limit.
    pub const PLUGIN_OUT_OF_MEMORY: &str = "plugin-out-of-memory";
    /// The plugin passed its `cpu` limit.
    pub const PLUGIN_OUT_OF_CPU: &str = "plugin-out-of-cpu";
    /// The plugin passed its `call` limit.
    pub const PLUGIN_TIMED_OUT: &str = "plugin-timed-out";
    /// The plugin broke the contract: a malformed batch, ids that do not rise, a bad index.
    pub const PLUGIN_MISBEHAVED: &str = "plugin-misbehaved";
}
