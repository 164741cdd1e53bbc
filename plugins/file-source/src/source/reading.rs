//! Reads the contents that a scan found work for, one at a time.

use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::{
    Discard, Id, Input, QueueOutput, ReadError, ReadResult, Status,
};
use penstock_sdk::{Cause, Queue};

use super::state::{FileSource, Reading, Rows};
use crate::deadline;
use crate::last_line::{self, LastLine, PAUSE, UPLOAD_PAUSE};
use crate::open_file::OpenFile;
use crate::registry::{Checked, Content, Fate, Place, Registry, Serial, Work};

/// A last line that is still growing after this many waits holds up neither the end of the run nor
/// the next content of its topic.
const MOST_WAITS: u8 = 2;

/// How often a file is asked again whether its writer is done.
const RECHECK: Duration = Duration::from_secs(1);

impl FileSource {
    /// Takes one step in the present file, or else in the next. Says if it is to be waited for.
    pub(super) fn read(&mut self, queue: &mut Queue) -> Option<Duration> {
        let reading = self.reading.take().or_else(|| self.next())?;
        let (serial, outcome) = match reading {
            Reading::Opening(serial, mut work) => match deadline::run(work.as_mut()) {
                Some(opened) => (serial, opened.and_then(|it| self.begin(serial, it, queue))),
                None => {
                    self.reading = Some(Reading::Opening(serial, work));
                    return None;
                }
            },
            Reading::Rows(rows) => (rows.serial, self.go_on(rows, queue).map(|()| None)),
        };
        outcome.unwrap_or_else(|error| {
            self.on_error(serial, error);
            None
        })
    }

    fn next(&mut self) -> Option<Reading> {
        let serial = self.ready.pop_front()?;
        let mut registry = self.shared.registry();
        let name = registry[serial].name.clone();
        let holds_up = |older: &Content| match older.work {
            Work::Later(_) if older.is_ready => older.waits < MOST_WAITS,
            work => work == Work::Due || !older.is_ready,
        };
        let mut older = (registry.topics[&name].contents.iter()).take_while(|&&it| it != serial);
        if older.any(|&older| holds_up(&registry[older])) {
            return None;
        }
        registry.topic(&name).last_turn = Some(Instant::now());
        let (content, shared) = (registry[serial].clone(), self.shared.clone());
        let found = content.found()?;
        let work = async move { content.open(&found, &shared.config, &shared.deadline).await };
        Some(Reading::Opening(serial, Box::pin(work)))
    }

    fn begin(
        &mut self,
        serial: Serial,
        opened: OpenFile,
        queue: &mut Queue,
    ) -> ReadResult<Option<Duration>> {
        let shared = self.shared.clone();
        let (config, registry) = (&shared.config, &mut *shared.registry());
        if registry[serial].has_other_text(&opened) {
            return Err(ReadError::Changed);
        }
        if registry[serial].sample.is_none() && registry[serial].rest_on(&opened, config)? {
            registry.touch(serial);
        }
        registry.hold(serial, opened.clone());
        let content = &registry[serial];
        let last_line = last_line::judge(content, &opened, is_superseded(registry, serial), config);
        // The next file waits too, so that the order of names is kept.
        if let LastLine::Fresh(wait) = last_line
            && !config.follow
            && content.waits < MOST_WAITS
        {
            self.ready.push_front(serial);
            return Ok(Some(wait + Duration::from_millis(1)));
        }
        let generation = content.position.generation;
        registry.switch_to(serial);
        if registry[serial].position.generation != generation {
            registry.touch(serial);
        }
        let content = &registry[serial];
        let began_at = content.position;
        let reader = content.reader(opened, config, matches!(last_line, LastLine::Whole))?;
        registry.save_contents(queue, usize::MAX);
        let Some(reader) = reader else {
            self.announce(registry, serial, queue);
            self.end(registry, serial, false, &last_line);
            return Ok(None);
        };
        self.reading = Some(Reading::Rows(Box::new(Rows {
            serial,
            reader,
            began_at,
            last_line,
        })));
        Ok(None)
    }

