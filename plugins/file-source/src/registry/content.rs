//! What is known of one file's content, whatever its name is by now.

use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::{Id, Input, Kind, Layout, Origin, ReadResult, Reader};
use serde::{Deserialize, Serialize};

use super::sample::Sample;
use crate::deadline::Deadline;
use crate::disk::{self, Clock, FRESH, Stat};
use crate::open_file::OpenFile;
use crate::pattern::Found;
use crate::rotation::Rotation;
use crate::settings::Config;

/// Up to this offset, comparing all of a file costs little more than comparing its guard.
const SMALL: u64 = if cfg!(test) { 1 << 10 } else { 256 << 10 };

/// CRLF in UTF-16.
const LONGEST_LINE_END: u64 = 4;

/// Names a content for as long as it is known.
pub type Serial = u64;

#[derive(Clone)]
pub struct Content {
    /// The name under `path` whose topic reads it.
    pub name: Rc<str>,
    /// Where it was while it had that name, which differs if the name is a symbolic link.
    pub home: Rc<str>,
    /// Where it is.
    pub path: Rc<str>,
    pub place: Place,
    /// Since when it has been without its name.
    pub away_since: Option<Instant>,
    /// Rises with each content that a topic takes on.
    pub order: u64,
    /// Where its present generation began.
    pub base: Id,
    pub position: Id,
    /// The topic that it has left, and the generation of the position that it left there.
    pub former: Option<(String, u64)>,
    /// The file, when the position was last known to hold for it.
    pub seen: Option<Stat>,
    /// Of the file as it was then. Absent until it has been opened.
    pub sample: Option<Sample>,
    pub clock: Clock,
    pub checked: Checked,
    /// A digest of the bytes just before the position, once this instance has verified it.
    pub guard: Option<u64>,
    /// The last scan found it and let it be read.
    pub is_ready: bool,
    pub work: Work,
    /// How often its last line has been waited for.
    pub waits: u8,
    /// A writer was seen to have it open in the middle of the present line.
    pub was_written: bool,
    /// The log says that its last line is held back.
    pub is_warned: bool,
    pub fate: Fate,
    /// Rows that end before this offset are passed over.
    pub skip_to: Option<u64>,
    pub read_to: u64,
    pub last_record: Option<Id>,
    /// The last record of the file as it once was, found by reading ahead.
    pub preview: Option<Box<(Stat, Option<Id>)>>,
    pub handle: Option<Box<Handle>>,
}

/// Kept for the files that were read last, so that they can be finished after they are deleted.
#[derive(Clone)]
pub struct Handle {
    pub opened: OpenFile,
    pub layout: Option<Rc<Layout>>,
    /// Earlier positions, ever further apart, by which to recognise a copy of the file's start.
    pub milestones: Vec<Id>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Named,
    /// Under a name that `path` does not match.
    Moved,
    /// Only the handle still leads to it.
    Detached,
    /// No topic reads it, and it is remembered in case it comes back.
    Left(Leave),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Leave {
    /// In seconds since the Unix epoch.
    pub time: u64,
    /// No other content has had its name since.
    pub keeps_name: bool,
}

/// Whether this instance has verified the position.
#[derive(Clone, Copy, PartialEq)]
pub enum Checked {
    No,
    /// Reading has since found the file changed.
    Doubtful,
    WhileFresh,
    Yes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Due,
    /// Its end may be yet to come.
    Later(Instant),
    /// Until the file changes.
    Done,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Usual,
    /// It was reported as unreadable, so taking it away loses nothing unsaid.
    Refused,
    /// It went away with lines unread.
    Lost,
    /// The operator or a handler has chosen to go on without those.
    WrittenOff,
}

impl Content {
    /// Content at a position that has yet to be verified.
    pub fn at(name: &Rc<str>, path: &Rc<str>, position: Id, seen: Option<Stat>) -> Content {
        let has_line_end = position.end > 0 && seen.is_some();
        Content {
            name: name.clone(),
            home: path.clone(),
            path: path.clone(),
            place: Place::Named,
            away_since: None,
            order: 0,
            base: position,
            position,
            former: None,
            seen,
            sample: None,
            clock: Clock::start(seen, None),
            checked: Checked::No,
            guard: None,
            is_ready: false,
            work: Work::Due,
            waits: 0,
            was_written: false,
            is_warned: false,
            fate: Fate::Usual,
            skip_to: None,
            read_to: position.end + if has_line_end { LONGEST_LINE_END } else { 0 },
            last_record: (position.kind == Kind::Record).then_some(position),
            preview: None,
            handle: None,
        }
    }

    /// A file of which nothing has been read.
    pub fn new(name: &Rc<str>, path: &Rc<str>, stat: Stat) -> Content {
        Content {
            checked: Checked::Yes,
            is_ready: true,
            ..Content::at(name, path, Id::start_of(0), Some(stat))
        }
    }

