//! Joins a source, its transforms and a sink into one run, and decides when to commit.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use penstock_core::{
    Error, Handler, Incident, MessageId, Plugin, Purpose, Sink, Source, Transform,
};
use penstock_store::Journal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::batch::TrackedBatch;
use crate::call::Swap;
use crate::channel::{Event, Receiver, channel};
use crate::commit::{Committer, Goal};
use crate::dead_letters::{DeadLetters, LetterWriter};
use crate::errors::{Chain, Halt};
use crate::memory::{self, Share};
use crate::policy::CommitPolicy;
use crate::sink::Writer;
use crate::source::{ReadStage, SourceHandle, due};
use crate::stats::Stats;
use crate::transform::Transforms;

/// How often an idle sink is flushed, so that it can keep its connection or report its loss.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The plugins of one pipeline.
#[derive(Debug)]
pub struct Plugins {
    pub source: Plugin<dyn Source>,
    pub transforms: Vec<Plugin<dyn Transform>>,
    pub sink: Plugin<dyn Sink>,
    pub handlers: Vec<Plugin<dyn Handler>>,
    pub dead_letters: Option<DeadLetters>,
}

impl Plugins {
    /// The future gives `Ok` if the source finished. When it ends, source and sink are closed.
    pub fn start(
        self,
        journal: Journal,
        policy: CommitPolicy,
        stats: Stats,
        stop: CancellationToken,
    ) -> (Controls, BoxFuture<'static, Result<(), Halt>>) {
        if let (Some(source), Some(sink)) = (&self.source.link, &self.sink.link) {
            sink.pair(source.clone());
            source.pair(sink.clone());
        }
        let (names, purpose) = (self.source.names.clone(), Purpose::Pipeline);
        let source = SourceHandle::spawn(self.source, journal.clone(), stats.clone(), purpose);
        let chain = Chain::new(journal, purpose, names, stats, stop);
        let (sinks, swaps) = mpsc::unbounded_channel();
        let interval = policy.interval();
        let mut sink = Committer::new(Writer::new(self.sink, chain.clone(), Some(interval)));
        (sink.writer.source, sink.writer.swaps) = (Some(source.clone()), Some(swaps));
        let controls = Controls {
            transforms: Arc::new(Transforms::new(self.transforms, chain.clone())),
            chain,
            source,
            sinks,
            started: CancellationToken::new(),
        };

        let (parts, mut share) = (controls.clone(), Share::claim());
        let run = async move {
            let end = (parts.run(
                self.handlers,
                self.dead_letters,
                &mut sink,
                policy,
                &mut share,
            ))
            .await;
            let closed = sink.close().await;
            parts.source.close().await;
            parts.chain.stats.end_run();
            end.and(closed)?;
            parts.chain.journal.end_pass().await.map_err(Halt::state)
        };
        (controls, Box::pin(run))
    }
}

/// Changes a pipeline while it runs. A plugin that fails to open leaves the old one in place.
#[derive(Clone)]
pub struct Controls {
    chain: Arc<Chain>,
    source: SourceHandle,
    transforms: Arc<Transforms>,
    sinks: mpsc::UnboundedSender<Swap<dyn Sink>>,
    /// The first handlers are in place, so they cannot overwrite newer ones.
    started: CancellationToken,
}

impl Controls {
    pub async fn set_handlers(&self, plugins: Vec<Plugin<dyn Handler>>) -> Result<(), Error> {
        self.started.cancelled().await;
        let opened = self.chain.set_handlers(plugins).await;
        opened.map_err(|incident| incident.error)
    }

    pub async fn swap_transform(
        &self,
        index: usize,
        plugin: Plugin<dyn Transform>,
    ) -> Result<(), Error> {
        self.transforms.slots[index].swap(plugin).await?;
        self.chain.wake();
        Ok(())
    }

    pub async fn swap_source(&self, plugin: Plugin<dyn Source>) -> Result<(), Error> {
        let names = plugin.names.clone();
        self.source.swap(plugin).await?;
        self.chain.set_names(names);
        Ok(())
    }

