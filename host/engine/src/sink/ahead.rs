//! Keeps a sink busy during a commit, if it can begin its next transaction meanwhile.
//!
//! Nothing is decided here. Records that the sink does not take, or gives up with a failed commit,
//! are unsent writes of the next transaction like any others.

use std::sync::Arc;

use penstock_core::{Link, schema};
use tokio_util::sync::CancellationToken;

use super::writer::Writer;
use crate::batch::TrackedBatch;
use crate::channel::Receiver;
use crate::errors::Call;

/// The batches that come during one commit.
pub struct Ahead<'a> {
    events: &'a mut Receiver,
    /// The bytes that may still be added.
    room: usize,
    batches: Vec<TrackedBatch>,
    /// How many of their first records the sink took.
    taken: usize,
}

/// The way into the sink's next transaction.
pub struct Next {
    link: Arc<dyn Link>,
    wants_schemas: bool,
    most_records: usize,
}

impl<'a> Ahead<'a> {
    pub fn new(events: &'a mut Receiver, room: usize) -> Self {
        Self {
            events,
            room,
            batches: Vec::new(),
            taken: 0,
        }
    }

    /// Once the open transaction is flushed. `None` unless the channel's records are next in turn.
    pub async fn begin(&self, writer: &mut Writer) -> Option<Next> {
        if !(self.batches.is_empty() && writer.later.is_empty() && writer.halt.is_none()) {
            return None;
        }
        Some(Next {
            link: writer.session.begin_next().await?,
            wants_schemas: writer.session.declaration.schemas,
            most_records: writer.transactions.limit(),
        })
    }

    /// Writes batches as they come, for as long as `commit` takes.
    pub async fn during<T>(&mut self, next: Next, commit: impl Future<Output = T>) -> T {
        let ended = CancellationToken::new();
        let commit = async {
            let _ends = ended.drop_guard_ref();
            commit.await
        };
        let write = async {
            while let Some(Some(batches)) =
                ended.run_until_cancelled(self.events.next_batches()).await
                && self.write(&next, batches).await
            {}
        };
        tokio::join!(commit, write).0
    }

    /// Says whether more may follow.
    async fn write(&mut self, next: &Next, batches: Vec<TrackedBatch>) -> bool {
        let mut is_whole = true;
        for batch in batches {
            let len = batch.records.len();
            is_whole &= len <= next.most_records - self.taken;
            if is_whole && len > 0 {
                let records = schema::shown(&batch.records.batch, next.wants_schemas);
                let taken = next.link.write_next(&records).await;
                (self.taken, is_whole) = (self.taken + taken, taken == len);
            }
            self.room = self.room.saturating_sub(batch.byte_size());
            self.batches.push(batch);
        }
        is_whole && self.room > 0
    }

    /// After the commit: makes the batches the writer's open transaction. False if there are none.
    pub async fn hand_over(self, writer: &mut Writer) -> bool {
        let is_held = writer.session.enter_next(self.taken > 0);
        let count = self.batches.len();
        self.batches.into_iter().for_each(|it| writer.add(it));
        if writer.open.inputs.len() < count {
            // Some have been revoked.
            writer.rewind().await;
        } else if is_held {
            writer.open.mark_taken(self.taken);
            writer.sent = self.taken;
            writer.evidence.passed(Call::Write);
        }
        count > 0
    }
}
