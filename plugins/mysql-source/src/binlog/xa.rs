//! XA transactions. Their rows are logged when they are prepared, and may yet be rolled back, so
//! they are held until the commit.

use super::pending::Pending;
use crate::id::RestartPoint;

#[derive(Default)]
pub struct Xa {
    /// The undecided ones, oldest first, with where each starts.
    prepared: Vec<(RestartPoint, Held)>,
    /// Where the one starts whose rows are being added.
    releasing: Option<RestartPoint>,
}

pub struct Held {
    pub xid: String,
    pub pending: Vec<Pending>,
    /// The number of its last event.
    pub count: u32,
}

impl Xa {
    /// The start of the oldest one that a new connection would have to read again.
    pub fn restart(&self) -> Option<RestartPoint> {
        let oldest = self.prepared.first().map(|(restart, _)| *restart);
        oldest.into_iter().chain(self.releasing).min()
    }

    pub fn prepare(&mut self, restart: RestartPoint, held: Held) {
        self.prepared.push((restart, held));
    }

    /// For a commit or a rollback. `None` if it was prepared before reading began.
    pub fn decide(&mut self, xid: &str) -> Option<Held> {
        let index = self.prepared.iter().position(|(_, held)| held.xid == xid)?;
        let (restart, held) = self.prepared.remove(index);
        self.releasing = self.releasing.into_iter().chain([restart]).min();
        Some(held)
    }

    /// The position is past the last decision.
    pub fn move_on(&mut self) {
        self.releasing = None;
    }
}
