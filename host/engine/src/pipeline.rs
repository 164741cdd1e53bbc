//! Joins a source to a sink, and decides when to commit.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::{
    Counts, Error, Fault, Handler, Incident, MessageId, Plugin, Purpose, Sink, Source, Transform,
};
use penstock_store::{Journal, StateFolder};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::Swap;
use super::chain::Chain;
use super::courier::{Courier, DeadLetters};
use super::deliveries::{self, Delivery};
use super::driver::Driver;
use super::intake::Intake;
use super::parcel::BATCH_BYTES;
use super::transforms::Transforms;
use super::writer::{Goal, Owner, Writer, next_swap};
use super::{Halt, Handlers, Monitor};

/// How often an idle sink is flushed, so that it can keep its connection or report its loss.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// When to commit: at whichever comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommitPolicy {
    pub interval: Duration,
    pub bytes: u64,
    pub on_idle: bool,
}

impl Default for CommitPolicy {
    /// Uncommitted records are held in memory in case they must be sent again. 32 MiB keeps that
    /// small, and still spreads the cost of a commit over a great many records.
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            bytes: 32 << 20,
            on_idle: true,
        }
    }
}

/// The plugins of one pipeline.
#[derive(Debug)]
pub struct Plugins {
    pub source: Plugin<dyn Source>,
    pub transforms: Vec<Plugin<dyn Transform>>,
    pub sink: Plugin<dyn Sink>,
    pub handlers: Vec<Plugin<dyn Handler>>,
    pub dead_letters: Option<DeadLetters>,
}

/// A source, its transforms and a sink, run as `penstock run` runs them.
/// [`Host::pipeline`](crate::Host::pipeline) makes one.
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline {
    state: StateFolder,
    name: String,
    plugins: Plugins,
    policy: CommitPolicy,
}

impl Pipeline {
    #[doc(hidden)]
    pub fn new(
        state: StateFolder,
        name: &str,
        source: Plugin<dyn Source>,
        sink: Plugin<dyn Sink>,
    ) -> Self {
        let plugins = Plugins {
            source,
            transforms: Vec::new(),
            sink,
            handlers: Vec::new(),
            dead_letters: None,
        };
        Self {
            state,
            name: name.to_owned(),
            plugins,
            policy: CommitPolicy::default(),
        }
    }

    /// Adds a transform after those added before.
    pub fn transform(mut self, transform: Plugin<dyn Transform>) -> Self {
        self.plugins.transforms.push(transform);
        self
    }

    /// Adds a handler, which is asked after those added before.
    pub fn handler(mut self, handler: Plugin<dyn Handler>) -> Self {
        self.plugins.handlers.push(handler);
        self
    }

    /// Commits a record at most this long after it was written. The default is one second.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.policy.interval = interval;
        self
    }

    /// Commits once uncommitted records take this much memory. The default is 32 MiB.
    pub fn commit_bytes(mut self, bytes: u64) -> Self {
        self.policy.bytes = bytes;
        self
    }

    /// Whether to commit as soon as the source has nothing more for now. It does by default.
    pub fn commit_on_idle(mut self, on_idle: bool) -> Self {
        self.policy.on_idle = on_idle;
        self
    }

    /// Runs until the source ends, and gives what this run committed. After a failure, the
    /// records before the one to blame are committed, and the next run begins at that one.
    pub async fn run(self) -> Result<Counts, Fault> {
        self.run_until(std::future::pending()).await
    }

    /// Like [`run`](Self::run), but also commits and ends once `stop` is ready.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<Counts, Fault> {
        let (monitor, token) = (Monitor::new(&self.name), CancellationToken::new());
        let journal = Journal::open(self.state.store().await?, &self.name).await?;
        let (_controls, run) =
            self.plugins
                .start(journal, self.policy, monitor.clone(), token.clone());
        let stop = async {
            stop.await;
            token.cancel();
            std::future::pending().await
        };
        match tokio::select! { end = run => end, never = stop => never } {
            Ok(()) | Err(Halt::Stopped) => Ok(monitor.readings().counts),
            Err(Halt::Failed(incident)) => Err((*incident).into()),
        }
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline")
            .field("name", &self.name)
            .field("plugins", &self.plugins)
            .finish_non_exhaustive()
    }
}

