//! The commands on dead letters. `dead list` and `dead purge` are here.

mod mend;
mod replay;
mod selection;

use clap::{Args, Subcommand};
use penstock_store::Filter;
use serde_json::json;

use self::selection::{Selection, print_letter, visit_letters};
use super::options::Options;
use super::terminal::{Exit, say};
use crate::supervisor::Operator;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show dead letters, oldest first
    List(ListArgs),
    /// Send dead letters again, each from the stage at which it failed
    Replay(replay::ReplayArgs),
    /// Edit one letter's record as it stands, such as a raw CSV row, and replay it
    Mend(mend::MendArgs),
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
pub(super) struct PurgeArgs {
    #[command(flatten)]
    chosen: Selection,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(options: &Options, command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::List(args) => list(options, args).await,
        Command::Replay(args) => replay::replay(options, args).await,
        Command::Mend(args) => mend::mend(options, args).await,
        Command::Purge(args) => purge(options, args).await,
    }
}

async fn list(options: &Options, args: ListArgs) -> anyhow::Result<Exit> {
    let (Operator { host, name, .. }, filter) = (
        options.operator(&args.chosen.file).await?,
        args.chosen.filter(),
    );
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
    let (Operator { host, name, .. }, filter) = (
        options.operator(&args.chosen.file).await?,
        args.chosen.filter(),
    );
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
