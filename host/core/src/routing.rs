//! A template for the `topic` of a native sink.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Batch, Error, Record, RecordRef, code};
use crate::plugin::Location;
use crate::template::escape::Escape;
use crate::template::{Refusal, Router, Template};

/// Stands for each field of a dead letter that gives no topic.
const UNROUTED: &str = "unrouted";

/// Names come from records, so there could be any number. Past this, all are judged anew.
const MAX_JUDGED: usize = 10_000;

pub fn default_max_destinations() -> usize {
    1000
}

/// The settings of a sink whose `topic` may be a template.
pub trait TopicSettings {
    const ESCAPE: Escape;

    /// As it was written.
    fn topic(&self) -> &str;

    fn max_destinations(&self) -> usize;

    /// Whether the sink can write this topic. A template is held to more than a plain name is.
    fn check_name(name: &str, is_templated: bool) -> Result<(), String>;

    /// For a name that has passed that check.
    fn locations_of(&self, name: &str) -> Vec<Location>;

    fn check_topic(&self) -> Result<(), String> {
        let template = Template::parse("topic", self.topic());
        let template = template.map_err(|refusal| Error::from(refusal).message)?;
        if self.max_destinations() == 0 {
            return Err("`max_destinations` has to be at least 1".into());
        }
        match template.constant() {
            Some(name) => Self::check_name(name, false),
            None => Self::check_name(&template.example(UNROUTED), true)
                .map_err(|why| format!("`topic` gives names that cannot be used: {why}")),
        }
    }

    fn template(&self) -> Template {
        Template::parse("topic", self.topic()).expect("the settings were checked")
    }

    /// What is written whatever the records hold. [`TopicRouter`] catches the other loops.
    fn topic_locations(&self) -> Vec<Location> {
        let (mut blank, mut name) = (Batch::new(Location::SOURCE_TOPIC), String::new());
        let tombstone = Record {
            value: None,
            ..Record::new("")
        };
        blank.push([], &tombstone);
        let as_it_is = crate::template::escape::line;
        match self.template().render(&blank.get(0), as_it_is, &mut name) {
            Ok(()) => self.locations_of(&name),
            Err(_) => Vec::new(),
        }
    }
}

/// Gives each record's topic, if the sink may write that.
pub struct TopicRouter<S> {
    settings: S,
    router: Router,
    /// What the pipeline's source reads.
    read: Vec<Location>,
    takes_letters: bool,
    judged: HashMap<String, Result<Arc<str>, Error>>,
}

impl<S: TopicSettings + Clone> TopicRouter<S> {
    /// `None` if the topic is a plain name.
    pub fn new(settings: &S, read: &[Location], takes_letters: bool) -> Option<Self> {
        let template = Some(settings.template()).filter(|it| it.constant().is_none())?;
        Some(Self {
            router: Router::new(template, S::ESCAPE, settings.max_destinations()),
            settings: settings.clone(),
            read: read.to_vec(),
            takes_letters,
            judged: HashMap::new(),
        })
    }

    /// The outer error is that there are too many topics, and the inner one is the record's.
    pub fn route(&mut self, record: RecordRef) -> Result<Result<Arc<str>, Error>, Error> {
        let topic = match self.router.route(&record) {
            Ok(name) => match self.judged.get(name) {
                Some(judged) => judged.clone(),
                None => {
                    if self.judged.len() >= MAX_JUDGED {
                        self.judged.clear();
                    }
                    let judged = judge(&self.settings, &self.read, name);
                    self.judged.insert(name.to_owned(), judged.clone());
                    judged
                }
            },
            Err(limit @ Refusal::Setting(_)) => return Err(limit.into()),
            Err(refusal) => Err(refusal.into()),
        };
        // No handler can be asked about a letter.
        Ok(match topic {
            Err(_) if self.takes_letters => {
                let name = self.router.template().example(UNROUTED);
                judge(&self.settings, &self.read, &name)
            }
            topic => topic,
        })
    }

    /// The topic of a record that is not being written, so it does not count towards the limit.
    pub fn peek(&self, record: RecordRef) -> Option<String> {
        let mut name = String::new();
        let template = self.router.template();
        template.render(&record, S::ESCAPE, &mut name).ok()?;
        S::check_name(&name, true).ok().map(|()| name)
    }
}

fn judge<S: TopicSettings>(settings: &S, read: &[Location], name: &str) -> Result<Arc<str>, Error> {
    let invalid = |why| Error::bad_record(code::INVALID_RECORD, format!("`topic`: {why}"));
    S::check_name(name, true).map_err(invalid)?;
    let is_read = |written: &Location| read.iter().any(|read| read.covers(written));
    if settings.locations_of(name).iter().any(is_read) {
        return Err(invalid(format!(
            "the source reads {name:?} too, so the record would come round again for ever"
        )));
    }
    Ok(name.into())
}
