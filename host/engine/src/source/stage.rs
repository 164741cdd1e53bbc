//! The read stage of a pipeline: takes what the source queued, and has its errors decided.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::queue::{Entry, Item};
use penstock_core::{Batch, Error, Message, MessageId, Position};
use penstock_store::Saved;
use tokio::time::Instant;

use super::bad_records::{BadRecords, First, Skipped};
use super::handle::SourceHandle;
use super::session::Places;
use super::task::due;
use super::whole::WholeTransactions;
use crate::batch::{InputKind, Tag, TrackedBatch};
use crate::channel::{Event, Sender};
use crate::errors::{Attempts, Blame, Case, Chain, Decision, Halt, History};

/// An error after this long without one is a new failure, even if no record came in between. It
/// is longer than the default limit on a call, so that a run of timeouts counts as one.
const QUIET_SPELL: Duration = Duration::from_secs(120);

/// What the transforms are to do next.
pub enum Next {
    /// With the ordinal of the first.
    Records(Batch, u64),
    Deadline,
    Finished,
}

pub struct ReadStage {
    pub source: SourceHandle,
    chain: Arc<Chain>,
    out: WholeTransactions,
    /// How far each topic has been taken, to reopen at. A retry shares it.
    taken: Arc<Places>,
    bad: BadRecords,
    /// For each topic, the record that is being read again.
    rereading: HashMap<String, (MessageId, Attempts)>,
    /// A record in the middle of a transaction that is being read again. No boundary counts until
    /// it is back.
    awaited: Option<(String, MessageId)>,
    /// The source's own failures, and when the last was dealt with.
    failures: Option<(Attempts, Instant)>,
    /// Of the entry that was taken last.
    instance: u64,
    sequence: u64,
    boundaries: Option<Arc<[u64]>>,
    draining: bool,
}

impl ReadStage {
    pub async fn start(
        source: SourceHandle,
        saved: Saved,
        chain: Arc<Chain>,
        to: Sender,
        commit_bytes: usize,
    ) -> Self {
        source.queue.hold_transactions(commit_bytes);
        let taken = (saved.positions.iter()).map(|(topic, at)| (topic.clone(), (at.clone(), 0)));
        let taken = Arc::new(taken.collect());
        // An error here is met again in the queue.
        let _ = source.start(saved.positions, saved.state).await;
        Self {
            source,
            chain,
            out: WholeTransactions::new(to, commit_bytes),
            taken,
            bad: BadRecords::default(),
            rereading: HashMap::new(),
            awaited: None,
            failures: None,
            instance: 0,
            sequence: 0,
            boundaries: None,
            draining: false,
        }
    }

    /// All but records goes straight to the sink's side.
    pub async fn next(&mut self, deadline: Option<Instant>) -> Result<Next, Halt> {
        loop {
            let Some(entry) = self.next_entry(deadline).await? else {
                return Ok(Next::Deadline);
            };
            (self.instance, self.sequence) = (entry.instance, entry.sequence);
            let first = self.chain.number(0);
            let ordinal = |count| first + u64::from(count);
            self.boundaries = (entry.boundaries).map(|all| all.into_iter().map(ordinal).collect());
            match entry.item {
                Item::Records(batch) => {
                    self.failures = None;
                    let (batch, first) = self.take(batch);
                    return Ok(Next::Records(batch, first));
                }
                Item::Error(error, Some(failed)) => {
                    let replacement = match self.skip_run(&error, &failed).await {
                        true => None,
                        false => {
                            self.decide_record(Arc::unwrap_or_clone(error), *failed)
                                .await?
                        }
                    };
                    if let Some(replacement) = replacement {
                        let (batch, first) = self.take(replacement);
                        return Ok(Next::Records(batch, first));
                    }
                }
                Item::Error(error, None) => self.decide_source(Arc::unwrap_or_clone(error)).await?,
                Item::Advance(topic, id) => {
                    self.note_taken(&topic, id.clone());
                    self.announce(InputKind::Advance(topic, id)).await;
                }
                Item::Forget(topic) => {
                    Arc::make_mut(&mut self.taken).remove(&*topic);
                    self.rereading.remove(&*topic);
                    self.awaited.take_if(|(of, _)| **of == *topic);
                    self.announce(InputKind::Forget(topic)).await;
                }
                Item::State(write) => self.announce(InputKind::State(write)).await,
                Item::Barrier(reply) => self.out.barrier(reply).await,
                Item::Idle => self.out.sink.send(Event::Idle).await,
                Item::Finished if self.draining => return Err(Halt::Stopped),
                Item::Finished => {
                    self.out.release().await;
                    return Ok(Next::Finished);
                }
            }
        }
    }

    /// Passes on what was made from the entry that was taken last.
    pub async fn send(&mut self, mut batch: TrackedBatch) {
        (batch.input.instance, batch.input.sequence) = (self.instance, self.sequence);
        batch.input.boundaries = match self.awaited {
            Some(_) => Some(Arc::default()),
            None => self.boundaries.clone(),
        };
        self.out.send(batch).await;
    }

    pub fn is_within_transaction(&self) -> bool {
        self.out.is_within()
    }

    /// Passes on batches that stand for no entry, and that no commit may divide.
    pub async fn send_together(&mut self, mut batches: Vec<TrackedBatch>) {
        let Some((_, others)) = batches.split_last_mut() else {
            return;
        };
        others
            .iter_mut()
            .for_each(|it| it.input.boundaries = Some(Arc::default()));
        self.out.sink.send(Event::Batches(batches)).await;
        if self.source.queue.level().bytes == 0 {
            self.out.sink.send(Event::Idle).await;
        }
    }

