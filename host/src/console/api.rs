//! The console's operations. Each takes a JSON object and gives one.

use std::path::Path;

use http::StatusCode;
use penstock_core::text::hide_secrets;
use penstock_core::{Error, Kind, RecordJson, code};
use penstock_engine::Replay;
use penstock_store::{Filter, Store};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::mask::{mask, mask_record};
use crate::config::{ConfigError, PipelineFile, Spec};
use crate::dry_run::DryRun;
use crate::host::Host;
use crate::supervisor::{Answer, OTHER_VERSION, Operation, Operator};

const DEFAULT_LETTERS: usize = 100;

pub(super) struct Api {
    pub host: Host,
    pub stop: CancellationToken,
}

pub(super) struct Refusal {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Listing {
    filter: Filter,
    before: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Purge {
    /// It has no default, as that would be every letter.
    filter: Filter,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JqTrial {
    /// The settings of the `jq` transform.
    jq: Map<String, Value>,
    #[serde(default)]
    filter: Filter,
    #[serde(default)]
    from_source: bool,
    limit: Option<usize>,
}

impl Api {
    pub async fn perform(&self, operation: &str, mut arguments: Value) -> Result<Value, Refusal> {
        let all = Operator::all(&self.host).map_err(anyhow::Error::from)?;
        // Reading a file makes its secrets known, so that they are hidden.
        all.iter().for_each(|it| _ = PipelineFile::read(&it.file));
        if operation == "status" {
            let here = std::env::current_dir()
                .ok()
                .filter(|_| self.host.base == Path::new("."));
            let folder = here.as_ref().unwrap_or(&self.host.base);
            let [folder, state] = [folder, &self.host.state.path].map(|it| it.to_string_lossy());
            let pipelines = Operator::statuses(all).await;
            return Ok(json!({ "folder": folder, "state": state, "pipelines": pipelines }));
        }
        let name = arguments
            .as_object_mut()
            .and_then(|it| it.remove("pipeline"));
        let is_named = |it: &&Operator| {
            [it.name.as_str(), &hide_secrets(&it.name)]
                .map(Some)
                .contains(&name.as_ref().and_then(Value::as_str))
        };
        let unknown = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                "`pipeline` must name one that `status` lists",
            )
        };
        let operator = all.iter().find(is_named).ok_or_else(unknown)?;
        let Some(store) = operator.store().await? else {
            let state = self.host.state.path.display();
            let why = format!(
                "{} has never run with the state folder {state}",
                operator.name
            );
            return Err(Refusal::new(StatusCode::CONFLICT, &why));
        };
        self.on_pipeline(operator, store, operation, arguments)
            .await
    }

    async fn on_pipeline(
        &self,
        operator: &Operator,
        store: &Store,
        operation: &str,
        arguments: Value,
    ) -> Result<Value, Refusal> {
        let pipeline = &operator.name;
        let operation = match operation {
            "pause" => Operation::Pause,
            "resume" => Operation::Resume,
            "skip" => Operation::Skip,
            "dead/replay" => Operation::Replay(checked_replay(store, pipeline, arguments).await?),
            "dead/try" => Operation::Try(parse(arguments)?),
            "dead/groups" => return Ok(json!({ "groups": store.letter_groups(pipeline).await? })),
            "dead/list" => {
                let Listing {
                    filter,
                    before,
                    limit,
                } = parse(arguments)?;
                let limit = limit.unwrap_or(DEFAULT_LETTERS);
                return Ok(json!(
                    store
                        .newest_letters(pipeline, &filter, before, limit)
                        .await?
                ));
            }
            "dead/purge" => {
                let Purge { filter } = parse(arguments)?;
                return Ok(json!({ "deleted": store.purge_letters(pipeline, &filter).await? }));
            }
            "dead/jq" => return self.try_jq(store, pipeline, parse(arguments)?).await,
            _ => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "there is no such operation",
                ));
            }
        };
        Ok(
            match operator
                .perform(operation, || Ok(self.stop.clone()))
                .await?
            {
                Answer::Replay(replayed) => json!(replayed),
                Answer::Try(letters) => json!({ "letters": letters }),
                other => {
                    json!({ "message": other.message(pipeline).ok_or(anyhow::anyhow!(OTHER_VERSION))? })
                }
            },
        )
    }

    /// The program gets no grants, and its settings no variables.
    async fn try_jq(
        &self,
        store: &Store,
        pipeline: &str,
        trial: JqTrial,
    ) -> Result<Value, Refusal> {
        if trial.jq.contains_key(crate::include::SETTING) {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "give the program as `program`",
            ));
        }
        let mut spec = Spec::new("jq");
        spec.config = trial.jq;
        let loaded = self
            .host
            .load(&spec, Kind::Transform, None)
            .await
            .map_err(Error::from)?;
        let mut run = DryRun::new(pipeline, vec![loaded.transform()]);
        let (limit, mut before, mut all) =
            (trial.limit.unwrap_or(DEFAULT_LETTERS), None, Vec::new());
        while all.len() < limit.min(DEFAULT_LETTERS) {
            let wanted = limit.min(DEFAULT_LETTERS) - all.len();
            let page = store
                .newest_letters(pipeline, &trial.filter, before, wanted)
                .await?;
            for letter in page.letters {
                let mut message = letter.message().clone();
                if trial.from_source {
                    let source = store.family(pipeline, &letter).await?.source;
                    message.record = source.unwrap_or(message.record);
                }
                mask_record(&mut message.record);
                let mut tried = json!(run.apply(0, &message).await?);
                tried["letter"] = letter.number.into();
                tried["input"] = json!(RecordJson::from(message.record));
                all.push(tried);
            }
            before = page.next;
            if before.is_none() {
                break;
            }
        }
        Ok(json!({ "letters": all }))
    }
}

async fn checked_replay(
    store: &Store,
    pipeline: &str,
    arguments: Value,
) -> Result<Replay, Refusal> {
    let refuse = |why: &str| Err(Refusal::new(StatusCode::BAD_REQUEST, why));
    let has_edits = arguments.get("edits").is_some();
    let replay: Replay = parse(arguments)?;
    if has_edits && replay.edits.is_empty() && replay.filter == Filter::default() {
        return refuse("`edits` is empty; leave it out to replay every letter");
    }
    for &number in replay.edits.keys() {
        let filter = Filter {
            letters: vec![number],
            ..Filter::default()
        };
        let found = store.letters(pipeline, &filter, 0).await?;
        if mask("", &mut json!(found)) {
            return refuse(&format!(
                "letter {number} holds a secret that is hidden here; mend it with `penstock dead mend`"
            ));
        }
    }
    Ok(replay)
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, Refusal> {
    Ok(serde_json::from_value(arguments)?)
}

impl Refusal {
    pub fn new(status: StatusCode, message: &str) -> Self {
        let reason = status.canonical_reason().unwrap_or_default();
        Self {
            status,
            code: reason.to_lowercase().replace(' ', "-"),
            message: message.to_owned(),
        }
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(why: serde_json::Error) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            &format!("the request is not valid: {why}"),
        )
    }
}

impl From<Error> for Refusal {
    fn from(Error { code, message, .. }: Error) -> Self {
        let status = match code == code::INVALID_CONFIG {
            true => StatusCode::BAD_REQUEST,
            false => StatusCode::CONFLICT,
        };
        Self {
            status,
            code,
            message,
        }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match (
            error.downcast_ref::<Error>(),
            error.downcast_ref::<ConfigError>(),
        ) {
            (Some(error), _) => error.clone().into(),
            (_, Some(error)) => Self::new(StatusCode::CONFLICT, error.summary()),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}")),
        }
    }
}
