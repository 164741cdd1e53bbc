use std::time::Duration;

use penstock_sdk::connection::{self, Url};
use penstock_sdk::{Error, Period, Result, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Under backpressure there is a turn each second, in which to show a sign of life.
const KEEP_ALIVE_SECONDS: std::ops::RangeInclusive<u64> = 3..=u16::MAX as u64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// mqtt://USER@HOST:PORT, or mqtts:// for TLS. Only the host is required.
    url: String,
    /// The user's password.
    password: Option<String>,
    /// The topic filters to subscribe to, with the wildcards + and #.
    pub topics: Vec<String>,
    /// Names the session at the broker. By default it is made once, and kept with the state.
    pub client_id: Option<String>,
    /// The version of MQTT.
    #[serde(default)]
    pub version: Version,
    /// Whether a new subscription begins with the messages that the broker has retained.
    #[serde(default = "yes")]
    pub retained: bool,
    /// Whether a gap in the packet ids means that the broker dropped messages. By default it does if
    /// the broker answers as Mosquitto does.
    pub detect_drops: Option<bool>,
    /// How long the broker waits for a sign of life.
    #[serde(default = "default_keep_alive")]
    pub keep_alive: Period,
    /// A larger payload is a failing record.
    #[serde(default = "default_record_bytes")]
    pub max_record_bytes: Size,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub enum Version {
    #[default]
    #[serde(rename = "5")]
    V5,
    #[serde(rename = "3.1.1")]
    V3,
}

fn yes() -> bool {
    true
}

fn default_keep_alive() -> Period {
    Period(Duration::from_secs(30))
}

fn default_record_bytes() -> Size {
    Size(8 << 20)
}

impl Settings {
    /// Gives the URL with its password, and has its scheme decide on TLS.
    pub fn check(&mut self) -> Result<Url> {
        let refuse = |setting, why: &str| Err(Error::invalid_setting(setting, why));
        let url = Url::parse(&self.url, &[("mqtt", 1883), ("mqtts", 8883)])?;
        self.connection.follow_scheme(&url, "mqtts")?;
        if url.query.is_some() || url.path.len() > 1 {
            return refuse("url", "nothing may follow the port; topics go in `topics`");
        }
        let url = url.with_users_password(self.password.as_deref())?;
        let texts = [
            ("url", &url.user),
            ("password", &url.password),
            ("client_id", &self.client_id),
        ];
        if let Some((setting, _)) = texts.iter().find(|it| !it.1.as_deref().is_none_or(is_text)) {
            return refuse(setting, "it is empty, too long, or has a control character");
        }
        if !KEEP_ALIVE_SECONDS.contains(&self.keep_alive.0.as_secs()) {
            return refuse("keep_alive", "it must be from 3s to 18h");
        }
        if !self.retained && self.version == Version::V3 {
            let why = "MQTT 3.1.1 cannot decline them; filter on the header `mqtt.retained`";
            return refuse("retained", why);
        }
        if self.topics.is_empty() {
            return refuse("topics", "name at least one, or \"#\" for all");
        }
        if let Some(filter) = self.topics.iter().find(|it| !is_filter(it)) {
            let rule = "`+` stands for one whole level, and `#` for all the last ones";
            return refuse("topics", &format!("{filter:?} is no topic filter; {rule}"));
        }
        Ok(url)
    }
}

/// A string's length has 16 bits, and a trial adds to the client id.
fn is_text(text: &str) -> bool {
    (1..=65_000).contains(&text.len()) && !text.contains(char::is_control)
}

fn is_filter(filter: &str) -> bool {
    let mut levels = filter.split('/');
    let last = levels.next_back().filter(|last| *last != "#");
    is_text(filter) && (levels.chain(last)).all(|it| it == "+" || !it.contains(['+', '#']))
}
