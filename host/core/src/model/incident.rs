use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::{Cause, Error, Fault, Identity, Message, MessageId, Record, RecordJson, Stage};

/// A failure and the decision on it, as it is kept and shown: in a dead letter, in `status`, or
/// as the reason why a pipeline stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "IncidentJson", try_from = "IncidentJson")]
pub struct Incident {
    pub failed_at: jiff::Timestamp,
    pub stage: Stage,
    pub step: String,
    pub plugin: String,
    pub error: Error,
    pub message: Option<Message>,
    /// The record's id as a person would say it.
    pub position: String,
    /// For as long as that is empty: the source that can say it, by name or by hash.
    pub named_by: Option<Arc<str>>,
    pub part: u32,
    pub attempts: u32,
    /// `None` if the host decided.
    pub handler: Option<Arc<Identity>>,
    pub reason: String,
}

impl Incident {
    /// The reason that is given when a record failed alone, but might not be at fault.
    pub const UNPROVEN: &str = "no record is known to be at fault";

    /// A failure that concerns no record, and that no handler has decided.
    pub fn new(
        stage: Stage,
        step: impl Into<String>,
        plugin: impl Into<String>,
        error: Error,
    ) -> Self {
        Self {
            failed_at: jiff::Timestamp::now(),
            stage,
            step: step.into(),
            plugin: plugin.into(),
            error,
            message: None,
            position: String::new(),
            named_by: None,
            part: 0,
            attempts: 1,
            handler: None,
            reason: String::new(),
        }
    }

    pub fn set_position(&mut self, position: String) {
        (self.position, self.named_by) = (position, None);
    }

    /// Such as `in/a.csv line 73`.
    pub fn place(&self) -> Option<String> {
        let message = self.message.as_ref()?;
        Some(format!("{} {}", message.topic, self.position))
    }

    /// Who decided, and why. `None` if that was simply the default.
    pub fn decision(&self) -> Option<String> {
        match (&self.handler, self.reason.as_str()) {
            (None, "") => None,
            (None, reason) => Some(reason.to_owned()),
            (Some(handler), "") => Some(format!("the handler {handler}")),
            (Some(handler), reason) => Some(format!("the handler {handler}: {reason}")),
        }
    }

    /// Logs this as what stopped a pipeline.
    pub fn log_failure(&self, pipeline: &str, outlook: &str) {
        tracing::error!(
            pipeline,
            plugin = self.plugin,
            cause = self.error.cause.name(),
            code = self.error.code,
            decided = self.decision(),
            "failed at {}: {}{outlook}",
            self.place().unwrap_or_else(|| format!("the {}", self.step)),
            self.error.message,
        );
    }

    /// Whether the source kept only the start of the record.
    pub fn is_truncated(&self) -> bool {
        self.error.detail("truncated") == Some("true")
    }

    /// Whether the record is in a form that its source has yet to parse, such as a CSV row.
    pub fn is_raw(&self) -> bool {
        self.stage == Stage::Read && self.error.detail("form").is_some()
    }
}

impl From<Incident> for Fault {
    fn from(incident: Incident) -> Self {
        Self::new(incident.error, incident.message.map(Box::new))
    }
}

/// A stored incident. It always has a record.
#[derive(Clone, Debug, Serialize)]
pub struct Letter {
    #[serde(rename = "letter")]
    pub number: u64,
    /// Its record's key at the destination, if that is known.
    #[serde(skip)]
    pub key: Option<Vec<u8>>,
    /// A later record has been written under that key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    #[serde(flatten)]
    pub incident: Incident,
    /// `None` if that is not known, as for a producer's letter or one from state format 1.
    #[serde(flatten)]
    pub lineage: Option<Lineage>,
}

impl Letter {
    pub fn message(&self) -> &Message {
        (self.incident.message.as_ref()).expect("a letter has a record")
    }
}

/// How a letter's record came from a source record.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Lineage {
    /// How many records the transforms made from it, to be written or skipped. 0 for a part that a
    /// replay made, which stands alone.
    #[serde(skip)]
    pub parts: u32,
    /// Their letters are numbered in a row: so many before this one, and so many after it.
    #[serde(skip)]
    pub before: u32,
    #[serde(skip)]
    pub after: u32,
    /// Of several parts only the first letter has it, and a single part only if it differs.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_json")]
    pub source: Option<Record>,
}

impl Lineage {
    /// For the only record that was made from `source`.
    pub fn of_whole(source: Option<Record>) -> Self {
        Self {
            parts: 1,
            source,
            ..Self::default()
        }
    }
}

fn as_json<S: Serializer>(record: &Option<Record>, to: S) -> Result<S::Ok, S::Error> {
    record.clone().map(RecordJson::from).serialize(to)
}

/// The flat form that `--json` prints and `dead replay --from` reads.
#[derive(Serialize, Deserialize)]
struct IncidentJson {
    failed_at: String,
    topic: Option<String>,
    id: Option<MessageId>,
    position: Option<String>,
    part: u32,
    stage: Stage,
    step: String,
    plugin: String,
    cause: Cause,
    code: String,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    details: Vec<(String, String)>,
    attempts: u32,
    handler: Option<Arc<Identity>>,
    reason: String,
    #[serde(flatten)]
    record: RecordJson,
}

impl From<Incident> for IncidentJson {
    fn from(incident: Incident) -> Self {
        let (topic, id, record) = match incident.message {
            Some(Message { topic, id, record }) => (Some(topic), Some(id), record.into()),
            None => (None, None, RecordJson::default()),
        };
        let retry_after = incident.error.retry_after;
        Self {
            failed_at: format!("{:.3}", incident.failed_at),
            position: id.is_some().then_some(incident.position),
            topic,
            id,
            part: incident.part,
            stage: incident.stage,
            step: incident.step,
            plugin: incident.plugin,
            cause: incident.error.cause,
            code: incident.error.code,
            message: incident.error.message,
            retry_after_ms: retry_after.map(|time| time.as_millis() as u64),
            details: incident.error.details,
            attempts: incident.attempts,
            handler: incident.handler,
            reason: incident.reason,
            record,
        }
    }
}

impl TryFrom<IncidentJson> for Incident {
    type Error = String;

    fn try_from(json: IncidentJson) -> Result<Self, String> {
        let record = json.record.apply_to(Record::default())?;
        let mut error = Error::new(json.cause, json.code, json.message).with_details(json.details);
        error.retry_after = json.retry_after_ms.map(Duration::from_millis);
        let (failed_at, place) = (json.failed_at.parse(), json.topic.zip(json.id));
        Ok(Self {
            failed_at: failed_at.map_err(|error| format!("`failed_at`: {error}"))?,
            stage: json.stage,
            step: json.step,
            plugin: json.plugin,
            error,
            message: place.map(|(topic, id)| Message { topic, id, record }),
            position: json.position.unwrap_or_default(),
            named_by: None,
            part: json.part,
            attempts: json.attempts,
            handler: json.handler,
            reason: json.reason,
        })
    }
}
