//! The read stage of a pipeline: takes what the source queued, has its errors decided, and sends
//! the records through the transforms to the writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::queue::{Entry, Item};
use penstock_core::{Batch, Error, Message, MessageId, Position, Stage};
use penstock_store::Saved;
use tokio::time::Instant;

use super::attempts::Attempts;
use super::blame::Blame;
use super::chain::{Case, Chain, Decision};
use super::deliveries::{self, Delivery};
use super::driver::{Driver, Places};
use super::parcel::{InputKind, Parcel, Piece, Tag};
use super::transforms::Transforms;
use super::{Halt, Step};

/// An error after this long without one is a new failure, even if no record came in between. It
/// is longer than the default limit on a call, so that a run of timeouts counts as one.
const QUIET_SPELL: Duration = Duration::from_secs(120);

pub(super) struct Intake {
    driver: Driver,
    chain: Arc<Chain>,
    transforms: Transforms,
    writer: deliveries::Sender,
    /// How far each topic has been taken, to reopen at.
    taken: Arc<Places>,
    /// For each topic, the record that is being read again.
    rereading: HashMap<String, (MessageId, Attempts)>,
    /// The source's own failures, and when the last was dealt with.
    failures: Option<(Attempts, Instant)>,
    /// Of the entry that was taken last.
    sequence: u64,
    draining: bool,
}

impl Intake {
    pub fn new(
        driver: Driver,
        chain: Arc<Chain>,
        transforms: Transforms,
        writer: deliveries::Sender,
    ) -> Self {
        Self {
            driver,
            chain,
            transforms,
            writer,
            taken: Arc::default(),
            rereading: HashMap::new(),
            failures: None,
            sequence: 0,
            draining: false,
        }
    }

    pub async fn run(mut self, saved: Saved) {
        let places = saved
            .positions
            .iter()
            .map(|(topic, position)| (topic.clone(), (position.clone(), 0)));
        self.taken = Arc::new(places.collect());
        // An error here is met again in the queue.
        let _ = self.driver.start(saved.positions, saved.state).await;
        let end = self.read().await;
        self.send(Delivery::End(end)).await;
    }

    async fn read(&mut self) -> Result<(), Halt> {
        loop {
            let Entry {
                item,
                instance,
                sequence,
            } = self.next().await?;
            self.sequence = sequence;
            match item {
                Item::Records(batch) => {
                    self.failures = None;
                    self.take(batch, instance).await?;
                }
                Item::Error(error, Some(failed)) => {
                    self.decide_record(*error, *failed, instance).await?
                }
                Item::Error(error, None) => self.decide_source(*error, instance).await?,
                Item::Advance(topic, id) => {
                    Arc::make_mut(&mut self.taken)
                        .insert(topic.to_string(), (Position::After(id.clone()), sequence));
                    self.announce(InputKind::Advance {
                        topic,
                        id,
                        instance,
                    })
                    .await;
                }
                Item::Forget(topic) => {
                    Arc::make_mut(&mut self.taken).remove(&*topic);
                    self.rereading.remove(&*topic);
                    self.announce(InputKind::Forget(topic)).await;
                }
                Item::State(write) => self.announce(InputKind::State(write)).await,
                Item::Barrier(reply) => self.send(Delivery::Barrier(reply)).await,
                Item::Idle => self.send(Delivery::Idle).await,
                Item::Finished if self.draining => return Err(Halt::Stopped),
                Item::Finished => return Ok(()),
            }
        }
    }

    async fn next(&mut self) -> Result<Entry, Halt> {
        if !self.draining {
            tokio::select! {
                biased;
                () = self.chain.stop.cancelled() => {}
                entry = self.driver.queue.next() => return Ok(entry),
            }
            // What a source without positions has queued may never come again, so it goes through.
            if self.driver.facts().abilities.resume {
                return Err(Halt::Stopped);
            }
            self.draining = true;
            self.driver.drain();
        }
        Ok(self.driver.queue.next().await)
    }

