//! The task that carries out a consumer's calls, in order, and saves its positions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::queue::{StateChanges, StateWrite};
use penstock_core::{Batch, Error, MessageId, Position, code};
use penstock_store::{Journal, Moves};
use tokio::sync::{Notify, mpsc, oneshot};

use super::ack_tracker::{AckTracker, Standing};
use super::per_topic::Request;
use crate::source::SourceHandle;

/// What a consumer and its checkpointer share.
pub struct Shared {
    pub source: SourceHandle,
    pub state: Mutex<State>,
    /// A call that held up `receive` has ended.
    pub released: Notify,
}

#[derive(Default)]
pub struct State {
    pub trackers: HashMap<String, AckTracker>,
    /// Topics to forget once their records are settled.
    pub gone: BTreeSet<String>,
    /// The batch that is being handed out, and the index of its next record.
    pub current: Option<(Batch, usize)>,
    pub receipts: u64,
    /// The source's writes, each to be saved once so many receipts are settled.
    pub writes: Vec<(u64, StateWrite)>,
    pub instance: u64,
    /// The instance whose error was the last thing received.
    pub failed: Option<u64>,
    /// Calls that change what comes next. `receive` waits for them.
    pub holds: usize,
}

impl State {
    pub fn tracker(&mut self, topic: &str) -> &mut AckTracker {
        self.trackers.entry(topic.to_owned()).or_default()
    }

    fn take_settled_writes(&mut self) -> Vec<(u64, StateWrite)> {
        if self.writes.is_empty() {
            return Vec::new();
        }
        let trackers = self.trackers.values();
        let unsettled = trackers.filter_map(AckTracker::first_unsettled);
        let settled = unsettled.min().unwrap_or(u64::MAX);
        (self.writes.extract_if(.., |(after, _)| *after <= settled)).collect()
    }
}

pub enum Call {
    Seek(Vec<Request<Position>>),
    /// Cumulatively or not. Each id comes with the number of receipts before the call.
    Acknowledge(Vec<Request<(MessageId, u64)>>, bool),
    Settle(BTreeSet<String>),
    Reopen(u64),
    Close(oneshot::Sender<()>),
}

pub struct Checkpointer {
    pub shared: Arc<Shared>,
    pub journal: Journal,
}

/// An id, after the index of its request.
type Key = (usize, (String, MessageId));

/// Each error after the index of its request.
type Failed = Vec<(usize, Error)>;

impl Checkpointer {
    pub async fn run(self, mut inbox: mpsc::UnboundedReceiver<Call>) {
        let mut next = None;
        let closed = loop {
            if next.is_none() {
                next = inbox.recv().await;
            }
            match next.take() {
                Some(Call::Seek(requests)) => self.seek(requests).await,
                Some(Call::Acknowledge(mut requests, cumulative)) => {
                    // Calls that have queued up share one write to the disk.
                    for _ in 0..inbox.len() {
                        match inbox.try_recv().ok() {
                            Some(Call::Acknowledge(more, kind)) if kind == cumulative => {
                                requests.extend(more)
                            }
                            other => {
                                next = other;
                                break;
                            }
                        }
                    }
                    self.acknowledge(requests, cumulative).await;
                }
                // Nobody waits for this. If it fails, the next acknowledgement saves the position.
                Some(Call::Settle(topics)) => drop(self.settle(topics, true).await),
                Some(Call::Reopen(instance)) => {
                    self.shared.source.reopen(instance, false).await;
                    self.shared.source.queue.decided();
                    self.release();
                }
                Some(Call::Close(reply)) => break Some(reply),
                None => break None,
            }
        };
        self.shared.source.close().await;
        // The name has to be free by the time that `close` returns.
        drop(self);
        closed.map(|reply| reply.send(()));
    }

    async fn seek(&self, requests: Vec<Request<Position>>) {
        let positions = requests.iter().map(|request| {
            let last = request.arguments.last().expect("a request is never empty");
            (request.topic.clone(), last.clone())
        });
        let (outcomes, changes) = self.shared.source.seek_afresh(positions.collect()).await;
        let is_current = |(_, write): &(u64, StateWrite)| !changes.contains_key(&write.key);
        self.shared.state.lock().writes.retain(is_current);
        let mut moved = Vec::new();
        for (Request { topic, .. }, outcome) in requests.iter().zip(&outcomes) {
            let Ok(position) = outcome else { continue };
            let mut state = self.shared.state.lock();
            state.current.take_if(|(batch, _)| batch.topic() == topic);
            state.gone.remove(topic);
            state.tracker(topic).restart(Some(position));
            moved.push((topic.clone(), Some(position.clone())));
        }
        let any_moved = !moved.is_empty();
        let mut saved = self.save(moved, changes).await;
        if any_moved && saved.is_ok() {
            // Whoever moves a pipeline has decided what its sink is to be sent.
            saved = self.journal.clear_doubt().await.map(drop);
        }
        self.release();
        for (request, outcome) in requests.into_iter().zip(outcomes) {
            let _ = request.reply.send(outcome.and(saved.clone()));
        }
    }

