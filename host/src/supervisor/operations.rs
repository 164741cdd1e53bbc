//! What an operator can ask of a pipeline. The same code serves a running one and a stopped one.

use std::collections::BTreeMap;

use penstock_core::queue::origin_key;
use penstock_core::text::hide_secrets;
use penstock_core::{
    Error, Incident, MessageId, Position, Purpose, SourceCommand, TopicState, code,
};
use penstock_engine::{Consumer, Replay, Replayed};
use penstock_store::{Journal, Saved};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::letters::{self, TriedLetter};
use super::{Status, Topology, commands};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    Status,
    Positions,
    Seek(BTreeMap<String, Position>),
    Skip,
    Pause,
    /// Also has a pipeline that is in trouble try again at once.
    Resume,
    Reset,
    /// Has the transforms give all that they hold back.
    Drain,
    Replay(Replay),
    /// What the transforms would make of the letters of a replay.
    Try(Replay),
    Commands,
    /// One of those, by name, with its arguments.
    Command(String, Vec<String>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Status(Box<Status>),
    Positions(Vec<PositionLine>),
    Seek(Vec<SeekLine>),
    /// Where the record is, or `None` if it was the sink's doubt that stopped the pipeline.
    Skip(Option<String>),
    /// Whether it was running or stopped before.
    Pause(bool),
    /// Whether it was paused.
    Resume(bool),
    Reset,
    /// How many records were written.
    Drain(u64),
    Replay(Replayed),
    Try(Vec<TriedLetter>),
    Commands(Vec<SourceCommand>),
    Command(String),
}

impl Answer {
    /// What to tell the operator, if the answer has no data.
    pub fn message(&self, pipeline: &str) -> Option<String> {
        Some(match self {
            Self::Skip(Some(place)) => {
                format!("{place} becomes a dead letter as the pipeline goes on, if it fails again")
            }
            Self::Skip(None) => {
                "the sink goes on from the saved position, with its destination as it is".into()
            }
            Self::Pause(true) => format!("{pipeline} is paused, and stays so until it is resumed"),
            Self::Pause(false) => format!("{pipeline} was paused already"),
            Self::Resume(true) => format!("{pipeline} is no longer paused"),
            Self::Resume(false) => {
                format!("{pipeline} was not paused; if it was waiting to try again, it does so now")
            }
            Self::Reset => format!("{pipeline} starts over"),
            Self::Drain(count) => {
                format!("{pipeline} has written {count} records that were held back")
            }
            _ => return None,
        })
    }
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
        let error = result.as_ref().err();
        Self {
            topic,
            ok: result.is_ok(),
            code: error.map(|error| error.code.clone()),
            message: error.map(|error| hide_secrets(&error.message).into_owned()),
        }
    }
}

impl Operation {
    /// Whether a running pipeline has to commit and close its plugins first.
    pub(super) fn needs_rest(&self) -> bool {
        matches!(
            self,
            Self::Seek(_) | Self::Replay(_) | Self::Pause | Self::Reset | Self::Drain
        )
    }

