//! XA transactions. Their rows are logged when they are prepared, and may yet be rolled back, so
//! they are held until the commit.

use super::pending::Pending;
use crate::id::RestartPoint;

#[derive(Default)]
pub struct Xa {
    /// The undecided ones, oldest first.
    prepared: Vec<Held>,
    /// Where the one starts whose rows are being added.
    releasing: Option<RestartPoint>,
}

pub struct Held {
    pub start: RestartPoint,
    pub xid: String,
    pub pending: Vec<Pending>,
    /// The number of its last event.
    pub count: u32,
}

impl Xa {
    /// The start of the oldest one that a new connection would have to read again.
    pub fn restart(&self) -> Option<RestartPoint> {
        let oldest = self.prepared.first().map(|held| held.start);
        oldest.into_iter().chain(self.releasing).min()
    }

    pub fn prepare(&mut self, held: Held) {
        self.prepared.push(held);
    }

    /// For a commit or a rollback. `None` if it was prepared before reading began.
    pub fn decide(&mut self, xid: &str) -> Option<Held> {
        let index = self.prepared.iter().position(|held| held.xid == xid)?;
        let held = self.prepared.remove(index);
        self.releasing = self.releasing.into_iter().chain([held.start]).min();
        Some(held)
    }

    /// The position is past the last decision.
    pub fn move_on(&mut self) {
        self.releasing = None;
    }
}
