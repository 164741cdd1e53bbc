//! The command line. Data goes to standard output, and all else to standard error.

mod args;
mod check;
mod dead;
mod explain;
mod heap;
mod input;
mod operate;
mod plugins;
mod run;
mod scaffold;
mod state;
mod topics;
mod trial;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use penstock_core::text::{json_line, printable, printable_lines};
use penstock_core::{Error, code};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::args::{Cli, Command, DeadCommand, Options};
use crate::admin::{LogFormat, start_log};
use crate::config::ConfigError;
use crate::host::Host;

/// How a command that ran to its end went. It has said why.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
}

impl Exit {
    fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Done }
    }
}

/// Runs the `penstock` program.
pub fn main() -> ExitCode {
    let Cli {
        command,
        mut options,
    } = Cli::parse();
    // These print no data of their own, so the flag can only mean their log.
    if options.json && matches!(command, Command::Run { .. } | Command::Serve { .. }) {
        options.log_format = LogFormat::Json;
    }
    if matches!(command, Command::Run { .. }) {
        heap::share_among_threads();
    }
    start_log(options.log_format, options.log_level.into());
    let result = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch(command, &options));
            // A guest that timed out may have left a thread blocked in the system for good.
            runtime.shutdown_background();
            result
        });
    ExitCode::from(result.unwrap_or_else(|error| report(&error, &options)) as u8)
}

async fn dispatch(command: Command, options: &Options) -> anyhow::Result<Exit> {
    match command {
        Command::Init { folder } => scaffold::init(&folder),
        Command::New(args) => scaffold::new(args),
        Command::Run { file, listen } => run::run(options, &file, listen).await,
        Command::Serve { folder, listen } => run::serve(options, &folder, listen).await,
        Command::Check { file } => check::check(options, &file).await,
        Command::Status { file } => operate::status(options, &file).await,
        Command::Positions { file } => operate::positions(options, &file).await,
        Command::Seek { file, positions } => operate::seek(options, &file, &positions).await,
        Command::Skip { file } => operate::skip(options, &file).await,
        Command::Adopt(args) => state::adopt(options, args).await,
        Command::Backup { folder } => state::backup(options, &folder).await,
        Command::Dead(DeadCommand::List(args)) => dead::list(options, args).await,
        Command::Dead(DeadCommand::Replay(args)) => dead::replay(options, args).await,
        Command::Dead(DeadCommand::Purge(args)) => dead::purge(options, args).await,
        Command::Produce(args) => topics::produce(options, args).await,
        Command::Consume(args) => topics::consume(options, args).await,
        Command::Schema => plugins::schema(options).await,
        Command::Completions { shell } => completions(shell),
        Command::Try(args) => trial::run(options, &args).await,
        Command::Plugins { name } => plugins::plugins(options, name.as_deref()).await,
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    // Through a buffer, since the generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

fn report(error: &anyhow::Error, options: &Options) -> Exit {
    // Whoever was reading, such as `head`, has all that it wants.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return Exit::Done;
    }
    let (text, exit) = match (
        error.downcast_ref::<ConfigError>(),
        error.downcast_ref::<Error>(),
    ) {
        (Some(error), _) => (printable_lines(&error.0), Exit::BadUsage),
        (_, Some(error)) if error.code == code::INVALID_CONFIG => {
            (printable(&error.message), Exit::BadUsage)
        }
        (_, Some(error)) => (printable(&error.message), Exit::Failed),
        _ => (printable(&format!("{error:#}")), Exit::Failed),
    };
    match options.log_format {
        LogFormat::Json => tracing::error!("{text}"),
        LogFormat::Text => say(&format!("error: {text}")),
    }
    exit
}

impl Options {
    fn host_in(&self, folder: &Path) -> Result<Host, Error> {
        let mut builder = Host::builder(folder);
        if let Some(plugins) = &self.plugins {
            if !plugins.is_dir() {
                tracing::warn!(
                    "--plugins {} is not a folder, so only built-in plugins are found",
                    plugins.display()
                );
            }
            builder = builder.plugins(plugins);
        }
        if let Some(state) = &self.state {
            builder = builder.state(state);
        }
        let mut host = builder.build()?;
        host.instance.clone_from(&self.instance);
        Ok(host)
    }

    /// A mistyped path must not look like a pipeline that has never run.
    fn host_of(&self, file: &Path) -> anyhow::Result<Host> {
        if !file.is_file() {
            let advice = if file.is_dir() {
                "is a folder; name a pipeline file, or use `penstock serve`"
            } else if file.exists() {
                "is not a regular file; save the pipeline in one, since its name and folder hold its state"
            } else {
                "does not exist; name a pipeline file"
            };
            return Err(ConfigError(printable(&format!("{} {advice}", file.display()))).into());
        }
        Ok(self.host_in(file.parent().unwrap_or(Path::new("")))?)
    }

    /// Prints one item of data: as JSON with `--json`, and otherwise as `text`, which is safe.
    fn print(&self, item: &impl serde::Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        writeln!(
            io::stdout(),
            "{}",
            if self.json { json_line(item) } else { text() }
        )
    }
}

/// Tells the person something. `text` is safe for a terminal.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Cancelled by the first SIGINT or SIGTERM. The second ends the process, which loses nothing.
fn stop_signal() -> io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if token.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            tracing::info!("stopping after a commit; a second signal stops at once");
            token.cancel();
        }
    });
    Ok(stop)
}
