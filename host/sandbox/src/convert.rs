//! Between wire types and the model. What comes from a guest is checked or cut to size here.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::text::hide_secrets;
use penstock_core::{
    Backlog, Batch, Body, Cause, Column, Error, Failure, Headers, MAX_ID_BYTES, Message, MessageId,
    Position, Record, Response, Stage, TopicState, Verdict,
};

use super::wire::{self, handler, source};

/// Room for any path, which is the longest kind of topic.
const MAX_TOPIC_BYTES: usize = 4096;

/// Codes and versions are words that become labels and columns.
pub(super) const MAX_WORD_BYTES: usize = 64;

/// Messages, reasons and details are logged, and saved with each dead letter.
pub(super) const MAX_TEXT_BYTES: usize = 4096;

/// Far more than a handler has use for, and still small beside a record.
const MAX_DETAILS: usize = 32;

/// Shortens text to at most `limit` bytes, and shows that it did.
pub(super) fn cut(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    // A secret that was cut in two would no longer be recognised.
    let text = hide_secrets(&text[..text.floor_char_boundary(limit + MAX_TEXT_BYTES)]);
    let end = text.floor_char_boundary(limit - '…'.len_utf8());
    format!("{}…", &text[..end])
}

/// An error that is too long is cut rather than refused, as it may be all there is to go on.
pub(super) fn error(error: wire::Error) -> Error {
    let details = error.details.into_iter().take(MAX_DETAILS);
    let mut details: Vec<_> = details
        .map(|(name, value)| (cut(name, MAX_WORD_BYTES), cut(value, MAX_TEXT_BYTES)))
        .collect();
    // Collecting may reuse the guest's list, however long that was.
    details.shrink_to_fit();
    let cause = match error.cause {
        wire::Cause::BadRecord => Cause::BadRecord,
        wire::Cause::Transient => Cause::Transient,
        wire::Cause::Fatal => Cause::Fatal,
    };
    let code = cut(error.code, MAX_WORD_BYTES);
    let mut converted = Error::new(cause, code, cut(error.message, MAX_TEXT_BYTES));
    converted.retry_after = error.retry_after_ms.map(milliseconds);
    converted.with_details(details)
}

pub(super) fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

pub(super) fn topic(name: String) -> Result<String, Error> {
    within("a topic's name", name.len(), MAX_TOPIC_BYTES).map(|()| name)
}

pub(super) fn id(bytes: Vec<u8>) -> Result<MessageId, Error> {
    within("an id", bytes.len(), MAX_ID_BYTES).map(|()| MessageId::from_bytes(bytes))
}

pub(super) fn within(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit {
        let message = format!("{what} has {size} bytes; the limit is {limit}");
        return Err(Error::misbehaved(message));
    }
    Ok(())
}

/// Takes over the buffers of a batch that should hold `len` records.
pub(super) fn batch(topic: Arc<str>, len: usize, batch: wire::Batch) -> Result<Batch, Error> {
    let column = |wire::Column { data, ends, nulls }| Column { data, ends, nulls };
    let body = Body {
        keys: column(batch.keys),
        values: column(batch.values),
        headers: Headers {
            ends: batch.headers.ends,
            names: column(batch.headers.names),
            values: column(batch.headers.values),
        },
        timestamps: batch.timestamps,
    };
    Batch::from_columns(topic, len, column(batch.ids), body)
        .map_err(|why| Error::misbehaved(format!("the plugin made a malformed batch: {why}")))
}

pub(super) fn message(mut message: wire::Message) -> Result<Message, Error> {
    Ok(Message {
        topic: topic(std::mem::take(&mut message.topic))?,
        id: id(std::mem::take(&mut message.id))?,
        record: record(message),
    })
}

fn record(message: wire::Message) -> Record {
    Record {
        key: message.key,
        value: message.value,
        headers: message.headers,
        timestamp: message.timestamp,
    }
}

pub(super) fn topic_state(state: source::TopicState) -> Result<TopicState, Error> {
    Ok(TopicState {
        name: topic(state.name)?,
        last_id: state.last_id.map(id).transpose()?,
        backlog: state.backlog.map(|amount| match amount {
            source::Amount::Records(count) => Backlog::Records(count),
            source::Amount::Bytes(count) => Backlog::Bytes(count),
        }),
    })
}

pub(super) fn verdict(verdict: handler::Verdict) -> Verdict {
    Verdict {
        response: match verdict.response {
            handler::Response::Continue => Response::Continue,
            handler::Response::Fail => Response::Fail,
            handler::Response::Retry(after) => Response::Retry(milliseconds(after)),
            handler::Response::Replace(message) => Response::Replace(record(message)),
            handler::Response::Discard => Response::Discard,
        },
        reason: cut(verdict.reason, MAX_TEXT_BYTES),
    }
}

impl From<&Position> for source::Position {
    fn from(position: &Position) -> Self {
        match position {
            Position::Earliest => Self::Earliest,
            Position::Latest => Self::Latest,
            Position::At(id) => Self::At(id.as_bytes().to_vec()),
            Position::After(id) => Self::After(id.as_bytes().to_vec()),
            Position::Time(time) => Self::Time(*time),
        }
    }
}

impl<'a> From<&'a Failure> for wire::FailureRef<'a> {
    fn from(failure: &'a Failure) -> Self {
        Self {
            stage: match failure.stage {
                Stage::Read => handler::Stage::Read,
                Stage::Transform => handler::Stage::Transform,
                Stage::Write => handler::Stage::Write,
            },
            step: &failure.step,
            plugin: &failure.plugin,
            error: (&failure.error).into(),
            message: failure.message.as_ref().map(Into::into),
            part: failure.part,
            attempt: failure.attempt,
            elapsed_ms: failure.elapsed.as_millis().try_into().unwrap_or(u64::MAX),
            records_read: failure.records_read,
            records_skipped: failure.records_skipped,
            details: &[],
        }
    }
}

impl<'a> From<&'a Error> for wire::ErrorRef<'a> {
    fn from(error: &'a Error) -> Self {
        Self {
            cause: match error.cause {
                Cause::BadRecord => wire::Cause::BadRecord,
                Cause::Transient => wire::Cause::Transient,
                Cause::Fatal => wire::Cause::Fatal,
            },
            code: &error.code,
            message: &error.message,
            retry_after_ms: error
                .retry_after
                .map(|after| after.as_millis().try_into().unwrap_or(u32::MAX)),
            details: &error.details,
        }
    }
}

impl<'a> From<&'a Message> for wire::MessageRef<'a> {
    fn from(Message { topic, id, record }: &'a Message) -> Self {
        Self {
            topic,
            id: id.as_bytes(),
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: &record.headers,
            timestamp: record.timestamp,
        }
    }
}
