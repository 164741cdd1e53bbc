//! Delivers what the transforms hold back, as the end of the input would.

use std::collections::BTreeMap;

use async_trait::async_trait;
use penstock_core::{Abilities, Context, Error, MessageId, Plugin, Queue, Source};
use penstock_store::Journal;
use tokio_util::sync::CancellationToken;

use crate::errors::Halt;
use crate::pipeline::Plugins;
use crate::policy::CommitPolicy;
use crate::stats::Stats;

impl Plugins {
    /// The pipeline must not be running. Its source is never opened. Gives how many were written.
    pub async fn drain(mut self, journal: &Journal, stop: CancellationToken) -> Result<u64, Error> {
        self.source = Plugin::source("drain", Ended);
        let stats = Stats::new(journal.name());
        let (_controls, run) = self.start(
            journal.clone(),
            CommitPolicy::default(),
            stats.clone(),
            stop,
        );
        match run.await {
            Ok(()) => Ok(stats.readings().counts.written),
            Err(Halt::Stopped) => Err(Error::closed("pipeline")),
            Err(Halt::Failed(incident)) => Err(incident.error),
        }
    }
}

struct Ended;

#[async_trait]
impl Source for Ended {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        _: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        queue.finish().map(|()| Abilities::default())
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); ids.len()]
    }
}