impl Plugins {
    /// The future gives `Ok` if the source finished. When it ends, source and sink are closed.
    pub fn start(
        self,
        journal: Journal,
        policy: CommitPolicy,
        monitor: Monitor,
        stop: CancellationToken,
    ) -> (
        Controls,
        impl Future<Output = Result<(), Halt>> + Send + 'static,
    ) {
        if let (Some(source), Some(sink)) = (&self.source.link, &self.sink.link) {
            sink.pair(source.clone());
            source.pair(sink.clone());
        }
        let chain = Arc::new(Chain::new(
            Handlers::default(),
            self.source.names.clone(),
            monitor.clone(),
            stop,
        ));
        let driver = Driver::spawn(self.source, &journal, monitor, Purpose::Pipeline);
        let transforms =
            Transforms::new(self.transforms, &journal, chain.clone(), Purpose::Pipeline);
        let mut writer = Writer::new(
            self.sink,
            journal.clone(),
            chain.clone(),
            Owner::Pipeline(driver.clone()),
        );
        let (sinks, swaps) = mpsc::unbounded_channel();
        writer.swaps = Some(swaps);
        writer.commit_every(policy.interval.min(KEEP_ALIVE * 1_000_000));
        let controls = Controls {
            journal,
            chain,
            driver,
            transforms,
            sinks,
            started: CancellationToken::new(),
        };

        let parts = controls.clone();
        let run = async move {
            let end = parts
                .flow(self.handlers, self.dead_letters, &mut writer, policy)
                .await;
            parts.started.cancel();
            let mut closed = writer.close().await;
            if let Some(mut courier) = writer.courier.take() {
                closed = closed.and(courier.outlet.close().await.map_err(Halt::state));
            }
            parts.driver.close().await;
            parts.chain.monitor.end_run();
            end.and(closed)?;
            parts.journal.end_pass().await.map_err(Halt::state)
        };
        (controls, run)
    }
}

/// Changes a pipeline while it runs. A plugin that fails to open leaves the old one in place.
#[derive(Clone)]
pub struct Controls {
    journal: Journal,
    chain: Arc<Chain>,
    driver: Driver,
    transforms: Transforms,
    sinks: mpsc::UnboundedSender<Swap<dyn Sink>>,
    /// The first handlers are in place, so they cannot overwrite newer ones.
    started: CancellationToken,
}

impl Controls {
    pub async fn set_handlers(&self, plugins: Vec<Plugin<dyn Handler>>) -> Result<(), Error> {
        let handlers = Handlers::open(&self.journal, plugins, Purpose::Pipeline)
            .await
            .map_err(|incident| incident.error)?;
        self.started.cancelled().await;
        self.chain.set_handlers(handlers).await;
        Ok(())
    }

    pub async fn swap_transform(
        &self,
        index: usize,
        plugin: Plugin<dyn Transform>,
    ) -> Result<(), Error> {
        self.transforms
            .swap(index, plugin)
            .await
            .inspect(|()| self.chain.wake())
    }

    pub async fn swap_source(&self, plugin: Plugin<dyn Source>) -> Result<(), Error> {
        let names = plugin.names.clone();
        self.driver.swap(plugin).await?;
        self.chain.set_names(names);
        self.chain.wake();
        Ok(())
    }

