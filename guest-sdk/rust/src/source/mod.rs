//! The three ways to write a source, and what they share.

mod batch;
pub(crate) mod driver;
mod ledger;
mod pull;
pub(crate) mod queue;
mod state;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use self::batch::BatchPushSource;
pub use self::batch::Tasks;
pub use self::pull::Pull;
pub use self::pull::{Next, Source};
pub use self::queue::Queue;
pub use self::state::State;
use crate::{Context, Error, Location, Result, code};

/// For each topic, the id after which to go on.
pub type Resume = BTreeMap<String, Vec<u8>>;

/// What every source has. Add one of [`Source`], [`PushSource`] and [`BatchPushSource`].
pub trait SourceBase: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// Checks the settings and connects. See [`Context::is_check`].
    fn open(settings: Self::Settings, context: &Context, resume: Resume) -> Result<Self>;

    /// What a source with these settings would read. It is asked with no grants.
    fn reads(settings: &Self::Settings) -> Vec<Location> {
        let _ = settings;
        Vec::new()
    }

    /// What the source can do. Asked once, after `open`.
    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// Whether the source reads this topic. If not, seeks and acknowledgements get `not-owned`.
    fn owns(&self, topic: &str) -> bool;

    /// Whether these bytes can be an id of the topic, even one that this instance has not made.
    /// If not, seeks and acknowledgements get `invalid-id`.
    fn is_valid_id(&self, topic: &str, id: &[u8]) -> bool;

    /// The topics, with their backlogs. Called about once a second, so it must be cheap.
    fn topics(&mut self) -> Result<Vec<Topic>>;

    /// Moves a topic. A source that can name the id just before the new position should pass it
    /// to [`Queue::advance`], so that the host can save it.
    fn seek(&mut self, topic: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        let _ = (topic, position, queue);
        Err(Error::fatal(code::UNSUPPORTED, "this source cannot seek"))
    }

    /// This record is settled, though earlier ones may not be.
    fn acknowledge(&mut self, topic: &str, id: &[u8]) -> Result<()> {
        let _ = (topic, id);
        Ok(())
    }

    /// This record and all before it are settled, and the host has saved that.
    fn acknowledge_cumulative(&mut self, topic: &str, id: &[u8]) -> Result<()> {
        let _ = (topic, id);
        Ok(())
    }

    /// An id as a person would say it, such as `line 17`. It may be given any bytes.
    fn display_id(id: &[u8]) -> String {
        id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Lets go of the input. Not called after a crash.
    fn close(self) {}
}

/// A source that adds records and errors to the queue as they arrive.
///
/// ```
/// use penstock_sdk::*;
///
/// struct Numbers(u64);
///
/// impl SourceBase for Numbers {
///     type Settings = NoSettings;
///
///     fn open(_: NoSettings, _: &Context, _: Resume) -> Result<Self> {
///         Ok(Self(0))
///     }
///
///     fn owns(&self, topic: &str) -> bool {
///         topic == "numbers"
///     }
///
///     fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
///         id.len() == 8
///     }
///
///     fn topics(&mut self) -> Result<Vec<Topic>> {
///         Ok(vec![Topic::new("numbers")])
///     }
/// }
///
/// impl PushSource for Numbers {
///     fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
///         while queue.has_room() {
///             self.0 += 1;
///             let id = self.0.to_be_bytes();
///             let record = Record::new("numbers", &id, &id);
///             if self.0 == 13 {
///                 queue.notify_error(Error::bad_record("unlucky", "thirteen"), Some(record));
///             } else {
///                 queue.consume(record);
///             }
///         }
///         Ok(Progress::More)
///     }
/// }
///
/// export_push_source!(Numbers);
/// ```
pub trait PushSource: SourceBase {
    /// One turn, which adds what has arrived for as long as [`Queue::has_room`].
    ///
    /// It should return within about 100 ms, since acknowledgements and seeks come between turns.
    /// While the reader is held up, turns go on about once a second with no room, so that the
    /// source can keep its connection alive. An error enters the queue behind what was added.
    fn push(&mut self, queue: &mut Queue) -> Result<Progress>;
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There may be more at once.
    More,
    /// Nothing for now; come back within this time.
    Idle(Duration),
    /// The input has ended.
    Finished,
}

/// What a source can do. By default it neither resumes nor seeks, and is acknowledged
/// cumulatively.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub(crate) resume: bool,
    pub(crate) seek: bool,
    pub(crate) single_acknowledgements: bool,
    pub(crate) unordered: bool,
    pub(crate) offsets: bool,
}

impl Abilities {
    /// It can go on after a saved id. Without this no position is saved, and ids need only rise
    /// within one instance.
    #[must_use]
    pub const fn resume(self) -> Self {
        Self {
            resume: true,
            ..self
        }
    }

    /// It implements [`SourceBase::seek`].
    #[must_use]
    pub const fn seek(self) -> Self {
        Self { seek: true, ..self }
    }

    /// It needs [`SourceBase::acknowledge`] for each record, in place of a cumulative one.
    #[must_use]
    pub const fn single_acknowledgements(self) -> Self {
        Self {
            single_acknowledgements: true,
            ..self
        }
    }

    /// Its ids may fall after each [`Queue::flush`], as on a shared subscription. There is no
    /// position then, and each record is acknowledged singly.
    #[must_use]
    pub const fn unordered(self) -> Self {
        Self {
            unordered: true,
            ..self
        }
    }

    /// Its topics are named `STREAM-PARTITION`, and its ids are offsets in eight bytes, big-endian.
    /// Dead letters then name a record as other tools do.
    #[must_use]
    pub const fn offsets(self) -> Self {
        Self {
            offsets: true,
            ..self
        }
    }
}

/// Where to move a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// The oldest record is read next.
    Earliest,
    /// Only records that arrive from now on are read.
    Latest,
    /// This record is read next.
    At(Vec<u8>),
    /// The record after this one is read next.
    After(Vec<u8>),
    /// The first record at or after this time, in milliseconds since the Unix epoch.
    Time(i64),
}

/// The state of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// The id of its newest record, if that is known.
    pub last_id: Option<Vec<u8>>,
    /// How much has yet to be read, if that is known.
    pub backlog: Option<Backlog>,
}

impl Topic {
    /// A topic of which nothing more is known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            last_id: None,
            backlog: None,
        }
    }

    /// Adds the id of its newest record.
    #[must_use]
    pub fn with_last_id(self, id: impl Into<Vec<u8>>) -> Self {
        Self {
            last_id: Some(id.into()),
            ..self
        }
    }

    /// Adds how much has yet to be read.
    #[must_use]
    pub fn with_backlog(self, backlog: Backlog) -> Self {
        Self {
            backlog: Some(backlog),
            ..self
        }
    }
}

/// An amount of unread input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// In records.
    Records(u64),
    /// In bytes.
    Bytes(u64),
}
