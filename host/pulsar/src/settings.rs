//! The settings, and the addresses in them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use penstock_core::routing::{TopicSettings, default_max_destinations};
use penstock_core::template::escape::{self, Escape};
use penstock_core::{Location, Period, Settings, topics};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::protocol::compression::Compression;
use crate::protocol::id::MAX_BATCH;
use crate::protocol::proto::SubType;
use crate::topic::Topic;

/// What Pulsar's own clients allow an operation.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps what a sink writes, unless the settings name the subscription of a reader.
pub const KEEPING_SUBSCRIPTION: &str = "penstock.keep";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSettings {
    #[serde(flatten)]
    pub(crate) access: Access,
    /// The topic to read.
    topic: Option<String>,
    /// Several topics to read.
    #[serde(default)]
    topics: Vec<String>,
    /// The subscription, which copies share. The default is `penstock.PIPELINE`.
    subscription: Option<String>,
    /// How copies share it. The default is `failover`, which gives each partition to one of them.
    #[serde(default)]
    pub(crate) subscription_type: SubscriptionType,
    /// Whether to wait for more records, rather than end after the last that was there at the start.
    #[serde(default = "yes")]
    pub(crate) follow: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSettings {
    #[serde(flatten)]
    pub(crate) access: Access,
    /// The topic to write. Its last part may be a template, such as `orders-{{ .region }}`.
    topic: String,
    /// The most topics that a template may have in use.
    #[serde(default = "default_max_destinations")]
    #[schemars(range(min = 1))]
    max_destinations: usize,
    /// How entries are compressed. The default is not at all.
    #[serde(default)]
    pub(crate) compression: Compression,
    /// The most records in one entry.
    #[serde(default = "default_batch")]
    #[schemars(range(min = 1, max = MAX_BATCH))]
    pub(crate) batch_records: u32,
    /// Whether an entry holds only one key, as a Key_Shared subscription needs. Without, it is faster.
    #[serde(default = "yes")]
    pub(crate) batch_by_key: bool,
    /// Whether a record from Pulsar takes its schema with it.
    #[serde(default = "yes")]
    pub(crate) keep_schema: bool,
    /// A subscription that is made before the first write, since a broker drops what has none.
    /// Name your reader's, or "" for none.
    #[serde(default = "default_subscription")]
    pub(crate) initial_subscription_name: String,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Access {
    /// `pulsar://host:6650`, or `pulsar+ssl://host:6651` for TLS. Commas join several hosts.
    url: String,
    /// The token to log in with.
    pub token: Option<String>,
    /// A file that holds the token. It is read again for each connection.
    pub token_file: Option<PathBuf>,
    /// The certificates to trust, as PEM text, in place of the public authorities.
    pub ca: Option<String>,
    /// A file that holds those certificates.
    pub ca_file: Option<PathBuf>,
    /// The certificate to show to the broker, as PEM text. With no token, it is the login. It may
    /// hold the key too.
    pub client_cert: Option<String>,
    /// A file that holds `client_cert`.
    pub client_cert_file: Option<PathBuf>,
    /// The private key of `client_cert`, as PEM text that is not encrypted.
    pub client_key: Option<String>,
    /// A file that holds `client_key`.
    pub client_key_file: Option<PathBuf>,
    /// How long a broker may take to answer. The default is 30 seconds.
    timeout: Option<Period>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum SubscriptionType {
    Exclusive,
    #[default]
    Failover,
    Shared,
}

impl SubscriptionType {
    pub fn is_ordered(self) -> bool {
        self != Self::Shared
    }

    pub fn to_wire(self) -> SubType {
        match self {
            Self::Exclusive => SubType::Exclusive,
            Self::Failover => SubType::Failover,
            Self::Shared => SubType::Shared,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Address {
    pub fn parse_all(url: &str) -> Option<Vec<Self>> {
        let (tls, default_port, hosts) = match url.split_once("://")? {
            ("pulsar", hosts) => (false, 6650, hosts),
            ("pulsar+ssl", hosts) => (true, 6651, hosts),
            _ => return None,
        };
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, port.parse().ok()?),
                None => (text, default_port),
            };
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            let host = match host.strip_prefix('[') {
                Some(inner) => (inner
                    .strip_suffix(']')?
                    .parse::<std::net::Ipv6Addr>()
                    .ok()?)
                .to_string(),
                None if !host.is_empty() && host.chars().all(is_plain) => host.to_lowercase(),
                None => return None,
            };
            Some(Self { host, port, tls })
        };
        let hosts = hosts.trim_end_matches('/').split(',');
        hosts.map(str::trim).map(parse).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Access {
    fn locations(&self, topics: &[String]) -> Vec<Location> {
        let on = |address: Address| {
            // In a glob, the brackets of an IPv6 address would be a pattern.
            let address = address.to_string().replace(['[', ']'], "");
            topics
                .iter()
                .map(move |topic| Location::new("topic", format!("pulsar://{address}/{topic}")))
        };
        self.addresses().into_iter().flat_map(on).collect()
    }

    /// Never empty, once the settings are checked.
    pub fn addresses(&self) -> Vec<Address> {
        Address::parse_all(&self.url).unwrap_or_default()
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(DEFAULT_TIMEOUT, |period| period.0)
    }

    fn check(&self) -> Result<(), String> {
        let forms = [
            ("ca", &self.ca, &self.ca_file),
            ("client_cert", &self.client_cert, &self.client_cert_file),
            ("client_key", &self.client_key, &self.client_key_file),
            ("token", &self.token, &self.token_file),
        ];
        if let Some((name, ..)) = (forms.iter()).find(|it| it.1.is_some() && it.2.is_some()) {
            return Err(format!("set `{name}` or `{name}_file`, not both"));
        }
        let [has_ca, has_cert, has_key, _] =
            forms.map(|(_, text, file)| text.is_some() || file.is_some());
        // The URL is not shown, since someone may have put a password in it.
        let refusal = match self.addresses().first() {
            None => {
                "write `url` as \"pulsar://host:6650\", or as \"pulsar+ssl://host:6651\" for TLS"
            }
            Some(address) if !address.tls && (has_ca || has_cert) => {
                "a certificate is given, but `url` has no TLS; begin it with \"pulsar+ssl://\""
            }
            _ if has_key && !has_cert => "a client key needs `client_cert` or `client_cert_file`",
            _ if self.timeout().is_zero() => "`timeout` has to be above zero",
            _ => return Ok(()),
        };
        Err(refusal.into())
    }
}

impl SourceSettings {
    pub(crate) fn subscription(&self, pipeline: &str) -> String {
        (self.subscription.clone()).unwrap_or_else(|| format!("penstock.{pipeline}"))
    }

    pub(crate) fn topics(&self) -> Vec<Topic> {
        let parsed = self.names().filter_map(|name| Topic::parse(name).ok());
        parsed.collect()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.topic.iter().chain(&self.topics)
    }
}

impl Settings for SourceSettings {
    /// A topic and its partitions hold the same records.
    fn locations(&self) -> Vec<Location> {
        let names = |topic: Topic| {
            let partitions = format!("{}-partition-[0-9]*", topic.name());
            [
                topic.name().to_owned(),
                topic.parent().map_or(partitions, str::to_owned),
            ]
        };
        let names: Vec<_> = self.topics().into_iter().flat_map(names).collect();
        self.access.locations(&names)
    }

    fn check(&self) -> Result<(), String> {
        topics::check_either(&self.topic, &self.topics)?;
        if self.subscription.as_deref().is_some_and(is_no_name) {
            return Err("`subscription` needs a name; leave it out for the default".into());
        }
        (self.names()).try_for_each(|name| Topic::parse(name).map(drop))?;
        self.access.check()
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
        let topic = Topic::parse(name)?;
        match is_templated {
            true => topic.check_ordinary(),
            false => Ok(()),
        }
    }

    fn locations_of(&self, name: &str) -> Vec<Location> {
        let topic = Topic::parse(name).map(|topic| topic.name().to_owned());
        self.access.locations(topic.ok().as_slice())
    }
}

impl Settings for SinkSettings {
    fn locations(&self) -> Vec<Location> {
        self.topic_locations()
    }

    fn check(&self) -> Result<(), String> {
        self.check_topic()?;
        let template = self.template();
        if template.example("x")[template.prefix().len()..].contains('/') {
            return Err("only the last part of `topic` can be a template, so that no record chooses a tenant or a namespace".into());
        }
        let name = &self.initial_subscription_name;
        if !name.is_empty() && is_no_name(name) {
            return Err("`initial_subscription_name` needs a name, or \"\" for none".into());
        }
        self.access.check()
    }
}

fn is_no_name(name: &str) -> bool {
    name.trim().is_empty() || name.contains(char::is_control)
}

fn yes() -> bool {
    true
}

fn default_subscription() -> String {
    KEEPING_SUBSCRIPTION.into()
}

/// As in the Java client.
fn default_batch() -> u32 {
    1000
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_url_gives_its_hosts_or_nothing() {
        let shown = |url| {
            let addresses = Address::parse_all(url)?;
            Some(Vec::from_iter(addresses.iter().map(Address::to_string)).join(" "))
        };
        assert_eq!(shown("pulsar://A,b:1/").unwrap(), "a:6650 b:1");
        assert_eq!(
            shown("pulsar+ssl://[::1], [::1]:2").unwrap(),
            "[::1]:6651 [::1]:2"
        );
        for url in [
            "a:6650",
            "http://a:8080",
            "pulsar://",
            "pulsar://a,",
            "pulsar://a:b",
            "pulsar://a/path",
            "pulsar://user:secret@a:1",
        ] {
            assert_eq!(shown(url), None, "{url}");
        }
    }

    #[test]
    fn a_loop_is_seen_through_other_names() {
        let source = json!({ "url": "pulsar://a,b", "topics": ["x", "y-partition-1"] });
        for (url, topic, loops) in [
            ("pulsar://b:6650", "persistent://public/default/x", true),
            ("pulsar://a", "x-partition-0", true),
            ("pulsar://a", "y", true),
            ("pulsar://a", "y-partition-0", false),
            ("pulsar://a", "other/default/x", false),
            ("pulsar://c", "x", false),
            ("pulsar://a", "public/default/{{$topic}}", true),
            ("pulsar://a", "other/default/{{ $topic }}", false),
            ("pulsar://a", "copy-{{ $topic }}", false),
        ] {
            let sink = json!({ "url": url, "topic": topic });
            let read = SourceSettings::deserialize(&source).unwrap().locations();
            let written = &SinkSettings::deserialize(&sink).unwrap().locations()[0];
            assert_eq!(read.iter().any(|it| it.covers(written)), loops, "{sink}");
        }
    }
}
