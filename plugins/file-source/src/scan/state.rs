//! What a scan has found so far, and what it passes on to the next.

use std::cell::RefMut;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::{ReadError, ReadResult};
use penstock_sdk::{Cause, Error};

use super::folder_cache::FolderCache;
use crate::disk::{Clock, Stat};
use crate::last_line;
use crate::open_file::OpenFile;
use crate::pattern::{Found, Listing};
use crate::registry::{Checked, Content, Fate, Place, Registry, Serial, Work};
use crate::shared::Shared;

/// A followed file may be missing or empty for this long, as while an editor saves it.
pub const GRACE: Duration = Duration::from_secs(1);

/// A file that starts with what has been read of a content.
pub struct Home {
    pub found: Found,
    /// The file and the guard of the position in it, if it had to be looked into.
    pub checked: Option<(OpenFile, u64)>,
    pub is_detached: bool,
}

/// The outcome of a scan, on which the next one builds.
#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Error>,
    /// The contents that went away with lines unread.
    pub lost: Vec<Serial>,
    /// Something is left for a later scan.
    pub is_waiting: bool,
    /// How long the scan took.
    pub cost: Duration,
    /// The folders that it went through, unless it met links, or names that it has to try again.
    pub folders: Option<BTreeSet<String>>,
    pub(super) sightings: HashMap<Rc<str>, Sighting>,
    /// Names whose failure has been reported, and which are left alone until their files change.
    pub(super) stuck: HashMap<Rc<str>, Stat>,
    /// The same for what could not be listed.
    pub(super) faults: HashSet<String>,
    /// Rotated files, by their identities, that turned out to hold nothing new.
    pub(super) dismissed: HashSet<u64>,
}

/// A file that is being waited for.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub stat: Stat,
    pub clock: Clock,
    pub first_seen: Instant,
    /// It is new, and is to be read when the wait is over.
    pub is_owed: bool,
}

pub struct Scan<'a> {
    pub shared: &'a Shared,
    pub listing: &'a Listing,
    pub folders: FolderCache,
    pub before: Findings,
    pub found: Findings,
    /// The content of each identity, and whether this scan has found it there.
    pub owners: HashMap<u64, (Serial, bool)>,
    /// Names that take on no new content this time.
    pub blocked: HashSet<Rc<str>>,
    /// Names whose last content is read through its handle, but was found compressed too.
    pub archived: HashSet<Rc<str>>,
}

impl Findings {
    /// The new files that are waited for, with their sizes.
    pub fn unsettled(&self) -> impl Iterator<Item = (&Rc<str>, u64)> {
        let owed = self.sightings.iter().filter(|(_, it)| it.is_owed);
        owed.map(|(name, sighting)| (name, sighting.stat.size))
    }
}

impl<'a> Scan<'a> {
    pub fn new(shared: &'a Rc<Shared>, listing: &'a Rc<Listing>, before: Findings) -> Self {
        Scan {
            shared,
            listing,
            folders: FolderCache::new(shared, listing),
            before,
            found: Findings::default(),
            owners: HashMap::new(),
            blocked: HashSet::new(),
            archived: HashSet::new(),
        }
    }

