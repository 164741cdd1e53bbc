//! The server's sessions, and the settings and privileges that logical replication needs of it.

use std::time::Duration;

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, History, quote};

use crate::problem::Problem;
use crate::settings::Config;
use crate::sql::{select, simple, unexpected};

/// The first with column lists, row filters and published schemas in its catalog.
const OLDEST_VERSION: u32 = 15;

/// The server's default for `wal_sender_timeout`.
const SENDER_TIMEOUT: Duration = Duration::from_secs(60);

/// Each value then has one text, no policy hides a row, and no timeout ends a long read.
const SESSION: &str = "
SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET TimeZone = UTC; SET extra_float_digits = 3;
SET bytea_output = hex; SET search_path = pg_catalog; SET row_security = off; SET jit = off;
SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;
SELECT set_config('transaction_timeout', '0', false)
WHERE current_setting('transaction_timeout', true) IS NOT NULL";

const FACTS: &str = "
SELECT current_setting('server_version_num')::int / 10000 AS version, current_user AS user,
    current_setting('wal_level') AS wal_level,
    current_setting('max_wal_senders')::int AS most_senders,
    (SELECT count(*) FROM pg_stat_replication) AS senders,
    current_setting('max_replication_slots')::int AS most_slots,
    (SELECT count(*) FROM pg_replication_slots) AS slots,
    current_setting('synchronous_standby_names') AS synchronous_standbys,
    current_setting('track_counts')::bool AS counts_rows,
    to_regrole('rds_replication') IS NOT NULL AS is_rds,
    rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false)
        AS may_replicate,
    has_database_privilege(current_database(), 'CREATE') AS may_create,
    current_setting('transaction_read_only')::bool AS is_read_only
FROM pg_roles WHERE rolname = current_user";

#[derive(serde::Deserialize)]
pub struct Facts {
    pub version: u32,
    pub user: String,
    wal_level: String,
    most_senders: u32,
    senders: u32,
    most_slots: u32,
    slots: u32,
    synchronous_standbys: String,
    pub counts_rows: bool,
    is_rds: bool,
    may_replicate: bool,
    pub may_create: bool,
    pub is_read_only: bool,
}

/// The server that the main session has reached.
pub struct Server {
    pub facts: Facts,
    pub history: History,
    /// How long the server and this plugin bear each other's silence on the stream.
    pub sender_timeout: Duration,
}

impl Server {
    /// Makes `client` ready for use, on a new connection if need be.
    pub fn meet(client: &mut Client, config: &Config) -> Result<Self> {
        client.reconnect_if_lost()?;
        let facts = select::<Facts>(client, FACTS, &[])?.pop();
        let facts = facts.ok_or_else(|| unexpected("its settings"))?;
        if facts.version < OLDEST_VERSION {
            let why = format!(
                "the server is PostgreSQL {}, and postgres-cdc needs {OLDEST_VERSION} or later; \
                 postgres-source can poll it",
                facts.version
            );
            return Err(Error::fatal(code::UNSUPPORTED, why));
        }
        let lock_timeout = client.lock_timeout().as_millis().max(1);
        simple(
            client,
            &format!("{SESSION}; SET lock_timeout = {lock_timeout}"),
        )?;
        let history = client.history()?;
        if history.is_standby {
            let why = "the server is a standby; promote it, or put the primary in `url`";
            return Err(Error::transient(code::UNAVAILABLE, why));
        }
        Ok(Self {
            facts,
            history,
            sender_timeout: SENDER_TIMEOUT.max(2 * config.timeout),
        })
    }

    /// Makes a further session ready. An address may lead to another server each time.
    pub fn join(&self, mut client: Client) -> Result<Client> {
        let sql = format!(
            "{SESSION}; SET lock_timeout = {}; SET wal_sender_timeout = {}; \
             SELECT extract(epoch FROM pg_postmaster_start_time())",
            client.lock_timeout().as_millis().max(1),
            self.sender_timeout.as_millis(),
        );
        if simple(&mut client, &sql)?.row().text(0) != self.history.started {
            let why = "two connections to `url` reached different servers, or it has restarted";
            return Err(Error::transient(code::UNAVAILABLE, why));
        }
        Ok(client)
    }

    /// What stands in the way. `has_slot` says that no new one is needed.
    pub fn problems(&self, has_slot: bool) -> Vec<Problem> {
        let facts = &self.facts;
        let mut problems = Vec::new();
        let mut add = |why: &str, sql: String| problems.push(Problem::new(why, sql));
        if facts.wal_level != "logical" {
            let why = match facts.is_rds {
                true => {
                    "`wal_level` is not `logical` (on Amazon RDS, set `rds.logical_replication` to 1)"
                }
                false => "`wal_level` is not `logical` (this needs a restart)",
            };
            add(why, "ALTER SYSTEM SET wal_level = logical".into());
        }
        let more = |name, most: u32| format!("ALTER SYSTEM SET {name} = {}", most + 10);
        // With a slot, a sender that is about to end may be an earlier run's.
        if facts.most_senders == 0 || !has_slot && facts.senders >= facts.most_senders {
            let why = "no WAL sender is free (more need a restart)";
            add(why, more("max_wal_senders", facts.most_senders));
        }
        if !has_slot && facts.slots >= facts.most_slots {
            let why = "no replication slot is free (drop one, as more need a restart)";
            add(why, more("max_replication_slots", facts.most_slots));
        }
        if !facts.may_replicate {
            let sql = match (facts.is_rds, quote(&facts.user)) {
                (true, user) => format!("GRANT rds_replication TO {user}"),
                (false, user) => format!("ALTER ROLE {user} REPLICATION"),
            };
            add("the user may not replicate", sql);
        }
        if (facts.synchronous_standbys.split([',', '(', ')', ' ', '"'])).any(|name| name == "*") {
            add(
                "`synchronous_standby_names` has `*`, so commits would wait for this pipeline as for \
                 a standby (put in your standbys' names, and reload)",
                "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (standby1, standby2)'".into(),
            );
        }
        problems
    }
}
