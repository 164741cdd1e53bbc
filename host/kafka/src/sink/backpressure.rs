//! Backpressure from a slow link.
//!
//! The client takes 64 MiB at once, and a commit has to wait for all of it. So the sink keeps only
//! about a second's worth under way, and the commit interval then bounds a transaction's time.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

/// This much may always be under way, so that a trickle waits for no round trip.
const LEAST_BYTES: usize = 64 << 10;

/// Counted for each record, so that empty ones count too.
const FRAMING_BYTES: usize = 16;

pub struct Throttle {
    sent: usize,
    /// When the measuring last began, and the bytes that had been answered for by then.
    since: (Instant, usize),
    allowance: usize,
}

pub fn weight(key: Option<&[u8]>, value: Option<&[u8]>) -> usize {
    key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + FRAMING_BYTES
}

impl Throttle {
    pub fn new() -> Self {
        Self {
            sent: 0,
            since: (Instant::now(), 0),
            allowance: 0,
        }
    }

    pub fn send(&mut self, weight: usize) {
        self.sent += weight;
    }

    /// `answered` is the weight of all records that have arrived or failed.
    pub fn has_room(&mut self, answered: usize) -> bool {
        let (age, lately) = (self.since.0.elapsed(), answered - self.since.1);
        if age < WINDOW {
            self.allowance = self.allowance.max(lately);
        } else if lately > 0 {
            self.allowance = (lately as f64 * WINDOW.div_duration_f64(age)) as usize;
            self.since = (Instant::now(), answered);
        }
        self.sent.saturating_sub(answered) <= self.allowance.max(LEAST_BYTES)
    }
}
