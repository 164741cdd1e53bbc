//! Which entries of a partition may be acknowledged. A broker takes an acknowledgement for the
//! whole entry, so each waits until all of its messages are settled. No I/O.

use std::collections::BTreeMap;

use crate::protocol::id::{EntryId, Id};

#[derive(Default)]
pub struct AckTracker {
    entries: BTreeMap<EntryId, Entry>,
    /// This and all before it are settled, even what the broker has yet to deliver again.
    through: Option<Id>,
    /// What the broker has yet to be told.
    pub due: Vec<EntryId>,
}

struct Entry {
    open: AckSet,
    /// The chunks before this one. `None` until the entry has been delivered.
    chunks: Option<Vec<EntryId>>,
}

/// A bit for each message of an entry that is not settled, laid out as in Pulsar's `ack_set`.
#[derive(Clone)]
pub struct AckSet(pub Vec<i64>);

impl AckSet {
    /// The messages from `first` on, of `count`.
    pub fn from(first: u32, count: u32) -> Self {
        let below =
            |end: u32, word: u32| ((1_u128 << end.saturating_sub(word * 64).min(64)) - 1) as i64;
        let words = (0..count.div_ceil(64)).map(|word| below(count, word) & !below(first, word));
        Self(words.collect())
    }

    pub fn has(&self, index: u32) -> bool {
        (self.0.get(index as usize / 64)).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    fn remove(&mut self, index: u32) {
        if let Some(word) = self.0.get_mut(index as usize / 64) {
            *word &= !(1 << (index % 64));
        }
    }

    fn keep(&mut self, others: &[i64]) {
        for (index, word) in self.0.iter_mut().enumerate() {
            *word &= others.get(index).unwrap_or(&0);
        }
    }
}

impl AckTracker {
    /// Notes a delivered entry, and gives those of its messages that are not settled. `ack_set` is
    /// the broker's own account of that, if it has one.
    pub fn deliver(
        &mut self,
        place: EntryId,
        count: u32,
        ack_set: &[i64],
        chunks: Vec<EntryId>,
    ) -> AckSet {
        let first = match self.through.map(Id::next) {
            Some((next, _)) if place < next => count,
            Some((next, index)) if place == next => index,
            _ => 0,
        };
        let mut open = AckSet::from(first, count);
        if !ack_set.is_empty() {
            open.keep(ack_set);
        }
        if let Some(known) = self.entries.get(&place) {
            open.keep(&known.open.0);
        }
        let entry = Entry {
            open: open.clone(),
            chunks: Some(chunks),
        };
        self.entries.insert(place, entry);
        self.release(place);
        open
    }

    /// Whether the entry has been delivered, and some of it is still on its way.
    pub fn holds(&self, place: EntryId) -> bool {
        (self.entries.get(&place)).is_some_and(|entry| entry.chunks.is_some())
    }

    /// Whether an entry before `place` is not settled.
    pub fn holds_before(&self, place: EntryId) -> bool {
        self.entries.range(..place).next().is_some()
    }

    pub fn settle(&mut self, id: Id) {
        let Some(index) = id.index else { return };
        let entry = self.entries.entry(id.place).or_insert_with(|| Entry {
            open: AckSet::from(0, id.count),
            chunks: None,
        });
        entry.open.remove(index);
        self.release(id.place);
    }

    /// Only entries that were delivered fall due: among the others may be the first chunks of a
    /// message that ends later.
    pub fn settle_through(&mut self, id: Id) {
        if Some(id.rank()) <= self.through.map(Id::rank) {
            return;
        }
        self.through = Some(id);
        let (next, index) = id.next();
        let later = self.entries.split_off(&next);
        for (place, entry) in std::mem::replace(&mut self.entries, later) {
            self.due.extend(entry.chunks.into_iter().flatten());
            self.due.push(place);
        }
        self.settle_before(next, index);
    }

    /// Settles the first messages of an entry that is known.
    fn settle_before(&mut self, place: EntryId, index: u32) {
        if let Some(entry) = self.entries.get_mut(&place) {
            (0..index).for_each(|index| entry.open.remove(index));
            self.release(place);
        }
    }

    fn release(&mut self, place: EntryId) {
        let is_settled = |entry: &Entry| entry.open.0.iter().all(|&word| word == 0);
        if self.entries.get(&place).is_some_and(is_settled) {
            let chunks = self.entries.remove(&place).and_then(|entry| entry.chunks);
            self.due.extend(chunks.into_iter().flatten());
            self.due.push(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn an_entry_is_due_when_all_of_its_messages_are_settled_and_no_sooner() {
        let place = |entry| EntryId { ledger: 3, entry };
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let counts: Vec<u32> = (0..6).map(|_| [1, 2, 64, 65][rng.usize(..4)]).collect();
            let ids = (0..).zip(&counts).flat_map(|(entry, &count)| {
                (0..count).map(move |index| Id::new(place(entry), index, count))
            });
            let ids: Vec<_> = ids.collect();
            let mut open: BTreeSet<_> = ids.iter().map(|id| id.rank()).collect();
            let mut acks = AckTracker::default();
            for (entry, &count) in (0..).zip(&counts) {
                acks.deliver(place(entry), count, &[], Vec::new());
            }
            while !open.is_empty() {
                let id = ids[rng.usize(..ids.len())];
                if rng.u8(..50) == 0 {
                    acks.settle_through(id);
                    open.retain(|rank| *rank > id.rank());
                } else if open.remove(&id.rank()) {
                    acks.settle(id);
                } else if open.iter().any(|(place, _)| *place == id.place) {
                    let again = acks.deliver(id.place, id.count, &[], Vec::new());
                    let is_open = |index| open.contains(&(id.place, Some(index)));
                    assert!((0..id.count).all(|index| again.has(index) == is_open(index)));
                }
                let done = |at: &EntryId| open.iter().all(|(place, _)| place != at);
                let expected: BTreeSet<_> = (0..6).map(place).filter(done).collect();
                assert_eq!(BTreeSet::from_iter(acks.due.clone()), expected);
            }
        }
    }

    #[test]
    fn chunks_go_with_their_message_and_not_with_what_lies_between_them() {
        let place = |entry| EntryId { ledger: 3, entry };
        let mut acks = AckTracker::default();
        acks.deliver(place(1), 1, &[], Vec::new());
        acks.deliver(place(2), 1, &[], vec![place(0)]);
        acks.settle_through(Id::new(place(1), 0, 1));
        assert_eq!(acks.due, [place(1)]);
        acks.settle_through(Id::new(place(2), 0, 1));
        assert_eq!(acks.due, [1, 0, 2].map(place));
    }
}
