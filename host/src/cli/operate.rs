//! `status`, `positions`, `seek` and `skip`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use penstock_core::text::printable;
use penstock_core::{Position, Task, code};
use tokio_util::sync::CancellationToken;

use super::console::{Exit, say, stop_signal};
use super::explain;
use super::options::Options;
use crate::config::ConfigError;
use crate::supervisor::{self, Answer, Operation, PositionLine, SeekLine, Status, Topology};

pub(super) const OTHER_VERSION: &str =
    "the running process answered another question, so it is another version of Penstock";

/// Keeps `status` to a screen. `--json` has them all.
const SHOWN_TASKS: usize = 20;

/// Has the pipeline's process do it, or does it here if there is none.
pub(super) async fn perform(
    options: &Options,
    file: &Path,
    operation: Operation,
) -> anyhow::Result<Answer> {
    let (host, name) = options.pipeline(file)?;
    if let Some(answer) = supervisor::ask(&host.state.path, &name, &operation).await? {
        return Ok(answer);
    }
    let status = Status::at_rest(host.state.existing().await?, &name).await?;
    // This needs neither the lock nor a file that parses.
    if matches!(operation, Operation::Status) {
        return Ok(Answer::Status(Box::new(status)));
    }
    let topology = Topology::read(&host, file).await?;
    let journal = host.journal(&name).await?;
    let stop = match operation {
        // A question may follow, at which Ctrl-C has to end the process.
        Operation::Commands | Operation::Command(..) => CancellationToken::new(),
        _ => stop_signal()?,
    };
    let answer = operation.perform(&journal, &topology, status.report.failure, stop);
    Ok(answer.await?)
}

pub(super) async fn status(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let Answer::Status(status) = perform(options, file, Operation::Status).await? else {
        bail!(OTHER_VERSION)
    };
    options.print(&status, || describe_status(&status))?;
    Ok(Exit::Done)
}

fn describe_status(status: &Status) -> String {
    let report = &status.report;
    let row = |label: &str, text: String| printable(&format!("  {label:<12} {text}"));
    let mut head = format!("{}: {}", printable(&status.pipeline), report.state);
    head.extend(status.pid.map(|pid| format!(" (process {pid})")));
    let mut lines = vec![
        head,
        row("records", status.counts.to_string()),
        row("dead letters", status.dead_letters.to_string()),
    ];
    lines.extend((report.backlog_records).map(|it| row("backlog", format!("{it} records"))));
    lines.extend((report.backlog_bytes).map(|it| row("backlog", ByteSize(it).to_string())));
    let lag = |ms| humantime::format_duration(Duration::from_millis(ms)).to_string();
    lines.extend(report.lag_ms.map(|ms| row("lag", lag(ms))));
    lines.extend((report.tasks.iter().take(SHOWN_TASKS)).map(|it| row("task", describe_task(it))));
    if let more @ 1.. = report.tasks.len().saturating_sub(SHOWN_TASKS) {
        lines.push(row("task", format!("and {more} more")));
    }
    lines.extend((report.plugins.iter()).map(|it| row(&it.step, it.identity.to_string())));
    if let Some(failure) = &report.failure {
        let mut head = match report.state.is_troubled() {
            true => format!("failure: {:.0}", failure.failed_at),
            false => format!("last failure: {:.0}", failure.failed_at),
        };
        head.extend(failure.place().map(|place| format!(", at {place}")));
        lines.extend([printable(&head), explain::details(failure)]);
    }
    lines.join("\n")
}

fn describe_task(Task { name, done, total }: &Task) -> String {
    match total {
        Some(total) if total > done => {
            let percent = u128::from(*done) * 100 / u128::from(*total);
            format!("{name}: {done} of about {total} records ({percent}%)")
        }
        _ => format!("{name}: {done} records"),
    }
}

pub(super) async fn positions(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let Answer::Positions(lines) = perform(options, file, Operation::Positions).await? else {
        bail!(OTHER_VERSION)
    };
    for line in &lines {
        options.print_line(line, describe_position(line))?;
    }
    if lines.is_empty() {
        say("there are no topics yet");
    }
    Ok(Exit::Done)
}

fn describe_position(line: &PositionLine) -> String {
    let mut text = match (&line.position, &line.id, &line.seek) {
        (Some(position), Some(id), _) => format!("{}: after {position} (id {id})", line.topic),
        (.., Some(seek)) => format!("{}: sought to {seek}", line.topic),
        _ => format!("{}: nothing saved", line.topic),
    };
    if let (Some(position), Some(id)) = (&line.last_position, &line.last_id) {
        text += &format!("; the last is {position} (id {id})");
    }
    text
}

pub(super) async fn seek(options: &Options, file: &Path, args: &[String]) -> anyhow::Result<Exit> {
    let (mut positions, mut lines, mut seen) = (BTreeMap::new(), Vec::new(), Vec::new());
    for argument in args {
        let usage = |why: &str| ConfigError::new(format!("{argument}: {why}"));
        // A file's name may hold `=`, and a position cannot.
        let (topic, position) = (argument.rsplit_once('='))
            .ok_or_else(|| usage("write TOPIC=POSITION; `penstock positions` lists the topics"))?;
        ensure!(!seen.contains(&topic), usage("this topic is given twice"));
        seen.push(topic);
        match position.parse::<Position>() {
            Ok(position) => _ = positions.insert(topic.to_owned(), position),
            Err(error) if error.code != code::INVALID_ID => bail!(usage(&error.message)),
            Err(error) => lines.push(SeekLine::new(topic.to_owned(), Err(error))),
        }
    }
    if !positions.is_empty() {
        let Answer::Seek(sought) = perform(options, file, Operation::Seek(positions)).await? else {
            bail!(OTHER_VERSION)
        };
        lines.extend(sought);
    }
    lines.sort_by_key(|line| seen.iter().position(|topic| *topic == line.topic));
    for line in &lines {
        let text = match (&line.code, &line.message) {
            (Some(code), Some(message)) => format!("{}: {code}: {message}", line.topic),
            _ => format!("{}: ok", line.topic),
        };
        options.print_line(line, text)?;
    }
    Ok(Exit::failed_if(lines.iter().any(|line| !line.ok)))
}

pub(super) async fn skip(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    match perform(options, file, Operation::Skip).await? {
        Answer::Skip(Some(place)) => say(format!(
            "{place} becomes a dead letter as the pipeline goes on, if it fails again"
        )),
        Answer::Skip(None) => {
            say("the sink goes on from the saved position, with its destination as it is")
        }
        _ => bail!(OTHER_VERSION),
    }
    Ok(Exit::Done)
}
