//! A second connection, for what the stream does not tell.

use std::time::{Duration, Instant};

use bson::{RawBson, RawDocument, RawDocumentBuf, Timestamp, rawdoc};
use penstock_sdk::cdc::TableName;
use penstock_sdk::{Result, code};

use crate::deployment::Deployment;
use crate::errors::{self, garbled};
use crate::scope::Scope;
use crate::wire::Connection;

/// How often to look for a new collection that cannot be watched.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// With many databases that is slow, so the pause is at least this many times as long as the work.
const CHECK_PAUSE_FACTOR: u32 = 20;

pub struct SideConnection {
    connection: Option<Connection>,
    next_check: Instant,
    /// The server has said that it no longer keeps this second's documents.
    forgotten: u32,
}

/// A document, as it was just after a change or else as it is now.
pub struct Found {
    pub document: RawDocumentBuf,
    pub is_later: bool,
}

impl SideConnection {
    pub fn new() -> Self {
        Self {
            connection: None,
            next_check: Instant::now() + CHECK_INTERVAL,
            forgotten: 0,
        }
    }

    /// The stream has no event for the making of a time series, nor for anything in it.
    pub fn check_collections(&mut self, scope: &Scope, at: &Deployment) -> Result<()> {
        let started = Instant::now();
        if started < self.next_check {
            return Ok(());
        }
        let pause = match self.with(at, |connection| scope.require_streams(connection)) {
            Ok(()) => CHECK_INTERVAL.max(started.elapsed() * CHECK_PAUSE_FACTOR),
            // Whether the server can still be read is for the stream to tell.
            Err(error) if error.code != code::UNSUPPORTED => CHECK_INTERVAL,
            Err(error) => return Err(error),
        };
        self.next_check = Instant::now() + pause;
        Ok(())
    }

    /// A server keeps its documents' past for five minutes, unless it restarts.
    pub fn find(
        &mut self,
        name: &TableName,
        key: &RawDocument,
        time: Timestamp,
        at: &Deployment,
    ) -> Result<Option<Found>> {
        let mut filter = RawDocumentBuf::new();
        for member in key {
            // A key that looks like an operator stays a value.
            let (field, value) = member.map_err(garbled)?;
            filter.append(field, rawdoc! { "$eq": RawBson::from(value) });
        }
        let read = |concern: RawDocumentBuf, is_later: bool, connection: &mut Connection| {
            let find = rawdoc! {
                "find": name.table.as_str(),
                "filter": filter.clone(),
                "limit": 1,
                "singleBatch": true,
                "readConcern": concern,
            };
            let mut batch = connection.query(&name.database, find)?;
            let document = batch.next_document().map(RawDocument::to_owned);
            Ok(document.map(|document| Found { document, is_later }))
        };
        if time.time > self.forgotten {
            let then = rawdoc! { "level": "snapshot", "atClusterTime": time };
            match self.with(at, |connection| read(then, false, connection)) {
                Ok(Some(found)) => return Ok(Some(found)),
                Err(error) if errors::is(&error, errors::SNAPSHOT_TOO_OLD) => {
                    self.forgotten = time.time
                }
                Err(error) if !errors::is_from_server(&error) => return Err(error),
                // Any other refusal comes again below, unless it is about reading the past.
                Ok(None) | Err(_) => {}
            }
        }
        let now = rawdoc! { "level": "majority", "afterClusterTime": time };
        self.with(at, |connection| read(now, true, connection))
    }

    /// The primary may be another by now.
    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Connects if it has to.
    pub fn with<T>(
        &mut self,
        at: &Deployment,
        act: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => at.connect()?.0,
        };
        let outcome = act(&mut connection);
        if outcome.as_ref().err().is_none_or(errors::is_from_server) {
            self.connection = Some(connection);
        }
        outcome
    }
}
