//! Holds a transaction's changes until its end. A server logs rows and then their rollback if the
//! transaction has also done something that cannot be undone, such as writing to a MyISAM table.

use std::mem;
use std::ops::{Range, RangeInclusive};

use super::pending::Pending;

/// A transaction with more than this is read twice: first to learn its end, and then for its rows.
const MAX_HELD_BYTES: usize = 16 << 20;

/// Events are known by their numbers, as in [`Pending`].
#[derive(Default)]
pub struct Transaction {
    held: Vec<Pending>,
    bytes: usize,
    /// The first event that was held, once there is too much to hold.
    overflow: Option<u32>,
    savepoints: Vec<(String, u32)>,
    undone: Undone,
    /// For an XA transaction, whose end may lie far off, all is held.
    pub is_xa: bool,
    /// Known once it has ended.
    pub xid: String,
}

pub enum Ending {
    Held(Vec<Pending>),
    Overflowed(FirstPass),
}

/// What the first reading of a large transaction found.
pub struct FirstPass {
    pub events: RangeInclusive<u32>,
    undone: Undone,
}

/// In order, and apart.
#[derive(Default)]
struct Undone(Vec<Range<u32>>);

impl Transaction {
    pub fn hold(&mut self, pending: Pending) {
        if self.bytes > MAX_HELD_BYTES && !self.is_xa {
            let dropped = mem::take(&mut self.held);
            self.overflow = self.overflow.or(dropped.first().map(|first| first.number));
        } else {
            self.bytes += pending.size();
            self.held.push(pending);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn set_savepoint(&mut self, name: &str, event: u32) {
        self.savepoints.push((name.to_lowercase(), event));
    }

    /// Says whether the savepoint is known. One that was set before the first write is not logged.
    pub fn roll_back_to(&mut self, name: &str, event: u32) -> bool {
        let name = name.to_lowercase();
        let index = self.savepoints.iter().rposition(|(set, _)| *set == name);
        match index {
            Some(index) => {
                self.savepoints.truncate(index + 1);
                self.undone.add(self.savepoints[index].1..event);
            }
            None if self.savepoints.is_empty() => self.roll_back(event),
            None => return false,
        }
        true
    }

    pub fn roll_back(&mut self, event: u32) {
        self.undone.add(0..event);
    }

    pub fn end(mut self, event: u32) -> Ending {
        match self.overflow {
            Some(first) => Ending::Overflowed(FirstPass {
                events: first..=event,
                undone: self.undone,
            }),
            None => {
                self.held.retain(|pending| !self.undone.covers(pending));
                Ending::Held(self.held)
            }
        }
    }
}

impl FirstPass {
    pub fn keeps(&self, pending: &Pending) -> bool {
        self.events.contains(&pending.number) && !self.undone.covers(pending)
    }
}

impl Undone {
    fn add(&mut self, events: Range<u32>) {
        let earlier = self.0.partition_point(|other| other.start < events.start);
        self.0.truncate(earlier);
        self.0.push(events);
    }

    fn covers(&self, pending: &Pending) -> bool {
        let number = pending.number;
        let next = self.0.partition_point(|events| events.end <= number);
        pending.is_of_rows() && (self.0.get(next)).is_some_and(|events| events.start <= number)
    }
}
