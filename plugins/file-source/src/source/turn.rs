//! One turn: survey when it is time, and read what the survey found.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use penstock_sdk::{Cause, Error, Progress, PushSource, Queue, Record, Result};

use super::{FileSource, Reading, Surveying};
use crate::budget;
use crate::id::{Id, IdBuffer};
use crate::read::{Discard, Output, Turn};
use crate::survey::survey;
use crate::trouble::Trouble;

/// Leaves a margin below the 100 ms within which a turn should end.
const TURN: Duration = Duration::from_millis(50);

/// The wait between looks at idle files doubles from the first to the second, so that a busy log
/// has little delay and a quiet one costs little.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// While there is plenty to read, new and rotated files are looked for this often.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);

/// Surveys of many files are spaced so that they take one part in this many of the time, up to
/// the longest interval.
const SURVEY_SHARE: u32 = 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// Followed files that are kept open. Handles are scarce in the sandbox.
const OPEN_FILES: usize = 16;

/// Far more files than can be deleted while the acknowledgement of one is under way.
const FORGOTTEN: usize = 10_000;

impl PushSource for FileSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.budget.renew(TURN);
        (self.has_pumped, self.last_seek) = (true, None);
        let mut has_surveyed = false;
        loop {
            if self.survey.is_some() || self.is_survey_due(queue, has_surveyed) {
                if !self.survey()? {
                    return Ok(Progress::More);
                }
                has_surveyed = true;
            }
            // Files are passed over first and saved together, or a crash would leave some unmarked.
            let next = self
                .reading
                .as_ref()
                .map(|reading| &reading.name)
                .or(self.ready.front());
            if self.has_news && next.is_none_or(|name| self.state.topics[name].skip_to.is_none()) {
                self.announce(queue);
            }
            if self.reading.is_none() && self.ready.is_empty() {
                if let Some(progress) = self.rest() {
                    return Ok(progress);
                }
            } else if queue.has_room() {
                self.pause = Duration::ZERO;
                self.read(queue)?;
            }
            if !queue.has_room() || self.budget.is_spent() {
                return Ok(Progress::More);
            }
        }
    }
}

impl FileSource {
    fn is_survey_due(&self, queue: &Queue, has_surveyed: bool) -> bool {
        let Some((ended, cost)) = self.surveyed else {
            return true;
        };
        let spacing = LONGEST_INTERVAL.min(cost * SURVEY_SHARE);
        match &self.reading {
            _ if has_surveyed => false,
            None if self.ready.is_empty() => {
                (self.config.follow || self.state.is_waiting)
                    && (spacing <= LONGEST_PAUSE || ended.elapsed() >= spacing)
            }
            _ if !self.config.follow => false,
            // A reader in the middle of a huge line would have to begin it again.
            Some(reading) if reading.reader.position == reading.began_at && queue.has_room() => {
                false
            }
            _ => ended.elapsed() >= spacing.max(BUSY_INTERVAL),
        }
    }

    /// Starts or goes on with a survey, and says whether it has ended.
    pub(super) fn survey(&mut self) -> Result<bool> {
        (self.reading, self.surveyed) = (None, None);
        let surveying = self.survey.get_or_insert_with(|| Surveying {
            work: Box::pin(survey(
                self.config.clone(),
                self.budget.clone(),
                self.state.clone(),
            )),
            started: Instant::now(),
        });
        let Some(outcome) = budget::run(surveying.work.as_mut()) else {
            return Ok(false);
        };
        let cost = surveying.started.elapsed();
        self.survey = None;
        self.state = outcome?;
        (self.surveyed, self.has_news) = (Some((Instant::now(), cost)), true);

        let follows = self.config.follow;
        let mut ready: Vec<_> = self
            .state
            .topics
            .iter()
            .filter(|(_, topic)| topic.has_work())
            .collect();
        ready.sort_by_key(|(_, topic)| {
            (topic.skip_to.is_none(), topic.last_turn.filter(|_| follows))
        });
        self.ready = ready.into_iter().map(|(name, _)| name.clone()).collect();
        // Handles move between topics along with their files.
        let mut holders: Vec<_> = self
            .state
            .topics
            .iter()
            .filter(|(_, topic)| topic.handle.is_some())
            .collect();
        holders.sort_by_key(|(_, topic)| topic.last_turn);
        self.handles = holders.into_iter().map(|(name, _)| name.clone()).collect();
        Ok(true)
    }

    /// Tells the host of the positions that moved without a record, and of topics that are gone.
    fn announce(&mut self, queue: &mut Queue) {
        self.has_news = false;
        for warning in self.state.warnings.drain(..) {
            eprintln!("warning: {warning}");
        }
        let config = &*self.config;
        let mut topics: Vec<_> = self
            .state
            .topics
            .iter_mut()
            .filter(|(_, topic)| topic.is_ready)
            .collect();
        // A commit may end between any two. In a chain of rotated files, each position must be
        // saved under its new name before the next one overwrites it under the old.
        topics.sort_by_key(|(_, topic)| {
            (
                topic.position.end == 0,
                topic.seen.map(|seen| (seen.created, seen.modified)),
            )
        });
        for (name, topic) in topics {
            let matters =
                config.follow || config.start_at_latest || topic.position != Id::start_of(0);
            if matters && let Some(id) = topic.take_news(config) {
                queue.advance(name, id);
            }
        }
        if config.start_at_latest
            && !self.has_begun
            && self
                .state
                .topics
                .values()
                .all(|topic| topic.sent.is_empty())
        {
            // With no file to hold a position, the pattern itself marks that this run took place.
            queue.advance(&config.pattern.text, &Id::start_of(0).to_bytes(None));
            self.state.first_generation = self.state.first_generation.max(1);
            self.has_begun = true;
        }
        for name in self.state.gone.drain(..) {
            queue.forget(&name);
            push_bounded(&mut self.forgotten, name, FORGOTTEN);
        }
    }

