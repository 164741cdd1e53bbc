//! What a status means for a pipeline.

use std::time::Duration;

use crate::Cause::{self, BadRecord, Fatal, Transient};
use crate::code;

/// The code of an error about a body that is compressed or too long.
pub const UNREADABLE_ANSWER: &str = "unreadable-answer";

const CHECK_LOGIN: &str = "check the credentials in `headers` or `url`";
const NO_REDIRECTS: &str = "redirects are not followed, so put the final address in `url`";
const ADD_STATUS: &str = "if this status blames a record, add it to `bad_record_statuses`";

#[derive(Clone)]
pub struct ErrorPolicy {
    /// The host and port. The rest of the URL may be a secret.
    pub server: String,
    /// `None` for a plugin that has no such setting.
    pub bad_record_statuses: Option<Vec<u16>>,
    pub max_retry_after: Duration,
}

impl ErrorPolicy {
    /// Gives a cause, a code and advice. A status that is not known to blame a record is fatal, so
    /// that `skip` loses nothing to it.
    pub fn classify(&self, status: u16) -> (Cause, &'static str, Option<&'static str>) {
        let listed = self.bad_record_statuses.as_ref();
        let blames_a_record = listed.is_some_and(|listed| listed.contains(&status));
        match status {
            413 if blames_a_record => (BadRecord, code::RECORD_TOO_LARGE, None),
            _ if blames_a_record => (BadRecord, code::INVALID_RECORD, None),
            408 | 429 | 500..=599 => (Transient, code::UNAVAILABLE, None),
            401 | 403 | 407 => (Fatal, code::UNAUTHORIZED, Some(CHECK_LOGIN)),
            404 | 410 => (Fatal, code::UNKNOWN_TOPIC, Some("check the path in `url`")),
            300..=399 => (Fatal, "redirected", Some(NO_REDIRECTS)),
            _ => (Fatal, "request-refused", listed.and(Some(ADD_STATUS))),
        }
    }
}
