//! One partition of an open source: what has been read of it, and what acknowledged.

mod seek;

use std::sync::Arc;
use std::time::Instant;

use pulsar::proto::CommandMessage;

use super::Grace;
use super::chunks::{Chunks, Whole};
use super::client::Client;
use super::entry::{Flaw, unpack};
use super::errors::{failed_to, unavailable, unexpected};
use super::frame::Body;
use super::id::{Id, MAX_BATCH, Place};
use super::subscription::{Bounds, Subscription, Terms};
use super::topic::Topic;
use super::unsettled::Unsettled;
use crate::model::{Batch, Error, Message, MessageId, code};
use crate::queue::Queue;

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
        };
        if let Some(id) = resume.filter(|_| partition.has_position()) {
            match Id::decode(id) {
                Ok(id) => partition.read = Some(id),
                Err(_) => partition.forget_position()?,
            }
        }
        partition.attach().await?;
        Ok(partition)
    }

    fn has_position(&self) -> bool {
        self.is_ordered() && self.session.role != Role::Visitor
    }

    /// For one that another source or another cluster left, which would hide messages here.
    fn forget_position(&mut self) -> Result<(), Error> {
        tracing::warn!(
            pipeline = self.session.pipeline,
            "the saved position of {} is not in that topic, so the subscription alone says where it goes on",
            self.topic
        );
        (self.read, self.unsettled) = (None, Unsettled::default());
        self.session.queue.forget(self.topic.name())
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
        if let Some(lost) = self.subscription.take() {
            let failure = lost.early_failure();
            // Otherwise an entry that breaks every connection would be asked for again for ever.
            if std::mem::replace(&mut self.is_flapping, failure.is_some())
                && let Some(error) = failure
            {
                return Err(failed_to(&format!("read {}", self.topic), error));
            }
        }
        let terms = match self.session.role {
            Role::Visitor => self.session.terms.glance(),
            _ => self.session.terms.clone(),
        };
        let mut grace = Grace::default();
        while let Err(error) = self.try_to_attach(&terms).await {
            grace.allow(error).await?;
        }
        Ok(())
    }

    async fn try_to_attach(&mut self, terms: &Terms) -> Result<(), Error> {
        let subscription = self.subscribe(terms).await?;
        if let Some(read) = self.read.filter(|_| self.has_position())
            && subscription.bounds().await?.end_before(read)
        {
            self.forget_position()?;
        }
        self.subscription = Some(subscription);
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
    pub fn read(&mut self, room: usize) -> Result<usize, Error> {
        let mut bytes = 0;
        while bytes < room
            && let Some(subscription) = self.subscription.as_mut().filter(|it| !it.is_gone())
            && let Some((message, body)) = subscription.next()
        {
            bytes += self.take(message, body)?;
        }
        if let Some(subscription) = &mut self.subscription {
            subscription.replenish();
        }
        self.hand_over()?;
        // This comes back as an acknowledgement, once all before it is committed.
        if let Some(read) = self.read.filter(|_| std::mem::take(&mut self.passed_over)) {
            (self.session.queue).advance(self.topic.name(), read.encode())?;
        }
        Ok(bytes)
    }

    fn take(&mut self, message: CommandMessage, body: Body) -> Result<usize, Error> {
        let place = Place::of(&message.message_id).ok_or_else(unexpected)?;
        let (size, claimed, whole) = match body {
            Body::Sound(payload) => {
                self.abandon_chunks(payload.metadata.publish_time);
                let claimed = payload.metadata.num_messages_in_batch() as u32;
                let size = payload.data.len();
                (size, claimed, self.chunks.add(place, *payload))
            }
            Body::Unreadable { why, bytes, count } => {
                let (size, earlier) = (bytes.len(), Vec::new());
                let payload = Err(Flaw::malformed(&why, bytes));
                (size, count, Some(Whole { payload, earlier }))
            }
        };
        let mut bytes = size + size_of::<Id>();
        let Some(Whole { payload, earlier }) = whole else {
            return Ok(bytes);
        };
        let records = payload.and_then(unpack);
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

    fn hand_over(&mut self) -> Result<(), Error> {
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
        if Some(id.rank()) > self.read.map(Id::rank) && !self.unsettled.holds(id.place) {
            // A pipeline acknowledges only what it has read, so this is of a forgotten position.
            if self.session.role == Role::Pipeline {
                return Ok(());
            }
            self.attach().await?;
            self.require_written(id).await?;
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
