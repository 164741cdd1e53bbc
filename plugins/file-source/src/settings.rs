//! The settings as the user writes them, and their checked form.

use std::time::Duration;

use penstock_sdk::codecs::decode;
use penstock_sdk::{Period, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pattern::Pattern;

/// Outlasts a long weekend on which files were moved away by mistake.
const DEFAULT_REMEMBER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// A file, or a glob such as `in/*.csv` or `logs/**/*.log`.
    pub path: String,
    /// What to do when `path` matches no file. By default `error`, or `ok` with `follow`.
    on_empty: Option<OnEmpty>,
    /// Keep running, and read new lines and new files as they come.
    #[serde(default)]
    follow: bool,
    /// Where the first run begins in the files that are already there. By default `earliest`.
    start: Option<Start>,
    /// Read a file only once it has not changed for this long, such as `"5s"`.
    settle: Option<Period>,
    /// `reread` reads a file from its start whenever what was read of it has changed. By default
    /// an edit, or a replacement that may hide unread lines, stops the pipeline.
    on_change: Option<OnChange>,
    /// How long a file that went away is known again when it comes back. By default 7 days.
    remember: Option<Period>,
    #[serde(flatten)]
    decode: decode::Settings,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum OnEmpty {
    Error,
    Ok,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Start {
    Earliest,
    Latest,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum OnChange {
    Stop,
    Reread,
}

pub struct Config {
    pub pattern: Pattern,
    pub may_be_empty: bool,
    pub follow: bool,
    pub start_at_latest: bool,
    pub settle: Option<Duration>,
    pub rereads: bool,
    pub remember: Duration,
    pub decode: decode::Options,
}

impl Settings {
    pub fn check(self) -> Result<Config> {
        let decode = self.decode.check()?;
        decode.check_name(&self.path)?;
        Ok(Config {
            pattern: Pattern::new(&self.path)?,
            may_be_empty: self.on_empty.map_or(self.follow, |it| it == OnEmpty::Ok),
            follow: self.follow,
            rereads: self.on_change == Some(OnChange::Reread),
            remember: self.remember.map_or(DEFAULT_REMEMBER, |period| period.0),
            start_at_latest: self.start == Some(Start::Latest),
            settle: self.settle.map(|period| period.0),
            decode,
        })
    }
}
