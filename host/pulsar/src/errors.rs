//! What a broker's refusals mean in Penstock's codes.

use penstock_core::{Cause, Error, code};

use crate::protocol::proto::ServerError;

/// A broker may answer with a whole stack trace.
const MAX_TEXT_BYTES: usize = 500;

pub fn refusal(number: Option<i32>, text: &str) -> Error {
    use ServerError::*;

    let kind = number.and_then(|number| ServerError::try_from(number).ok());
    let kind = match kind.unwrap_or(UnknownError) {
        // What a partition answers while its topic is being deleted.
        NotAllowedError if text.contains("Partition metadata not found") => TopicNotFound,
        kind => kind,
    };
    let (cause, code, advice) = match kind {
        AuthenticationError => (
            Cause::Fatal,
            code::UNAUTHORIZED,
            "; check the token or the client certificate",
        ),
        AuthorizationError => (
            Cause::Fatal,
            code::UNAUTHORIZED,
            "; grant the token's role `consume` or `produce` on the topic",
        ),
        TopicNotFound => (
            Cause::Transient,
            code::UNKNOWN_TOPIC,
            "; create the topic, or correct its name",
        ),
        ConsumerBusy => (
            Cause::Transient,
            code::IN_USE,
            "; copies can share a subscription if all have the `subscription_type` \"failover\", or all \"shared\"",
        ),
        // Only its text tells a topic's own size limit from the other things that are not allowed.
        NotAllowedError if text.contains("maximum message size") => {
            (Cause::BadRecord, code::RECORD_TOO_LARGE, "")
        }
        // A reader has the name for a moment, to find out whether the subscription exists.
        NotAllowedError if text.contains("NonDurable subscription") => {
            (Cause::Transient, code::UNAVAILABLE, "")
        }
        InvalidTopicName => (Cause::Fatal, code::INVALID_CONFIG, ""),
        NotAllowedError
        | IncompatibleSchema
        | TopicTerminatedError
        | UnsupportedVersionError
        | SubscriptionNotFound => (Cause::Fatal, code::UNSUPPORTED, ""),
        _ => (Cause::Transient, code::UNAVAILABLE, ""),
    };
    let text = text.lines().next().unwrap_or_default();
    let text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].trim_end_matches('.');
    let name = format!("{kind:?}");
    let text = match (text, kind) {
        ("", TopicNotFound) => "there is no such topic",
        ("", _) => &name,
        _ => text,
    };
    Error::new(cause, code, format!("the broker says: {text}{advice}"))
        .with_detail("pulsar.error", &name)
}

/// Whether the broker will not have this one topic written, however often it is asked.
pub fn is_refusal_of_topic(error: &Error) -> bool {
    let kind = error.detail("pulsar.error");
    error.cause == Cause::Fatal && kind.is_some_and(|kind| kind != "AuthenticationError")
}

pub fn unavailable(message: impl Into<String>) -> Error {
    Error::transient(code::UNAVAILABLE, message)
}

pub fn unexpected() -> Error {
    unavailable("the broker's answer does not fit the question")
}

/// Says what was being done, as in `cannot write to orders: ...`.
pub fn failed_to(action: &str, mut error: Error) -> Error {
    error.message = format!("cannot {action}: {}", error.message);
    error
}
