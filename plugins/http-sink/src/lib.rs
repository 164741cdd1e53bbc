//! The `http-sink` plugin: posts records to a URL.
//!
//! Each write is one request. A batch that needs more is handed back for the host to halve. So a
//! failure never repeats or reorders what went before it, and `limits.call` has to cover only one
//! request, however slow the server and large the batch.

mod body;
mod outcome;
mod report;
mod settings;
#[cfg(test)]
mod tests;

use penstock_sdk::http::{self, Client, Request};
use penstock_sdk::{Batch, Context, Declaration, Record, Result, Sink};

use body::Body;
use settings::{PartialFailure, Settings};

struct HttpSink {
    body: Body,
    client: Client,
    /// All of a request but its body.
    post: Request<'static>,
    partial_failure: PartialFailure,
}

impl Sink for HttpSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let url = http::parse_url(&settings.url)?;
        let client = Client::new(&url, &settings.connection, context)?
            .with_bad_record_statuses(&settings.bad_record_statuses)?
            .with_max_retry_after(settings.max_retry_after.0);
        let post = (client.request("POST", &url.target()))
            .headers(&settings.headers)?
            .wanting_body_if(outcome::promises_report);
        Ok(Self {
            body: Body::new(&settings)?,
            client,
            post,
            partial_failure: settings.partial_failure,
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
        let request = self.post.clone().body(content_type, body);
        let response = self.client.send(request)?;
        let sent: Vec<usize> = batch.records().map(|(index, _)| index).collect();
        for (place, error) in outcome::read(&response, body, sent.len(), self.partial_failure)? {
            batch.reject(sent[place], error);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.client.close_if_stale();
        Ok(())
    }
}

penstock_sdk::export_sink!(HttpSink);
