use std::time::Duration;

use penstock_sdk::{Period, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where to listen: an IP address and a port, such as "127.0.0.1:8080".
    pub address: String,
    /// The only path that is served, such as "/orders". Without it, any is.
    pub path: Option<String>,
    /// What callers must send as `Authorization: Bearer TOKEN`.
    pub token: Option<String>,
    /// The key with which callers must sign each request, by HMAC-SHA256.
    pub secret: Option<String>,
    /// How they sign: "github", the default, "stripe", or "standard" for Standard Webhooks.
    pub signature: Option<Style>,
    /// The header that holds the signature, if not the usual one of its style.
    pub signature_header: Option<String>,
    /// A header that callers must send, whose value becomes the record's key.
    pub key_header: Option<String>,
    /// Makes each body one record, byte for byte. Otherwise JSON is put on one line, and JSON Lines
    /// give a record for each line.
    #[serde(default)]
    pub raw: bool,
    /// The longest body. A longer one gets 413.
    #[serde(default = "default_request_bytes")]
    pub max_request_bytes: Size,
    /// The time in which a request must arrive whole. A slower one gets 408.
    #[serde(default = "seconds::<10>")]
    pub timeout: Period,
    /// While a record has waited this long for its commit, new requests get 429.
    #[serde(default = "seconds::<3>")]
    pub max_lag: Period,
    /// A caller whose record is not committed in this time gets 503.
    #[serde(default = "seconds::<30>")]
    pub commit_timeout: Period,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Style {
    #[default]
    Github,
    Stripe,
    Standard,
}

/// What nginx accepts by default.
fn default_request_bytes() -> Size {
    Size(1 << 20)
}

fn seconds<const COUNT: u64>() -> Period {
    Period(Duration::from_secs(COUNT))
}