    fn go_on(&mut self, mut rows: Box<Rows>, queue: &mut Queue) -> ReadResult<()> {
        let shared = self.shared.clone();
        let (serial, registry) = (rows.serial, &mut *shared.registry());
        let (reader, deadline) = (&mut rows.reader, shared.deadline.get());
        let status = if registry[serial].skip_to.is_some() {
            reader.read(&mut Discard, deadline)
        } else {
            let topic = registry.topic(&registry[serial].name.clone());
            let layout = reader.layout().clone();
            let mut output = QueueOutput::new(queue, &topic.label).with_schema(layout.schema());
            let status = reader.read(&mut output, deadline);
            // The host has the last record's id already.
            if let Some(id) = reader.last_record() {
                topic.take_news(id);
            }
            status
        };
        registry[serial].follow(reader);
        self.announce(registry, serial, queue);
        let has_grown = reader.input().has_grown() && reader.read_to() < reader.input().size();
        match status? {
            Status::Paused => self.reading = Some(Reading::Rows(rows)),
            Status::AtEnd => self.end(registry, serial, has_grown, &rows.last_line),
        }
        Ok(())
    }

    /// Tells the host of a position that has moved without a record.
    fn announce(&self, registry: &mut Registry, serial: Serial, queue: &mut Queue) {
        let (name, position) = (registry[serial].name.clone(), registry[serial].position);
        let config = &self.shared.config;
        if (config.follow || config.start_at_latest || position != Id::start_of(0))
            && let Some((label, id)) = registry.topic(&name).take_news(position)
        {
            queue.advance(label, id);
        }
    }

    /// Notes that a content has been read as far as it can be for now. `has_grown` says that the
    /// file has grown since the scan, behind a last row that is still unread.
    fn end(&mut self, registry: &mut Registry, serial: Serial, has_grown: bool, last: &LastLine) {
        let (follows, is_superseded) = (self.shared.config.follow, is_superseded(registry, serial));
        let content = &mut registry[serial];
        let mut is_news = content.fate == Fate::Refused;
        if is_news {
            content.fate = Fate::Usual;
        }
        let is_whole = matches!(last, LastLine::Whole) && !has_grown;
        if content.skip_to.take().is_some() {
            content.review();
            self.ready.push_front(serial);
            is_news = true;
        } else if is_whole || content.unread() == 0 {
            let position = content.position;
            if let Some(sample) = content.sample.as_mut().filter(|it| !it.ends_at(&position)) {
                sample.end_at(&position);
                is_news = true;
            }
            content.review();
            content.was_written = false;
            content.handle.take_if(|handle| handle.opened.is_archive());
        } else {
            if is_superseded || !follows {
                content.waits = content.waits.saturating_add(1);
            }
            content.was_written |= matches!(last, LastLine::Written);
            let wait = match last {
                LastLine::Fresh(wait) if content.place == Place::Named => PAUSE.min(*wait),
                LastLine::Fresh(wait) => RECHECK.min(*wait),
                _ => RECHECK,
            };
            content.work = match follows {
                true => Work::Later(Instant::now() + wait),
                false if has_grown && content.waits <= MOST_WAITS => Work::Due,
                false => Work::Done,
            };
            self.is_waiting |= content.work == Work::Due;
            let is_long = content.work == Work::Done || content.clock.quiet() >= UPLOAD_PAUSE;
            if is_long && !std::mem::replace(&mut content.is_warned, true) {
                eprintln!(
                    "warning: {:?}: the last line or record has not ended and may still grow, so it is held back; set `settle` to take a file as whole once it is quiet",
                    content.path
                );
            }
        }
        if is_news {
            registry.touch(serial);
        }
    }

    fn on_error(&mut self, serial: Serial, error: ReadError) {
        let mut registry = self.shared.registry();
        let content = &mut registry[serial];
        match error {
            ReadError::Changed => {
                content.checked = Checked::Doubtful;
                self.is_waiting = true;
            }
            ReadError::Unfinished(_)
                if content.clock.quiet() < last_line::patience(&self.shared.config) =>
            {
                content.work = Work::Later(Instant::now() + RECHECK);
                self.is_waiting = true;
            }
            ReadError::Unfinished(error) | ReadError::Failed(error) => {
                // If a handler lets the pipeline go on, the file is left until it changes.
                if error.cause == Cause::Fatal {
                    (content.work, content.fate, content.handle) =
                        (Work::Done, Fate::Refused, None);
                    registry.touch(serial);
                }
                self.is_waiting |= error.cause != Cause::Fatal;
                self.errors.push_back((error, Vec::new()));
            }
        }
    }
}

fn is_superseded(registry: &Registry, serial: Serial) -> bool {
    let contents = &registry.topics[&registry[serial].name].contents;
    (contents.iter().rev().take_while(|&&later| later != serial))
        .any(|&later| registry[later].seen.is_some_and(|seen| seen.size > 0))
}
