//! Gives failures to a handler, and prints its verdicts.

use penstock_core::text::printable;
use penstock_core::{
    Cause, Error, Failure, Handler, Incident, Message, MessageId, Record, RecordJson, Response,
    Stage, Verdict,
};
use serde::Serialize;
use serde_json::Value;

use super::Trial;
use super::args::FailureArgs;
use super::show::{Tally, describe};
use crate::cli::input::{Lines, Unreadable};
use crate::cli::{Exit, explain};

/// A failure, with what its line says besides.
struct Case {
    incident: Incident,
    letter: Option<u64>,
    /// The records read and skipped, which only a status has.
    counts: Option<(u64, u64)>,
}

/// What the verdicts so far add up to.
struct Course {
    tally: Tally,
    read: u64,
    skipped: u64,
    exit: Exit,
}

impl Trial<'_> {
    pub(super) async fn handler(&self) -> anyhow::Result<Exit> {
        let mut handler = self.loaded.handler().code;
        if let Err(error) = handler.open(&self.context).await {
            return self.unopened(error);
        }
        let mut course = Course {
            tally: Tally::new(&[]),
            read: 0,
            skipped: 0,
            exit: Exit::Done,
        };
        if let Some(case) = Case::from_flags(&self.args.failure) {
            self.decide(&mut *handler, case, &mut course).await?;
            return Ok(course.exit);
        }
        let wanted = "lines of `dead list --json`, or describe a failure with --code and --value";
        let mut lines = self.input(wanted).await?;
        while let Some(advanced) = self.stop.run_until_cancelled(lines.advance()).await
            && advanced?
        {
            if let Some(case) = Case::from_line(&lines)?
                && !self.decide(&mut *handler, case, &mut course).await?
                && let Err(error) = handler.open(&self.context).await
            {
                return self.unopened(error);
            }
        }
        course.tally.say();
        Ok(course.exit)
    }

    /// False if the handler crashed.
    async fn decide(
        &self,
        handler: &mut dyn Handler,
        case: Case,
        course: &mut Course,
    ) -> std::io::Result<bool> {
        let (flags, incident) = (&self.args.failure, &case.incident);
        let has_record = incident.message.is_some();
        course.read += u64::from(has_record);
        // A stopped pipeline has not counted the record that it is stopped at.
        let (read, skipped) = case.counts.map_or((course.read, 0), |(read, skipped)| {
            (read.saturating_add(has_record.into()), skipped)
        });
        let error = incident.error.clone();
        let mut failure = Failure::new(incident.stage, &incident.step, &incident.plugin, error);
        (failure.message, failure.part) = (incident.message.clone(), incident.part);
        failure.attempt = flags.attempt.unwrap_or(incident.attempts);
        failure.elapsed = flags.elapsed.unwrap_or_default();
        failure.records_read = flags.records_read.unwrap_or(read);
        failure.records_skipped =
            (flags.records_skipped.unwrap_or(skipped)).saturating_add(course.skipped);
        let answer = handler.handle(&failure).await;
        let response = answer
            .as_ref()
            .map(|verdict| Some(&verdict.as_ref()?.response));
        let name = match response {
            Ok(response) => response.map_or("no verdict", Response::name),
            Err(_) => "crashed",
        };
        course.tally.count(name);
        if has_record && matches!(response, Ok(Some(Response::Continue | Response::Discard))) {
            course.skipped += 1;
        }
        if answer.is_err() {
            course.exit = Exit::Failed;
        }
        self.options
            .print(&Line::new(&case, &answer), || text(&case, name, &answer))?;
        Ok(answer.is_ok())
    }
}

type Answer = Result<Option<Verdict>, Error>;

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
    fn new(
        Case {
            incident, letter, ..
        }: &'a Case,
        answer: &'a Answer,
    ) -> Self {
        let verdict = answer.as_ref().ok().and_then(Option::as_ref);
        let response = verdict.map(|verdict| &verdict.response);
        let message = incident.message.as_ref();
        Self {
            letter: *letter,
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
                serde_json::json!({ "code": error.code, "message": error.message, "details": error.details })
            }),
        }
    }
}

fn text(
    Case {
        incident, letter, ..
    }: &Case,
    name: &str,
    answer: &Answer,
) -> String {
    let letter = letter.map(|number| format!("letter {number}"));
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
        let step = match stage {
            Stage::Read => "source",
            Stage::Transform => "transform-1",
            Stage::Write => "sink",
        };
        let plugin = flags.failed_plugin.as_deref().unwrap_or("example");
        let incident = Incident {
            message: flags.value.as_deref().map(|value| Message {
                topic: "input".to_owned(),
                id: MessageId::from_bytes(1u64.to_be_bytes()),
                record: Record::new(value),
            }),
            position: "line 1".to_owned(),
            ..Incident::new(stage, step, plugin, error)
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
