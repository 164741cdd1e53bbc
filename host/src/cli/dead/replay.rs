//! `dead replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::Args;
use penstock_core::text::read_text;
use penstock_core::{Letter, Record, RecordJson};
use penstock_engine::{Kept, Replay, Replayed};
use penstock_store::{Filter, Store};
use serde::Deserialize;

use super::selection::{Selection, print_letter, visit_letters};
use crate::cli::options::Options;
use crate::cli::terminal::{Exit, say, stop_signal};
use crate::config::ConfigError;
use crate::supervisor::{Answer, OTHER_VERSION, Operation, Operator};

/// Edits are held in memory, and sent to the running process in one piece.
pub(super) const MAX_EDITS_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    chosen: Selection,
    /// Replay at most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Show what would be replayed, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Replay the letters in these edited lines of `dead list --json`, with the records given there
    #[arg(long, value_name = "FILE", conflicts_with = "from_source")]
    from: Option<PathBuf>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Args)]
pub(super) struct Manner {
    /// Send the source record through every transform, as after one of them was corrected
    #[arg(long)]
    pub from_source: bool,
    /// Also send letters that would, or might, overwrite newer data or repeat a record
    #[arg(long)]
    pub force: bool,
}

pub(super) async fn replay(options: &Options, args: ReplayArgs) -> anyhow::Result<Exit> {
    let (operator, Manner { from_source, force }) =
        (options.operator(&args.chosen.file).await?, args.manner);
    let edits = (args.from.as_deref()).map_or(Ok(BTreeMap::new()), read_edits)?;
    let Some(store) = operator.host.state.existing().await? else {
        say("no dead letters");
        return Ok(Exit::failed_if(!edits.is_empty()));
    };
    let missing = missing_letters(store, &operator.name, edits.keys().copied().collect()).await?;
    for number in &missing {
        say(no_letter(*number));
    }
    let replay = Replay {
        filter: args.chosen.filter(),
        limit: args.limit,
        edits,
        from_source,
        force,
    };
    if !args.dry_run {
        let done = send(options, &operator, replay).await?;
        return Ok(Exit::failed_if(
            done.failed > 0 || done.error.is_some() || !missing.is_empty(),
        ));
    }
    let (mut letters, mut count) = (replay.select(store, &operator.name).await?, 0);
    while let Some(chosen) = letters.next().await? {
        print_letter(options, &chosen.letter)?;
        count += 1;
    }
    say(format!("dead letters that would be replayed: {count}"));
    explain_kept(letters.kept);
    Ok(Exit::failed_if(!missing.is_empty()))
}

/// Replays, and says how that went.
pub(super) async fn send(
    options: &Options,
    operator: &Operator,
    replay: Replay,
) -> anyhow::Result<Replayed> {
    let Answer::Replay(done) = operator
        .perform(Operation::Replay(replay), stop_signal)
        .await?
    else {
        bail!(OTHER_VERSION)
    };
    let line = format!("delivered {}, failed again {}", done.delivered, done.failed);
    options.print_line(&done, line)?;
    explain_kept(done.kept);
    if let Some(error) = &done.error {
        say(format!(
            "error: the replay ended early, and the other letters stay: {error}"
        ));
    }
    Ok(done)
}

fn explain_kept(kept: Kept) {
    for (count, why) in [
        (
            kept.need_edits,
            "from the read stage or cut short, which stay: mend each with `penstock dead mend`, or mend their lines from `dead list --json` and replay those with --from",
        ),
        (
            kept.superseded,
            "superseded, which stay: a later record has been written under their key. Purge them, or overwrite it with --force",
        ),
        (
            kept.unknown_key,
            "that might overwrite newer data, which stay: their key at the sink was not known when they failed, or has changed. Check the destination, and send them with --force",
        ),
        (
            kept.no_source,
            "whose source record is not stored, which stay: replay them without --from-source",
        ),
        (
            kept.split,
            "whose source record was split, which stay: its other parts are delivered, gone or apart, and would be sent again. Replay them without --from-source, or add --force",
        ),
    ] {
        if count > 0 {
            say(format!("passed over {count} {why}"));
        }
    }
}

pub(super) fn no_letter(number: u64) -> String {
    format!("there is no letter {number}; it may have been replayed or purged")
}

async fn missing_letters(
    store: &Store,
    pipeline: &str,
    mut numbers: BTreeSet<u64>,
) -> anyhow::Result<BTreeSet<u64>> {
    // With no numbers, the filter would allow every letter.
    if !numbers.is_empty() {
        let filter = Filter {
            letters: numbers.iter().copied().collect(),
            ..Filter::default()
        };
        let found = |letter: Letter| {
            numbers.remove(&letter.number);
            Ok(())
        };
        visit_letters(store, pipeline, &filter, None, found).await?;
    }
    Ok(numbers)
}

/// Checks the whole file before anything is replayed. Pretty-printed objects, as from jq, do too.
fn read_edits(path: &Path) -> Result<BTreeMap<u64, RecordJson>, ConfigError> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with `letter` and `value`")]
    struct Edit {
        letter: u64,
        #[serde(flatten)]
        record: RecordJson,
    }

    let text = read_text(path, MAX_EDITS_BYTES).map_err(ConfigError::new)?;
    let file = path.display();
    let refuse = |why: String| ConfigError::new(format!("{file}: {why}; nothing was replayed"));
    let mut edits = BTreeMap::new();
    for edit in serde_json::Deserializer::from_str(&text).into_iter() {
        let advice = "Each line must be as `dead list --json` prints it, with `value` a string";
        let Edit { letter, record } = edit.map_err(|why| refuse(format!("{why}. {advice}")))?;
        if !record.has_value() {
            let why = format!("letter {letter} has neither `value` nor `value_base64`");
            return Err(refuse(why));
        }
        let applied = record.clone().apply_to(Record::default());
        applied.map_err(|why| refuse(format!("letter {letter}: {why}")))?;
        if edits.insert(letter, record).is_some() {
            return Err(refuse(format!("letter {letter} is given twice")));
        }
    }
    if edits.is_empty() {
        return Err(refuse("it holds no letters".into()));
    }
    Ok(edits)
}
