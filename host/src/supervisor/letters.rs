//! What a replay of dead letters needs from the pipeline's plugins before anything is sent.

use penstock_core::{Error, Kind, Record, code};
use penstock_engine::Replay;
use penstock_store::{Filter, Journal};
use serde::{Deserialize, Serialize};

use super::Topology;
use crate::dry_run::{DryRun, Tried};
use crate::loaded::Loaded;

/// A try is for a person to read, and its answer is held in memory.
const MAX_TRIED: u64 = 100;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TriedLetter {
    pub letter: u64,
    #[serde(flatten)]
    pub tried: Tried,
}

/// Has the source parse the edits that are still in the form that it reads, such as CSV rows.
pub(super) async fn with_parsed_edits(
    replay: &Replay,
    journal: &Journal,
    topology: &Topology,
) -> Result<Replay, Error> {
    let (mut replay, mut after) = (replay.clone(), 0);
    let Loaded::Component(source, setup) = &topology.steps[0].loaded else {
        return Ok(replay);
    };
    let filter = Filter {
        letters: replay.edits.keys().copied().collect(),
        ..Filter::default()
    };
    while !filter.letters.is_empty()
        && let page = journal
            .store()
            .letters(journal.name(), &filter, after)
            .await?
        && let Some(last) = page.last()
    {
        after = last.number;
        let (mut mended, mut requests) = (Vec::new(), Vec::new());
        for letter in page.into_iter().filter(|it| it.incident.is_raw()) {
            let (number, before) = (letter.number, &letter.message().record);
            let edited = replay.edits[&number].clone().apply_to(before.clone());
            let record = edited.map_err(|why| refusal(number, &why))?;
            let is_changed = record.value != before.value;
            if let Some(raw) = record.value.clone()
                && (is_changed || !letter.incident.is_truncated())
            {
                requests.push((letter.incident.error, raw));
                mended.push((number, record, is_changed));
            }
        }
        let values = source.parse(&setup.config, requests).await?;
        for ((number, record, is_changed), value) in mended.into_iter().zip(values) {
            match value.map(Some) {
                Ok(value) => {
                    _ = replay
                        .edits
                        .insert(number, Record { value, ..record }.into())
                }
                Err(error) if is_changed => return Err(refusal(number, &error.message)),
                // It is passed over, as one that has yet to be mended.
                Err(_) => {}
            }
        }
    }
    Ok(replay)
}

fn refusal(letter: u64, why: &str) -> Error {
    Error::fatal(
        code::MALFORMED_RECORD,
        format!("letter {letter}: {why}; nothing was replayed"),
    )
}

/// Opens the transforms anew, so a running pipeline is not disturbed.
pub(super) async fn try_out(
    replay: &Replay,
    journal: &Journal,
    topology: &Topology,
) -> Result<Vec<TriedLetter>, Error> {
    let mut replay = with_parsed_edits(replay, journal, topology).await?;
    replay.limit = Some(replay.limit.unwrap_or(MAX_TRIED).min(MAX_TRIED));
    // Nothing is sent, so nothing has to be held back.
    replay.force = true;
    let mut run = DryRun::new(
        journal.known_as(),
        topology.make(Kind::Transform, Loaded::transform),
    );
    let mut letters = replay.select(journal.store(), journal.name()).await?;
    let (names, mut all) = (run.plugin_names(), Vec::new());
    while let Some(chosen) = letters.next().await? {
        let from = chosen.entry_point(&replay, &names);
        all.push(TriedLetter {
            letter: chosen.letter.number,
            tried: run.apply(from, chosen.letter.message()).await?,
        });
    }
    Ok(all)
}
