//! Transforms that hold records back in their store, and give them on a tick.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::{Batch, Column, Context, Error, Released, StateStore, Transform, code};
use tokio::time::Instant;

use crate::batch::{InputKind, Reason, Records, Tag, TrackedBatch, tick_id};
use crate::call::guarded;

/// A transform that asks for less would leave no time for records.
const LEAST_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_secs(5_000_000);

pub fn after(interval: Duration) -> Instant {
    Instant::now() + interval.clamp(LEAST_INTERVAL, MAX_INTERVAL)
}

/// What the host keeps in the store of a transform that has ticks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Note {
    /// How many records it has given on ticks, from which their ids are made.
    released: u64,
    /// It has had records since it last gave all that it held.
    may_hold: bool,
}

impl Note {
    fn read(store: &StateStore) -> Result<Self, Error> {
        let bytes = store.note()?.unwrap_or_default();
        Ok(bytes
            .split_first_chunk()
            .map_or(Self::default(), |(count, rest)| Self {
                released: u64::from_le_bytes(*count),
                may_hold: rest == [1],
            }))
    }

    fn write(self, store: &StateStore) {
        store.set_note(
            Some(0),
            [&self.released.to_le_bytes()[..], &[self.may_hold.into()]].concat(),
        );
    }

    /// Before a call to `apply`, with whose first record this is saved.
    pub fn may_hold(store: &StateStore) -> Result<(), Error> {
        let note = Self::read(store)?;
        if !note.may_hold {
            Self {
                may_hold: true,
                ..note
            }
            .write(store);
        }
        Ok(())
    }

    pub fn holds_records(store: &StateStore) -> Result<bool, Error> {
        let holds = || Ok(Self::read(store)?.may_hold && !store.scan("", None)?.is_empty());
        store.end_call(holds(), |_| Ok((0, 0)))
    }
}

pub fn would_be_lost(plugin: &str) -> Error {
    let message = format!(
        "`{plugin}` has held records back, and nothing in the pipeline would now give them. Put \
         the transform back as it was, then run `penstock pause` and `penstock drain` before the change"
    );
    Error::fatal(code::INVALID_CONFIG, message)
}

/// Has a transform give what is due, with topics and ids. `ordinal` is told how many batches
/// there are, unless the tick did nothing, and says with which record its writes are saved.
pub async fn tick(
    transform: &mut dyn Transform,
    context: &Context,
    is_end: bool,
    ordinal: impl FnOnce(usize) -> u64,
) -> Result<Released, Error> {
    let store = &context.store;
    let released = guarded(transform.tick(is_end))
        .await
        .and_then(|mut released| {
            let before = Note::read(store)?;
            let mut note = Note {
                may_hold: before.may_hold && (!is_end || released.more),
                ..before
            };
            released.batches.retain(|batch| !batch.is_empty());
            for batch in &mut released.batches {
                let mut ids = Column::default();
                for len in 0..batch.len() {
                    note.released += 1;
                    ids.push(len, Some(&tick_id(note.released)));
                }
                let topic = Some(batch.topic())
                    .filter(|it| !it.is_empty())
                    .unwrap_or(&context.step);
                *batch = batch.clone().placed(Arc::from(topic), ids);
            }
            if note != before {
                note.write(store);
            }
            Ok(released)
        });
    let count = released.as_ref().map_or(0, |it| it.batches.len());
    let has_done = released.is_ok() && store.staged_bytes() > 0;
    let last = if has_done { ordinal(count) } else { 0 };
    store.end_call(released, |_| Ok((last, 0)))
}

pub fn tracked((ordinal, batch): (u64, Batch)) -> TrackedBatch {
    let mut tracked = TrackedBatch::new(InputKind::Tick, Batch::new(""), ordinal);
    let tags = (0..batch.len() as u32)
        .map(|part| Tag { ordinal, part })
        .collect();
    (tracked.input.ordinals.end, tracked.records) = (ordinal + 1, Records { batch, tags });
    tracked
}

/// After the later transforms: what they filtered out was no source record, and is not counted.
pub fn forget_filtered(batch: &mut TrackedBatch) {
    batch
        .dropped
        .retain(|it| !matches!(it.reason, Reason::Filtered));
}
