//! Keeps a source's transactions whole on their way to the sink. Transforms and failures cut
//! batches anywhere, and the sink's side commits whatever it has been sent.

use tokio::sync::oneshot;

use crate::batch::TrackedBatch;
use crate::channel::{Event, Sender};

/// The read queue decides which transactions fit the commit size. One is given up here only if
/// transforms make it this many times as large.
const MAX_GROWTH: usize = 4;

pub struct WholeTransactions {
    pub sink: Sender,
    /// What has come since the last boundary.
    batches: Vec<TrackedBatch>,
    barriers: Vec<oneshot::Sender<()>>,
    bytes: usize,
    max_bytes: usize,
}

impl WholeTransactions {
    pub fn new(sink: Sender, commit_bytes: usize) -> Self {
        Self {
            sink,
            batches: Vec::new(),
            barriers: Vec::new(),
            bytes: 0,
            max_bytes: commit_bytes.saturating_mul(MAX_GROWTH),
        }
    }

    /// Whether it holds the start of a transaction.
    pub fn is_within(&self) -> bool {
        !self.batches.is_empty()
    }

    pub async fn send(&mut self, mut batch: TrackedBatch) {
        let end = batch.input.ordinals.end;
        if let Some(boundary) = batch.input.last_boundary(end) {
            let rest = (boundary < end).then(|| batch.split_off(boundary));
            self.batches.push(batch);
            self.release().await;
            let Some(rest) = rest else { return };
            batch = rest;
        }
        self.bytes += batch.byte_size();
        self.batches.push(batch);
        if self.bytes > self.max_bytes {
            (self.batches.iter_mut()).for_each(|batch| batch.input.boundaries = None);
            self.release().await;
        }
    }

    pub async fn barrier(&mut self, reply: oneshot::Sender<()>) {
        match self.is_within() {
            true => self.barriers.push(reply),
            false => self.sink.send(Event::Barrier(reply)).await,
        }
    }

    /// Sends on all that it holds.
    pub async fn release(&mut self) {
        self.bytes = 0;
        if self.is_within() {
            let batches = std::mem::take(&mut self.batches);
            self.sink.send(Event::Batches(batches)).await;
        }
        for reply in std::mem::take(&mut self.barriers) {
            self.sink.send(Event::Barrier(reply)).await;
        }
    }
}
