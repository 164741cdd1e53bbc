//! One partition of an open source: what has been read of it, and what acknowledged.

mod history;
mod seek;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use penstock_core::{Batch, Error, Message, MessageId, Queue, code};

use super::chunks::{Chunks, Whole};
use super::client::Client;
use super::entry::{Flaw, unpack};
use super::errors::{failed_to, unavailable, unexpected};
use super::frame::{Body, CRC32C};
use super::id::{Id, MAX_BATCH, Place};
use super::origin::{Company, Origin};
use super::subscription::{Bounds, Subscription, Terms};
use super::topic::Topic;
use super::unsettled::Unsettled;
use super::{Grace, schema};
use crate::proto::CommandMessage;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Pipeline,
    Consumer,
    /// Looks at the partitions or moves them, without joining the subscription or reading.
    Visitor,
}

/// What all partitions of an open source share.
pub(super) struct Session {
    pub client: Client,
    pub terms: Terms,
    pub role: Role,
    pub queue: Queue,
    pub company: Arc<Company>,
    pub pipeline: String,
}

pub(super) struct Partition {
    pub topic: Topic,
    session: Arc<Session>,
    subscription: Option<Subscription>,
    /// The last id that entered the queue. In order, nothing up to it enters again.
    read: Option<Id>,
    unsettled: Unsettled,
    chunks: Chunks,
    batch: Batch,
    /// Messages up to `read` have come again, and no commit is known to be on its way for them.
    passed_over: bool,
    /// The last subscription lost its connection soon after it was made.
    is_flapping: bool,
    /// `None` until the partition has been joined or sought.
    origin: Option<Origin>,
    /// Each entry before this was delivered, or is known to be no loss.
    expected: Place,
    /// Where the subscription stood when it was last asked.
    cursor: Place,
    /// Why nothing is read until a seek. The partition is only looked at meanwhile.
    loss: Option<Error>,
    /// By their versions in this topic.
    schemas: HashMap<Vec<u8>, schema::Name>,
    /// Entries that failed their checksum, with that of what came instead.
    damaged: BTreeMap<Place, u32>,
}

impl Partition {
    /// `resume` may be of records that are queued and not committed, so it settles nothing.
    pub async fn open(
        session: Arc<Session>,
        topic: Topic,
        resume: Option<&MessageId>,
    ) -> Result<Self, Error> {
        let mut partition = Self {
            batch: Batch::new(topic.name()),
            topic,
            session,
            subscription: None,
            read: None,
            unsettled: Unsettled::default(),
            chunks: Chunks::default(),
            passed_over: false,
            is_flapping: false,
            origin: None,
            expected: Place::default(),
            cursor: Place::default(),
            loss: None,
            schemas: HashMap::new(),
            damaged: BTreeMap::new(),
        };
        if let Some(id) = resume.filter(|_| partition.is_ordered() && !partition.is_visiting()) {
            match Id::decode(id) {
                Ok(id) => partition.read = Some(id),
                Err(_) => {
                    let why = "the position was saved by another kind of source";
                    partition.loss = Some(partition.another_topic(why));
                }
            }
        }
        partition.attach().await?;
        Ok(partition)
    }

    /// Whether it keeps out of the subscription.
    fn is_visiting(&self) -> bool {
        self.session.role == Role::Visitor || self.loss.is_some()
    }

    pub fn loss(&self) -> Option<&Error> {
        self.loss.as_ref()
    }

    fn position(&self) -> Option<Id> {
        self.read.filter(|_| self.is_ordered())
    }

    fn is_ordered(&self) -> bool {
        self.session.terms.kind.is_ordered()
    }

    pub fn is_attached(&self) -> bool {
        self.attached().is_ok()
    }

    fn attached(&self) -> Result<&Subscription, Error> {
        let subscription = self.subscription.as_ref().filter(|it| !it.is_gone());
        subscription.ok_or_else(|| unavailable(format!("no broker serves {} now", self.topic)))
    }

