//! Reading single records back. Offsets also go to the markers that end transactions, and to
//! records that were aborted or compacted away, so only reading can tell where a record is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::errors::{explain, from_code, is_of_damage};
use super::id::{Partition, list};
use super::mark::Mark;
use super::probe::Probe;

/// The last offset is tried first, and each miss looks this many times as far back.
const WIDENING: i64 = 16;

/// For the next partition to be done. A slow link has to carry a whole fetch in this time.
const READ_PATIENCE: Duration = Duration::from_secs(30);

impl Probe {
    /// The last record within each range.
    pub fn last_records(
        &self,
        mut ranges: BTreeMap<Partition, Range<i64>>,
    ) -> Result<BTreeMap<Partition, Mark>, Error> {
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
        found: &mut BTreeMap<Partition, Mark>,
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
                        found.insert(partition.clone(), Mark::of(&message));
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
