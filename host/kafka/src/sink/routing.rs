//! Which topic a record goes to.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use glob::Pattern;
use parking_lot::Mutex;
use penstock_core::routing::{TopicRouter, TopicSettings};
use penstock_core::{
    Cause, Context, DEAD_LETTERS, Declaration, Error, Location, Purpose, RecordRef, code,
};

use crate::cluster::TopicConfig;
use crate::settings::{SinkSettings, check_topic};

const TOPIC_HEADER: &str = "penstock.topic";

/// A record's topic, or why it has none.
pub type Route<'a> = Result<Cow<'a, str>, Error>;

/// What the host tells a sink about the rest of its pipeline.
pub struct Neighbours {
    /// What the source reads.
    pub read: OnceLock<Vec<Location>>,
    /// The sink for dead letters, if those go within this one's transactions.
    pub letters: OnceLock<SinkSettings>,
    /// The header that marks such a letter. No record can guess it.
    pub private_header: String,
}

impl Neighbours {
    pub fn new() -> Self {
        Self {
            read: OnceLock::new(),
            letters: OnceLock::new(),
            private_header: format!("penstock.route.{:032x}", fastrand::u128(..)),
        }
    }
}

/// What a setting `topic` says.
enum Target {
    Plain(String),
    Template(Box<Mutex<TopicRouter<SinkSettings>>>),
}

impl Target {
    fn new(settings: &SinkSettings, neighbours: &Neighbours, takes_letters: bool) -> Self {
        let read = neighbours.read.get().map_or(&[][..], Vec::as_slice);
        match TopicRouter::new(settings, read, takes_letters) {
            Some(router) => Self::Template(Box::new(Mutex::new(router))),
            None => Self::Plain(settings.template().prefix().to_owned()),
        }
    }

    fn of(&self, record: RecordRef) -> Result<Route<'_>, Error> {
        Ok(match self {
            Self::Plain(topic) => Ok(topic.into()),
            Self::Template(router) => {
                (router.lock().route(record)?).map(|it| it.to_string().into())
            }
        })
    }
}

/// The topics that a sink may write.
pub struct Destinations {
    own: Target,
    letters: OnceLock<Target>,
    allowed: Vec<Pattern>,
    neighbours: Arc<Neighbours>,
}

impl Destinations {
    pub fn new(settings: &SinkSettings, neighbours: Arc<Neighbours>, context: &Context) -> Self {
        let mut allowed: Vec<_> = settings.allowed_topics.iter().map(String::as_str).collect();
        // The headers of a record that a program has made are that program's own choice.
        if context.purpose == Purpose::Program && allowed.is_empty() {
            allowed.push("*");
        }
        let allowed = allowed.into_iter().map(Pattern::new);
        Self {
            own: Target::new(settings, &neighbours, context.step == DEAD_LETTERS),
            letters: OnceLock::new(),
            allowed: (allowed.collect::<Result<_, _>>()).expect("the settings were checked"),
            neighbours,
        }
    }

    /// The sink's `topic`, unless that is a template.
    pub fn plain(&self) -> Option<&str> {
        match &self.own {
            Target::Plain(topic) => Some(topic),
            Target::Template(_) => None,
        }
    }

    /// Such a header is not written.
    pub fn is_route(&self, header: &str) -> bool {
        header == TOPIC_HEADER || header == self.neighbours.private_header
    }

    /// The outer error is that a template gives too many topics.
    pub fn of<'a>(&'a self, record: RecordRef<'a>) -> Result<Route<'a>, Error> {
        match (self.header_of(record), self.neighbours.letters.get()) {
            (Some((TOPIC_HEADER, value)), _) => Ok(self.named(value).map(Cow::from)),
            (Some(_), Some(settings)) => {
                let target = || Target::new(settings, &self.neighbours, true);
                self.letters.get_or_init(target).of(record)
            }
            _ => self.own.of(record),
        }
    }

    /// For a record that is not being written.
    pub fn peek<'a>(&'a self, record: RecordRef<'a>) -> Option<Cow<'a, str>> {
        match (self.header_of(record), &self.own) {
            (None, Target::Template(router)) => router.lock().peek(record).map(Cow::from),
            _ => self.of(record).ok()?.ok(),
        }
    }

    /// Where records choose their topics, a topic that refuses the login fails only its own.
    pub fn blame(&self, mut error: Error) -> Error {
        if self.plain().is_none() && error.detail("kafka.error") == Some("TopicAuthorizationFailed")
        {
            error.cause = Cause::BadRecord;
        }
        error
    }

    /// The last such header wins, as in Kafka's clients.
    fn header_of<'a>(&self, record: RecordRef<'a>) -> Option<(&'a str, Option<&'a [u8]>)> {
        let routes = record.headers().filter(|(name, _)| self.is_route(name));
        routes.last()
    }

    fn named<'a>(&self, value: Option<&'a [u8]>) -> Result<&'a str, Error> {
        let invalid = |why: &str| {
            let message = format!("the header `{TOPIC_HEADER}`: {why}");
            Error::bad_record(code::INVALID_RECORD, message)
        };
        let topic = str::from_utf8(value.unwrap_or_default());
        let topic = topic.map_err(|_| invalid("it is not text"))?;
        check_topic(topic).map_err(|why| invalid(&why))?;
        if Some(topic) != self.plain() && !self.allowed.iter().any(|pattern| pattern.matches(topic))
        {
            return Err(invalid(&format!(
                "this sink may not write the topic {topic:?}; if it should, add that to its `allowed_topics`"
            )));
        }
        Ok(topic)
    }

    /// `config` is that of the plain topic.
    pub fn declare(&self, config: Option<TopicConfig>) -> Declaration {
        match config {
            Some(config) if config.compacts => Declaration::overwrites(),
            Some(_) if self.allowed.is_empty() => Declaration::appends(),
            _ => Declaration::default(),
        }
    }
}
