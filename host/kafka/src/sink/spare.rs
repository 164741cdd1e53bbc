//! A pipeline's second producer, which is sent the next transaction while the first commits.
//!
//! Kafka lets a producer send nothing from the start of a commit until its markers are written. So
//! the two take turns. Order holds, since one begins only when all that the other sent has arrived.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use penstock_core::Batch;

use super::sender::Sender;

/// It has a lock of its own, as the writer's is held throughout a commit.
#[derive(Clone, Default)]
pub struct Spare(Arc<Mutex<Turn>>);

#[derive(Default)]
struct Turn {
    sender: Option<Sender>,
    takes_records: bool,
}

impl Spare {
    pub fn replace(&self, sender: Option<Sender>) -> Option<Sender> {
        let mut turn = self.0.lock();
        turn.takes_records = false;
        std::mem::replace(&mut turn.sender, sender)
    }

    /// Has it take the records that follow those of `first`. False if there is no spare.
    pub fn follow(&self, first: &Sender) -> bool {
        let turn = &mut *self.0.lock();
        if let Some(sender) = &mut turn.sender {
            sender.topics = first.topics.clone();
            turn.takes_records = true;
        }
        turn.takes_records
    }

    /// Says how many of the first records it took.
    pub fn write(&self, records: &Batch) -> usize {
        let turn = &mut *self.0.lock();
        let sender = turn.sender.as_mut().filter(|_| turn.takes_records);
        sender.map_or(0, |it| it.write_first(records))
    }

    /// It takes no more records.
    pub fn stop(&self) -> Option<MappedMutexGuard<'_, Sender>> {
        let mut turn = self.0.lock();
        turn.takes_records = false;
        MutexGuard::try_map(turn, |it| it.sender.as_mut()).ok()
    }
}
