//! How other tasks reach a source. Each call runs the `Session` method of its name in the source task.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use penstock_core::queue::{Reader, SourceState, StateChanges};
use penstock_core::{
    Abilities, Error, MessageId, Plugin, Position, Purpose, Source, TopicState, code,
};
use penstock_store::Journal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::acknowledge::ACKS_PER_CALL;
use super::session::{Info, Outcomes, Place, Places, Positions, Session, Sought};
use super::task::{self, Request};
use crate::batch::Input;
use crate::call::{Step, Swap, context};
use crate::stats::Stats;

/// How long a command waits for a source that is about to open.
const OPEN_PATIENCE: Duration = Duration::from_secs(10);

/// How long it then waits for its writes to be committed, in case the sink is stuck.
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);

/// The source is closed when the last clone is dropped.
#[derive(Clone)]
pub struct SourceHandle {
    pub queue: Reader,
    requests: mpsc::UnboundedSender<Request>,
    info: Arc<Mutex<Info>>,
}

impl SourceHandle {
    /// The source stays closed until `start`.
    pub fn spawn(
        plugin: Plugin<dyn Source>,
        journal: Journal,
        stats: Stats,
        purpose: Purpose,
    ) -> Self {
        let session = Session::new(plugin, context(&journal, "source", purpose), stats);
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let (queue, info) = (session.queue.clone(), session.info.clone());
        tokio::spawn(async move {
            task::run(session, &mut inbox).await;
            // The journal's lock has kept others from opening the source. `close` waits for the inbox.
            drop((journal, inbox));
        });
        Self {
            queue,
            requests,
            info,
        }
    }

    pub fn abilities(&self) -> Abilities {
        self.info.lock().abilities
    }

    pub fn step(&self) -> Step {
        self.info.lock().step.clone()
    }

    pub async fn start(&self, at: Positions, state: SourceState) -> Result<(), Error> {
        self.queue.load_state(state);
        self.ask(|it| it.start(at).boxed()).await?
    }

    pub async fn reopen(&self, instance: u64, even_if_open: bool) {
        let reopened = self.ask(move |it| it.reopen(instance, even_if_open).boxed());
        let _ = reopened.await;
    }

    pub async fn reread(&self, topic: String, place: Place, taken: Arc<Places>) {
        let _ = self.ask(|it| it.reread(topic, place, taken).boxed()).await;
    }

    pub async fn seek_afresh(&self, positions: Vec<(String, Position)>) -> Sought {
        let count = positions.len();
        let sought = self.ask(|it| it.seek_afresh(positions).boxed()).await;
        sought.unwrap_or_else(|error| (vec![Err(error); count], StateChanges::new()))
    }

    pub async fn acknowledge(&self, ids: &[(String, MessageId)], cumulative: bool) -> Outcomes {
        let mut outcomes = Vec::new();
        for ids in ids.chunks(ACKS_PER_CALL).map(<[_]>::to_vec) {
            let count = ids.len();
            let told =
                self.ask(move |it| async move { it.acknowledge(&ids, cumulative).await }.boxed());
            outcomes.extend(told.await.unwrap_or_else(|error| vec![Err(error); count]));
        }
        outcomes
    }

    pub fn acknowledge_inputs(&self, inputs: Vec<Input>) {
        self.tell(|it| it.acknowledge_inputs(inputs).boxed());
    }

    /// Answers `reply` once the source has been told of every commit so far.
    pub fn after_acknowledgements(&self, reply: oneshot::Sender<()>) {
        self.tell(|_| async { reply.send(()).unwrap_or_default() }.boxed());
    }

    pub async fn topics_with_last_ids(&self) -> Result<Vec<TopicState>, Error> {
        self.ask(|it| it.topics_with_last_ids().boxed()).await?
    }

    /// Runs an operator's command, and gives its text once what it wrote is saved.
    pub async fn run_command(&self, name: String, arguments: Vec<String>) -> Result<String, Error> {
        let opening = async {
            while let changed = self.queue.changed()
                && !self.queue.level().open
            {
                changed.await;
            }
        };
        let _ = timeout(OPEN_PATIENCE, opening).await;
        let ran = self.ask(|it| it.run_command(name, arguments).boxed());
        let (output, committed) = ran.await??;
        let Some(committed) = committed else {
            return Ok(output);
        };
        let lost = "the source was closed before the command's effect was saved; run it again";
        let why = tokio::select! {
            biased;
            waited = timeout(COMMIT_PATIENCE, committed) => match waited {
                Ok(Ok(())) => return Ok(output),
                Ok(Err(_)) => lost,
                Err(_) => {
                    "the command has run, but its effect is saved only with the next commit, \
                     which is overdue; `penstock status` shows why"
                }
            },
            () = self.requests.closed() => lost,
        };
        Err(Error::transient(code::UNAVAILABLE, why))
    }

    pub fn drain(&self) {
        self.tell(|it| async { it.drain() }.boxed());
    }

    pub async fn swap(&self, plugin: Plugin<dyn Source>) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request::Swap(Swap { plugin, reply }));
        answer.await.map_err(|_| Error::closed("source"))?
    }

    pub async fn close(&self) {
        let _ = self.requests.send(Request::Close);
        self.requests.closed().await;
    }

    fn tell(&self, call: impl FnOnce(&mut Session) -> BoxFuture<'_, ()> + Send + 'static) {
        let _ = self.requests.send(Request::Call(Box::new(call)));
    }

    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Session) -> BoxFuture<'_, T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(|it| call(it).map(|value| drop(reply.send(value))).boxed());
        answer.await.map_err(|_| Error::closed("source"))
    }
}
