//! Runs a source of any style behind the calls of the contract.

use std::time::Duration;

use super::{Position, Progress, Queue, Resume, SourceBase};
use crate::{Context, Error, Result, code, settings};

/// A turn ends after this long, so that acknowledgements and seeks are not kept waiting.
pub(super) const TURN: Duration = Duration::from_millis(50);

/// What differs between the ways to write a source.
pub trait Style<T>: 'static {
    fn new(resume: &Resume, queue: &mut Queue) -> Self
    where
        Self: Sized;

    fn pump(&mut self, source: &mut T, queue: &mut Queue) -> Result<Progress>;

    fn sought(&mut self, _topic: &str) {}

    fn acknowledged(&mut self, _source: &mut T, _queue: &Queue, _topic: &str) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Driver<T> {
    pub(crate) source: T,
    pub(crate) queue: Queue,
    style: Box<dyn Style<T>>,
}

impl<T: SourceBase> Driver<T> {
    pub(crate) fn open<S: Style<T>>(
        config: &str,
        context: &Context,
        resume: Resume,
    ) -> Result<Self> {
        let mut queue = Queue::new(context.state());
        let style = Box::new(S::new(&resume, &mut queue));
        let source = T::open(settings::parse(config)?, context, resume)?;
        Ok(Self {
            source,
            queue,
            style,
        })
    }

    pub(crate) fn pump(&mut self, room: u64) -> Result<Progress> {
        self.queue.set_room(room);
        let progress = self.style.pump(&mut self.source, &mut self.queue);
        self.queue.flush();
        progress
    }

    pub(crate) fn seek(&mut self, topic: &str, position: &Position) -> Result<()> {
        let id = match position {
            Position::At(id) | Position::After(id) => Some(id.as_slice()),
            Position::Earliest | Position::Latest | Position::Time(_) => None,
        };
        self.check(topic, id)?;
        self.queue.set_room(0);
        let outcome = self.source.seek(topic, position, &mut self.queue);
        self.queue.flush();
        outcome?;
        if let Some(acks) = &mut self.queue.acks {
            acks.seek(topic, position);
        }
        self.style.sought(topic);
        Ok(())
    }

    pub(crate) fn run_command(&mut self, name: &str, arguments: &[String]) -> Result<String> {
        self.queue.set_room(0);
        let output = self.source.run_command(name, arguments, &mut self.queue);
        self.queue.flush();
        output
    }

    pub(crate) fn acknowledge(&mut self, topic: &str, id: &[u8], cumulative: bool) -> Result<()> {
        self.check(topic, Some(id))?;
        if cumulative {
            self.source.acknowledge_cumulative(topic, id)?;
        } else {
            self.source.acknowledge(topic, id)?;
        }
        if let Some(acks) = &mut self.queue.acks {
            acks.acknowledge(topic, id, cumulative);
        }
        self.style
            .acknowledged(&mut self.source, &self.queue, topic)
    }

    fn check(&self, topic: &str, id: Option<&[u8]>) -> Result<()> {
        if !self.source.owns(topic) {
            let message = format!("this source does not read the topic {topic:?}");
            return Err(Error::fatal(code::NOT_OWNED, message));
        }
        if id.is_some_and(|id| !self.source.is_valid_id(topic, id)) {
            let message = format!("that is not an id of the topic {topic:?}");
            return Err(Error::fatal(code::INVALID_ID, message));
        }
        Ok(())
    }
}
