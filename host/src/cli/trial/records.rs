//! Gives lines of input to a transform or a sink.

use async_trait::async_trait;
use penstock_core::{
    Batch, Cause, Error, Failure, Handler, Message, MessageId, Plugin, Record, Response, Transform,
    Verdict,
};
use penstock_engine::{Checked, Producer, Sent};

use super::Trial;
use super::show::Tally;
use crate::cli::Exit;
use crate::cli::input::{Chunk, Lines};

const TOPIC: &str = "input";

/// A transform is given about as much at a time as in a pipeline.
const BATCH_BYTES: usize = 256 << 10;

impl Trial<'_> {
    pub(super) async fn transform(&self) -> anyhow::Result<Exit> {
        let mut lines = self.input("one record on each line").await?;
        let mut transform = self.loaded.transform().code;
        if let Err(error) = transform.open(&self.context).await {
            return self.unopened(error);
        }
        let (mut tally, mut exit) = (Tally::new(&["passed", "filtered", "failed"]), Exit::Done);
        while let Some(Chunk { records, more }) = self.chunk(&mut lines).await {
            let mut waiting = batches(&records);
            waiting.reverse();
            while let Some(batch) = waiting.pop() {
                let Err(error) = self.apply(&mut *transform, &batch, &mut tally).await? else {
                    continue;
                };
                let is_ruined = error.ruins_instance();
                if !error.may_be_one_record() {
                    self.show_failure(error, None)?;
                    return Ok(Exit::Failed);
                }
                if is_ruined {
                    exit = Exit::Failed;
                }
                if batch.len() > 1 {
                    let half = batch.len() / 2;
                    waiting.extend([batch.slice(half..batch.len()), batch.slice(0..half)]);
                } else {
                    // As in a pipeline, a crash on a single record is that record's fault.
                    let cause = Cause::BadRecord;
                    self.failed(
                        error.with_cause(cause),
                        batch.get(0).to_message(),
                        &mut tally,
                    )?;
                }
                if is_ruined && let Err(error) = transform.open(&self.context).await {
                    return self.unopened(error);
                }
            }
            if !more? {
                break;
            }
        }
        tally.say();
        Ok(exit)
    }

    /// The inner error is that of the whole batch.
    async fn apply(
        &self,
        transform: &mut dyn Transform,
        batch: &Batch,
        tally: &mut Tally,
    ) -> std::io::Result<Result<(), Error>> {
        let outcome = transform.apply(batch).await;
        let checked = match outcome.and_then(|outcome| Checked::new(outcome, batch.len())) {
            Ok(checked) => checked,
            Err(error) => return Ok(Err(error)),
        };
        let mut outputs = checked.origins.into_iter().enumerate().peekable();
        let mut rejections = checked.rejections.into_iter().peekable();
        for (index, input) in (0..).zip(batch.iter()) {
            let mut message = input.to_message();
            let position = position(&message.id);
            if let Some(rejection) = rejections.next_if(|rejection| rejection.index == index) {
                self.failed(rejection.error, message, tally)?;
            } else if outputs.peek().is_none_or(|&(_, origin)| origin != index) {
                self.show(tally.count("filtered"), &message, &position)?;
            } else {
                while let Some((output, _)) = outputs.next_if(|&(_, origin)| origin == index) {
                    if let Some(records) = &checked.records {
                        message.record = records.get(output).to_message().record;
                    }
                    self.show(tally.count("passed"), &message, &position)?;
                }
            }
        }
        Ok(Ok(()))
    }

    /// Through a producer, so that the sink meets the calls that it would in a pipeline.
    pub(super) async fn sink(&self) -> anyhow::Result<Exit> {
        let mut lines = self.input("one record on each line").await?;
        let handlers = vec![Plugin::handler("try", PassOver)];
        let opening = self
            .host
            .producer(&self.context.pipeline, self.loaded.sink(), handlers);
        let mut producer = match opening.await {
            Ok(producer) => producer,
            Err(error) => return self.unopened(error),
        };
        let mut tally = Tally::new(&["written", "failed"]);
        let exit = self.write(&mut producer, &mut lines, &mut tally).await;
        let closed = producer.close().await;
        let exit = exit?;
        tally.say();
        closed?;
        Ok(exit)
    }

    async fn write(
        &self,
        producer: &mut Producer,
        lines: &mut Lines,
        tally: &mut Tally,
    ) -> anyhow::Result<Exit> {
        let mut exit = Exit::Done;
        while let Some(Chunk { records, more }) = self.chunk(lines).await {
            let mut receipts = Vec::new();
            for (_, record) in &records {
                // A failed transaction is reported again by its commit.
                receipts.extend(producer.send(record).await);
            }
            if let Err(fault) = producer.commit().await {
                self.show_failure(fault.error, None)?;
                return Ok(Exit::Failed);
            }
            for ((number, record), receipt) in records.into_iter().zip(receipts) {
                let message = Message {
                    topic: TOPIC.to_owned(),
                    id: MessageId::from_bytes(number.to_be_bytes()),
                    record,
                };
                match receipt.await? {
                    Sent::Skipped(error) => {
                        if error.ruins_instance() {
                            exit = Exit::Failed;
                        }
                        self.failed(error, message, tally)?;
                    }
                    // The sink's own output is the news, and ours would be mixed with it.
                    _ if self.args.table.allow_stdout => _ = tally.count("written"),
                    _ => self.show(tally.count("written"), &message, &position(&message.id))?,
                }
            }
            if !more? {
                break;
            }
        }
        Ok(exit)
    }

    /// `None` once the user has asked to stop.
    async fn chunk(&self, lines: &mut Lines) -> Option<Chunk> {
        self.stop
            .run_until_cancelled(lines.chunk(self.args.records))
            .await
    }

    fn failed(&self, error: Error, message: Message, tally: &mut Tally) -> std::io::Result<()> {
        tally.count("failed");
        let position = position(&message.id);
        self.show_failure(error, Some((message, position)))
    }
}

/// A record's id is the number of its line.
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
