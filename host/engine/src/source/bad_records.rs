//! Has the bad records that a source has queued decided in one call, and skips each in its turn.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::queue::{Entry, Item};
use penstock_core::{Batch, Column, Error, Message, SharedRejection};

use super::handle::SourceHandle;
use crate::batch::{Dropped, InputKind, Records, Tag, TrackedBatch};
use crate::errors::{Chain, Foreseen};
use crate::memory;

#[derive(Default)]
pub struct BadRecords {
    foreseen: Option<Foreseen>,
    /// Those of their entries.
    sequences: VecDeque<u64>,
    /// How many of them have been skipped. Twice as many are asked about next, so that little is
    /// wasted where another stage's skips keep voiding the answers.
    used: usize,
}

/// A bad record that has just been taken from the queue.
#[derive(Clone, Copy)]
pub struct First<'a> {
    pub error: &'a Arc<Error>,
    pub message: &'a Message,
    pub instance: u64,
    pub sequence: u64,
    /// Whether the bad records right behind it may share its batch, and the good ones between them.
    pub joins_bad: bool,
    pub joins_good: bool,
}

/// Entries that have left the queue, as one batch.
pub struct Skipped {
    pub batch: TrackedBatch,
    /// Of the keys and values, good and bad.
    pub bytes: usize,
    /// Of the last entry.
    pub sequence: u64,
}

impl BadRecords {
    /// `None` if the record is still to be decided.
    pub async fn skip(
        &mut self,
        chain: &Chain,
        source: &SourceHandle,
        first: First<'_>,
    ) -> Option<Skipped> {
        if let Some(skipped) = self.take(chain, source, first).await {
            return Some(skipped);
        }
        let most = chain
            .window()
            .await
            .min(2 * std::mem::take(self).used.max(1));
        let mut queued = Queued::new(first, chain.number(0));
        (source.queue).look_ahead(|entry| queued.sequences.len() < most && queued.add(entry));
        if queued.sequences.len() < 2 {
            return None;
        }
        let step = source.step();
        self.foreseen = Some(
            chain
                .foresee(&step, &queued.records, queued.rejections)
                .await,
        );
        self.sequences = queued.sequences;
        self.take(chain, source, first).await
    }

    async fn take(
        &mut self,
        chain: &Chain,
        source: &SourceHandle,
        first: First<'_>,
    ) -> Option<Skipped> {
        let (foreseen, base) = (self.foreseen.as_mut()?, chain.number(0));
        if self.sequences.front() != Some(&first.sequence) || foreseen.ordinal(0) != Some(base) {
            return None;
        }
        let mut good = Vec::new();
        let choose = |foreseen: &Foreseen| {
            let (mut count, mut entries, mut end, mut bytes) = (1, 0, base + 1, 0);
            let topic = &first.message.topic;
            source.queue.look_ahead(|entry| {
                match &entry.item {
                    _ if !first.joins_bad || entry.boundaries.is_some() => return false,
                    _ if foreseen.ordinal(count).is_none() => return false,
                    Item::Records(it) if first.joins_good && it.topic() == topic => {
                        good.push((end, it.clone()));
                        (end, bytes) = (end + it.len() as u64, bytes + it.byte_size());
                    }
                    Item::Error(_, Some(_))
                        if entry.sequence == self.sequences[count]
                            && foreseen.ordinal(count) == Some(end) =>
                    {
                        (entries, count, end) = (count + good.len(), count + 1, end + 1);
                    }
                    _ => return false,
                }
                bytes < memory::batch_bytes()
            });
            // What follows a revoked record may be this copy's again, or have left the queue since.
            let are_joined = count > 1
                && !source.queue.is_revoked(topic, first.sequence)
                && source.queue.pass_over(entries, self.sequences[count - 1]);
            if are_joined { count } else { 1 }
        };
        let dropped = chain.skip_foreseen(foreseen, choose).await;
        let sequence = self.sequences.drain(..dropped.len()).next_back()?;
        self.used += dropped.len();
        let (batch, bytes) = join(&first.message.topic, good, dropped);
        Some(Skipped {
            batch,
            bytes,
            sequence,
        })
    }
}

/// The next bad records of one topic, with the ordinals that they will have.
struct Queued {
    records: Records,
    rejections: VecDeque<SharedRejection>,
    sequences: VecDeque<u64>,
    instance: u64,
    /// The ordinal of the next record.
    end: u64,
    bytes: usize,
}

impl Queued {
    fn new(first: First, ordinal: u64) -> Self {
        let (batch, tags) = (Batch::new(&*first.message.topic), Vec::new());
        let mut queued = Self {
            records: Records { batch, tags },
            rejections: VecDeque::new(),
            sequences: VecDeque::new(),
            instance: first.instance,
            end: ordinal,
            bytes: 0,
        };
        queued.add_bad(first.error, first.message, first.sequence);
        queued
    }

    /// False if nothing behind the entry can be foreseen.
    fn add(&mut self, entry: &Entry) -> bool {
        let (topic, room) = (
            self.records.batch.topic(),
            memory::batch_bytes().saturating_sub(self.bytes),
        );
        match &entry.item {
            _ if entry.instance != self.instance => return false,
            Item::Error(error, Some(it)) if it.topic == topic && it.record.byte_size() < room => {
                self.add_bad(error, it, entry.sequence);
            }
            Item::Error(..) => return false,
            Item::Records(it) => self.end += it.len() as u64,
            _ => {}
        }
        true
    }

    fn add_bad(&mut self, error: &Arc<Error>, message: &Message, sequence: u64) {
        let (index, last) = (
            self.records.len() as u32,
            self.rejections.back().map(|it| &it.error),
        );
        // Letters that share an error store it once.
        let error = last.filter(|&last| last == error).unwrap_or(error).clone();
        self.sequences.push_back(sequence);
        self.rejections.push_back(SharedRejection { index, error });
        self.records.batch.push(&message.id, &message.record);
        self.records.tags.push(Tag::new(self.end));
        (self.end, self.bytes) = (self.end + 1, self.bytes + message.record.byte_size());
    }
}

/// The skipped records, and the `good` batches between them, each of which comes with its ordinal.
/// Also gives the bytes of their keys and values.
fn join(topic: &str, good: Vec<(u64, Batch)>, dropped: Vec<Dropped>) -> (TrackedBatch, usize) {
    let (batch, tags) = (Batch::new(topic), Vec::new());
    let (base, topic) = (dropped[0].ordinal, batch.shared_topic().clone());
    let (mut ids, mut records) = (Column::default(), Records { batch, tags });
    let (mut good, mut bytes) = (good.into_iter().peekable(), 0);
    for skip in &dropped {
        while let Some((first, batch)) = good.next_if(|it| it.0 < skip.ordinal) {
            ids.extend(ids.ends.len(), batch.ids(), 0..batch.len());
            records.batch.extend(&batch, 0..batch.len());
            (records.tags).extend((first..).take(batch.len()).map(Tag::new));
        }
        let bad = skip.incident().expect("it was skipped").record();
        ids.push(ids.ends.len(), Some(bad.id()));
        bytes += bad.key().map_or(0, <[u8]>::len) + bad.value().map_or(0, <[u8]>::len);
    }
    records.finish();
    bytes += records.batch.payload_size();
    let (end, ids) = (base + ids.ends.len() as u64, Arc::new(ids));
    let mut batch = TrackedBatch::new(
        InputKind::Records { topic, ids, base },
        Batch::new(""),
        base,
    );
    (batch.input.ordinals.end, batch.records, batch.dropped) = (end, records, dropped);
    (batch, bytes)
}
