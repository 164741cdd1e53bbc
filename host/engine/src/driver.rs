//! The handle to a source. One task owns the source itself; see `source_task`.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::queue::{Reader, SourceState, StateChanges};
use penstock_core::{Abilities, Error, MessageId, Plugin, Position, Purpose, Source, TopicState};
use penstock_store::Journal;
use tokio::sync::{mpsc, oneshot};

use super::call::Swap;
use super::parcel::Input;
use super::source_task::SourceTask;
use super::{Monitor, context};

pub(super) type Reply<T> = oneshot::Sender<T>;

/// Where a topic is to be read from, and the entry of the queue that this follows from. If the
/// topic has been revoked since that entry, the place is void: the records before it were dropped.
pub(super) type Place = (Position, u64);

pub(super) type Places = BTreeMap<String, Place>;

/// Commands are carried out in order, between the source's turns.
pub(super) enum Command {
    Start(BTreeMap<String, Position>, Reply<Result<(), Error>>),
    Reopen {
        instance: u64,
        even_if_open: bool,
        reply: Reply<()>,
    },
    Reread {
        topic: String,
        place: Place,
        taken: Arc<Places>,
        reply: Reply<()>,
    },
    Seek(Vec<(String, Position)>, Reply<Sought>),
    Acknowledge {
        ids: Vec<(String, MessageId)>,
        cumulative: bool,
        reply: Reply<Vec<Result<(), Error>>>,
    },
    Committed(Vec<Input>),
    Echo(Reply<()>),
    Topics(Reply<Result<Vec<TopicState>, Error>>),
    Swap(Swap<dyn Source>),
    Drain,
    Close(Reply<()>),
}

/// For each topic that moved, the position to save, and the state to save with those.
pub(super) type Sought = (Vec<Result<Position, Error>>, StateChanges);

/// The source is closed when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Driver {
    pub queue: Reader,
    commands: mpsc::UnboundedSender<Command>,
    facts: Arc<parking_lot::Mutex<Facts>>,
}

/// About the source as it was last opened.
#[derive(Clone)]
pub(super) struct Facts {
    pub plugin: String,
    pub abilities: Abilities,
}

impl Driver {
    /// The source stays closed until `start`.
    pub fn spawn(
        plugin: Plugin<dyn Source>,
        journal: &Journal,
        monitor: Monitor,
        purpose: Purpose,
    ) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let queue = Reader::default();
        let facts = Arc::new(parking_lot::Mutex::new(Facts {
            plugin: plugin.identity.name.clone(),
            abilities: Abilities::default(),
        }));
        let task = SourceTask::new(
            plugin,
            context(journal, "source", purpose),
            queue.clone(),
            facts.clone(),
            monitor,
        );
        // The task keeps the pipeline's lock, so that nobody opens the source while it is open here.
        let journal = journal.clone();
        tokio::spawn(async move {
            let closed = task.run(inbox).await;
            drop(journal);
            closed.map(|reply| reply.send(()))
        });
        Self {
            queue,
            commands,
            facts,
        }
    }

    pub fn facts(&self) -> Facts {
        self.facts.lock().clone()
    }

    /// Opens the source at its saved positions. An error enters the queue too.
    pub async fn start(
        &self,
        positions: BTreeMap<String, Position>,
        state: SourceState,
    ) -> Result<(), Error> {
        self.queue.load_state(state);
        self.ask(|reply| Command::Start(positions, reply)).await?
    }

    /// Opens the source again after an error from `instance`, unless that has been done since.
    pub async fn reopen(&self, instance: u64, even_if_open: bool) {
        let _ = self
            .ask(|reply| Command::Reopen {
                instance,
                even_if_open,
                reply,
            })
            .await;
    }

    /// Has the record at `place` read again. `taken` says how far each topic was read before it.
    pub async fn reread(&self, topic: String, place: Place, taken: Arc<Places>) {
        let _ = self
            .ask(|reply| Command::Reread {
                topic,
                place,
                taken,
                reply,
            })
            .await;
    }

    /// An operator's seek, in which each topic adopts the origin that the source now finds.
    pub async fn seek(&self, positions: Vec<(String, Position)>) -> Sought {
        let count = positions.len();
        self.ask(|reply| Command::Seek(positions, reply))
            .await
            .unwrap_or_else(|error| (vec![Err(error); count], StateChanges::new()))
    }

    pub async fn acknowledge(
        &self,
        ids: Vec<(String, MessageId)>,
        cumulative: bool,
    ) -> Vec<Result<(), Error>> {
        let count = ids.len();
        self.ask(|reply| Command::Acknowledge {
            ids,
            cumulative,
            reply,
        })
        .await
        .unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Acknowledges what a pipeline has committed, in whichever way the source can take.
    pub fn committed(&self, inputs: Vec<Input>) {
        let _ = self.commands.send(Command::Committed(inputs));
    }

    /// Answers `reply` once the source has been told of every commit so far.
    pub fn after_acknowledgements(&self, reply: Reply<()>) {
        let _ = self.commands.send(Command::Echo(reply));
    }

    pub async fn topics(&self) -> Result<Vec<TopicState>, Error> {
        self.ask(Command::Topics).await?
    }

    pub async fn swap(&self, plugin: Plugin<dyn Source>) -> Result<(), Error> {
        self.ask(|reply| Command::Swap(Swap { plugin, reply }))
            .await?
    }

    /// Takes nothing more from the source. The queue ends with what it holds.
    pub fn drain(&self) {
        let _ = self.commands.send(Command::Drain);
    }

    pub async fn close(&self) {
        let _ = self.ask(Command::Close).await;
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(command(reply));
        answer.await.map_err(|_| Error::closed("source"))
    }
}
