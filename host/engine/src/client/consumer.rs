use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::queue::{Entry, Item};
use penstock_core::{
    Abilities, Error, Fault, Message, MessageId, Plugin, Position, Purpose, Source, TopicState,
};
use penstock_store::{Journal, Saved};
use tokio::sync::{Notify, mpsc, oneshot};

use super::ack_tracker::AckTracker;
use super::checkpointer::{Call, Checkpointer, Shared, State};
use super::per_topic::PerTopic;
use crate::source::SourceHandle;
use crate::stats::Stats;

/// Reads a source, and saves how far it has been acknowledged.
/// [`Host::consumer`](crate::Host::consumer) makes one.
///
/// The calls that take a map start at once, run in the order of the calls, and answer for each
/// topic: `not-owned` if the source does not read it, and `invalid-id` for an id that cannot be of
/// it. An answer comes once the position is on disk. Acknowledgements that wait together share
/// one write, so make many before you await any.
pub struct Consumer {
    shared: Arc<Shared>,
    calls: mpsc::UnboundedSender<Call>,
}

impl Consumer {
    #[doc(hidden)]
    pub async fn open(
        journal: Journal,
        source: Plugin<dyn Source>,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let saved = journal.saved().await?;
        Self::open_at(journal, source, purpose, saved).await
    }

    #[doc(hidden)]
    pub async fn open_at(
        journal: Journal,
        source: Plugin<dyn Source>,
        purpose: Purpose,
        saved: Saved,
    ) -> Result<Self, Error> {
        let stats = Stats::new(journal.name());
        let source = SourceHandle::spawn(source, journal.clone(), stats, purpose);
        if let Err(error) = source.start(saved.positions.clone(), saved.state).await {
            source.close().await;
            return Err(error);
        }
        let mut state = State {
            instance: source.queue.level().instance,
            ..State::default()
        };
        if source.abilities().resume {
            for (topic, position) in &saved.positions {
                state.tracker(topic).restart(Some(position));
            }
        }
        let shared = Arc::new(Shared {
            source,
            state: Mutex::new(state),
            released: Notify::new(),
        });
        let (calls, inbox) = mpsc::unbounded_channel();
        let checkpointer = Checkpointer {
            shared: shared.clone(),
            journal,
        };
        tokio::spawn(checkpointer.run(inbox));
        Ok(Self { shared, calls })
    }

    /// The next record, or the next error at its place among them. `None` once the source has
    /// ended. Nothing is lost if the future is dropped.
    ///
    /// An error with a record stands in for it, and is acknowledged like it. Receiving again after
    /// one without goes on at once, and reopens the source if it crashed, so pause first if it may
    /// fail again.
    pub async fn receive(&self) -> Option<Result<Message, Fault>> {
        let shared = &*self.shared;
        loop {
            let (changed, released) = (shared.source.queue.changed(), shared.released.notified());
            if let Some(next) = self.try_receive(&mut shared.state.lock()) {
                return next;
            }
            tokio::select! { () = changed => {}, () = released => {} }
        }
    }

    /// Moves each topic, and saves its position. No record from before is received after this
    /// call, unless the topic fails to move. If a topic repeats, its last position counts.
    pub fn seek(
        &self,
        positions: impl IntoIterator<Item = (impl Into<String>, Position)>,
    ) -> PerTopic {
        let (futures, requests) = PerTopic::new(positions);
        self.shared.state.lock().holds += 1;
        self.call(Call::Seek(requests));
        futures
    }

    /// Settles single records. The saved position moves only over an unbroken run, so records
    /// behind a hole come again after a restart.
    ///
    /// A topic may repeat. Each of its ids applies on its own, and its result is an error if any
    /// failed. An id that was received before a seek, and not since, gives `invalid-id`.
    pub fn acknowledge(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
    ) -> PerTopic {
        self.acknowledge_as(ids, false)
    }

    /// Settles a record of each topic and all before it, received or not. It never moves a
    /// position back, and gives `unsupported` if the source cannot take it.
    pub fn acknowledge_cumulative(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
    ) -> PerTopic {
        self.acknowledge_as(ids, true)
    }

