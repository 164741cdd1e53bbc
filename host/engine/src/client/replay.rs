//! Sends dead letters through a pipeline's transforms and sink once more.

use penstock_core::{Batch, Purpose};
use penstock_store::Journal;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::batch::{BATCH_BYTES, InputKind, ReplayedLetter, TrackedBatch};
use crate::commit::{Committer, Goal};
use crate::dead_letters::{Kept, Replay, may_replay};
use crate::errors::{Chain, Halt};
use crate::pipeline::Plugins;
use crate::policy::DEFAULT_BYTES;
use crate::sink::Writer;
use crate::stats::Stats;
use crate::transform::Transforms;

/// What a replay did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replayed {
    pub delivered: u64,
    pub failed: u64,
    #[serde(flatten)]
    pub kept: Kept,
    /// Why the pass ended early.
    pub error: Option<String>,
}

impl Replay {
    /// The pipeline must not be running. Its source is never opened.
    pub async fn run(
        &self,
        plugins: Plugins,
        journal: &Journal,
        stop: CancellationToken,
    ) -> Replayed {
        let (ids, stats) = (plugins.source.names, Stats::new(journal.name()));
        let chain = Chain::new(journal.clone(), Purpose::Replay, ids, stats, stop);
        let names = Vec::from_iter(plugins.transforms.iter().map(|it| it.identity.name.clone()));
        let transforms = Transforms::new(plugins.transforms, chain.clone());
        let mut sink = Committer::new(Writer::new(plugins.sink, chain.clone(), None));
        let mut kept = Kept::default();
        let pass = async {
            (chain.set_handlers(plugins.handlers).await).map_err(Halt::Failed)?;
            transforms.open().await?;
            sink.reach(Goal::Written).await?;
            transforms.resume().await?;
            kept = self.send(&transforms, &names, &mut sink).await?;
            sink.reach(Goal::Committed).await?;
            match chain.stop.is_cancelled() {
                true => Err(Halt::Stopped),
                false => Ok(()),
            }
        };
        let end = pass.await.and(sink.close().await);
        chain.stats.end_run();
        Replayed {
            delivered: sink.recovered,
            failed: sink.failed_again,
            kept,
            error: end.err().map(|halt| match halt {
                Halt::Stopped => "it was told to stop".into(),
                Halt::Failed(it) => format!("{} ({}): {}", it.step, it.plugin, it.error),
            }),
        }
    }

    /// `names` are those of the transforms' plugins.
    async fn send(
        &self,
        transforms: &Transforms,
        names: &[String],
        sink: &mut Committer,
    ) -> Result<Kept, Halt> {
        let chain = sink.writer.chain.clone();
        let selected = self.select(chain.journal.store(), chain.journal.name());
        let (mut letters, mut unsent) = (selected.await.map_err(Halt::state)?, 0);
        while !chain.stop.is_cancelled()
            && let Some(chosen) = letters.next().await.map_err(Halt::state)?
        {
            let from = chosen.entry_point(self, names);
            let (letter, relatives) = (chosen.letter, chosen.relatives);
            let (incident, key) = (letter.incident, letter.key);
            let message = incident.message.expect("a letter has a record");
            let kind = InputKind::Letter(Box::new(ReplayedLetter {
                number: letter.number,
                attempts: incident.attempts,
                position: incident.position,
                key: key.clone(),
                superseded: letter.superseded,
                relatives,
                lineage: letter.lineage,
            }));
            let mut batch = TrackedBatch::new(kind, Batch::single(&message), chain.number(1));
            transforms.apply(from, &mut batch, None).await?;
            let (records, keyless) = (&batch.records.batch, message.record.key.is_none());
            if !self.force
                && !may_replay(&mut sink.writer, records, key.as_deref(), keyless).await?
            {
                chain.take_back(&batch.dropped);
                transforms.roll_back(batch.input.ordinals.start).await;
                letters.has_unknown_key();
                continue;
            }
            unsent += batch.byte_size();
            sink.writer.add(batch);
            if unsent >= BATCH_BYTES {
                sink.reach(Goal::Written).await?;
                unsent = 0;
            }
            if sink.writer.open.byte_size() as u64 >= DEFAULT_BYTES {
                sink.reach(Goal::Committed).await?;
            }
        }
        Ok(letters.kept)
    }
}
