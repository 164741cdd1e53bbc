//! The plugin as the host sees it.

mod reading;
mod report;
mod seek;
mod turn;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::{
    Abilities, Context, Error, Location, Position, Queue, Result, Resume, SourceBase, code,
};

use self::reading::Reading;
use crate::budget::{self, Budget};
use crate::catalog::{Catalog, Serial};
use crate::disk::Entry;
use crate::id::Id;
use crate::links::Links;
use crate::settings::{Config, Settings};
use crate::survey::{Findings, Recall};
use crate::trouble::Trouble;

/// `open`, and a run of seeks, work for this long at most and leave the rest to later turns. It
/// is well within the host's limit on a call.
const LONG_CALL: Duration = Duration::from_millis(1500);

/// Seeks that follow each other this closely came in one call, and share its time.
const SAME_CALL: Duration = Duration::from_millis(5);

/// What the source shares with work that lasts for several calls.
pub struct Shared {
    pub config: Config,
    pub links: Links,
    pub budget: Budget,
    pub catalog: RefCell<Catalog>,
}

pub struct FileSource {
    shared: Rc<Shared>,
    survey: Option<Surveying>,
    /// When the last survey ended and how long it will do, or `None` if one is needed now.
    surveyed: Option<(Instant, Duration)>,
    /// When a survey last found a new file.
    last_arrival: Option<Instant>,
    recall: Recall,
    /// Another survey is needed once there is nothing to read.
    is_waiting: bool,
    /// The failures that have yet to be reported, each with the contents that it says are lost.
    troubles: VecDeque<(Error, Vec<Serial>)>,
    /// The lost contents of the failure that is being decided.
    undecided: Option<Vec<Serial>>,
    /// The contents that the last survey found work for, in the order in which they are read.
    ready: VecDeque<Serial>,
    reading: Option<Reading>,
    /// Acknowledgements may still come for these.
    forgotten: VecDeque<Rc<str>>,
    has_pumped: bool,
    /// How long to wait when there is next nothing to read.
    pause: Duration,
    last_seek: Option<Instant>,
}

struct Surveying {
    work: Pin<Box<dyn Future<Output = Findings>>>,
    started: Instant,
}

impl SourceBase for FileSource {
    type Settings = Settings;

    fn reads(settings: &Settings) -> Vec<Location> {
        let (setting, uri) = ("path", format!("file:{}", settings.path));
        vec![Location { setting, uri }]
    }

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<FileSource> {
        let config = settings.check()?;
        let pattern = &config.pattern;
        context.require_read(&pattern.text)?;
        let (links, budget) = (Links::new(context), Budget::new(LONG_CALL));
        let catalog = Catalog::load(&context.state(), &resume, &config, &links)?;
        let first = budget::run(pin!(pattern.list(1, &links, &budget)));
        if let Some(first) = first.filter(|first| first.files.is_empty()) {
            match first.faults.into_values().next() {
                // A run reports the others from a turn, where a handler may let it go on.
                Some(error) if context.is_check() || error.code == code::INVALID_CONFIG => {
                    return Err(error);
                }
                None if !config.may_be_empty && !catalog.is_owed() => {
                    return Err(Error::invalid_config(format!(
                        "no file matches path = {:?}; paths are relative to the pipeline file, and on_empty = \"ok\" allows there to be none",
                        pattern.text
                    )));
                }
                _ => {}
            }
        }
        let mut source = FileSource {
            shared: Rc::new(Shared {
                config,
                links,
                budget,
                catalog: RefCell::new(catalog),
            }),
            survey: None,
            surveyed: None,
            last_arrival: None,
            recall: Recall::default(),
            is_waiting: false,
            troubles: VecDeque::new(),
            undecided: None,
            ready: VecDeque::new(),
            reading: None,
            forgotten: VecDeque::new(),
            has_pumped: false,
            pause: Duration::ZERO,
            last_seek: None,
        };
        if !context.is_check() {
            source.survey();
        }
        Ok(source)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, label: &str) -> bool {
        let Shared { config, links, .. } = &*self.shared;
        let pattern = &config.pattern;
        let name = self.name_of(label);
        match self.shared.catalog.borrow().topics.get(&name) {
            Some(topic) if !topic.is_dormant => *topic.label == *label,
            _ if label == pattern.text => pattern.is_literal() || !self.lost(None).is_empty(),
            _ => {
                (pattern.matches(label) && matches!(links.look(label), Ok((Entry::File(_), _))))
                    || self.forgotten.iter().any(|gone| **gone == *label)
                    || self.shared.catalog.borrow().is_going(label)
            }
        }
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        Id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<penstock_sdk::Topic>> {
        Ok(self.report())
    }

    fn seek(&mut self, label: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        if self.last_seek.is_none_or(|last| last.elapsed() > SAME_CALL) {
            self.shared.budget.renew(LONG_CALL);
        }
        (self.survey, self.surveyed, self.reading) = (None, None, None);
        (self.recall, self.undecided) = (Recall::default(), None);
        self.troubles.clear();
        let sought = self.sought(label, position);
        self.last_seek = Some(Instant::now());
        let id = sought.map_err(|trouble| match trouble {
            Trouble::Changed => Error::transient(
                code::UNAVAILABLE,
                format!("{label:?} changed during the seek; try again"),
            ),
            Trouble::Unfinished(error) | Trouble::Failed(error) => error,
        })?;
        let mut catalog = self.shared.catalog.borrow_mut();
        catalog.keep(label);
        catalog.save_notes(queue, usize::MAX);
        queue.advance(label, &id);
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        Id::parse(id).map_or_else(|| "unknown position".to_owned(), |(id, _)| id.to_string())
    }
}

impl FileSource {
    /// The name of the file that the host knows by this label.
    fn name_of(&self, label: &str) -> Rc<str> {
        let Shared { config, links, .. } = &*self.shared;
        let name = links.respell(label, &config.pattern.root);
        match self.shared.catalog.borrow().topics.get_key_value(&*name) {
            Some((name, topic)) if *topic.label == *label => name.clone(),
            _ => label.into(),
        }
    }
}
