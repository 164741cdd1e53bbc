//! The settings, and the librdkafka properties that follow from them.

use std::collections::BTreeMap;

use penstock_core::routing::{TopicSettings, default_max_destinations};
use penstock_core::template::escape::{self, Escape};
use penstock_core::{Location, Settings, topics};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;

/// The longest name that Kafka takes.
const MAX_TOPIC_BYTES: usize = 249;

/// Properties that the guarantees rest on, each with what to do instead.
const RESERVED: [(&str, &str); 8] = [
    ("bootstrap.servers", "set `brokers`"),
    ("metadata.broker.list", "set `brokers`"),
    ("group.id", "set `group`"),
    ("transactional.id", "choose its last part with --instance"),
    ("enable.auto.commit", "remove it"),
    ("enable.auto.offset.store", "remove it"),
    ("enable.partition.eof", "remove it"),
    ("delivery.report.only.error", "remove it"),
];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSettings {
    /// Brokers to start from, each as `host:port`.
    brokers: Brokers,
    /// The topic to read.
    topic: Option<String>,
    /// Several topics to read.
    #[serde(default)]
    topics: Vec<String>,
    /// The consumer group, whose members share the partitions. The default is `penstock.PIPELINE`.
    group: Option<String>,
    /// Whether to wait for more records, rather than end after the last that was there at the start.
    #[serde(default = "yes")]
    pub(crate) follow: bool,
    /// Passed to librdkafka, such as `security.protocol` or `auto.offset.reset`.
    #[serde(default)]
    properties: BTreeMap<String, Property>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSettings {
    /// Brokers to start from, each as `host:port`.
    brokers: Brokers,
    /// The topic to write. It may be a template, such as `orders-{{ .region }}`.
    topic: String,
    /// The most topics that a template may have in use.
    #[serde(default = "default_max_destinations")]
    #[schemars(range(min = 1))]
    max_destinations: usize,
    /// Other topics, which a record may name in its header `penstock.topic`. `*` stands for any text.
    #[serde(default)]
    pub(crate) allowed_topics: Vec<String>,
    /// What becomes of a record whose timestamp is older than the topic's retention.
    #[serde(default)]
    pub(crate) old_timestamps: OldTimestamps,
    /// Whether to write in transactions. Without them, delivery is at least once.
    #[serde(default = "yes")]
    pub(crate) transactional: bool,
    /// Passed to librdkafka, such as `security.protocol` or `compression.type`.
    #[serde(default)]
    properties: BTreeMap<String, Property>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum OldTimestamps {
    #[default]
    Reject,
    Now,
    Keep,
}

/// Where a partition with no offset begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    Error,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Brokers {
    Joined(String),
    Listed(Vec<String>),
}

/// TOML reads `linger.ms = 5` as a table within a table, and that is how people will write it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Property {
    Text(String),
    Number(serde_json::Number),
    Switch(bool),
    Dotted(BTreeMap<String, Property>),
}

/// How to reach a cluster, with all the user's properties.
#[derive(Clone, PartialEq)]
pub struct Connection {
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
}

impl Connection {
    fn new(brokers: &Brokers, properties: &BTreeMap<String, Property>) -> Self {
        let mut connection = Self {
            brokers: match brokers {
                Brokers::Joined(text) => text.clone(),
                Brokers::Listed(list) => list.join(","),
            },
            properties: BTreeMap::new(),
        };
        connection.add("", properties);
        connection
    }

