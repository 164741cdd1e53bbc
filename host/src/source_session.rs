//! A source that is driven by hand, with no pipeline: to check it, to try it, or to print it.

use std::collections::BTreeMap;

use penstock_core::queue::{Reader, SourceState};
use penstock_core::{Abilities, Context, Error, MessageId, Plugin, Progress, Source};
use penstock_engine::guarded;

/// One opening of a source, with the queue that it adds to.
pub(crate) struct SourceSession {
    pub source: Plugin<dyn Source>,
    pub abilities: Abilities,
    pub queue: Reader,
}

impl SourceSession {
    pub async fn open(source: Plugin<dyn Source>, context: &Context) -> Result<Self, Error> {
        Self::resume(source, context, BTreeMap::new(), SourceState::new()).await
    }

    /// Opens it as after a commit that saved these positions and this state.
    pub async fn resume(
        mut source: Plugin<dyn Source>,
        context: &Context,
        after: BTreeMap<String, MessageId>,
        state: SourceState,
    ) -> Result<Self, Error> {
        let queue = Reader::default();
        queue.load_state(state);
        let opening = source.code.open(context, queue.open(after.clone()), &after);
        let abilities = guarded(opening).await?;
        Ok(Self {
            source,
            abilities,
            queue,
        })
    }

    /// Takes one turn. Its end or its error goes into the queue, behind the records.
    pub async fn pump(&mut self, room: u64) -> Option<Progress> {
        let progress = guarded(self.source.code.pump(room)).await;
        if progress == Ok(Progress::Finished) {
            self.queue.finish();
        }
        progress.map_err(|error| self.queue.report(error)).ok()
    }

    pub async fn close(mut self) {
        self.queue.close();
        self.source.code.close().await;
    }
}

impl Drop for SourceSession {
    /// Ends a native source's threads, on the paths that do not get to `close`.
    fn drop(&mut self) {
        self.queue.close();
    }
}
