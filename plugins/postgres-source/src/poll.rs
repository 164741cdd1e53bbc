//! One poll of one table: check its position, wait for open transactions, and read up to its last
//! row. Each stage goes in short steps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_sdk::{Error, Queue, Result, code};
use postgres_client::Client;

use crate::catalog::{self, Table};
use crate::id::Place;
use crate::open_transactions::OpenTransactions;
use crate::origin;
use crate::page::Pages;
use crate::reconcile::Sweep;
use crate::scan::Scan;
use crate::settings::Settings;

/// Most transactions end within this. The wait for a longer one goes on in later polls, so that it
/// does not hold up the other tables.
const BRIEF_WAIT: Duration = Duration::from_millis(200);

/// Counting the rows of all tables takes about one part in this many of the time.
const COUNTING_SHARE: u32 = 20;

/// A table is counted at least this often, however long that takes.
const MAX_REST: Duration = Duration::from_secs(30);

/// The longest that one poll counts older rows: tens of millions of them, given an index.
const MAX_SWEEP: Duration = Duration::from_secs(10);

pub enum Stage {
    /// The table no longer exists.
    Gone,
    Due,
    /// With the time at which it began.
    Counting(Scan, Sweep, Instant),
    Waiting(Scan),
    Reading(Pages),
    Over,
}

/// What one poll of a table leaves to the next.
#[derive(Default)]
pub struct Polled {
    /// The id of the table's last row when its latest poll began.
    pub last_id: Option<Vec<u8>>,
    pub awaited: Option<OpenTransactions>,
    next_count: Option<Instant>,
    session: u64,
}

pub struct Poll<'a> {
    pub client: &'a mut Client,
    pub queue: &'a mut Queue,
    pub settings: &'a Settings,
    pub table: &'a Table,
    pub table_count: u32,
    pub polled: &'a mut Polled,
    pub places: &'a mut BTreeMap<String, Place>,
    /// Why the table cannot be read without repeating rows.
    pub conflict: Option<&'a Error>,
    /// A fault to report that leaves the next stage as it is.
    pub trouble: &'a mut Option<Error>,
}

impl Poll<'_> {
    /// Gives the next stage.
    pub fn step(&mut self, stage: Stage) -> Result<Stage> {
        self.client.reconnect_if_lost()?;
        // Another session may be with another server.
        let is_same_session = self.polled.session == self.client.session();
        self.polled.session = self.client.session();
        self.polled.awaited.take_if(|_| !is_same_session);
        match stage {
            Stage::Counting(scan, sweep, began) if is_same_session => {
                self.count(scan, sweep, began)
            }
            Stage::Waiting(scan) if is_same_session => self.wait(scan),
            Stage::Reading(pages) => self.read(pages, is_same_session),
            _ => self.start(),
        }
    }

    fn start(&mut self) -> Result<Stage> {
        let scan = Scan::new(self.client, self.table, self.settings)?;
        // This comes before any failure, since a seek to `latest` goes by it.
        self.polled.last_id = scan.find_end(self.client)?;
        if let Some(conflict) = self.conflict {
            return Err(conflict.clone());
        }
        let began = Instant::now();
        if !self.check_position(&scan)? {
            return self.find_transactions(scan);
        }
        let budget = (self.settings.interval).map_or(MAX_SWEEP, |every| every.0 / self.share());
        let sweep = Sweep::new(self.queue, &scan.topic, budget.min(MAX_SWEEP));
        self.count(scan, sweep, began)
    }

    fn count(&mut self, scan: Scan, mut sweep: Sweep, began: Instant) -> Result<Stage> {
        if sweep.step(self.client, self.queue, &scan)? {
            return Ok(Stage::Counting(scan, sweep, began));
        }
        if sweep.laps > 0 && self.settings.interval.is_none() {
            eprintln!(
                "warning: {} is too large to check for late rows in one run; the next run goes on \
                 with that",
                scan.topic
            );
        }
        let rest = MAX_REST.min(began.elapsed() * self.share());
        self.polled.next_count = Some(Instant::now() + rest);
        self.find_transactions(scan)
    }

    fn find_transactions(&mut self, scan: Scan) -> Result<Stage> {
        *self.trouble = scan.find_unreachable(self.client)?;
        let end = (self.polled.last_id.clone()).filter(|end| self.place(&scan).precedes(end));
        self.polled.awaited = match (self.polled.awaited.take(), end) {
            (_, None) => None,
            (Some(earlier), _) if scan.accept(&earlier.end).is_ok() => Some(earlier),
            (_, Some(end)) => Some(OpenTransactions::new(self.client, &scan, end)?),
        };
        match self.trouble {
            Some(_) => Ok(Stage::Waiting(scan)),
            None => self.wait(scan),
        }
    }

    fn wait(&mut self, scan: Scan) -> Result<Stage> {
        let Some(open) = &mut self.polled.awaited else {
            return Ok(Stage::Over);
        };
        if open.have_ended(self.client)? {
            let end = std::mem::take(&mut open.end);
            self.polled.awaited = None;
            origin::save_watermark(self.client, self.queue, &scan, &end)?;
            let pages = Pages::new(scan, end, self.settings.max_record_bytes);
            return Ok(Stage::Reading(pages));
        }
        let is_overdue = open.since.elapsed() >= self.client.lock_timeout();
        match self.settings.interval {
            None if is_overdue => {
                let message = open.explain(&scan.topic);
                *self.trouble = Some(Error::transient(code::UNAVAILABLE, message));
            }
            Some(_) if is_overdue && !open.was_reported => {
                eprintln!("warning: {}", open.explain(&scan.topic));
                open.was_reported = true;
            }
            Some(_) if open.since.elapsed() >= BRIEF_WAIT => {}
            _ => return Ok(Stage::Waiting(scan)),
        }
        Ok(Stage::Over)
    }

    fn read(&mut self, mut pages: Pages, is_same_session: bool) -> Result<Stage> {
        let (table, topic) = (self.table, pages.scan.topic.clone());
        if table.is_partitioned
            && catalog::storage(self.client, &table.name)?.members != table.members
        {
            // The position must not move until a discovery has seen where their rows belong.
            let message = format!("the partitions of {topic} changed while it was read");
            *self.trouble = (self.settings.interval.is_none())
                .then(|| Error::transient(code::UNAVAILABLE, message));
            return Ok(Stage::Over);
        }
        if !is_same_session {
            pages.scan.storage = catalog::storage(self.client, &table.name)?;
            self.check_position(&pages.scan)?;
        }
        let place = self.places.entry(topic).or_insert_with(Place::start);
        match pages.next(self.client, self.queue, place)? {
            true => Ok(Stage::Reading(pages)),
            false => Ok(Stage::Over),
        }
    }

    /// Says whether it counted rows.
    fn check_position(&mut self, scan: &Scan) -> Result<bool> {
        let is_due = (self.polled.next_count).is_none_or(|due| due <= Instant::now());
        let place = self.place(scan);
        origin::check(self.client, self.queue, scan, &place, is_due)
    }

    fn place(&self, scan: &Scan) -> Place {
        (self.places.get(&scan.topic).cloned()).unwrap_or_else(Place::start)
    }

    fn share(&self) -> u32 {
        COUNTING_SHARE * self.table_count
    }
}
