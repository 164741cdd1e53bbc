//! The rules for a handler. Which verdict it gives is its own affair.

use std::time::Duration;

use penstock_core::{Cause, Error, Failure, Message, MessageId, Record, Response, Stage, code};

use super::rule::{Check, Finding, Rule, Subject, failed, require};
use super::samples;

const ANY_FAILURE: Rule = Rule(
    "any-failure",
    "it answers for every stage and cause, and for codes that it does not know",
);
const NO_RECORD: Rule = Rule(
    "no-record",
    "it answers a failure that has no record, and not with replace",
);
const ODD_RECORDS: Rule = Rule(
    "odd-records",
    "it answers for null, empty and binary records",
);
const ANY_COUNTS: Rule = Rule(
    "any-counts",
    "it answers however small or large the counts and times are",
);

/// A handler mostly branches on the code, so each branch that can be guessed is taken.
const CODES: [&str; 8] = [
    code::RECORD_TOO_LARGE,
    code::MALFORMED_RECORD,
    code::INVALID_RECORD,
    code::UNKNOWN_TOPIC,
    code::UNAVAILABLE,
    code::UNAUTHORIZED,
    code::PLUGIN_CRASHED,
    "a-code-of-some-later-plugin",
];

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    subject.loaded.handler().code.open(subject.context).await?;
    let plain = Record::new(r#"{"id":1}"#);
    let odd = async {
        for (what, record) in samples::odd() {
            ask(subject, what, failures(Some(&record))).await?;
        }
        Ok(())
    };
    let counts = async {
        let none_read = failures(None).map(|mut failure| {
            failure.records_read = 0;
            failure
        });
        ask(subject, "no records read", none_read).await?;
        let large = failures(Some(&plain)).map(|mut failure| {
            (failure.attempt, failure.elapsed) = (u32::MAX, Duration::from_secs(u32::MAX.into()));
            (failure.records_read, failure.records_skipped) = (1 << 50, 1 << 49);
            failure
        });
        ask(subject, "very large counts", large).await
    };
    Ok(vec![
        ANY_FAILURE.found(ask(subject, "a plain record", failures(Some(&plain))).await),
        NO_RECORD.found(ask(subject, "no record", failures(None)).await),
        ODD_RECORDS.found(odd.await),
        ANY_COUNTS.found(counts.await),
    ])
}

async fn ask(subject: &Subject<'_>, with: &str, failures: impl Iterator<Item = Failure>) -> Check {
    let mut handler = subject.loaded.handler().code;
    let opened = handler.open(subject.context).await;
    opened.map_err(failed("`open`"))?;
    for failure in failures {
        let Failure { stage, error, .. } = &failure;
        let (cause, code) = (error.cause, &error.code);
        let call = format!("`handle` of {cause}, {code} at the {stage} stage with {with}");
        let verdict = handler.handle(&failure).await.map_err(failed(&call))?;
        let replaces = verdict.is_some_and(|it| matches!(it.response, Response::Replace(_)));
        require(
            !replaces || failure.message.is_some(),
            format!("{call} gave replace, which the host turns into fail"),
        )?;
    }
    Ok(())
}

fn failures(record: Option<&Record>) -> impl Iterator<Item = Failure> {
    let errors = |cause| CODES.map(|code| Error::new(cause, code, "a made-up failure"));
    Stage::ALL.into_iter().flat_map(move |stage| {
        Cause::ALL.into_iter().flat_map(errors).map(move |error| {
            let mut failure = Failure::new(stage, example_step(stage), "example", error);
            failure.message = record.map(|record| Message {
                topic: samples::TOPIC.to_owned(),
                id: MessageId::from_bytes([1]),
                record: record.clone(),
            });
            failure.records_read = 1;
            failure
        })
    })
}

/// The step at which a made-up failure of this stage happens.
pub(crate) fn example_step(stage: Stage) -> &'static str {
    match stage {
        Stage::Read => "source",
        Stage::Transform => "transform-1",
        Stage::Write => "sink",
    }
}
