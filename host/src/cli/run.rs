//! `run` and `serve`.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use penstock_core::text::printable;
use penstock_core::{Counts, Response, code};
use penstock_engine::Halt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::args::{Listen, Options};
use super::{Exit, explain, say, stop_signal};
use crate::admin::{self, LogFormat, SUMMARY};
use crate::config::{ConfigError, pipeline_name};
use crate::host::Host;
use crate::registry::Watcher;
use crate::runtime::{self, Assembly, Board, Boards, Mode, State, Supervisor};

/// Often enough to look alive, and seldom enough to read.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn run(options: &Options, file: &Path, listen: Listen) -> anyhow::Result<Exit> {
    let (host, name) = (options.host_of(file)?, pipeline_name(file));
    // Watching begins first, so that no change can fall between the reading and it.
    let changes = watch_folders(
        &host,
        file.parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new(".")),
    );
    let mut assembly = Assembly::read(&host, file).await?;
    let board = Board::new(&name);
    let supervisor = Supervisor::claim(
        &host,
        file,
        Mode::Once,
        board.clone(),
        changes,
        stop_signal()?,
    )
    .await?;
    let boards = Boards::default();
    boards.lock().insert(name.clone(), board.clone());
    listen.start(boards).await?;

    let as_text = options.log_format == LogFormat::Text;
    let progress = (as_text && std::io::stderr().is_terminal())
        .then(|| AbortOnDropHandle::new(tokio::spawn(show_progress(board.clone()))));
    let end = supervisor.run_once(&mut assembly).await;
    if let Some(progress) = progress {
        progress.abort();
        let _ = progress.await;
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }

    let mut exit = Exit::Done;
    if let Err(Halt::Failed(incident)) = &end {
        let bad_settings =
            incident.error.code == code::INVALID_CONFIG && incident.message.is_none();
        exit = if bad_settings {
            Exit::BadUsage
        } else {
            Exit::Failed
        };
        match assembly
            .blame(&incident.step, &incident.error)
            .filter(|_| bad_settings)
        {
            _ if !as_text => incident.log_failure(&name, ""),
            Some(error) => say(&format!("error: {error}")),
            None => say(&explain::failure(&name, file, options, incident)),
        }
        if as_text && incident.error.code == runtime::renames::RENAMED {
            let command = explain::command("adopt", file, options);
            say(&format!("\nTo take it over: {command}\n"));
        }
    }
    let (state, counts) = (board.report().state.name(), board.monitor.readings().counts);
    if as_text {
        say(&format!("{} {state}: {counts}", printable(&name)));
        let verdicts = board.monitor.readings().verdicts;
        let kept = verdicts
            .keys()
            .any(|(.., response)| *response == Response::Continue.name());
        if kept && assembly.keep_local && counts.skipped > 0 {
            say(&format!(
                "To see the dead letters: {}",
                explain::command("dead list", file, options)
            ));
        }
    } else {
        let Counts {
            read,
            written,
            filtered,
            skipped,
            ..
        } = counts;
        tracing::info!(target: SUMMARY, pipeline = name, read, written, filtered, skipped, "{state}");
    }
    Ok(exit)
}

pub(super) async fn serve(
    options: &Options,
    folder: &Path,
    listen: Listen,
) -> anyhow::Result<Exit> {
    if !folder.is_dir() {
        return Err(ConfigError(printable(&format!(
            "{} is not a folder; to run one pipeline file, use `penstock run`",
            folder.display()
        )))
        .into());
    }
    let (host, boards, stop) = (options.host_in(folder)?, Boards::default(), stop_signal()?);
    listen.start(boards.clone()).await?;
    runtime::serve(&host, folder, &boards, watch_folders(&host, folder), &stop).await?;
    Ok(Exit::Done)
}

impl Listen {
    async fn start(self, boards: Boards) -> anyhow::Result<()> {
        let Some(address) = self.address else {
            return Ok(());
        };
        admin::listen(&address, boards)
            .await
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidInput => ConfigError(printable(&format!(
                    "--listen {address}: write a host and a port, as in 127.0.0.1:9464"
                )))
                .into(),
                _ => anyhow::anyhow!(
                    "cannot listen on {address}: {error}; choose another address with --listen"
                ),
            })
    }
}

fn watch_folders(host: &Host, pipelines: &Path) -> watch::Receiver<()> {
    let mut watcher = Watcher::new(vec![
        host.registry.folder().to_owned(),
        pipelines.to_owned(),
    ]);
    let (sender, changes) = watch::channel(());
    tokio::spawn(async move {
        loop {
            watcher.changed().await;
            sender.send_replace(());
        }
    });
    changes
}

async fn show_progress(board: Board) {
    let started = Instant::now();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let (counts, report) = (board.monitor.readings().counts, board.report());
        let mut line = format!(
            "{counts} ({:.0}/s)",
            counts.read as f64 / started.elapsed().as_secs_f64()
        );
        line.extend(
            report
                .backlog_bytes
                .filter(|&bytes| bytes > 0)
                .map(|bytes| format!(", {} to go", ByteSize(bytes))),
        );
        line.extend(
            report
                .backlog_records
                .filter(|&records| records > 0)
                .map(|records| format!(", {records} to go")),
        );
        line.extend((report.state == State::Retrying).then_some(", retrying"));
        // Line wrapping is off meanwhile, since a wrapped line could not be overwritten.
        let _ = write!(std::io::stderr(), "\r\x1b[K\x1b[?7l{line}\x1b[?7h");
    }
}