    pub async fn swap_sink(&self, plugin: Plugin<dyn Sink>) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.sinks.send(Swap { plugin, reply });
        answer.await.map_err(|_| Error::closed("pipeline"))?
    }

    /// Answers Continue for this record, and cuts short its wait.
    pub fn skip(&self, topic: String, id: MessageId) {
        self.chain.set_skip(topic, id);
    }

    async fn flow(
        &self,
        handlers: Vec<Plugin<dyn Handler>>,
        dead_letters: Option<DeadLetters>,
        writer: &mut Writer,
        policy: CommitPolicy,
    ) -> Result<(), Halt> {
        self.chain
            .set_handlers(
                Handlers::open(&self.journal, handlers, Purpose::Pipeline)
                    .await
                    .map_err(Halt::Failed)?,
            )
            .await;
        self.started.cancel();
        self.transforms.open().await?;
        // Until the sink has recovered, nobody knows where the source is to resume.
        writer.reach(Goal::Written).await?;
        if let Some(letters) = dead_letters {
            let courier = Courier::new(letters, &self.journal, self.driver.clone()).await;
            writer.open_courier(courier.map_err(Halt::state)?).await?;
        }
        let saved = self.journal.saved().await.map_err(Halt::state)?;
        self.chain.resume(&saved);
        let last = self.journal.store().report(self.journal.name()).await;
        if let Some(LastRun { failure: Some(it) }) = last.map_err(Halt::state)? {
            self.chain.recall(it, &saved);
        }

        let (sender, deliveries) = deliveries::channel();
        let intake = Intake::new(
            self.driver.clone(),
            self.chain.clone(),
            self.transforms.clone(),
            sender,
        );
        let intake = AbortOnDropHandle::new(tokio::spawn(intake.run(saved)));
        let end = deliver(deliveries, &self.driver, writer, policy).await;
        // Otherwise a transform or handler could still be at work when the next run begins.
        intake.abort();
        let _ = intake.await;
        end
    }
}

/// The engine's part of the report that is saved for `status`.
#[derive(serde::Deserialize)]
struct LastRun {
    failure: Option<Incident>,
}

async fn deliver(
    mut deliveries: deliveries::Receiver,
    driver: &Driver,
    writer: &mut Writer,
    policy: CommitPolicy,
) -> Result<(), Halt> {
    let mut is_idle = false;
    loop {
        let keep_alive_at = Instant::now() + KEEP_ALIVE;
        // While more records are coming, skips on suspicion wait for what those show.
        let due = writer.due.filter(|_| is_idle || !writer.awaits_proof());
        let demanded = writer.due.and(writer.outlet.commit_by());
        let commit_at = due.into_iter().chain(demanded).min();
        tokio::select! {
            biased;
            swap = next_swap(&mut writer.swaps) => {
                writer.incoming = Some(swap);
                writer.reach(Goal::Committed).await?;
                writer.swap().await?;
                writer.reach(Goal::Written).await?;
            }
            () = sleep_until(commit_at.unwrap_or(keep_alive_at)), if commit_at.is_some() => writer.reach(Goal::Committed).await?,
            delivery = deliveries.next() => match delivery {
                Delivery::Parcel(parcel) => {
                    let full = policy.bytes.min((writer.transaction().byte_size() + BATCH_BYTES) as u64);
                    is_idle = false;
                    writer.add(parcel);
                    while (writer.transaction().byte_size() as u64) < full
                        && let Some(parcel) = deliveries.waiting_parcel()
                    {
                        writer.add(parcel);
                    }
                    writer.reach(Goal::Written).await?;
                    let least = if writer.awaits_proof() { CommitPolicy::default().bytes } else { 0 };
                    if writer.transaction().byte_size() as u64 >= policy.bytes.max(least) {
                        writer.reach(Goal::Committed).await?;
                    }
                }
                Delivery::Idle => {
                    is_idle = deliveries.is_empty();
                    if is_idle && policy.on_idle {
                        writer.reach(Goal::Committed).await?;
                    }
                }
                Delivery::Barrier(reply) => {
                    writer.reach(Goal::Committed).await?;
                    driver.after_acknowledgements(reply);
                }
                Delivery::End(end) => return match (writer.reach(Goal::Committed).await, end) {
                    (Err(Halt::Stopped), failed @ Err(Halt::Failed(_))) => failed,
                    (committed, end) => committed.and(end),
                },
            },
            () = sleep_until(keep_alive_at) => {
                writer.reach(Goal::Flushed).await?;
                if let Some(courier) = &mut writer.courier {
                    courier.keep_alive().await;
                }
            }
        }
    }
}
