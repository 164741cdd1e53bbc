//! The plugin as the host sees it.

mod report;
mod turn;

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::{Abilities, Context, Error, Position, Queue, Result, Resume, SourceBase, code};

use crate::budget::{self, Budget};
use crate::disk::{self, Entry};
use crate::id::Id;
use crate::read::{Discard, Reader, Turn};
use crate::seek;
use crate::settings::{Config, Settings};
use crate::survey::State;
use crate::topic::Topic;
use crate::trouble::Trouble;

/// `open`, and a run of seeks, work for this long at most and leave the rest to later turns. It
/// is well within the host's limit on a call.
const LONG_CALL: Duration = Duration::from_millis(1500);

/// Seeks that follow each other this closely came in one call, and share its time.
const SAME_CALL: Duration = Duration::from_millis(5);

pub struct FileSource {
    config: Rc<Config>,
    budget: Budget,
    state: State,
    survey: Option<Surveying>,
    /// When the last survey ended and how long it took, or `None` if one is needed now.
    surveyed: Option<(Instant, Duration)>,
    /// The topics that the last survey found work for, in the order in which they are read.
    ready: VecDeque<String>,
    reading: Option<Reading>,
    /// The host has yet to hear what the last survey found.
    has_news: bool,
    /// The topics that hold a handle, the least recently read first.
    handles: VecDeque<String>,
    /// Acknowledgements may still come for these.
    forgotten: VecDeque<String>,
    /// The host has some position, so the next run will not take itself for the first.
    has_begun: bool,
    has_pumped: bool,
    /// How long to wait when there is next nothing to read.
    pause: Duration,
    last_seek: Option<Instant>,
}

struct Surveying {
    work: Pin<Box<dyn Future<Output = Result<State>>>>,
    started: Instant,
}

struct Reading {
    name: String,
    reader: Reader,
    began_at: Id,
}

impl SourceBase for FileSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<FileSource> {
        let config = settings.check()?;
        let pattern = &config.pattern;
        context.require_read(&pattern.text)?;
        let budget = Budget::new(LONG_CALL);
        let first = budget::run(pin!(pattern.list(1, &budget))).transpose()?;
        if first.is_some_and(|first| first.is_empty()) && !config.may_be_empty {
            return Err(Error::invalid_config(format!(
                "no file matches path = {:?}; paths are relative to the pipeline file, and on_empty = \"ok\" allows there to be none",
                pattern.text
            )));
        }

        let mut state = State::default();
        state.starts_at_latest = config.start_at_latest && resume.is_empty();
        let has_begun = resume.contains_key(&pattern.text);
        for (name, id) in resume {
            if !pattern.matches(&name) || (name == pattern.text && !pattern.is_literal()) {
                continue;
            }
            let (position, stamp) = Id::parse(&id).ok_or_else(|| {
                Error::fatal(
                    code::INVALID_ID,
                    format!("the saved position of {name:?} was made by another plugin, or by a newer version of this one"),
                )
            })?;
            let mut topic = Topic::at(&name, position, stamp);
            topic.sent = id;
            state.topics.insert(name, topic);
        }
        let mut source = FileSource {
            config: Rc::new(config),
            budget,
            state,
            survey: None,
            surveyed: None,
            ready: VecDeque::new(),
            reading: None,
            has_news: false,
            handles: VecDeque::new(),
            forgotten: VecDeque::new(),
            has_begun,
            has_pumped: false,
            pause: Duration::ZERO,
            last_seek: None,
        };
        if !context.is_check() {
            source.survey()?;
        }
        Ok(source)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, name: &str) -> bool {
        let pattern = &self.config.pattern;
        self.state.topics.contains_key(name)
            || (name == pattern.text && (pattern.is_literal() || self.config.start_at_latest))
            || (pattern.matches(name) && matches!(disk::look(name), Ok(Entry::File(_))))
            || self
                .state
                .gone
                .iter()
                .chain(&self.forgotten)
                .any(|gone| gone == name)
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        Id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<penstock_sdk::Topic>> {
        Ok(self.report())
    }

    fn seek(&mut self, name: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        if self.last_seek.is_none_or(|last| last.elapsed() > SAME_CALL) {
            self.budget.renew(LONG_CALL);
        }
        let sought = self.sought(name, position);
        self.last_seek = Some(Instant::now());
        let mut topic = sought.map_err(|trouble| match trouble {
            Trouble::Changed => Error::transient(
                code::UNAVAILABLE,
                format!("{name:?} changed during the seek; try again"),
            ),
            Trouble::Failed(error) => error,
        })?;
        topic.sent.clear();
        if topic.skip_to.is_none() {
            queue.advance(name, topic.take_news(&self.config).unwrap_or_default());
        }
        self.state.gone.retain(|gone| gone != name);
        self.state.topics.insert(name.to_owned(), topic);
        (self.survey, self.surveyed, self.reading) = (None, None, None);
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        Id::parse(id).map_or_else(|| "unknown position".to_owned(), |(id, _)| id.to_string())
    }
}

