//! Asks a handler about each of many failures.

use std::time::Duration;

use crate::bindings::handler::Verdict;
use crate::bindings::handler_batch::Failures;
use crate::bindings::types::Column;
use crate::columns::span;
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
    let [code, text, detail_name, detail_value] = [
        &all.codes,
        &all.messages,
        &all.details.names,
        &all.details.values,
    ]
    .map(texts);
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

        code(index, &mut error.code);
        text(index, &mut error.message);
        let (start, end) = span(&all.details.ends, index).unwrap_or_default();
        error
            .details
            .resize_with((end - start) as usize, Default::default);
        for (detail, to) in (start as usize..).zip(&mut error.details) {
            detail_name(detail, &mut to.0);
            detail_value(detail, &mut to.1);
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

/// Checks a whole column at once, and gives what fills in each of its texts.
fn texts(column: &Column) -> impl Fn(usize, &mut String) {
    let all = str::from_utf8(&column.data).expect("the host sends text");
    |index, to| {
        let (start, end) = span(&column.ends, index).unwrap_or_default();
        all[start as usize..end as usize].clone_into(to);
    }
}
