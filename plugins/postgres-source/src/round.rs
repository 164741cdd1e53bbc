//! One round of one table: audit its position, outwait its writers, and read up to its last row.

use std::time::{Duration, Instant};

use penstock_sdk::{Error, Progress, Queue, Result, code};

use crate::audit::{self, Audit};
use crate::reconcile::{self, Sweep};
use crate::scan::{Place, Scan, Tally};
use crate::writers::Fence;
use crate::{PostgresSource, Task, catalog};

/// Most transactions end within this. The wait for a longer one goes on in later rounds, so that it
/// does not hold up the other tables.
const BRIEF_WAIT: Duration = Duration::from_millis(200);

/// How often to look at the writers meanwhile.
const WRITERS_POLL: Duration = Duration::from_millis(40);

/// Counting the rows of all tables takes about one part in this many of the time.
const COUNTING_SHARE: u32 = 20;

/// A table is counted at least this often, however long that takes.
const MAX_REST: Duration = Duration::from_secs(30);

/// The longest that one round counts older rows: tens of millions of them, given an index.
const MAX_SWEEP: Duration = Duration::from_secs(10);

pub enum Round {
    /// The table no longer exists.
    Gone,
    Due,
    /// With the time and the session in which it began.
    Counting(Scan, Sweep, Instant, u64),
    Waiting(Scan),
    /// With the session in which the position was audited.
    Reading(Scan, u64),
    Over,
}

impl PostgresSource {
    pub fn turn(&mut self, task: &mut Task, queue: &mut Queue) -> Result<Progress> {
        let topic = &*task.topic;
        match task.round {
            Round::Gone => {
                self.places.remove(topic);
                audit::forget(queue, topic);
                queue.forget(topic);
                return Ok(Progress::Finished);
            }
            Round::Over => return Ok(Progress::Finished),
            // A discovery after a seek may have found it gone.
            _ if !self.tables.contains_key(topic) => return Ok(Progress::Finished),
            _ if !queue.has_room() => return Ok(Progress::More),
            _ => self.client.renew()?,
        };
        if self.session != self.client.session() {
            self.session = self.client.session();
            self.fences.clear();
        }
        // After an error, the round begins again.
        let progress;
        (task.round, progress) = match std::mem::replace(&mut task.round, Round::Due) {
            Round::Waiting(scan) if self.fences.contains_key(topic) => {
                self.wait(scan, queue, &mut task.trouble)?
            }
            Round::Counting(scan, sweep, began, session) if session == self.session => {
                self.count(scan, sweep, began, queue, &mut task.trouble)?
            }
            Round::Reading(scan, session) => self.read(scan, session, queue, &mut task.trouble)?,
            _ => self.start(topic, queue, &mut task.trouble)?,
        };
        Ok(progress)
    }

    fn start(
        &mut self,
        topic: &str,
        queue: &mut Queue,
        trouble: &mut Option<Error>,
    ) -> Result<(Round, Progress)> {
        let scan = Scan::new(&mut self.client, &self.tables[topic], &self.choice)?;
        // This comes before any failure, since a seek to `latest` goes by it.
        let last = scan.find_end(&mut self.client)?;
        match &last {
            Some(last) => self.last_ids.insert(topic.to_owned(), last.clone()),
            None => self.last_ids.remove(topic),
        };
        if let Some(conflict) = self.conflicts.as_ref().and_then(|all| all.get(topic)) {
            return Err(conflict.clone());
        }
        let began = Instant::now();
        if !self.audit(&scan, queue)? {
            return self.fence(scan, queue, trouble);
        }
        let budget = (self.choice.interval).map_or(MAX_SWEEP, |interval| interval / self.share());
        let sweep = Sweep::new(queue, topic, budget.min(MAX_SWEEP));
        self.count(scan, sweep, began, queue, trouble)
    }

    fn count(
        &mut self,
        scan: Scan,
        mut sweep: Sweep,
        began: Instant,
        queue: &mut Queue,
        trouble: &mut Option<Error>,
    ) -> Result<(Round, Progress)> {
        if sweep.step(&mut self.client, queue, &scan)? {
            let round = Round::Counting(scan, sweep, began, self.session);
            return Ok((round, Progress::More));
        }
        if sweep.laps > 0 && self.choice.interval.is_none() {
            eprintln!(
                "warning: {} is too large to check for late rows in one run; the next run goes on \
                 with that",
                scan.topic
            );
        }
        let rest = MAX_REST.min(began.elapsed() * self.share());
        (self.audits).insert(scan.topic.clone(), Instant::now() + rest);
        self.fence(scan, queue, trouble)
    }

