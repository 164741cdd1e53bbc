//! Knowing a record again.
//!
//! A partition that loses its tail, in an unclean election or a restore, gives the same offsets to
//! other records. So an offset is saved with what tells its record from those.

use std::collections::BTreeMap;
use std::ops::Range;

use penstock_core::Error;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use super::id::Partition;
use super::native;
use super::probe::Probe;

/// How far before a record that compaction has removed to look for one that is left.
const LOOK_BACK: i64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub offset: i64,
    /// No less than the epoch of the leader that took the record. -1 if that is not known.
    pub epoch: i32,
    /// A cluster that is restored from a backup counts the same epochs again.
    pub time: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    There,
    /// By retention or compaction.
    Removed,
    /// The partition has gone back to before it.
    Lost,
}

impl Mark {
    pub fn of(message: &BorrowedMessage) -> Self {
        Self {
            offset: message.offset(),
            epoch: native::record_epoch(message),
            time: message.timestamp().to_millis(),
        }
    }

    /// `found` is the last record at or before this offset.
    fn is_contradicted_by(&self, found: &Self) -> bool {
        (self.epoch >= 0 && found.epoch > self.epoch)
            || (self.time.is_some() && found.offset == self.offset && found.time != self.time)
    }
}

impl Probe {
    /// What has become of each record, in order. It does not matter whether it was committed.
    pub fn look_for(&self, marks: &[(Partition, Mark)]) -> Result<Vec<Presence>, Error> {
        if marks.is_empty() {
            return Ok(Vec::new());
        }
        let probe = self.uncommitted()?;
        let partitions: Vec<_> = marks.iter().map(|(one, _)| one.clone()).collect();
        let bounds = probe.bounds(&partitions)?;
        let ranges = (marks.iter().zip(&bounds))
            .filter(|((_, mark), bounds)| bounds.contains(&mark.offset))
            .map(|((one, mark), bounds)| (one.clone(), before(mark.offset + 1, bounds)));
        let found = probe.last_records(ranges.collect::<BTreeMap<_, _>>())?;
        let presence = |((partition, mark), bounds): (&(Partition, Mark), Range<i64>)| {
            Ok(match found.get(partition) {
                _ if mark.offset < bounds.start => Presence::Removed,
                _ if mark.offset >= bounds.end => Presence::Lost,
                Some(found) if mark.is_contradicted_by(found) => Presence::Lost,
                Some(found) if found.offset == mark.offset => Presence::There,
                // Without compaction, the offset can only have gone to a transaction's marker.
                _ => match self.config(&partition.topic)? {
                    Some(config) if !config.compacts => Presence::Lost,
                    _ => Presence::Removed,
                },
            })
        };
        marks.iter().zip(bounds).map(presence).collect()
    }
}

/// Where to look for the last record before `next`.
pub(super) fn before(next: i64, bounds: &Range<i64>) -> Range<i64> {
    bounds.start.max(next - LOOK_BACK)..next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_record_at_the_offset_shows_by_its_epoch_or_its_time() {
        let mark = |offset, epoch, time| Mark {
            offset,
            epoch,
            time,
        };
        let saved = mark(9, 2, Some(500));
        for (found, contradicts) in [
            (mark(9, 2, Some(500)), false),
            (mark(9, 3, Some(500)), true),
            (mark(9, 2, Some(501)), true),
            (mark(7, 2, Some(400)), false),
            (mark(7, 3, Some(400)), true),
        ] {
            assert_eq!(saved.is_contradicted_by(&found), contradicts, "{found:?}");
            assert!(!mark(9, -1, None).is_contradicted_by(&found));
        }
    }
}