    /// What to say when nothing is left to read, or `None` if another survey is needed first.
    fn rest(&mut self) -> Option<Progress> {
        let (_, cost) = self.surveyed?;
        if !self.config.follow && !self.state.is_waiting {
            return Some(Progress::Finished);
        }
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Some(Progress::Idle(
            self.pause.max(LONGEST_PAUSE.min(cost * SURVEY_SHARE)),
        ))
    }

    /// Reads on in the present file, or else in the next.
    fn read(&mut self, queue: &mut Queue) -> Result<()> {
        let reading = self.reading.take();
        let Some(name) = reading
            .as_ref()
            .map(|reading| reading.name.clone())
            .or_else(|| self.ready.pop_front())
        else {
            return Ok(());
        };
        let outcome = self.read_topic(&name, reading, queue);
        let (is_finished, result) = match outcome {
            Ok(Turn::Paused) => return Ok(()),
            Ok(Turn::Done) => (true, Ok(())),
            Ok(Turn::Grew) | Err(Trouble::Changed) => (false, Ok(())),
            // If a handler lets the pipeline go on, the file is left until it changes.
            Err(Trouble::Failed(error)) => (error.cause == Cause::Fatal, Err(error)),
        };
        match self.state.topics.get_mut(&name) {
            Some(topic) if is_finished => {
                topic.finished = topic.seen.map(|seen| (seen, topic.is_whole));
                // What comes after a file that has lost its name is for a survey to say.
                if topic.is_whole && (topic.path != name || topic.is_detached) {
                    self.surveyed = None;
                }
            }
            _ => self.surveyed = None,
        }
        result
    }

    fn read_topic(
        &mut self,
        name: &str,
        reading: Option<Reading>,
        queue: &mut Queue,
    ) -> Result<Turn, Trouble> {
        let topic = self.state.topics.get_mut(name).ok_or(Trouble::Changed)?;
        topic.last_turn = Some(Instant::now());
        let mut reading = match reading {
            Some(reading) => reading,
            None => {
                let opened = topic.open(&topic.path, topic.seen.ok_or(Trouble::Changed)?)?;
                if self.config.follow {
                    topic.handle = Some(opened.file.clone());
                }
                let reader = topic.reader(name, opened, &self.config);
                let began_at = topic.position;
                self.keep_open(name);
                let Some(reader) = reader? else {
                    return Ok(self.end_skip(name, Turn::Done));
                };
                Reading {
                    name: name.to_owned(),
                    reader,
                    began_at,
                }
            }
        };
        let topic = self.state.topics.get_mut(name).ok_or(Trouble::Changed)?;
        let reader = &mut reading.reader;
        let turn = if topic.skip_to.is_some() {
            let turn = reader.read(&mut Discard, &self.budget);
            topic.follow(reader);
            turn
        } else {
            let mut delivery = Delivery {
                queue,
                topic: name,
                id: [0; _],
            };
            let turn = reader.read(&mut delivery, &self.budget);
            topic.follow(reader);
            if let Some(id) = reader
                .last_record
                .map(|id| id.to_bytes(None))
                .filter(|id| *id > topic.sent)
            {
                topic.sent = id;
            }
            if topic.position != reading.began_at
                && let Some(id) = topic.take_news(&self.config)
            {
                queue.advance(name, id);
            }
            turn
        }?;
        if turn == Turn::Paused {
            self.reading = Some(reading);
            return Ok(turn);
        }
        Ok(self.end_skip(name, turn))
    }

    /// If the topic was being passed over, that is over now, and what lies beyond is to be read.
    fn end_skip(&mut self, name: &str, turn: Turn) -> Turn {
        match self
            .state
            .topics
            .get_mut(name)
            .and_then(|topic| topic.skip_to.take())
        {
            Some(_) => {
                self.ready.push_back(name.to_owned());
                Turn::Paused
            }
            None => turn,
        }
    }

    /// Notes that a topic holds a handle, and closes the idlest one if there are too many.
    fn keep_open(&mut self, name: &str) {
        self.handles.retain(|holder| holder != name);
        let idlest = push_bounded(&mut self.handles, name.to_owned(), OPEN_FILES);
        if let Some(topic) = idlest.and_then(|name| self.state.topics.get_mut(&name))
            && !topic.is_detached
        {
            topic.handle = None;
        }
    }
}

/// Gives the name that had to make room, if one did.
fn push_bounded(names: &mut VecDeque<String>, name: String, most: usize) -> Option<String> {
    names.push_back(name);
    (names.len() > most).then(|| names.pop_front())?
}

struct Delivery<'a> {
    queue: &'a mut Queue,
    topic: &'a str,
    id: IdBuffer,
}

impl Output for Delivery<'_> {
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    #[inline(always)]
    fn record(&mut self, id: &Id, value: &[u8]) {
        self.queue
            .consume(Record::new(self.topic, id.write(&mut self.id), value));
    }

    fn failure(&mut self, id: &Id, error: Error, value: &[u8]) {
        let record = Record::new(self.topic, id.write(&mut self.id), value);
        self.queue.notify_error(error, Some(record));
    }

    fn warn(&mut self, message: &str) {
        eprintln!("warning: {:?}: {message}", self.topic);
    }
}
