//! The way from the transforms to the sink. It is bounded in bytes, which gives backpressure, and
//! lets small batches gather while the sink is busy, to be written together.

use std::sync::Arc;

use futures::FutureExt as _;
use penstock_core::queue::ENTRY_OVERHEAD;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::coop::unconstrained;

use crate::batch::{BATCH_BYTES, TrackedBatch};
use crate::errors::Halt;
use crate::memory;

/// Full batches on the way: enough that neither end waits for the other's wake-up.
const BATCHES_IN_FLIGHT: usize = 4;
/// With so many times as much, transforms go on while the sink commits.
const DEEPER: usize = 4;
const ROOM: usize = DEEPER * BATCHES_IN_FLIGHT * BATCH_BYTES;

/// What the sink's side is sent, in order.
pub enum Event {
    /// A commit may end behind the last of them.
    Batches(Vec<TrackedBatch>),
    Idle,
    Barrier(oneshot::Sender<()>),
    /// `Ok` if the source has finished.
    End(Result<(), Halt>),
}

pub struct Sender {
    outbox: mpsc::UnboundedSender<(Event, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    pub has_transforms: bool,
}

pub struct Receiver {
    inbox: mpsc::UnboundedReceiver<(Event, OwnedSemaphorePermit)>,
    /// Taken while looking for a batch.
    held: Option<Event>,
}

/// Without transforms, the read queue is enough for the source to go on during a commit.
pub fn channel(has_transforms: bool) -> (Sender, Receiver) {
    let room = Arc::new(Semaphore::new(ROOM));
    let ((outbox, inbox), held) = (mpsc::unbounded_channel(), None);
    (
        Sender {
            outbox,
            room,
            has_transforms,
        },
        Receiver { inbox, held },
    )
}

impl Sender {
    /// If the receiver has ended, this does nothing, and the caller is about to be aborted.
    pub async fn send(&self, event: Event) {
        let size = match &event {
            Event::Batches(batches) => {
                // Where memory is short, a smaller batch counts as a full one.
                let full = memory::batch_bytes();
                let sizes = batches
                    .iter()
                    .map(|it| it.byte_size().min(full) * BATCH_BYTES / full);
                sizes.sum()
            }
            _ => ENTRY_OVERHEAD,
        };
        let is_deep = self.has_transforms && memory::has_room_for(DEEPER, ROOM);
        let size = ROOM.min(if is_deep { size } else { DEEPER * size });
        if let Ok(room) = self.room.clone().acquire_many_owned(size as u32).await {
            let _ = self.outbox.send((event, room));
        }
    }
}

impl Receiver {
    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Event {
        match self.held.take() {
            Some(held) => held,
            None => self.inbox.recv().await.expect("`End` comes first").0,
        }
    }

    /// The next event, if it has batches. Any other stays. A source that goes on is no longer idle,
    /// so that news is passed over. Nothing is lost if the future is dropped.
    pub async fn next_batches(&mut self) -> Option<Vec<TrackedBatch>> {
        while matches!(self.held, None | Some(Event::Idle)) {
            match self.inbox.recv().await?.0 {
                Event::Batches(batches) => {
                    self.held = None;
                    return Some(batches);
                }
                other => self.held = Some(other),
            }
        }
        None
    }

    /// The same, if they are here already.
    pub fn waiting_batches(&mut self) -> Option<Vec<TrackedBatch>> {
        unconstrained(self.next_batches()).now_or_never()?
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_none() && self.inbox.is_empty()
    }
}