    pub async fn swap_sink(&self, plugin: Plugin<dyn Sink>) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.sinks.send(Swap { plugin, reply });
        answer.await.map_err(|_| Error::closed("pipeline"))?
    }

    /// Runs a command of the source between its turns. What that writes is saved on return.
    pub async fn run_command(&self, name: String, arguments: Vec<String>) -> Result<String, Error> {
        self.source.run_command(name, arguments).await
    }

    /// Cuts short every wait for a retry.
    pub fn retry_now(&self) {
        self.chain.wake();
    }

    /// Answers Continue for this record, and cuts short its wait.
    pub fn skip(&self, topic: String, id: MessageId) {
        self.chain.add_skip(topic, id);
    }

    async fn run(
        &self,
        handlers: Vec<Plugin<dyn Handler>>,
        dead_letters: Option<DeadLetters>,
        sink: &mut Committer,
        policy: CommitPolicy,
        share: &mut Share,
    ) -> Result<(), Halt> {
        let (chain, journal) = (&self.chain, &self.chain.journal);
        let opened = chain.set_handlers(handlers).await;
        self.started.cancel();
        opened.map_err(Halt::Failed)?;
        self.transforms.open().await?;
        // Until the sink has recovered, nobody knows where the source is to resume.
        sink.reach(Goal::Written).await?;
        self.transforms.resume().await?;
        if let Some(to) = dead_letters {
            chain.names.show_all();
            let letters = LetterWriter::new(to, journal, self.source.clone()).await;
            let letters = sink.letter_writer.insert(letters.map_err(Halt::state)?);
            letters.open(&mut sink.writer).await?;
        }
        let saved = journal.saved().await.map_err(Halt::state)?;
        chain.resume(&saved);
        let last = journal.store().report(journal.name()).await;
        if let Some(LastRun { failure: Some(it) }) = last.map_err(Halt::state)? {
            chain.recall(it, &saved);
        }

        let ((sender, events), parts) = (channel(!self.transforms.slots.is_empty()), self.clone());
        let reading = AbortOnDropHandle::new(tokio::spawn(async move {
            let reader = ReadStage::start(
                parts.source,
                saved,
                parts.chain,
                sender,
                policy.whole_bytes(),
            );
            let mut reader = reader.await;
            let end = parts.transforms.run(&mut reader).await;
            reader.end(end).await;
        }));
        let end = deliver(events, &self.source, sink, policy, share).await;
        // Otherwise a transform or handler could still be at work when the next run begins.
        reading.abort();
        let _ = reading.await;
        end
    }
}

/// The engine's part of the report that is saved for `status`.
#[derive(serde::Deserialize)]
struct LastRun {
    failure: Option<Incident>,
}

/// Writes what the transforms send, and commits as the policy and the sink ask.
async fn deliver(
    mut events: Receiver,
    source: &SourceHandle,
    sink: &mut Committer,
    policy: CommitPolicy,
    share: &mut Share,
) -> Result<(), Halt> {
    let (mut is_idle, mut is_full, mut last_idle_commit) = (true, false, None);
    loop {
        let (writer, keep_alive_at) = (&mut sink.writer, Instant::now() + KEEP_ALIVE);
        let is_waiting = is_idle && !writer.open.is_empty();
        let idle_at = policy
            .idle_deadline(writer, last_idle_commit)
            .filter(|_| is_waiting);
        let commit_at = policy
            .deadline(writer, is_idle)
            .into_iter()
            .chain(idle_at)
            .min();
        share.set_busy(!is_idle || is_waiting);
        tokio::select! {
            biased;
            () = writer.wait_for_swap() => {
                sink.reach(Goal::Committed).await?;
                sink.writer.swap().await?;
                sink.reach(Goal::Written).await?;
            }
            () = async { if !is_full { due(commit_at).await } } => {
                last_idle_commit = is_idle.then(Instant::now);
                match is_idle {
                    true => sink.reach(Goal::Committed).await?,
                    false => sink.commit_and_go_on(&mut events, policy.bytes_ahead()).await?,
                }
                is_full = !sink.writer.open.is_empty() && policy.is_full(&mut sink.writer);
            }
            event = events.next() => match event {
                Event::Batches(batches) => {
                    is_idle = false;
                    share.set_busy(true);
                    gather(&mut sink.writer, batches, &mut events, policy);
                    sink.reach(Goal::Written).await?;
                    is_full = policy.is_full(&mut sink.writer);
                }
                Event::Idle => is_idle = events.is_empty(),
                Event::Barrier(reply) => {
                    sink.reach(Goal::Committed).await?;
                    source.after_acknowledgements(reply);
                }
                Event::End(end) => return match (sink.reach(Goal::Committed).await, end) {
                    (Err(Halt::Stopped), failed @ Err(Halt::Failed(_))) => failed,
                    (committed, end) => committed.and(end),
                },
            },
            () = sleep_until(keep_alive_at) => {
                // A source without positions may be silent because it waits for acknowledgements.
                let may_stall = sink.writer.long_commit().is_some() && !sink.writer.resumes();
                sink.reach(if may_stall { Goal::Committed } else { Goal::Flushed }).await?;
                if sink.writer.long_commit().is_some() && policy.is_full(&mut sink.writer) {
                    sink.reach(Goal::Committed).await?;
                }
                if let Some(letters) = &mut sink.letter_writer {
                    letters.keep_alive().await;
                }
            }
        }
    }
}

/// Adds the batches, and those that are waiting behind them, up to the size of a full one.
fn gather(
    writer: &mut Writer,
    first: Vec<TrackedBatch>,
    events: &mut Receiver,
    policy: CommitPolicy,
) {
    let mut full = writer.open.byte_size() + memory::batch_bytes();
    if writer.long_commit().is_none() {
        full = full.min(policy.memory());
    }
    first.into_iter().for_each(|batch| writer.add(batch));
    while writer.open.byte_size() < full
        && let Some(batches) = events.waiting_batches()
    {
        batches.into_iter().for_each(|batch| writer.add(batch));
    }
}
