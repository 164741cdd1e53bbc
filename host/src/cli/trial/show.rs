//! Prints what became of each record.

use std::io;

use penstock_core::text::{excerpt, printable};
use penstock_core::{Error, Incident, Kind, Message, MessageId, Record, RecordJson, Stage, code};
use serde::Serialize;

use super::Trial;
use crate::cli::{Exit, explain, say};

/// A screenful. `--json` gives the whole record.
const SHOWN_CHARACTERS: usize = 2000;

impl Trial<'_> {
    /// `outcome` is `read`, `passed`, `filtered` or `written`.
    pub(super) fn show(&self, outcome: &str, message: &Message, position: &str) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            outcome: &'a str,
            topic: &'a str,
            id: &'a MessageId,
            position: &'a str,
            #[serde(flatten)]
            record: RecordJson,
        }

        let Message { topic, id, record } = message;
        let line = Line {
            outcome,
            topic,
            id,
            position,
            record: record.clone().into(),
        };
        self.options.print(&line, || {
            let head = printable(&format!("{topic} {position}: {outcome}"));
            format!("{head} {}", describe(record))
        })
    }

    /// In JSON it has the form of a dead letter, so that a handler can be tried on it.
    pub(super) fn show_failure(
        &self,
        error: Error,
        failed: Option<(Message, String)>,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            outcome: &'a str,
            #[serde(flatten)]
            incident: &'a Incident,
        }

        let stage = match self.kind {
            Kind::Source => Stage::Read,
            Kind::Transform => Stage::Transform,
            Kind::Sink | Kind::Handler => Stage::Write,
        };
        let (error, (message, position)) = (advise_flags(error), failed.unzip());
        let incident = Incident {
            message,
            position: position.unwrap_or_default(),
            ..Incident::new(
                stage,
                &self.context.step,
                &self.loaded.identity().name,
                error,
            )
        };
        let line = Line {
            outcome: "failed",
            incident: &incident,
        };
        self.options.print(&line, || {
            let head = match (incident.place(), &incident.message) {
                (Some(place), Some(message)) => {
                    format!(
                        "{}: failed {}",
                        printable(&place),
                        describe(&message.record)
                    )
                }
                _ => format!("the {} failed", self.kind),
            };
            format!("{head}\n{}", explain::error(&incident.error))
        })
    }

    /// Ends a try whose plugin would not open.
    pub(super) fn unopened(&self, error: Error) -> anyhow::Result<Exit> {
        let error = advise_flags(error);
        if error.code == code::INVALID_CONFIG {
            return Err(error.into());
        }
        let name = printable(&self.loaded.identity().name);
        say(&format!(
            "error: `{name}` did not open\n{}",
            explain::error(&error)
        ));
        Ok(Exit::Failed)
    }
}

/// The sandbox and the SDK advise a line for a pipeline file, and here there is none.
fn advise_flags(mut error: Error) -> Error {
    if let Some((_, grants)) = error.message.rsplit_once("allow = {") {
        let flags = ["read", "write", "net", "env", "stdout"].into_iter();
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

/// How often each outcome came, for the last line.
pub(super) struct Tally(Vec<(&'static str, u64)>);

impl Tally {
    pub fn new(outcomes: &[&'static str]) -> Self {
        Self(outcomes.iter().map(|&outcome| (outcome, 0)).collect())
    }

    pub fn count(&mut self, outcome: &'static str) -> &'static str {
        match self.0.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, count)) => *count += 1,
            None => self.0.push((outcome, 1)),
        }
        outcome
    }

    pub fn say(&self) {
        let counts = self.0.iter().map(|(name, count)| format!("{name} {count}"));
        let line = counts.collect::<Vec<_>>().join(", ");
        say(if line.is_empty() {
            "there was nothing to try"
        } else {
            &line
        });
    }
}
