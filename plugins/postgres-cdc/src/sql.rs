//! What the modules that query the server share.

use std::time::Duration;

use penstock_sdk::cdc::TableName;
use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Name, Reply, Request};
use serde::de::DeserializeOwned;

pub const LOCK_NOT_AVAILABLE: &str = "55P03";

/// A commit is usually visible within microseconds of reaching the log.
const VISIBILITY_STEP: Duration = Duration::from_millis(5);

/// Which transactions a query saw: PostgreSQL's snapshot.
#[derive(Debug, Default)]
pub struct View {
    /// It sees none from here on.
    end: u32,
    running: Vec<u32>,
}

impl View {
    /// Reads the text of `pg_current_snapshot()`. The log has only the low half of each id.
    pub fn parse(text: &str) -> Self {
        let ids = text.split([':', ',']).skip(1);
        let mut ids = ids.filter_map(|id| Some(id.parse::<u64>().ok()? as u32));
        Self {
            end: ids.next().unwrap_or_default(),
            running: ids.collect(),
        }
    }

    /// For a transaction that has committed.
    pub fn sees(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.end) as i32) < 0 && !self.running.contains(&xid)
    }
}

/// The server logs a commit before it shows it, and may wait for a standby in between.
pub fn wait_until_visible(client: &mut Client, xid: u32) -> Result<()> {
    let started = std::time::Instant::now();
    while started.elapsed() < client.lock_timeout() {
        let view = client.query("SELECT pg_current_snapshot()", &[])?.row();
        if View::parse(view.text(0)).sees(xid) {
            return Ok(());
        }
        std::thread::sleep(VISIBILITY_STEP);
    }
    let why = format!("transaction {xid} is in the log, but still waits for a synchronous standby");
    Err(Error::transient(code::UNAVAILABLE, why))
}

/// Runs a query, and reads each row by the names of its columns.
pub fn select<T: DeserializeOwned>(
    client: &mut Client,
    sql: &str,
    parameters: &[&str],
) -> Result<Vec<T>> {
    let reply = client.query(&format!("SELECT to_json(it) FROM ({sql}) it"), parameters)?;
    let rows = (reply.rows.iter()).map(|row| serde_json::from_str(row.text(0)));
    let rows = rows.collect::<Result<_, _>>();
    rows.map_err(|why| unexpected(&format!("its catalog ({why})")))
}

/// Runs statements or a replication command in the simple query protocol.
pub fn simple(client: &mut Client, sql: &str) -> Result<Reply> {
    client.send(&Request::simple(sql))?;
    client.reply()?.into_result()
}

pub fn has_state(error: &Error, sqlstate: &str) -> bool {
    error.detail("sqlstate") == Some(sqlstate)
}

/// A parameter for an array of numbers or plain words.
pub fn array(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    format!("{{{}}}", items.join(","))
}

/// For a statement or a message.
pub fn qualified(name: &TableName) -> String {
    Name::qualified(&name.database, &name.table).sql()
}

pub fn unexpected(what: &str) -> Error {
    let message = format!("the server does not answer as PostgreSQL does: cannot read {what}");
    Error::fatal(code::UNSUPPORTED, message)
}
