//! The way from the intake to the writer. It is bounded in bytes, so that small parcels gather
//! while the sink is busy, and can be written together.

use std::sync::Arc;

use penstock_core::queue::ENTRY_OVERHEAD;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Halt;
use super::parcel::{BATCH_BYTES, Parcel};

/// Full parcels on the way: enough that neither end waits for the other's wake-up.
const PARCELS_IN_FLIGHT: usize = 4;

/// What the writer is sent, in order.
pub(super) enum Delivery {
    Parcel(Parcel),
    Idle,
    Barrier(oneshot::Sender<()>),
    /// `Ok` if the source has finished.
    End(Result<(), Halt>),
}

pub(super) struct Sender {
    channel: mpsc::UnboundedSender<(Delivery, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

pub(super) struct Receiver {
    channel: mpsc::UnboundedReceiver<(Delivery, OwnedSemaphorePermit)>,
    /// Taken while looking for a parcel.
    held: Option<Delivery>,
}

pub(super) fn channel() -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let sender = Sender {
        channel: sender,
        room: Arc::new(Semaphore::new(PARCELS_IN_FLIGHT * BATCH_BYTES)),
    };
    let receiver = Receiver {
        channel: receiver,
        held: None,
    };
    (sender, receiver)
}

impl Sender {
    /// If the writer has ended, this does nothing, and the caller is about to be aborted.
    pub async fn send(&self, delivery: Delivery) {
        let size = match &delivery {
            Delivery::Parcel(parcel) => parcel.byte_size().min(BATCH_BYTES),
            _ => ENTRY_OVERHEAD,
        };
        if let Ok(room) = self.room.clone().acquire_many_owned(size as u32).await {
            let _ = self.channel.send((delivery, room));
        }
    }
}

impl Receiver {
    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Delivery {
        match self.held.take() {
            Some(held) => held,
            None => (self.channel.recv().await.map(|(delivery, _)| delivery))
                .expect("the intake says when it ends"),
        }
    }

    /// The next delivery, if it is here already and is a parcel. A source that has gone on since
    /// is no longer idle, so that news is passed over.
    pub fn waiting_parcel(&mut self) -> Option<Parcel> {
        while matches!(self.held, None | Some(Delivery::Idle)) {
            match self.channel.try_recv().ok()?.0 {
                Delivery::Parcel(parcel) => {
                    self.held = None;
                    return Some(parcel);
                }
                other => self.held = Some(other),
            }
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_none() && self.channel.is_empty()
    }
}
