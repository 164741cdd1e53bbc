use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Message, Result};

/// Decides what becomes of each failing record.
///
/// ```
/// use penstock_sdk::{Context, Failure, Handler, NoSettings, Response, Result, Verdict};
///
/// /// Cuts records down to 1 KiB when they are too large.
/// struct Shorten;
///
/// impl Handler for Shorten {
///     type Settings = NoSettings;
///
///     fn open(_: NoSettings, _: &Context) -> Result<Self> {
///         Ok(Self)
///     }
///
///     fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
///         if failure.error.code != "record-too-large" {
///             return None;
///         }
///         let mut message = failure.message.clone()?;
///         message.value.as_mut()?.truncate(1024);
///         Some(Response::Replace(message).because("cut to 1 KiB"))
///     }
/// }
///
/// penstock_sdk::export_handler!(Shorten);
/// ```
pub trait Handler: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// Checks the settings and makes the handler.
    fn open(settings: Self::Settings, context: &Context) -> Result<Self>;

    /// `None` leaves the decision to the next handler.
    fn handle(&mut self, failure: &Failure) -> Option<Verdict>;

    /// Whether a verdict depends on the failure alone, and `handle` changes nothing. If all of a
    /// pipeline's handlers say so, it has many records decided in one call, which is much faster.
    fn is_stateless(&self) -> bool {
        false
    }
}

/// What went wrong, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The stage that failed.
    pub stage: Stage,
    /// The place in the pipeline: `source`, `transform-1`, `sink`.
    pub step: String,
    /// The name of the plugin there.
    pub plugin: String,
    /// What that plugin, or the host, said.
    pub error: Error,
    /// `None` if the error concerns no record, such as a lost connection.
    pub message: Option<Message>,
    /// Which of the records that transforms made from one source record this is, from 0.
    pub part: u32,
    /// 1 the first time that this record, or this plugin, fails.
    pub attempt: u32,
    /// The time since that first failure.
    pub elapsed: Duration,
    /// Records read so far, this one included. The count outlives a swap and a restart, and
    /// begins again once the source has finished.
    pub records_read: u64,
    /// Records skipped so far, this one not included. It lasts as `records_read` does.
    pub records_skipped: u64,
    /// Anything that a later host adds.
    pub details: Vec<(String, String)>,
}

/// A stage of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The source.
    Read,
    /// Any transform.
    Transform,
    /// The sink.
    Write,
}

/// What to do about a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Response {
    /// Keep the record as a dead letter and go on.
    Continue,
    /// Stop the pipeline short of this record.
    Fail,
    /// Try again after this long: at most 49 days, in whole milliseconds.
    Retry(Duration),
    /// Try this record in its place. Its topic and id stay those of the original.
    Replace(Message),
    /// Go on without keeping the record.
    Discard,
}

impl Response {
    /// The response's permanent id: 0 for `CONTINUE`, 1 for `FAIL`, and so on.
    pub const fn id(&self) -> u8 {
        match self {
            Self::Continue => 0,
            Self::Fail => 1,
            Self::Retry(_) => 2,
            Self::Replace(_) => 3,
            Self::Discard => 4,
        }
    }

    /// The response's permanent name.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Continue => "CONTINUE",
            Self::Fail => "FAIL",
            Self::Retry(_) => "RETRY",
            Self::Replace(_) => "REPLACE",
            Self::Discard => "DISCARD",
        }
    }

    /// A verdict with a reason, for the log and the dead letter.
    pub fn because(self, reason: impl Into<String>) -> Verdict {
        Verdict {
            response: self,
            reason: reason.into(),
        }
    }
}

/// A response and the reason for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What to do.
    pub response: Response,
    /// Why. May be empty.
    pub reason: String,
}

impl From<Response> for Verdict {
    fn from(response: Response) -> Self {
        response.because("")
    }
}
