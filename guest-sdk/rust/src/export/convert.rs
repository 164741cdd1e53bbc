//! Conversions between the SDK's types and the generated ones.

use std::cell::Cell;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::bindings::{destination, handler, locations, source, types};
use crate::{
    Abilities, Backlog, Cause, Context, Declaration, Error, Failure, Location, Message, Position,
    Progress, Response, Result, Stage, State, Store, Topic, Verdict, settings,
};

thread_local! {
    /// Whether the last error to leave asked for a resend, which the contract's error cannot say.
    pub(super) static RESEND: Cell<bool> = const { Cell::new(false) };
}

/// Splits the settings from the rest.
pub(super) fn context(wire: types::Context) -> (String, Context) {
    let context = Context {
        pipeline: wire.pipeline,
        step: wire.step,
        instance: wire.instance,
        details: wire.details,
        state: State::in_host(),
        store: Store::in_host(),
    };
    (wire.config, context)
}

pub(super) fn open_with<Settings: DeserializeOwned, T>(
    wire: types::Context,
    open: impl FnOnce(Settings, &Context) -> Result<T>,
) -> Result<T, types::Error> {
    let (config, context) = context(wire);
    Ok(open(settings::parse(&config)?, &context)?)
}

/// Settings that cannot be parsed have none, and `open` says what is wrong with them.
pub(super) fn locations<S: DeserializeOwned>(
    config: &str,
    locate: impl FnOnce(&S) -> Vec<Location>,
) -> Vec<locations::Location> {
    let found = settings::parse(config).map(|settings| locate(&settings));
    let convert = |Location { setting, uri }| locations::Location {
        setting: setting.to_owned(),
        uri,
    };
    found.into_iter().flatten().map(convert).collect()
}

pub(super) fn rejections(list: impl IntoIterator<Item = (usize, Error)>) -> Vec<types::Rejection> {
    list.into_iter()
        .map(|(index, error)| types::Rejection {
            index: index as u32,
            error: error.into(),
        })
        .collect()
}

/// Rounds up, so that a short wait does not become a busy loop.
pub(super) fn milliseconds(duration: Duration) -> u32 {
    u32::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX)
}

impl From<Declaration> for destination::Declaration {
    fn from(declaration: Declaration) -> Self {
        let schemas = declaration
            .schemas
            .then(|| ("schemas".into(), "true".into()));
        let long_commits = (declaration.long_commits)
            .map(|time| ("long-commit-ms".into(), milliseconds(time).to_string()));
        Self {
            mode: match declaration.overwrites {
                None => destination::WriteMode::Unknown,
                Some(false) => destination::WriteMode::Appends,
                Some(true) => destination::WriteMode::Overwrites,
            },
            commit_within_ms: declaration.commit_within.map(milliseconds),
            exclusive: declaration.exclusive,
            details: schemas.into_iter().chain(long_commits).collect(),
        }
    }
}

impl From<Error> for types::Error {
    fn from(error: Error) -> Self {
        RESEND.set(error.resend);
        Self {
            cause: match error.cause {
                Cause::BadRecord => types::Cause::BadRecord,
                Cause::Transient => types::Cause::Transient,
                Cause::Fatal => types::Cause::Fatal,
            },
            code: error.code,
            message: error.message,
            retry_after_ms: error.retry_after.map(milliseconds),
            details: error.details,
        }
    }
}

impl From<types::Error> for Error {
    fn from(error: types::Error) -> Self {
        Self {
            cause: match error.cause {
                types::Cause::BadRecord => Cause::BadRecord,
                types::Cause::Transient => Cause::Transient,
                types::Cause::Fatal => Cause::Fatal,
            },
            code: error.code,
            message: error.message,
            retry_after: error
                .retry_after_ms
                .map(|wait| Duration::from_millis(wait.into())),
            details: error.details,
            resend: false,
        }
    }
}

impl From<Message> for types::Message {
    fn from(message: Message) -> Self {
        Self {
            topic: message.topic,
            id: message.id,
            key: message.key,
            value: message.value,
            headers: message.headers,
            timestamp: message.timestamp,
        }
    }
}

impl From<types::Message> for Message {
    fn from(message: types::Message) -> Self {
        Self {
            topic: message.topic,
            id: message.id,
            key: message.key,
            value: message.value,
            headers: message.headers,
            timestamp: message.timestamp,
        }
    }
}

impl From<Abilities> for source::Abilities {
    fn from(abilities: Abilities) -> Self {
        let mut flags = Self::empty();
        flags.set(Self::RESUME, abilities.resume);
        flags.set(Self::SEEK, abilities.seek);
        flags.set(Self::CUMULATIVE_ACK, !abilities.single_acknowledgements);
        flags
    }
}

impl From<Progress> for source::Progress {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::More => Self::More,
            Progress::Idle(wait) => Self::Idle(milliseconds(wait)),
            Progress::Finished => Self::Finished,
        }
    }
}

impl From<Topic> for source::TopicState {
    fn from(topic: Topic) -> Self {
        Self {
            name: topic.name,
            last_id: topic.last_id,
            backlog: topic.backlog.map(|backlog| match backlog {
                Backlog::Records(count) => source::Amount::Records(count),
                Backlog::Bytes(count) => source::Amount::Bytes(count),
            }),
        }
    }
}

impl From<source::Position> for Position {
    fn from(position: source::Position) -> Self {
        match position {
            source::Position::Earliest => Self::Earliest,
            source::Position::Latest => Self::Latest,
            source::Position::At(id) => Self::At(id),
            source::Position::After(id) => Self::After(id),
            source::Position::Time(time) => Self::Time(time),
        }
    }
}

impl From<handler::Stage> for Stage {
    fn from(stage: handler::Stage) -> Self {
        match stage {
            handler::Stage::Read => Self::Read,
            handler::Stage::Transform => Self::Transform,
            handler::Stage::Write => Self::Write,
        }
    }
}

impl From<handler::Failure> for Failure {
    fn from(failure: handler::Failure) -> Self {
        Self {
            stage: failure.stage.into(),
            step: failure.step,
            plugin: failure.plugin,
            error: failure.error.into(),
            message: failure.message.map(Into::into),
            part: failure.part,
            attempt: failure.attempt,
            elapsed: Duration::from_millis(failure.elapsed_ms),
            records_read: failure.records_read,
            records_skipped: failure.records_skipped,
            details: failure.details,
        }
    }
}

impl From<Verdict> for handler::Verdict {
    fn from(verdict: Verdict) -> Self {
        let response = match verdict.response {
            Response::Continue => handler::Response::Continue,
            Response::Fail => handler::Response::Fail,
            Response::Retry(wait) => handler::Response::Retry(milliseconds(wait)),
            Response::Replace(message) => handler::Response::Replace(message.into()),
            Response::Discard => handler::Response::Discard,
        };
        Self {
            response,
            reason: verdict.reason,
        }
    }
}
