//! What a record is recognised by.
//!
//! A partition that loses its tail, in an unclean election or a restore, gives the same offsets to
//! other records. So an offset is saved with what tells its record from those.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: i64,
    /// No less than the epoch of the leader that took the record. -1 if that is not known.
    pub epoch: i32,
    /// A cluster that is restored from a backup counts the same epochs again.
    pub time: Option<i64>,
}

impl Fingerprint {
    /// For a record whose leader epoch is not known.
    pub fn new(offset: i64, time: Option<i64>) -> Self {
        let epoch = -1;
        Self {
            offset,
            epoch,
            time,
        }
    }

    /// `found` is the last record at or before this offset.
    pub fn is_contradicted_by(&self, found: &Self) -> bool {
        (self.epoch >= 0 && found.epoch > self.epoch)
            || (self.time.is_some() && found.offset == self.offset && found.time != self.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_record_at_the_offset_shows_by_its_epoch_or_its_time() {
        let record = |offset, epoch, time| Fingerprint {
            offset,
            epoch,
            time,
        };
        let saved = record(9, 2, Some(500));
        for (found, contradicts) in [
            (record(9, 2, Some(500)), false),
            (record(9, 3, Some(500)), true),
            (record(9, 2, Some(501)), true),
            (record(7, 2, Some(400)), false),
            (record(7, 3, Some(400)), true),
        ] {
            assert_eq!(saved.is_contradicted_by(&found), contradicts, "{found:?}");
            assert!(!record(9, -1, None).is_contradicted_by(&found));
        }
    }
}
