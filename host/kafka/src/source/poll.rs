//! The poll loop. Each turn reads what has arrived, queues it, and takes any rebalance a step on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::topics::needing_seek;
use penstock_core::{Error, Progress, code};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Message as _;

use super::partition::PartitionState;
use super::reader::{HAS_CONSUMER, Reader};
use crate::errors::{from_code, is_of_connection, is_of_damage, is_of_missing_topic};
use crate::format::id::id_of;

/// A turn waits this long for its first record. Acknowledgements wait for the turn.
const FIRST_WAIT: Duration = Duration::from_millis(50);

/// A gap this long between records ends a turn, and counts as idle.
const NEXT_WAIT: Duration = Duration::from_millis(5);

/// A turn ends at this many bytes, or after this long, so that batches move on steadily.
const TURN: (usize, Duration) = (1 << 20, Duration::from_millis(100));

/// Asking a cluster that is down takes seconds, so it is not asked again at once.
const RECHECK: Duration = Duration::from_secs(5);

/// A `Consumer` waits this long for its partitions, which outlasts the session of a dead member.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

impl Reader {
    /// A program will want to seek at once, and can only seek what it holds.
    pub fn wait_for_partitions(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + JOIN_PATIENCE;
        while self.consumer.as_ref().is_some_and(|it| !it.joined) && Instant::now() < deadline {
            self.turn(TURN.0)?;
        }
        Ok(())
    }

    pub fn turn(&mut self, room: usize) -> Result<Progress, Error> {
        let states = self.assigned.iter();
        let halt = needing_seek(states.filter_map(|it| Some((&*it.name, it.halt.as_ref()?))));
        let Some(consumer) = &mut self.consumer else {
            return Ok(Progress::Idle(RECHECK));
        };
        // A member that stops polling is put out of its group, so one with no room pauses instead.
        consumer.set_paused(room == 0 || halt.is_some(), &self.assigned)?;
        // An earlier turn may have failed at this.
        if self.damage.is_some() || self.assigned.iter().any(PartitionState::has_records) {
            self.enqueue()?;
        }
        let read = self.read(room.clamp(1, TURN.0));
        let is_busy = room == 0 || self.assigned.iter().any(PartitionState::has_records);
        self.enqueue()?;
        let progress = read?;
        self.recheck()?;
        self.rebalance()?;
        match halt {
            Some(halt) => Err(halt),
            None if self.has_ended(is_busy)? => Ok(Progress::Finished),
            None => Ok(progress),
        }
    }

    /// Queues what has been read, once it is known to follow on from what came before.
    fn enqueue(&mut self) -> Result<(), Error> {
        self.validate_records()?;
        let positions = self.consumer().positions();
        for place in 0..self.assigned.len() {
            if self.assigned[place].has_records() {
                self.save_fingerprint(&self.assigned[place])?;
                self.assigned[place].enqueue(&self.queue)?;
            }
            // Once retention has deleted markers and aborted records, nothing tells them from others.
            let state = &mut self.assigned[place];
            if let Some(next) = (positions.get(&state.partition)).map(|&next| next.min(state.end))
                && next > state.next
                && state.is_read()
            {
                state.next = next;
                self.queue.advance(&state.name, id_of(next - 1))?;
            }
        }
        self.refetch()
    }

    /// Goes back to a damaged batch, and stops its partition unless the damage was in transit.
    fn refetch(&mut self) -> Result<(), Error> {
        let (Some(damage), Some(consumer)) = (self.damage, &self.consumer) else {
            return Ok(());
        };
        for state in self.assigned.iter_mut().filter(|state| state.is_read()) {
            consumer.seek(&state.partition, state.next)?;
            let next = BTreeMap::from([(state.partition.clone(), state.next..state.next + 1)]);
            match self.cluster.uncommitted()?.last_records(next) {
                Err(error) if error.code == code::MALFORMED_RECORD => state.stop(error),
                read => drop(read?),
            }
        }
        if self.assigned.iter().all(|state| state.halt.is_none()) {
            let why = from_code("read a batch of records", damage).message;
            tracing::warn!(pipeline = self.context.pipeline, "{why}; fetching it again");
        }
        self.damage = None;
        Ok(())
    }

    fn read(&mut self, room: usize) -> Result<Progress, Error> {
        let consumer = self.consumer.as_ref().expect(HAS_CONSUMER);
        let (started, mut bytes, mut place) = (Instant::now(), 0, 0);
        while bytes < room && started.elapsed() < TURN.1 {
            let wait = if bytes == 0 { FIRST_WAIT } else { NEXT_WAIT };
            let message = match consumer.client.poll(wait) {
                None => return Ok(Progress::Idle(Duration::ZERO)),
                Some(Ok(message)) => message,
                Some(Err(KafkaError::MessageConsumption(Code::PollExceeded))) => continue,
                // The client does not say which partition, and the next assignment finds out.
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    return consumer.rejoin().map(|()| Progress::More);
                }
                Some(Err(KafkaError::MessageConsumption(code)))
                    if is_of_connection(code) || is_of_missing_topic(code) =>
                {
                    self.recheck_at.get_or_insert_with(Instant::now);
                    (self.assigned.iter_mut()).for_each(|state| state.interrupted = true);
                    continue;
                }
                Some(Err(KafkaError::MessageConsumption(code))) if is_of_damage(code) => {
                    self.damage = Some(code);
                    break;
                }
                Some(Err(error)) => return Err(consumer.explain(&error)),
            };
            let (topic, index) = (message.topic(), message.partition());
            let is_its = |state: &PartitionState| {
                state.partition.index == index && state.partition.topic == topic
            };
            // Records come in long runs from one partition.
            if !self.assigned.get(place).is_some_and(is_its) {
                place = self.assigned.iter().position(is_its).unwrap_or(usize::MAX);
            }
            if let Some(state) = self.assigned.get_mut(place)
                && state.is_read()
                && (state.next..state.end).contains(&message.offset())
                && !state.add(&message)
            {
                break;
            }
            bytes += message.key_len() + message.payload_len() + size_of::<[u64; 4]>();
        }
        Ok(Progress::More)
    }

    /// The client reports each connection that it loses, and mends most of them by itself.
    fn recheck(&mut self) -> Result<(), Error> {
        if self
            .recheck_at
            .take_if(|due| *due <= Instant::now())
            .is_none()
        {
            return Ok(());
        }
        let mut topics = self.topics.iter();
        let checked = match self.consumer().client.context().take_refusal() {
            Some(refusal) => Err(refusal),
            None => topics.try_for_each(|topic| self.cluster.partitions(topic)?.map(drop)),
        };
        checked.inspect_err(|_| self.recheck_at = Some(Instant::now() + RECHECK))
    }
}
