//! `dead mend`, which takes a record's bytes as they are, with no JSON around them.

use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use penstock_core::{Letter, Record};
use penstock_engine::Replay;
use penstock_store::{Filter, Store};

use super::replay::{MAX_EDITS_BYTES, Manner, no_letter, send};
use crate::cli::explain;
use crate::cli::options::Options;
use crate::cli::terminal::{Exit, say, stop_signal};
use crate::supervisor::{Answer, OTHER_VERSION, Operation};

#[derive(Args)]
#[command(
    after_help = "On a terminal it opens $VISUAL or $EDITOR. Otherwise standard input is the new value."
)]
pub struct MendArgs {
    file: PathBuf,
    /// The letter's number
    #[arg(value_name = "N")]
    letter: u64,
    /// Show what the sink would get, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    manner: Manner,
}

pub(super) async fn mend(options: &Options, args: MendArgs) -> anyhow::Result<Exit> {
    let (operator, number) = (options.operator(&args.file).await?, args.letter);
    let (name, Manner { from_source, force }) = (&operator.name, args.manner);
    let store = operator.store().await?.with_context(|| no_letter(number))?;
    let letter = find(store, name, number).await?;
    let source = store
        .family(name, &letter)
        .await?
        .source
        .filter(|_| from_source);
    let record = source.unwrap_or_else(|| letter.message().record.clone());
    let value = Some(new_value(
        &letter,
        record.value.as_deref().unwrap_or_default(),
    )?);
    let replay = Replay {
        edits: [(number, Record { value, ..record }.into())].into(),
        from_source,
        force,
        ..Replay::default()
    };
    if args.dry_run {
        let Answer::Try(tried) = operator
            .perform(Operation::Try(replay), stop_signal)
            .await?
        else {
            bail!(OTHER_VERSION)
        };
        let tried = &tried
            .first()
            .context("it cannot be replayed as it is")?
            .tried;
        explain::print_tried(options, &format!("letter {number}"), tried)?;
        return Ok(Exit::failed_if(tried.error.is_some()));
    }
    let done = send(options, &operator, replay).await?;
    if done.failed > 0 {
        say(find(store, name, number).await?.incident.error.message);
    }
    Ok(Exit::failed_if(done.delivered == 0))
}

async fn find(store: &Store, pipeline: &str, number: u64) -> anyhow::Result<Letter> {
    let filter = Filter {
        letters: vec![number],
        ..Filter::default()
    };
    let found = store.letters(pipeline, &filter, 0).await?.pop();
    found.with_context(|| no_letter(number))
}

fn new_value(letter: &Letter, old: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut new = Vec::new();
    if io::stdin().is_terminal() {
        say(&letter.incident.error.message);
        new = edit(old)?;
    } else {
        io::stdin()
            .take(MAX_EDITS_BYTES + 1)
            .read_to_end(&mut new)?;
    }
    // Editors and `echo` end the last line.
    if !old.ends_with(b"\n") && new.pop_if(|byte| *byte == b'\n').is_some() {
        new.pop_if(|byte| *byte == b'\r' && !old.ends_with(b"\r"));
    }
    ensure!(
        !new.is_empty(),
        "the new value is empty, so nothing was replayed"
    );
    let limit = ByteSize(MAX_EDITS_BYTES);
    ensure!(
        new.len() as u64 <= limit.0,
        "the new value is larger than {limit}"
    );
    Ok(new)
}

fn edit(old: &[u8]) -> anyhow::Result<Vec<u8>> {
    let folder = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let file = folder.path().join("record");
    fs::write(&file, old)?;
    let mut editors = ["VISUAL", "EDITOR"].into_iter().flat_map(env::var);
    let editor = editors.find(|it| !it.is_empty()).unwrap_or("vi".into());
    // Through the shell, since the variable may hold flags.
    let script = format!("{editor} \"$1\"");
    let status = Command::new("sh")
        .args(["-c", &script, "sh"])
        .arg(&file)
        .status()?;
    ensure!(
        status.success(),
        "`{editor}` ended with {status}, so nothing was replayed"
    );
    Ok(fs::read(file)?)
}
