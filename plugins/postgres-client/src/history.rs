//! Which database a session has reached, and where that stands in its write-ahead log (WAL).

use penstock_sdk::{Cause, Result};

use crate::{Client, Request};

const IDENTITY: &str = "
SELECT (SELECT system_identifier FROM pg_control_system()),
    (SELECT oid FROM pg_database WHERE datname = current_database()),
    pg_is_in_recovery(), extract(epoch FROM pg_postmaster_start_time())";

/// The control file names a primary's new timeline only after its next checkpoint.
const WAL: &str = "
SELECT CASE WHEN standby
        THEN greatest((pg_control_checkpoint()).timeline_id,
            (pg_control_recovery()).min_recovery_end_timeline)
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END,
    CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0',
    CASE WHEN NOT standby AND pg_last_wal_receive_lsn() IS NOT NULL
        THEN pg_last_wal_replay_lsn() - '0/0' END,
    extract(epoch FROM stats_reset)
FROM pg_is_in_recovery() standby, pg_stat_archiver";

/// All of it can be read with no privilege. What it serializes is part of the sink's tokens.
#[derive(Clone, serde::Deserialize, serde::Serialize)]
pub struct History {
    /// The same at any address, on a standby and in a physical backup. It is a stored format.
    pub database: String,
    #[serde(skip)]
    pub is_standby: bool,
    /// Changes whenever the server starts.
    #[serde(skip)]
    pub started: String,
    /// Zero where a service hides its WAL, which leaves the rest empty too.
    pub timeline: u32,
    pub lsn: u64,
    /// Where this timeline left the one before. A promoted standby knows that until it restarts.
    #[serde(skip)]
    pub promoted_at: Option<u64>,
    /// Changes with a crash, a failover or a start from a backup, but not with a clean restart.
    /// It is the time at which the server's statistics began, since recovery discards them.
    pub recovered: String,
}

impl Client {
    /// Only for use between transactions.
    pub fn history(&mut self) -> Result<History> {
        let mut request = Request::new(IDENTITY, &[]);
        if !self.hides_wal {
            request.run(WAL, &[]);
        }
        let reply = self.try_execute(&mut request)?;
        match reply.refusal.map(|refusal| refusal.error()) {
            Some(error) if reply.rows.is_empty() || error.cause == Cause::Transient => {
                return Err(error);
            }
            Some(_) => self.hides_wal = true,
            None => {}
        }
        let mut rows = reply.rows.into_iter();
        let [server, wal] = [rows.next(), rows.next()].map(Option::unwrap_or_default);
        Ok(History {
            database: format!("system {}, database {}", server.text(0), server.text(1)),
            is_standby: server.is_true(2),
            started: server.text(3).to_owned(),
            timeline: wal.number(0),
            lsn: wal.number(1),
            promoted_at: wal.text(2).parse().ok(),
            recovered: wal.text(3).to_owned(),
        })
    }
}
