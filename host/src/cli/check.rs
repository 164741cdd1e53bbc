//! `check`.

use std::path::Path;

use anyhow::ensure;
use penstock_core::{Cause, Context, Error, Kind, Purpose, code};
use penstock_engine::guarded;
use penstock_store::{Journal, Lock};

use super::console::{Exit, say};
use super::options::Options;
use crate::source_session::SourceSession;
use crate::supervisor::{Step, Topology};

pub(super) async fn check(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let (host, name) = options.pipeline(file)?;
    let topology = Topology::read(&host, file).await?;
    host.state.check().await?;
    // A source or sink must never be open twice, and a stranger's may ignore that this is a check.
    let acquire = || Lock::acquire(&host.state.path, &Journal::describe(&name));
    let lock = host.state.exists().then(acquire);
    let running = matches!(&lock, Some(Err(error)) if error.code == code::IN_USE);
    for step in &topology.steps {
        let mut note = String::new();
        if running && matches!(step.kind, Kind::Source | Kind::Sink) {
            note = ", not opened since the pipeline is running".into();
        } else if let Err(error) = guarded(open(step, &name)).await {
            ensure!(error.cause == Cause::Transient, step.blame(&error));
            note = format!(", cannot open at present: {error}");
        }
        let plugin = step.loaded.identity();
        say(format!("{:<12} {plugin}{note}", step.name));
    }
    say(format!("{} is valid", file.display()));
    Ok(Exit::Done)
}

/// Lets the plugin itself look at its settings and grants.
async fn open(step: &Step, pipeline: &str) -> Result<(), Error> {
    let context = Context::new(pipeline, &step.name, "check", Purpose::Check);
    match step.kind {
        Kind::Source => {
            let session = SourceSession::open(step.loaded.source(), &context).await?;
            session.close().await;
        }
        Kind::Sink => {
            let mut sink = step.loaded.sink().code;
            sink.open(&context).await?;
            sink.close().await;
        }
        Kind::Transform => step.loaded.transform().code.open(&context).await?,
        Kind::Handler => step.loaded.handler().code.open(&context).await?,
    }
    Ok(())
}
