//! `positions`, `seek`, `skip`, `pause`, `resume` and `reset`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{bail, ensure};
use penstock_core::{Position, code};

use penstock_store::OF_A_TRANSFORM;

use super::options::{FirstRun, Options};
use super::terminal::{Exit, confirm, say, stop_signal};
use crate::config::ConfigError;
use crate::supervisor::{Answer, OTHER_VERSION, Operation, Operator, PositionLine, SeekLine};

/// Enough of a pipeline's topics to recognise it by.
const SHOWN_TOPICS: usize = 5;

pub(super) async fn positions(
    options: &Options,
    file: &Path,
    first: &FirstRun,
) -> anyhow::Result<Exit> {
    let operator = options.operator_of_any(file, first).await?;
    let Answer::Positions(lines) = operator.perform(Operation::Positions, stop_signal).await?
    else {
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

pub(super) async fn seek(
    options: &Options,
    file: &Path,
    args: &[String],
    first: &FirstRun,
) -> anyhow::Result<Exit> {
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
        let (operator, seek) = (
            options.operator_of_any(file, first).await?,
            Operation::Seek(positions),
        );
        let Answer::Seek(sought) = operator.perform(seek, stop_signal).await? else {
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

/// Carries out an operation that has only a message to show for it.
pub(super) async fn order(operator: Operator, operation: Operation) -> anyhow::Result<Exit> {
    match operator
        .perform(operation, stop_signal)
        .await?
        .message(&operator.name)
    {
        Some(message) => say(message),
        None => bail!(OTHER_VERSION),
    }
    Ok(Exit::Done)
}

pub(super) async fn reset(
    options: &Options,
    file: &Path,
    is_confirmed: bool,
) -> anyhow::Result<Exit> {
    let operator = options.operator(file).await?;
    let (status, name) = (operator.status().await?, &operator.name);
    let Some(store) = operator.store().await? else {
        say(format!("{name} has nothing to reset"));
        return Ok(Exit::Done);
    };
    let mut topics = Vec::from_iter(store.saved(name).await?.positions.into_keys());
    if let more @ 1.. = topics.len().saturating_sub(SHOWN_TOPICS) {
        topics.truncate(SHOWN_TOPICS);
        topics.push(format!("{more} more topics"));
    }
    let plugin = |step: &str| {
        let line = status.report.plugins.iter().find(|it| it.step == step);
        line.map_or(format!("its {step}"), |it| it.identity.name.clone())
    };
    let (source, sink, counts) = (plugin("source"), plugin("sink"), status.counts);
    let from = if topics.is_empty() {
        source
    } else {
        format!("{source} ({})", topics.join(", "))
    };
    say(format!(
        "{name} has read {} records from {from}, and written {} to {sink}.",
        counts.read, counts.written
    ));
    say("A reset has the source start over, so those that it still has are written again.");
    say(
        "Nothing is taken out of the destination: expect duplicates, unless the sink overwrites by key.",
    );
    if status.dead_letters > 0 {
        say(format!(
            "Its {} dead letters stay, and their records are read again too; `penstock dead purge` deletes them.",
            status.dead_letters
        ));
    }
    if store
        .state_stores(name)
        .await?
        .iter()
        .any(|it| it.starts_with(OF_A_TRANSFORM))
    {
        say(
            "What its transforms have stored is deleted, with any records that they hold back; `penstock drain` delivers those.",
        );
    }
    if !is_confirmed {
        confirm("A reset cannot be undone")?;
    }
    order(operator, Operation::Reset).await
}
