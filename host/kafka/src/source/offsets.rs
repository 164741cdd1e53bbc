//! What a caller does with offsets: it asks for the last ones, seeks, and acknowledges.

use std::time::{Duration, Instant};

use penstock_core::{Backlog, Error, MessageId, Position, Purpose, TopicState, code};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::consumer::GroupConsumer;
use super::history::{check_origin, origin};
use super::reader::Reader;
use crate::cluster::{PATIENCE, list};
use crate::errors::explain;
use crate::format::id::{Partition, id_of, offset_of};

/// The backlog is not worth holding up records for longer.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

impl Reader {
    fn partitions(&self) -> Vec<Partition> {
        Vec::from_iter(self.assigned.iter().map(|state| state.partition.clone()))
    }

    pub fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let patience = self.consumer.as_ref().map_or(PATIENCE, |_| SURVEY_PATIENCE);
        if self.recheck_at.is_some() {
            return Err(Error::transient(
                code::UNAVAILABLE,
                "the brokers do not answer",
            ));
        }
        let ends = (self.view()?).list_offsets(&self.partitions(), Offset::End, patience);
        let ends = ends.inspect_err(|_| self.recheck_at = Some(Instant::now()))?;
        let positions = self.consumer.as_ref().map(GroupConsumer::positions);
        let states = self.assigned.iter().zip(ends).map(|(state, end)| {
            let end = end.map_or(0, |end| end.offset);
            let last = match state.last_record {
                Some((then, last)) if then == end => last,
                _ => (end > 0).then(|| end - 1),
            };
            // The client's own position also passes over the markers that end transactions.
            let position = positions.as_ref().map(|positions| {
                let position = positions.get(&state.partition).copied();
                position.unwrap_or(0).max(state.next)
            });
            TopicState {
                name: state.name.clone(),
                last_id: last.map(id_of),
                backlog: position.map(|next| Backlog::Records((end - next).max(0) as u64)),
            }
        });
        Ok(states.collect())
    }

    pub fn find_last_records(&mut self) -> Result<(), Error> {
        let partitions = self.partitions();
        let bounds = self.view()?.bounds(&partitions)?;
        let ranges = partitions.into_iter().zip(bounds.clone()).collect();
        let found = self.view()?.last_records(ranges)?;
        for (state, bounds) in self.assigned.iter_mut().zip(bounds) {
            let last = found.get(&state.partition).map(|record| record.offset);
            state.last_record = Some((bounds.end, last));
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize, Error> {
        let place = self.assigned.iter().position(|state| state.name == name);
        place.ok_or_else(|| {
            let message = format!(
                "this copy holds no partition {name:?}; a partition is named as in \"{}-0\"",
                self.topics[0]
            );
            Error::fatal(code::NOT_OWNED, message)
        })
    }

    pub fn seek(&mut self, name: &str, position: &Position) -> Result<(), Error> {
        let place = self.find(name)?;
        if self.assigned[place].leaving {
            return Err(Error::not_owned(name));
        }
        let partition = self.assigned[place].partition.clone();
        // The host drops the origin before an operator's seek, and before no other.
        let afresh = self.queue.origin(name).is_none();
        check_origin(&self.queue, name, &origin(&self.cluster, &partition.topic)?)?;
        if let Some(halt) = self.assigned[place].halt.as_ref().filter(|_| !afresh) {
            return Err(halt.clone());
        }
        let one = std::slice::from_ref(&partition);
        let bounds = self.view()?.bounds(one)?.remove(0);
        let next = match position {
            Position::Earliest => bounds.start,
            Position::Latest => bounds.end,
            Position::At(id) => offset_of(id)?.max(0),
            Position::After(id) => offset_of(id)? + 1,
            Position::Time(time) => {
                let time = Offset::Offset((*time).max(0));
                let found = self.view()?.list_offsets(one, time, PATIENCE)?.remove(0);
                found.map_or(bounds.end, |found| found.offset)
            }
        };
        self.require_written(&partition, next, bounds.end)?;
        if next < bounds.start {
            let message = format!(
                "{name} now begins at offset {}; seek it to `earliest`",
                bounds.start
            );
            return Err(Error::fatal(code::HISTORY_LOST, message));
        }
        let offsets = list([(&partition, Offset::Offset(next))]);
        match &self.consumer {
            None => self.cluster.commit(&offsets)?,
            Some(consumer) => {
                // A pipeline seeks only to read a record again, with earlier ones still uncommitted.
                if self.context.purpose != Purpose::Pipeline {
                    let committed = consumer.client.commit(&offsets, CommitMode::Sync);
                    committed.map_err(|error| explain("move the group's offset", &error))?;
                    self.assigned[place].settled = Some(next);
                }
                consumer.seek(&partition, next)?;
            }
        }
        let state = &mut self.assigned[place];
        state.discard();
        (state.next, state.halt, state.interrupted) = (next, None, true);
        if afresh {
            state.last_read = None;
            self.save_fingerprint(&self.assigned[place])?;
            self.set_handed_over(name, false)?;
        }
        self.queue.advance(name, id_of(next - 1))
    }

    fn require_written(&self, partition: &Partition, next: i64, end: i64) -> Result<(), Error> {
        if self.cluster.is_beyond(partition, next, end)? {
            let message =
                format!("{partition} has nothing as late as that: it ends before offset {end}");
            return Err(Error::fatal(code::INVALID_ID, message));
        }
        Ok(())
    }

    /// Kafka keeps one offset for a partition, so a single acknowledgement is only checked.
    pub fn acknowledge(
        &mut self,
        ids: &[(String, MessageId)],
        cumulative: bool,
    ) -> Vec<Result<(), Error>> {
        let mut moved = Vec::new();
        let mut acknowledge = |(name, id): &(String, MessageId)| {
            let (place, next) = (self.find(name)?, offset_of(id)? + 1);
            let state = &self.assigned[place];
            if next > state.next {
                let end = self
                    .cluster
                    .bounds(std::slice::from_ref(&state.partition))?[0]
                    .end;
                self.require_written(&state.partition, next, end)?;
            }
            if cumulative && Some(next) > state.settled {
                self.assigned[place].settled = Some(next);
                moved.push(place);
            }
            Ok(())
        };
        let outcomes = ids.iter().map(&mut acknowledge).collect();
        moved.sort_unstable();
        moved.dedup();
        if let Some(consumer) = &self.consumer {
            consumer.commit(moved.iter().map(|&place| &self.assigned[place]));
        }
        outcomes
    }
}
