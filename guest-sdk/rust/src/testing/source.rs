use serde_json::Value;

use crate::source::driver::{Driver, Style};
use crate::source::{Event, Pull, Push, Tasks};
use crate::{
    BatchPushSource, Context, Position, Progress, PushSource, Result, Resume, Source, SourceBase,
};

/// The most room that the host gives to a turn.
const ROOM: u64 = 4 << 20;

/// Calls a source as the host would, and records what it adds to the queue.
pub struct SourceRunner<T>(Driver<T>);

impl<T: SourceBase> SourceRunner<T> {
    /// Opens a [`Source`].
    pub fn pull(config: Value, context: &Context, resume: Resume) -> Result<Self>
    where
        T: Source,
    {
        Self::open::<Pull>(config, context, resume)
    }

    /// Opens a [`PushSource`].
    pub fn push(config: Value, context: &Context, resume: Resume) -> Result<Self>
    where
        T: PushSource,
    {
        Self::open::<Push>(config, context, resume)
    }

    /// Opens a [`BatchPushSource`].
    pub fn batch_push(config: Value, context: &Context, resume: Resume) -> Result<Self>
    where
        T: BatchPushSource,
    {
        Self::open::<Tasks<T>>(config, context, resume)
    }

    fn open<S: Style<T>>(config: Value, context: &Context, resume: Resume) -> Result<Self> {
        let mut driver = Driver::open::<S>(&config.to_string(), context, resume)?;
        driver.queue.recorded = Some(Vec::new());
        Ok(Self(driver))
    }

    /// The source itself.
    pub fn source(&mut self) -> &mut T {
        &mut self.0.source
    }

    /// Runs one turn with room for this many bytes.
    pub fn pump(&mut self, room: u64) -> Result<Progress> {
        self.0.pump(room)
    }

    /// Runs turns until the source is idle, ends or fails, and takes the events. A turn's own
    /// error is the last of them.
    pub fn drain(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let progress = self.pump(ROOM);
            let added = self.take_events();
            let failed = added
                .iter()
                .any(|event| matches!(event, Event::Error(_, None)));
            events.extend(added);
            match progress {
                Ok(Progress::More) if !failed => continue,
                Ok(_) => {}
                Err(error) => events.push(Event::Error(error, None)),
            }
            return events;
        }
    }

    /// Takes what was added since the last time.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.0
            .queue
            .recorded
            .replace(Vec::new())
            .unwrap_or_default()
    }

    /// Moves a topic as an operator does, which drops its origin.
    pub fn seek(&mut self, topic: &str, position: Position) -> Result<()> {
        let state = self.0.queue.state();
        let origin = state.take_origin(topic);
        self.0.seek(topic, &position).inspect_err(|_| {
            origin.inspect(|origin| state.set_origin(topic, origin));
        })
    }

    /// Runs an operator's command.
    pub fn run_command(&mut self, name: &str, arguments: &[&str]) -> Result<String> {
        let arguments: Vec<_> = arguments.iter().map(|&it| it.to_owned()).collect();
        self.0.run_command(name, &arguments)
    }

    /// Acknowledges one record.
    pub fn acknowledge(&mut self, topic: &str, id: &[u8]) -> Result<()> {
        self.0.acknowledge(topic, id, false)
    }

    /// Acknowledges a record and all before it.
    pub fn acknowledge_cumulative(&mut self, topic: &str, id: &[u8]) -> Result<()> {
        self.0.acknowledge(topic, id, true)
    }

    /// Closes the source.
    pub fn close(self) {
        self.0.source.close();
    }
}
