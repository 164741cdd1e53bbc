//! The plugin as the host sees it.

mod backlog;
mod push;
mod reading;
mod seek;
mod state;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::ReadError;
use penstock_sdk::{
    Abilities, Context, Error, Location, Position, Queue, Result, Resume, SourceBase, code,
};

pub use self::state::FileSource;
use self::state::LONG_CALL;
use crate::deadline::{self, Deadline};
use crate::disk::Entry;
use crate::links::Links;
use crate::registry::{Registry, parse_id};
use crate::scan::Findings;
use crate::settings::Settings;
use crate::shared::Shared;

/// Seeks that follow each other this closely came in one call, and share its time.
const SAME_CALL: Duration = Duration::from_millis(5);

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
        let (links, deadline) = (Links::new(context), Deadline::new(LONG_CALL));
        let registry = Registry::load(&context.state(), &resume, &config, &links)?;
        let first = deadline::run(pattern.list(1, &links, &deadline));
        if let Some(first) = first.filter(|first| first.files.is_empty()) {
            match first.faults.into_values().next() {
                // A run reports the others from a turn, where a handler may let it go on.
                Some(error) if context.is_check() || error.code == code::INVALID_CONFIG => {
                    return Err(error);
                }
                None if !config.may_be_empty && !registry.is_owed() => {
                    return Err(Error::invalid_config(format!(
                        "no file matches path = {:?}; paths are relative to the pipeline file, and on_empty = \"ok\" allows there to be none",
                        pattern.text
                    )));
                }
                _ => {}
            }
        }
        let mut source = FileSource::new(Shared {
            config,
            links,
            deadline,
            registry: RefCell::new(registry),
            folders: RefCell::default(),
        });
        if !context.is_check() {
            source.scan(None);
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
        let registry = self.shared.registry.borrow();
        let is_file = || matches!(links.look(label), Ok((Entry::File(_), _)));
        match registry.topics.get(&name) {
            Some(topic) if !topic.is_dormant => *topic.label == *label,
            _ if label == pattern.text => pattern.is_literal() || !registry.lost(None).is_empty(),
            _ => (pattern.matches(label) && is_file()) || registry.is_forgotten(label),
        }
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        parse_id(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<penstock_sdk::Topic>> {
        Ok(self.report())
    }

    fn seek(&mut self, label: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        if self.last_seek.is_none_or(|last| last.elapsed() > SAME_CALL) {
            self.shared.deadline.renew(LONG_CALL);
        }
        (self.scan, self.scanned, self.reading) = (None, None, None);
        (self.glance, self.watch.is_trusted) = (None, false);
        (self.findings, self.undecided) = (Findings::default(), None);
        self.errors.clear();
        let sought = self.sought(label, position);
        self.last_seek = Some(Instant::now());
        let changed = || format!("{label:?} changed during the seek; try again");
        let id = sought.map_err(|error| match error {
            ReadError::Changed => Error::transient(code::UNAVAILABLE, changed()),
            ReadError::Unfinished(error) | ReadError::Failed(error) => error,
        })?;
        let mut registry = self.shared.registry();
        registry.keep(label);
        registry.save_contents(queue, usize::MAX);
        queue.advance(label, &id);
        Ok(())
    }

    fn parse(settings: Settings, details: &[(String, String)], raw: Vec<u8>) -> Result<Vec<u8>> {
        settings.check()?.decode.parse_mended(details, raw)
    }

    fn display_id(id: &[u8]) -> String {
        parse_id(id).map_or_else(|| "unknown position".to_owned(), |(id, _)| id.to_string())
    }
}
