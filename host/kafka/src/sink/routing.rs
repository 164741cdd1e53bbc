//! Which topic a record goes to.

use glob::Pattern;
use penstock_core::{Declaration, Error, RecordRef, code};

use crate::cluster::TopicConfig;
use crate::settings::{SinkSettings, check_topic};

const TOPIC_HEADER: &str = "penstock.topic";

/// The topics that a sink may write.
pub struct Destinations {
    pub default: String,
    allowed: Vec<Pattern>,
    /// Only the host sets it, so it may name any topic.
    private_header: String,
}

impl Destinations {
    /// The headers of a record that a program has made are that program's own choice.
    pub fn new(settings: &SinkSettings, private_header: &str, for_program: bool) -> Self {
        let mut allowed: Vec<_> = settings.allowed_topics.iter().map(String::as_str).collect();
        if for_program && allowed.is_empty() {
            allowed.push("*");
        }
        let allowed = allowed.into_iter().map(Pattern::new);
        Self {
            default: settings.topic.clone(),
            allowed: (allowed.collect::<Result<_, _>>()).expect("the settings were checked"),
            private_header: private_header.to_owned(),
        }
    }

    /// Such a header is not written.
    pub fn is_route(&self, header: &str) -> bool {
        header == TOPIC_HEADER || header == self.private_header
    }

    /// The last such header wins, as in Kafka's clients.
    pub fn of<'a>(&'a self, record: RecordRef<'a>) -> Result<&'a str, Error> {
        let routes = record.headers().filter(|(name, _)| self.is_route(name));
        let Some((header, value)) = routes.last() else {
            return Ok(&self.default);
        };
        let invalid = |why: &str| {
            let message = format!("the header `{TOPIC_HEADER}`: {why}");
            Error::bad_record(code::INVALID_RECORD, message)
        };
        let topic = str::from_utf8(value.unwrap_or_default());
        let topic = topic.map_err(|_| invalid("it is not text"))?;
        check_topic(topic).map_err(|why| invalid(&why))?;
        if header == TOPIC_HEADER
            && topic != self.default
            && !self.allowed.iter().any(|pattern| pattern.matches(topic))
        {
            return Err(invalid(&format!(
                "this sink may not write the topic {topic:?}; if it should, add that to its `allowed_topics`"
            )));
        }
        Ok(topic)
    }

    /// `config` is that of the default topic.
    pub fn declare(&self, config: Option<TopicConfig>) -> Declaration {
        match config {
            Some(config) if config.compacts => Declaration::overwrites(),
            Some(_) if self.allowed.is_empty() => Declaration::appends(),
            _ => Declaration::default(),
        }
    }
}