    fn add(&mut self, prefix: &str, properties: &BTreeMap<String, Property>) {
        for (name, property) in properties {
            let value = match property {
                Property::Text(text) => text.clone(),
                Property::Number(number) => number.to_string(),
                Property::Switch(switch) => switch.to_string(),
                Property::Dotted(inner) => {
                    self.add(&format!("{prefix}{name}."), inner);
                    continue;
                }
            };
            // librdkafka also takes a topic's properties under this prefix.
            let name = format!("{prefix}{name}");
            let bare = (name.strip_prefix("topic."))
                .filter(|bare| !bare.starts_with("metadata.") && *bare != "blacklist");
            self.properties.insert(bare.unwrap_or(&name).into(), value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// Whether a property has one of these values. librdkafka ignores their case.
    pub fn is(&self, name: &str, values: &[&str]) -> bool {
        (self.get(name)).is_some_and(|set| values.iter().any(|one| one.eq_ignore_ascii_case(set)))
    }

    fn locations(&self, topics: &[String]) -> Vec<Location> {
        let on = |broker: &str, topic| {
            Location::new("topic", format!("kafka://{}/{topic}", broker.trim()))
        };
        let brokers = self.brokers.split(',');
        brokers
            .flat_map(|broker| topics.iter().map(move |topic| on(broker, topic)))
            .collect()
    }

    pub fn start(&self) -> Start {
        if self.is("auto.offset.reset", &["latest", "largest", "end"]) {
            Start::Latest
        } else if self.is("auto.offset.reset", &["error"]) {
            Start::Error
        } else {
            Start::Earliest
        }
    }

    /// The user's properties, over `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "penstock")
            .set_log_level(rdkafka::config::RDKafkaLogLevel::Debug);
        // The OpenSSL that is built in looks for roots only where these variables say.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os) == [None, None] {
            config.set("ssl.ca.location", "probe");
        }
        for (name, value) in defaults {
            config.set(*name, *value);
        }
        for (name, value) in &self.properties {
            config.set(name, value);
        }
        config
    }

    fn check(&self) -> Result<(), String> {
        if self
            .brokers
            .split(',')
            .any(|broker| broker.trim().is_empty())
        {
            return Err("write `brokers` as \"host:9092\", or as a list of such".into());
        }
        if let Some((name, advice)) = RESERVED.iter().find(|(name, _)| self.get(name).is_some()) {
            return Err(format!(
                "Penstock sets the property `{name}` itself; {advice}"
            ));
        }
        match self.config(&[]).create_native_config() {
            Ok(_) => Ok(()),
            // Its own text would add the value, which may be a password.
            Err(KafkaError::ClientConfig(_, why, ..)) => Err(format!(
                "{why}; `properties` takes librdkafka's names, and some differ from Java's"
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl SourceSettings {
    pub(crate) fn connection(&self) -> Connection {
        Connection::new(&self.brokers, &self.properties)
    }

    pub(crate) fn group(&self, pipeline: &str) -> String {
        (self.group.clone()).unwrap_or_else(|| format!("penstock.{pipeline}"))
    }

    pub(crate) fn topics(&self) -> Vec<String> {
        let mut topics: Vec<_> = self.topic.iter().chain(&self.topics).cloned().collect();
        topics.sort();
        topics.dedup();
        topics
    }
}

impl Settings for SourceSettings {
    fn locations(&self) -> Vec<Location> {
        self.connection().locations(&self.topics())
    }

    fn check(&self) -> Result<(), String> {
        topics::check_either(&self.topic, &self.topics)?;
        if (self.group.as_ref()).is_some_and(|group| group.is_empty() || group.contains('\0')) {
            return Err("`group` needs a name; leave it out for the default".into());
        }
        self.topics()
            .iter()
            .try_for_each(|name| check_topic(name))?;
        self.connection().check()
    }
}

impl SinkSettings {
    pub(crate) fn connection(&self) -> Connection {
        Connection::new(&self.brokers, &self.properties)
    }

    /// What to ask for, to learn whether the cluster is there: the topic, or an example of one.
    pub(crate) fn probe(&self) -> String {
        self.template().example("check")
    }
}

impl TopicSettings for SinkSettings {
    const ESCAPE: Escape = escape::topic;

    fn topic(&self) -> &str {
        &self.topic
    }

    fn max_destinations(&self) -> usize {
        self.max_destinations
    }

    fn check_name(name: &str, is_templated: bool) -> Result<(), String> {
        check_topic(name)?;
        match is_templated && name.starts_with('_') {
            true => Err(format!("{name:?} begins with `_`, as internal topics do")),
            false => Ok(()),
        }
    }

    fn locations_of(&self, name: &str) -> Vec<Location> {
        self.connection().locations(&[name.to_owned()])
    }
}

impl Settings for SinkSettings {
    /// A source's `$topic` ends in its partition, so no template is sure to give what it reads.
    fn locations(&self) -> Vec<Location> {
        (self.template().constant()).map_or(Vec::new(), |name| self.locations_of(name))
    }

    fn check(&self) -> Result<(), String> {
        self.check_topic()?;
        for pattern in &self.allowed_topics {
            if pattern.contains("**") || check_topic(&pattern.replace('*', "_")).is_err() {
                return Err(format!(
                    "`allowed_topics`: {pattern:?} is not a topic's name, with or without a single `*` for any text"
                ));
            }
        }
        self.connection().check()
    }
}

pub fn check_topic(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.len() > MAX_TOPIC_BYTES
        || ["", ".", ".."].contains(&name)
        || !name.bytes().all(is_plain)
    {
        let name = &name[..name.floor_char_boundary(MAX_TOPIC_BYTES)];
        return Err(format!(
            "{name:?} cannot be a topic; a name has 1 to {MAX_TOPIC_BYTES} ASCII letters, digits, `-`, `_` or `.`"
        ));
    }
    Ok(())
}

fn yes() -> bool {
    true
}
