//! Turns what comes from a guest into the host's types, checked or cut to size.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::queue::Mark;
use penstock_core::text::hide_secrets;
use penstock_core::{
    Backlog, Batch, Body, Cause, Column, Error, Headers, Location, MAX_ID_BYTES, Message,
    MessageId, Record, Response, SharedRejection, SourceCommand, Task, TopicState, Verdict,
};

use super::bindings::{self as wire, commands, handler, locations, queue, reporting, source};
use crate::limits::{MAX_TEXT_BYTES, MAX_WORD_BYTES, cut, within};

/// Room for any path, which is the longest kind of topic.
const MAX_TOPIC_BYTES: usize = 4096;

/// Far more than a handler has use for, and still small beside a record.
const MAX_DETAILS: usize = 32;

/// Room for any path or glob, behind a scheme and an address.
const MAX_URI_BYTES: usize = 16 << 10;

/// Each location of a source is compared with each of a sink.
const MAX_LOCATIONS: usize = 1024;

/// Each is a line of `status`, and a time series.
const MAX_TASKS: usize = 1000;

/// Room for a table's full name, within a line of other text.
const MAX_NAME_BYTES: usize = 256;

/// More than a screen lists.
const MAX_COMMANDS: usize = 64;

/// An error that is too long is cut rather than refused, as it may be all there is to go on.
pub fn error(error: wire::Error) -> Error {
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

/// `reasons` has the index among `errors` for each of `rejected`.
pub fn rejections(
    rejected: &[u32],
    reasons: &[u32],
    errors: &[Arc<Error>],
) -> Result<Vec<SharedRejection>, Error> {
    if rejected.len() != reasons.len() || reasons.iter().any(|&it| it as usize >= errors.len()) {
        let why = "`reasons` must have the index of an error for each rejected record";
        return Err(Error::misbehaved(why));
    }
    let rejection = |(&index, &reason)| SharedRejection {
        index,
        error: errors[reason as usize].clone(),
    };
    Ok(rejected.iter().zip(reasons).map(rejection).collect())
}

pub fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

pub fn topic(name: String) -> Result<String, Error> {
    within("a topic's name", name.len(), MAX_TOPIC_BYTES).map(|()| name)
}

pub fn id(bytes: Vec<u8>) -> Result<MessageId, Error> {
    within("an id", bytes.len(), MAX_ID_BYTES).map(|()| MessageId::from_bytes(bytes))
}

/// Takes over the buffers of a batch that should hold `len` records.
pub fn batch(topic: Arc<str>, len: usize, batch: wire::Batch) -> Result<Batch, Error> {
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

/// A batch whose ids are the host's to give, so that its length shows only in its other columns.
pub fn released(mut records: wire::Batch) -> Result<Batch, Error> {
    let lens = [
        records.ids.ends.len(),
        records.keys.ends.len(),
        records.values.ends.len(),
        records.headers.ends.len(),
        records.timestamps.len(),
    ];
    let (data, ends, nulls) = Default::default();
    records.ids = wire::Column { data, ends, nulls };
    let name = topic(std::mem::take(&mut records.topic))?;
    batch(name.into(), lens.into_iter().max().unwrap_or(0), records)
}

/// A column of `len` texts, each cut to `limit` bytes.
pub fn texts(
    wire::Column { data, ends, nulls }: wire::Column,
    len: usize,
    limit: usize,
) -> Result<Column, Error> {
    let column = Column { data, ends, nulls };
    column
        .validate(len)
        .map_err(|why| Error::misbehaved(format!("a column of text {why}")))?;
    if column.ends.len() == len
        && column.data.is_ascii()
        && column.iter().all(|it| it.len() <= limit)
    {
        return Ok(column);
    }
    let text = |index| {
        cut(
            String::from_utf8_lossy(column.bytes(index)).into_owned(),
            limit,
        )
    };
    Ok((0..len).map(text).collect())
}

/// For a batch of `len` records.
pub fn marks(marks: Vec<queue::Mark>, len: usize) -> Result<Vec<Mark>, Error> {
    let places = marks.iter().map(|mark| mark.after as usize);
    if !places.chain([len]).is_sorted() {
        let why = "the marks of a batch are out of order, or lie beyond its records";
        return Err(Error::misbehaved(why));
    }
    let mark = |queue::Mark { after, begins }| Mark { after, begins };
    Ok(marks.into_iter().map(mark).collect())
}

/// The first of them, with no name twice.
pub fn tasks(tasks: Vec<reporting::Task>) -> Vec<Task> {
    let (mut kept, mut names) = (Vec::new(), HashSet::new());
    for reporting::Task { name, done, total } in tasks.into_iter().take(MAX_TASKS) {
        let name = hide_secrets(&cut(name, MAX_NAME_BYTES)).into_owned();
        if names.insert(name.clone()) {
            kept.push(Task { name, done, total });
        }
    }
    kept
}

pub fn commands(commands: Vec<commands::Command>) -> Vec<SourceCommand> {
    let command = |it: commands::Command| SourceCommand {
        name: cut(it.name, MAX_WORD_BYTES),
        usage: cut(it.usage, MAX_NAME_BYTES),
        summary: cut(it.summary, MAX_TEXT_BYTES),
        destructive: it.destructive,
    };
    commands
        .into_iter()
        .take(MAX_COMMANDS)
        .map(command)
        .collect()
}

pub fn message(mut message: wire::Message) -> Result<Message, Error> {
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

pub fn topic_state(state: source::TopicState) -> Result<TopicState, Error> {
    Ok(TopicState {
        name: topic(state.name)?,
        last_id: state.last_id.map(id).transpose()?,
        backlog: state.backlog.map(|amount| match amount {
            source::Amount::Records(count) => Backlog::Records(count),
            source::Amount::Bytes(count) => Backlog::Bytes(count),
        }),
    })
}

pub fn verdict(verdict: handler::Verdict) -> Verdict {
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

/// Too much is refused and not cut, since the part that is left out might be the one that matters.
pub fn uris<'a>(
    what: &str,
    mut uris: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<(), Error> {
    if uris.len() > most {
        let message = format!("it declared {} {what}; the limit is {most}", uris.len());
        return Err(Error::misbehaved(message));
    }
    uris.try_for_each(|uri| within("a declared URI", uri.len(), MAX_URI_BYTES))
}

pub fn locations(found: Vec<locations::Location>) -> Result<Vec<Location>, Error> {
    uris("locations", found.iter().map(|it| &it.uri), MAX_LOCATIONS)?;
    let location =
        |it: locations::Location| Location::new(&cut(it.setting, MAX_WORD_BYTES), it.uri);
    Ok(found.into_iter().map(location).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rejected_record_needs_one_of_the_errors() {
        let errors = ["a", "b"].map(|code| Arc::new(Error::bad_record(code, "")));
        let found = rejections(&[4, 7, 9], &[1, 0, 1], &errors).unwrap();
        let found = Vec::from_iter(found.iter().map(|it| (it.index, it.error.code.as_str())));
        assert_eq!(found, [(4, "b"), (7, "a"), (9, "b")]);
        for reasons in [&[][..], &[2], &[0, 0]] {
            assert!(
                rejections(&[4], reasons, &errors)
                    .unwrap_err()
                    .ruins_instance()
            );
        }
    }
}
