//! What an operator can ask of a pipeline. The same code serves a running one and a stopped one.

use std::collections::BTreeMap;

use penstock_core::queue::origin_key;
use penstock_core::text::hide_secrets;
use penstock_core::{Error, Incident, MessageId, Position, Purpose, TopicState, code};
use penstock_engine::{Consumer, Replay, Replayed};
use penstock_store::Journal;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Assembly, Status};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    Status,
    Positions,
    Seek(BTreeMap<String, Position>),
    Skip,
    Replay(Replay),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Status(Box<Status>),
    Positions(Vec<PositionLine>),
    Seek(Vec<SeekLine>),
    /// Where the record is, or `None` if it was the sink's doubt that stopped the pipeline.
    Skip(Option<String>),
    Replay(Replayed),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct PositionLine {
    pub topic: String,
    /// The last record that was committed.
    pub id: Option<MessageId>,
    pub position: Option<String>,
    /// A seek that has yet to reach a record.
    pub seek: Option<String>,
    pub last_id: Option<MessageId>,
    pub last_position: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SeekLine {
    pub topic: String,
    pub ok: bool,
    pub code: Option<String>,
    pub message: Option<String>,
}

impl SeekLine {
    pub fn new(topic: String, result: Result<(), Error>) -> Self {
        let (code, message) = result
            .err()
            .map(|error| (error.code, hide_secrets(&error.message).into_owned()))
            .unzip();
        Self {
            topic,
            ok: code.is_none(),
            code,
            message,
        }
    }
}

impl Operation {
    /// Whether the source or the sink is opened for it, so that a running pipeline has to pause.
    pub(super) fn needs_plugins(&self) -> bool {
        matches!(self, Self::Seek(_) | Self::Replay(_))
    }

    /// For a pipeline that is not running. `failure` is the last that stopped it.
    pub async fn perform(
        self,
        journal: &Journal,
        assembly: &Assembly,
        failure: Option<Incident>,
        stop: CancellationToken,
    ) -> Result<Answer, Error> {
        match self {
            Self::Status => Ok(Answer::Status(Box::new(
                Status::at_rest(Some(journal.store()), journal.name()).await?,
            ))),
            Self::Positions => {
                let topics = survey(journal, assembly).await.unwrap_or_else(|error| {
                    tracing::warn!(
                        pipeline = journal.name(),
                        "the source cannot say what its last ids are: {error}"
                    );
                    Vec::new()
                });
                positions(journal, assembly, topics).await
            }
            Self::Seek(positions) => {
                // An earlier seek that the source now refuses must not block the one that mends it.
                let mut saved = journal.saved().await?;
                saved.positions.retain(|topic, position| {
                    matches!(position, Position::After(_)) || !positions.contains_key(topic)
                });
                // Nor must an origin that it refuses in `open`.
                for topic in positions.keys() {
                    saved.state.remove(&origin_key(topic));
                }
                let consumer = Consumer::open_at(
                    journal.clone(),
                    assembly.source().source(),
                    Purpose::Inspect,
                    saved,
                )
                .await?;
                let results = consumer.seek(positions).await;
                consumer.close().await;
                Ok(Answer::Seek(
                    results
                        .into_iter()
                        .map(|(topic, result)| SeekLine::new(topic, result))
                        .collect(),
                ))
            }
            Self::Skip => skip(journal, failure.as_ref()).await,
            Self::Replay(replay) => Ok(Answer::Replay(
                replay.run(assembly.plugins(), journal, stop).await,
            )),
        }
    }
}

async fn survey(journal: &Journal, assembly: &Assembly) -> Result<Vec<TopicState>, Error> {
    let consumer = Consumer::open(
        journal.clone(),
        assembly.source().source(),
        Purpose::Inspect,
    )
    .await?;
    let topics = consumer.topics().await;
    consumer.close().await;
    topics
}

pub(super) async fn positions(
    journal: &Journal,
    assembly: &Assembly,
    topics: Vec<TopicState>,
) -> Result<Answer, Error> {
    let names = assembly.source().source().names;
    let mut lines = BTreeMap::<String, PositionLine>::new();
    for (topic, position) in journal.saved().await?.positions {
        let line = lines.entry(topic).or_default();
        match position {
            Position::After(id) => {
                (line.position, line.id) = (Some(names.name(&id).await), Some(id))
            }
            other => line.seek = Some(other.to_string()),
        }
    }
    for TopicState { name, last_id, .. } in topics {
        let line = lines.entry(name).or_default();
        if let Some(id) = last_id {
            (line.last_position, line.last_id) = (Some(names.name(&id).await), Some(id));
        }
    }
    Ok(Answer::Positions(
        lines
            .into_iter()
            .map(|(topic, line)| PositionLine { topic, ..line })
            .collect(),
    ))
}

/// Saves the answer Continue for the record of `failure`, unless that is behind us already.
/// A sink in doubt comes first, since no record gets past it.
pub(super) async fn skip(journal: &Journal, failure: Option<&Incident>) -> Result<Answer, Error> {
    if journal.clear_doubt().await? {
        return Ok(Answer::Skip(None));
    }
    let positions = journal.saved().await?.positions;
    let record = failure
        .and_then(|failure| failure.message.as_ref().zip(failure.place()))
        .filter(|(message, _)| {
            let passed = |(topic, position): (&String, &Position)| {
                hide_secrets(topic) == message.topic
                    && matches!(position, Position::After(last) if *last >= message.id)
            };
            !positions.iter().any(passed)
        });
    let Some((message, place)) = record else {
        return Err(Error::fatal(
            code::UNSUPPORTED,
            "the pipeline is not stopped at a record, so there is none to skip; `penstock status` shows its state",
        ));
    };
    journal.set_skip(&message.topic, &message.id).await?;
    Ok(Answer::Skip(Some(place)))
}
