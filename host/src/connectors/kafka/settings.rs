//! The settings, and the librdkafka properties that follow from them.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connectors::Settings;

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
pub(super) struct SourceSettings {
    /// Brokers to start from, each as `host:port`.
    brokers: Brokers,
    /// The topic to read.
    topic: Option<String>,
    /// Several topics to read.
    #[serde(default)]
    topics: Vec<String>,
    /// The consumer group, whose members share the partitions. The default is `penstock.PIPELINE`.
    group: Option<String>,
    /// Passed to librdkafka, such as `security.protocol` or `auto.offset.reset`.
    #[serde(default)]
    properties: BTreeMap<String, Property>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkSettings {
    /// Brokers to start from, each as `host:port`.
    brokers: Brokers,
    /// The topic to write, unless a record has the header `penstock.topic`.
    pub topic: String,
    /// Whether to write in transactions. Without them, delivery is at least once.
    #[serde(default = "yes")]
    pub transactional: bool,
    /// Passed to librdkafka, such as `security.protocol` or `compression.type`.
    #[serde(default)]
    properties: BTreeMap<String, Property>,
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
pub(super) struct Connection {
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
            self.properties.insert(format!("{prefix}{name}"), value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// The user's properties, over `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "penstock")
            .set_log_level(rdkafka::config::RDKafkaLogLevel::Debug);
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
    pub fn connection(&self) -> Connection {
        Connection::new(&self.brokers, &self.properties)
    }

    pub fn group(&self, pipeline: &str) -> String {
        (self.group.clone()).unwrap_or_else(|| format!("penstock.{pipeline}"))
    }

    pub fn topics(&self) -> Vec<String> {
        let mut topics: Vec<_> = self.topic.iter().chain(&self.topics).cloned().collect();
        topics.sort();
        topics.dedup();
        topics
    }
}

impl Settings for SourceSettings {
    fn check(&self) -> Result<(), String> {
        if self.topic.is_some() != self.topics.is_empty() {
            return Err("set either `topic` or `topics`".into());
        }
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
    pub fn connection(&self) -> Connection {
        Connection::new(&self.brokers, &self.properties)
    }
}

impl Settings for SinkSettings {
    fn check(&self) -> Result<(), String> {
        check_topic(&self.topic)?;
        self.connection().check()
    }
}

pub(super) fn check_topic(name: &str) -> Result<(), String> {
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
