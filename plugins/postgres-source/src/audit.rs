//! Makes sure that a position still means what it did: that it is of this table in this history,
//! and that no row has turned up behind it.
//!
//! [`Mark`] is a stored format.

use penstock_sdk::{Error, Queue, Result, code};
use postgres_client::{Client, History};
use serde::{Deserialize, Serialize};

use crate::id::Kind;
use crate::reconcile;
use crate::scan::{Place, Scan};
use crate::state::{load, save};

/// The server and the table as they were when rows were last read. It is saved ahead of those.
#[derive(Deserialize, Serialize)]
struct Mark {
    setting: Setting,
    lsn: u64,
    /// What was read had been written by earlier transactions than this.
    xid: u32,
    last_row: Option<Version>,
}

#[derive(PartialEq, Deserialize, Serialize)]
struct Setting {
    timeline: u32,
    is_standby: bool,
    started: String,
    recovered: String,
    files: u64,
    sequence_file: u32,
    columns: u64,
}

/// One version of one row.
#[derive(PartialEq, Deserialize, Serialize)]
pub struct Version {
    pub id: Vec<u8>,
    pub xmin: u32,
    pub hash: i32,
}

pub struct Audit<'a> {
    pub client: &'a mut Client,
    pub queue: &'a mut Queue,
    pub scan: &'a Scan,
}

impl Audit<'_> {
    /// Says whether it counted rows, which it does if that is due or something has changed.
    pub fn check(&mut self, history: &History, place: &Place, is_due: bool) -> Result<bool> {
        let mark: Option<Mark> = load(self.queue, &key(&self.scan.topic));
        let origin = format!("{}, table {}", history.database, self.scan.storage.oid);
        let (state, topic) = (self.queue.state(), &self.scan.topic);
        // Until a row has been read, any table of this name in the database will do.
        let is_replaced = |old: String| old != origin && is_in(&old, &history.database);
        if place.is_start() && mark.is_none() && state.origin(topic).is_some_and(is_replaced) {
            state.set_origin(topic, &origin);
        }
        state.check_origin(topic, &origin)?;
        self.scan.accept(place.id())?;
        if place.is_start() {
            return Ok(false);
        }
        let setting = self.setting(history);
        let is_unchanged =
            (mark.as_ref()).is_some_and(|mark| mark.setting == setting && mark.lsn <= history.lsn);
        if is_unchanged && !is_due {
            return Ok(false);
        }
        let mut is_intact = false;
        if let Some(mark) = &mark {
            let row = mark
                .last_row
                .as_ref()
                .map(|row| self.scan.version(self.client, &row.id));
            let row = row.transpose()?.flatten();
            is_intact = match (&mark.last_row, &row) {
                (Some(then), Some(now)) if mark.setting.columns != setting.columns => {
                    then.xmin == now.xmin
                }
                (then, now) => then == now,
            };
            self.check_history(mark, history, row.as_ref(), is_intact)?;
            self.check_refill(mark, &setting, place, row.is_none() && !is_intact)?;
        }
        if let Place::After(position) = place {
            reconcile::check_newest(self.client, self.queue, self.scan, position)?;
        }
        if !(is_unchanged && is_intact) {
            let ahead = mark.and_then(|mark| mark.last_row).map(|row| row.id);
            self.mark(ahead.as_deref().unwrap_or_default().max(place.id()))?;
        }
        Ok(matches!(place, Place::After(_)))
    }

    /// The rows up to `bound` are all committed, and have been read or are about to be.
    pub fn mark(&mut self, bound: &[u8]) -> Result<()> {
        let last = self.scan.back_from(self.client, bound, 0)?;
        let last_row = last.map(|id| self.scan.version(self.client, &id));
        let last_row = last_row.transpose()?.flatten();
        let (xid, history) = (self.scan.next_xid(self.client)?, self.client.history()?);
        let mark = Mark {
            setting: self.setting(&history),
            lsn: history.lsn,
            xid,
            last_row,
        };
        save(self.queue, &key(&self.scan.topic), Some(&mark));
        Ok(())
    }

    fn setting(&self, history: &History) -> Setting {
        Setting {
            timeline: history.timeline,
            is_standby: history.is_standby,
            started: history.started.clone(),
            recovered: history.recovered.clone(),
            files: self.scan.storage.files,
            sequence_file: self.scan.first().sequence_file,
            columns: self.scan.storage.columns,
        }
    }

    /// The WAL decides where it can. Otherwise the last row that was read has to.
    fn check_history(
        &self,
        mark: &Mark,
        now: &History,
        row: Option<&Version>,
        is_intact: bool,
    ) -> Result<()> {
        let then = &mark.setting;
        let is_same_timeline = now.timeline == then.timeline;
        let is_behind = match now.promoted_at {
            Some(lsn) if now.timeline == then.timeline + 1 => Some(lsn < mark.lsn),
            _ if is_same_timeline && now.lsn < mark.lsn => Some(true),
            _ if is_same_timeline && (now.is_standby || then.is_standby) => Some(false),
            _ => None,
        };
        // An update would have a later transaction id, so this row is of another history.
        let is_rival = row.is_some_and(|row| (row.xmin.wrapping_sub(mark.xid) as i32) < 0);
        let has_recovered = !is_same_timeline || now.recovered != then.recovered;
        match is_behind {
            Some(true) if now.is_standby && is_intact => Err(Error::transient(
                code::UNAVAILABLE,
                format!("the standby has yet to replay all that was read of {}", self.scan.topic),
            )),
            Some(true) => Err(self.scan.history_lost(
                "the server lacks commits that were there when it was read, as after a failover to \
                 a standby that was behind, or a restore",
            )),
            None if !is_intact && (has_recovered || is_rival && now.started != then.started) => {
                Err(self.scan.history_lost(
                    "the server has been through a failover, a restore or a crash, and the last row \
                     that was read is gone or is another",
                ))
            }
            _ => Ok(()),
        }
    }

    /// A table whose rows are all new may only have been updated, so that takes a second sign.
    fn check_refill(
        &mut self,
        mark: &Mark,
        now: &Setting,
        place: &Place,
        is_gone: bool,
    ) -> Result<()> {
        let (scan, then) = (self.scan, &mark.setting);
        let has_restarted = now.sequence_file != then.sequence_file;
        let was_rewritten = now.files != then.files && !scan.is_view;
        if !(has_restarted || was_rewritten || is_gone)
            || scan.has_older(self.client, place.id(), mark.xid)?
        {
            return Ok(());
        }
        let is_refilled = has_restarted
            || was_rewritten && scan.back_from(self.client, place.id(), 0)?.is_some()
            || is_gone && scan.first().kind == Kind::Integer && scan.begins_at_one(self.client)?;
        match is_refilled {
            true => Err(self
                .scan
                .history_lost("it was emptied, and its cursor has begun again")),
            false => Ok(()),
        }
    }
}

pub fn is_in(origin: &str, database: &str) -> bool {
    (origin.strip_prefix(database)).is_some_and(|rest| rest.starts_with(','))
}

pub fn forget(queue: &mut Queue, topic: &str) {
    queue.set_state(&key(topic), None);
    reconcile::forget(queue, topic);
}

fn key(topic: &str) -> String {
    format!("mark/{topic}")
}
