//! Makes sure that a partition goes on in the topic that it was reading, with nothing left out.
//!
//! A broker expires or evicts a message by acknowledging it, and tells nobody. So the subscription's
//! cursor is compared with what was read, and a reader of our own looks at what lies between.

use penstock_core::{Error, code};

use super::{Partition, Role};
use crate::errors::{unavailable, unexpected};
use crate::frame::Body;
use crate::id::{Id, Place};
use crate::origin::{Landmark, Origin};
use crate::subscription::{Bounds, Subscription, Terms};

/// Reads the stored entries from some place on, whatever has been acknowledged.
struct Glance {
    subscription: Subscription,
    /// Its cursor is past the place asked for if the ledger of that has been deleted.
    bounds: Bounds,
    next: Place,
}

impl Glance {
    async fn next(&mut self) -> Result<Option<(Place, Body)>, Error> {
        if self.bounds.last.is_none_or(|last| last.place < self.next) {
            return Ok(None);
        }
        let (message, body) = self.subscription.receive().await?;
        let place = Place::of(&message.message_id).ok_or_else(unexpected)?;
        self.next = place.next();
        Ok(Some((place, body)))
    }
}

/// Messages that left the subscription unread.
enum Missed {
    StoredFrom(Place),
    Deleted,
}

impl Partition {
    /// Joins the subscription, or gives `history-lost`.
    pub(super) async fn join(&mut self) -> Result<Subscription, Error> {
        let is_resuming = self.origin.is_none() && self.load_origin()?;
        let joined = match self.origin.clone() {
            Some(origin) => self.rejoin(&origin).await,
            None => self.join_first().await,
        };
        if let Some(origin) = &mut self.origin {
            match &joined {
                Ok(_) => {
                    origin.doubt = None;
                    (origin.subscription).clone_from(&self.session.terms.subscription);
                }
                Err(error) if error.code != code::HISTORY_LOST => {}
                Err(error) => drop(origin.doubt.get_or_insert_with(|| error.message.clone())),
            }
        }
        // A `Consumer` may have acknowledged any of what it saw, with holes that hold its position back.
        if joined.is_ok()
            && is_resuming
            && self.session.role == Role::Consumer
            && let Some(landmark) = self.origin.as_ref().and_then(|origin| origin.landmark)
        {
            self.account_for(landmark.place.next());
        }
        self.hand_over()?;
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
        if origin.company {
            self.session.company.notice();
        }
        self.origin = Some(origin);
        Ok(true)
    }

    async fn join_first(&mut self) -> Result<Subscription, Error> {
        let mut origin = self.find_origin().await?;
        let (subscription, bounds) = self.enter().await?;
        match self.position().filter(|id| *id != Id::default()) {
            Some(id) if bounds.end_before(id) => return Err(self.ends_before(id)),
            Some(id) => self.expected = id.next().0,
            None => (self.expected, origin.accounted) = (bounds.cursor, bounds.cursor),
        }
        self.origin = Some(origin);
        self.require_unbroken(&bounds).await?;
        Ok(subscription)
    }

