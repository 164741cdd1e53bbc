//! Moves a partition's cursor: acknowledgements and seeks.

use penstock_core::{Error, MessageId, Position, Purpose, code};

use super::acks::{AckSet, AckTracker};
use super::consumer::Target;
use super::origin::Origin;
use super::partition::Partition;
use crate::client::Retries;
use crate::protocol::id::{EntryId, Id};
use crate::topic::Topic;

impl Partition {
    /// Notes an acknowledgement. [`send_acknowledgements`](Self::send_acknowledgements) follows.
    pub async fn settle(&mut self, id: &MessageId, cumulative: bool) -> Result<(), Error> {
        let id = Id::decode(id)?;
        // The seek that has to follow decides what is acknowledged.
        if self.loss.is_some() {
            return Ok(());
        }
        if Some(id.rank()) > self.read.map(Id::rank) && !self.acks.holds(id.place) {
            // A pipeline acknowledges only what it has read, and it is about to read this again.
            if self.session.context.purpose == Purpose::Pipeline {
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
            true => self.acks.settle_through(id),
            false => self.acks.settle(id),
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

    /// A broker would take such a seek for one to the oldest message left, without a word.
    async fn require_kept(&self, place: EntryId) -> Result<(), Error> {
        let reader = self.session.subscription.for_reader();
        let oldest = self.subscribe(&reader).await?.bounds().await?.cursor;
        if place < oldest && place != EntryId::default() {
            let (topic, oldest) = (&self.topic, Id::before(oldest));
            let message = format!("{topic} now begins {oldest}; seek it to `earliest`");
            return Err(Error::fatal(code::HISTORY_LOST, message));
        }
        Ok(())
    }

    pub async fn seek(&mut self, position: &Position) -> Result<(), Error> {
        // An operator's seek comes with no origin. Any other leaves a loss for the next turn to report.
        let is_operators = self.session.context.purpose != Purpose::Pipeline
            && self.session.queue.origin(self.topic.name()).is_none();
        if self.loss.is_some() && !is_operators {
            return Ok(());
        }
        let (target, previous) = match position {
            Position::Earliest => (Target::Earliest, Some(Id::default())),
            Position::Latest => (Target::Latest, None),
            Position::Time(time) => (Target::Time((*time).max(0) as u64), None),
            Position::At(given) | Position::After(given) => {
                let id = Id::decode(given)?;
                let is_at = matches!(position, Position::At(_));
                let previous = if is_at { id.previous() } else { id };
                // A pipeline seeks only to read a record again. Moving the subscription would
                // acknowledge the earlier ones, which may not be committed.
                if self.session.context.purpose == Purpose::Pipeline {
                    self.close().await;
                    return self.go_on_after(previous);
                }
                let (place, index) = previous.next();
                let place = id.first_chunk.filter(|_| is_at).unwrap_or(place);
                self.attach().await?;
                self.require_written(id).await?;
                self.require_kept(place).await?;
                let ack_set = (index > 0).then(|| AckSet::from(index, id.count).0);
                let target = Target::Entry(place, ack_set.unwrap_or_default());
                (target, Some(previous))
            }
        };
        let accounted = self.move_subscription(target).await?;
        let origin = self.find_origin().await?;
        self.origin = Some(Origin {
            accounted,
            ..origin
        });
        if self.loss.take().is_some() {
            self.consumer = None;
        }
        self.save_origin()?;
        let previous = previous.unwrap_or(Id::before(accounted));
        self.go_on_after(previous)?;
        // A broker may not keep a position within an entry.
        let (place, index) = previous.next();
        (0..index).for_each(|index| self.acks.settle(Id::new(place, index, previous.count)));
        Ok(())
    }

    /// Gives where it then stands.
    async fn move_subscription(&mut self, to: Target) -> Result<EntryId, Error> {
        let not_owned = |topic: &Topic| {
            let message = format!("another consumer is reading {topic}; stop that one first");
            Error::fatal(code::NOT_OWNED, message)
        };
        let mut subscription = self.session.subscription.clone();
        self.attach().await?;
        let consumer = if self.only_inspects() {
            subscription = subscription.exclusive();
            match self.subscribe(&subscription).await {
                Err(error) if error.code == code::IN_USE => return Err(not_owned(&self.topic)),
                subscribed => subscribed?,
            }
        } else {
            if self.attached()?.is_on_standby() {
                return Err(not_owned(&self.topic));
            }
            self.consumer.take().expect("it is attached")
        };
        consumer.seek(to).await?;
        let mut retries = Retries::default();
        loop {
            let found = async {
                let consumer = self.subscribe(&subscription).await?;
                let bounds = consumer.bounds().await;
                consumer.close().await;
                bounds
            };
            match found.await {
                Ok(bounds) => return Ok(bounds.cursor),
                Err(error) => retries.allow(error).await?,
            }
        }
    }

    fn go_on_after(&mut self, id: Id) -> Result<(), Error> {
        (self.read, self.acks) = (Some(id), AckTracker::default());
        self.session.queue.advance(self.topic.name(), id.encode())
    }
}