    fn share(&self) -> u32 {
        COUNTING_SHARE * self.tables.len() as u32
    }

    fn fence(
        &mut self,
        scan: Scan,
        queue: &mut Queue,
        trouble: &mut Option<Error>,
    ) -> Result<(Round, Progress)> {
        let topic = &*scan.topic;
        let last = self.last_ids.get(topic).cloned();
        *trouble = scan.find_strays(&mut self.client)?;
        let earlier = self.fences.remove(topic);
        let fence = match (
            earlier,
            last.filter(|last| self.place(topic).precedes(last)),
        ) {
            (_, None) => return Ok((Round::Over, Progress::Finished)),
            (Some(fence), _) if scan.accept(&fence.end).is_ok() => fence,
            (_, Some(last)) => {
                let is_standby = self.client.history()?.is_standby;
                Fence::new(&mut self.client, &scan, last, is_standby)?
            }
        };
        self.fences.insert(topic.to_owned(), fence);
        match trouble {
            Some(_) => Ok((Round::Waiting(scan), Progress::More)),
            None => self.wait(scan, queue, trouble),
        }
    }

    fn wait(
        &mut self,
        mut scan: Scan,
        queue: &mut Queue,
        trouble: &mut Option<Error>,
    ) -> Result<(Round, Progress)> {
        let fence = self
            .fences
            .get_mut(&scan.topic)
            .expect("a waiting round has one");
        if fence.is_clear(&mut self.client)? {
            scan.end = std::mem::take(&mut fence.end);
            self.fences.remove(&scan.topic);
            let mut audit = Audit {
                client: &mut self.client,
                queue,
                scan: &scan,
            };
            audit.mark(&scan.end)?;
            return Ok((Round::Reading(scan, self.session), Progress::More));
        }
        let is_overdue = fence.age() >= self.client.patience();
        match self.choice.interval {
            None if is_overdue => {
                *trouble = Some(Error::transient(
                    code::UNAVAILABLE,
                    fence.explain(&scan.topic),
                ));
            }
            Some(_) if is_overdue && !fence.was_reported => {
                eprintln!("warning: {}", fence.explain(&scan.topic));
                fence.was_reported = true;
            }
            Some(_) if fence.age() >= BRIEF_WAIT => {}
            _ => return Ok((Round::Waiting(scan), Progress::Idle(WRITERS_POLL))),
        }
        Ok((Round::Over, Progress::Finished))
    }

    fn read(
        &mut self,
        mut scan: Scan,
        session: u64,
        queue: &mut Queue,
        trouble: &mut Option<Error>,
    ) -> Result<(Round, Progress)> {
        let topic = scan.topic.clone();
        let table = &self.tables[&topic];
        if table.is_partitioned
            && catalog::storage(&mut self.client, &table.name)?.members != table.members
        {
            // The position must not move until a discovery has seen where their rows belong.
            let message = format!("the partitions of {topic} changed while it was read");
            *trouble = (self.choice.interval.is_none())
                .then(|| Error::transient(code::UNAVAILABLE, message));
            return Ok((Round::Over, Progress::Finished));
        }
        if session != self.session {
            scan.storage = catalog::storage(&mut self.client, &table.name)?;
            self.audit(&scan, queue)?;
        }
        let (from, mut added) = (self.place(&topic), Tally::default());
        let place = self
            .places
            .entry(topic.clone())
            .or_insert_with(Place::start);
        let progress = scan.page(&mut self.client, place, &mut added, queue);
        reconcile::add_page(queue, &topic, &from, place, added);
        Ok((Round::Reading(scan, self.session), progress?))
    }

    /// Says whether it counted rows.
    fn audit(&mut self, scan: &Scan, queue: &mut Queue) -> Result<bool> {
        let (history, place) = (self.client.history()?, self.place(&scan.topic));
        let is_due = (self.audits.get(&scan.topic)).is_none_or(|due| *due <= Instant::now());
        let mut audit = Audit {
            client: &mut self.client,
            queue,
            scan,
        };
        audit.check(&history, &place, is_due)
    }

    fn place(&self, topic: &str) -> Place {
        self.places.get(topic).cloned().unwrap_or_else(Place::start)
    }
}
