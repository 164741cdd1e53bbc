//! `check --preview`: the first records, read as `penstock try` reads them, and transformed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::queue::Item;
use penstock_core::{Kind, Progress};

use super::explain::print_tried;
use super::options::Options;
use super::terminal::{Exit, say};
use super::trial::{trial_context, use_scratch_state};
use crate::dry_run::{DryRun, Tried};
use crate::host::Host;
use crate::loaded::Loaded;
use crate::source_session::SourceSession;
use crate::supervisor::Topology;

/// How much the source adds in a turn.
const ROOM: u64 = 64 << 10;

/// A source that follows its input never ends, and a filter may keep nothing of it.
const PATIENCE: Duration = Duration::from_secs(10);

/// A record that fails is shown as such, since what becomes of it is for the handlers to say.
pub(super) async fn preview(
    options: &Options,
    host: &Host,
    topology: &Topology,
    count: usize,
) -> anyhow::Result<Exit> {
    let (mut source, context) = (topology.steps[0].loaded.clone(), trial_context("source"));
    let _scratch = use_scratch_state(&mut source, Kind::Source, &host.state).await?;
    let mut session = SourceSession::open(source.source(), &context).await?;
    let run = DryRun::new(
        &context.pipeline,
        topology.make(Kind::Transform, Loaded::transform),
    );
    let shown = show(options, &mut session, run, count).await;
    session.close().await;
    shown
}

async fn show(
    options: &Options,
    session: &mut SourceSession,
    mut run: DryRun,
    count: usize,
) -> anyhow::Result<Exit> {
    let (mut shown, mut filtered, mut failed, started) = (0, 0, 0, Instant::now());
    let is_wanted = |shown| shown < count && started.elapsed() < PATIENCE;
    while is_wanted(shown + failed) {
        let Some(entry) = session.queue.try_next() else {
            if let Some(Progress::Idle(time)) = session.pump(ROOM).await {
                let _ = tokio::time::timeout(time.min(PATIENCE), session.queue.changed()).await;
            }
            continue;
        };
        let (messages, mut error) = match entry.item {
            Item::Records(batch) => (batch.iter().map(|it| it.to_message()).collect(), None),
            Item::Error(error, Some(message)) => {
                (vec![*message], Some(Arc::unwrap_or_clone(error)))
            }
            Item::Error(error, None) => return Err(Arc::unwrap_or_clone(error).into()),
            Item::Finished => break,
            _ => continue,
        };
        for message in messages {
            let tried = match error.take() {
                Some(error) => Tried::rejected("source", error),
                None if is_wanted(shown + failed) => run.apply(0, &message).await?,
                None => break,
            };
            match (&tried.error, tried.outputs.len()) {
                (Some(_), _) => failed += 1,
                (None, 0) => {
                    filtered += 1;
                    continue;
                }
                (None, _) => shown += 1,
            }
            let position = session.source.names.name(&message.id).await;
            print_tried(options, &format!("{} {position}", message.topic), &tried)?;
        }
    }
    let read = shown + filtered + failed;
    say(format!(
        "previewed {read} records: {shown} shown, {filtered} filtered, {failed} failed"
    ));
    Ok(Exit::Done)
}
