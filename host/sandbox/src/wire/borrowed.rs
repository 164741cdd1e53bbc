//! Arguments that are copied into a guest straight from the host's own types.

use std::time::Duration;

use penstock_core as model;
use wasmtime::component::{ComponentType, Lower};

use super::bindings::{Cause, handler, source};

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct BatchRef<'a> {
    topic: &'a str,
    ids: ColumnRef<'a>,
    keys: ColumnRef<'a>,
    values: ColumnRef<'a>,
    headers: HeadersRef<'a>,
    timestamps: &'a [i64],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct HeadersRef<'a> {
    ends: &'a [u32],
    names: ColumnRef<'a>,
    values: ColumnRef<'a>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct ColumnRef<'a> {
    data: &'a [u8],
    ends: &'a [u32],
    nulls: &'a [u32],
}

impl<'a> From<&'a model::Batch> for BatchRef<'a> {
    fn from(batch: &'a model::Batch) -> Self {
        let body = batch.body();
        Self {
            topic: batch.topic(),
            ids: batch.ids().as_ref().into(),
            keys: (&body.keys).into(),
            values: (&body.values).into(),
            headers: (&body.headers).into(),
            timestamps: &body.timestamps,
        }
    }
}

impl<'a> From<&'a model::Column> for ColumnRef<'a> {
    fn from(column: &'a model::Column) -> Self {
        let model::Column { data, ends, nulls } = column;
        Self { data, ends, nulls }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct FailureRef<'a> {
    stage: handler::Stage,
    step: &'a str,
    plugin: &'a str,
    error: ErrorRef<'a>,
    message: Option<MessageRef<'a>>,
    part: u32,
    attempt: u32,
    #[component(name = "elapsed-ms")]
    elapsed_ms: u64,
    #[component(name = "records-read")]
    records_read: u64,
    #[component(name = "records-skipped")]
    records_skipped: u64,
    details: &'a [(String, String)],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct ErrorRef<'a> {
    cause: Cause,
    code: &'a str,
    message: &'a str,
    #[component(name = "retry-after-ms")]
    retry_after_ms: Option<u32>,
    details: &'a [(String, String)],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct MessageRef<'a> {
    topic: &'a str,
    id: &'a [u8],
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [(String, Option<Vec<u8>>)],
    timestamp: Option<i64>,
}

impl From<&model::Position> for source::Position {
    fn from(position: &model::Position) -> Self {
        match position {
            model::Position::Earliest => Self::Earliest,
            model::Position::Latest => Self::Latest,
            model::Position::At(id) => Self::At(id.as_bytes().to_vec()),
            model::Position::After(id) => Self::After(id.as_bytes().to_vec()),
            model::Position::Time(time) => Self::Time(*time),
        }
    }
}

impl<'a> From<&'a model::Failure> for FailureRef<'a> {
    fn from(failure: &'a model::Failure) -> Self {
        Self {
            stage: stage(failure.stage),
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

impl<'a> From<&'a model::Error> for ErrorRef<'a> {
    fn from(error: &'a model::Error) -> Self {
        let milliseconds = |time: Duration| time.as_millis().try_into().unwrap_or(u32::MAX);
        Self {
            cause: match error.cause {
                model::Cause::BadRecord => Cause::BadRecord,
                model::Cause::Transient => Cause::Transient,
                model::Cause::Fatal => Cause::Fatal,
            },
            code: &error.code,
            message: &error.message,
            retry_after_ms: error.retry_after.map(milliseconds),
            details: &error.details,
        }
    }
}

impl<'a> From<&'a model::Message> for MessageRef<'a> {
    fn from(model::Message { topic, id, record }: &'a model::Message) -> Self {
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

impl<'a> From<&'a model::Headers> for HeadersRef<'a> {
    fn from(
        model::Headers {
            ends,
            names,
            values,
        }: &'a model::Headers,
    ) -> Self {
        Self {
            ends,
            names: names.into(),
            values: values.into(),
        }
    }
}

fn stage(stage: model::Stage) -> handler::Stage {
    match stage {
        model::Stage::Read => handler::Stage::Read,
        model::Stage::Transform => handler::Stage::Transform,
        model::Stage::Write => handler::Stage::Write,
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct FailuresRef<'a> {
    stage: handler::Stage,
    step: &'a str,
    plugin: &'a str,
    records: BatchRef<'a>,
    codes: ColumnRef<'a>,
    messages: ColumnRef<'a>,
    details: HeadersRef<'a>,
    parts: &'a [u32],
    #[component(name = "records-read")]
    records_read: &'a [u64],
    #[component(name = "records-skipped")]
    records_skipped: &'a [u64],
}

/// What a [`FailuresRef`] borrows.
pub struct FailureColumns<'a> {
    of: &'a model::Failures<'a>,
    records: model::Batch,
    codes: model::Column,
    messages: model::Column,
    details: model::Headers,
    parts: Vec<u32>,
    records_read: Vec<u64>,
    records_skipped: Vec<u64>,
}

impl<'a> FailureColumns<'a> {
    pub fn new(of: &'a model::Failures<'a>) -> Self {
        let records = of.cases.iter().map(|it| of.records.get(it.index));
        let records = model::Batch::gather(of.records.shared_topic().clone(), records);
        let (mut codes, mut messages, mut details) =
            <(model::Column, model::Column, model::Headers)>::default();
        codes.reserve_for(of.cases.iter().map(|it| it.error.code.as_bytes()));
        messages.reserve_for(of.cases.iter().map(|it| it.error.message.as_bytes()));
        for (len, model::Rejected { error, .. }) in of.cases.iter().enumerate() {
            codes.push(len, Some(error.code.as_bytes()));
            messages.push(len, Some(error.message.as_bytes()));
            details.push(
                len,
                error
                    .details
                    .iter()
                    .map(|(name, value)| (name.as_str(), Some(value.as_bytes()))),
            );
        }
        let cases = || of.cases.iter();
        Self {
            of,
            records,
            codes,
            messages,
            details,
            parts: cases().map(|it| it.part).collect(),
            records_read: cases().map(|it| it.records_read).collect(),
            records_skipped: cases().map(|it| it.records_skipped).collect(),
        }
    }

    pub fn borrow(&self) -> FailuresRef<'_> {
        FailuresRef {
            stage: stage(self.of.stage),
            step: self.of.step,
            plugin: self.of.plugin,
            records: (&self.records).into(),
            codes: (&self.codes).into(),
            messages: (&self.messages).into(),
            details: (&self.details).into(),
            parts: &self.parts,
            records_read: &self.records_read,
            records_skipped: &self.records_skipped,
        }
    }
}
