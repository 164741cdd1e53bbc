//! Prints what a source adds to its queue. Nothing is acknowledged, so its input stays as it is.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::queue::Item;
use penstock_core::{Cause, Progress};
use tokio::time::sleep;

use super::harness::{NotOpened, Trial};
use crate::source_session::SourceSession;

/// Small, so that the first records show at once.
const ROOM: u64 = 256 << 10;

/// A source gets this many chances in a row to get over a transient error.
const MAX_ERRORS: u32 = 3;

/// Between those chances, and the longest that a source is left idle.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let opening = SourceSession::open(trial.loaded.source(), &trial.context);
    let mut session = opening.await.map_err(NotOpened)?;
    trial.counts = vec![("read", 0), ("failed", 0)];
    let printed = read(trial, &mut session).await;
    session.close().await;
    Ok(printed.map(|()| trial.say_counts())?)
}

async fn read(trial: &mut Trial<'_>, session: &mut SourceSession) -> io::Result<()> {
    let (mut left, mut errors) = (trial.args.limit.unwrap_or(u64::MAX), 0);
    let names = session.source.names.clone();
    while left > 0 && !trial.stop.is_cancelled() {
        let mut pause = match session.pump(ROOM).await {
            Some(Progress::Idle(time)) => time.min(PAUSE),
            _ => Duration::ZERO,
        };
        while let Some(entry) = session.queue.try_next().filter(|_| left > 0) {
            match entry.item {
                Item::Records(batch) => {
                    for record in batch.iter().take(left.try_into().unwrap_or(usize::MAX)) {
                        let message = record.to_message();
                        trial.show("read", &message, &names.name(&message.id).await)?;
                        (left, errors) = (left - 1, 0);
                    }
                }
                Item::Error(error, Some(failed)) => {
                    let position = names.name(&failed.id).await;
                    trial.show_failure(Arc::unwrap_or_clone(error), Some((*failed, position)))?;
                    (left, errors) = (left - 1, 0);
                }
                Item::Error(error, None) => {
                    (errors, pause) = (errors + 1, PAUSE);
                    let is_last = error.cause == Cause::Fatal || error.ruins_instance();
                    trial.show_failure(Arc::unwrap_or_clone(error), None)?;
                    if is_last || errors == MAX_ERRORS {
                        return Ok(());
                    }
                    session.queue.decided();
                }
                Item::Finished => return Ok(()),
                _ => {}
            }
        }
        if left > 0 && !pause.is_zero() {
            trial.stop.run_until_cancelled(sleep(pause)).await;
        }
    }
    Ok(())
}
