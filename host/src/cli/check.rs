//! `check`.

use std::path::PathBuf;

use clap::Args;
use penstock_core::text::printable_lines;
use penstock_core::{Cause, Context, Error, Kind, Purpose, code};
use penstock_engine::guarded;
use penstock_store::{Journal, Lock};

use super::options::Options;
use super::preview::preview;
use super::terminal::{Exit, say, say_lines};
use crate::config::ConfigError;
use crate::source_session::SourceSession;
use crate::supervisor::{Step, Topology};

#[derive(Args)]
pub(super) struct Check {
    file: PathBuf,
    /// Open no plugin that would reach a server, as in CI
    #[arg(long)]
    offline: bool,
    /// Also print the first N records, as the sink would get them [default: 5]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "5")]
    preview: Option<usize>,
}

pub(super) async fn check(options: &Options, args: Check) -> anyhow::Result<Exit> {
    let (host, name) = options.pipeline(&args.file)?;
    let topology = Topology::read(&host, &args.file).await?;
    host.state.check().await?;
    let acquire = || Lock::acquire(&host.state.path, &Journal::describe(&name));
    let lock = host.state.exists().then(acquire);
    let is_running = matches!(&lock, Some(Err(error)) if error.code == code::IN_USE);
    let why_closed = |step: &Step| {
        let (is_remote, is_strangers) = (step.loaded.uses_network(), step.loaded.is_from_file());
        // A stranger's may ignore that this is a check, and a server may drop the reader it has.
        let would_disturb = match step.kind {
            Kind::Source => is_strangers || is_remote,
            Kind::Sink => is_strangers,
            Kind::Transform | Kind::Handler => false,
        };
        let offline = (args.offline && is_remote).then_some("the check is offline");
        offline.or((is_running && would_disturb).then_some("the pipeline is running"))
    };
    let (mut failures, mut unchecked) = (Vec::new(), Vec::new());
    for step in &topology.steps {
        let mut line = format!("{:<12} {}", step.name, step.loaded.identity());
        if let Some(why) = why_closed(step) {
            line += &format!(", not opened since {why}");
            unchecked.push(step.name.as_str());
        } else if let Err(error) = guarded(open(step, &name)).await {
            line += &format!(", does not open: {}", error.code);
            failures.push((step, error));
        }
        say(line);
    }
    // Waiting mends no settings, so a script can tell those from an outage.
    let exits = failures.iter().map(|(step, error)| {
        say_lines(format!(
            "error: {}",
            printable_lines(&step.blame(error).to_string())
        ));
        if error.cause == Cause::Transient {
            Exit::Failed
        } else {
            Exit::BadUsage
        }
    });
    if let Some(worst) = exits.max() {
        return Ok(worst);
    }
    say(match &unchecked[..] {
        [] => format!("{} is valid", args.file.display()),
        _ => format!(
            "{} is valid, as far as that shows without opening: {}",
            args.file.display(),
            unchecked.join(", ")
        ),
    });
    let Some(count) = args.preview else {
        return Ok(Exit::Done);
    };
    let mut needed = topology
        .steps
        .iter()
        .take_while(|step| step.kind != Kind::Sink);
    if let Some((step, why)) = needed.find_map(|step| Some((&step.name, why_closed(step)?))) {
        return Err(
            ConfigError::new(format!("--preview has to open the {step}, but {why}")).into(),
        );
    }
    preview(options, &host, &topology, count).await
}

/// Lets the plugin itself look at its settings, its grants and its server.
async fn open(step: &Step, pipeline: &str) -> Result<(), Error> {
    let context = Context::new(pipeline, &step.name, "check", Purpose::Check);
    match step.kind {
        Kind::Source => {
            let session = SourceSession::open(step.loaded.source(), &context).await?;
            // A source that outlives an outage reports it, and does not fail to open.
            let reported = session.queue.level().undecided;
            session.close().await;
            reported.map_or(Ok(()), Err)?;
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