    /// For a pipeline that is not running. `failure` is the last that stopped it. `topology` is
    /// awaited only by what needs it, so that a pipeline with a broken file can be paused.
    pub(super) async fn perform<E: From<Error>>(
        &self,
        journal: &Journal,
        topology: impl Future<Output = Result<Topology, E>>,
        failure: Option<Incident>,
        stop: CancellationToken,
    ) -> Result<Answer, E> {
        let pipeline = journal.name();
        Ok(match self {
            Self::Status => Answer::Status(Box::new(
                Status::at_rest(Some(journal.store()), pipeline).await?,
            )),
            Self::Positions => {
                let topology = topology.await?;
                let topics = topics(journal, &topology).await.unwrap_or_else(|why| {
                    warn!(
                        pipeline,
                        "the source cannot say what its last ids are: {why}"
                    );
                    Vec::new()
                });
                positions(journal, &topology, topics).await?
            }
            Self::Seek(positions) => seek(journal, &topology.await?, positions.clone()).await?,
            Self::Skip => skip(journal, failure.as_ref()).await?,
            Self::Pause => Answer::Pause(journal.set_paused(true).await?),
            Self::Resume => Answer::Resume(journal.set_paused(false).await?),
            Self::Reset => reset(journal, &topology.await?).await?,
            Self::Drain => Answer::Drain(topology.await?.plugins().drain(journal, stop).await?),
            Self::Replay(replay) => {
                let topology = topology.await?;
                let replay = letters::with_parsed_edits(replay, journal, &topology).await?;
                Answer::Replay(replay.run(topology.plugins(), journal, stop).await)
            }
            Self::Try(replay) => {
                Answer::Try(letters::try_out(replay, journal, &topology.await?).await?)
            }
            Self::Commands => Answer::Commands(commands::list(&topology.await?).await?),
            Self::Command(name, arguments) => {
                let topology = topology.await?;
                Answer::Command(commands::run_at_rest(journal, &topology, name, arguments).await?)
            }
        })
    }
}

/// A source that goes by what is saved here begins like a new one. Any other is moved to its start.
async fn reset(journal: &Journal, topology: &Topology) -> Result<Answer, Error> {
    let (source, afresh) = (topology.source(), Saved::default());
    let consumer = Consumer::open_at(journal.clone(), source, Purpose::Inspect, afresh).await?;
    let abilities = consumer.abilities();
    let is_moved = abilities.seek && (abilities.remembers || !abilities.resume);
    let rewound = match is_moved {
        true => rewind(&consumer).await,
        false => Ok(()),
    };
    consumer.close().await;
    rewound?;
    journal.reset(!is_moved).await.map(|()| Answer::Reset)
}

async fn rewind(consumer: &Consumer) -> Result<(), Error> {
    let topics = consumer.topics().await?.into_iter();
    let results = consumer.seek(topics.map(|it| (it.name, Position::Earliest)));
    results.await.into_iter().try_for_each(|(topic, result)| {
        result.map_err(|why| Error::fatal(why.code, format!("{topic}: {}", why.message)))
    })
}

async fn seek(
    journal: &Journal,
    topology: &Topology,
    targets: BTreeMap<String, Position>,
) -> Result<Answer, Error> {
    let mut saved = journal.saved().await?;
    for topic in targets.keys() {
        // An earlier seek that the source now refuses must not block the one that mends it.
        if !matches!(saved.positions.get(topic), Some(Position::After(_))) {
            saved.positions.remove(topic);
        }
        // Nor must an origin that it refuses in `open`.
        saved.state.remove(&origin_key(topic));
    }
    // Before the move, as a count that is one too high does no harm.
    journal.count_seek().await?;
    let source = topology.source();
    let consumer = Consumer::open_at(journal.clone(), source, Purpose::Inspect, saved).await?;
    let results = consumer.seek(targets).await.into_iter();
    consumer.close().await;
    let lines = results.map(|(topic, result)| SeekLine::new(topic, result));
    Ok(Answer::Seek(lines.collect()))
}

async fn topics(journal: &Journal, topology: &Topology) -> Result<Vec<TopicState>, Error> {
    let consumer = Consumer::open(journal.clone(), topology.source(), Purpose::Inspect).await?;
    let topics = consumer.topics().await;
    consumer.close().await;
    topics
}

pub(super) async fn positions(
    journal: &Journal,
    topology: &Topology,
    topics: Vec<TopicState>,
) -> Result<Answer, Error> {
    let names = topology.source().names;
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
    let lines = (lines.into_iter()).map(|(topic, line)| PositionLine { topic, ..line });
    Ok(Answer::Positions(lines.collect()))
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
    journal.add_skip(&message.topic, &message.id).await?;
    Ok(Answer::Skip(Some(place)))
}
