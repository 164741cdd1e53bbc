//! Asks a handler about each of many failures.

use std::time::Duration;

use crate::bindings::handler::Verdict;
use crate::bindings::handler_batch::Failures;
use crate::{Error, Failure, Handler, Message, Response};

/// One `Failure` is filled in again for each, so that few of them cost an allocation.
pub(super) fn handle_all(handler: &mut impl Handler, all: Failures) -> Vec<Option<Verdict>> {
    let mut failure = Failure {
        stage: all.stage.into(),
        step: all.step,
        plugin: all.plugin,
        error: Error::bad_record("", ""),
        message: None,
        part: 0,
        attempt: 1,
        elapsed: Duration::ZERO,
        records_read: 0,
        records_skipped: 0,
        details: Vec::new(),
    };
    let mut verdicts = Vec::with_capacity(all.records.len());
    for index in 0..all.records.len() {
        let (record, error) = (all.records.record(index), &mut failure.error);
        let message = failure.message.get_or_insert_with(|| record.to_message());
        let Message {
            id,
            key,
            value,
            headers,
            timestamp,
            ..
        } = message;
        record.id.clone_into(id);
        set_nullable(key, record.key);
        set_nullable(value, record.value);
        headers.resize_with(record.headers.len(), Default::default);
        for (to, (name, value)) in headers.iter_mut().zip(record.headers.iter()) {
            name.clone_into(&mut to.0);
            set_nullable(&mut to.1, value);
        }
        *timestamp = record.timestamp;

        set_text(&mut error.code, all.codes.get(index));
        set_text(&mut error.message, all.messages.get(index));
        let details = all.details.of(index);
        error.details.resize_with(details.len(), Default::default);
        for (to, (name, value)) in error.details.iter_mut().zip(details.iter()) {
            name.clone_into(&mut to.0);
            set_text(&mut to.1, value);
        }
        failure.part = all.parts[index];
        (failure.records_read, failure.records_skipped) =
            (all.records_read[index], all.records_skipped[index]);

        let verdict = handler.handle(&failure);
        let goes_on = (verdict.as_ref())
            .is_none_or(|it| matches!(it.response, Response::Continue | Response::Discard));
        verdicts.push(verdict.map(Into::into));
        if !goes_on {
            break;
        }
    }
    verdicts
}

fn set_nullable(to: &mut Option<Vec<u8>>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => bytes.clone_into(to.get_or_insert_default()),
        None => *to = None,
    }
}

fn set_text(to: &mut String, bytes: Option<&[u8]>) {
    str::from_utf8(bytes.unwrap_or_default())
        .expect("the host sends text")
        .clone_into(to);
}
