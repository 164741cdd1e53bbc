//! `backup` and `adopt`.

use std::path::Path;

use anyhow::bail;
use bytesize::ByteSize;
use penstock_core::text::printable;

use super::args::{Adopt, Options};
use super::{Exit, say};
use crate::config::{PipelineFile, pipeline_name};
use crate::runtime::renames;

pub(super) async fn backup(options: &Options, to: &Path) -> anyhow::Result<Exit> {
    let state = options.host_in(Path::new(""))?.state;
    let from = state.path.display();
    if !state.exists() {
        bail!("there is no state in {from}; name the state folder with --state");
    }
    let size = ByteSize(state.back_up(to).await?);
    say(&printable(&format!(
        "copied {from} to {} ({size})",
        to.display()
    )));
    Ok(Exit::Done)
}

pub(super) async fn adopt(
    options: &Options,
    Adopt { file, from, afresh }: Adopt,
) -> anyhow::Result<Exit> {
    let (host, name) = (options.host_of(&file)?, pipeline_name(&file));
    let PipelineFile { source, sink, .. } = PipelineFile::read(&file)?;
    let home = renames::home(&file, &source.spec, &sink.spec);
    if !host.state.exists() {
        let folder = host.state.path.display();
        bail!("there is no state in {folder}; name the state folder with --state");
    }
    let journal = host.journal(&name).await?;
    let outcome = if afresh {
        journal.settle(&home).await?;
        format!("{name} takes over no other pipeline's state")
    } else {
        let old = renames::adopt(journal, &home, from.as_deref()).await?;
        format!("{name} goes on where {old} left off")
    };
    say(&printable(&outcome));
    Ok(Exit::Done)
}
