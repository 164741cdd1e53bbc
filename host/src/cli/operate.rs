//! `status`, `positions`, `seek` and `skip`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::bail;
use bytesize::ByteSize;
use penstock_core::text::printable;
use penstock_core::{MessageId, Position, code};

use super::args::Options;
use super::{Exit, explain, say, stop_signal};
use crate::admin;
use crate::config::{ConfigError, pipeline_name};
use crate::runtime::{Answer, Assembly, Operation, SeekLine, State, Status};

/// Has the pipeline's process do it, or does it here if there is none.
pub(super) async fn perform(
    options: &Options,
    file: &Path,
    operation: Operation,
) -> anyhow::Result<Answer> {
    let (host, name) = (options.host_of(file)?, pipeline_name(file));
    if let Some(answer) = admin::ask(&host.state.path, &name, &operation).await? {
        return Ok(answer);
    }
    let status = Status::at_rest(host.state.existing().await?, &name).await?;
    // This needs neither the lock nor a file that parses.
    if matches!(operation, Operation::Status) {
        return Ok(Answer::Status(Box::new(status)));
    }
    let assembly = Assembly::read(&host, file).await?;
    Ok(operation
        .perform(
            &host.journal(&name).await?,
            &assembly,
            status.report.failure,
            stop_signal()?,
        )
        .await?)
}

pub(super) fn mismatched() -> anyhow::Error {
    anyhow::anyhow!(
        "the running process answered another question, so it is another version of Penstock"
    )
}

pub(super) async fn status(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let Answer::Status(status) = perform(options, file, Operation::Status).await? else {
        bail!(mismatched())
    };
    options.print(&status, || {
        let Status {
            pipeline,
            pid,
            counts,
            dead_letters,
            report,
        } = &*status;
        let process = pid
            .map(|pid| format!(" (process {pid})"))
            .unwrap_or_default();
        let mut lines = vec![
            format!("{pipeline}: {}{process}", report.state.name()),
            format!("  records      {counts}"),
            format!("  dead letters {dead_letters}"),
        ];
        lines.extend(
            report
                .backlog_records
                .map(|records| format!("  backlog      {records} records")),
        );
        lines.extend(
            report
                .backlog_bytes
                .map(|bytes| format!("  backlog      {}", ByteSize(bytes))),
        );
        lines.extend(
            report
                .plugins
                .iter()
                .map(|plugin| format!("  {:<12} {}", plugin.step, plugin.identity)),
        );
        let mut lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
        if let Some(failure) = &report.failure {
            let heading = if matches!(report.state, State::Failed | State::Retrying) {
                "failure"
            } else {
                "last failure"
            };
            let place = failure
                .place()
                .map(|place| format!(", at {place}"))
                .unwrap_or_default();
            lines.extend([
                printable(&format!("{heading}: {:.0}{place}", failure.failed_at)),
                explain::details(failure),
            ]);
        }
        lines.join("\n")
    })?;
    Ok(Exit::Done)
}

pub(super) async fn positions(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let Answer::Positions(lines) = perform(options, file, Operation::Positions).await? else {
        bail!(mismatched())
    };
    for line in &lines {
        options.print(line, || {
            let named = |position: &Option<String>, id: &Option<MessageId>| {
                Some(format!("{} (id {})", position.as_ref()?, id.as_ref()?))
            };
            let saved = named(&line.position, &line.id).map(|saved| format!("after {saved}"));
            let saved = saved
                .or(line.seek.as_ref().map(|seek| format!("sought to {seek}")))
                .unwrap_or("nothing saved".into());
            let last = named(&line.last_position, &line.last_id)
                .map(|last| format!("; the last is {last}"));
            printable(&format!(
                "{}: {saved}{}",
                line.topic,
                last.unwrap_or_default()
            ))
        })?;
    }
    if lines.is_empty() {
        say("there are no topics yet");
    }
    Ok(Exit::Done)
}

pub(super) async fn seek(
    options: &Options,
    file: &Path,
    arguments: &[String],
) -> anyhow::Result<Exit> {
    let (mut positions, mut lines, mut seen) = (BTreeMap::new(), Vec::new(), Vec::new());
    for argument in arguments {
        let usage = |why: &str| ConfigError(printable(&format!("{argument}: {why}")));
        // A file's name may hold `=`, and a position cannot.
        let (topic, position) = argument
            .rsplit_once('=')
            .ok_or_else(|| usage("write TOPIC=POSITION; `penstock positions` lists the topics"))?;
        if seen.contains(&topic) {
            return Err(usage("this topic is given twice").into());
        }
        seen.push(topic);
        match position.parse::<Position>() {
            Ok(position) => drop(positions.insert(topic.to_owned(), position)),
            Err(error) if error.code == code::INVALID_ID => {
                lines.push(SeekLine::new(topic.to_owned(), Err(error)))
            }
            Err(error) => return Err(usage(&error.message).into()),
        }
    }
    if !positions.is_empty() {
        let Answer::Seek(sought) = perform(options, file, Operation::Seek(positions)).await? else {
            bail!(mismatched())
        };
        lines.extend(sought);
    }
    lines.sort_by_key(|line| seen.iter().position(|topic| *topic == line.topic));
    for line in &lines {
        options.print(line, || {
            match line.code.as_ref().zip(line.message.as_ref()) {
                Some((code, message)) => printable(&format!("{}: {code}: {message}", line.topic)),
                None => printable(&format!("{}: ok", line.topic)),
            }
        })?;
    }
    Ok(Exit::failed_if(lines.iter().any(|line| !line.ok)))
}

pub(super) async fn skip(options: &Options, file: &Path) -> anyhow::Result<Exit> {
    let Answer::Skip(place) = perform(options, file, Operation::Skip).await? else {
        bail!(mismatched())
    };
    say(&printable(&match place {
        Some(place) => {
            format!("{place} becomes a dead letter as the pipeline goes on, if it fails again")
        }
        None => "the sink goes on from the saved position, with its destination as it is".into(),
    }));
    Ok(Exit::Done)
}
