//! Moves a partition, and with it the subscription.

use penstock_core::{Error, Position, code};

use super::{Partition, Role};
use crate::Grace;
use crate::id::{Id, Place};
use crate::origin::Origin;
use crate::subscription::Target;
use crate::topic::Topic;
use crate::unsettled::{Bits, Unsettled};

impl Partition {
    /// A broker would take such a seek for one to the oldest message left, without a word.
    async fn require_kept(&self, place: Place) -> Result<(), Error> {
        let glance = self.subscribe(&self.session.terms.glance()).await?;
        let oldest = glance.bounds().await?.cursor;
        if place < oldest && place != Place::default() {
            let (topic, oldest) = (&self.topic, Id::before(oldest));
            let message = format!("{topic} now begins {oldest}; seek it to `earliest`");
            return Err(Error::fatal(code::HISTORY_LOST, message));
        }
        Ok(())
    }

    pub async fn seek(&mut self, position: &Position) -> Result<(), Error> {
        // An operator's seek comes with no origin. Any other leaves a loss for the next turn to report.
        let is_operators = self.session.role != Role::Pipeline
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
                if self.session.role == Role::Pipeline {
                    self.close().await;
                    return self.go_on_after(previous);
                }
                let (place, index) = previous.next();
                let place = id.first_chunk.filter(|_| is_at).unwrap_or(place);
                self.attach().await?;
                self.require_written(id).await?;
                self.require_kept(place).await?;
                let ack_set = (index > 0).then(|| Bits::from(index, id.count).0);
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
            self.subscription = None;
        }
        self.save_origin()?;
        let previous = previous.unwrap_or(Id::before(accounted));
        self.go_on_after(previous)?;
        // A broker may not keep a position within an entry.
        let (place, index) = previous.next();
        (0..index).for_each(|index| self.unsettled.settle(Id::new(place, index, previous.count)));
        Ok(())
    }

    /// Gives where it then stands.
    async fn move_subscription(&mut self, to: Target) -> Result<Place, Error> {
        let not_owned = |topic: &Topic| {
            let message = format!("another consumer is reading {topic}; stop that one first");
            Error::fatal(code::NOT_OWNED, message)
        };
        let mut terms = self.session.terms.clone();
        self.attach().await?;
        let subscription = if self.is_visiting() {
            terms = terms.alone();
            match self.subscribe(&terms).await {
                Err(error) if error.code == code::IN_USE => return Err(not_owned(&self.topic)),
                subscribed => subscribed?,
            }
        } else {
            if self.attached()?.is_on_standby() {
                return Err(not_owned(&self.topic));
            }
            self.subscription.take().expect("it is attached")
        };
        subscription.seek(to).await?;
        let mut grace = Grace::default();
        loop {
            let found = async {
                let subscription = self.subscribe(&terms).await?;
                let bounds = subscription.bounds().await;
                subscription.close().await;
                bounds
            };
            match found.await {
                Ok(bounds) => return Ok(bounds.cursor),
                Err(error) => grace.allow(error).await?,
            }
        }
    }

    fn go_on_after(&mut self, id: Id) -> Result<(), Error> {
        (self.read, self.unsettled) = (Some(id), Unsettled::default());
        self.session.queue.advance(self.topic.name(), id.encode())
    }
}
