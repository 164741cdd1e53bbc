//! The `http-sink` plugin: posts records to a URL.
//!
//! Each write is one request. A batch that needs more is handed back for the host to halve. So a
//! failure never repeats or reorders what went before it, and `limits.call` has to cover only one
//! request, however slow the server and large the batch.

mod body;
mod client;
mod reply;
mod report;
mod request;
mod secrets;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use penstock_sdk::connection::Url;
use penstock_sdk::{Batch, Context, Declaration, Error, Period, Record, Result, Sink, Size};

use body::{Body, Format};
use client::Client;
use request::Template;
use status::{Judge, PartialFailure};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = describe_tls)]
struct Settings {
    /// Where to post, starting with http:// or https://. A user and password in it are sent by
    /// Basic authentication.
    url: String,
    /// "json-lines", "json-array" and "lines" send batches; "single" sends one record a request.
    #[serde(default)]
    format: Format,
    /// Sends each record as a JSON object of its key, value, headers and timestamp.
    #[serde(default)]
    envelope: bool,
    /// Sent with every request.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The longest body of a request. A record that does not fit alone is rejected.
    #[serde(default = "default_request_bytes")]
    max_request_bytes: Size,
    /// The most records in a request.
    max_request_records: Option<NonZeroU32>,
    /// The statuses that blame a record, so that a batch is halved down to it.
    #[serde(default = "default_bad_record_statuses")]
    bad_record_statuses: Vec<u16>,
    /// When a 2xx reports failures but not whose: "stop", "bisect" to halve the batch down to the
    /// records that fail, or "ignore" to count every 2xx as written.
    #[serde(default)]
    partial_failure: PartialFailure,
    /// The longest wait that a server can ask for with Retry-After.
    #[serde(default = "default_retry_after")]
    max_retry_after: Period,
    #[serde(flatten)]
    connection: penstock_sdk::connection::Settings,
}

fn describe_tls(schema: &mut schemars::Schema) {
    if let Some(description) = schema.pointer_mut("/properties/tls/description") {
        *description = "Not needed, as the scheme in `url` decides.".into();
    }
}

/// What nginx accepts by default.
fn default_request_bytes() -> Size {
    Size(1 << 20)
}

fn default_bad_record_statuses() -> Vec<u16> {
    vec![400, 413, 422]
}

/// As long as the host goes on retrying by default.
fn default_retry_after() -> Period {
    Period(Duration::from_secs(5 * 60))
}

struct HttpSink {
    body: Body,
    template: Template,
    client: Client,
    judge: Judge,
}

impl Sink for HttpSink {
    type Settings = Settings;

    fn open(mut settings: Settings, context: &Context) -> Result<Self> {
        let url = Url::parse(&settings.url, &[("http", 80), ("https", 443)])?;
        let secure = url.scheme == "https";
        if settings.connection.tls.replace(secure) == Some(!secure) {
            let why = "it contradicts `url`; remove it, as http:// or https:// decides";
            return Err(invalid("tls", why));
        }
        let body = Body::new(&settings)?;
        let (template, secrets) = Template::new(&url, &settings.headers)?;
        let server = settings.connection.server(&url.host, url.port, context)?;
        Ok(Self {
            body,
            template,
            judge: Judge::new(server.to_string(), &settings, secrets)?,
            client: Client::new(server),
        })
    }

    /// POST adds to a resource, where PUT would replace it.
    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let Some((content_type, body)) = self.body.fill(batch)? else {
            return Ok(());
        };
        let reply = self.client.send(&self.template.fill(content_type, body))?;
        let sent: Vec<usize> = batch.records().map(|(index, _)| index).collect();
        for (place, error) in self.judge.judge(&reply, body, sent.len())? {
            batch.reject(sent[place], error);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.client.drop_stale();
        Ok(())
    }
}

fn invalid(setting: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid_config(format!("setting `{setting}`: {why}"))
}

penstock_sdk::export_sink!(HttpSink);
