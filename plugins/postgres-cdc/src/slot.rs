//! The replication slot, in which the server keeps the changes that have not been confirmed.

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, literal};

use crate::id::{Id, Lsn, history_lost};
use crate::settings::Config;
use crate::sql::{LOCK_NOT_AVAILABLE, has_state, select, simple, unexpected};

/// The first in which a standby can keep a copy of a slot.
const FAILOVER_VERSION: u32 = 17;

pub const OBJECT_IN_USE: &str = "55006";

const SLOT: &str = "
SELECT plugin = 'pgoutput' AND database = current_database() AS fits,
    (confirmed_flush_lsn - '0/0')::int8 AS confirmed,
    coalesce(to_jsonb(slot) ->> 'invalidation_reason', CASE wal_status WHEN 'lost' THEN 'wal_removed' END)
        AS invalidated
FROM pg_replication_slots slot WHERE slot_name = $1";

#[derive(serde::Deserialize)]
pub struct Slot {
    fits: Option<bool>,
    /// `None` while it is being made.
    confirmed: Option<Lsn>,
    invalidated: Option<String>,
}

impl Slot {
    pub fn find(client: &mut Client, config: &Config) -> Result<Option<Self>> {
        let slot = select::<Self>(client, SLOT, &[&config.slot])?.pop();
        if slot.as_ref().is_some_and(|it| it.fits != Some(true)) {
            let name = &config.slot;
            let why = format!("{name} is not a `pgoutput` slot of this database; choose another");
            return Err(Error::invalid_setting("slot", why));
        }
        Ok(slot)
    }

    pub fn is_valid(&self) -> bool {
        self.invalidated.is_none()
    }

    /// Where its changes begin.
    pub fn start(&self, config: &Config) -> Result<Lsn> {
        let name = &config.slot;
        if let Some(reason) = &self.invalidated {
            return Err(history_lost(format!(
                "the server has invalidated the replication slot {name} ({reason}), as it does with \
                 one that is further behind than `max_slot_wal_keep_size`"
            )));
        }
        let why = || format!("the replication slot {name} is still being made");
        (self.confirmed).ok_or_else(|| Error::transient(code::UNAVAILABLE, why()))
    }

    /// Makes sure that the slot has all that follows `position`, and gives its start. The server
    /// would pass over what is missing without a word.
    pub fn check(client: &mut Client, config: &Config, position: Id) -> Result<Lsn> {
        let name = &config.slot;
        let Some(slot) = Self::find(client, config)? else {
            return Err(history_lost(format!(
                "the replication slot {name} is gone. It was dropped, or the server was restored or \
                 has failed over without it"
            )));
        };
        match slot.start(config)? {
            start if start <= position.commit => Ok(start),
            start => Err(history_lost(format!(
                "the replication slot {name} begins at {start}, which is past {position}. It was \
                 made anew or read by another, or this position is an old one"
            ))),
        }
    }

    /// Gives its start. A temporary slot belongs to the session that makes it.
    pub fn create(client: &mut Client, config: &Config, version: u32) -> Result<Lsn> {
        let options = match config.is_trial {
            true => ", temporary => true",
            false if version >= FAILOVER_VERSION => ", failover => true",
            false => "",
        };
        let name = literal(&config.slot);
        let sql = format!(
            "SELECT lsn FROM pg_create_logical_replication_slot({name}, 'pgoutput'{options})"
        );
        let created =
            simple(client, &sql).map_err(|error| match has_state(&error, LOCK_NOT_AVAILABLE) {
                true => Error::transient(code::UNAVAILABLE, WAITS_FOR_TRANSACTIONS),
                false => error,
            })?;
        Lsn::parse(created.row().text(0)).ok_or_else(|| unexpected("the new slot's start"))
    }

    pub fn drop(client: &mut Client, config: &Config) -> Result<()> {
        let sql = "SELECT pg_drop_replication_slot($1)";
        client.query(sql, &[&config.slot]).map(drop)
    }
}

pub const WAITS_FOR_TRANSACTIONS: &str = "the replication slot cannot start until the server's open \
    transactions have ended; `SELECT * FROM pg_stat_activity WHERE backend_xid IS NOT NULL` and \
    `pg_prepared_xacts` show them";
