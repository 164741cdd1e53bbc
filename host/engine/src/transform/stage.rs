//! The transform stage: takes batches from the read stage, and applies each transform in turn.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::{Plugin, Transform};
use tokio::time::Instant;

use super::pass::{Changes, Pass};
use super::slot::Slot;
use crate::batch::TrackedBatch;
use crate::errors::{Chain, Halt};
use crate::sizing::Sizer;
use crate::source::ReadStage;

pub struct Transforms {
    pub slots: Vec<Slot>,
    /// In source records, for all the transforms together.
    sizer: Mutex<Sizer>,
    chain: Arc<Chain>,
}

impl Transforms {
    pub fn new(plugins: Vec<Plugin<dyn Transform>>, chain: Arc<Chain>) -> Self {
        let slot = |(number, plugin)| Slot::new(number, plugin, &chain);
        Self {
            slots: (1..).zip(plugins).map(slot).collect(),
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

    /// Until the source has finished. A slow transform gets slices, so that each can be committed.
    pub async fn run(&self, reader: &mut ReadStage) -> Result<(), Halt> {
        while let Some((records, first)) = reader.next().await? {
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
        }
        Ok(())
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
                result = halt.map_or(Ok(()), Err);
            }
        }
        if changes.rewritten {
            batch.made_from(read, base, changes.split);
        }
        (self.sizer.lock()).took(batch.input.count() as usize, started.elapsed());
        result
    }
}