    /// The same for a file that may have been rotated away from `home`.
    pub fn rotated(name: &Rc<str>, home: &Rc<str>, found: &Found) -> Content {
        let mut content = Content::new(name, home, found.stat);
        if found.path != *home {
            (content.path, content.place) = (found.path.clone(), Place::Moved);
        }
        content
    }

    pub fn move_to(&mut self, position: Id, guard: Option<u64>) {
        (self.position, self.guard, self.preview) = (position, guard, None);
        self.last_record = (position.kind == Kind::Record).then_some(position);
        if let Some(handle) = &mut self.handle {
            (handle.milestones).retain(|milestone| milestone.end <= position.end);
        }
        self.review();
    }

    /// Begins another generation at the present position.
    pub fn renumber(&mut self, generation: u64) {
        self.position.generation = generation;
        (self.base, self.last_record, self.preview) = (self.position, None, None);
    }

    /// Notes that the position holds for this file. Says whether that is news.
    pub fn rest_on(&mut self, opened: &OpenFile, config: &Config) -> ReadResult<bool> {
        let stat = opened.on_disk;
        let is_news =
            self.seen != Some(stat) || self.sample.is_none() || self.has_other_text(opened);
        if is_news {
            let is_sheet = matches!(opened.origin(), Origin::Sheet);
            let sample = Sample::take(opened, is_sheet || config.decode.is_csv(&self.name))?;
            if sample.is_archive && self.sample.is_none() {
                self.skip_to = self.skip_to.map(|_| sample.length);
            }
            self.see(stat);
            self.sample = Some(sample);
            self.review();
        }
        self.checked = match disk::age(stat.modified) > FRESH || opened.is_archive() {
            true => Checked::Yes,
            false => Checked::WhileFresh,
        };
        Ok(is_news)
    }

    /// Whether the same file now unpacks to other text, as a workbook does with another `sheet`.
    pub fn has_other_text(&self, opened: &OpenFile) -> bool {
        let length = self.sample.as_ref().map(|sample| sample.length);
        (opened.is_archive() || self.is_archive())
            && self.seen == Some(opened.on_disk)
            && length.is_some_and(|length| length != opened.stat.size)
    }

    pub fn see(&mut self, stat: Stat) {
        if self.seen != Some(stat) {
            self.clock = Clock::start(Some(stat), self.seen);
            (self.handle).take_if(|handle| handle.opened.stat.identity != stat.identity);
            if self.work == Work::Done {
                self.work = Work::Due;
            }
        }
        self.seen = Some(stat);
    }

    /// Works out from the sample whether there is anything to read.
    pub fn review(&mut self) {
        (self.read_to, self.work) = match &self.sample {
            Some(sample) if sample.ends_at(&self.position) && self.skip_to.is_none() => {
                (sample.length, Work::Done)
            }
            _ => (self.position.end, Work::Due),
        };
    }

    pub fn has_work(&self) -> bool {
        match self.work {
            Work::Due => self.is_ready,
            Work::Later(time) => self.is_ready && time <= Instant::now(),
            Work::Done => false,
        }
    }

    /// How soon it needs a look even if its file stays as it is.
    pub fn next_look(&self) -> Option<Duration> {
        let work = match self.work {
            Work::Due => Some(Duration::ZERO),
            Work::Later(time) => Some(time.saturating_duration_since(Instant::now())),
            Work::Done => None,
        };
        let check = match (self.checked, self.seen) {
            (Checked::WhileFresh, Some(seen)) => {
                Some(FRESH.saturating_sub(disk::age(seen.modified)))
            }
            _ => None,
        };
        work.into_iter().chain(check).min()
    }

    /// The bytes behind the position when the file was last seen, but for a last line end.
    pub fn unread(&self) -> u64 {
        let length =
            (self.sample.as_ref().map(|sample| sample.length)).or(self.seen.map(|seen| seen.size));
        length.unwrap_or(0).saturating_sub(self.read_to)
    }

    /// Whether records would be lost with it.
    pub fn is_owed(&self) -> bool {
        self.unread() > 0 && self.skip_to.is_none() && self.fate != Fate::Refused
    }

    /// Whether reading it from its start would repeat a record. A header is none.
    pub fn has_records(&self) -> bool {
        self.position.kind == Kind::Record || self.position.line > 1
    }

    pub fn is_archive(&self) -> bool {
        self.sample.as_ref().is_some_and(|sample| sample.is_archive)
    }

    /// Whether it lost its name in a way that no editor has: to a rotation, or to a link that was
    /// pointed at another file.
    pub fn is_rotated(&self) -> bool {
        self.place == Place::Moved
            && (self.path == self.home || Rotation::of(&self.home, &self.path).is_some())
    }

    /// Whether this is the file that was seen.
    pub fn is_in(&self, stat: &Stat) -> bool {
        self.seen.is_some_and(|seen| seen.identity == stat.identity)
    }

