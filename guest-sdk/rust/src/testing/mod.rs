//! Runs a plugin natively, through the code that runs it in a component.
//!
//! Settings are given as JSON, so a test covers their parsing too. Nothing is sandboxed.
//!
//! ```
//! # use penstock_sdk::*;
//! # struct DropEmpty;
//! # impl Transform for DropEmpty {
//! #     type Settings = NoSettings;
//! #     fn open(_: NoSettings, _: &Context) -> Result<Self> { Ok(Self) }
//! #     fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
//! #         if record.value() != Some(b"") { output.keep() }
//! #         Ok(())
//! #     }
//! # }
//! use penstock_sdk::testing::{self, json};
//!
//! let mut plugin: DropEmpty = testing::open_transform(json!({}))?;
//! let input = testing::messages(["a", ""]);
//! let outcomes = testing::apply(&mut plugin, &input)?;
//! assert_eq!(outcomes, [Ok(vec![input[0].clone()]), Ok(vec![])]);
//! # Ok::<(), Error>(())
//! ```

mod source;

use std::time::Duration;

use serde_json::Value;
pub use serde_json::json;

pub use self::source::SourceRunner;
use crate::bindings::types;
use crate::columns::Builder;
pub use crate::source::Event;
use crate::{
    Cause, Context, Error, Failure, Handler, Message, Record, Released, Result, Sink, Stage, State,
    Store, Transform, settings,
};

/// A context with these details, such as `("allow.read", "in")` or `("check", "true")`.
/// The plugins that are opened with it share one [`State`] or [`Store`], as if each write were committed.
pub fn context(details: &[(&str, &str)]) -> Context {
    Context {
        pipeline: "test".to_owned(),
        step: "test".to_owned(),
        instance: "test".to_owned(),
        details: details
            .iter()
            .map(|&(name, value)| (name.to_owned(), value.to_owned()))
            .collect(),
        state: State::in_memory(),
        store: Store::in_memory(),
    }
}

/// Records of the topic `test` with these values, and ids that count from 1.
pub fn messages<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Vec<Message> {
    (1_u64..)
        .zip(values)
        .map(|(id, value)| Record::new("test", &id.to_be_bytes(), value.as_ref()).to_message())
        .collect()
}

/// The first failure in a pipeline. It has a record if the cause is `BadRecord`.
pub fn failure(stage: Stage, error: Error) -> Failure {
    let step = match stage {
        Stage::Read => "source",
        Stage::Transform => "transform-1",
        Stage::Write => "sink",
    };
    let message = messages(["test"])
        .pop()
        .filter(|_| error.cause == Cause::BadRecord);
    Failure {
        stage,
        step: step.to_owned(),
        plugin: "test".to_owned(),
        error,
        records_read: message.is_some().into(),
        message,
        part: 0,
        attempt: 1,
        elapsed: Duration::ZERO,
        records_skipped: 0,
        details: Vec::new(),
    }
}

/// Opens a handler, with no grants.
pub fn open_handler<T: Handler>(config: Value) -> Result<T> {
    T::open(settings::from_value(config)?, &context(&[]))
}

/// Opens a transform, with no grants.
pub fn open_transform<T: Transform>(config: Value) -> Result<T> {
    T::open(settings::from_value(config)?, &context(&[]))
}

/// Opens a sink.
pub fn open_sink<T: Sink>(config: Value, context: &Context) -> Result<T> {
    T::open(settings::from_value(config)?, context)
}

/// Applies a transform to one batch. Gives, for each record, those made from it or its rejection.
pub fn apply<T: Transform>(
    transform: &mut T,
    input: &[Message],
) -> Result<Vec<Result<Vec<Message>>>> {
    let applied = crate::transform::apply(transform, &batch(input))?;
    let mut made = vec![Vec::new(); input.len()];
    for (index, origin) in applied.origins.into_iter().enumerate() {
        let original = &input[origin as usize];
        made[origin as usize].push(match &applied.rewritten {
            Some(batch) => Record {
                topic: &original.topic,
                id: &original.id,
                ..batch.record(index)
            }
            .to_message(),
            None => original.clone(),
        });
    }
    let mut outcomes: Vec<_> = made.into_iter().map(Ok).collect();
    for (index, error) in applied.rejections.each() {
        outcomes[index] = Err(error);
    }
    Ok(outcomes)
}

/// Gives all that a transform releases on a tick, or with `is_end` at the end of the input.
pub fn tick<T: Transform>(transform: &mut T, is_end: bool) -> Result<Vec<Message>> {
    let mut all = Vec::new();
    loop {
        let mut output = Released::new(is_end);
        transform.tick(&mut output)?;
        for Builder { batch, .. } in &output.batches {
            all.extend((0..batch.len()).map(|index| batch.record(index).to_message()));
        }
        if !output.more {
            return Ok(all);
        }
    }
}

/// Writes one batch to a sink, and gives the rejections with their indexes.
///
/// An error of another cause than `BadRecord` in mid-batch shows as the rejection of the rest.
pub fn write<T: Sink>(sink: &mut T, input: &[Message]) -> Result<Vec<(usize, Error)>> {
    Ok(crate::sink::write(sink, &batch(input), false)?
        .into_iter()
        .collect())
}

fn batch(messages: &[Message]) -> types::Batch {
    let mut builder = Builder::new();
    if let Some(first) = messages.first() {
        builder.batch.topic.clone_from(&first.topic);
    }
    for message in messages {
        assert_eq!(message.topic, builder.batch.topic, "a batch has one topic");
        builder.push(message.as_record());
    }
    builder.batch
}
