//! Holds a poll back until no open transaction can still commit a row before its end.
//!
//! A cursor's value is drawn before its row is committed. Whoever drew a lower value than the last
//! visible row's was open when that row was seen, so it is enough to outwait those.

use std::time::Instant;

use penstock_sdk::Result;
use postgres_client::{Client, Reply, Request};

use crate::id::{self, Kind};
use crate::scan::Scan;

/// `now()` is drawn at BEGIN, before any lock, so with `$2` every transaction counts that may have
/// begun by `$3`. The start of another user's is hidden without `pg_read_all_stats`.
const OPEN: &str = "
SELECT DISTINCT virtualtransaction, pid::text FROM pg_locks
WHERE pid IS DISTINCT FROM pg_backend_pid() AND (
    mode = 'RowExclusiveLock' AND relation = ANY (string_to_array($1::text, ' ')::oid[])
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    OR $2::bool AND locktype = 'virtualxid' AND pid IN (
        SELECT pid FROM pg_stat_activity WHERE datname = current_database()
            AND usesysid IS NOT NULL AND coalesce(xact_start <= $3::timestamptz, true)))";

const STILL_OPEN: &str = "
SELECT DISTINCT virtualtransaction, pid::text FROM pg_locks
WHERE virtualtransaction = ANY (string_to_array($1::text, ' '))";

/// The oldest transaction id that is running, and the first that is not yet in use.
const RUNNING: &str = "
SELECT txid_snapshot_xmin(s), txid_snapshot_xmax(s) + age((txid_snapshot_xmax(s) % 4294967296)::text::xid)
FROM txid_current_snapshot() s";

pub struct OpenTransactions {
    /// The id of the row that was last when they were listed.
    pub end: Vec<u8>,
    pub was_reported: bool,
    pub since: Instant,
    open: Open,
}

enum Open {
    /// Each one's virtual transaction id and process.
    Listed(Vec<(String, String)>),
    /// A standby cannot see the primary's locks, so it waits for all transaction ids below this.
    Before(u64),
}

impl OpenTransactions {
    /// Must follow the query that found `end`.
    pub fn new(client: &mut Client, scan: &Scan, end: Vec<u8>) -> Result<Self> {
        let open = if client.history()?.is_standby {
            Open::Before(client.query(RUNNING, &[])?.row().number(1))
        } else {
            let first = scan.first();
            let locked = scan.storage.members.iter().chain(&first.sequence);
            let locked: Vec<_> = locked.map(u32::to_string).collect();
            let began_by = match id::parse(&end).as_deref() {
                Some([(Kind::Instant, time), ..]) => time.clone(),
                _ => i64::MAX.to_be_bytes().into(),
            };
            // `settle` promises that a transaction soon writes, and then it holds a lock.
            let counts_all = first.is_time() && scan.settle.is_none();
            let parameters = [locked.join(" ").into(), vec![counts_all.into()], began_by];
            listed(client.execute(Request::default().run_binary(OPEN, &parameters))?)
        };
        Ok(Self {
            end,
            was_reported: false,
            since: Instant::now(),
            open,
        })
    }

    pub fn have_ended(&mut self, client: &mut Client) -> Result<bool> {
        if let Open::Listed(open) = &self.open
            && !open.is_empty()
        {
            let ids: Vec<_> = open.iter().map(|(id, _)| &**id).collect();
            self.open = listed(client.query(STILL_OPEN, &[&ids.join(" ")])?);
        }
        Ok(match &self.open {
            Open::Listed(open) => open.is_empty(),
            Open::Before(next) => *next <= client.query(RUNNING, &[])?.row().number::<u64>(0),
        })
    }

    pub fn explain(&self, topic: &str) -> String {
        let who = match &self.open {
            Open::Listed(open) => match open.iter().find(|(_, pid)| !pid.is_empty()) {
                Some((_, pid)) => format!("the open transaction of the server's process {pid}"),
                None => "a prepared transaction".to_owned(),
            },
            Open::Before(_) => "an open transaction on the primary".to_owned(),
        };
        format!(
            "new rows of {topic} wait for {who}, which may yet commit rows before them; end it, or \
             see `settle` if it only reads"
        )
    }
}

fn listed(reply: Reply) -> Open {
    let open = (reply.rows.iter()).map(|row| (row.text(0).to_owned(), row.text(1).to_owned()));
    Open::Listed(open.collect())
}