    async fn acknowledge(&self, requests: Vec<Request<(MessageId, u64)>>, cumulative: bool) {
        let able = !cumulative || self.shared.source.abilities().cumulative_ack;
        let (mut held, mut unknown, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (index, request) in requests.iter().enumerate() {
            let state = self.shared.state.lock();
            // If the source is not able, asking it gives `unsupported`.
            let tracker = state.trackers.get(&request.topic).filter(|_| able);
            for (id, receipts) in &request.arguments {
                let key = (index, (request.topic.clone(), id.clone()));
                match tracker.map(|tracker| tracker.standing(id, *receipts)) {
                    Some(Standing::Held) => held.push(key),
                    Some(Standing::Stale) => failures.push((index, stale(&request.topic, id))),
                    Some(Standing::Unknown) | None => unknown.push(key),
                }
            }
        }
        // What was received is saved before the source hears of it. Any other id has to pass the
        // source first, since only it can tell a real one.
        let held = self.enter(held, cumulative, &mut failures).await;
        self.tell_source(held, cumulative, &mut failures).await;
        let accepted = self.tell_source(unknown, cumulative, &mut failures).await;
        self.enter(accepted, cumulative, &mut failures).await;

        let mut first_failures: HashMap<_, _> = failures.into_iter().rev().collect();
        for (index, request) in requests.into_iter().enumerate() {
            let outcome = first_failures.remove(&index).map_or(Ok(()), Err);
            let _ = request.reply.send(outcome);
        }
    }

    /// Gives the keys that the source accepted.
    async fn tell_source(&self, keys: Vec<Key>, cumulative: bool, failed: &mut Failed) -> Vec<Key> {
        let ids: Vec<_> = keys.iter().map(|(_, id)| id.clone()).collect();
        let outcomes = self.shared.source.acknowledge(&ids, cumulative).await;
        let mut accepted = Vec::new();
        for (key, outcome) in keys.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => accepted.push(key),
                Err(error) => failed.push((key.0, error)),
            }
        }
        accepted
    }

    /// Enters the keys in their trackers, and gives them back if the positions were saved.
    async fn enter(&self, mut keys: Vec<Key>, cumulative: bool, failed: &mut Failed) -> Vec<Key> {
        // A source with no order for a tracker to follow alone knows what is settled.
        if self.shared.source.abilities().unordered {
            return keys;
        }
        let mut topics = BTreeSet::new();
        for (_, (topic, id)) in &keys {
            let mut state = self.shared.state.lock();
            state.tracker(topic).acknowledge(id, cumulative);
            topics.insert(topic.clone());
        }
        if let Err(error) = self.settle(topics, !cumulative).await {
            failed.extend(keys.drain(..).map(|(index, _)| (index, error.clone())));
        }
        keys
    }

    /// Saves the positions that have moved, and with `tell_source` acknowledges them as a whole.
    async fn settle(&self, mut topics: BTreeSet<String>, tell_source: bool) -> Result<(), Error> {
        let writes = self.shared.state.lock().take_settled_writes();
        if !writes.is_empty() {
            // A write is never saved ahead of the positions before it.
            let state = self.shared.state.lock();
            let unsaved = state.trackers.iter().filter(|(_, tracker)| tracker.unsaved);
            topics.extend(unsaved.map(|(topic, _)| topic.clone()));
        }
        let (mut positions, mut moved) = (Vec::new(), Vec::new());
        for topic in topics {
            let mut state = self.shared.state.lock();
            if state.tracker(&topic).is_settled() && state.gone.remove(&topic) {
                state.trackers.remove(&topic);
                positions.push((topic, None));
            } else if let Some(last) = state.tracker(&topic).take_unsaved() {
                positions.push((topic.clone(), Some(Position::After(last.clone()))));
                moved.push((topic, last));
            }
        }
        let changes = (writes.iter()).map(|(_, write)| (write.key.clone(), write.value.clone()));
        if let Err(error) = self.save(positions, changes.collect()).await {
            let mut state = self.shared.state.lock();
            for (topic, _) in &moved {
                state.tracker(topic).unsaved = true;
            }
            state.writes.splice(..0, writes);
            return Err(error);
        }
        if tell_source && !moved.is_empty() && self.shared.source.abilities().cumulative_ack {
            // The position is saved, so the source can learn it later if this fails.
            self.shared.source.acknowledge(&moved, true).await;
        }
        Ok(())
    }

    async fn save(&self, mut positions: Moves, state: StateChanges) -> Result<(), Error> {
        if !self.shared.source.abilities().resume {
            positions.clear();
        }
        if positions.is_empty() && state.is_empty() {
            return Ok(());
        }
        self.journal.set_positions(positions, state).await
    }

    fn release(&self) {
        self.shared.state.lock().holds -= 1;
        self.shared.released.notify_waiters();
    }
}

fn stale(topic: &str, id: &MessageId) -> Error {
    let message = format!(
        "the id {id} is stale: {topic:?} has been sought or reset, and it has not been received since"
    );
    Error::fatal(code::INVALID_ID, message)
}
