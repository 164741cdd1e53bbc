use std::collections::BTreeMap;
use std::num::NonZeroU32;

use penstock_sdk::{Period, Size, connection, http};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = http::describe_tls)]
pub struct Settings {
    /// Where to post, starting with http:// or https://. A user and password in it are sent by
    /// Basic authentication. Its path and query may hold placeholders, such as {{ .tenant }}.
    pub url: String,
    /// "json-lines", "json-array" and "lines" send batches; "single" sends one record a request.
    #[serde(default)]
    pub format: Format,
    /// Sends each record as a JSON object of its key, value, headers and timestamp.
    #[serde(default)]
    pub envelope: bool,
    /// Sent with every request. A value may hold placeholders.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Gets an access token for the requests, by OAuth 2.0 client credentials.
    pub oauth: Option<http::OAuth>,
    /// The longest body of a request. A record that does not fit alone is rejected.
    #[serde(default = "default_request_bytes")]
    pub max_request_bytes: Size,
    /// The most records in a request.
    pub max_request_records: Option<NonZeroU32>,
    /// The statuses that blame a record, so that a batch is halved down to it.
    #[serde(default = "default_bad_record_statuses")]
    pub bad_record_statuses: Vec<u16>,
    /// When a 2xx reports failures but not whose: "stop", "bisect" to halve the batch down to the
    /// records that fail, or "ignore" to count every 2xx as written.
    #[serde(default)]
    pub partial_failure: PartialFailure,
    /// The longest wait that a server can ask for with Retry-After.
    #[serde(default = "default_retry_after")]
    pub max_retry_after: Period,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Format {
    #[default]
    JsonLines,
    JsonArray,
    Lines,
    Single,
}

/// What to make of a 2xx that reports failures, but not whose.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum PartialFailure {
    #[default]
    Stop,
    Bisect,
    Ignore,
}

/// What nginx accepts by default.
fn default_request_bytes() -> Size {
    Size(1 << 20)
}

fn default_bad_record_statuses() -> Vec<u16> {
    vec![400, 413, 422]
}

fn default_retry_after() -> Period {
    Period(http::DEFAULT_MAX_RETRY_AFTER)
}
