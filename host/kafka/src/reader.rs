//! An open source: the partitions that this copy holds, and how far each has been read.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use penstock_core::{
    Backlog, Context, Error, MessageId, Position, Progress, Queue, TopicState, code,
};
use rdkafka::Offset;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Message as _;

use super::errors::{explain, from_code, is_of_connection, is_of_damage, is_of_missing_topic};
use super::held::Held;
use super::history::{check_origin, origin};
use super::id::{Partition, id_of, list, offset_of};
use super::member::{Member, Membership};
use super::probe::{PATIENCE, Probe};
use super::settings::{SourceSettings, Start};
use super::sink::SinkLink;

/// A turn waits this long for its first record. Acknowledgements wait for the turn.
const FIRST_WAIT: Duration = Duration::from_millis(50);

/// A gap this long between records ends a turn, and counts as idle.
const NEXT_WAIT: Duration = Duration::from_millis(5);

/// A turn ends at this many bytes, or after this long, so that batches move on steadily.
const TURN: (usize, Duration) = (1 << 20, Duration::from_millis(100));

/// The backlog is not worth holding up records for longer.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

/// Asking a cluster that is down takes seconds, so it is not asked again at once.
const RECHECK: Duration = Duration::from_secs(5);

/// A `Consumer` waits this long for its partitions, which outlasts the session of a dead member.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Pipeline,
    Consumer,
    /// Holds every partition, without joining the group or reading.
    Visitor,
}

pub(super) struct Reader {
    /// `None` for a visitor.
    pub member: Option<Member>,
    pub probe: Probe,
    pub queue: Queue,
    pub held: Vec<Held>,
    /// For partitions that are not held, the offset to read next as far as this copy knows.
    pub checkpoints: BTreeMap<String, i64>,
    pub instance: String,
    pub start: Start,
    reads_uncommitted: bool,
    role: Role,
    topics: Vec<String>,
    /// When to ask whether the cluster and the topics are still there.
    pub doubt: Option<Instant>,
    /// The client has passed over a batch that it could not read.
    damage: Option<Code>,
}

impl Reader {
    pub fn connect(
        settings: &SourceSettings,
        context: &Context,
        role: Role,
        queue: Queue,
        checkpoints: BTreeMap<String, i64>,
    ) -> Result<Self, Error> {
        let (connection, pipeline) = (settings.connection(), &context.pipeline);
        let probe = Probe::new(&connection, pipeline, &settings.group(pipeline))?;
        let creates = connection.is("allow.auto.create.topics", &["true", "t", "1"]);
        let (topics, mut held) = (settings.topics(), Vec::new());
        for topic in &topics {
            let mut partitions = probe.partitions(topic)?;
            if partitions.is_err() && creates && role != Role::Visitor {
                let _ = probe.admin()?.inner().fetch_metadata(Some(topic), PATIENCE);
                partitions = probe.partitions(topic)?;
            }
            let partitions = partitions?.into_iter();
            if role == Role::Visitor {
                held.extend(partitions.map(|partition| Held::new(partition, 0)));
            }
        }
        Ok(Self {
            member: None,
            probe,
            queue,
            held,
            checkpoints,
            instance: context.instance.clone(),
            start: connection.start(),
            reads_uncommitted: connection.is("isolation.level", &["read_uncommitted"]),
            role,
            topics,
            doubt: None,
            damage: None,
        })
    }

    /// The probe that sees the records that this source reads.
    pub fn view(&self) -> Result<&Probe, Error> {
        match self.reads_uncommitted {
            true => self.probe.uncommitted(),
            false => Ok(&self.probe),
        }
    }

    pub fn join(
        &mut self,
        settings: &SourceSettings,
        pipeline: &str,
        sink: Weak<SinkLink>,
        membership: Arc<Membership>,
    ) -> Result<(), Error> {
        let cluster = self.probe.cluster();
        let is_ours = |sink: Arc<SinkLink>| sink.transacts_on(cluster.as_deref());
        let enclosing = match sink.upgrade().is_some_and(is_ours) {
            true => sink,
            false => Weak::new(),
        };
        self.member = Some(Member::join(settings, pipeline, enclosing, membership)?);
        // A program will want to seek at once, and can only seek what it holds.
        let deadline = Instant::now() + JOIN_PATIENCE;
        while self.role == Role::Consumer && !self.has_joined() && Instant::now() < deadline {
            self.turn(TURN.0)?;
        }
        Ok(())
    }

