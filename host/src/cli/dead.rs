//! `dead list`, `dead replay` and `dead purge`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::bail;
use penstock_core::text::{excerpt, printable};
use penstock_core::{Letter, Record, RecordJson};
use penstock_engine::{Replay, Replayed};
use penstock_store::{Filter, Store};
use serde::Deserialize;

use super::args::{DeadList, DeadPurge, DeadReplay, Options};
use super::operate::{mismatched, perform};
use super::{Exit, say};
use crate::config::{ConfigError, pipeline_name};
use crate::runtime::{Answer, Operation};

/// Edits are held in memory, and sent to the running process in one piece.
const MAX_EDITS_BYTES: u64 = 256 << 20;

/// Keeps a letter's record to one line of a terminal.
const EXCERPT_CHARACTERS: usize = 72;

pub(super) async fn list(
    options: &Options,
    DeadList {
        file,
        filter,
        limit,
        count,
    }: DeadList,
) -> anyhow::Result<Exit> {
    let (host, name, filter) = (
        options.host_of(&file)?,
        pipeline_name(&file),
        Filter::from(filter),
    );
    let shown = match host.state.existing().await? {
        None => 0,
        Some(store) if count => {
            let counts = store.count_letters(&name, &filter).await?;
            for (code, count) in &counts {
                options.print(&serde_json::json!({ "code": code, "count": count }), || {
                    format!("{count:>8}  {}", printable(code))
                })?;
            }
            counts.len() as u64
        }
        Some(store) => {
            print_letters(options, store, &name, &filter, limit.unwrap_or(u64::MAX)).await?
        }
    };
    if shown == 0 && limit != Some(0) {
        say(match filter == Filter::default() {
            true => "no dead letters",
            false => "no dead letters match",
        });
    }
    Ok(Exit::Done)
}

pub(super) async fn purge(
    options: &Options,
    DeadPurge {
        file,
        filter,
        dry_run,
    }: DeadPurge,
) -> anyhow::Result<Exit> {
    let (host, name, filter) = (
        options.host_of(&file)?,
        pipeline_name(&file),
        Filter::from(filter),
    );
    let count = match host.state.existing().await? {
        None => 0,
        Some(store) if dry_run => print_letters(options, store, &name, &filter, u64::MAX).await?,
        Some(store) => store.purge_letters(&name, &filter).await? as u64,
    };
    if dry_run {
        say(&format!("dead letters that would be deleted: {count}"));
    } else {
        options.print(&serde_json::json!({ "deleted": count }), || {
            format!("deleted {count}")
        })?;
    }
    Ok(Exit::Done)
}

pub(super) async fn replay(
    options: &Options,
    DeadReplay {
        file,
        filter,
        limit,
        dry_run,
        from,
        force,
    }: DeadReplay,
) -> anyhow::Result<Exit> {
    let (host, name) = (options.host_of(&file)?, pipeline_name(&file));
    let edits = from
        .as_deref()
        .map(read_edits)
        .transpose()?
        .unwrap_or_default();
    let Some(store) = host.state.existing().await? else {
        say("no dead letters");
        return Ok(Exit::failed_if(!edits.is_empty()));
    };
    let missing = missing_letters(store, &name, edits.keys().copied().collect()).await?;
    for number in &missing {
        say(&format!(
            "there is no letter {number}; it may have been replayed or purged"
        ));
    }
    let replay = Replay {
        filter: filter.into(),
        limit,
        edits,
        force,
    };
    let replayed = if dry_run {
        let (mut letters, mut count) = (replay.select(store, &name).await?, 0);
        while let Some(letter) = letters.next().await? {
            print_letter(options, &letter)?;
            count += 1;
        }
        say(&format!("dead letters that would be replayed: {count}"));
        Replayed {
            kept: letters.kept,
            ..Replayed::default()
        }
    } else {
        let Answer::Replay(replayed) = perform(options, &file, Operation::Replay(replay)).await?
        else {
            bail!(mismatched())
        };
        options.print(&replayed, || {
            format!(
                "delivered {}, failed again {}",
                replayed.delivered, replayed.failed
            )
        })?;
        replayed
    };
    for (count, why) in [
        (
            replayed.kept.need_edits,
            "from the read stage or cut short, which stay: mend their lines from `dead list --json`, and replay those with --from",
        ),
        (
            replayed.kept.superseded,
            "superseded, which stay: a later record has been written under their key. Purge them, or overwrite it with --force",
        ),
        (
            replayed.kept.unknown_key,
            "that might overwrite newer data, which stay: their key at the sink was not known when they failed, or has changed. Check the destination, and send them with --force",
        ),
    ] {
        if count > 0 {
            say(&format!("passed over {count} {why}"));
        }
    }
    if let Some(error) = &replayed.error {
        say(&printable(&format!(
            "error: the replay ended early, and the other letters stay: {error}"
        )));
    }
    Ok(Exit::failed_if(
        replayed.failed > 0 || replayed.error.is_some() || !missing.is_empty(),
    ))
}

