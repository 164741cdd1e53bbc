use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What became of the records that have been committed.
///
/// `read` is the sum of the other three, unless a transform makes several records from one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Taken from the source.
    pub read: u64,
    /// Accepted by the sink.
    pub written: u64,
    /// Dropped by a transform.
    pub filtered: u64,
    /// Passed over on a handler's decision, with a dead letter or without.
    pub skipped: u64,
}

impl Counts {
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
