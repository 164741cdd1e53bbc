use std::num::NonZeroU32;
use std::time::Duration;

use penstock_sdk::connection::{self, Url};
use penstock_sdk::template::Template;
use penstock_sdk::{Error, Period, Result};
use schemars::JsonSchema;
use serde::Deserialize;

/// Redis counts in milliseconds, and refuses a time that overflows.
const TTLS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(100 * 366 * 24 * 60 * 60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// redis://USER@HOST:PORT/DATABASE, or rediss:// for TLS. Only the host is required.
    url: String,
    /// The user's password, or the server's.
    password: Option<String>,
    /// The stream to add records to. It may hold placeholders, such as {{ .tenant }}.
    pub stream: Option<String>,
    /// In place of `stream`: the key to set to each value, such as user:{{ $key }}.
    key: Option<String>,
    /// How long a key or a stream lives after its last write.
    pub ttl: Option<Period>,
    /// Trims a stream to about this many entries.
    pub max_length: Option<NonZeroU32>,
    /// The most streams that a template may give.
    #[serde(default = "default_destinations")]
    pub max_destinations: usize,
    /// The start of the name of the key that counts this pipeline's commits.
    #[serde(default = "default_commit_prefix")]
    pub commit_prefix: String,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

fn default_destinations() -> usize {
    10_000
}

fn default_commit_prefix() -> String {
    "penstock:commits:".into()
}

impl Settings {
    /// Also has the scheme decide on TLS.
    pub fn url(&mut self) -> Result<Url> {
        let url = Url::parse(&self.url, &[("redis", 6379), ("rediss", 6379)])?;
        self.connection.follow_scheme(&url, "rediss")?;
        if url.query.is_some() || url.database()?.is_some_and(|it| it.parse::<u32>().is_err()) {
            let why = "only a database's number may follow the port, as in redis://cache:6379/2";
            return Err(Error::invalid_setting("url", why));
        }
        url.with_password(self.password.as_deref())
    }

    /// Also checks the settings that go with it.
    pub fn name(&self) -> Result<Template> {
        if self.ttl.is_some_and(|ttl| !TTLS.contains(&ttl.0)) {
            let why = "it must be from 1ms to 100 years";
            return Err(Error::invalid_setting("ttl", why));
        }
        let (setting, text) = match (&self.stream, &self.key) {
            (Some(stream), None) => ("stream", stream),
            (None, Some(_)) if self.max_length.is_some() => {
                return Err(Error::invalid_setting("max_length", "it needs `stream`"));
            }
            (None, Some(key)) => ("key", key),
            _ => return Err(Error::invalid_config("set either `stream` or `key`")),
        };
        let name = Template::parse(setting, text)?;
        if text.is_empty() || name.prefix().starts_with(&self.commit_prefix) {
            let why = "it must not be empty, or start with `commit_prefix`";
            return Err(Error::invalid_setting(setting, why));
        }
        if setting == "key" && name.constant().is_some() {
            let why =
                "each record would replace the last; write a template such as user:{{ $key }}";
            return Err(Error::invalid_setting(setting, why));
        }
        Ok(name)
    }
}
