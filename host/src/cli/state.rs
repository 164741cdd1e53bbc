//! `backup` and `adopt`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;

use super::options::{Options, no_state};
use super::terminal::{Exit, say};
use crate::config::PipelineFile;
use crate::supervisor::renames;

#[derive(Args)]
pub(super) struct Adopt {
    file: PathBuf,
    /// The old name, if several pipelines with this source and sink have lost their files
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Take over nothing, and let the file run as a new pipeline
    #[arg(long, conflicts_with = "from")]
    afresh: bool,
}

pub(super) async fn backup(options: &Options, to: &Path) -> anyhow::Result<Exit> {
    let state = options.host()?.state;
    ensure!(state.exists(), no_state("is no state", &state));
    let (from, size) = (state.path.display(), ByteSize(state.back_up(to).await?));
    say(format!("copied {from} to {} ({size})", to.display()));
    Ok(Exit::Done)
}

pub(super) async fn adopt(options: &Options, args: Adopt) -> anyhow::Result<Exit> {
    let (host, name) = options.pipeline(&args.file)?;
    let PipelineFile { source, sink, .. } = PipelineFile::read(&args.file)?;
    let home = renames::home(&args.file, &source.spec, &sink.spec);
    ensure!(host.state.exists(), no_state("is no state", &host.state));
    let journal = host.journal(&name).await?;
    if args.afresh {
        journal.settle(&home).await?;
        say(format!("{name} takes over no other pipeline's state"));
    } else {
        let old = renames::adopt(journal, &home, args.from.as_deref()).await?;
        say(format!("{name} goes on where {old} left off"));
    }
    Ok(Exit::Done)
}
