//! The commands that go on until they are stopped: `run`, `serve` and `console`.

use std::io::{ErrorKind, IsTerminal, Write, stderr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytesize::ByteSize;
use clap::Args;
use penstock_core::{Counts, Error, Response, code};
use penstock_engine::Halt;
use penstock_store::StateFolder;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::explain;
use super::options::Options;
use super::terminal::{Exit, say, say_lines, stop_signal};
use crate::admin::{self, LogFormat, SUMMARY};
use crate::config::ConfigError;
use crate::console::{self, Access};
use crate::supervisor::renames::RENAMED;
use crate::supervisor::{
    self, Job, LiveStatus, LiveStatuses, Mode, Operator, State, Supervisor, Topology,
};

/// Often enough to look alive, and seldom enough to read.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(super) struct Listen {
    /// Serve /metrics, /healthz and /readyz here, as in 127.0.0.1:9464
    #[arg(long = "listen", value_name = "ADDR")]
    address: Option<String>,
}

pub(super) async fn run(options: &Options, file: &Path, listen: Listen) -> anyhow::Result<Exit> {
    let (host, name) = options.pipeline(file)?;
    // Watching begins first, so that no change can fall between the reading and it.
    let changes = supervisor::watch_files(&host)?;
    let mut topology = Topology::read(&host, file).await?;
    let (status, statuses) = (LiveStatus::new(&name), LiveStatuses::default());
    log_if_new(options, &Operator::new(host.clone(), file)).await?;
    let state = host.state.clone();
    let job = Job {
        host,
        file: file.to_owned(),
        mode: Mode::Once,
        status: status.clone(),
        changes,
        stop: stop_signal()?,
    };
    let supervisor = Supervisor::claim(job).await?;
    statuses.lock().insert(name.clone(), status.clone());
    listen.start(statuses, state).await?;

    let as_text = options.log_format == LogFormat::Text;
    let progress = (as_text && stderr().is_terminal())
        .then(|| AbortOnDropHandle::new(tokio::spawn(show_progress(status.clone()))));
    let end = supervisor.run_once(&mut topology).await;
    if let Some(progress) = progress {
        progress.abort();
        let _ = progress.await;
        let _ = write!(stderr(), "\r\x1b[K");
    }

    let mut exit = Exit::Done;
    if let Err(Halt::Failed(incident)) = &end {
        exit = match incident.error.code == code::INVALID_CONFIG && incident.message.is_none() {
            true => Exit::BadUsage,
            false => Exit::Failed,
        };
        let step = (topology.steps.iter()).find(|step| step.name == incident.step);
        match step.filter(|_| exit == Exit::BadUsage) {
            _ if !as_text => incident.log_failure(&name, ""),
            Some(step) => say_lines(format!("error: {}", step.blame(&incident.error))),
            None => say_lines(explain::failure(&name, file, options, incident)),
        }
        if as_text && incident.error.code == RENAMED {
            let command = explain::command("adopt", file, options);
            say_lines(format!("\nTo take it over: {command}\n"));
        }
    }
    let (state, counts) = (status.report().state, status.counts());
    if as_text {
        say(format!("{name} {state}: {counts}"));
        let mut verdicts = status.stats.readings().verdicts.into_keys();
        let kept = verdicts.any(|(.., response)| response == Response::Continue.name());
        if kept && topology.policy.keep_local && counts.skipped > 0 {
            let command = explain::command("dead list", file, options);
            say(format!("To see the dead letters: {command}"));
        }
    } else {
        let Counts {
            read,
            written,
            filtered,
            skipped,
            ..
        } = counts;
        info!(target: SUMMARY, pipeline = name, read, delivered = counts.delivered(), written, filtered, skipped, "{state}");
    }
    Ok(exit)
}

pub(super) async fn serve(
    options: &Options,
    folder: &Path,
    listen: Listen,
) -> anyhow::Result<Exit> {
    expect_folder(folder, "to run one pipeline file, use `penstock run`")?;
    let (host, stop) = (options.host_in(folder)?, stop_signal()?);
    for operator in Operator::all(&host).unwrap_or_default() {
        log_if_new(options, &operator).await?;
    }
    let statuses = LiveStatuses::default();
    listen.start(statuses.clone(), host.state.clone()).await?;
    supervisor::serve(&host, &statuses, &stop).await?;
    Ok(Exit::Done)
}

pub(super) async fn console(
    options: &Options,
    folder: &Path,
    address: &str,
) -> anyhow::Result<Exit> {
    expect_folder(folder, "name the folder that holds the pipeline files")?;
    let (host, listener) = (options.host_of_all(folder).await?, bind(address).await?);
    let (address, stop) = (listener.local_addr()?, stop_signal()?);
    if !address.ip().is_loopback() {
        warn!("others can reach {address}, and the console has no TLS; an SSH tunnel is safer");
    }
    let access = Access::new(address)?;
    say("Open this link. Whoever has it can read, replay and delete records.");
    options.print(
        &json!({ "url": access.link(), "token": access.token }),
        || access.link(),
    )?;
    console::serve(listener, access, host, stop).await;
    Ok(Exit::Done)
}

/// A mistyped `--state` would have it write everything again.
async fn log_if_new(options: &Options, operator: &Operator) -> Result<(), Error> {
    if let Some(state) = &options.state
        && !operator.is_known().await?
    {
        let (pipeline, state) = (&operator.name, state.display());
        info!(
            pipeline,
            "{state} has nothing saved of it, so it begins as a new pipeline"
        );
    }
    Ok(())
}

fn expect_folder(folder: &Path, advice: &str) -> Result<(), ConfigError> {
    let why = || ConfigError::new(format!("{} is not a folder; {advice}", folder.display()));
    folder.is_dir().then_some(()).ok_or_else(why)
}

impl Listen {
    async fn start(self, statuses: LiveStatuses, state: StateFolder) -> anyhow::Result<()> {
        if let Some(address) = self.address {
            let listener = bind(&address).await?;
            let address = listener.local_addr()?;
            info!("serving /metrics, /healthz and /readyz on http://{address}");
            admin::serve_probes(listener, statuses, state);
        }
        Ok(())
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Ok(listener) => Ok(listener),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            let advice = "write a host and a port, as in 127.0.0.1:9464";
            bail!(ConfigError::new(format!("--listen {address}: {advice}")));
        }
        Err(error) => {
            bail!("cannot listen on {address}: {error}; choose another address with --listen")
        }
    }
}

async fn show_progress(status: LiveStatus) {
    let started = Instant::now();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let (counts, report) = (status.counts(), status.report());
        let rate = counts.read as f64 / started.elapsed().as_secs_f64();
        let mut line = format!("{counts} ({rate:.0}/s)");
        if let Some(bytes @ 1..) = report.backlog_bytes {
            line += &format!(", {} to go", ByteSize(bytes));
        }
        if let Some(records @ 1..) = report.backlog_records {
            line += &format!(", {records} to go");
        }
        line.extend((report.state == State::Retrying).then_some(", retrying"));
        // Line wrapping is off meanwhile, since a wrapped line could not be overwritten.
        let _ = write!(stderr(), "\r\x1b[K\x1b[?7l{line}\x1b[?7h");
    }
}
