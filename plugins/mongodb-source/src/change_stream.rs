//! An open change stream: asks for batches without waiting for them, and watches the server.

use std::time::{Duration, Instant};

use bson::rawdoc;
use penstock_sdk::Result;

use crate::batch::Batch;
use crate::deployment::{Deployment, Host, is_primary, not_primary};
use crate::errors::garbled;
use crate::scope::{Scope, Start};
use crate::wire::Connection;

/// How long the server holds a request while it has no event. It sets how often an idle position
/// moves, and how long a close can take.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// The same while a snapshot's chunk or a transaction's commit waits to hear that no more is coming.
const SHORT_HOLD: Duration = Duration::from_millis(10);

/// How often a server that gives no events is asked whether it is still the primary. One that is
/// cut off from its set would give empty batches for ever.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Small enough that the first events of a backlog do not wait long for the rest.
const BATCH_EVENTS: i32 = 4096;

pub struct ChangeStream {
    connection: Connection,
    host: Host,
    database: String,
    collection: String,
    asked: Option<Request>,
    /// Whether the silence since the last sign of life has been looked into.
    probed: bool,
    checked: Instant,
    /// The last batch shows that the server had no more.
    pub was_empty: bool,
    /// Whether the server is to say so soon when it has no event.
    pub is_in_a_hurry: bool,
    /// Whether the server has given more than the reply that opened it.
    pub has_worked: bool,
    pub batch: Batch,
    /// Whether the last change in the batch is saved.
    pub is_noted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    Batch,
    Hello,
}

impl ChangeStream {
    pub fn open(
        (mut connection, host): (Connection, Host),
        scope: &Scope,
        start: Start<'_>,
    ) -> Result<Self> {
        let reply = connection.run(scope.database(), scope.aggregate(start))?;
        let cursor = reply.get_document("cursor").map_err(garbled)?;
        let namespace = cursor.get_str("ns").map_err(garbled)?;
        let (database, collection) = namespace.split_once('.').unwrap_or_default();
        Ok(Self {
            connection,
            host,
            database: database.to_owned(),
            collection: collection.to_owned(),
            asked: None,
            probed: false,
            checked: Instant::now(),
            was_empty: false,
            is_in_a_hurry: false,
            has_worked: false,
            is_noted: false,
            batch: Batch::new(reply)?,
        })
    }

    /// Whether the server has ended the stream, as after a drop, and all of it is read.
    pub fn has_ended(&self) -> bool {
        self.batch.cursor_id == 0 && self.batch.is_read()
    }

    /// Waits up to `wait` for the server, and says whether new events came. Unless `wants_more`,
    /// it asks for none, and only makes sure that the server is there.
    pub fn poll(&mut self, wants_more: bool, wait: Duration, at: &Deployment) -> Result<bool> {
        if self.asked.is_none() {
            self.ask(wants_more, at.timeout())?;
        }
        let Some(asked) = self.asked else {
            return Ok(false);
        };
        let Some(reply) = self.connection.poll(wait)? else {
            return self.bear_silence(at).map(|()| false);
        };
        (self.asked, self.probed) = (None, false);
        if asked == Request::Hello {
            self.checked = Instant::now();
            return match is_primary(&reply) {
                true => Ok(false),
                false => Err(not_primary(self.connection.server())),
            };
        }
        (self.batch, self.is_noted) = (Batch::new(reply)?, false);
        (self.was_empty, self.has_worked) = (self.batch.is_read(), true);
        Ok(!self.was_empty)
    }

    /// Frees the server's cursor, if that is quick. Otherwise the server drops it in ten minutes.
    pub fn close(mut self) {
        let mut kill = || {
            if self.asked.is_some() {
                self.connection.poll(2 * LONGEST_HOLD).ok()??;
            }
            let kill = rawdoc! { "killCursors": self.collection.as_str(), "cursors": [self.batch.cursor_id] };
            self.connection.send(&self.database, kill).ok()?;
            self.connection.poll(LONGEST_HOLD).ok()
        };
        kill();
    }

    fn ask(&mut self, wants_more: bool, timeout: Duration) -> Result<()> {
        if (self.was_empty || !wants_more) && self.checked.elapsed() >= CHECK_EVERY {
            self.connection.send("admin", rawdoc! { "hello": 1 })?;
            self.asked = Some(Request::Hello);
        } else if wants_more {
            // The last batch may be large, and the next needs as much memory again.
            self.batch.discard();
            let hold = match self.is_in_a_hurry {
                true => SHORT_HOLD,
                false => LONGEST_HOLD,
            };
            let command = rawdoc! {
                "getMore": self.batch.cursor_id,
                "collection": self.collection.as_str(),
                "batchSize": BATCH_EVENTS,
                "maxTimeMS": hold.min(timeout / 4).as_millis().max(1) as i32,
            };
            self.connection.send(&self.database, command)?;
            self.asked = Some(Request::Batch);
        }
        Ok(())
    }

    /// A server that searches a long stretch of its oplog says nothing until it is through, and to
    /// start that again would never end. So halfway to the timeout it is asked what it is doing.
    fn bear_silence(&mut self, at: &Deployment) -> Result<()> {
        let half = at.timeout() / 2;
        let may_be_searching = self.asked == Some(Request::Batch) && !self.probed;
        if !may_be_searching || self.connection.channel.silence() < half {
            return self.connection.channel.require_sign_of_life(at.timeout());
        }
        match self.is_being_served(at, half) {
            Ok(true) => self.connection.channel.note_sign_of_life(),
            Ok(false) | Err(_) => self.probed = true,
        }
        Ok(())
    }

    fn is_being_served(&self, at: &Deployment, timeout: Duration) -> Result<bool> {
        // Every user may see its own operations.
        let command = rawdoc! {
            "aggregate": 1,
            "pipeline": [
                { "$currentOp": { "localOps": true } },
                { "$match": { "command.getMore": self.batch.cursor_id } },
                { "$project": { "opid": 1 } },
            ],
            "cursor": {},
        };
        let found = at.visit(&self.host, timeout)?.query("admin", command)?;
        Ok(!found.is_read())
    }
}
