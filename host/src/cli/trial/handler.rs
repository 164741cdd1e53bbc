//! Gives failures to a handler, and prints its verdicts.

use penstock_core::text::printable;
use penstock_core::{
    Cause, Error, Failure, Handler, Incident, Record, RecordJson, Response, Stage, Verdict,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::args::FailureArgs;
use super::harness::{NotOpened, Trial, describe};
use super::samples;
use crate::cli::explain;
use crate::cli::input::{Lines, Unreadable};
use crate::cli::terminal::Exit;
use crate::conformance::example_step;

/// A failure, with what its line says besides.
struct Case {
    incident: Incident,
    letter: Option<u64>,
    /// The records read and skipped, which only a status has.
    counts: Option<(u64, u64)>,
}

/// The records of the failures so far, and how many of those were skipped.
#[derive(Default)]
struct Totals {
    read: u64,
    skipped: u64,
}

type Answer = Result<Option<Verdict>, Error>;

pub(super) async fn run(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let (mut handler, mut totals) = (trial.loaded.handler().code, Totals::default());
    handler.open(&trial.context).await.map_err(NotOpened)?;
    if let Some(case) = Case::from_flags(&trial.args.failure) {
        decide(trial, &mut *handler, case, &mut totals).await?;
        return Ok(());
    }
    let wanted = "lines of `dead list --json`, or describe a failure with --code and --value";
    let mut lines = trial.input(wanted).await?;
    while (trial.stop.run_until_cancelled(lines.advance()).await).unwrap_or(Ok(false))? {
        if let Some(case) = Case::from_line(&lines)?
            && !decide(trial, &mut *handler, case, &mut totals).await?
        {
            handler.open(&trial.context).await.map_err(NotOpened)?;
        }
    }
    trial.say_counts();
    Ok(())
}

/// False if the handler crashed.
async fn decide(
    trial: &mut Trial<'_>,
    handler: &mut dyn Handler,
    case: Case,
    totals: &mut Totals,
) -> std::io::Result<bool> {
    let (flags, incident) = (&trial.args.failure, &case.incident);
    let has_record = incident.message.is_some();
    totals.read += u64::from(has_record);
    // A stopped pipeline has not counted the record that it is stopped at.
    let (read, skipped) = case.counts.map_or((totals.read, 0), |(read, skipped)| {
        (read.saturating_add(has_record.into()), skipped)
    });
    let error = incident.error.clone();
    let mut failure = Failure::new(incident.stage, &incident.step, &incident.plugin, error);
    (failure.message, failure.part) = (incident.message.clone(), incident.part);
    failure.attempt = flags.attempt.unwrap_or(incident.attempts);
    failure.elapsed = flags.elapsed.unwrap_or_default();
    failure.records_read = flags.records_read.unwrap_or(read);
    failure.records_skipped =
        (flags.records_skipped.unwrap_or(skipped)).saturating_add(totals.skipped);
    let answer = handler.handle(&failure).await;
    let name = match &answer {
        Ok(Some(Verdict { response, .. })) => {
            let skips = matches!(response, Response::Continue | Response::Discard);
            totals.skipped += u64::from(has_record && skips);
            response.name()
        }
        Ok(None) => "no verdict",
        Err(_) => {
            trial.exit = Exit::Failed;
            "crashed"
        }
    };
    trial.count(name);
    let line = Line::new(&case, &answer);
    trial.options.print(&line, || text(&case, name, &answer))?;
    Ok(answer.is_ok())
}

#[derive(Serialize)]
struct Line<'a> {
    letter: Option<u64>,
    topic: Option<&'a str>,
    position: Option<&'a str>,
    code: &'a str,
    response: Option<String>,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement: Option<RecordJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    crash: Option<Value>,
}

impl<'a> Line<'a> {
    fn new(case: &'a Case, answer: &'a Answer) -> Self {
        let incident = &case.incident;
        let verdict = answer.as_ref().ok().and_then(Option::as_ref);
        let response = verdict.map(|verdict| &verdict.response);
        let message = incident.message.as_ref();
        Self {
            letter: case.letter,
            topic: message.map(|message| message.topic.as_str()),
            position: message.map(|_| incident.position.as_str()),
            code: &incident.error.code,
            response: response.map(|response| response.name().to_lowercase()),
            reason: verdict.map(|verdict| verdict.reason.as_str()),
            delay_ms: match response {
                Some(Response::Retry(delay)) => Some(delay.as_millis() as u64),
                _ => None,
            },
            replacement: match response {
                Some(Response::Replace(record)) => Some(record.clone().into()),
                _ => None,
            },
            crash: answer.as_ref().err().map(|error| {
                json!({ "code": error.code, "message": error.message, "details": error.details })
            }),
        }
    }
}

fn text(case: &Case, name: &str, answer: &Answer) -> String {
    let incident = &case.incident;
    let letter = case.letter.map(|number| format!("letter {number}"));
    let subject = [letter, incident.place(), Some(incident.error.code.clone())];
    let subject = subject.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let mut text = printable(&format!("{subject}: {name}"));
    match answer {
        Ok(None) => {}
        Ok(Some(Verdict { response, reason })) => {
            match response {
                Response::Retry(delay) => {
                    text += &format!(" after {}", humantime::format_duration(*delay));
                }
                Response::Replace(record) => text += &format!(" with {}", describe(record)),
                _ => {}
            }
            if !reason.is_empty() {
                text += &format!("\n  reason   {}", printable(reason));
            }
        }
        Err(error) => text += &format!(", which counts as FAIL\n{}", explain::error(error)),
    }
    text
}

impl Case {
    fn from_flags(flags: &FailureArgs) -> Option<Self> {
        let cause = flags.cause.unwrap_or(match flags.value {
            Some(_) => Cause::BadRecord,
            None => Cause::Transient,
        });
        let message = flags.message.clone().unwrap_or_default();
        let error =
            Error::new(cause, flags.code.clone()?, message).with_details(flags.detail.clone());
        let stage = flags.stage.unwrap_or(Stage::Write);
        let plugin = flags.failed_plugin.as_deref().unwrap_or("example");
        let incident = Incident {
            message: (flags.value.as_deref()).map(|it| samples::message(1, None, Record::new(it))),
            position: "line 1".to_owned(),
            ..Incident::new(stage, example_step(stage), plugin, error)
        };
        Some(Self {
            incident,
            letter: None,
            counts: None,
        })
    }

    /// `None` for a line that tells of no failure: a healthy status, or a record that passed.
    fn from_line(lines: &Lines) -> Result<Option<Self>, Unreadable> {
        let refuse = |error: serde_json::Error| {
            lines.refuse(format!(
                "is not a failure ({error}); give the lines of `dead list --json`, `status --json` \
                 or `try --json`, one object on each, or describe a failure with --code"
            ))
        };
        let Some(parsed) = lines.json()? else {
            return Ok(None);
        };
        let mut line: serde_json::Map<_, _> = parsed.map_err(refuse)?;
        let number = |name: &str| line.get(name).and_then(Value::as_u64);
        let (letter, counts) = (number("letter"), number("read").zip(number("skipped")));
        let outcome = line.get("outcome").and_then(Value::as_str);
        if matches!(outcome, Some("read" | "passed" | "filtered" | "written")) {
            return Ok(None);
        }
        let incident = line.remove("failure").unwrap_or_else(|| line.into());
        let incident: Option<_> = serde_json::from_value(incident).map_err(refuse)?;
        Ok(incident.map(|incident| Self {
            incident,
            letter,
            counts,
        }))
    }
}
