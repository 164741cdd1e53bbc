//! The last change that was read, as proof of the oplog's history.
//!
//! A replica set that was restored from a backup is the same set, and takes any position without
//! complaint. But it lacks the changes since the backup, and any user who could read one can ask for
//! it again.

use std::time::{Duration, Instant};

use bson::{DateTime, RawDocument, RawDocumentBuf, Timestamp, rawdoc};
use penstock_sdk::{Cause, Error, Queue, Result, State, code};

use crate::errors::{self, lost};
use crate::id::Id;
use crate::scope::Scope;
use crate::wire::Connection;

/// In the source's state. The value is BSON, with these members of the event.
const KEY: &str = "landmark";

struct LastChange<'a> {
    database: &'a str,
    collection: &'a str,
    times: (Timestamp, DateTime),
}

/// Saves the last of these events. It goes ahead of their records, so no position is ever past it.
pub fn save<'a>(
    events: impl DoubleEndedIterator<Item = &'a RawDocument>,
    scope: &Scope,
    queue: &mut Queue,
) {
    let is_watched =
        |found: &LastChange<'_>| scope.watched.covers(found.database, found.collection);
    if let Some(last) = events.filter_map(LastChange::of).rfind(is_watched) {
        let value = rawdoc! {
            "ns": { "db": last.database, "coll": last.collection },
            "clusterTime": last.times.0,
            "wallTime": last.times.1,
        };
        queue.set_state(KEY, Some(value.as_bytes()));
    }
}

pub fn forget(queue: &mut Queue) {
    if queue.state().get(KEY).is_some() {
        queue.set_state(KEY, None);
    }
}

/// Fails if the oplog reaches back to the saved change, and does not have it.
pub fn require(state: &State, connection: &mut Connection, timeout: Duration) -> Result<()> {
    let saved = (state.get(KEY)).and_then(|bytes| RawDocumentBuf::from_bytes(bytes).ok());
    let Some(change) = saved.as_deref().and_then(LastChange::of) else {
        return Ok(());
    };
    match change.is_there(connection, timeout) {
        Ok(true) => Ok(()),
        Ok(false) => Err(lost(format!(
            "{} lacks a change that was read from it, {}: it was restored from a backup, or is \
             another replica set",
            connection.server(),
            Id::of_time(change.times.0),
        ))),
        // It has left the oplog, or its collection may no longer be watched.
        Err(error) if errors::is_from_server(&error) && error.cause == Cause::Fatal => Ok(()),
        Err(error) => Err(error),
    }
}

impl<'a> LastChange<'a> {
    fn of(event: &'a RawDocument) -> Option<Self> {
        let name = event.get_document("ns").ok()?;
        Some(Self {
            database: name.get_str("db").ok()?,
            collection: name.get_str("coll").ok()?,
            times: times(event)?,
        })
    }

    fn is_there(&self, connection: &mut Connection, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        let open = rawdoc! {
            "aggregate": self.collection,
            "pipeline": [
                { "$changeStream": { "startAtOperationTime": self.times.0 } },
                { "$project": { "clusterTime": 1, "wallTime": 1 } },
            ],
            "cursor": { "batchSize": 1 },
        };
        let mut batch = connection.query(self.database, open)?;
        let id = batch.cursor_id;
        let is_past = |end: &Id| end.time() > self.times.0;
        while batch.is_read() && !batch.end.as_ref().is_some_and(is_past) {
            if started.elapsed() >= timeout {
                let server = connection.server();
                let message = format!("{server} has yet to reach the saved position");
                return Err(Error::transient(code::UNAVAILABLE, message));
            }
            let more = rawdoc! { "getMore": id, "collection": self.collection, "batchSize": 1 };
            batch = connection.query(self.database, more)?;
        }
        let kill = rawdoc! { "killCursors": self.collection, "cursors": [id] };
        connection.run(self.database, kill)?;
        Ok(batch.next_document().and_then(times) == Some(self.times))
    }
}

fn times(event: &RawDocument) -> Option<(Timestamp, DateTime)> {
    (event.get_timestamp("clusterTime").ok()).zip(event.get_datetime("wallTime").ok())
}