    /// Subscribes, unless it is subscribed. The broker then sends all that is not acknowledged.
    pub async fn attach(&mut self) -> Result<(), Error> {
        if self.is_attached() {
            return Ok(());
        }
        self.chunks = Chunks::default();
        self.schemas.clear();
        self.damaged = self.damaged.split_off(&self.cursor);
        if let Some(lost) = self.subscription.take() {
            let failure = lost.early_failure();
            // Otherwise an entry that breaks every connection would be asked for again for ever.
            if std::mem::replace(&mut self.is_flapping, failure.is_some())
                && let Some(error) = failure
            {
                return Err(failed_to(&format!("read {}", self.topic), error));
            }
        }
        let mut grace = Grace::default();
        while let Err(error) = self.try_to_attach().await {
            grace.allow(error).await?;
        }
        Ok(())
    }

    async fn try_to_attach(&mut self) -> Result<(), Error> {
        if !self.is_visiting() {
            match self.join().await {
                Err(error) if error.code == code::HISTORY_LOST => {
                    (self.loss, self.unsettled) = (Some(error), Unsettled::default());
                }
                joined => {
                    self.subscription = Some(joined?);
                    return Ok(());
                }
            }
        }
        self.subscription = Some(self.subscribe(&self.session.terms.glance()).await?);
        Ok(())
    }

    async fn subscribe(&self, terms: &Terms) -> Result<Subscription, Error> {
        let opened = Subscription::open(&self.session.client, &self.topic, terms).await;
        opened.map_err(|error| failed_to(&format!("subscribe to {}", self.topic), error))
    }

    pub async fn close(&mut self) {
        let _ = self.send_acknowledgements().await;
        if let Some(subscription) = self.subscription.take() {
            subscription.close().await;
        }
    }

    pub async fn bounds(&self) -> Result<Bounds, Error> {
        self.attached()?.bounds().await
    }

    /// Queues entries that have arrived, until they make `room` bytes. Gives how many they made.
    pub async fn read(&mut self, room: usize) -> Result<usize, Error> {
        if self.is_visiting() {
            return Ok(0);
        }
        let mut bytes = 0;
        match self.read_entries(room, &mut bytes).await {
            Ok(true) => self
                .subscription
                .iter_mut()
                .for_each(Subscription::replenish),
            // The next subscription brings the entry again.
            Ok(false) => self.close().await,
            Err(_) if !self.is_attached() => {}
            Err(error) => {
                self.close().await;
                return Err(failed_to(&format!("read {}", self.topic), error));
            }
        }
        self.hand_over()?;
        // This comes back as an acknowledgement, once all before it is committed.
        if let Some(read) = self.read.filter(|_| std::mem::take(&mut self.passed_over)) {
            (self.session.queue).advance(self.topic.name(), read.encode())?;
        }
        Ok(bytes)
    }

