use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::Monitor;
use super::driver::Driver;
use super::ledger::{Ledger, Standing};
use super::per_topic::{PerTopic, Request};
use crate::model::{
    Batch, Error, Fault, Message, MessageId, Plugin, Position, Source, TopicState, code,
};
use crate::queue::{Entry, Item};
use crate::store::Journal;

/// Reads a source, and saves how far it has been acknowledged.
/// [`Host::consumer`](crate::Host::consumer) makes one.
///
/// The calls that take a map start at once, run in the order of the calls, and answer for each
/// topic: `not-owned` if the source does not read it, and `invalid-id` for an id that cannot be of
/// it. Each call that moves a position waits for the disk, so acknowledge in bulk where you can.
pub struct Consumer {
    shared: Arc<Shared>,
    calls: mpsc::UnboundedSender<Call>,
}

struct Shared {
    driver: Driver,
    state: Mutex<State>,
    /// A call that held up `receive` has ended.
    released: Notify,
}

#[derive(Default)]
struct State {
    ledgers: HashMap<String, Ledger>,
    /// Topics to forget once their records are settled.
    gone: BTreeSet<String>,
    /// The batch that is being handed out, and the index of its next record.
    current: Option<(Batch, usize)>,
    receipts: u64,
    instance: u64,
    /// The instance whose error was the last thing received.
    failed: Option<u64>,
    /// Calls that change what comes next. `receive` waits for them.
    holds: usize,
}

enum Call {
    Seek(Vec<Request<Position>>),
    Acknowledge {
        requests: Vec<Request<MessageId>>,
        cumulative: bool,
        receipts: u64,
    },
    Settle(String),
    Reopen(u64),
    Close(oneshot::Sender<()>),
}

impl Consumer {
    pub(crate) async fn open(journal: Journal, source: Plugin<dyn Source>) -> Result<Self, Error> {
        let positions = journal.saved().await?.positions;
        let driver = Driver::spawn(source, &journal, Monitor::new(journal.name()));
        if let Err(error) = driver.start(positions).await {
            driver.close().await;
            return Err(error);
        }
        let shared = Arc::new(Shared {
            driver,
            state: Mutex::default(),
            released: Notify::new(),
        });
        let (calls, inbox) = mpsc::unbounded_channel();
        tokio::spawn(
            Keeper {
                shared: shared.clone(),
                journal,
            }
            .run(inbox),
        );
        Ok(Self { shared, calls })
    }

    /// The next record, or the next error at its place among them. `None` once the source has
    /// ended. Nothing is lost if the future is dropped.
    ///
    /// An error with a record stands in for it, and is acknowledged like it. Receiving again after
    /// one without goes on, and reopens the source if it crashed.
    pub async fn receive(&self) -> Option<Result<Message, Fault>> {
        let Shared {
            driver,
            state,
            released,
        } = &*self.shared;
        loop {
            let (changed, released) = (driver.queue.changed(), released.notified());
            if let Some(next) = self.try_receive(&mut state.lock()) {
                return next;
            }
            tokio::select! { () = changed => {}, () = released => {} }
        }
    }

    /// Moves each topic, and saves its position. No record from before is received after it.
    pub fn seek(
        &self,
        positions: impl IntoIterator<Item = (impl Into<String>, Position)>,
    ) -> PerTopic {
        let (futures, requests) = PerTopic::new(positions);
        self.shared.state.lock().holds += 1;
        self.call(Call::Seek(requests));
        futures
    }

    /// Settles one record of each topic. The saved position moves only over an unbroken run.
    ///
    /// An id that was received before a seek, and not since, gives `invalid-id`.
    pub fn acknowledge(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
    ) -> PerTopic {
        self.acknowledge_as(ids, false)
    }

    /// Settles a record of each topic and all before it, received or not. Gives `unsupported` if
    /// the source cannot take that.
    pub fn acknowledge_cumulative(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
    ) -> PerTopic {
        self.acknowledge_as(ids, true)
    }

    /// The id of the newest record of each topic for which the source knows one.
    pub async fn last_message_ids(&self) -> Result<BTreeMap<String, MessageId>, Error> {
        Ok(self
            .topics()
            .await?
            .into_iter()
            .filter_map(|topic| Some((topic.name, topic.last_id?)))
            .collect())
    }

