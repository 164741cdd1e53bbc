//! Reading single records back. Offsets also go to the markers that end transactions, and to
//! records that were aborted or compacted away, so only reading can tell where a record is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::{Cluster, ffi, list};
use crate::errors::{explain, from_code, is_of_damage};
use crate::format::fingerprint::Fingerprint;
use crate::format::id::Partition;

/// How far before a record that compaction has removed to look for one that is left.
const LOOK_BACK: i64 = 4096;

/// The last offset is tried first, and each miss looks this many times as far back.
const WIDENING: i64 = 16;

/// For the next partition to be done. A slow link has to carry a whole fetch in this time.
const READ_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    There,
    /// By retention or compaction.
    Removed,
    /// The partition has gone back to before it.
    Lost,
}

pub fn fingerprint(message: &BorrowedMessage) -> Fingerprint {
    Fingerprint {
        offset: message.offset(),
        epoch: ffi::record_epoch(message),
        time: message.timestamp().to_millis(),
    }
}

/// Where to look for the last record before `next`.
pub fn before(next: i64, bounds: &Range<i64>) -> Range<i64> {
    bounds.start.max(next - LOOK_BACK)..next
}

impl Cluster {
    /// What has become of each record, in order. It does not matter whether it was committed.
    pub fn look_for(&self, records: &[(Partition, Fingerprint)]) -> Result<Vec<Presence>, Error> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = self.uncommitted()?;
        let partitions: Vec<_> = records.iter().map(|(one, _)| one.clone()).collect();
        let bounds = cluster.bounds(&partitions)?;
        let ranges = (records.iter().zip(&bounds))
            .filter(|((_, record), bounds)| bounds.contains(&record.offset))
            .map(|((one, record), bounds)| (one.clone(), before(record.offset + 1, bounds)));
        let found = cluster.last_records(ranges.collect())?;
        let presence = |((partition, record), bounds): (&(Partition, Fingerprint), Range<i64>)| {
            Ok(match found.get(partition) {
                _ if record.offset < bounds.start => Presence::Removed,
                _ if record.offset >= bounds.end => Presence::Lost,
                Some(found) if record.is_contradicted_by(found) => Presence::Lost,
                Some(found) if found.offset == record.offset => Presence::There,
                // Without compaction, the offset can only have gone to a transaction's marker.
                _ => match self.config(&partition.topic)? {
                    Some(config) if !config.compacts => Presence::Lost,
                    _ => Presence::Removed,
                },
            })
        };
        records.iter().zip(bounds).map(presence).collect()
    }

    /// The last record within each range.
    pub fn last_records(
        &self,
        mut ranges: BTreeMap<Partition, Range<i64>>,
    ) -> Result<BTreeMap<Partition, Fingerprint>, Error> {
        let (mut found, mut window) = (BTreeMap::new(), 1);
        ranges.retain(|_, range| !range.is_empty());
        while !ranges.is_empty() {
            let tails: Vec<_> = ranges
                .iter_mut()
                .map(|(partition, range)| {
                    let tail = range.start.max(range.end.saturating_sub(window))..range.end;
                    range.end = tail.start;
                    (partition.clone(), tail)
                })
                .collect();
            // The end of a partition is reported without its topic's name.
            for tails in tails.chunk_by(|a, b| a.0.topic == b.0.topic) {
                let read = self.read(tails, &mut found);
                let _ = self.consumer.unassign();
                read?;
            }
            ranges.retain(|partition, range| !range.is_empty() && !found.contains_key(partition));
            window = window.saturating_mul(WIDENING);
        }
        Ok(found)
    }

    fn read(
        &self,
        ranges: &[(Partition, Range<i64>)],
        found: &mut BTreeMap<Partition, Fingerprint>,
    ) -> Result<(), Error> {
        let topic = &ranges[0].0.topic;
        let doing = format!("read the topic {topic:?}");
        let starts = ranges
            .iter()
            .map(|(partition, range)| (partition, Offset::Offset(range.start)));
        (self.consumer.assign(&list(starts))).map_err(|error| explain(&doing, &error))?;
        let mut open: BTreeMap<_, _> = ranges.iter().map(|entry| (entry.0.index, entry)).collect();
        let mut since = Instant::now();
        while !open.is_empty() {
            if since.elapsed() > READ_PATIENCE {
                return Err(from_code(&doing, Code::OperationTimedOut));
            }
            let done = match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => match open.get(&message.partition()) {
                    Some((partition, range)) if range.contains(&message.offset()) => {
                        found.insert(partition.clone(), fingerprint(&message));
                        Some(message.partition()).filter(|_| message.offset() + 1 == range.end)
                    }
                    _ => Some(message.partition()),
                },
                Some(Err(KafkaError::PartitionEOF(index))) => Some(index),
                Some(Err(KafkaError::MessageConsumption(kafka))) => match kafka {
                    Code::TopicAuthorizationFailed | Code::AutoOffsetReset => {
                        return Err(from_code(&doing, kafka));
                    }
                    // The error names no partition, and may be of records beyond any range.
                    _ if is_of_damage(kafka) && ranges.len() > 1 => {
                        return (open.into_values())
                            .try_for_each(|one| self.read(std::slice::from_ref(one), found));
                    }
                    _ if is_of_damage(kafka) => {
                        let (partition, Range { start, .. }) = &ranges[0];
                        let message = format!(
                            "{partition} has a damaged batch of records at or just after offset {start} \
                             ({kafka}). Let a sound replica lead it, or pass the batch with `penstock seek`"
                        );
                        return Err(Error::fatal(code::MALFORMED_RECORD, message));
                    }
                    _ if self.consumer.context().is_hopeless() => {
                        return Err(self.consumer.context().unreachable());
                    }
                    _ => None,
                },
                _ => None,
            };
            if done.is_some_and(|index| open.remove(&index).is_some()) {
                since = Instant::now();
            }
        }
        Ok(())
    }
}
