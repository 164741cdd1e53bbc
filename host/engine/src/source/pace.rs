//! Lets a steady trickle gather at its source, so that many records share a batch and a commit.

use std::time::Duration;

use tokio::time::Instant;

/// How long a record of a trickle may wait to be read. With its commit, that stays under 50 ms.
const GATHER: Duration = Duration::from_millis(42);
/// Records that come further apart than this are lone ones, which wait for nothing.
const STEADY: Duration = Duration::from_millis(70);
/// More at once is no trickle, and leaving it unread could stall its sender.
const TRICKLE_BYTES: usize = 48 << 10;

pub struct Pace {
    /// When the source first added something since it was last idle, and how much it has by now.
    burst: Option<(Instant, usize)>,
    /// When the burst before that began.
    last: Option<Instant>,
    not_before: Instant,
    is_idle: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            burst: None,
            last: None,
            not_before: Instant::now(),
            is_idle: false,
        }
    }

    pub fn not_before(&self) -> Instant {
        self.not_before
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// After a poll that began at `started`. `may_wait` is false if someone waits for its commits.
    pub fn polled(&mut self, started: Instant, added: usize, is_idle: bool, may_wait: bool) {
        if added > 0 {
            self.burst.get_or_insert((started, 0)).1 += added;
        }
        self.is_idle = is_idle;
        if let Some((began, bytes)) = self.burst.take_if(|_| is_idle) {
            let is_steady = self
                .last
                .replace(began)
                .is_some_and(|last| began - last < STEADY);
            if may_wait && is_steady && bytes < TRICKLE_BYTES {
                self.not_before = began + GATHER;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_trickle_that_nobody_waits_for_is_gathered() {
        let waits = |apart: Duration, bytes, may_wait| {
            let mut pace = Pace::new();
            let times = [pace.not_before, pace.not_before + apart];
            times.map(|time| {
                pace.polled(time, bytes, true, may_wait);
                pace.not_before > time
            })
        };
        assert_eq!(waits(GATHER, 100, true), [false, true]);
        assert_eq!(waits(STEADY, 100, true), [false, false]);
        assert_eq!(waits(GATHER, TRICKLE_BYTES, true), [false, false]);
        assert_eq!(waits(GATHER, 100, false), [false, false]);
    }
}
