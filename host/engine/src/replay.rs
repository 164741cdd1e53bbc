//! Sends dead letters through a pipeline's transforms and sink once more.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::{Batch, Error, Incident, Letter, Purpose, RecordJson, Stage, code};
use penstock_store::{Filter, Journal, Store};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::chain::Chain;
use super::parcel::{BATCH_BYTES, InputKind, Parcel};
use super::transforms::Transforms;
use super::writer::{Goal, Owner, Writer};
use super::{CommitPolicy, Halt, Handlers, Monitor, Plugins};

/// Which letters to replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    pub filter: Filter,
    pub limit: Option<u64>,
    /// Changes to the records of letters, by number. With any, only those letters are replayed.
    pub edits: BTreeMap<u64, RecordJson>,
    /// Also sends letters that would, or might, overwrite newer data.
    #[serde(default)]
    pub force: bool,
}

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

/// How many letters a replay did not send, by reason.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    /// They hold only what the source could not read.
    pub need_edits: u64,
    /// A later record has been written under their key.
    pub superseded: u64,
    /// Nobody knows whether one has.
    pub unknown_key: u64,
}

/// Goes through the chosen letters, oldest first. Letters made meanwhile are not among them.
pub struct Selection<'a> {
    replay: &'a Replay,
    store: &'a Store,
    pipeline: &'a str,
    filter: Filter,
    page: std::vec::IntoIter<Letter>,
    numbers: std::ops::Range<u64>,
    left: u64,
    pub kept: Kept,
}

impl Replay {
    pub async fn select<'a>(
        &'a self,
        store: &'a Store,
        pipeline: &'a str,
    ) -> Result<Selection<'a>, Error> {
        let mut filter = self.filter.clone();
        if filter.letters.is_empty() {
            filter.letters = self.edits.keys().copied().collect();
        }
        let numbers = 1..store.next_letter(pipeline).await?;
        let left = self.limit.unwrap_or(u64::MAX);
        Ok(Selection {
            replay: self,
            store,
            pipeline,
            filter,
            page: Vec::new().into_iter(),
            numbers,
            left,
            kept: Kept::default(),
        })
    }

    /// The pipeline must not be running. Its source is never opened.
    pub async fn run(
        &self,
        plugins: Plugins,
        journal: &Journal,
        stop: CancellationToken,
    ) -> Replayed {
        let monitor = Monitor::new(journal.name());
        let chain = Arc::new(
            Chain::new(Handlers::default(), plugins.source.names, monitor, stop).in_one_pass(),
        );
        let names: Vec<_> = plugins
            .transforms
            .iter()
            .map(|plugin| plugin.identity.name.clone())
            .collect();
        let transforms =
            Transforms::new(plugins.transforms, journal, chain.clone(), Purpose::Replay);
        let mut writer = Writer::new(
            plugins.sink,
            journal.clone(),
            chain.clone(),
            Owner::Replay {
                delivered: 0,
                failed: 0,
            },
        );
        let mut kept = Kept::default();
        let pass = async {
            chain
                .set_handlers(
                    Handlers::open(journal, plugins.handlers, Purpose::Replay)
                        .await
                        .map_err(Halt::Failed)?,
                )
                .await;
            transforms.open().await?;
            writer.reach(Goal::Written).await?;
            let mut letters = self
                .select(journal.store(), journal.name())
                .await
                .map_err(Halt::state)?;
            let mut unsent = 0;
            while !chain.stop.is_cancelled()
                && let Some(Letter {
                    number,
                    key,
                    superseded,
                    incident,
                }) = letters.next().await.map_err(Halt::state)?
            {
                let from = entry_point(&incident, &names);
                let batch =
                    Batch::single(incident.message.as_ref().expect("a letter has a record"));
                let keyless = batch.get(0).key().is_none();
                let kind = InputKind::Letter {
                    number,
                    attempts: incident.attempts,
                    position: incident.position,
                    key: key.clone(),
                    superseded,
                };
                let mut parcel = Parcel::new(kind, batch, chain.number(1));
                transforms.apply(from, &mut parcel, None).await?;
                let records = &parcel.piece.records;
                if !self.force && !writer.may_replay(records, key.as_deref(), keyless).await? {
                    chain.revoke(&parcel.fates);
                    letters.kept.unknown_key += 1;
                    letters.left += 1;
                    continue;
                }
                unsent += parcel.byte_size();
                writer.add(parcel);
                if unsent >= BATCH_BYTES {
                    writer.reach(Goal::Written).await?;
                    unsent = 0;
                }
                if writer.transaction().byte_size() as u64 >= CommitPolicy::default().bytes {
                    writer.reach(Goal::Committed).await?;
                }
            }
            kept = letters.kept;
            writer.reach(Goal::Committed).await?;
            if chain.stop.is_cancelled() {
                Err(Halt::Stopped)
            } else {
                Ok(())
            }
        };
        let end = pass.await.and(writer.close().await);
        chain.monitor.end_run();
        let Owner::Replay { delivered, failed } = writer.owner else {
            unreachable!("it was made so above")
        };
        let error = end.err().map(|halt| match halt {
            Halt::Stopped => "it was told to stop".into(),
            Halt::Failed(incident) => format!(
                "{} ({}): {}",
                incident.step, incident.plugin, incident.error
            ),
        });
        Replayed {
            delivered,
            failed,
            kept,
            error,
        }
    }
}

