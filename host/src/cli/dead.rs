//! `dead list`, `dead replay` and `dead purge`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use penstock_core::text::{excerpt, printable, read_text};
use penstock_core::{Letter, Record, RecordJson, Stage};
use penstock_engine::{Replay, Replayed};
use penstock_store::{Filter, Store};
use serde::Deserialize;
use serde_json::json;

use super::console::{Exit, say};
use super::operate::{OTHER_VERSION, perform};
use super::options::{Options, one_of};
use crate::config::ConfigError;
use crate::supervisor::{Answer, Operation};

/// Edits are held in memory, and sent to the running process in one piece.
const MAX_EDITS_BYTES: u64 = 256 << 20;

/// Keeps a letter's record to one line of a terminal.
const EXCERPT_CHARACTERS: usize = 72;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show dead letters, oldest first
    List(ListArgs),
    /// Send dead letters again, each from the stage at which it failed
    Replay(ReplayArgs),
    /// Delete dead letters
    Purge(PurgeArgs),
}

#[derive(Args)]
pub(super) struct ListArgs {
    #[command(flatten)]
    chosen: Selection,
    /// Show at most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Count them by error code instead
    #[arg(long, conflicts_with = "limit")]
    count: bool,
}

#[derive(Args)]
pub(super) struct ReplayArgs {
    #[command(flatten)]
    chosen: Selection,
    /// Replay at most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Show what would be replayed, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Replay the letters in these edited lines of `dead list --json`, with the records given there
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Also send letters that would, or might, overwrite newer data under their key
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(super) struct PurgeArgs {
    #[command(flatten)]
    chosen: Selection,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

/// A flag that is repeated allows any of its values.
#[derive(Args)]
struct Selection {
    file: PathBuf,
    /// Only the letter with this number
    #[arg(long, value_name = "N")]
    letter: Vec<u64>,
    /// Only letters with this error code
    #[arg(long)]
    code: Vec<String>,
    /// Only letters from this stage
    #[arg(long, value_parser = one_of(&Stage::ALL, Stage::name))]
    stage: Vec<Stage>,
    /// Only letters from this topic
    #[arg(long)]
    topic: Vec<String>,
    /// Only letters from this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only letters from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

impl Selection {
    fn filter(&self) -> Filter {
        Filter {
            letters: self.letter.clone(),
            codes: self.code.clone(),
            stages: self.stage.clone(),
            topics: self.topic.clone(),
            since: self.since,
            until: self.until,
        }
    }
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = |age| Timestamp::now().checked_sub(age).ok();
    let time = (text.parse().ok())
        .or_else(|| format!("{text}T00:00:00Z").parse().ok())
        .or_else(|| humantime::parse_duration(text).ok().and_then(ago));
    time.map(Timestamp::as_millisecond)
        .ok_or("write 2026-01-31T08:00:00Z, 2026-01-31, or an age such as 2h")
}

pub(super) async fn run(options: &Options, command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::List(args) => list(options, args).await,
        Command::Replay(args) => replay(options, args).await,
        Command::Purge(args) => purge(options, args).await,
    }
}

async fn list(options: &Options, args: ListArgs) -> anyhow::Result<Exit> {
    let ((host, name), filter) = (options.pipeline(&args.chosen.file)?, args.chosen.filter());
    let print = |letter| print_letter(options, &letter);
    let shown = match host.state.existing().await? {
        None => 0,
        Some(store) if args.count => {
            let counts = store.count_letters(&name, &filter).await?;
            for (code, count) in &counts {
                let line = json!({ "code": code, "count": count });
                options.print_line(&line, format!("{count:>8}  {code}"))?;
            }
            counts.len() as u64
        }
        Some(store) => visit_letters(store, &name, &filter, args.limit, print).await?,
    };
    if shown == 0 && args.limit != Some(0) {
        say(match filter == Filter::default() {
            true => "no dead letters",
            false => "no dead letters match",
        });
    }
    Ok(Exit::Done)
}

async fn purge(options: &Options, args: PurgeArgs) -> anyhow::Result<Exit> {
    let ((host, name), filter) = (options.pipeline(&args.chosen.file)?, args.chosen.filter());
    let print = |letter| print_letter(options, &letter);
    let count = match host.state.existing().await? {
        None => 0,
        Some(store) if args.dry_run => visit_letters(store, &name, &filter, None, print).await?,
        Some(store) => store.purge_letters(&name, &filter).await? as u64,
    };
    if args.dry_run {
        say(format!("dead letters that would be deleted: {count}"));
    } else {
        options.print_line(&json!({ "deleted": count }), format!("deleted {count}"))?;
    }
    Ok(Exit::Done)
}

async fn replay(options: &Options, args: ReplayArgs) -> anyhow::Result<Exit> {
    let file = &args.chosen.file;
    let (host, name) = options.pipeline(file)?;
    let edits = (args.from.as_deref()).map_or(Ok(BTreeMap::new()), read_edits)?;
    let Some(store) = host.state.existing().await? else {
        say("no dead letters");
        return Ok(Exit::failed_if(!edits.is_empty()));
    };
    let missing = missing_letters(store, &name, edits.keys().copied().collect()).await?;
    for number in &missing {
        say(format!(
            "there is no letter {number}; it may have been replayed or purged"
        ));
    }
    let replay = Replay {
        filter: args.chosen.filter(),
        limit: args.limit,
        edits,
        force: args.force,
    };
    let replayed = if args.dry_run {
        let (mut letters, mut count) = (replay.select(store, &name).await?, 0);
        while let Some(letter) = letters.next().await? {
            print_letter(options, &letter)?;
            count += 1;
        }
        say(format!("dead letters that would be replayed: {count}"));
        Replayed {
            kept: letters.kept,
            ..Replayed::default()
        }
    } else {
        let Answer::Replay(done) = perform(options, file, Operation::Replay(replay)).await? else {
            bail!(OTHER_VERSION)
        };
        let line = format!("delivered {}, failed again {}", done.delivered, done.failed);
        options.print_line(&done, line)?;
        done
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
            say(format!("passed over {count} {why}"));
        }
    }
    if let Some(error) = &replayed.error {
        say(format!(
            "error: the replay ended early, and the other letters stay: {error}"
        ));
    }
    let has_failed = replayed.failed > 0 || replayed.error.is_some() || !missing.is_empty();
    Ok(Exit::failed_if(has_failed))
}

/// Goes through the letters that match, oldest first, and gives how many it visited.
async fn visit_letters(
    store: &Store,
    pipeline: &str,
    filter: &Filter,
    limit: Option<u64>,
    mut visit: impl FnMut(Letter) -> io::Result<()>,
) -> anyhow::Result<u64> {
    let (mut count, mut after) = (0, 0);
    loop {
        let page = store.letters(pipeline, filter, after).await?;
        if page.is_empty() {
            return Ok(count);
        }
        for letter in page {
            if Some(count) == limit {
                return Ok(count);
            }
            (count, after) = (count + 1, letter.number);
            visit(letter)?;
        }
    }
}

fn print_letter(options: &Options, letter: &Letter) -> io::Result<()> {
    options.print(letter, || {
        let (number, incident) = (letter.number, &letter.incident);
        let place = incident.place().unwrap_or_default();
        let mut head = format!(
            "{number:<5} {place}: {} in {} ({}), {:.0}",
            incident.error.code, incident.plugin, incident.stage, incident.failed_at
        );
        head.extend(letter.superseded.then_some(", superseded"));
        let value = (incident.message.as_ref()).and_then(|it| it.record.value.as_deref());
        let value = excerpt(value, EXCERPT_CHARACTERS);
        [printable(&head), printable(&incident.error.message), value].join("\n      ")
    })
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
