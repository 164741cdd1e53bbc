//! What every kind of trial has: the plugin, its input, and the printing of what became of that.

use std::io::{self, IsTerminal};

use penstock_core::text::{excerpt, printable};
use penstock_core::{
    Context, Error, Incident, Kind, Message, MessageId, Record, RecordJson, Stage, code,
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::args::Try;
use crate::cli::explain;
use crate::cli::input::{Flags, Lines};
use crate::cli::options::Options;
use crate::cli::terminal::{Exit, say, say_lines};
use crate::config::ConfigError;
use crate::host::Host;
use crate::loaded::Loaded;

/// Holds a dead letter whose record is as large as the standard plugins take by default, escaped.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// A screenful. `--json` gives the whole record.
const SHOWN_CHARACTERS: usize = 2000;

/// A plugin, what it is tried with, and how it has fared.
pub(super) struct Trial<'a> {
    pub options: &'a Options,
    pub args: &'a Try,
    /// Its state folder is a temporary one.
    pub host: Host,
    pub kind: Kind,
    pub loaded: Loaded,
    pub context: Context,
    pub stop: CancellationToken,
    /// How often each outcome came, for the last line.
    pub counts: Vec<(&'static str, u64)>,
    pub exit: Exit,
}

/// Ends a trial whose plugin would not open.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct NotOpened(pub Error);

#[derive(Serialize)]
struct Line<'a, T> {
    outcome: &'a str,
    #[serde(flatten)]
    subject: T,
}

#[derive(Serialize)]
struct Placed<'a> {
    topic: &'a str,
    id: &'a MessageId,
    position: &'a str,
    #[serde(flatten)]
    record: RecordJson,
}

impl Trial<'_> {
    /// `wanted` is what a person at a terminal is asked for.
    pub async fn input(&self, wanted: &str) -> Result<Lines, ConfigError> {
        let flags = Flags {
            json: "--records",
            limit: None,
        };
        let Some(path) = &self.args.input else {
            if io::stdin().is_terminal() {
                say(format!("Type {wanted}. Ctrl-D ends the input."));
            }
            return Ok(Lines::new(tokio::io::stdin(), MAX_LINE_BYTES, flags));
        };
        let unreadable = |why| ConfigError::new(format!("cannot read {}: {why}", path.display()));
        let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
        Ok(Lines::new(file, MAX_LINE_BYTES, flags))
    }

    /// Counts and prints a record. `outcome` is `read`, `passed`, `filtered`, `released` or `written`.
    pub fn show(
        &mut self,
        outcome: &'static str,
        message: &Message,
        position: &str,
    ) -> io::Result<()> {
        self.count(outcome);
        let Message { topic, id, record } = message;
        let subject = Placed {
            topic,
            id,
            position,
            record: record.clone().into(),
        };
        self.options.print(&Line { outcome, subject }, || {
            let head = printable(&format!("{topic} {position}: {outcome}"));
            format!("{head} {}", describe(record))
        })
    }

    /// In JSON it has the form of a dead letter, so that a handler can be tried on it. One that
    /// concerns no record fails the trial.
    pub fn show_failure(
        &mut self,
        error: Error,
        failed: Option<(Message, String)>,
    ) -> io::Result<()> {
        let (outcome, plugin) = ("failed", self.loaded.identity().name);
        let stage = match self.kind {
            Kind::Source => Stage::Read,
            Kind::Transform => Stage::Transform,
            Kind::Sink | Kind::Handler => Stage::Write,
        };
        let mut incident = Incident::new(stage, &self.context.step, plugin, advise_flags(error));
        let head = if let Some((message, position)) = failed {
            self.count(outcome);
            let place = printable(&format!("{} {position}", message.topic));
            let head = format!("{place}: failed {}", describe(&message.record));
            (incident.message, incident.position) = (Some(message), position);
            head
        } else {
            self.exit = Exit::Failed;
            format!("the {} failed", self.kind)
        };
        let subject = &incident;
        let text = || format!("{head}\n{}", explain::error(&incident.error));
        self.options.print(&Line { outcome, subject }, text)
    }

    pub fn report(&self, NotOpened(error): NotOpened) -> anyhow::Result<Exit> {
        let error = advise_flags(error);
        anyhow::ensure!(error.code != code::INVALID_CONFIG, error);
        let (name, why) = (
            printable(&self.loaded.identity().name),
            explain::error(&error),
        );
        say_lines(format!("error: `{name}` did not open\n{why}"));
        Ok(Exit::Failed)
    }

    pub fn count(&mut self, outcome: &'static str) {
        match self.counts.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, count)) => *count += 1,
            None => self.counts.push((outcome, 1)),
        }
    }

    pub fn say_counts(&self) {
        let counts = (self.counts.iter()).map(|(name, count)| format!("{name} {count}"));
        match counts.collect::<Vec<_>>().join(", ") {
            line if line.is_empty() => say("there was nothing to try"),
            line => say(line),
        }
    }
}

/// The sandbox and the SDK advise a line for a pipeline file, and here there is none.
fn advise_flags(mut error: Error) -> Error {
    if let Some((_, grants)) = error.message.rsplit_once("allow = {") {
        let flags = ["read", "write", "net", "listen", "env", "stdout"].into_iter();
        let flags = flags.filter(|name| grants.contains(&format!(" {name} = ")));
        let flags: Vec<_> = flags.map(|name| format!("--allow-{name}")).collect();
        if !flags.is_empty() {
            error.message += &format!("; with `try`, use {}", flags.join(" and "));
        }
    }
    error
}

/// The value, and below it whatever else the record has.
pub(super) fn describe(record: &Record) -> String {
    let shown = |bytes: &Option<Vec<u8>>| excerpt(bytes.as_deref(), SHOWN_CHARACTERS);
    let mut text = shown(&record.value);
    if record.key.is_some() {
        text += &format!("\n  key      {}", shown(&record.key));
    }
    for (name, value) in &record.headers {
        text += &format!("\n  header   {} = {}", printable(name), shown(value));
    }
    match record.timestamp.map(jiff::Timestamp::from_millisecond) {
        Some(Ok(time)) => text + &format!("\n  time     {time}"),
        Some(Err(_)) => text + "\n  time     out of range",
        None => text,
    }
}
