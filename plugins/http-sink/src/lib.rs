//! The `http-sink` plugin: posts records to a URL.
//!
//! Each write is one request. A batch that needs more is handed back for the host to halve. So a
//! failure never repeats or reorders what went before it, and `limits.call` has to cover only one
//! request, however slow the server and large the batch.
//!
//! A batch with several destinations is the exception, as halving would part records that can share
//! a request. There a failure rejects the records that it concerns, and the host sends those again.

mod body;
mod outcome;
mod report;
mod route;
mod settings;
#[cfg(test)]
mod tests;

use penstock_sdk::http::{Client, Request};
use penstock_sdk::{Batch, Cause, Context, Declaration, Error, Record, Result, Sink, code};

use body::{Body, Indexed};
use route::{Destination, Routes};
use settings::{PartialFailure, Settings};

struct HttpSink {
    body: Body,
    client: Client,
    routes: Routes,
    /// All of a request but its body, if that is the same for every record.
    constant: Option<Request<'static>>,
    partial_failure: PartialFailure,
}

impl Sink for HttpSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let (routes, url) = Routes::new(&settings)?;
        let client = Client::new(&url, &settings.connection, context)?
            .with_oauth(settings.oauth.as_ref(), &settings.connection, context)?
            .with_bad_record_statuses(&settings.bad_record_statuses)?
            .with_max_retry_after(settings.max_retry_after.0);
        let example = routes.request(&client, &routes.example())?;
        let body = Body::new(&settings)?;
        if context.is_check() {
            client.probe()?;
        }
        Ok(Self {
            body,
            client,
            constant: routes.is_constant().then_some(example),
            routes,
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
        if let Some(request) = self.constant.clone() {
            let records = Vec::from_iter(batch.records());
            return self.post(request, &records, batch).map(drop);
        }
        match &self.routes.group(batch)[..] {
            [(destination, records)] => {
                let request = self.routes.request(&self.client, destination)?;
                self.post(request, records, batch).map(drop)
            }
            groups => self.post_groups(groups, batch),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.client.close_if_stale();
        Ok(())
    }
}

/// What came of a request that did not fail as a whole.
#[derive(Default)]
struct Posted {
    is_any_taken: bool,
    /// Of a record that is to be sent again, which later ones must not overtake.
    retry: Option<Error>,
}

impl HttpSink {
    /// Sends one request at most. An error is of all the records.
    fn post(
        &mut self,
        request: Request<'static>,
        records: &[Indexed<'_>],
        batch: &mut Batch<'_>,
    ) -> Result<Posted> {
        let sent = self.body.fill(records, batch)?;
        if sent.is_empty() {
            return Ok(Posted::default());
        }
        let body = self.body.bytes();
        let response = (self.client).send(request.body(self.body.content_type(), body))?;
        let failures = outcome::read(&response, body, sent.len(), self.partial_failure)?;
        let mut errors = failures.iter().map(|(_, error)| error);
        let posted = Posted {
            is_any_taken: failures.len() < sent.len(),
            retry: errors.find(|it| it.cause == Cause::Transient).cloned(),
        };
        for (place, error) in failures {
            batch.reject(sent[place], error);
        }
        Ok(posted)
    }

    fn post_groups(
        &mut self,
        groups: &[(Destination, Vec<Indexed<'_>>)],
        batch: &mut Batch<'_>,
    ) -> Result<()> {
        let (mut is_any_taken, mut outage) = (false, None::<Error>);
        for (destination, records) in groups {
            let request = self.routes.request(&self.client, destination)?;
            // The next records are on top.
            let (mut due, mut failure) = (vec![&records[..]], outage.clone());
            while failure.is_none()
                && let Some(records) = due.pop()
            {
                match self.post(request.clone(), records, batch) {
                    Ok(posted) => {
                        is_any_taken |= posted.is_any_taken;
                        failure = posted.retry;
                    }
                    Err(error) if error.cause == Cause::BadRecord => match records {
                        [(index, _)] => batch.reject(*index, error),
                        _ => {
                            let (first, second) = records.split_at(records.len() / 2);
                            due.extend([second, first]);
                        }
                    },
                    // The host can then send the batch again whole.
                    Err(error) if !is_any_taken => return Err(error),
                    Err(error) => {
                        outage = is_of_the_server(&error).then(|| error.clone());
                        reject_all(batch, records, &error);
                        failure = Some(error);
                    }
                }
            }
            if let Some(error) = failure {
                reject_all(batch, &due.concat(), &untried(error));
            }
        }
        Ok(())
    }
}

fn reject_all(batch: &mut Batch<'_>, records: &[Indexed<'_>], error: &Error) {
    for (index, _) in records {
        batch.reject(*index, error.clone());
    }
}

/// For the records that a failure held back. No handler can skip one that is `unavailable`.
fn untried(failure: Error) -> Error {
    if failure.code == code::UNAVAILABLE {
        return failure;
    }
    let message = format!("an earlier request failed: {}", failure.message);
    Error::transient(code::UNAVAILABLE, message)
}

/// Whether the server gave no answer or asked for a pause, so that no other path is worth trying.
fn is_of_the_server(error: &Error) -> bool {
    error.detail("http.status").is_none()
        || (error.cause == Cause::Transient && error.retry_after.is_some())
}

penstock_sdk::export_sink!(HttpSink);
