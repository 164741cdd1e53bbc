//! One partition of an open source: what has been read of it, and what acknowledged.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use penstock_core::topics::only_inspects;
use penstock_core::{Batch, Context, Error, Queue};

use super::acks::AckTracker;
use super::consumer::{Bounds, Consumer, Subscription};
use super::origin::{Fingerprint, Origin, Peers};
use crate::client::Client;
use crate::errors::{failed_to, unavailable};
use crate::protocol::chunks::Chunks;
use crate::protocol::frame::Body;
use crate::protocol::id::{EntryId, Id};
use crate::protocol::schema_header::SchemaName;
use crate::topic::Topic;

/// What all partitions of an open source share.
pub struct Session {
    pub client: Client,
    pub subscription: Subscription,
    pub queue: Queue,
    pub peers: Arc<Peers>,
    pub context: Context,
}

pub struct Partition {
    pub topic: Topic,
    pub session: Arc<Session>,
    pub consumer: Option<Consumer>,
    /// The last id that entered the queue. In order, nothing up to it enters again.
    pub read: Option<Id>,
    pub acks: AckTracker,
    pub chunks: Chunks,
    pub batch: Batch,
    /// Messages up to `read` have come again, and no commit is known to be on its way for them.
    pub passed_over: bool,
    /// The last consumer lost its connection soon after it was made.
    pub is_flapping: bool,
    /// `None` until the partition has been joined or sought.
    pub origin: Option<Origin>,
    /// Each entry before this was delivered, or is known to be no loss.
    pub expected: EntryId,
    /// Where the subscription stood when it was last asked.
    pub cursor: EntryId,
    /// No entry is read from this one on.
    pub end: EntryId,
    /// Why nothing is read until a seek. The partition is only looked at meanwhile.
    pub loss: Option<Error>,
    /// By their versions in this topic.
    pub schemas: HashMap<Vec<u8>, SchemaName>,
    /// Entries that failed their checksum, with that of what came instead.
    pub damaged: BTreeMap<EntryId, u32>,
}

impl Partition {
    pub fn new(session: Arc<Session>, topic: Topic) -> Self {
        Self {
            batch: Batch::new(topic.name()),
            topic,
            session,
            consumer: None,
            read: None,
            acks: AckTracker::default(),
            chunks: Chunks::default(),
            passed_over: false,
            is_flapping: false,
            origin: None,
            expected: EntryId::default(),
            cursor: EntryId::default(),
            end: EntryId::LATEST,
            loss: None,
            schemas: HashMap::new(),
            damaged: BTreeMap::new(),
        }
    }

    /// Whether it keeps out of the subscription.
    pub fn only_inspects(&self) -> bool {
        only_inspects(self.session.context.purpose) || self.loss.is_some()
    }

    pub fn position(&self) -> Option<Id> {
        self.read.filter(|_| self.is_ordered())
    }

    pub fn is_ordered(&self) -> bool {
        self.session.subscription.kind.is_ordered()
    }

    pub fn is_attached(&self) -> bool {
        self.attached().is_ok()
    }

    pub fn attached(&self) -> Result<&Consumer, Error> {
        let consumer = self.consumer.as_ref().filter(|it| !it.is_gone());
        consumer.ok_or_else(|| unavailable(format!("no broker serves {} now", self.topic)))
    }

    pub async fn subscribe(&self, subscription: &Subscription) -> Result<Consumer, Error> {
        let opened = Consumer::open(&self.session.client, &self.topic, subscription).await;
        opened.map_err(|error| failed_to(&format!("subscribe to {}", self.topic), error))
    }

    pub async fn close(&mut self) {
        let _ = self.send_acknowledgements().await;
        if let Some(consumer) = self.consumer.take() {
            consumer.close().await;
        }
    }

    pub async fn bounds(&self) -> Result<Bounds, Error> {
        self.attached()?.bounds().await
    }

    /// What cannot be sent is kept for the next call.
    pub async fn send_acknowledgements(&mut self) -> Result<(), Error> {
        if !self.acks.due.is_empty() {
            self.attached()?.acknowledge(&self.acks.due).await?;
            self.acks.due.clear();
        }
        Ok(())
    }

    /// For each entry that the subscription delivers.
    pub fn note_entry(&mut self, place: EntryId, body: &Body) {
        self.expected = self.expected.max(place.next());
        if !self.is_ordered() {
            self.account_for(self.expected);
        }
        if let Some(origin) = &mut self.origin
            && origin.newest.is_none_or(|known| known.place < place)
        {
            origin.newest = Some(Fingerprint::new(place, body));
        }
    }

    pub fn note_bounds(&mut self, bounds: &Bounds) {
        self.cursor = bounds.cursor;
        let is_ahead = |place: &EntryId| *place >= self.expected;
        if let Some(origin) = self.origin.as_mut().filter(|_| self.loss.is_none())
            && origin.waiting.filter(is_ahead).is_none()
            && let Some(last) = bounds.last.map(|last| last.place).filter(is_ahead)
        {
            origin.waiting = Some(last);
        }
    }

    pub fn account_for(&mut self, place: EntryId) {
        self.expected = self.expected.max(place);
        if let Some(origin) = &mut self.origin {
            origin.accounted = origin.accounted.max(place);
        }
    }

    /// The origin goes first, so that it is saved with any part of the records.
    pub fn enqueue(&mut self) -> Result<(), Error> {
        self.save_origin()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let empty = self.batch.slice(0..0);
        (self.session.queue).consume_now(std::mem::replace(&mut self.batch, empty))
    }

    pub fn save_origin(&mut self) -> Result<(), Error> {
        let Some(origin) = &mut self.origin else {
            return Ok(());
        };
        origin.peers = self.session.peers.is_recent();
        let text = serde_json::to_string(origin).expect("it is plain data");
        self.session.queue.set_origin(self.topic.name(), &text)
    }
}