impl Selection<'_> {
    /// The next letter that can be replayed, with its edit put in.
    pub async fn next(&mut self) -> Result<Option<Letter>, Error> {
        while self.left > 0 {
            if self.page.len() == 0 {
                self.page = self
                    .store
                    .letters(self.pipeline, &self.filter, self.numbers.start - 1)
                    .await?
                    .into_iter();
            }
            let Some(mut letter) = self
                .page
                .next()
                .filter(|letter| letter.number < self.numbers.end)
            else {
                break;
            };
            self.numbers.start = letter.number + 1;
            let incident = &mut letter.incident;
            let truncated = incident.is_truncated();
            let incomplete = incident.stage == Stage::Read || truncated;
            match (self.replay.edits.get(&letter.number), &mut incident.message) {
                (Some(edit), Some(message)) => {
                    let edited = edit
                        .clone()
                        .apply_to(message.record.clone())
                        .map_err(|why| {
                            Error::fatal(
                                code::INVALID_RECORD,
                                format!("letter {}: {why}", letter.number),
                            )
                        })?;
                    // Its line was left as it was listed, and the stump must not pass for the whole.
                    if truncated && edited.value == message.record.value {
                        self.kept.need_edits += 1;
                        continue;
                    }
                    message.record = edited;
                }
                _ if !self.replay.edits.is_empty() => continue,
                _ if incomplete => {
                    self.kept.need_edits += 1;
                    continue;
                }
                _ => {}
            }
            if letter.superseded && !self.replay.force {
                self.kept.superseded += 1;
                continue;
            }
            self.left -= 1;
            return Ok(Some(letter));
        }
        Ok(None)
    }
}

/// The index of the first transform that a letter goes through. The pipeline file may have changed
/// since: a transform that moved is followed, and one that is gone gives way to the next.
fn entry_point(incident: &Incident, transforms: &[String]) -> usize {
    let number = incident
        .step
        .strip_prefix("transform-")
        .and_then(|number| number.parse::<usize>().ok());
    let was = number.unwrap_or(1).saturating_sub(1);
    let same_plugin = (0..transforms.len()).filter(|&index| transforms[index] == incident.plugin);
    match incident.stage {
        Stage::Read => 0,
        Stage::Transform => same_plugin
            .min_by_key(|index| index.abs_diff(was))
            .unwrap_or(was.min(transforms.len())),
        Stage::Write => transforms.len(),
    }
}
