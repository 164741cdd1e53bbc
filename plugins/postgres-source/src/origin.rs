//! Makes sure that a position still means what it did: that it is of this table, in this history
//! of the server. A failover, a restore or a table that begins again is `history-lost`.
//!
//! [`Watermark`] is a stored format.

use penstock_sdk::{Error, Queue, Result, code};
use postgres_client::{Client, History};
use serde::{Deserialize, Serialize};

use crate::id::{Kind, Place};
use crate::reconcile;
use crate::scan::{RowVersion, Scan};
use crate::state::{load, save};

const NEXT_XID: &str = "SELECT txid_snapshot_xmax(txid_current_snapshot()) % 4294967296";

/// The server and the table as they were when rows were last read. It is saved ahead of those.
#[derive(Deserialize, Serialize)]
struct Watermark {
    #[serde(rename = "setting")]
    fingerprint: Fingerprint,
    lsn: u64,
    /// What was read had been written by earlier transactions than this.
    xid: u32,
    last_row: Option<RowVersion>,
}

/// What ordinary writes leave as it is.
#[derive(PartialEq, Deserialize, Serialize)]
struct Fingerprint {
    timeline: u32,
    is_standby: bool,
    started: String,
    recovered: String,
    files: u64,
    sequence_file: u32,
    columns: u64,
}

/// Says whether it counted rows too, which it does if that is due or the fingerprint has changed.
pub fn check(
    client: &mut Client,
    queue: &mut Queue,
    scan: &Scan,
    place: &Place,
    is_due: bool,
) -> Result<bool> {
    let (history, state, topic) = (client.history()?, queue.state(), &scan.topic);
    let mark: Option<Watermark> = load(queue, &key(topic));
    let origin = format!("{}, table {}", history.database, scan.storage.oid);
    // Until a row has been read, any table of this name in the database will do.
    let is_replaced = |old: String| old != origin && is_in(&old, &history.database);
    if place.is_start() && mark.is_none() && state.origin(topic).is_some_and(is_replaced) {
        state.set_origin(topic, &origin);
    }
    state.check_origin(topic, &origin)?;
    scan.accept(place.id())?;
    let now = Fingerprint::new(&history, scan);
    let is_unchanged =
        (mark.as_ref()).is_some_and(|mark| mark.fingerprint == now && mark.lsn <= history.lsn);
    if place.is_start() || is_unchanged && !is_due {
        return Ok(false);
    }
    let mut is_intact = false;
    if let Some(mark) = &mark {
        let row = (mark.last_row.as_ref()).map_or(Ok(None), |row| scan.version(client, &row.id))?;
        is_intact = match (&mark.last_row, &row) {
            (Some(old), Some(new)) if mark.fingerprint.columns != now.columns => {
                old.xmin == new.xmin
            }
            (old, new) => old == new,
        };
        mark.check_history(scan, &history, row.as_ref(), is_intact)?;
        mark.check_refill(client, scan, place.id(), row.is_none() && !is_intact)?;
    }
    if let Place::After(position) = place {
        reconcile::check_newest(client, queue, scan, position)?;
    }
    if !(is_unchanged && is_intact) {
        let ahead = mark.and_then(|mark| mark.last_row).map(|row| row.id);
        let bound = ahead.as_deref().unwrap_or_default().max(place.id());
        save_watermark(client, queue, scan, bound)?;
    }
    Ok(matches!(place, Place::After(_)))
}

/// The rows up to `end` are all committed, and have been read or are about to be.
pub fn save_watermark(
    client: &mut Client,
    queue: &mut Queue,
    scan: &Scan,
    end: &[u8],
) -> Result<()> {
    let last = scan.back_from(client, end, 0)?;
    let last_row = last.map_or(Ok(None), |id| scan.version(client, &id))?;
    let xid = client.query(NEXT_XID, &[])?.row().number(0);
    let history = client.history()?;
    let mark = Watermark {
        fingerprint: Fingerprint::new(&history, scan),
        lsn: history.lsn,
        xid,
        last_row,
    };
    save(queue, &key(&scan.topic), Some(&mark));
    Ok(())
}

pub fn is_in(origin: &str, database: &str) -> bool {
    (origin.strip_prefix(database)).is_some_and(|rest| rest.starts_with(','))
}

pub fn forget(queue: &mut Queue, topic: &str) {
    queue.set_state(&key(topic), None);
    reconcile::forget(queue, topic);
}

impl Watermark {
    /// The WAL decides where it can. Otherwise the last row that was read has to.
    fn check_history(
        &self,
        scan: &Scan,
        now: &History,
        row: Option<&RowVersion>,
        is_intact: bool,
    ) -> Result<()> {
        let then = &self.fingerprint;
        let is_same_timeline = now.timeline == then.timeline;
        let is_behind = match now.promoted_at {
            Some(lsn) if now.timeline == then.timeline + 1 => Some(lsn < self.lsn),
            _ if is_same_timeline && now.lsn < self.lsn => Some(true),
            _ if is_same_timeline && (now.is_standby || then.is_standby) => Some(false),
            _ => None,
        };
        // An update would have a later transaction id, so this row is of another history.
        let is_rival = row.is_some_and(|row| (row.xmin.wrapping_sub(self.xid) as i32) < 0);
        let has_recovered = !is_same_timeline || now.recovered != then.recovered;
        match is_behind {
            Some(true) if now.is_standby && is_intact => Err(Error::transient(
                code::UNAVAILABLE,
                format!("the standby has yet to replay all that was read of {}", scan.topic),
            )),
            Some(true) => Err(scan.history_lost(
                "the server lacks commits that were there when it was read, as after a failover to \
                 a standby that was behind, or a restore",
            )),
            None if !is_intact && (has_recovered || is_rival && now.started != then.started) => {
                Err(scan.history_lost(
                    "the server has been through a failover, a restore or a crash, and the last row \
                     that was read is gone or is another",
                ))
            }
            _ => Ok(()),
        }
    }

    /// A table whose rows are all new may only have been updated, so that takes a second sign.
    fn check_refill(
        &self,
        client: &mut Client,
        scan: &Scan,
        id: &[u8],
        is_gone: bool,
    ) -> Result<()> {
        let has_restarted = scan.first().sequence_file != self.fingerprint.sequence_file;
        let was_rewritten = scan.storage.files != self.fingerprint.files && !scan.is_view;
        if !(has_restarted || was_rewritten || is_gone) || scan.has_older(client, id, self.xid)? {
            return Ok(());
        }
        let is_refilled = has_restarted
            || was_rewritten && scan.back_from(client, id, 0)?.is_some()
            || is_gone && scan.first().kind == Kind::Integer && scan.begins_at_one(client)?;
        match is_refilled {
            true => Err(scan.history_lost("it was emptied, and its cursor has begun again")),
            false => Ok(()),
        }
    }
}

impl Fingerprint {
    fn new(history: &History, scan: &Scan) -> Self {
        Self {
            timeline: history.timeline,
            is_standby: history.is_standby,
            started: history.started.clone(),
            recovered: history.recovered.clone(),
            files: scan.storage.files,
            sequence_file: scan.first().sequence_file,
            columns: scan.storage.columns,
        }
    }
}

fn key(topic: &str) -> String {
    format!("mark/{topic}")
}