    pub fn turn(&mut self, room: usize) -> Result<Progress, Error> {
        let halt = self.halt();
        let Some(member) = &mut self.member else {
            return Ok(Progress::Idle(RECHECK));
        };
        // A member that stops polling is put out of its group, so one with no room pauses instead.
        member.set_paused(room == 0 || halt.is_some(), &self.held)?;
        // An earlier turn may have failed at this.
        if self.damage.is_some() || self.held.iter().any(Held::has_records) {
            self.hand_over()?;
        }
        let read = self.read(room.clamp(1, TURN.0));
        self.hand_over()?;
        let progress = read?;
        self.dispel_doubt()?;
        self.rebalance()?;
        halt.map_or(Ok(progress), Err)
    }

    /// Why nothing more is read until an operator's seek.
    fn halt(&self) -> Option<Error> {
        let mut halted = self.held.iter().filter(|held| held.halt.is_some());
        let mut error = halted.next()?.halt.clone()?;
        let others: Vec<_> = halted.map(|held| &*held.name).collect();
        if !others.is_empty() {
            error.message += &format!(". These need a seek too: {}", others.join(", "));
        }
        Some(error)
    }

    /// Queues what has been read, once it is known to follow on from what came before.
    fn hand_over(&mut self) -> Result<(), Error> {
        self.vet_records()?;
        let positions = self.member().positions();
        for place in 0..self.held.len() {
            if self.held[place].has_records() {
                self.save_mark(&self.held[place])?;
                self.held[place].hand_over(&self.queue)?;
            }
            // Once retention has deleted markers and aborted records, nothing tells them from others.
            let held = &mut self.held[place];
            if let Some(&next) = positions.get(&held.partition)
                && next > held.next
                && held.is_read()
            {
                held.next = next;
                self.queue.advance(&held.name, id_of(next - 1))?;
            }
        }
        self.refetch()
    }

    /// Goes back to a damaged batch, and stops its partition unless the damage was in transit.
    fn refetch(&mut self) -> Result<(), Error> {
        let (Some(damage), Some(member)) = (self.damage, &self.member) else {
            return Ok(());
        };
        for held in self.held.iter_mut().filter(|held| held.is_read()) {
            let sought = member.seek(&held.partition, held.next);
            sought.map_err(|error| explain(&format!("seek {}", held.name), &error))?;
            let next = BTreeMap::from([(held.partition.clone(), held.next..held.next + 1)]);
            match self.probe.uncommitted()?.last_records(next) {
                Err(error) if error.code == code::MALFORMED_RECORD => held.stop(error),
                read => drop(read?),
            }
        }
        if self.held.iter().all(|held| held.halt.is_none()) {
            member.warn(&from_code("read a batch of records", damage));
        }
        self.damage = None;
        Ok(())
    }

