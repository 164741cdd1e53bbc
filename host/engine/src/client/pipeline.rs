use std::time::Duration;

use penstock_core::{Counts, Fault, Handler, Plugin, Sink, Source, Transform};
use penstock_store::{Journal, StateFolder};
use tokio_util::sync::CancellationToken;

use crate::errors::Halt;
use crate::pipeline::Plugins;
use crate::policy::CommitPolicy;
use crate::stats::Stats;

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
        self.policy.interval = Some(interval);
        self
    }

    /// Commits once uncommitted records take this much memory. The default is 32 MiB.
    pub fn commit_bytes(mut self, bytes: u64) -> Self {
        self.policy.bytes = Some(bytes);
        self
    }

    /// Whether to commit as soon as the source has nothing more for now. It does by default.
    pub fn commit_on_idle(mut self, on_idle: bool) -> Self {
        self.policy.on_idle = Some(on_idle);
        self
    }

    /// Runs until the source ends, and gives what this run committed. After a failure, the
    /// records before the one to blame are committed, and the next run begins at that one.
    pub async fn run(self) -> Result<Counts, Fault> {
        self.run_until(std::future::pending()).await
    }

    /// Like [`run`](Self::run), but also commits and ends once `stop` is ready.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<Counts, Fault> {
        let (stats, token) = (Stats::new(&self.name), CancellationToken::new());
        let journal = Journal::open(self.state.store().await?, &self.name).await?;
        let (plugins, policy) = (self.plugins, self.policy);
        let (_controls, run) = plugins.start(journal, policy, stats.clone(), token.clone());
        let stop = async {
            stop.await;
            token.cancel();
            std::future::pending().await
        };
        match tokio::select! { end = run => end, never = stop => never } {
            Ok(()) | Err(Halt::Stopped) => Ok(stats.readings().counts),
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
