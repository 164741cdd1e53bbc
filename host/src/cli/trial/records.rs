//! Gives lines of input to a transform or a sink.

use std::io;

use async_trait::async_trait;
use penstock_core::{
    Batch, Cause, Error, Failure, Handler, Message, MessageId, Plugin, Record, Response, Verdict,
};
use penstock_engine::{Checked, Producer, Sent, bisect};

use super::harness::{NotOpened, Trial};
use crate::cli::console::Exit;
use crate::cli::input::{Chunk, Lines};

const TOPIC: &str = "input";

/// A transform is given about as much at a time as in a pipeline.
const BATCH_BYTES: usize = 256 << 10;

pub(super) async fn transform(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let mut lines = trial.input("one record on each line").await?;
    let mut transform = trial.loaded.transform().code;
    transform.open(&trial.context).await.map_err(NotOpened)?;
    trial.counts = vec![("passed", 0), ("filtered", 0), ("failed", 0)];
    while let Some(Chunk { records, more }) = next_chunk(trial, &mut lines).await {
        let mut waiting = batches(&records);
        waiting.reverse();
        while let Some(batch) = waiting.pop() {
            let outcome = transform.apply(&batch).await;
            let error = match outcome.and_then(|outcome| Checked::new(outcome, batch.len())) {
                Ok(checked) => {
                    show_outcome(trial, &batch, checked)?;
                    continue;
                }
                Err(error) if error.may_be_one_record() => error,
                Err(error) => return Ok(trial.show_failure(error, None)?),
            };
            let is_ruined = error.ruins_instance();
            if let Some(halves) = bisect(0..batch.len()) {
                waiting.extend(halves.into_iter().rev().map(|half| batch.slice(half)));
            } else {
                // As in a pipeline, a crash on a single record is that record's fault.
                let error = error.with_cause(Cause::BadRecord);
                show_failed(trial, error, batch.get(0).to_message())?;
            }
            if is_ruined {
                trial.exit = Exit::Failed;
                transform.open(&trial.context).await.map_err(NotOpened)?;
            }
        }
        if !more? {
            break;
        }
    }
    trial.say_counts();
    Ok(())
}

fn show_outcome(trial: &mut Trial, batch: &Batch, checked: Checked) -> io::Result<()> {
    let mut outputs = checked.origins.into_iter().enumerate().peekable();
    let mut rejections = checked.rejections.into_iter().peekable();
    for (index, input) in (0..).zip(batch.iter()) {
        let mut message = input.to_message();
        let position = position(&message.id);
        if let Some(rejection) = rejections.next_if(|rejection| rejection.index == index) {
            show_failed(trial, rejection.error, message)?;
        } else if outputs.peek().is_none_or(|&(_, origin)| origin != index) {
            trial.show("filtered", &message, &position)?;
        } else {
            while let Some((output, _)) = outputs.next_if(|&(_, origin)| origin == index) {
                if let Some(records) = &checked.records {
                    message.record = records.get(output).to_message().record;
                }
                trial.show("passed", &message, &position)?;
            }
        }
    }
    Ok(())
}

/// Through a producer, so that the sink meets the calls that it would in a pipeline.
pub(super) async fn sink(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let mut lines = trial.input("one record on each line").await?;
    let (sink, handlers) = (trial.loaded.sink(), vec![Plugin::handler("try", PassOver)]);
    let opening = trial.host.producer(&trial.context.pipeline, sink, handlers);
    let mut producer = opening.await.map_err(NotOpened)?;
    trial.counts = vec![("written", 0), ("failed", 0)];
    let written = write(trial, &mut producer, &mut lines).await;
    let closed = producer.close().await;
    written?;
    trial.say_counts();
    closed?;
    Ok(())
}

async fn write(
    trial: &mut Trial<'_>,
    producer: &mut Producer,
    lines: &mut Lines,
) -> anyhow::Result<()> {
    while let Some(Chunk { records, more }) = next_chunk(trial, lines).await {
        let mut receipts = Vec::new();
        for (_, record) in &records {
            // A failed transaction is reported again by its commit.
            receipts.extend(producer.send(record).await);
        }
        if let Err(fault) = producer.commit().await {
            return Ok(trial.show_failure(fault.error, None)?);
        }
        for ((number, record), receipt) in records.into_iter().zip(receipts) {
            let message = message(number, record);
            match receipt.await? {
                Sent::Skipped(error) => {
                    if error.ruins_instance() {
                        trial.exit = Exit::Failed;
                    }
                    show_failed(trial, error, message)?;
                }
                // The sink's own output is the news, and ours would be mixed with it.
                _ if trial.args.table.allow_stdout => trial.count("written"),
                _ => trial.show("written", &message, &position(&message.id))?,
            }
        }
        if !more? {
            break;
        }
    }
    Ok(())
}

/// `None` once the user has asked to stop.
async fn next_chunk(trial: &Trial<'_>, lines: &mut Lines) -> Option<Chunk> {
    let chunk = lines.chunk(trial.args.records);
    trial.stop.run_until_cancelled(chunk).await
}

fn show_failed(trial: &mut Trial, error: Error, message: Message) -> io::Result<()> {
    let position = position(&message.id);
    trial.show_failure(error, Some((message, position)))
}

/// A record's id is the number of its line.
pub(super) fn message(number: u64, record: Record) -> Message {
    let (topic, id) = (TOPIC.into(), MessageId::from_bytes(number.to_be_bytes()));
    Message { topic, id, record }
}

fn batches(records: &[(u64, Record)]) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    for (number, record) in records {
        let open = batches.pop_if(|batch| batch.byte_size() < BATCH_BYTES);
        let mut batch = open.unwrap_or_else(|| Batch::new(TOPIC));
        batch.push(number.to_be_bytes(), record);
        batches.push(batch);
    }
    batches
}

fn position(id: &MessageId) -> String {
    let number = id.as_bytes().try_into().map_or(0, u64::from_be_bytes);
    format!("line {number}")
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
