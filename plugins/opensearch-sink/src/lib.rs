//! The `opensearch-sink` plugin: each batch is one request to the bulk API.
//!
//! Every action names its document, so a batch can be sent again with no harm.

mod actions;
mod check;
mod ids;
mod outcome;
mod settings;

use std::collections::HashSet;

use penstock_sdk::http::{Client, Request};
use penstock_sdk::{Batch, Cause, Context, Declaration, Error, Record, Result, Sink, code};

use actions::{Actions, Verb};
use ids::Places;
use settings::Settings;

/// The size that the servers' manuals advise. A record that is larger goes alone.
const MAX_REQUEST_BYTES: usize = 8 << 20;

const NDJSON: &str = "application/x-ndjson";

struct OpenSearchSink {
    client: Client,
    bulk: Request<'static>,
    actions: Actions,
    places: Places,
    appends: bool,
    /// The records with no key that the last transaction has added.
    added: HashSet<u128>,
    is_flushed: bool,
}

impl Sink for OpenSearchSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let url = settings.url()?;
        let actions = Actions::new(&settings)?;
        let mut client = Client::new(&url, &settings.connection, context)?;
        // The server must give up on a shard before we do, or its write could overtake our later ones.
        let patience = settings.connection.timeout.0.as_millis() / 3;
        let mut bulk = (settings.request(&client, "POST", "_bulk")?)
            .query("timeout", format!("{patience}ms"))
            .query("filter_path", "items.*.status,items.*.error");
        if let Some(pipeline) = &settings.pipeline {
            bulk = bulk.query("pipeline", pipeline);
        }
        if context.is_check() {
            check::run(&mut client, &settings, actions.only_index(), &bulk)?;
        }
        Ok(Self {
            client,
            bulk,
            actions,
            places: Places::new(context),
            appends: settings.ignore_keys && settings.id.is_none(),
            added: HashSet::new(),
            is_flushed: false,
        })
    }

    fn declare(&self) -> Declaration {
        match self.appends {
            true => Declaration::appends(),
            false => Declaration::overwrites(),
        }
    }

    /// A new document replaces nothing, so it must not supersede the dead letter of a sibling.
    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        let is_added = self.added.contains(&ids::fingerprint(record));
        self.actions.key(record).filter(|_| !is_added)
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let records = Vec::from_iter(batch.records().map(|(_, record)| record));
        let Some(first) = records.first() else {
            return Ok(());
        };
        let mut place = self.places.load(first.topic());
        let (mut body, mut sent, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &record) in records.iter().enumerate() {
            place.advance(record.id());
            match self.actions.append(record, &mut place, &mut body) {
                Ok(verb) => sent.extend(verb.map(|verb| (index, verb))),
                Err(error) if error.cause == Cause::BadRecord => failures.push((index, error)),
                Err(error) => return Err(error),
            }
            if body.len() > MAX_REQUEST_BYTES && records.len() > 1 {
                return Err(halve("the batch is too large for one request"));
            }
        }
        if !sent.is_empty() {
            let response = self.client.send(self.bulk.clone().body(NDJSON, &body))?;
            failures.extend(outcome::failures(&response, &sent)?);
        }
        failures.sort_by_key(|(index, _)| *index);

        // What is behind a record that will come again must come again too, to keep the order. So
        // must its siblings from the same source record, to get the same ids.
        let setback = failures.iter().find(|it| it.1.cause != Cause::BadRecord);
        if let Some((index, error)) = setback.cloned() {
            let is_other = |it: &Record<'_>| it.id() != records[index].id();
            let start = records[..index].iter().rposition(is_other);
            let start = start.map_or(0, |other| other + 1);
            failures.retain(|(index, _)| *index < start);
            failures.extend((start..records.len()).map(|index| (index, error.clone())));
        } else if let [.., before, last] = records[..]
            && before.id() == last.id()
            && failures.last().is_some_and(|it| it.0 + 1 == records.len())
        {
            // The place is saved with the last record, and later siblings cannot do without it.
            return Err(halve("the last record of the batch was refused"));
        }
        self.places.save(place);
        if std::mem::take(&mut self.is_flushed) {
            self.added.clear();
        }
        for (index, verb) in sent {
            let is_taken = failures.binary_search_by_key(&index, |it| it.0).is_err();
            if verb == Verb::Create && is_taken && !self.appends {
                self.added.insert(ids::fingerprint(records[index]));
            }
        }
        for (index, error) in failures {
            batch.reject(index, error);
        }
        Ok(())
    }

    /// The server has synced its log before it answers.
    fn flush(&mut self) -> Result<()> {
        self.is_flushed = true;
        self.client.close_if_stale();
        Ok(())
    }
}

/// Has the host send a batch of several records again in two.
fn halve(why: &str) -> Error {
    Error::bad_record(code::INVALID_RECORD, why)
}

penstock_sdk::export_sink!(OpenSearchSink);
