//! `check`.

use std::path::Path;

use penstock_core::text::printable;
use penstock_core::{Cause, Kind, code};
use penstock_store::{Journal, Lock};

use super::args::Options;
use super::{Exit, say};
use crate::config::pipeline_name;
use crate::runtime::Assembly;

pub(super) async fn check(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let (host, name) = (options.host_of(file)?, pipeline_name(file));
    let assembly = Assembly::read(&host, file).await?;
    host.state.check().await?;
    // A source or sink must never be open twice, and a stranger's may ignore that this is a check.
    let lock =
        (host.state.exists()).then(|| Lock::acquire(&host.state.path, &Journal::describe(&name)));
    let running = lock
        .as_ref()
        .is_some_and(|lock| lock.as_ref().is_err_and(|error| error.code == code::IN_USE));
    for part in &assembly.parts {
        let mut note = String::new();
        if running && matches!(part.kind, Kind::Source | Kind::Sink) {
            note = ", not opened since the pipeline is running".into();
        } else if let Err(error) = part.check(&name).await {
            if error.cause != Cause::Transient {
                return Err(assembly
                    .blame(&part.step, &error)
                    .expect("the step is the assembly's own")
                    .into());
            }
            note = format!(", cannot open at present: {error}");
        }
        say(&printable(&format!(
            "{:<12} {}{note}",
            part.step,
            part.loaded.identity()
        )));
    }
    say(&printable(&format!("{} is valid", file.display())));
    Ok(Exit::Done)
}
