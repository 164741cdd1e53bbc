//! Which replica set a position belongs to, and whether its oplog still reaches that position.

use std::fmt;

use bson::{RawDocument, Timestamp, rawdoc};
use penstock_sdk::{Result, State};

use crate::errors::{self, garbled, integer, lost};
use crate::id::{Id, TOPIC};
use crate::wire::Connection;

/// A set signs its cluster time with each key for 90 days, and makes the key no later than that.
const LEAST_KEY_SECONDS: i64 = 89 * 24 * 3600;

const ID: &str = ", id ";
const KEY: &str = ", signing key ";

/// What a server says of itself.
pub struct Origin {
    identity: Identity,
    /// The second of its last write, which a router does not give.
    last_write: Option<u32>,
    now: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Identity {
    name: String,
    /// It takes the role `clusterMonitor` to see this.
    id: Option<String>,
    /// Every user sees this, if there are users. Its upper half is the second in which it was made.
    key: Option<i64>,
}

impl Origin {
    pub fn of(connection: &mut Connection) -> Result<Self> {
        let hello = connection.run("admin", rawdoc! { "hello": 1 })?;
        let (name, id) = match hello.get_str("setName") {
            Ok(name) => (format!("replica set {name:?}"), set_id(connection)?),
            Err(_) => ("a sharded cluster".to_owned(), None),
        };
        let key = within(&hello, ["$clusterTime", "signature"]).and_then(|it| integer(it, "keyId"));
        let last_write =
            within(&hello, ["lastWrite", "opTime"]).and_then(|it| it.get_timestamp("ts").ok());
        let now = hello.get_timestamp("operationTime");
        let key = key.filter(|key| *key != 0);
        Ok(Self {
            identity: Identity { name, id, key },
            last_write: last_write.map(|last| last.time),
            now: now.map_or(0, |now| now.time),
        })
    }

    pub fn adopt(&self, state: &State) {
        state.set_origin(TOPIC, &self.identity.to_string());
    }

    /// Fails unless it is the set that `state` has, if that has any.
    pub fn check(&self, state: &State) -> Result<()> {
        let text = self.identity.to_string();
        let is_same = |saved: &str| Identity::parse(saved).may_become(&self.identity, self.now);
        if (state.origin(TOPIC)).is_some_and(|saved| saved != text && is_same(&saved)) {
            self.adopt(state);
        }
        state.check_origin(TOPIC, &text)
    }

    /// A server reports no gap while its oplog reaches back to the making of its replica set, and
    /// none for a position that it has yet to reach.
    pub fn require_position(&self, position: &Id, connection: &mut Connection) -> Result<()> {
        if position.is_bare_time() {
            return Ok(());
        }
        if (self.last_write).is_some_and(|last| last < position.time().time) {
            return Err(lost(format!(
                "the oplog of {} ends before the saved position, {position}, as after a restore \
                 from a backup",
                connection.server()
            )));
        }
        match oplog_start(connection) {
            Ok(Some(start)) if start > position.time() => Err(lost(
                "the oplog begins after the saved position, so the changes in between have left \
                 it, or the replica set was made anew",
            )),
            // The user may not read it, which leaves the last change and the server's own check.
            Err(error) if errors::is_from_server(&error) => Ok(()),
            found => found.map(drop),
        }
    }
}

impl Identity {
    pub fn parse(text: &str) -> Self {
        // A set's name is in quotes, and may hold anything.
        let (name, rest) = text.split_at(text.rfind('"').map_or(0, |quote| quote + 1));
        let (rest, key) = rest.split_once(KEY).unwrap_or((rest, ""));
        let (rest, id) = rest.split_once(ID).unwrap_or((rest, ""));
        Self {
            name: [name, rest].concat(),
            id: (!id.is_empty()).then(|| id.to_owned()),
            key: key.parse().ok(),
        }
    }

    /// Whether the same set can say `later` of itself in the second `now`.
    pub fn may_become(&self, later: &Self, now: u32) -> bool {
        let is_rotated =
            |old: i64, new| new > old && i64::from(now) - (old >> 32) >= LEAST_KEY_SECONDS;
        let ids = self.id.as_ref().zip(later.id.as_ref());
        let is_same = match (ids, self.key.zip(later.key)) {
            (Some((old, new)), _) => old == new,
            (None, Some((old, new))) => old == new || is_rotated(old, new),
            (None, None) => true,
        };
        self.name == later.name && is_same
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        (self.id.iter()).try_for_each(|id| write!(formatter, "{ID}{id}"))?;
        (self.key.iter()).try_for_each(|key| write!(formatter, "{KEY}{key}"))
    }
}

fn set_id(connection: &mut Connection) -> Result<Option<String>> {
    let reply = match connection.run("admin", rawdoc! { "replSetGetConfig": 1 }) {
        Err(error) if errors::is_from_server(&error) => return Ok(None),
        reply => reply?,
    };
    let settings = within(&reply, ["config", "settings"]);
    Ok(settings.and_then(|settings| Some(settings.get_object_id("replicaSetId").ok()?.to_hex())))
}

fn within<'a>(document: &'a RawDocument, [outer, inner]: [&str; 2]) -> Option<&'a RawDocument> {
    document.get_document(outer).ok()?.get_document(inner).ok()
}

pub fn oplog_start(connection: &mut Connection) -> Result<Option<Timestamp>> {
    let find = rawdoc! { "find": "oplog.rs", "projection": { "ts": 1 }, "limit": 1 };
    let mut batch = connection.query("local", find)?;
    let first = batch.next_document().map(|first| first.get_timestamp("ts"));
    first.transpose().map_err(garbled)
}
