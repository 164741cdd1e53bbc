//! Shares one memory budget among the pipelines of a process, by backpressure.
//!
//! A pipeline's read queue, batches and transactions are each a fixed part of its share. Batches
//! go by the pipelines that run, since a guest's memory never shrinks from the largest that it has
//! seen. Transactions go by those that are busy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use penstock_core::queue::CAPACITY;
use tokio::sync::Notify;

use crate::batch::BATCH_BYTES;

/// What the process takes with no records: its code, compiled plugins and the state's caches.
const RESERVED_BYTES: usize = 96 << 20;
/// Below these, what each call and each commit costs would be most of the work.
const LEAST_BATCH_BYTES: usize = 16 << 10;
const LEAST_COMMIT_BYTES: usize = 128 << 10;
/// A share holds so many batches: 8 in the queue, 4 on the way to the sink, several in each guest
/// and between them, and the rest for the transaction and for what the allocator cannot reuse.
const BATCHES_PER_SHARE: usize = 64;
const TRANSACTIONS_PER_SHARE: usize = 4;
/// A smaller commit leaves nothing worth giving back.
const LARGE_COMMIT_BYTES: usize = 256 << 10;

static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static BUSY: AtomicUsize = AtomicUsize::new(0);
static FREED: Notify = Notify::const_new();

/// Until this is called there is no bound but each pipeline's own.
pub fn set_budget(bytes: u64) {
    BUDGET.store(bytes.try_into().unwrap_or(usize::MAX), Relaxed);
}

/// Ready once a pipeline has freed much memory since this was last ready.
pub async fn freed() {
    FREED.notified().await;
}

fn share(among: &AtomicUsize) -> usize {
    BUDGET.load(Relaxed).saturating_sub(RESERVED_BYTES) / among.load(Relaxed).max(1)
}

pub(crate) fn batch_bytes() -> usize {
    (share(&RUNNING) / BATCHES_PER_SHARE).clamp(LEAST_BATCH_BYTES, BATCH_BYTES)
}

pub(crate) fn queue_bytes() -> usize {
    batch_bytes() * (CAPACITY / BATCH_BYTES)
}

pub(crate) fn commit_bytes() -> usize {
    (share(&BUSY) / TRANSACTIONS_PER_SHARE).max(LEAST_COMMIT_BYTES)
}

/// Whether a pipeline can afford so many things that take `bytes` each.
pub(crate) fn has_room_for(count: usize, bytes: usize) -> bool {
    share(&RUNNING) / 2 / count >= bytes
}

/// Counts a pipeline as running until it is dropped.
pub(crate) struct Share {
    is_busy: bool,
}

impl Share {
    pub fn claim() -> Self {
        RUNNING.fetch_add(1, Relaxed);
        Self { is_busy: false }
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => _ = BUSY.fetch_add(1, Relaxed),
            (true, false) => _ = BUSY.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set_busy(false);
        RUNNING.fetch_sub(1, Relaxed);
    }
}

/// A transaction of this size has ended.
pub(crate) fn note_freed(bytes: usize) {
    if bytes >= LARGE_COMMIT_BYTES {
        FREED.notify_one();
    }
}