async fn print_letters(
    options: &Options,
    store: &Store,
    pipeline: &str,
    filter: &Filter,
    limit: u64,
) -> anyhow::Result<u64> {
    let (mut shown, mut after) = (0, 0);
    loop {
        let page = store.letters(pipeline, filter, after).await?;
        if page.is_empty() {
            return Ok(shown);
        }
        for letter in page {
            if shown == limit {
                return Ok(shown);
            }
            print_letter(options, &letter)?;
            (shown, after) = (shown + 1, letter.number);
        }
    }
}

fn print_letter(options: &Options, letter: &Letter) -> std::io::Result<()> {
    options.print(letter, || {
        let Letter {
            number, incident, ..
        } = letter;
        let place = incident.place().unwrap_or_default();
        let mark = if letter.superseded {
            ", superseded"
        } else {
            ""
        };
        let head = format!(
            "{number:<5} {place}: {} in {} ({}), {:.0}{mark}",
            incident.error.code, incident.plugin, incident.stage, incident.failed_at
        );
        let value = incident
            .message
            .as_ref()
            .and_then(|message| message.record.value.as_deref());
        format!(
            "{}\n      {}\n      {}",
            printable(&head),
            printable(&incident.error.message),
            excerpt(value, EXCERPT_CHARACTERS)
        )
    })
}

async fn missing_letters(
    store: &Store,
    pipeline: &str,
    mut numbers: Vec<u64>,
) -> anyhow::Result<Vec<u64>> {
    let (filter, mut after) = (
        Filter {
            letters: numbers.clone(),
            ..Filter::default()
        },
        0,
    );
    while !numbers.is_empty() {
        let found: Vec<_> = store
            .letters(pipeline, &filter, after)
            .await?
            .iter()
            .map(|letter| letter.number)
            .collect();
        let Some(&last) = found.last() else { break };
        numbers.retain(|number| found.binary_search(number).is_err());
        after = last;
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

    let text = penstock_core::text::read_text(path, MAX_EDITS_BYTES).map_err(ConfigError)?;
    let refuse = |why: String| {
        ConfigError(printable(&format!(
            "{}: {why}; nothing was replayed",
            path.display()
        )))
    };
    let mut edits = BTreeMap::new();
    for edit in serde_json::Deserializer::from_str(&text).into_iter() {
        let Edit { letter, record } = edit.map_err(|error| {
            refuse(format!(
                "{error}. Each line must be as `dead list --json` prints it, with `value` a string"
            ))
        })?;
        if !record.has_value() {
            return Err(refuse(format!(
                "letter {letter} has neither `value` nor `value_base64`"
            )));
        }
        record
            .clone()
            .apply_to(Record::default())
            .map_err(|why| refuse(format!("letter {letter}: {why}")))?;
        if edits.insert(letter, record).is_some() {
            return Err(refuse(format!("letter {letter} is given twice")));
        }
    }
    if edits.is_empty() {
        return Err(refuse("it holds no letters".into()));
    }
    Ok(edits)
}