    /// False if the subscription has to be joined again.
    async fn read_entries(&mut self, room: usize, bytes: &mut usize) -> Result<bool, Error> {
        if self.attached().is_ok_and(Subscription::is_on_standby) {
            self.session.company.notice();
            return Ok(true);
        }
        while *bytes < room
            && let Some(subscription) = self.subscription.as_mut().filter(|it| !it.is_gone())
        {
            let Some((message, body)) = subscription.next() else {
                return self.follow_cursor().await;
            };
            let place = Place::of(&message.message_id).ok_or_else(unexpected)?;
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
    fn is_to_be_fetched_again(&mut self, place: Place, body: &Body) -> Result<bool, Error> {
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
                let (pipeline, topic) = (&self.session.pipeline, &self.topic);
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
            let name = schema::Name::find(self.attached()?.broker(), &self.topic, version).await?;
            self.schemas.insert(version.into(), name);
        }
        Ok(())
    }

    fn take(&mut self, place: Place, message: CommandMessage, body: Body) -> Result<usize, Error> {
        self.note_entry(place, &body);
        let version = body.metadata().and_then(|it| it.schema_version.clone());
        let (size, claimed, whole) = match body {
            Body::Sound(payload) => {
                self.abandon_chunks(payload.metadata.publish_time);
                let claimed = payload.metadata.num_messages_in_batch() as u32;
                let size = payload.data.len();
                (size, claimed, self.chunks.add(place, *payload))
            }
            Body::Unreadable {
                why, bytes, count, ..
            } => {
                let (size, earlier) = (bytes.len(), Vec::new());
                let payload = Err(Flaw::malformed(&why, bytes));
                (size, count, Some(Whole { payload, earlier }))
            }
        };
        let mut bytes = size + size_of::<Id>();
        let Some(Whole { payload, earlier }) = whole else {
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
        let is_repeat = !self.is_ordered() && self.unsettled.holds(place);
        let open = (self.unsettled).meet(place, count, &message.ack_set, earlier);
        match records {
            _ if is_repeat => {}
            Ok(records) => {
                for (index, record) in (0..).zip(records).filter(|(index, _)| open.has(*index)) {
                    let Some(record) = record else {
                        self.unsettled.settle(id(index));
                        continue;
                    };
                    if self.admit(id(index))? {
                        bytes += record.byte_size() + size_of::<Id>();
                        self.batch.push(id(index).encode(), &record);
                    }
                }
            }
            // One failure stands for the entry, under the id of its last open message.
            Err(flaw) => {
                let mut indexes = (0..count).filter(|&index| open.has(index));
                let last = indexes.next_back().map(id);
                indexes.for_each(|index| self.unsettled.settle(id(index)));
                if let Some(last) = last {
                    self.refuse(last, *flaw)?;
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
            self.hand_over()?;
            self.session.queue.step_back(self.topic.name())?;
        }
        self.read = Some(id);
        Ok(true)
    }

    fn refuse(&mut self, id: Id, Flaw { error, record }: Flaw) -> Result<(), Error> {
        if !self.admit(id)? {
            return Ok(());
        }
        self.hand_over()?;
        let (topic, id) = (self.topic.to_string(), id.encode());
        let failed = Message { topic, id, record };
        self.session.queue.notify_error(error, Some(failed))
    }

    /// The origin goes first, so that it is saved with any part of the records.
    fn hand_over(&mut self) -> Result<(), Error> {
        self.save_origin()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let empty = self.batch.slice(0..0);
        (self.session.queue).consume_now(std::mem::replace(&mut self.batch, empty))
    }

    fn abandon_chunks(&mut self, publish_time: u64) {
        let abandoned = self.chunks.abandon(publish_time, Instant::now());
        if !abandoned.is_empty() {
            tracing::warn!(
                pipeline = self.session.pipeline,
                "dropping {} chunks in {} of messages that their producers never finished",
                abandoned.len(),
                self.topic
            );
            self.unsettled.due.extend(abandoned);
        }
    }

    /// Notes an acknowledgement. [`send_acknowledgements`](Self::send_acknowledgements) follows.
    pub async fn settle(&mut self, id: &MessageId, cumulative: bool) -> Result<(), Error> {
        let id = Id::decode(id)?;
        // The seek that has to follow decides what is acknowledged.
        if self.loss.is_some() {
            return Ok(());
        }
        if Some(id.rank()) > self.read.map(Id::rank) && !self.unsettled.holds(id.place) {
            // A pipeline acknowledges only what it has read, and it is about to read this again.
            if self.session.role == Role::Pipeline {
                return Ok(());
            }
            self.attach().await?;
            if let Some(loss) = &self.loss {
                return Err(loss.clone());
            }
            self.require_written(id).await?;
            self.account_for(id.next().0);
            if cumulative {
                self.attached()?.acknowledge_before(id.next().0).await?;
            }
        }
        match cumulative {
            true => self.unsettled.settle_through(id),
            false => self.unsettled.settle(id),
        }
        Ok(())
    }

    /// What cannot be sent is kept for the next call.
    pub async fn send_acknowledgements(&mut self) -> Result<(), Error> {
        if !self.unsettled.due.is_empty() {
            self.attached()?.acknowledge(&self.unsettled.due).await?;
            self.unsettled.due.clear();
        }
        Ok(())
    }

    async fn require_written(&self, id: Id) -> Result<(), Error> {
        if self.bounds().await?.end_before(id) {
            let message = format!("{} has nothing as late as {id}", self.topic);
            return Err(Error::fatal(code::INVALID_ID, message));
        }
        Ok(())
    }
}
