use std::collections::BTreeMap;

use penstock_sdk::connection::{self, Url};
use penstock_sdk::http::{self, Client, Request};
use penstock_sdk::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = http::describe_tls)]
pub struct Settings {
    /// The cluster, as in https://USER@HOST:9200.
    url: String,
    /// The user's password.
    password: Option<String>,
    /// Sent with every request, such as Authorization for an API key.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// An index, an alias or a data stream. It may hold placeholders, such as {{ .at:%Y.%m }}.
    pub index: String,
    /// A template for each document's id, in place of the record's key.
    pub id: Option<String>,
    /// Makes a new document of each record, whatever its key.
    #[serde(default)]
    pub ignore_keys: bool,
    /// "changes" applies change events, "documents" indexes values as they are, and "auto" tells
    /// the two apart by their members.
    #[serde(default)]
    pub input: Input,
    /// The ingest pipeline that documents go through.
    pub pipeline: Option<String>,
    /// The most indexes that a template may give.
    #[serde(default = "default_destinations")]
    pub max_destinations: usize,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Input {
    #[default]
    Auto,
    Changes,
    Documents,
}

/// As many as a node holds by default, with one replica each.
fn default_destinations() -> usize {
    500
}

impl Settings {
    pub fn url(&self) -> Result<Url> {
        let url = http::parse_url(&self.url)?;
        if url.query.is_some() || url.path.contains("/_") || url.path.contains("{{") {
            let why = "it is the cluster's address alone; set `index` and `pipeline` for the rest";
            return Err(Error::invalid_setting("url", why));
        }
        url.with_users_password(self.password.as_deref())
    }

    /// `path` goes behind that of `url`, which a proxy may need.
    pub fn request(
        &self,
        client: &Client,
        method: &'static str,
        path: &str,
    ) -> Result<Request<'static>> {
        let target = format!("{}/{path}", self.url()?.path.trim_end_matches('/'));
        client.request(method, &target).headers(&self.headers)
    }
}