    /// After a halt, the start of a transaction is left for the next run.
    pub async fn end(self, end: Result<(), Halt>) {
        self.out.sink.send(Event::End(end)).await;
    }

    /// `None` if there is none by the deadline.
    async fn next_entry(&mut self, deadline: Option<Instant>) -> Result<Option<Entry>, Halt> {
        if !self.draining {
            tokio::select! {
                biased;
                () = self.chain.stop.cancelled() => {}
                entry = self.source.queue.next() => return Ok(Some(entry)),
                () = due(deadline) => return Ok(None),
            }
            // What a source without positions has queued may never come again, so it goes through.
            if self.source.abilities().resume {
                return Err(Halt::Stopped);
            }
            self.draining = true;
            self.source.drain();
        }
        Ok(Some(self.source.queue.next().await))
    }

    /// Counts and numbers the records.
    fn take(&mut self, batch: Batch) -> (Batch, u64) {
        let last = MessageId::from_bytes(batch.get(batch.len() - 1).id());
        self.note_taken(batch.topic(), last);
        self.chain.stats.read(batch.len(), batch.payload_size());
        let first = self.chain.number(batch.len());
        (batch, first)
    }

    fn note_taken(&mut self, topic: &str, id: MessageId) {
        self.awaited.take_if(|(of, at)| of == topic && *at <= id);
        let place = (Position::After(id), self.sequence);
        Arc::make_mut(&mut self.taken).insert(topic.to_owned(), place);
    }

    async fn announce(&mut self, news: InputKind) {
        let batch = TrackedBatch::new(news, Batch::new(""), self.chain.number(0));
        self.send(batch).await;
    }

    /// Has a bad record skipped together with those that are queued behind it. False if it is still
    /// to be decided.
    async fn skip_run(&mut self, error: &Arc<Error>, message: &Message) -> bool {
        if self.rereading.contains_key(&message.topic) {
            return false;
        }
        let first = First {
            error,
            message,
            instance: self.instance,
            sequence: self.sequence,
            joins_bad: self.boundaries.is_none(),
            // A transform's skips between two bad records have to count against a budget in their turn.
            joins_good: !self.out.sink.has_transforms && !self.source.abilities().unordered,
        };
        let chain = self.chain.clone();
        let Some(Skipped {
            batch,
            bytes,
            sequence,
        }) = self.bad.skip(&chain, &self.source, first).await
        else {
            return false;
        };
        self.sequence = sequence;
        let (topic, last) = batch.input.last_id().expect("it has a record");
        self.note_taken(&topic, last);
        chain.stats.read(batch.input.count() as usize, bytes);
        chain.number(batch.input.count() as usize);
        self.failures.take_if(|_| !batch.records.is_empty());
        self.send(batch).await;
        true
    }

    /// Gives the record's replacement, if that is the verdict.
    async fn decide_record(&mut self, error: Error, bad: Message) -> Result<Option<Batch>, Halt> {
        let attempts = match self.rereading.remove(&bad.topic) {
            Some((id, earlier)) if id == bad.id => earlier.next(),
            _ => Attempts::default().next(),
        };
        let (step, batch) = (self.source.step(), Batch::single(&bad));
        let mut case = Case {
            message: bad,
            tag: Tag::new(self.chain.number(0)),
            history: History::default(),
        };
        case.history.attempts = attempts;
        match self.chain.decide(&step, error, Blame::Proven, case).await? {
            Decision::Skip(dropped) => {
                let (batch, ordinal) = self.take(batch);
                let mut skipped = TrackedBatch::read(batch, ordinal);
                skipped.records.take();
                skipped.dropped.push(dropped);
                self.send(skipped).await;
            }
            Decision::Again(case, None) => return Ok(Some(Batch::single(&case.message))),
            Decision::Again(case, Some(mut wait)) => {
                let Message { topic, id, .. } = case.message;
                self.out.sink.send(Event::Idle).await;
                wait.pass().await?;
                self.rereading.insert(topic.clone(), (id.clone(), attempts));
                if self.out.is_within() && self.source.abilities().resume {
                    self.awaited = Some((topic.clone(), id.clone()));
                }
                let place = (Position::At(id), self.sequence);
                self.source.reread(topic, place, self.taken.clone()).await;
            }
        }
        Ok(None)
    }

    async fn decide_source(&mut self, error: Error) -> Result<(), Halt> {
        let attempts = match self.failures {
            Some((earlier, last)) if last.elapsed() < QUIET_SPELL => earlier.next(),
            _ => Attempts::default().next(),
        };
        let (step, queue) = (self.source.step(), &self.source.queue);
        // A source that is open may have settings that suit one input and not another.
        let mut wait = match queue.level().open {
            true => self.chain.offer_plugin(&step, error, attempts).await?,
            false => self.chain.decide_plugin(&step, error, attempts).await?,
        };
        // If the source has been reopened since, that was the retry.
        if self.instance == queue.level().instance {
            self.out.sink.send(Event::Idle).await;
            wait.pass().await?;
            self.source.reopen(self.instance, wait.reopen).await;
        }
        queue.decided();
        self.failures = Some((attempts, Instant::now()));
        Ok(())
    }
}
