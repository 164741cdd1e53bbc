//! Turns the entries that a partition's consumer delivers into records in the queue.

use std::time::Instant;

use penstock_core::{Error, Message};

use super::consumer::Consumer;
use super::partition::Partition;
use crate::errors::{failed_to, unavailable, unexpected};
use crate::protocol::chunks::Assembled;
use crate::protocol::entry::{BadEntry, unpack};
use crate::protocol::frame::{Body, CRC32C};
use crate::protocol::id::{EntryId, Id, MAX_BATCH};
use crate::protocol::proto::CommandMessage;
use crate::schemas;

impl Partition {
    /// Queues entries that have arrived, until they make `room` bytes. Gives how many they made.
    pub async fn read(&mut self, room: usize) -> Result<usize, Error> {
        if self.only_inspects() {
            return Ok(0);
        }
        let mut bytes = 0;
        match self.read_entries(room, &mut bytes).await {
            Ok(true) => self.consumer.iter_mut().for_each(Consumer::replenish),
            // The next subscription brings the entry again.
            Ok(false) => self.close().await,
            Err(_) if !self.is_attached() => {}
            Err(error) => {
                self.close().await;
                return Err(failed_to(&format!("read {}", self.topic), error));
            }
        }
        self.enqueue()?;
        // This comes back as an acknowledgement, once all before it is committed.
        if let Some(read) = self.read.filter(|_| std::mem::take(&mut self.passed_over)) {
            (self.session.queue).advance(self.topic.name(), read.encode())?;
        }
        Ok(bytes)
    }

    /// False if the subscription has to be joined again.
    async fn read_entries(&mut self, room: usize, bytes: &mut usize) -> Result<bool, Error> {
        if self.attached().is_ok_and(Consumer::is_on_standby) {
            self.session.peers.notice();
            return Ok(true);
        }
        while *bytes < room
            && let Some(consumer) = self.consumer.as_mut().filter(|it| !it.is_gone())
        {
            let Some((message, body)) = consumer.next() else {
                return self.follow_cursor().await;
            };
            let place = EntryId::of(&message.message_id).ok_or_else(unexpected)?;
            // The broker takes it back when this consumer leaves.
            if place >= self.end {
                continue;
            }
            if self.is_to_be_fetched_again(place, &body)?
                || (place > self.expected && !self.may_skip_to(place).await?)
            {
                return Ok(false);
            }
            self.learn_schema(&body).await?;
            *bytes += self.take(place, message, body)?;
        }
        Ok(true)
    }

    /// Damage on the way is no fault of the entry's. Only the same damage twice shows that it is.
    fn is_to_be_fetched_again(&mut self, place: EntryId, body: &Body) -> Result<bool, Error> {
        let Body::Unreadable {
            bytes,
            is_damaged: true,
            ..
        } = body
        else {
            return Ok(false);
        };
        let (id, found) = (Id::new(place, 0, 1), CRC32C.checksum(bytes));
        match self.damaged.insert(place, found) {
            Some(before) if before == found => Ok(false),
            Some(_) => Err(unavailable(format!(
                "{id} keeps failing its checksum in different ways; check the network"
            ))),
            None => {
                let (pipeline, topic) = (&self.session.context.pipeline, &self.topic);
                tracing::warn!(
                    pipeline,
                    "{id} of {topic} fails its checksum, and is fetched again"
                );
                Ok(true)
            }
        }
    }

    async fn learn_schema(&mut self, body: &Body) -> Result<(), Error> {
        if let Some(version) = body.metadata().map(|it| it.schema_version())
            && !version.is_empty()
            && !self.schemas.contains_key(version)
        {
            let name = schemas::name_of(self.attached()?.broker(), &self.topic, version).await?;
            self.schemas.insert(version.into(), name);
        }
        Ok(())
    }

    fn take(
        &mut self,
        place: EntryId,
        message: CommandMessage,
        body: Body,
    ) -> Result<usize, Error> {
        self.note_entry(place, &body);
        let version = body.metadata().and_then(|it| it.schema_version.clone());
        let (claimed, size) = body.count_and_size();
        let whole = match body {
            Body::Sound(payload) => {
                self.abandon_chunks(payload.metadata.publish_time);
                self.chunks.add(place, *payload)
            }
            Body::Unreadable { why, bytes, .. } => Some(Assembled {
                payload: Err(BadEntry::malformed(&why, bytes)),
                earlier: Vec::new(),
            }),
        };
        let mut bytes = size + size_of::<Id>();
        let Some(Assembled { payload, earlier }) = whole else {
            return Ok(bytes);
        };
        let schema = version.and_then(|version| self.schemas.get(&version));
        let records = payload.and_then(|payload| unpack(payload, schema));
        let count = match &records {
            Ok(records) => records.len() as u32,
            Err(_) => claimed.clamp(1, MAX_BATCH),
        };
        let first_chunk = earlier.first().copied().filter(|first| *first < place);
        let id = |index| Id {
            first_chunk,
            ..Id::new(place, index, count)
        };
        // After a reconnection, a Shared subscription may send what is still on its way here.
        let is_repeat = !self.is_ordered() && self.acks.holds(place);
        let open = (self.acks).deliver(place, count, &message.ack_set, earlier);
        match records {
            _ if is_repeat => {}
            Ok(records) => {
                for (index, record) in (0..).zip(records).filter(|(index, _)| open.has(*index)) {
                    let Some(record) = record else {
                        self.acks.settle(id(index));
                        continue;
                    };
                    if self.admit(id(index))? {
                        bytes += record.byte_size() + size_of::<Id>();
                        self.batch.push(id(index).encode(), &record);
                    }
                }
            }
            // One failure stands for the entry, under the id of its last open message.
            Err(bad) => {
                let mut indexes = (0..count).filter(|&index| open.has(index));
                let last = indexes.next_back().map(id);
                indexes.for_each(|index| self.acks.settle(id(index)));
                if let Some(last) = last {
                    self.refuse(last, *bad)?;
                }
            }
        }
        Ok(bytes)
    }

    /// Whether a message is to enter the queue.
    fn admit(&mut self, id: Id) -> Result<bool, Error> {
        if Some(id.rank()) <= self.read.map(Id::rank) {
            if self.is_ordered() {
                self.passed_over = true;
                return Ok(false);
            }
            self.enqueue()?;
            self.session.queue.step_back(self.topic.name())?;
        }
        self.read = Some(id);
        Ok(true)
    }

    fn refuse(&mut self, id: Id, BadEntry { error, record }: BadEntry) -> Result<(), Error> {
        if !self.admit(id)? {
            return Ok(());
        }
        self.enqueue()?;
        let (topic, id) = (self.topic.to_string(), id.encode());
        let failed = Message { topic, id, record };
        self.session.queue.notify_error(error, Some(failed))
    }

    fn abandon_chunks(&mut self, publish_time: u64) {
        let abandoned = self.chunks.abandon(publish_time, Instant::now());
        if !abandoned.is_empty() {
            tracing::warn!(
                pipeline = self.session.context.pipeline,
                "dropping {} chunks in {} of messages that their producers never finished",
                abandoned.len(),
                self.topic
            );
            self.acks.due.extend(abandoned);
        }
    }
}
