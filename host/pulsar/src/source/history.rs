//! Joins a partition's subscription, once its topic is known to be the one that was being read.

use std::sync::Arc;

use penstock_core::{Error, MessageId, Purpose, code};

use super::acks::AckTracker;
use super::consumer::{Bounds, Consumer, Subscription};
use super::gaps::lost;
use super::origin::{Fingerprint, Origin};
use super::partition::{Partition, Session};
use crate::client::Retries;
use crate::errors::{failed_to, unavailable};
use crate::protocol::chunks::Chunks;
use crate::protocol::id::{EntryId, Id};
use crate::topic::Topic;

impl Partition {
    /// `resume` may be of records that are queued and not committed, so it settles nothing.
    pub async fn open(
        session: Arc<Session>,
        topic: Topic,
        resume: Option<&MessageId>,
    ) -> Result<Self, Error> {
        let mut partition = Self::new(session, topic);
        if let Some(id) = resume.filter(|_| partition.is_ordered() && !partition.only_inspects()) {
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

    /// Subscribes, unless it is subscribed. The broker then sends all that is not acknowledged.
    pub async fn attach(&mut self) -> Result<(), Error> {
        if self.is_attached() {
            return Ok(());
        }
        self.chunks = Chunks::default();
        self.schemas.clear();
        self.damaged = self.damaged.split_off(&self.cursor);
        if let Some(lost) = self.consumer.take() {
            let failure = lost.early_failure();
            // Otherwise an entry that breaks every connection would be asked for again for ever.
            if std::mem::replace(&mut self.is_flapping, failure.is_some())
                && let Some(error) = failure
            {
                return Err(failed_to(&format!("read {}", self.topic), error));
            }
        }
        let mut retries = Retries::default();
        while let Err(error) = self.try_to_attach().await {
            retries.allow(error).await?;
        }
        Ok(())
    }

    async fn try_to_attach(&mut self) -> Result<(), Error> {
        if !self.only_inspects() {
            match self.join().await {
                Err(error) if error.code == code::HISTORY_LOST => {
                    (self.loss, self.acks) = (Some(error), AckTracker::default());
                }
                joined => {
                    self.consumer = Some(joined?);
                    return Ok(());
                }
            }
        }
        let reader = self.session.subscription.for_reader();
        self.consumer = Some(self.subscribe(&reader).await?);
        Ok(())
    }

    /// Joins the subscription, or gives `history-lost`.
    async fn join(&mut self) -> Result<Consumer, Error> {
        let is_resuming = self.origin.is_none() && self.load_origin()?;
        let joined = match self.origin.clone() {
            Some(origin) => self.rejoin(&origin).await,
            None => self.join_first().await,
        };
        if let Some(origin) = &mut self.origin {
            match &joined {
                Ok(_) => {
                    origin.doubt = None;
                    (origin.subscription).clone_from(&self.session.subscription.name);
                }
                Err(error) if error.code != code::HISTORY_LOST => {}
                Err(error) => drop(origin.doubt.get_or_insert_with(|| error.message.clone())),
            }
        }
        // A program may have acknowledged any of what it saw, with holes that hold its position back.
        if joined.is_ok()
            && is_resuming
            && self.session.context.purpose != Purpose::Pipeline
            && let Some(newest) = self.origin.as_ref().and_then(|origin| origin.newest)
        {
            self.account_for(newest.place.next());
        }
        self.enqueue()?;
        joined
    }

    /// Whether there is one.
    fn load_origin(&mut self) -> Result<bool, Error> {
        let queue = &self.session.queue;
        let Some(saved) = queue.origin(self.topic.name()) else {
            let counterpart = self.topic.counterpart();
            return match counterpart.filter(|other| queue.origin(other.name()).is_some()) {
                Some(other) => Err(self.another_topic(&format!("it was read as {other}"))),
                None => Ok(false),
            };
        };
        let origin: Origin = serde_json::from_str(&saved)
            .map_err(|_| self.another_topic("the position was saved by another kind of source"))?;
        if origin.peers {
            self.session.peers.notice();
        }
        self.origin = Some(origin);
        Ok(true)
    }

    async fn join_first(&mut self) -> Result<Consumer, Error> {
        let mut origin = self.find_origin().await?;
        let (consumer, bounds) = self.enter().await?;
        match self.position().filter(|id| *id != Id::default()) {
            Some(id) if bounds.end_before(id) => return Err(self.ends_before(id)),
            Some(id) => self.expected = id.next().0,
            None => (self.expected, origin.accounted) = (bounds.cursor, bounds.cursor),
        }
        self.origin = Some(origin);
        self.require_unbroken(&bounds).await?;
        Ok(consumer)
    }

    async fn rejoin(&mut self, origin: &Origin) -> Result<Consumer, Error> {
        let position = self.position().map(|id| id.next().0);
        self.expected = origin.accounted.max(position.unwrap_or_default());
        let name = &origin.subscription;
        let exists = self.has_subscription(name).await?;
        let is_recognised = self.recognise(origin.newest).await?;
        if !exists {
            // It may only have expired. The position can stand in for it while nothing is deleted.
            let oldest = self.reader_at(EntryId::default()).await?.bounds.cursor;
            let is_untouched = origin.newest.is_none() && oldest == origin.accounted;
            if !(self.is_ordered() && (is_recognised || is_untouched) && oldest <= self.expected) {
                let topic = &self.topic;
                return Err(lost(format!(
                    "{topic} no longer has the subscription {name:?}, so unread messages may be gone: \
                     the subscription expired or was deleted, the topic was made again, or `url` names \
                     another cluster. Correct `url`, or go on with `penstock seek FILE {topic}=earliest`"
                )));
            }
        }
        let (consumer, bounds) = self.enter().await?;
        let ours = &self.session.subscription.name;
        if !exists {
            // The broker clears our reader away in the background, and could mistake it for this one.
            if !self.has_subscription(ours).await? {
                return Err(unavailable("the broker has yet to make the subscription"));
            }
        } else if name == ours {
            let seen = origin.newest.map(|it| Id::new(it.place, 0, 1));
            if seen.map_or(bounds.cursor < origin.accounted, |id| bounds.end_before(id)) {
                return Err(self.ends_before(seen.unwrap_or(Id::before(origin.accounted))));
            }
        }
        // Only the topic as it was left lifts a doubt, as when a wrong `url` has been corrected.
        let is_as_left =
            bounds.cursor == self.expected || (is_recognised && bounds.cursor < self.expected);
        if let Some(doubt) = origin.doubt.as_ref().filter(|_| !is_as_left) {
            return Err(lost(format!("as an earlier start found, {doubt}")));
        }
        self.require_unbroken(&bounds).await?;
        Ok(consumer)
    }

    /// Subscribes, and finds out on the way whether anyone else is subscribed.
    async fn enter(&self) -> Result<(Consumer, Bounds), Error> {
        let subscription = &self.session.subscription;
        let found_alone = match self.subscribe(&subscription.exclusive()).await {
            Ok(alone) => {
                let bounds = alone.bounds().await?;
                alone.close().await;
                Some(bounds)
            }
            Err(error) if error.code == code::IN_USE => {
                self.session.peers.notice();
                None
            }
            Err(error) => return Err(error),
        };
        let consumer = self.subscribe(subscription).await?;
        let bounds = match found_alone {
            Some(bounds) => bounds,
            None => consumer.bounds().await?,
        };
        Ok((consumer, bounds))
    }

    /// The one way to ask without making it: a reader may not take a subscription's name.
    async fn has_subscription(&self, name: &str) -> Result<bool, Error> {
        let subscription = Subscription {
            name: name.into(),
            ..self.session.subscription.for_reader()
        };
        match self.subscribe(&subscription).await {
            Ok(reader) => {
                reader.close().await;
                Ok(false)
            }
            Err(error) if error.message.contains("Durable subscription with the same") => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Whether the topic still stores that entry. It is an error if it never can have.
    async fn recognise(&self, newest: Option<Fingerprint>) -> Result<bool, Error> {
        let Some(newest) = newest else {
            return Ok(false);
        };
        let id = Id::new(newest.place, 0, 1);
        let mut reader = self.reader_at(id.place).await?;
        // Ledgers are deleted oldest first.
        let has_older = reader.bounds.cursor.entry > 0;
        match reader.next().await? {
            Some((place, body)) if newest.matches(Fingerprint::new(place, &body)) => Ok(true),
            Some((place, _)) if place > id.place && !has_older => Ok(false),
            Some(_) => Err(self.another_topic(&format!("its {id} is not the one that was seen"))),
            None if reader.bounds.last.is_none() => Ok(false),
            None => Err(self.ends_before(id)),
        }
    }

    /// The origin of the topic as it is now, with nothing accounted for.
    pub async fn find_origin(&self) -> Result<Origin, Error> {
        let entry = match self.reader_at(EntryId::LATEST).await?.bounds.last {
            Some(last) => self.reader_at(last.place).await?.next().await?,
            None => None,
        };
        Ok(Origin {
            subscription: self.session.subscription.name.clone(),
            newest: entry.map(|(place, body)| Fingerprint::new(place, &body)),
            ..Origin::default()
        })
    }

    fn ends_before(&self, id: Id) -> Error {
        self.another_topic(&format!("it has nothing as late as {id}"))
    }

    fn another_topic(&self, why: &str) -> Error {
        let topic = &self.topic;
        lost(format!(
            "{topic} is not the topic that the saved position belongs to: {why}. It was made again \
             or restored, or `url` names another cluster. Correct `url`, or go on with \
             `penstock seek FILE {topic}=earliest`"
        ))
    }
}
