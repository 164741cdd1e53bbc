//! Gives samples to a transform or a sink.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use penstock_core::{
    Batch, Cause, Context, Error, Failure, Handler, Plugin, Rejection, Response, Transform, Verdict,
};
use penstock_engine::{Checked, Producer, Sent, bisect, tick};

use super::harness::{NotOpened, Trial};
use super::samples::{Letters, Sample, Samples};
use crate::cli::terminal::Exit;
use crate::config::ConfigError;

/// A transform is given about as much at a time as in a pipeline.
const BATCH_BYTES: usize = 256 << 10;

/// On `letters` if there are any to read, and otherwise on the input.
pub(super) async fn transform(
    trial: &mut Trial<'_>,
    letters: Option<Letters>,
) -> anyhow::Result<()> {
    let mut input = match letters {
        Some(letters) => Samples::Letters(letters),
        None => lines(trial).await?,
    };
    let mut transform = trial.loaded.transform().code;
    open(&mut *transform, &trial.context).await?;
    trial.counts = vec![("passed", 0), ("filtered", 0), ("failed", 0)];
    while let Some((samples, more)) = trial.stop.run_until_cancelled(input.next()).await {
        let mut waiting = batches(&samples);
        waiting.reverse();
        while let Some(range) = waiting.pop() {
            let samples = &samples[range.clone()];
            let error = match Checked::apply(&mut *transform, &trial.context.store, &batch(samples))
                .await
            {
                Ok(checked) => {
                    show_outcome(trial, samples, checked)?;
                    continue;
                }
                Err(error) if error.may_be_one_record() => error,
                Err(error) => return Ok(trial.show_failure(error, None)?),
            };
            let is_ruined = error.ruins_instance();
            if let Some(halves) = bisect(range) {
                waiting.extend(halves.into_iter().rev());
            } else {
                // As in a pipeline, a crash on a single record is that record's fault.
                show_failed(trial, error.with_cause(Cause::BadRecord), &samples[0])?;
            }
            if is_ruined {
                trial.exit = Exit::Failed;
                open(&mut *transform, &trial.context).await?;
            }
        }
        if !more? {
            break;
        }
    }
    let mut has_more = transform.tick_interval().is_some();
    while has_more && !trial.stop.is_cancelled() {
        let released = match tick(&mut *transform, &trial.context, true, |_| 0).await {
            Ok(released) => released,
            Err(error) => return Ok(trial.show_failure(error, None)?),
        };
        for record in released.batches.iter().flat_map(Batch::iter) {
            trial.show("released", &record.to_message(), "at the end")?;
        }
        has_more = released.more;
    }
    trial.say_counts();
    Ok(())
}

async fn open(transform: &mut dyn Transform, context: &Context) -> Result<(), NotOpened> {
    let opened = transform.open(context).await;
    context
        .store
        .end_call(opened, |_| Ok((0, 0)))
        .map_err(NotOpened)
}

fn show_outcome(trial: &mut Trial, samples: &[Sample], checked: Checked) -> io::Result<()> {
    let mut outputs = checked.origins.into_iter().enumerate().peekable();
    let mut rejections = checked
        .rejections
        .into_iter()
        .map(Rejection::from)
        .peekable();
    for (index, sample) in (0..).zip(samples) {
        if let Some(rejection) = rejections.next_if(|rejection| rejection.index == index) {
            show_failed(trial, rejection.error, sample)?;
        } else if outputs.peek().is_none_or(|&(_, origin)| origin != index) {
            trial.show("filtered", &sample.message, &sample.position)?;
        } else {
            let mut message = sample.message.clone();
            while let Some((output, _)) = outputs.next_if(|&(_, origin)| origin == index) {
                if let Some(records) = &checked.records {
                    message.record = records.get(output).to_record();
                }
                trial.show("passed", &message, &sample.position)?;
            }
        }
    }
    Ok(())
}

/// Through a producer, so that the sink meets the calls that it would in a pipeline.
pub(super) async fn sink(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let mut input = lines(trial).await?;
    let (sink, handlers) = (trial.loaded.sink(), vec![Plugin::handler("try", PassOver)]);
    let opening = trial.host.producer(&trial.context.pipeline, sink, handlers);
    let mut producer = opening.await.map_err(NotOpened)?;
    trial.counts = vec![("written", 0), ("failed", 0)];
    let written = write(trial, &mut producer, &mut input).await;
    let closed = producer.close().await;
    written?;
    trial.say_counts();
    closed?;
    Ok(())
}

async fn write(
    trial: &mut Trial<'_>,
    producer: &mut Producer,
    input: &mut Samples,
) -> anyhow::Result<()> {
    while let Some((samples, more)) = trial.stop.run_until_cancelled(input.next()).await {
        let mut receipts = Vec::new();
        for sample in &samples {
            // A failed transaction is reported again by its commit.
            receipts.extend(producer.send(&sample.message.record).await);
        }
        if let Err(fault) = producer.commit().await {
            return Ok(trial.show_failure(fault.error, None)?);
        }
        for (sample, receipt) in samples.iter().zip(receipts) {
            match receipt.await? {
                Sent::Skipped(error) => {
                    if error.ruins_instance() {
                        trial.exit = Exit::Failed;
                    }
                    show_failed(trial, error, sample)?;
                }
                // The sink's own output is the news, and ours would be mixed with it.
                _ if trial.args.table.allow_stdout => trial.count("written"),
                _ => trial.show("written", &sample.message, &sample.position)?,
            }
        }
        if !more? {
            break;
        }
    }
    Ok(())
}

async fn lines(trial: &Trial<'_>) -> Result<Samples, ConfigError> {
    Ok(Samples::Lines {
        lines: trial.input("one record on each line").await?,
        records: trial.args.records,
    })
}

fn show_failed(trial: &mut Trial, error: Error, sample: &Sample) -> io::Result<()> {
    let failed = (sample.message.clone(), sample.position.clone());
    trial.show_failure(error, Some(failed))
}

/// Which of the samples make up each batch. A batch has one topic.
fn batches(samples: &[Sample]) -> Vec<Range<usize>> {
    let (mut batches, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (index, Sample { message, .. }) in samples.iter().enumerate() {
        match batches.last_mut() {
            Some(open)
                if bytes < BATCH_BYTES && samples[open.start].message.topic == message.topic =>
            {
                open.end += 1;
            }
            _ => {
                batches.push(index..index + 1);
                bytes = 0;
            }
        }
        bytes += size_of_val(message) + message.record.byte_size();
    }
    batches
}

fn batch(samples: &[Sample]) -> Batch {
    let mut batch = Batch::new(samples[0].message.topic.as_str());
    for Sample { message, .. } in samples {
        batch.push(message.id.as_bytes(), &message.record);
    }
    batch
}

/// Goes on behind a bad record, and stops at all else rather than retry it.
struct PassOver;

#[async_trait]
impl Handler for PassOver {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let response = match (&failure.message, failure.error.cause) {
            (Some(_), Cause::BadRecord) => Response::Discard,
            _ => Response::Fail,
        };
        Ok(Some(response.into()))
    }
}
