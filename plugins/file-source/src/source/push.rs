//! One turn: scan or glance when it is time, tell the host what that found, and read.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::{Duration, Instant};

use penstock_sdk::{Error, Progress, PushSource, Queue, Result, code};

use super::state::{FileSource, Reading};
use crate::deadline;
use crate::registry::{Content, Fate, Place, Serial, Work};
use crate::scan::{glance, scan};
use crate::watch::{SHORTEST_PAUSE, doubled};

/// Leaves a margin below the 100 ms within which a turn should end.
const TURN: Duration = Duration::from_millis(50);

/// While there is plenty to read, new and rotated files are looked for this often.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);

/// Scans of many files are spaced so that they take one part in this many of the time, up to
/// the longest interval.
const SCAN_SHARE: u32 = 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// For this long after a new file, scans take half of the time if they must, since the next may
/// not stay.
const SPOOL_TIME: Duration = Duration::from_secs(10);

/// After this many new files, the next scan comes as soon as they are read.
const BURST: usize = 16;

/// Watched files are still scanned this often, or so that it takes one part in this many of the time.
const WATCHED_INTERVAL: Duration = Duration::from_secs(60);
const WATCHED_SHARE: u32 = 500;

/// Timers that end this close together share a turn.
const TIMER_SLACK: Duration = Duration::from_millis(5);

impl PushSource for FileSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.shared.deadline.renew(TURN);
        (self.has_pumped, self.last_seek) = (true, None);
        self.watch.listen(queue, &self.shared);
        if self.undecided.is_some() && !queue.has_room() {
            return Ok(Progress::More);
        }
        // Only the answer Continue gives this instance room again.
        if let Some(lost) = self.undecided.take().filter(|lost| !lost.is_empty()) {
            self.shared.registry().set_fate(&lost, Fate::WrittenOff);
            self.is_waiting = true;
        }
        let mut has_looked = false;
        loop {
            if self.scan.is_none()
                && (self.glance.is_some() || self.is_glance_due(queue, has_looked))
            {
                if !self.glance() {
                    return Ok(Progress::More);
                }
                has_looked = self.watch.is_trusted;
            }
            if self.scan.is_some() || self.is_scan_due(queue, has_looked) {
                if !self.scan(Some(queue)) {
                    return Ok(Progress::More);
                }
                has_looked = true;
            }
            if !queue.has_room() || !self.shared.registry().save(queue) {
                return Ok(Progress::More);
            }
            if let Some((error, lost)) = self.errors.pop_front() {
                self.undecided = Some(lost);
                return Err(error);
            }
            if self.reading.is_none() && self.ready.is_empty() {
                return Ok(self.rest());
            }
            self.pause = Duration::ZERO;
            if let Some(wait) = self.read(queue) {
                return Ok(Progress::Idle(wait));
            }
            if self.errors.is_empty() && (!queue.has_room() || self.shared.deadline.has_passed()) {
                return Ok(Progress::More);
            }
        }
    }
}

impl FileSource {
    fn is_scan_due(&self, queue: &Queue, has_looked: bool) -> bool {
        let Some((ended, spacing)) = self.scanned else {
            return true;
        };
        if has_looked || !self.errors.is_empty() || self.watched_for().is_some() {
            return false;
        }
        let follows = self.shared.config.follow;
        match self.reading.is_none() && self.ready.is_empty() {
            true => {
                (follows || self.is_waiting)
                    && (spacing <= SHORTEST_PAUSE || ended.elapsed() >= spacing)
            }
            false => {
                follows && self.may_break(queue) && ended.elapsed() >= spacing.max(BUSY_INTERVAL)
            }
        }
    }

    fn is_glance_due(&self, queue: &Queue, has_looked: bool) -> bool {
        if has_looked || !self.errors.is_empty() || self.watched_for().is_none() {
            return false;
        }
        (self.reading.is_none() && self.ready.is_empty())
            || (self.may_break(queue) && self.looked.elapsed() >= BUSY_INTERVAL)
    }

    /// Whether reading can stop here, to look at the files.
    fn may_break(&self, queue: &Queue) -> bool {
        match &self.reading {
            None => true,
            Some(Reading::Opening(..)) => false,
            // A reader in the middle of a huge line would have to begin it again.
            Some(Reading::Rows(rows)) => rows.has_moved() || !queue.has_room(),
        }
    }

    /// For how much longer notifications stand in for scans, if they do.
    fn watched_for(&self) -> Option<Duration> {
        let (ended, _) = self
            .scanned
            .filter(|_| self.watch.is_trusted && !self.is_waiting)?;
        let interval = WATCHED_INTERVAL.max(self.findings.cost * WATCHED_SHARE);
        interval.checked_sub(ended.elapsed())
    }

    /// Starts or goes on with a glance at the files that changed or whose timers have ended, and
    /// says whether it has ended.
    fn glance(&mut self) -> bool {
        let task = self.glance.get_or_insert_with(|| {
            let registry = self.shared.registry.borrow();
            let mut names = take(&mut self.watch.changed);
            // What is still in line to be read needs no second look.
            let is_busy = self.reading.is_some() || !self.ready.is_empty();
            let is_due = |it: &&Content| {
                it.next_look() == Some(Duration::ZERO) && !(is_busy && it.work == Work::Due)
            };
            let due = self
                .active
                .iter()
                .map(|&serial| &registry[serial])
                .filter(is_due);
            for content in due {
                self.watch.is_trusted &= content.place == Place::Named;
                names.insert(content.name.clone());
            }
            Box::pin(glance(self.shared.clone(), names))
        });
        self.reading = None;
        let Some(serials) = deadline::run(task) else {
            return false;
        };
        self.glance = None;
        self.watch.is_trusted &= serials.is_some();
        let known = BTreeSet::from_iter(self.active.iter().copied());
        (self.active).extend(
            serials
                .into_iter()
                .flatten()
                .filter(|it| !known.contains(it)),
        );
        self.line_up();
        true
    }

