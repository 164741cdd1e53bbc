//! One turn: scan when it is time, tell the host what that found, and read.

use std::mem::take;
use std::time::{Duration, Instant};

use penstock_sdk::{Error, Progress, PushSource, Queue, Result, code};

use super::state::{FileSource, Reading};
use crate::deadline;
use crate::registry::{Content, Fate, Serial, Work};
use crate::scan::scan;

/// Leaves a margin below the 100 ms within which a turn should end.
const TURN: Duration = Duration::from_millis(50);

/// The wait between looks at idle files doubles from the first to the second, so that a busy log
/// has little delay and a quiet one costs little.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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

impl PushSource for FileSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.shared.deadline.renew(TURN);
        (self.has_pumped, self.last_seek) = (true, None);
        if self.undecided.is_some() && !queue.has_room() {
            return Ok(Progress::More);
        }
        // Only the answer Continue gives this instance room again.
        if let Some(lost) = self.undecided.take().filter(|lost| !lost.is_empty()) {
            self.shared.registry().set_fate(&lost, Fate::WrittenOff);
            self.is_waiting = true;
        }
        let mut has_scanned = false;
        loop {
            if self.scan.is_some() || self.is_scan_due(queue, has_scanned) {
                if !self.scan() {
                    return Ok(Progress::More);
                }
                has_scanned = true;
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
    fn is_scan_due(&self, queue: &Queue, has_scanned: bool) -> bool {
        let Some((ended, spacing)) = self.scanned else {
            return true;
        };
        let follows = self.shared.config.follow;
        match &self.reading {
            _ if has_scanned || !self.errors.is_empty() => false,
            None if self.ready.is_empty() => {
                (follows || self.is_waiting)
                    && (spacing <= SHORTEST_PAUSE || ended.elapsed() >= spacing)
            }
            _ if !follows => false,
            Some(Reading::Opening(..)) => false,
            // A reader in the middle of a huge line would have to begin it again.
            Some(Reading::Rows(rows)) if !rows.has_moved() && queue.has_room() => false,
            _ => ended.elapsed() >= spacing.max(BUSY_INTERVAL),
        }
    }

    /// Starts or goes on with a scan, and says whether it has ended.
    pub(super) fn scan(&mut self) -> bool {
        (self.reading, self.scanned) = (None, None);
        let start = || Box::pin(scan(self.shared.clone(), take(&mut self.findings))) as _;
        let Some(mut found) = deadline::run(self.scan.get_or_insert_with(start)) else {
            return false;
        };
        self.scan = None;
        self.errors = found.errors.drain(..).map(|it| (it, Vec::new())).collect();
        if !found.lost.is_empty() {
            let lost = take(&mut found.lost);
            self.errors.push_front((self.loss(&lost), lost));
        }

        let registry = self.shared.registry.borrow();
        let has_work = |&serial: &Serial| registry[serial].has_work();
        let mut ready: Vec<_> = registry.tracked().filter(has_work).collect();
        if self.shared.config.follow {
            // An open archive takes much memory, so one is finished before the next is begun.
            let options = &self.shared.config.decode;
            let is_packed = |it: &Content| it.handle.is_none() && options.is_packed(&it.path);
            ready.sort_by_cached_key(|&serial| {
                let content = &registry[serial];
                (is_packed(content), registry.topics[&content.name].last_turn)
            });
        }
        let is_new = |serial: &&Serial| registry[**serial].sample.is_none();
        let arrivals = ready.iter().filter(is_new).count();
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
        let is_put_off = |serial| matches!(registry[serial].work, Work::Later(_));
        self.is_waiting = found.is_waiting || registry.tracked().any(is_put_off);
        (self.ready, self.findings) = (ready.into(), found);
        true
    }

    /// What to say when nothing is left to read.
    fn rest(&mut self) -> Progress {
        if !self.shared.config.follow && !self.is_waiting {
            return Progress::Finished;
        }
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let due = |(ended, spacing): (Instant, Duration)| spacing.saturating_sub(ended.elapsed());
        let due = self.scanned.map_or(Duration::ZERO, due);
        // A millisecond more, since the host rounds down.
        Progress::Idle(self.pause.max(due + Duration::from_millis(1)))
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