    /// The same for a file of another name. With no time of creation to go by, that may be a new
    /// file which was given the same inode, and says the same.
    pub fn has_moved_to(&self, stat: &Stat) -> bool {
        let is_twin = |seen: Stat| seen.size == stat.size && seen.modified != stat.modified;
        self.is_in(stat) && !(stat.created == 0 && self.seen.is_some_and(is_twin))
    }

    /// Whether the position holds for this file without a look inside.
    pub fn surely_holds(&self, stat: &Stat) -> bool {
        if self.sample.is_none() && self.position.end == 0 {
            return self.is_in(stat);
        }
        self.seen == Some(*stat)
            && match self.checked {
                Checked::No => self.is_archive(),
                Checked::Doubtful => false,
                Checked::WhileFresh => disk::age(stat.modified) <= FRESH,
                Checked::Yes => true,
            }
    }

    /// Opens a file that may be this one, through the handle if it is.
    pub async fn open(
        &self,
        found: &Found,
        config: &Config,
        deadline: &Deadline,
    ) -> ReadResult<OpenFile> {
        let held = self.handle.as_ref().map(|handle| &handle.opened);
        OpenFile::new(&found.path, found.stat, held, &config.decode, deadline).await
    }

    /// Where it was last seen.
    pub fn found(&self) -> Option<Found> {
        let path = self.path.clone();
        self.seen.map(|stat| Found { path, stat })
    }

    /// A reader from the position on, or `None` if the file can hold no record yet.
    pub fn reader(
        &self,
        mut opened: OpenFile,
        config: &Config,
        is_whole: bool,
    ) -> ReadResult<Option<Reader<OpenFile>>> {
        opened.is_whole = is_whole;
        let layout = match self.handle.as_ref().and_then(|it| it.layout.clone()) {
            Some(layout) => layout,
            None => match Layout::detect(&opened, &self.name, &config.decode, &self.position)? {
                Some(layout) => Rc::new(layout),
                None => return Ok(None),
            },
        };
        if let Some(end) = self.skip_to {
            opened.stat.size = opened.stat.size.min(end.max(self.position.end));
        }
        // Without a guard, a file that grew could not be told from one that was written anew.
        opened.refresh(self.guard.is_some() || self.position.end == 0)?;
        Reader::new(opened, layout, self.position, self.guard).map(Some)
    }

    /// Catches up with a reader.
    pub fn follow(&mut self, reader: &Reader<OpenFile>) {
        (self.position, self.guard) = (reader.position(), reader.guard());
        self.read_to = reader.read_to();
        self.last_record = reader.last_record().or(self.last_record);
        let Some(handle) = &mut self.handle else {
            return;
        };
        // Until a record has been read, more lines may still show another header.
        if reader.last_record().is_some() {
            handle.layout = Some(reader.layout().clone());
        }
        let next = (handle.milestones.last()).map_or(0, |last| last.end + last.end / 4);
        if self.position.end > next {
            handle.milestones.push(self.position);
        }
    }

    /// If the file starts with what has been read, the guard of the position in it.
    pub async fn verify(&self, opened: &OpenFile, deadline: &Deadline) -> ReadResult<Option<u64>> {
        let (stat, end) = (opened.on_disk, self.position.end);
        if opened.stat.size < end {
            return Ok(None);
        }
        opened.reach(end, deadline).await?;
        if self.has_lost_its_line_end(opened)? {
            return Ok(None);
        }
        let guard = opened.guard(end)?;
        let is_plausible = self.guard.is_none_or(|known| known == guard);
        let is_known = |seen| seen == stat || (self.guard.is_some() && stat.grew_from(&seen));
        let is_evident =
            end > SMALL && self.seen.is_some_and(is_known) && !self.has_other_text(opened);
        let holds = is_plausible
            && (is_evident || opened.sum(0, end, deadline).await? == self.position.checksum);
        Ok(holds.then_some(guard))
    }

    /// Whether this file has much of what the content had.
    pub async fn resembles(&self, opened: &OpenFile, deadline: &Deadline) -> ReadResult<bool> {
        match &self.sample {
            Some(sample) => sample.resembles(opened, deadline).await,
            None => Ok(false),
        }
    }

    /// The checksum stops short of the line end, so it alone would take `b` for the start of `bc`.
    fn has_lost_its_line_end(&self, opened: &OpenFile) -> ReadResult<bool> {
        let end = self.position.end;
        if self.position.kind == Kind::Boundary || self.position.is_open {
            return Ok(false);
        }
        let behind = opened.read(end, opened.stat.size.min(end + 2))?;
        if self.position.depth.is_some() {
            // In JSON, only a number can grow.
            return Ok(matches!(behind[..], [b'0'..=b'9' | b'.' | b'e' | b'E', ..])
                && opened
                    .read(end.saturating_sub(1), end)?
                    .iter()
                    .all(u8::is_ascii_digit));
        }
        let is_ended = matches!(behind[..], [] | [b'\r' | b'\n', ..] | [0, b'\r' | b'\n']);
        Ok(!is_ended)
    }
}
