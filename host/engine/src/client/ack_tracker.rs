//! Which of a topic's records a consumer has received and acknowledged. No I/O.

use std::collections::{BTreeSet, VecDeque};

use penstock_core::{MessageId, Position};

#[derive(Default)]
pub struct AckTracker {
    /// Met, and not yet behind the position. Ids rise, and the first is never settled.
    held: VecDeque<Held>,
    /// This record and all before it are settled.
    position: Option<MessageId>,
    /// The position has moved since it was last saved.
    pub unsaved: bool,
    /// Where reading began. Acknowledging anything earlier would move the position back.
    start: Option<MessageId>,
    /// The last id that the source has come to.
    last: Option<MessageId>,
    /// The first and the last id handed out since reading began.
    received: Option<(MessageId, MessageId)>,
    /// The highest id handed out before that.
    stale_through: Option<MessageId>,
    /// Acknowledged singly before they were met.
    early: BTreeSet<MessageId>,
}

struct Held {
    id: MessageId,
    /// Counts the consumer's receipts, so an acknowledgement cannot apply to a later one.
    receipt: u64,
    settled: bool,
}

/// What an id means to the tracker.
pub enum Standing {
    Held,
    /// It may have been received before a seek, and has not been since.
    Stale,
    /// Only the source can say whether it is an id of this topic.
    Unknown,
}

impl AckTracker {
    /// The topic is now read from `from`, or from somewhere unknown. Nothing received so far can
    /// be acknowledged.
    pub fn restart(&mut self, from: Option<&Position>) {
        let received = self.received.take().map(|(_, last)| last);
        *self = Self {
            stale_through: self.stale_through.take().max(received),
            ..Self::default()
        };
        match from {
            Some(Position::After(id)) => {
                (self.position, self.last) = (Some(id.clone()), Some(id.clone()));
            }
            Some(Position::At(id)) => self.start = Some(id.clone()),
            _ => {}
        }
    }

    /// Notes a record, and says whether it is to be handed out.
    pub fn receive(&mut self, id: &MessageId, receipt: u64) -> bool {
        if !self.meet(id, receipt) {
            return false;
        }
        if self.early.remove(id) {
            self.acknowledge(id, false);
            return false;
        }
        match &mut self.received {
            Some((_, last)) => last.clone_from(id),
            None => self.received = Some((id.clone(), id.clone())),
        }
        true
    }

    /// Notes input that held no record.
    pub fn advance(&mut self, id: &MessageId) {
        if self.last.as_ref() != Some(id) && self.meet(id, 0) {
            self.acknowledge(id, false);
        }
    }

    /// For an acknowledgement that was made after `receipts` receipts.
    pub fn standing(&self, id: &MessageId, receipts: u64) -> Standing {
        let before = Some(id) <= self.stale_through.as_ref();
        let since = matches!(&self.received, Some((first, last)) if (first..=last).contains(&id));
        match self.find(id) {
            _ if before && !since => Standing::Stale,
            Some(index) if before && self.held[index].receipt >= receipts => Standing::Stale,
            Some(_) => Standing::Held,
            None => Standing::Unknown,
        }
    }

    pub fn acknowledge(&mut self, id: &MessageId, cumulative: bool) {
        if Some(id) <= self.position.as_ref() || Some(id) < self.start.as_ref() {
            return;
        }
        if cumulative {
            let covered = self.held.partition_point(|held| held.id <= *id);
            self.held.drain(..covered);
            self.early = self.early.split_off(id);
            (self.position, self.unsaved) = (Some(id.clone()), true);
        } else if let Some(index) = self.find(id) {
            self.held[index].settled = true;
        } else if Some(id) > self.last.as_ref() {
            self.early.insert(id.clone());
        }
        while let Some(held) = self.held.pop_front_if(|held| held.settled) {
            (self.position, self.unsaved) = (Some(held.id), true);
        }
    }

    /// The position, if it has yet to be saved.
    pub fn take_unsaved(&mut self) -> Option<MessageId> {
        std::mem::take(&mut self.unsaved).then(|| self.position.clone())?
    }

    /// The receipt of the oldest record that is not settled.
    pub fn first_unsettled(&self) -> Option<u64> {
        self.held.front().map(|held| held.receipt)
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    /// Holds an id that the source has come to, unless it is behind the position.
    fn meet(&mut self, id: &MessageId, receipt: u64) -> bool {
        // Ids fall only when the source has reset the topic, and these are then other records.
        if Some(id) <= self.last.as_ref() {
            self.restart(None);
        }
        if self.last.replace(id.clone()).is_none() {
            self.start = Some(id.clone());
        }
        let ahead = Some(id) > self.position.as_ref();
        if ahead {
            self.held.push_back(Held {
                id: id.clone(),
                receipt,
                settled: false,
            });
        }
        ahead
    }

    fn find(&self, id: &MessageId) -> Option<usize> {
        self.held.binary_search_by(|held| held.id.cmp(id)).ok()
    }
}
