//! Which of a topic's records a consumer has received and acknowledged. No I/O.

use std::collections::{BTreeSet, VecDeque};

use crate::model::MessageId;

#[derive(Default)]
pub(super) struct Ledger {
    /// Received, and not yet behind the position. Ids rise.
    held: VecDeque<Held>,
    /// This record and all before it are settled.
    position: Option<MessageId>,
    /// The last id received since the last seek.
    received: Option<MessageId>,
    /// The highest id received before any seek.
    stale_through: Option<MessageId>,
    /// Acknowledged singly before they were received.
    early: BTreeSet<MessageId>,
}

struct Held {
    id: MessageId,
    /// Counts the consumer's receipts, so an acknowledgement cannot apply to a later one.
    receipt: u64,
    settled: bool,
}

/// What an id means to the ledger.
#[derive(PartialEq)]
pub(super) enum Standing {
    Held,
    /// It may have been received before a seek, and has not been since.
    Stale,
    /// Only the source can say whether it is an id of this topic.
    Unknown,
}

impl Ledger {
    /// Notes a record, or with `settled` an advance. False if it needs no delivery.
    pub fn receive(&mut self, id: MessageId, receipt: u64, settled: bool) -> bool {
        self.received = Some(id.clone());
        if self
            .position
            .as_ref()
            .is_some_and(|position| id <= *position)
            || self.find(&id).is_some()
        {
            return false;
        }
        let settled = self.early.remove(&id) || settled;
        self.held.push_back(Held {
            id,
            receipt,
            settled,
        });
        !settled
    }

    /// For an acknowledgement that was made after `receipts` receipts.
    pub fn standing(&self, id: &MessageId, receipts: u64) -> Standing {
        let was_received = Some(id) <= self.stale_through.as_ref();
        match self.find(id) {
            Some(index) if self.held[index].receipt < receipts || !was_received => Standing::Held,
            Some(_) => Standing::Stale,
            None if was_received && Some(id) > self.received.as_ref() => Standing::Stale,
            None => Standing::Unknown,
        }
    }

    pub fn acknowledge(&mut self, id: &MessageId, cumulative: bool) {
        if Some(id) <= self.position.as_ref() {
            return;
        }
        if cumulative {
            self.held.retain(|held| held.id > *id);
            self.early.retain(|early| early > id);
            self.held.push_front(Held {
                id: id.clone(),
                receipt: 0,
                settled: true,
            });
        } else if let Some(index) = self.find(id) {
            self.held[index].settled = true;
        } else if Some(id) > self.received.as_ref() {
            self.early.insert(id.clone());
        }
    }

    /// Moves the position over the unbroken run of settled records, and gives it if it moved.
    pub fn settle(&mut self) -> Option<MessageId> {
        let run = self.held.iter().take_while(|held| held.settled).count();
        self.position = Some(self.held.drain(..run).next_back()?.id);
        self.position.clone()
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    /// The topic is now read from elsewhere, so nothing received so far can be acknowledged.
    pub fn restart(&mut self) {
        let stale_through = self.stale_through.take().max(self.received.take());
        *self = Self {
            stale_through,
            ..Self::default()
        };
    }

    fn find(&self, id: &MessageId) -> Option<usize> {
        self.held.binary_search_by(|held| held.id.cmp(id)).ok()
    }
}
