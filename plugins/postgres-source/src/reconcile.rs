//! Finds rows that have turned up behind a position, by reconciling the table with what was read.
//!
//! What was read is cut into ranges of the cursor, each saved with a row count and a checksum. So
//! no query is long, and a delete can hide a late row only within its own range. The newest range
//! grows with each page. A full one is saved under its last id, which is the next one's `floor`.
//!
//! [`Range`] is a stored format. It is saved behind the rows that it counts.

use std::time::{Duration, Instant};

use penstock_sdk::{Queue, Result};
use postgres_client::Client;
use serde::{Deserialize, Serialize};

use crate::id::{self, Place, START};
use crate::scan::{Scan, Tally};
use crate::state::{load, save};

/// Takes the server some milliseconds to count, and keeps the state of a huge table small.
const RANGE_ROWS: u64 = 50_000;

/// The rows after `floor` and up to `through`, as they were read or last counted.
#[derive(Deserialize, Serialize)]
struct Range {
    floor: Vec<u8>,
    through: Vec<u8>,
    tally: Tally,
}

/// Goes through the full ranges from the newest to the oldest, from where the last sweep stopped.
pub struct Sweep {
    budget: Duration,
    /// How often it has yet to reach the oldest range before it has seen them all.
    pub laps: u8,
}

impl Range {
    fn empty_at(id: &[u8]) -> Self {
        Self {
            floor: id.into(),
            through: id.into(),
            tally: Tally::default(),
        }
    }

    /// For rows of which there is no record, as after a seek: they are accepted as they are now.
    fn adopt(mut self, client: &mut Client, scan: &Scan, through: &[u8]) -> Result<Self> {
        self.tally += scan.tally(client, &self.through, through)?;
        self.through = through.into();
        Ok(self)
    }

    /// Rows may have left it, but none may have come.
    fn recount(mut self, client: &mut Client, scan: &Scan) -> Result<Self> {
        let now = scan.tally(client, &self.floor, &self.through)?;
        if now.rows >= self.tally.rows && now != self.tally {
            return Err(scan.history_lost(&format!(
                "it has rows before its position that were never read, at least {} between {} and \
                 {}, so its cursor {:?} does not always rise",
                (now.rows - self.tally.rows).max(1),
                id::display(&self.floor),
                id::display(&self.through),
                scan.first().name,
            )));
        }
        self.tally = now;
        Ok(self)
    }
}

impl Sweep {
    pub fn new(queue: &Queue, topic: &str, budget: Duration) -> Self {
        let is_midway = queue.state().get(&sweep_key(topic)).is_some();
        let laps = if is_midway { 2 } else { 1 };
        Self { budget, laps }
    }

    /// Checks one range, and says whether the sweep goes on.
    pub fn step(&mut self, client: &mut Client, queue: &mut Queue, scan: &Scan) -> Result<bool> {
        let (topic, began) = (&scan.topic, Instant::now());
        let first = || load(queue, &newest_key(topic)).map(|newest: Range| newest.floor);
        let through = load(queue, &sweep_key(topic)).or_else(first);
        let through = through.as_deref().unwrap_or(START);
        merge(queue, topic, through);
        let next = check_full(client, queue, scan, through)?.filter(|floor| floor != START);
        save(queue, &sweep_key(topic), next.as_ref());
        self.laps -= u8::from(next.is_none());
        self.budget = self.budget.saturating_sub(began.elapsed());
        Ok(self.laps > 0 && !self.budget.is_zero())
    }
}

/// Notes the rows of a page, which took the topic from one place to another.
pub fn add_page(queue: &mut Queue, topic: &str, from: &Place, to: &Place, tally: Tally) {
    let mut newest = match (from, load::<Range>(queue, &newest_key(topic))) {
        _ if tally.rows == 0 => return,
        _ if from.is_start() => {
            forget(queue, topic);
            Range::empty_at(START)
        }
        (Place::After(id), Some(newest)) if newest.through == *id => newest,
        _ => return,
    };
    newest.through = to.id().into();
    newest.tally += tally;
    if newest.tally.rows >= RANGE_ROWS {
        save(queue, &full_key(topic, to.id()), Some(&newest));
        newest = Range::empty_at(to.id());
    }
    save(queue, &newest_key(topic), Some(&newest));
}

/// Checks the two ranges just behind `position`, where most late rows land.
pub fn check_newest(
    client: &mut Client,
    queue: &mut Queue,
    scan: &Scan,
    position: &[u8],
) -> Result<()> {
    let key = newest_key(&scan.topic);
    let newest = match load::<Range>(queue, &key) {
        Some(newest) if newest.through == position => newest,
        saved => {
            // A crash can leave it a page behind. Anything else has moved the position.
            let floor = floor_of(client, scan, position)?;
            let saved = saved.filter(|saved| floor <= saved.through && *saved.through < *position);
            let start = saved.unwrap_or_else(|| {
                forget(queue, &scan.topic);
                Range::empty_at(&floor)
            });
            start.adopt(client, scan, position)?
        }
    };
    let newest = newest.recount(client, scan)?;
    save(queue, &key, Some(&newest));
    check_full(client, queue, scan, &newest.floor).map(drop)
}

/// The newest range goes last, since it is what leads to the others.
pub fn forget(queue: &mut Queue, topic: &str) {
    let full = queue.state().scan(&full_key(topic, b""));
    queue.set_state(&sweep_key(topic), None);
    for (key, _) in full {
        queue.set_state(&key, None);
    }
    queue.set_state(&newest_key(topic), None);
}

/// Checks the range that ends at `through`, and gives its floor. None ends at the start.
fn check_full(
    client: &mut Client,
    queue: &mut Queue,
    scan: &Scan,
    through: &[u8],
) -> Result<Option<Vec<u8>>> {
    let key = full_key(&scan.topic, through);
    let range = match load::<Range>(queue, &key) {
        _ if through == START => return Ok(None),
        Some(range) => range.recount(client, scan)?,
        None => Range::empty_at(&floor_of(client, scan, through)?).adopt(client, scan, through)?,
    };
    save(queue, &key, Some(&range));
    Ok(Some(range.floor))
}

/// Joins a range with the one before it once deletes have made room, so that the state shrinks
/// with the table.
fn merge(queue: &mut Queue, topic: &str, through: &[u8]) {
    let key = full_key(topic, through);
    if let Some(mut range) = load::<Range>(queue, &key)
        && let Some(older) = load::<Range>(queue, &full_key(topic, &range.floor))
        && range.tally.rows + older.tally.rows <= RANGE_ROWS
    {
        range.floor = older.floor;
        range.tally += older.tally;
        save(queue, &key, Some(&range));
        queue.set_state(&full_key(topic, &older.through), None);
    }
}

fn floor_of(client: &mut Client, scan: &Scan, through: &[u8]) -> Result<Vec<u8>> {
    let floor = scan.back_from(client, through, RANGE_ROWS)?;
    Ok(floor.unwrap_or_else(|| START.into()))
}

fn newest_key(topic: &str) -> String {
    format!("tally/{topic}")
}

fn full_key(topic: &str, through: &[u8]) -> String {
    format!("tally/{topic}/{}", hex::encode(through))
}

fn sweep_key(topic: &str) -> String {
    format!("sweep/{topic}")
}