    /// A slow transform gets the batch in slices, so that each can be committed.
    async fn take(&mut self, batch: Batch, instance: u64) -> Result<(), Halt> {
        let first = self.note_taken(&batch);
        // What a source without positions has queued may never come again, so no stop cuts it short.
        let since = self.driver.facts().abilities.resume.then(Instant::now);
        let mut next = 0;
        while next < batch.len() {
            let end = batch
                .len()
                .min(next.saturating_add(self.transforms.limit()));
            let mut parcel = Parcel::read(batch.slice(next..end), first + next as u64, instance);
            let result = self.transforms.apply(0, &mut parcel, since).await;
            next = (parcel.input.ordinals.end - first) as usize;
            if !parcel.input.ordinals.is_empty() {
                self.send(Delivery::Parcel(parcel)).await;
            }
            result?;
        }
        Ok(())
    }

    /// Gives the ordinal of the batch's first record.
    fn note_taken(&mut self, batch: &Batch) -> u64 {
        let last = MessageId::from_bytes(batch.get(batch.len() - 1).id());
        Arc::make_mut(&mut self.taken).insert(
            batch.topic().to_owned(),
            (Position::After(last), self.sequence),
        );
        self.chain.monitor.read(batch.len(), batch.payload_size());
        self.chain.number(batch.len())
    }

    async fn announce(&mut self, news: InputKind) {
        self.send(Delivery::Parcel(Parcel::new(
            news,
            Batch::new(""),
            self.chain.number(0),
        )))
        .await;
    }

    async fn decide_record(
        &mut self,
        error: Error,
        message: Message,
        instance: u64,
    ) -> Result<(), Halt> {
        let earlier = self
            .rereading
            .remove(&message.topic)
            .filter(|(id, _)| *id == message.id);
        let attempts = earlier
            .map(|(_, attempts)| attempts)
            .unwrap_or_default()
            .next();
        let tag = Tag {
            ordinal: self.chain.number(0),
            part: 0,
        };
        let batch = Batch::single(&message);
        match self
            .chain
            .decide(
                &self.step(),
                error,
                Case {
                    message,
                    tag,
                    attempts,
                    replaced: None,
                    blame: Blame::Proven,
                },
            )
            .await
        {
            Decision::Skip(fate) => {
                let ordinal = self.note_taken(&batch);
                let mut parcel = Parcel::read(batch, ordinal, instance);
                parcel.piece = Piece::emptied(&parcel.piece);
                parcel.fates.push(fate);
                self.send(Delivery::Parcel(parcel)).await;
                Ok(())
            }
            Decision::Again(case, None) => self.take(Batch::single(&case.message), instance).await,
            Decision::Again(
                Case {
                    message: Message { topic, id, .. },
                    ..
                },
                Some(mut wait),
            ) => {
                self.send(Delivery::Idle).await;
                wait.pass().await?;
                self.rereading.insert(topic.clone(), (id.clone(), attempts));
                self.driver
                    .reread(topic, (Position::At(id), self.sequence), self.taken.clone())
                    .await;
                Ok(())
            }
            Decision::Halt(halt) => Err(halt),
        }
    }

    async fn decide_source(&mut self, error: Error, instance: u64) -> Result<(), Halt> {
        let recent = self
            .failures
            .filter(|(_, last)| last.elapsed() < QUIET_SPELL);
        let attempts = recent
            .map(|(attempts, _)| attempts)
            .unwrap_or_default()
            .next();
        // A source that is open may have settings that suit one input and not another.
        let (step, chain) = (self.step(), &self.chain);
        let (mut wait, reopen) = match self.driver.queue.level().open {
            true => chain.offer_plugin(&step, error, attempts).await?,
            false => chain.decide_plugin(&step, error, attempts).await?,
        };
        // If the source has been reopened since, that was the retry.
        if instance == self.driver.queue.level().instance {
            self.send(Delivery::Idle).await;
            wait.pass().await?;
            self.driver.reopen(instance, reopen).await;
        }
        self.driver.queue.decided();
        self.failures = Some((attempts, Instant::now()));
        Ok(())
    }

    fn step(&self) -> Step {
        Step::new(Stage::Read, "source", &self.driver.facts().plugin)
    }

    async fn send(&self, mut delivery: Delivery) {
        if let Delivery::Parcel(parcel) = &mut delivery {
            parcel.input.sequence = self.sequence;
        }
        self.writer.send(delivery).await;
    }
}
