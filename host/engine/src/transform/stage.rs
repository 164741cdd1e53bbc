//! The transform stage: takes batches from the read stage, and applies each transform in turn.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::{Batch, Plugin, Stage, Transform};
use penstock_store::OF_A_TRANSFORM;
use tokio::time::Instant;

use super::pass::{Changes, Pass};
use super::slot::Slot;
use super::tick::{Note, forget_filtered, would_be_lost};
use crate::batch::{InputKind, TrackedBatch};
use crate::call::Step;
use crate::errors::{Chain, Halt};
use crate::sizing::Sizer;
use crate::source::{Next, ReadStage};

pub struct Transforms {
    pub slots: Vec<Slot>,
    /// In source records, for all the transforms together.
    sizer: Mutex<Sizer>,
    chain: Arc<Chain>,
}

impl Transforms {
    pub fn new(plugins: Vec<Plugin<dyn Transform>>, chain: Arc<Chain>) -> Self {
        // A store goes by its plugin's name, so that it stays with a transform that moves.
        let names = Vec::from_iter(plugins.iter().map(|it| it.identity.name.as_str()));
        let stores = names.iter().enumerate().map(|(index, name)| {
            let name = match names[..index].iter().filter(|it| *it == name).count() {
                0 => format!("{OF_A_TRANSFORM}{name}"),
                earlier => format!("{OF_A_TRANSFORM}{name}/{}", earlier + 1),
            };
            let store = chain.journal.state_store(&name);
            (name, store)
        });
        let stores = Vec::from_iter(stores);
        let stores = chain
            .stores
            .get_or_init(|| stores)
            .iter()
            .map(|it| it.1.clone());
        let slot = |((number, plugin), store)| Slot::new(number, plugin, store, &chain);
        Self {
            slots: (1..).zip(plugins).zip(stores).map(slot).collect(),
            sizer: Sizer::of_batches().into(),
            chain,
        }
    }

    /// Opens them all, so that bad settings show before any record moves.
    pub async fn open(&self) -> Result<(), Halt> {
        for slot in &self.slots {
            drop(slot.ready(&self.chain).await?);
        }
        Ok(())
    }

    /// Once the sink has recovered, which settles what the stores hold.
    pub async fn resume(&self) -> Result<(), Halt> {
        let journal = &self.chain.journal;
        let mut saved = journal.open_state_stores().await.map_err(Halt::state)?;
        for (slot, (name, store)) in self.slots.iter().zip(self.chain.stores()) {
            let mut instance = slot.instance.lock().await;
            store.roll_back((0, 0));
            instance.open &= !store.is_used();
            saved.retain(|it| it != name || instance.next_tick.is_none());
        }
        for name in saved {
            if Note::holds_records(&journal.state_store(&name)).map_err(Halt::state)? {
                let step = Step::new(Stage::Transform, "state", "penstock");
                return Err(Halt::failed(
                    &step,
                    would_be_lost(name.trim_start_matches(OF_A_TRANSFORM)),
                ));
            }
        }
        Ok(())
    }

    /// Until the source has finished.
    pub async fn run(&self, reader: &mut ReadStage) -> Result<(), Halt> {
        loop {
            let deadline = self.attend_to_timers(reader).await?;
            match reader.next(deadline).await? {
                Next::Records(records, first) => self.pass_on(records, first, reader).await?,
                Next::Deadline => {}
                Next::Finished => break,
            }
        }
        for index in 0..self.slots.len() {
            self.tick(index, true, reader).await?;
        }
        Ok(())
    }

    /// A slow transform gets slices, so that each can be committed.
    async fn pass_on(
        &self,
        records: Batch,
        first: u64,
        reader: &mut ReadStage,
    ) -> Result<(), Halt> {
        // What a source without positions has queued may never come again, so no stop cuts it short.
        let since = reader.source.abilities().resume.then(Instant::now);
        let mut next = 0;
        while next < records.len() {
            let mut count = records.len() - next;
            if !self.slots.is_empty() {
                count = count.min(self.sizer.lock().limit());
            }
            let slice = records.slice(next..next + count);
            let mut batch = TrackedBatch::read(slice, first + next as u64);
            let result = self.apply(0, &mut batch, since).await;
            next += batch.input.count() as usize;
            if batch.input.count() > 0 {
                reader.send(batch).await;
            }
            result?;
        }
        Ok(())
    }

    /// Runs the ticks that are due, drops idle replicas, and says when to come back.
    async fn attend_to_timers(&self, reader: &mut ReadStage) -> Result<Option<Instant>, Halt> {
        // No commit may end there, so a tick waits for the end of a source's transaction.
        if reader.is_within_transaction() {
            return Ok(None);
        }
        let mut deadlines = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let is_due = |time: Option<Instant>| time.is_some_and(|it| it <= Instant::now());
            let next_tick = slot.instance.lock().await.next_tick;
            if is_due(next_tick) {
                self.tick(index, false, reader).await?;
            }
            let mut instance = slot.instance.lock().await;
            if is_due(instance.replicas.deadline()) {
                instance.replicas = Default::default();
            }
            deadlines.extend(
                instance
                    .next_tick
                    .into_iter()
                    .chain(instance.replicas.deadline()),
            );
        }
        Ok(deadlines.into_iter().min())
    }

    async fn tick(&self, index: usize, is_end: bool, reader: &mut ReadStage) -> Result<(), Halt> {
        let mut has_more = self.slots[index].instance.lock().await.next_tick.is_some();
        while has_more {
            let mut batches;
            (batches, has_more) = self.slots[index].tick(&self.chain, is_end).await?;
            for batch in &mut batches {
                self.apply(index + 1, batch, None).await?;
                forget_filtered(batch);
            }
            reader.send_together(batches).await;
            if has_more && self.chain.stop.is_cancelled() {
                return Err(Halt::Stopped);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Takes back what was stored for the source record `ordinal` and all after it.
    pub async fn roll_back(&self, ordinal: u64) {
        for slot in &self.slots {
            slot.roll_back((ordinal, 0)).await;
        }
    }

    /// Applies the transforms from the one at index `from`. On a halt, the batch is cut back to
    /// the source records before the one to blame, and those have been through every transform.
    /// It is also cut back, with no halt, if it grows too large or too slow. Its first record then
    /// stays. A stop may cut it short if it is part of work that began at `since`.
    pub async fn apply(
        &self,
        from: usize,
        batch: &mut TrackedBatch,
        since: Option<Instant>,
    ) -> Result<(), Halt> {
        let (mut result, started) = (Ok(()), Instant::now());
        let (read, base) = (batch.records.batch.clone(), batch.input.ordinals.start);
        let (mut changes, stats) = (Changes::default(), &self.chain.stats);
        for (index, slot) in self.slots[from..].iter().enumerate() {
            stats.took_in(slot.step(), batch.records.len());
            let _working = stats.working(slot.step());
            let pass = Pass {
                slot,
                chain: &self.chain,
                sizer: &self.sizer,
                batch,
                since,
                changes: &mut changes,
                is_first: index == 0,
                overran: false,
                unexplained: None,
            };
            let outcome = pass.run().await;
            batch.records.finish();
            if let Err((ordinal, halt)) = outcome {
                self.chain.take_back(&batch.truncate(ordinal));
                self.roll_back(ordinal).await;
                result = halt.map_or(Ok(()), Err);
            }
        }
        if changes.rewritten && !matches!(batch.input.kind, InputKind::Tick) {
            batch.made_from(read, base, changes.split);
        }
        (self.sizer.lock()).took(batch.input.count() as usize, started.elapsed());
        result
    }
}