    /// The id of the newest record of each topic for which the source knows one.
    pub async fn last_message_ids(&self) -> Result<BTreeMap<String, MessageId>, Error> {
        let topics = self.topics().await?.into_iter();
        let known = topics.filter_map(|it| Some((it.name, it.last_id?)));
        Ok(known.collect())
    }

    /// Finishes the calls made so far, and closes the source. Dropping does so in the background.
    pub async fn close(self) {
        let (reply, closed) = oneshot::channel();
        self.call(Call::Close(reply));
        let _ = closed.await;
    }

    #[doc(hidden)]
    pub fn abilities(&self) -> Abilities {
        self.shared.source.abilities()
    }

    #[doc(hidden)]
    pub async fn topics(&self) -> Result<Vec<TopicState>, Error> {
        self.shared.source.topics_with_last_ids().await
    }

    fn acknowledge_as(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
        cumulative: bool,
    ) -> PerTopic {
        let receipts = self.shared.state.lock().receipts;
        let ids = ids.into_iter().map(|(topic, id)| (topic, (id, receipts)));
        let (futures, requests) = PerTopic::new(ids);
        self.call(Call::Acknowledge(requests, cumulative));
        futures
    }

    fn call(&self, call: Call) {
        // If the runtime has ended, the dropped replies say so.
        let _ = self.calls.send(call);
    }

    /// `None` if there is nothing yet.
    fn try_receive(&self, state: &mut State) -> Option<Option<Result<Message, Fault>>> {
        if let Some(instance) = state.failed.take() {
            state.holds += 1;
            self.call(Call::Reopen(instance));
        }
        while state.holds == 0 {
            if let Some((batch, next)) = &mut state.current
                && *next < batch.len()
            {
                let message = batch.get(*next).to_message();
                *next += 1;
                if self.admit(state, &message) {
                    return Some(Some(Ok(message)));
                }
                continue;
            }
            let Entry { item, instance, .. } = self.shared.source.queue.try_next()?;
            if std::mem::replace(&mut state.instance, instance) != instance
                && !self.shared.source.abilities().resume
            {
                state.trackers.values_mut().for_each(|it| it.restart(None));
            }
            match item {
                Item::Records(batch) => state.current = Some((batch, 0)),
                Item::Error(error, failed) => {
                    match &failed {
                        Some(message) if !self.admit(state, message) => continue,
                        Some(_) => {}
                        None => state.failed = Some(instance),
                    }
                    return Some(Some(Err(Fault::new(Arc::unwrap_or_clone(error), failed))));
                }
                Item::Advance(topic, id) => self.note(state, &topic, |it| it.advance(&id)),
                Item::Forget(topic) => {
                    state.gone.insert(topic.to_string());
                    self.call(Call::Settle([topic.to_string()].into()));
                }
                Item::State(write) => {
                    let receipts = if write.is_origin() { 0 } else { state.receipts };
                    state.writes.push((receipts, *write));
                    self.call(Call::Settle([].into()));
                }
                Item::Barrier(_) | Item::Idle => {}
                Item::Finished => return Some(None),
            }
        }
        None
    }

    /// Whether a record is to be handed out, which it is not if it was acknowledged in advance.
    fn admit(&self, state: &mut State, message: &Message) -> bool {
        if self.shared.source.abilities().unordered {
            return true;
        }
        let receipt = state.receipts;
        state.receipts += 1;
        self.note(state, &message.topic, |it| it.receive(&message.id, receipt))
    }

    /// Makes an entry in a topic's tracker, and has the position saved if that moved it.
    fn note<T>(&self, state: &mut State, topic: &str, add: impl FnOnce(&mut AckTracker) -> T) -> T {
        let is_back = state.gone.remove(topic);
        let tracker = state.tracker(topic);
        // A topic that comes back after it was forgotten begins its ids anew.
        if is_back {
            tracker.restart(None);
        }
        let was_unsaved = tracker.unsaved;
        let result = add(tracker);
        if tracker.unsaved && !was_unsaved {
            self.call(Call::Settle([topic.to_owned()].into()));
        }
        result
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
