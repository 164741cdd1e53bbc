use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What became of the records that have been committed.
///
/// All but `written` count source records, so `read` is the sum of [`delivered`](Self::delivered),
/// `filtered` and `skipped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Taken from the source.
    pub read: u64,
    /// Accepted by the sink. A transform may make several of these from one source record.
    pub written: u64,
    /// The transforms made nothing from them.
    pub filtered: u64,
    /// Passed over on a handler's decision, in whole or in part, with a dead letter or without.
    pub skipped: u64,
}

impl Counts {
    /// The sink has accepted all that was made from them.
    pub fn delivered(&self) -> u64 {
        self.read.saturating_sub(self.filtered + self.skipped)
    }

    #[doc(hidden)]
    pub fn new(read: u64, written: u64, filtered: u64, skipped: u64) -> Self {
        Self {
            read,
            written,
            filtered,
            skipped,
        }
    }
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.filtered += other.filtered;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {}, written {}, ", self.read, self.written)?;
        write!(f, "filtered {}, skipped {}", self.filtered, self.skipped)
    }
}