    /// Puts the active contents that have work in the order in which they are read.
    fn line_up(&mut self) {
        let registry = self.shared.registry.borrow();
        (self.active).retain(|&serial| registry[serial].next_look().is_some());
        let has_work = |&serial: &Serial| registry[serial].has_work();
        let mut ready: Vec<_> = self.active.iter().copied().filter(has_work).collect();
        if self.shared.config.follow {
            // An open archive takes much memory, so one is finished before the next is begun.
            let options = &self.shared.config.decode;
            let is_packed = |it: &Content| it.handle.is_none() && options.is_packed(&it.path);
            ready.sort_by_cached_key(|&serial| {
                let content = &registry[serial];
                (is_packed(content), registry.topics[&content.name].last_turn)
            });
        }
        (self.ready, self.looked) = (ready.into(), Instant::now());
    }

    /// Starts or goes on with a scan, and says whether it has ended.
    pub(super) fn scan(&mut self, queue: Option<&Queue>) -> bool {
        let task = self.scan.get_or_insert_with(|| {
            let is_at_rest = self.reading.is_none() && self.ready.is_empty() && !self.is_waiting;
            self.heard = self.watch.begin_scan().filter(|_| is_at_rest);
            Box::pin(scan(self.shared.clone(), take(&mut self.findings)))
        });
        (self.reading, self.scanned) = (None, None);
        let Some(mut found) = deadline::run(task) else {
            return false;
        };
        self.scan = None;
        self.errors = found.errors.drain(..).map(|it| (it, Vec::new())).collect();
        if !found.lost.is_empty() {
            let lost = take(&mut found.lost);
            self.errors.push_front((self.loss(&lost), lost));
        }

        self.active = self.shared.registry.borrow().tracked().collect();
        self.line_up();
        let (registry, follows) = (self.shared.registry.borrow(), self.shared.config.follow);
        if let Some(heard) = self.heard.take().filter(|_| self.watch.is_trusted) {
            let ready = self.ready.iter().map(|&serial| &registry[serial]);
            let grown = ready.filter(|it| it.work == Work::Due && !heard.contains(&it.path));
            self.watch.suspect(grown.map(|it| it.path.clone()));
        }
        match queue.filter(|_| follows) {
            Some(queue) => self.watch.cover(found.folders.take(), queue, &self.shared),
            None => self.watch.is_trusted = false,
        }

        let is_new = |serial: &&Serial| registry[**serial].sample.is_none();
        let arrivals = self.ready.iter().filter(is_new).count();
        if arrivals > 0 {
            self.last_arrival = Some(Instant::now());
        }
        let is_spool = (self.last_arrival).is_some_and(|it| it.elapsed() < SPOOL_TIME);
        let share = match arrivals {
            BURST.. => 0,
            _ if is_spool => 1,
            _ => SCAN_SHARE,
        };
        self.scanned = Some((Instant::now(), LONGEST_INTERVAL.min(found.cost * share)));
        let is_put_off = |&serial: &Serial| matches!(registry[serial].work, Work::Later(_));
        self.is_waiting = found.is_waiting || (!follows && self.active.iter().any(is_put_off));
        self.findings = found;
        true
    }

    /// What to say when nothing is left to read.
    fn rest(&mut self) -> Progress {
        if !self.shared.config.follow && !self.is_waiting {
            return Progress::Finished;
        }
        self.pause = doubled(self.pause);
        let wait = match self.watched_for() {
            Some(_) if !self.watch.changed.is_empty() => return Progress::More,
            Some(left) => {
                let registry = self.shared.registry.borrow();
                let timers = self
                    .active
                    .iter()
                    .filter_map(|&it| registry[it].next_look());
                // Work that is due and was not done is held up, or has failed.
                let timers = timers.map(|it| {
                    if it.is_zero() {
                        self.pause
                    } else {
                        it + TIMER_SLACK
                    }
                });
                timers
                    .chain(self.watch.hush_left())
                    .fold(left, Duration::min)
            }
            None => {
                let due =
                    |(ended, spacing): (Instant, Duration)| spacing.saturating_sub(ended.elapsed());
                self.pause.max(self.scanned.map_or(Duration::ZERO, due))
            }
        };
        // A millisecond more, since the host rounds down.
        Progress::Idle(wait + Duration::from_millis(1))
    }

    fn loss(&self, lost: &[Serial]) -> Error {
        let registry = self.shared.registry.borrow();
        let content = &registry[lost[0]];
        let (name, position) = (&content.name, content.position);
        let what = match (content.unread(), position.line) {
            _ if content.is_ready => format!(
                "{name:?} was rotated to {:?} unseen, and a file with a lower number is missing",
                content.path
            ),
            (0, _) => format!(
                "{name:?} was rotated or replaced unseen, and the file that was read up to {position} is not beside it, so any lines that it had after that are gone"
            ),
            (bytes, 0) => format!("{name:?} went away before any of its {bytes} bytes were read"),
            (bytes, _) => format!("{name:?} went away with {bytes} bytes unread after {position}"),
        };
        let pattern = &*self.shared.config.pattern.text;
        let (others, topic) = match lost.len() - 1 {
            0 => (String::new(), &*registry.topics[name].label),
            more => (format!(", and {more} more went too"), pattern),
        };
        let seek = format!("{topic}=earliest");
        let message = format!(
            "{what}{others}. Put back what is missing, or run `penstock seek` with {seek:?} to go on without it"
        );
        Error::fatal(code::HISTORY_LOST, message)
    }
}
