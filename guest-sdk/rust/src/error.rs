use std::fmt;
use std::time::Duration;

/// The result of a plugin's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, as handlers and operators see it.
///
/// ```
/// use penstock_sdk::{Error, code};
///
/// let error = Error::transient(code::UNAVAILABLE, "the server is busy")
///     .with_detail("http.status", "503");
/// assert_eq!(error.detail("http.status"), Some("503"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// Where the fault lies.
    pub cause: Cause,
    /// A stable kebab-case word that handlers match on. Use one from [`code`] if it fits.
    pub code: String,
    /// What went wrong and what to do about it.
    pub message: String,
    /// How long the other side asked us to wait.
    pub retry_after: Option<Duration>,
    /// Anything else that a handler might use.
    pub details: Vec<(String, String)>,
    pub(crate) resend: bool,
}

/// Where a fault lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// In a record's content. Sending it again will not help; other records are fine.
    BadRecord,
    /// In the outside world, and it may pass.
    Transient,
    /// In the set-up, and it needs a person.
    Fatal,
}

/// The error codes that the host and the standard plugins share.
pub mod code {
    /// Records were deleted unread, or a source or destination is not where the saved state left it.
    pub const HISTORY_LOST: &str = "history-lost";
    /// Another process holds the name or the destination.
    pub const IN_USE: &str = "in-use";
    /// A record is over a size limit.
    pub const RECORD_TOO_LARGE: &str = "record-too-large";
    /// A record cannot be parsed.
    pub const MALFORMED_RECORD: &str = "malformed-record";
    /// A record can be parsed, but breaks a rule.
    pub const INVALID_RECORD: &str = "invalid-record";
    /// A topic, table or file does not exist.
    pub const UNKNOWN_TOPIC: &str = "unknown-topic";
    /// The other side cannot be reached or cannot serve.
    pub const UNAVAILABLE: &str = "unavailable";
    /// The other side refused access.
    pub const UNAUTHORIZED: &str = "unauthorized";
    /// The TLS handshake failed.
    pub const TLS_FAILED: &str = "tls-failed";
    /// The other side took some records of a batch, and does not say which.
    pub const PARTLY_REFUSED: &str = "partly-refused";
    /// The settings or grants are wrong.
    pub const INVALID_CONFIG: &str = "invalid-config";
    /// The source does not read this topic.
    pub const NOT_OWNED: &str = "not-owned";
    /// The bytes cannot be an id of this topic.
    pub const INVALID_ID: &str = "invalid-id";
    /// The plugin cannot do what was asked.
    pub const UNSUPPORTED: &str = "unsupported";
}

impl Error {
    /// An error of any cause.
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

    /// A fault in one record.
    pub fn bad_record(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::BadRecord, code, message)
    }

    /// A fault that may pass.
    pub fn transient(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::Transient, code, message)
    }

    /// A fault that needs a person.
    pub fn fatal(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Cause::Fatal, code, message)
    }

    /// Bad settings, for `open` to return.
    pub fn invalid_config(message: impl Into<String>) -> Self {
        Self::fatal(code::INVALID_CONFIG, message)
    }

    /// As [`invalid_config`](Self::invalid_config), where one setting is to blame.
    pub fn invalid_setting(setting: &str, why: impl fmt::Display) -> Self {
        Self::invalid_config(format!("setting `{setting}`: {why}"))
    }

    /// Ends the message with what to do about it.
    #[must_use]
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.message = format!("{}; {advice}", self.message);
        self
    }

    /// For a sink whose transaction is lost through nobody's fault, as in a deadlock. If the error
    /// is transient, the host sends the transaction again a few times before the handlers hear.
    #[must_use]
    pub fn asking_for_resend(mut self) -> Self {
        self.resend = true;
        self
    }

    /// Adds a detail for handlers.
    #[must_use]
    pub fn with_detail(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.details.push((name.into(), value.to_string()));
        self
    }

    /// Passes on a request to wait before trying again.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// The first detail of this name.
    pub fn detail(&self, name: &str) -> Option<&str> {
        find_detail(&self.details, name)
    }
}

pub(crate) fn find_detail<'a>(details: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_, value) = details.iter().find(|(key, _)| key == name)?;
    Some(value)
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}