    /// Finishes the calls made so far, and closes the source. Dropping does so in the background.
    pub async fn close(self) {
        let (reply, closed) = oneshot::channel();
        self.call(Call::Close(reply));
        let _ = closed.await;
    }

    pub(crate) async fn topics(&self) -> Result<Vec<TopicState>, Error> {
        self.shared.driver.topics().await
    }

    fn acknowledge_as(
        &self,
        ids: impl IntoIterator<Item = (impl Into<String>, MessageId)>,
        cumulative: bool,
    ) -> PerTopic {
        let (futures, requests) = PerTopic::new(ids);
        self.call(Call::Acknowledge {
            requests,
            cumulative,
            receipts: self.shared.state.lock().receipts,
        });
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
            if let Some((batch, next)) = state
                .current
                .as_mut()
                .filter(|(batch, next)| *next < batch.len())
            {
                let message = batch.get(*next).to_message();
                *next += 1;
                if self.note(state, &message.topic, &message.id, false) {
                    return Some(Some(Ok(message)));
                }
                continue;
            }
            let Entry { item, instance, .. } = self.shared.driver.queue.try_next()?;
            if std::mem::replace(&mut state.instance, instance) != instance
                && !self.shared.driver.facts().abilities.resume
            {
                state.ledgers.values_mut().for_each(Ledger::restart);
            }
            match item {
                Item::Records(batch) => state.current = Some((batch, 0)),
                Item::Error(error, failed) => {
                    match &failed {
                        Some(message) if !self.note(state, &message.topic, &message.id, false) => {
                            continue;
                        }
                        Some(_) => {}
                        None => state.failed = Some(instance),
                    }
                    return Some(Some(Err(Fault {
                        error: *error,
                        failed,
                    })));
                }
                Item::Advance(topic, id) => drop(self.note(state, &topic, &id, true)),
                Item::Forget(topic) => {
                    state.gone.insert(topic.to_string());
                    self.call(Call::Settle(topic.to_string()));
                }
                Item::Barrier(_) | Item::Idle => {}
                Item::Finished => return Some(None),
            }
        }
        None
    }

    /// Enters an id in its topic's ledger, and says whether its record is to be handed out.
    fn note(&self, state: &mut State, topic: &str, id: &MessageId, settled: bool) -> bool {
        // A topic that comes back after it was forgotten begins its ids anew.
        if state.gone.remove(topic) {
            state.ledgers.remove(topic);
        }
        state.receipts += 1;
        let deliver = state.ledgers.entry(topic.to_owned()).or_default().receive(
            id.clone(),
            state.receipts - 1,
            settled,
        );
        if !deliver {
            self.call(Call::Settle(topic.to_owned()));
        }
        deliver
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}

/// The task that carries out a consumer's calls, one at a time.
struct Keeper {
    shared: Arc<Shared>,
    journal: Journal,
}