    async fn rejoin(&mut self, origin: &Origin) -> Result<Subscription, Error> {
        let position = self.position().map(|id| id.next().0);
        self.expected = origin.accounted.max(position.unwrap_or_default());
        let name = &origin.subscription;
        let exists = self.has_subscription(name).await?;
        let is_recognised = self.recognise(origin.landmark).await?;
        if !exists {
            // It may only have expired. The position can stand in for it while nothing is deleted.
            let oldest = self.glance(Place::default()).await?.bounds.cursor;
            let is_untouched = origin.landmark.is_none() && oldest == origin.accounted;
            if !(self.is_ordered() && (is_recognised || is_untouched) && oldest <= self.expected) {
                let topic = &self.topic;
                return Err(lost(format!(
                    "{topic} no longer has the subscription {name:?}, so unread messages may be gone: \
                     the subscription expired or was deleted, the topic was made again, or `url` names \
                     another cluster. Correct `url`, or go on with `penstock seek FILE {topic}=earliest`"
                )));
            }
        }
        let (subscription, bounds) = self.enter().await?;
        if !exists {
            // The broker clears our probe away in the background, and could mistake it for this one.
            if !(self
                .has_subscription(&self.session.terms.subscription)
                .await?)
            {
                return Err(unavailable("the broker has yet to make the subscription"));
            }
        } else if *name == self.session.terms.subscription {
            let seen = origin.landmark.map(|it| Id::new(it.place, 0, 1));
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
        Ok(subscription)
    }

    /// Subscribes, and finds out on the way whether anyone else is subscribed.
    async fn enter(&self) -> Result<(Subscription, Bounds), Error> {
        let terms = &self.session.terms;
        let found_alone = match self.subscribe(&terms.alone()).await {
            Ok(alone) => {
                let bounds = alone.bounds().await?;
                alone.close().await;
                Some(bounds)
            }
            Err(error) if error.code == code::IN_USE => {
                self.session.company.notice();
                None
            }
            Err(error) => return Err(error),
        };
        let subscription = self.subscribe(terms).await?;
        let bounds = match found_alone {
            Some(bounds) => bounds,
            None => subscription.bounds().await?,
        };
        Ok((subscription, bounds))
    }

    /// The one way to ask without making it: a reader may not take a subscription's name.
    async fn has_subscription(&self, name: &str) -> Result<bool, Error> {
        let terms = Terms {
            subscription: name.into(),
            ..self.session.terms.glance()
        };
        match self.subscribe(&terms).await {
            Ok(reader) => {
                reader.close().await;
                Ok(false)
            }
            Err(error) if error.message.contains("Durable subscription with the same") => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Whether the topic still stores that entry. It is an error if it never can have.
    async fn recognise(&self, landmark: Option<Landmark>) -> Result<bool, Error> {
        let Some(landmark) = landmark else {
            return Ok(false);
        };
        let id = Id::new(landmark.place, 0, 1);
        let mut glance = self.glance(id.place).await?;
        // Ledgers are deleted oldest first.
        let has_older = glance.bounds.cursor.entry > 0;
        match glance.next().await? {
            Some((place, body)) if landmark.matches(Landmark::new(place, &body)) => Ok(true),
            Some((place, _)) if place > id.place && !has_older => Ok(false),
            Some(_) => Err(self.another_topic(&format!("its {id} is not the one that was seen"))),
            None if glance.bounds.last.is_none() => Ok(false),
            None => Err(self.ends_before(id)),
        }
    }

    /// The origin of the topic as it is now, with nothing accounted for.
    pub(super) async fn find_origin(&self) -> Result<Origin, Error> {
        let newest = match self.glance(Place::LATEST).await?.bounds.last {
            Some(last) => self.glance(last.place).await?.next().await?,
            None => None,
        };
        Ok(Origin {
            subscription: self.session.terms.subscription.clone(),
            landmark: newest.map(|(place, body)| Landmark::new(place, &body)),
            ..Origin::default()
        })
    }

    async fn require_unbroken(&mut self, bounds: &Bounds) -> Result<(), Error> {
        if !self.session.company.is_recent()
            && let Some(missed) = self.find_missed(bounds.cursor).await?
        {
            return Err(self.missing(missed, bounds));
        }
        if bounds.cursor > self.expected {
            self.hand_over()?;
            self.account_for(bounds.cursor);
        }
        self.note_bounds(bounds);
        Ok(())
    }

    /// Whether reading may go on at `place`, which is past what was expected. If not, joining the
    /// subscription again settles whether that is a loss or another consumer's work.
    pub(super) async fn may_skip_to(&mut self, place: Place) -> Result<bool, Error> {
        let mut is_suspect = !self.session.company.is_recent();
        let mut cursor = place;
        if is_suspect {
            cursor = cursor.min(self.bounds().await?.cursor);
            // A Shared subscription deals entries out, but nobody else acknowledges ours.
            is_suspect = self.is_ordered() || self.unsettled.holds_before(cursor);
        }
        if is_suspect && self.find_missed(cursor).await?.is_some() {
            return Ok(false);
        }
        if !is_suspect && !self.is_ordered() && place.entry > 0 {
            self.session.company.notice();
        }
        self.expected = place;
        Ok(true)
    }

    /// As [`may_skip_to`](Self::may_skip_to), for when no later entry comes to show the gap.
    pub(super) async fn follow_cursor(&mut self) -> Result<bool, Error> {
        if self.cursor > self.expected {
            if !self.may_skip_to(self.cursor).await? {
                return Ok(false);
            }
            self.hand_over()?;
            self.account_for(self.cursor);
        }
        Ok(true)
    }

    /// Looks between what was expected and `cursor`. The broker's own markers, aborted transactions
    /// and the ends of ledgers leave harmless gaps there.
    async fn find_missed(&self, cursor: Place) -> Result<Option<Missed>, Error> {
        let gap = self.expected..cursor;
        if gap.is_empty() {
            return Ok(None);
        }
        let mut glance = self.glance(gap.start).await?;
        while let Some((place, body)) = glance.next().await?
            && place < cursor
        {
            // An unfinished message was never published, and any other fails at its last chunk.
            let has_sequel = (body.metadata())
                .is_some_and(|it| it.chunk_id() < it.num_chunks_from_msg().saturating_sub(1));
            if !has_sequel {
                return Ok(Some(Missed::StoredFrom(place)));
            }
        }
        let origin = self.origin.as_ref();
        let known = [
            origin.and_then(|it| it.waiting),
            origin.and_then(|it| it.landmark).map(|it| it.place),
            (self.position().map(Id::next)).and_then(|(place, index)| (index > 0).then_some(place)),
        ];
        // A cursor, or the end of a topic that has had no message since, may lie in a deleted ledger.
        let end = self.glance(Place::LATEST).await?.bounds.cursor;
        let follows_deleted =
            |place: Place| place.entry > 0 && place > gap.start && place <= glance.bounds.cursor;
        let is_missed = known.iter().flatten().any(|place| gap.contains(place))
            || [cursor, end].into_iter().any(follows_deleted);
        Ok(is_missed.then_some(Missed::Deleted))
    }

    async fn glance(&self, from: Place) -> Result<Glance, Error> {
        let terms = Terms {
            start: Some(from),
            ..self.session.terms.glance()
        };
        let subscription = self.subscribe(&terms).await?;
        Ok(Glance {
            bounds: subscription.bounds().await?,
            subscription,
            next: from,
        })
    }

    /// For each entry that the subscription delivers.
    pub(super) fn note_entry(&mut self, place: Place, body: &Body) {
        self.expected = self.expected.max(place.next());
        if !self.is_ordered() {
            self.account_for(self.expected);
        }
        if let Some(origin) = &mut self.origin
            && origin.landmark.is_none_or(|known| known.place < place)
        {
            origin.landmark = Some(Landmark::new(place, body));
        }
    }

    pub fn note_bounds(&mut self, bounds: &Bounds) {
        self.cursor = bounds.cursor;
        let is_ahead = |place: &Place| *place >= self.expected;
        if let Some(origin) = self.origin.as_mut().filter(|_| self.loss.is_none())
            && origin.waiting.filter(is_ahead).is_none()
            && let Some(last) = bounds.last.map(|last| last.place).filter(is_ahead)
        {
            origin.waiting = Some(last);
        }
    }

    pub(super) fn account_for(&mut self, place: Place) {
        self.expected = self.expected.max(place);
        if let Some(origin) = &mut self.origin {
            origin.accounted = origin.accounted.max(place);
        }
    }

    pub(super) fn save_origin(&mut self) -> Result<(), Error> {
        let Some(origin) = &mut self.origin else {
            return Ok(());
        };
        origin.company = self.session.company.is_recent();
        let text = serde_json::to_string(origin).expect("it is plain data");
        self.session.queue.set_origin(self.topic.name(), &text)
    }

    fn missing(&self, missed: Missed, bounds: &Bounds) -> Error {
        let at = |place| format!("at:{}", Id::before(place).encode());
        let onward = match bounds.last {
            Some(last) => at(bounds.cursor.min(last.place.next())),
            None => "earliest".into(),
        };
        let (topic, name) = (&self.topic, &self.session.terms.subscription);
        let mut message = format!(
            "messages of {topic} have left the subscription {name:?} unread: a TTL or a backlog quota \
             removed them, or an operator or another consumer acknowledged them. Go on without them \
             with `penstock seek FILE {topic}={onward}`"
        );
        if let Missed::StoredFrom(first) = missed {
            let first = at(first);
            message +=
                &format!(", or read them with `{topic}={first}` while they are still stored");
        }
        lost(message)
    }

    fn ends_before(&self, id: Id) -> Error {
        self.another_topic(&format!("it has nothing as late as {id}"))
    }

    pub(super) fn another_topic(&self, why: &str) -> Error {
        let topic = &self.topic;
        lost(format!(
            "{topic} is not the topic that the saved position belongs to: {why}. It was made again \
             or restored, or `url` names another cluster. Correct `url`, or go on with \
             `penstock seek FILE {topic}=earliest`"
        ))
    }
}

fn lost(message: String) -> Error {
    Error::fatal(code::HISTORY_LOST, message)
}
