//! Gathers the bad records that a source has queued, for the handlers to decide in one call.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::queue::{Entry, Item};
use penstock_core::{Batch, Column, Error, Message, SharedRejection};

use crate::batch::{Dropped, InputKind, Records, Tag, TrackedBatch};
use crate::memory;

/// Consecutive entries of one topic, of which the first is a bad record.
pub struct Run {
    pub bad: Records,
    pub rejections: VecDeque<SharedRejection>,
    /// For each bad record: how many entries have followed the first, and the sequence of its own.
    places: Vec<(usize, u64)>,
    /// The good records between them, with the ordinal of each batch.
    good: Vec<(u64, Batch)>,
    takes_good: bool,
    instance: u64,
    /// The ordinal of the next record.
    end: u64,
    bytes: usize,
}

impl Run {
    /// Without `takes_good`, a good record ends it.
    pub fn new(topic: &str, instance: u64, first: u64, takes_good: bool) -> Self {
        let (batch, tags) = (Batch::new(topic), Vec::new());
        Self {
            bad: Records { batch, tags },
            rejections: VecDeque::new(),
            places: Vec::new(),
            good: Vec::new(),
            takes_good,
            instance,
            end: first,
            bytes: 0,
        }
    }

    /// False if the entry is no part of it.
    pub fn add(&mut self, entry: &Entry) -> bool {
        let (topic, room) = (
            self.bad.batch.topic(),
            memory::batch_bytes().saturating_sub(self.bytes),
        );
        match &entry.item {
            _ if entry.instance != self.instance || entry.boundaries.is_some() => return false,
            Item::Error(error, Some(it)) if it.topic == topic && it.record.byte_size() < room => {
                self.add_bad(error, it, entry.sequence);
            }
            Item::Records(it)
                if self.takes_good && it.topic() == topic && it.byte_size() < room =>
            {
                self.good.push((self.end, it.clone()));
                (self.end, self.bytes) = (self.end + it.len() as u64, self.bytes + it.byte_size());
            }
            _ => return false,
        }
        true
    }

    pub fn add_bad(&mut self, error: &Arc<Error>, message: &Message, sequence: u64) {
        let (index, last) = (self.bad.len(), self.rejections.back().map(|it| &it.error));
        // Letters that share an error store it once.
        let error = last.filter(|&last| last == error).unwrap_or(error).clone();
        self.places.push((index + self.good.len(), sequence));
        self.rejections.push_back(SharedRejection {
            index: index as u32,
            error,
        });
        self.bad.batch.push(&message.id, &message.record);
        self.bad.tags.push(Tag::new(self.end));
        (self.end, self.bytes) = (self.end + 1, self.bytes + message.record.byte_size());
    }

    /// Of the bad record at `index`. See `places`.
    pub fn place(&self, index: usize) -> (usize, u64) {
        self.places[index]
    }

    /// All up to the last of the first bad records, which are `dropped`. Also gives the bytes of
    /// their keys and values.
    pub fn into_batch(self, dropped: Vec<Dropped>) -> (TrackedBatch, usize) {
        let (base, topic) = (dropped[0].ordinal, self.bad.batch.shared_topic().clone());
        let (mut ids, mut records) = (Column::default(), self.bad.slice(0..0));
        let (mut good, mut bytes) = (self.good.into_iter().peekable(), 0);
        for (bad, Dropped { ordinal, .. }) in self.bad.batch.iter().zip(&dropped) {
            while let Some((first, batch)) = good.next_if(|it| it.0 < *ordinal) {
                ids.extend(ids.ends.len(), batch.ids(), 0..batch.len());
                records.batch.extend(&batch, 0..batch.len());
                records
                    .tags
                    .extend((first..).take(batch.len()).map(Tag::new));
            }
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
}
