use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Command, Position, Queue, Resume, Topic};
use crate::{Context, Error, Location, Result, code};

/// What every source has. Add one of [`Source`](crate::Source), [`PushSource`](crate::PushSource)
/// and [`BatchPushSource`](crate::BatchPushSource).
pub trait SourceBase: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// The commands that [`run_command`](Self::run_command) takes.
    const COMMANDS: &'static [Command] = &[];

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

    /// Runs one of [`COMMANDS`](Self::COMMANDS) between turns, and gives text for the operator. It
    /// adds no records. What it passes to [`Queue::set_state`] is saved before the operator sees that.
    fn run_command(
        &mut self,
        name: &str,
        arguments: &[String],
        queue: &mut Queue,
    ) -> Result<String> {
        let _ = (arguments, queue);
        Err(Error::fatal(
            code::UNSUPPORTED,
            format!("this source has no command {name:?}"),
        ))
    }

    /// Makes a record's value from what an operator has mended. It is asked, with no grants, for a
    /// failed record whose error had the detail `form`, and is given all of that error's details.
    fn parse(
        settings: Self::Settings,
        details: &[(String, String)],
        raw: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let _ = (settings, details);
        Ok(raw)
    }

    /// An id as a person would say it, such as `line 17`. It may be given any bytes.
    fn display_id(id: &[u8]) -> String {
        id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Lets go of the input. Not called after a crash.
    fn close(self) {}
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
    pub(crate) awaited: bool,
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

    /// Someone waits for each acknowledgement, so the host never puts a commit off to gather more
    /// records. A source that does not resume is taken to be so.
    #[must_use]
    pub const fn awaited(self) -> Self {
        Self {
            awaited: true,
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