impl FileSource {
    /// What a topic becomes through a seek. What cannot be verified or skipped in the time of one
    /// call is left to the next survey.
    fn sought(&self, name: &str, position: &Position) -> Result<Topic, Trouble> {
        let (config, budget) = (&*self.config, &self.budget);
        let new = Topic::new(name, self.state.first_generation);
        let present = self.state.topics.get(name).unwrap_or(&new);
        let missing = || {
            Error::fatal(
                code::UNKNOWN_TOPIC,
                format!("there is no file {name:?} to seek in"),
            )
        };
        let id = match position {
            Position::At(id) | Position::After(id) => Id::parse(id).ok_or(Trouble::Changed)?.0,
            Position::Time(_) => {
                let message =
                    "lines have no time to seek by; use earliest, latest, at:ID or after:ID";
                return Err(Error::fatal(code::UNSUPPORTED, message).into());
            }
            Position::Earliest | Position::Latest => {
                let opened = seek::open(name)?.ok_or_else(missing)?;
                let mut topic = Topic::new(
                    name,
                    present.position.generation + u64::from(present.path != name),
                );
                let mut guard = 0;
                if *position == Position::Latest
                    && present.path == name
                    && let Some(known) = budget::run(pin!(present.verify(&opened, budget)))
                        .transpose()?
                        .flatten()
                {
                    (topic, guard) = (present.clone(), known);
                }
                topic.rest_on(name, opened.stat, guard);
                (topic.is_whole, topic.finished, topic.skip_to) = (!config.follow, None, None);
                if *position == Position::Latest {
                    topic.skip_to = Some(opened.stat.size);
                    let mut turn = Turn::Done;
                    if let Some(mut reader) = topic.reader(name, opened, config)? {
                        turn = reader.read(&mut Discard, budget)?;
                        topic.follow(&reader);
                    }
                    topic.skip_to.take_if(|_| turn != Turn::Paused);
                }
                return Ok(topic);
            }
        };
        let (topic, opened) =
            match budget::run(pin!(seek::after(name, present, id, config, budget))) {
                Some(verified) => verified?,
                None => {
                    let opened = seek::open(name)?.filter(|opened| opened.stat.size >= id.end);
                    (
                        Topic::at(name, id, None),
                        opened.ok_or_else(|| seek::not_in_file(name, id))?,
                    )
                }
            };
        if matches!(position, Position::After(_)) {
            return Ok(topic);
        }
        let too_long = || {
            Error::fatal(
                code::UNSUPPORTED,
                format!("{id} is too long to seek back over; seek to after the line before it"),
            )
        };
        budget::run(pin!(seek::step_back(
            topic,
            &opened,
            &Budget::new(LONG_CALL)
        )))
        .ok_or_else(too_long)?
    }
}
