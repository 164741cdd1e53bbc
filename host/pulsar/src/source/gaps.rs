//! Finds messages that left the subscription unread.
//!
//! A broker expires or evicts a message by acknowledging it, and tells nobody. So the subscription's
//! cursor is compared with what was read, and a reader of our own looks at what lies between.

use penstock_core::{Error, code};

use super::consumer::{Bounds, Consumer, Subscription};
use super::partition::Partition;
use crate::errors::unexpected;
use crate::protocol::frame::Body;
use crate::protocol::id::{EntryId, Id};

/// Reads the stored entries from some place on, whatever has been acknowledged.
pub struct Reader {
    consumer: Consumer,
    /// Its cursor is past the place asked for if the ledger of that has been deleted.
    pub bounds: Bounds,
    next: EntryId,
}

impl Reader {
    pub async fn next(&mut self) -> Result<Option<(EntryId, Body)>, Error> {
        if self.bounds.last.is_none_or(|last| last.place < self.next) {
            return Ok(None);
        }
        let (message, body) = self.consumer.receive().await?;
        let place = EntryId::of(&message.message_id).ok_or_else(unexpected)?;
        self.next = place.next();
        Ok(Some((place, body)))
    }
}

/// Messages that left the subscription unread.
enum Missed {
    StoredFrom(EntryId),
    Deleted,
}

impl Partition {
    pub async fn require_unbroken(&mut self, bounds: &Bounds) -> Result<(), Error> {
        if !self.session.peers.is_recent()
            && let Some(missed) = self.find_missed(bounds.cursor).await?
        {
            return Err(self.missing(missed, bounds));
        }
        if bounds.cursor > self.expected {
            self.enqueue()?;
            self.account_for(bounds.cursor);
        }
        self.note_bounds(bounds);
        Ok(())
    }

    /// Whether reading may go on at `place`, which is past what was expected. If not, joining the
    /// subscription again settles whether that is a loss or another consumer's work.
    pub async fn may_skip_to(&mut self, place: EntryId) -> Result<bool, Error> {
        let mut is_suspect = !self.session.peers.is_recent();
        let mut cursor = place;
        if is_suspect {
            cursor = cursor.min(self.bounds().await?.cursor);
            // A Shared subscription deals entries out, but nobody else acknowledges ours.
            is_suspect = self.is_ordered() || self.acks.holds_before(cursor);
        }
        if is_suspect && self.find_missed(cursor).await?.is_some() {
            return Ok(false);
        }
        if !is_suspect && !self.is_ordered() && place.entry > 0 {
            self.session.peers.notice();
        }
        self.expected = place;
        Ok(true)
    }

    /// As [`may_skip_to`](Self::may_skip_to), for when no later entry comes to show the gap.
    pub async fn follow_cursor(&mut self) -> Result<bool, Error> {
        if self.cursor > self.expected {
            if !self.may_skip_to(self.cursor).await? {
                return Ok(false);
            }
            self.enqueue()?;
            self.account_for(self.cursor);
        }
        Ok(true)
    }

    /// Looks between what was expected and `cursor`. The broker's own markers, aborted transactions
    /// and the ends of ledgers leave harmless gaps there.
    async fn find_missed(&self, cursor: EntryId) -> Result<Option<Missed>, Error> {
        let gap = self.expected..cursor;
        if gap.is_empty() {
            return Ok(None);
        }
        let mut reader = self.reader_at(gap.start).await?;
        while let Some((place, body)) = reader.next().await?
            && place < cursor
        {
            // An unfinished message was never published, and any other fails at its last chunk.
            if !body.has_sequel() {
                return Ok(Some(Missed::StoredFrom(place)));
            }
        }
        let origin = self.origin.as_ref();
        let known = [
            origin.and_then(|it| it.waiting),
            origin.and_then(|it| it.newest).map(|it| it.place),
            (self.position().map(Id::next)).and_then(|(place, index)| (index > 0).then_some(place)),
        ];
        // A cursor, or the end of a topic that has had no message since, may lie in a deleted ledger.
        let end = self.reader_at(EntryId::LATEST).await?.bounds.cursor;
        let follows_deleted =
            |place: EntryId| place.entry > 0 && place > gap.start && place <= reader.bounds.cursor;
        let is_missed = known.iter().flatten().any(|place| gap.contains(place))
            || [cursor, end].into_iter().any(follows_deleted);
        Ok(is_missed.then_some(Missed::Deleted))
    }

    pub async fn reader_at(&self, from: EntryId) -> Result<Reader, Error> {
        let subscription = Subscription {
            start: Some(from),
            ..self.session.subscription.for_reader()
        };
        let consumer = self.subscribe(&subscription).await?;
        Ok(Reader {
            bounds: consumer.bounds().await?,
            consumer,
            next: from,
        })
    }

    fn missing(&self, missed: Missed, bounds: &Bounds) -> Error {
        let at = |place| format!("at:{}", Id::before(place).encode());
        let onward = match bounds.last {
            Some(last) => at(bounds.cursor.min(last.place.next())),
            None => "earliest".into(),
        };
        let (topic, name) = (&self.topic, &self.session.subscription.name);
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
}

pub fn lost(message: String) -> Error {
    Error::fatal(code::HISTORY_LOST, message)
}