    /// Notes where a content is, and gives it to the topic of that name if there is one.
    pub fn settle(&mut self, serial: Serial, home: Home) -> ReadResult<()> {
        let (config, identity) = (&self.shared.config, home.found.stat.identity);
        let mut registry = self.registry();
        let is_newest = registry.is_newest(serial);
        let content = &mut registry[serial];
        let (old_name, old_seen, old_place) = (content.name.clone(), content.seen, content.place);
        let is_own = |found: &Found| found.stat.identity == identity;
        let name = match self.listing.files.get(&old_name) {
            _ if home.is_detached => None,
            Some(found) if is_own(found) => Some(old_name.clone()),
            _ => self.folders.name_of(identity),
        };
        let mut is_news = content.path != home.found.path;
        match home.checked {
            Some((opened, guard)) => {
                is_news |= content.rest_on(&opened, config)?;
                content.guard = Some(guard);
            }
            None if content.sample.is_none() => content.see(home.found.stat),
            None => {}
        }
        if content.checked == Checked::No {
            content.checked = Checked::Yes;
        }
        // A gap behind a content stays written off until the files after it are taken on.
        let is_before_gap = content.fate == Fate::WrittenOff && is_newest && name.is_none();
        if matches!(content.fate, Fate::Lost | Fate::WrittenOff) && !is_before_gap {
            (content.fate, is_news) = (Fate::Usual, true);
        }
        content.path = home.found.path;
        if let Some(name) = &name {
            content.path = self.listing.files[name].path.clone();
            (content.home, content.away_since) = (content.path.clone(), None);
            content.place = Place::Named;
        } else {
            content.place = match home.is_detached {
                true => Place::Detached,
                false => Place::Moved,
            };
            content.away_since.get_or_insert_with(Instant::now);
            if content.place != old_place && content.work != Work::Done {
                (content.work, content.waits) = (Work::Due, 0);
            }
        }
        match name {
            Some(name) if name != old_name => registry.hand_over(serial, &name),
            _ if is_news => registry.touch(serial),
            _ => {}
        }
        drop(registry);
        if old_seen.is_some_and(|seen| seen.identity != identity) {
            self.disown(serial, old_seen);
        }
        self.claim(serial, identity);
        Ok(())
    }

    /// A file that was read under two names goes on from the further position.
    pub fn claim(&mut self, serial: Serial, identity: u64) {
        let mut registry = self.registry();
        registry[serial].is_ready = true;
        if let Some((other, true)) = self.owners.insert(identity, (serial, true))
            && other != serial
        {
            let end = |serial| registry[serial].position.end;
            let (kept, dropped) = match end(serial) > end(other) {
                true => (serial, other),
                false => (other, serial),
            };
            registry.discard(dropped);
            self.owners.insert(identity, (kept, true));
        }
    }

    pub fn disown(&mut self, serial: Serial, seen: Option<Stat>) {
        if let Some(seen) = seen
            && (self.owners.get(&seen.identity)).is_some_and(|(owner, _)| *owner == serial)
        {
            self.owners.remove(&seen.identity);
        }
    }

    pub fn on_error(&mut self, name: &Rc<str>, error: ReadError) {
        self.blocked.insert(name.clone());
        let at_name = self.listing.files.get(name);
        let patience = last_line::patience(&self.shared.config);
        match error {
            ReadError::Changed => self.wait(name),
            ReadError::Unfinished(_)
                if at_name.is_some_and(|it| self.sight(name, it.stat).clock.quiet() < patience) =>
            {
                self.wait(name);
            }
            ReadError::Unfinished(error) | ReadError::Failed(error) => {
                if let Some(found) = at_name.filter(|_| error.cause == Cause::Fatal) {
                    self.found.stuck.insert(name.clone(), found.stat);
                }
                self.found.errors.push(error);
            }
        }
    }

    /// Whether a file is known to be some content's.
    pub fn is_owned(&self, found: &Found) -> bool {
        self.owners.contains_key(&found.stat.identity)
    }

    /// Leaves a name for a later scan.
    pub fn wait(&mut self, name: &Rc<str>) {
        self.blocked.insert(name.clone());
        self.found.is_waiting = true;
    }

    pub fn is_settled(&mut self, name: &Rc<str>, found: &Found) -> bool {
        (self.shared.config.settle)
            .is_none_or(|it| self.sight(name, found.stat).clock.quiet() >= it)
    }

    /// Keeps an eye on a file until the next scan.
    pub fn sight(&mut self, path: &Rc<str>, stat: Stat) -> &mut Sighting {
        let earlier = self.before.sightings.get(path);
        let sightings = &mut self.found.sightings;
        sightings.entry(path.clone()).or_insert_with(|| Sighting {
            stat,
            clock: match earlier {
                Some(earlier) if earlier.stat == stat => earlier.clock,
                _ => Clock::start(Some(stat), earlier.map(|it| it.stat)),
            },
            first_seen: earlier.map_or_else(Instant::now, |it| it.first_seen),
            is_owed: false,
        })
    }

    /// A content to work on while the registry is free, and whether it is its topic's newest.
    pub fn copy(&self, serial: Serial) -> (Content, bool) {
        let registry = self.registry();
        (registry[serial].clone(), registry.is_newest(serial))
    }

    pub fn registry(&self) -> RefMut<'a, Registry> {
        self.shared.registry()
    }
}
