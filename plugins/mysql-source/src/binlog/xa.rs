//! XA transactions. Their rows are logged when they are prepared, and may yet be rolled back, so
//! they are held until the commit.

use super::Work;
use crate::id::Origin;

#[derive(Default)]
pub struct Xa {
    /// The one that is being read.
    current: Option<Held>,
    /// The undecided ones, oldest first, with where each starts.
    prepared: Vec<(Origin, Held)>,
    /// Where the one starts whose rows are being added.
    releasing: Option<Origin>,
}

#[derive(Default)]
pub struct Held {
    xid: String,
    pub work: Vec<Work>,
    /// The number of its last event.
    pub count: u32,
}

impl Xa {
    /// The start of the oldest one that a new connection would have to read again.
    pub fn origin(&self) -> Option<Origin> {
        let oldest = self.prepared.first().map(|(origin, _)| *origin);
        oldest.into_iter().chain(self.releasing).min()
    }

    pub fn start(&mut self) {
        self.current.get_or_insert_default();
    }

    /// Gives the work back if no XA transaction is being read.
    pub fn hold(&mut self, work: Work) -> Option<Work> {
        let Some(held) = &mut self.current else {
            return Some(work);
        };
        held.work.push(work);
        None
    }

    pub fn name(&mut self, xid: String) {
        if let Some(held) = &mut self.current {
            held.xid = xid;
        }
    }

    pub fn prepare(&mut self, origin: Origin, count: u32) {
        let held = self.current.take();
        self.prepared
            .extend(held.map(|held| (origin, Held { count, ..held })));
    }

    pub fn commit_in_one_phase(&mut self) -> Option<Vec<Work>> {
        self.current.take().map(|held| held.work)
    }

    /// Drops the one that is being read, and says whether it held anything.
    pub fn abandon(&mut self) -> bool {
        self.current
            .take()
            .is_some_and(|held| !held.work.is_empty())
    }

    /// For a commit or a rollback. `None` if it was prepared before reading began.
    pub fn decide(&mut self, xid: &str) -> Option<Held> {
        let index = self.prepared.iter().position(|(_, held)| held.xid == xid)?;
        let (origin, held) = self.prepared.remove(index);
        self.releasing = self.releasing.into_iter().chain([origin]).min();
        Some(held)
    }

    /// The position is past the last decision.
    pub fn move_on(&mut self) {
        self.releasing = None;
    }
}