    fn read(&mut self, room: usize) -> Result<Progress, Error> {
        let member = self.member.as_ref().expect("a visitor has no turns");
        let (started, mut bytes, mut place) = (Instant::now(), 0, 0);
        while bytes < room && started.elapsed() < TURN.1 {
            let message = match member.poll(if bytes == 0 { FIRST_WAIT } else { NEXT_WAIT }) {
                None => return Ok(Progress::Idle(Duration::ZERO)),
                Some(Ok(message)) => message,
                Some(Err(KafkaError::MessageConsumption(Code::PollExceeded))) => continue,
                // The client does not say which partition, and the next assignment finds out.
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    return member.rejoin().map(|()| Progress::More);
                }
                Some(Err(KafkaError::MessageConsumption(code)))
                    if is_of_connection(code) || is_of_missing_topic(code) =>
                {
                    self.doubt.get_or_insert_with(Instant::now);
                    (self.held.iter_mut()).for_each(|held| held.interrupted = true);
                    continue;
                }
                Some(Err(KafkaError::MessageConsumption(code))) if is_of_damage(code) => {
                    self.damage = Some(code);
                    break;
                }
                Some(Err(error)) => return Err(member.explain(&error)),
            };
            let (topic, index) = (message.topic(), message.partition());
            let is_its =
                |held: &Held| held.partition.index == index && held.partition.topic == topic;
            // Records come in long runs from one partition.
            if !self.held.get(place).is_some_and(is_its) {
                place = self.held.iter().position(is_its).unwrap_or(usize::MAX);
            }
            if let Some(held) = self.held.get_mut(place)
                && held.is_read()
                && message.offset() >= held.next
                && !held.add(&message)
            {
                break;
            }
            bytes += message.key_len() + message.payload_len() + size_of::<[u64; 4]>();
        }
        Ok(Progress::More)
    }

    /// The client reports each connection that it loses, and mends most of them by itself.
    fn dispel_doubt(&mut self) -> Result<(), Error> {
        if self.doubt.take_if(|due| *due <= Instant::now()).is_none() {
            return Ok(());
        }
        let refusal = self.member.as_ref().and_then(Member::take_refusal);
        let mut topics = self.topics.iter();
        let checked = match refusal {
            Some(refusal) => Err(refusal),
            None => topics.try_for_each(|topic| self.probe.partitions(topic)?.map(drop)),
        };
        checked.inspect_err(|_| self.doubt = Some(Instant::now() + RECHECK))
    }

    fn partitions(&self) -> Vec<Partition> {
        self.held
            .iter()
            .map(|held| held.partition.clone())
            .collect()
    }

    pub fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let patience = match self.role {
            Role::Visitor => PATIENCE,
            _ => SURVEY_PATIENCE,
        };
        let ends = match self.doubt {
            None => self
                .view()?
                .offsets(&self.partitions(), Offset::End, patience),
            Some(_) => Err(Error::transient(
                code::UNAVAILABLE,
                "the brokers do not answer",
            )),
        };
        let ends = ends.inspect_err(|_| self.doubt = self.doubt.or(Some(Instant::now())))?;
        let positions = self.member.as_ref().map(Member::positions);
        let states = self.held.iter().zip(ends).map(|(held, end)| {
            let end = end.unwrap_or(0);
            let last = match held.last_record {
                Some((then, last)) if then == end => last,
                _ => (end > 0).then(|| end - 1),
            };
            // The client's own position also passes over the markers that end transactions.
            let position = positions.as_ref().map(|positions| {
                let position = positions.get(&held.partition).copied();
                position.unwrap_or(0).max(held.next)
            });
            TopicState {
                name: held.name.clone(),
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
        for (held, bounds) in self.held.iter_mut().zip(bounds) {
            let last = found.get(&held.partition).map(|mark| mark.offset);
            held.last_record = Some((bounds.end, last));
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize, Error> {
        let place = self.held.iter().position(|held| held.name == name);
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
        if self.held[place].leaving {
            return Err(Error::not_owned(name));
        }
        let partition = self.held[place].partition.clone();
        // The host drops the origin before an operator's seek, and before no other.
        let afresh = self.queue.origin(name).is_none();
        check_origin(&self.queue, name, &origin(&self.probe, &partition.topic)?)?;
        if let Some(halt) = self.held[place].halt.as_ref().filter(|_| !afresh) {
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
                let found = self
                    .view()?
                    .offsets(one, Offset::Offset((*time).max(0)), PATIENCE)?;
                found[0].unwrap_or(bounds.end)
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
        match &self.member {
            None => self.probe.commit(&offsets)?,
            Some(member) => {
                // A pipeline seeks only to read a record again, with earlier ones still uncommitted.
                if self.role == Role::Consumer {
                    member.commit_now(&offsets)?;
                    self.held[place].settled = Some(next);
                }
                let sought = member.seek(&partition, next);
                sought.map_err(|error| explain(&format!("seek {name}"), &error))?;
            }
        }
        let held = &mut self.held[place];
        held.discard();
        (held.next, held.halt, held.interrupted) = (next, None, true);
        if afresh {
            held.mark = None;
            self.save_mark(&self.held[place])?;
            self.set_handed_over(name, false)?;
        }
        self.queue.advance(name, id_of(next - 1))
    }

    fn require_written(&self, partition: &Partition, next: i64, end: i64) -> Result<(), Error> {
        if self.probe.is_beyond(partition, next, end)? {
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
            let held = &self.held[place];
            if next > held.next {
                let end = self.probe.bounds(std::slice::from_ref(&held.partition))?[0].end;
                self.require_written(&held.partition, next, end)?;
            }
            if cumulative && Some(next) > held.settled {
                self.held[place].settled = Some(next);
                moved.push(place);
            }
            Ok(())
        };
        let outcomes = ids.iter().map(&mut acknowledge).collect();
        moved.sort_unstable();
        moved.dedup();
        if let Some(member) = &self.member {
            member.commit(moved.iter().map(|&place| &self.held[place]));
        }
        outcomes
    }
}
