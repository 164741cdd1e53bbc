//! Prints what a source adds to its queue. Nothing is acknowledged, so its input stays as it is.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_core::queue::{Item, Reader};
use penstock_core::{Cause, Plugin, Progress, Source};
use penstock_engine::guarded;

use super::Trial;
use super::show::Tally;
use crate::cli::Exit;

/// Small, so that the first records show at once.
const ROOM: u64 = 256 << 10;

/// A source gets this many chances in a row to get over a transient error.
const MAX_ERRORS: u32 = 3;

/// Between those chances, and the longest that a source is left idle.
const PAUSE: Duration = Duration::from_secs(1);

impl Trial<'_> {
    pub(super) async fn source(&self) -> anyhow::Result<Exit> {
        let (mut plugin, queue) = (self.loaded.source(), Reader::default());
        let resume = BTreeMap::new();
        let opening = plugin
            .code
            .open(&self.context, queue.open(BTreeMap::new()), &resume);
        if let Err(error) = guarded(opening).await {
            return self.unopened(error);
        }
        let mut tally = Tally::new(&["read", "failed"]);
        let exit = self.read(&mut plugin, &queue, &mut tally).await;
        queue.close();
        plugin.code.close().await;
        exit.inspect(|_| tally.say())
    }

    async fn read(
        &self,
        plugin: &mut Plugin<dyn Source>,
        queue: &Reader,
        tally: &mut Tally,
    ) -> anyhow::Result<Exit> {
        let (mut left, mut errors) = (self.args.limit.unwrap_or(u64::MAX), 0);
        let mut exit = Exit::Done;
        while left > 0 && !self.stop.is_cancelled() {
            let mut pause = Duration::ZERO;
            match guarded(plugin.code.pump(ROOM)).await {
                Ok(Progress::More) => {}
                Ok(Progress::Idle(time)) => pause = time.min(PAUSE),
                Ok(Progress::Finished) => queue.finish(),
                Err(error) => queue.report(error),
            }
            while let Some(entry) = queue.try_next().filter(|_| left > 0) {
                match entry.item {
                    Item::Records(batch) => {
                        for record in batch.iter().take(left.try_into().unwrap_or(usize::MAX)) {
                            let message = record.to_message();
                            let position = plugin.names.name(&message.id).await;
                            self.show(tally.count("read"), &message, &position)?;
                            (left, errors) = (left - 1, 0);
                        }
                    }
                    Item::Error(error, Some(failed)) => {
                        let position = plugin.names.name(&failed.id).await;
                        tally.count("failed");
                        self.show_failure(*error, Some((*failed, position)))?;
                        (left, errors) = (left - 1, 0);
                    }
                    Item::Error(error, None) => {
                        (exit, errors, pause) = (Exit::Failed, errors + 1, PAUSE);
                        let is_last = error.cause == Cause::Fatal || error.ruins_instance();
                        self.show_failure(*error, None)?;
                        if is_last || errors == MAX_ERRORS {
                            return Ok(exit);
                        }
                        queue.decided();
                    }
                    Item::Finished => return Ok(exit),
                    _ => {}
                }
            }
            if left > 0 && !pause.is_zero() {
                self.stop
                    .run_until_cancelled(tokio::time::sleep(pause))
                    .await;
            }
        }
        Ok(exit)
    }
}
