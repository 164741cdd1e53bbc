//! Keeps count of the transactions that have been read, by their GTIDs.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::checkpoint::{Checkpoint, Handover};
use crate::gtid::{Gtid, GtidSet};
use crate::id::{RestartPoint, Tally};

#[derive(Default)]
pub struct History {
    /// All before the decoder's position. `None` while that is not known.
    pub done: Option<GtidSet>,
    pub handover: Option<Handover>,
    /// Whether the last transaction had no GTID, or the next will have none.
    pub is_anonymous: bool,
    /// The transaction that is being read, or else the one that would follow the last in number.
    next: Option<Gtid>,
    pub is_inside: bool,
    /// What was done before each undecided XA transaction.
    before_xa: BTreeMap<RestartPoint, GtidSet>,
    /// The XA restart point of the last checkpoint, if that checkpoint still holds.
    saved_for: Option<Option<RestartPoint>>,
    /// A transaction of which this server has other rows than the one before it.
    pub diverged: Option<Gtid>,
}

/// Numbers the records of a transaction. Unlike its events, they are the same on every server.
#[derive(Default)]
pub struct Counter {
    last: Cell<Tally>,
    /// The last record that an earlier server gave, until it has been met here.
    awaited: Cell<Option<Tally>>,
    /// An earlier server gave them all.
    pub is_given: bool,
}

impl History {
    /// The number for ids.
    pub fn number(&self) -> Option<u64> {
        self.next.as_ref().map(|next| next.number)
    }

    /// A transaction starts at this mark.
    pub fn begin(&mut self, gtid: Option<Gtid>, mark: u64) -> Counter {
        let has_passed = self.handover.take_if(|it| it.until <= mark).is_some();
        if has_passed || gtid != self.next || gtid.is_none() != self.is_anonymous {
            self.saved_for = None;
        }
        let mut counter = Counter::default();
        if let (Some(handover), Some(gtid)) = (&self.handover, &gtid) {
            let begun = handover.begun.iter().find(|(begun, _)| begun == gtid);
            counter.awaited.set(begun.map(|(_, tally)| *tally));
            counter.is_given = handover.done.contains(gtid);
        }
        (self.is_anonymous, self.is_inside, self.next) = (gtid.is_none(), true, gtid);
        counter
    }

    /// The transaction has given all of its records. Does nothing outside one.
    pub fn end(&mut self, counter: &Counter) {
        let (true, Some(next)) = (std::mem::take(&mut self.is_inside), &mut self.next) else {
            return;
        };
        if counter.awaited.get().is_some() {
            self.diverged = Some(next.clone());
        }
        if let Some(done) = &mut self.done {
            done.insert(next);
        }
        next.number = next.number.saturating_add(1);
    }

    /// The transaction, which starts there, is a prepared one.
    pub fn note_prepared(&mut self, start: RestartPoint) {
        self.before_xa
            .extend(self.done.clone().map(|done| (start, done)));
    }

    /// Whether the ids from here on need a new checkpoint. `xa` is what holds their restart back.
    pub fn needs_checkpoint(&mut self, xa: Option<RestartPoint>) -> bool {
        while let Some(oldest) = self.before_xa.first_entry()
            && xa.is_none_or(|xa| *oldest.key() < xa)
        {
            oldest.remove();
        }
        self.saved_for != Some(xa)
    }

    pub fn checkpoint(
        &mut self,
        origin: &str,
        id: &[u8],
        xa: Option<RestartPoint>,
    ) -> Option<Checkpoint> {
        self.saved_for = Some(xa);
        let restart = match xa {
            Some(start) => Some(self.before_xa.get(&start)?.clone()),
            None => None,
        };
        Some(Checkpoint {
            origin: origin.to_owned(),
            id: hex::encode(id),
            done: self.done.clone()?,
            restart,
            run: self.next.clone(),
            is_anonymous: self.is_anonymous,
            handover: self.handover.clone(),
        })
    }
}

impl Counter {
    /// Counts a record, and gives its tally unless an earlier server gave it. `name` tells it from
    /// most others.
    pub fn count(&self, name: &[u8]) -> Option<Tally> {
        let tally = Tally {
            records: self.last.get().records.wrapping_add(1),
            sum: crc32fast::hash(name),
            has_tombstone: false,
        };
        self.last.set(tally);
        let awaited = self.awaited.get();
        if awaited.is_some_and(|it| (it.records, it.sum) == (tally.records, tally.sum)) {
            self.last.set(awaited?);
            self.awaited.set(None);
        }
        awaited.is_none().then_some(tally)
    }

    /// The same for the tombstone of the last record.
    pub fn tombstone(&self) -> Option<Tally> {
        let last = self.last.get();
        (self.awaited.get().is_none() && !last.has_tombstone).then_some(Tally {
            has_tombstone: true,
            ..last
        })
    }

    /// Its records are not being counted, as an earlier connection got past them all.
    pub fn pass(&self) {
        self.awaited.set(None);
    }
}