impl Keeper {
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<Call>) {
        let mut closed = None;
        while let Some(call) = inbox.recv().await {
            match call {
                Call::Seek(requests) => self.seek(requests).await,
                Call::Acknowledge {
                    requests,
                    cumulative,
                    receipts,
                } => self.acknowledge(requests, cumulative, receipts).await,
                // Nobody waits for this. If it fails, the next acknowledgement saves a later position.
                Call::Settle(topic) => drop(self.settle([topic], true).await),
                Call::Reopen(instance) => {
                    self.shared.driver.reopen(instance, false).await;
                    self.shared.driver.queue.decided();
                    self.release();
                }
                Call::Close(reply) => {
                    closed = Some(reply);
                    break;
                }
            }
        }
        self.shared.driver.close().await;
        drop(self);
        closed.map(|reply| reply.send(()));
    }

    async fn seek(&self, requests: Vec<Request<Position>>) {
        let outcomes = self.shared.driver.seek(keys(&requests)).await;
        let moved = requests
            .iter()
            .zip(&outcomes)
            .filter_map(|(request, outcome)| {
                Some((request.topic.clone(), Some(outcome.clone().ok()?)))
            });
        let moved: Vec<_> = moved.collect();
        {
            let mut state = self.shared.state.lock();
            for (topic, _) in &moved {
                state.current.take_if(|(batch, _)| batch.topic() == topic);
                state.ledgers.entry(topic.clone()).or_default().restart();
            }
        }
        let saved = self.save(moved).await;
        self.release();
        for (request, outcome) in requests.into_iter().zip(outcomes) {
            let _ = request.reply.send(outcome.and(saved.clone()));
        }
    }

    async fn acknowledge(
        &self,
        requests: Vec<Request<MessageId>>,
        cumulative: bool,
        receipts: u64,
    ) {
        let driver = &self.shared.driver;
        let (mut held, mut unknown) = (Vec::new(), Vec::new());
        for request in requests {
            let standing = self
                .shared
                .state
                .lock()
                .ledgers
                .get(&request.topic)
                .map(|ledger| ledger.standing(&request.argument, receipts));
            match standing {
                // The source answers `unsupported` for us.
                _ if cumulative && !driver.facts().abilities.cumulative_ack => {
                    unknown.push(request)
                }
                Some(Standing::Held) => held.push(request),
                Some(Standing::Stale) => {
                    let message = format!(
                        "the id {} has not been received since {:?} was last sought",
                        request.argument, request.topic
                    );
                    let _ = request
                        .reply
                        .send(Err(Error::fatal(code::INVALID_ID, message)));
                }
                Some(Standing::Unknown) | None => unknown.push(request),
            }
        }
        // What was received is saved before the source hears of it. Any other id has to pass the
        // source first, since only it can tell a real one.
        if !held.is_empty() {
            let outcomes = match self.enter(&keys(&held), cumulative).await {
                Ok(()) => driver.acknowledge(keys(&held), cumulative).await,
                Err(error) => vec![Err(error); held.len()],
            };
            held.into_iter()
                .zip(outcomes)
                .for_each(|(request, outcome)| drop(request.reply.send(outcome)));
        }
        if !unknown.is_empty() {
            let outcomes = driver.acknowledge(keys(&unknown), cumulative).await;
            let accepted: Vec<_> = keys(&unknown)
                .into_iter()
                .zip(&outcomes)
                .filter(|(_, outcome)| outcome.is_ok())
                .map(|(key, _)| key)
                .collect();
            let saved = self.enter(&accepted, cumulative).await;
            unknown
                .into_iter()
                .zip(outcomes)
                .for_each(|(request, outcome)| {
                    drop(request.reply.send(outcome.and(saved.clone())))
                });
        }
    }

    async fn enter(&self, ids: &[(String, MessageId)], cumulative: bool) -> Result<(), Error> {
        for (topic, id) in ids {
            self.shared
                .state
                .lock()
                .ledgers
                .entry(topic.clone())
                .or_default()
                .acknowledge(id, cumulative);
        }
        self.settle(
            ids.iter()
                .map(|(topic, _)| topic.clone())
                .collect::<Vec<_>>(),
            !cumulative,
        )
        .await
    }

    /// Saves the positions that have moved, and with `tell_source` acknowledges them as a whole.
    async fn settle(
        &self,
        topics: impl IntoIterator<Item = String>,
        tell_source: bool,
    ) -> Result<(), Error> {
        let (mut positions, mut moved) = (Vec::new(), Vec::new());
        for topic in topics {
            let mut state = self.shared.state.lock();
            let ledger = state.ledgers.entry(topic.clone()).or_default();
            let last = ledger.settle();
            if ledger.is_settled() && state.gone.remove(&topic) {
                state.ledgers.remove(&topic);
                positions.push((topic, None));
            } else if let Some(last) = last {
                positions.push((topic.clone(), Some(Position::After(last.clone()))));
                moved.push((topic, last));
            }
        }
        self.save(positions).await?;
        if tell_source && !moved.is_empty() && self.shared.driver.facts().abilities.cumulative_ack {
            // The position is saved, so the source can learn it later if this fails.
            self.shared.driver.acknowledge(moved, true).await;
        }
        Ok(())
    }

    async fn save(&self, positions: Vec<(String, Option<Position>)>) -> Result<(), Error> {
        if positions.is_empty() || !self.shared.driver.facts().abilities.resume {
            return Ok(());
        }
        self.journal.set_positions(positions).await
    }

    fn release(&self) {
        self.shared.state.lock().holds -= 1;
        self.shared.released.notify_waiters();
    }
}

fn keys<T: Clone>(requests: &[Request<T>]) -> Vec<(String, T)> {
    requests
        .iter()
        .map(|request| (request.topic.clone(), request.argument.clone()))
        .collect()
}
