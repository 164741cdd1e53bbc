//! Takes on the files that are no known content's: those under `path`, and those that came and
//! were rotated away between two scans.

use std::rc::Rc;
use std::time::Duration;

use penstock_sdk::codecs::decode::{ReadResult, is_archive_name, plain_name};

use super::state::{Home, Scan};
use crate::disk;
use crate::pattern::Found;
use crate::registry::{Clue, Content, Fate, Place, Serial};
use crate::rotation::{self, JOINTS, Rotation, same_shape, stem};

/// A new copy of a followed file is left alone for this long, since the original is usually
/// truncated next.
const COPY_WAIT: Duration = Duration::from_secs(5);

/// A new archive is left alone for this long, since the original is usually deleted next.
const ARCHIVE_WAIT: Duration = Duration::from_secs(2);

/// A file that may be on its way back, or be half saved, has this long to reach the position that
/// it had, unless it stops growing.
const RETURN_WAIT: Duration = Duration::from_secs(3);
const RETURN_PAUSE: Duration = Duration::from_millis(250);

impl Scan<'_> {
    pub async fn add_new_files(&mut self) {
        let displaced: Vec<Serial> = {
            let registry = self.registry();
            let is_displaced = |it: &Content| it.is_ready && it.place != Place::Named;
            let newest = (registry.topics.values()).filter_map(|it| it.contents.last().copied());
            newest.filter(|&it| is_displaced(&registry[it])).collect()
        };
        for serial in displaced {
            self.shared.deadline.pause().await;
            let (content, _) = self.copy(serial);
            if let Err(error) = self.catch_up(serial, &content).await {
                self.on_error(&content.name, error);
            }
        }
        for (name, found) in self.listing.links_last() {
            if self.is_owned(found) {
                continue;
            }
            if self.blocked.contains(name) {
                let is_stuck = self.found.stuck.contains_key(name);
                self.sight(name, found.stat).is_owed = !is_stuck;
                continue;
            }
            self.shared.deadline.pause().await;
            if let Err(error) = self.arrive(name, found).await {
                self.on_error(name, error);
            }
        }
    }

    async fn catch_up(&mut self, serial: Serial, content: &Content) -> ReadResult<()> {
        if content.fate != Fate::WrittenOff && self.has_gap_behind(content).await? {
            self.lose(serial);
            return Ok(());
        }
        let later = self.later_rotations(content).await?;
        self.queue_rotations(content, &later).await
    }

    /// The files that had a content's name after it and are no topics, oldest first.
    pub async fn later_rotations(&mut self, content: &Content) -> ReadResult<Vec<Found>> {
        let (home, pattern) = (&*content.home, &self.shared.config.pattern);
        let Some(seen) = content.seen else {
            return Ok(Vec::new());
        };
        let is_rotation = Rotation::of(home, &content.path).is_some();
        let is_wanted = |path: &str| {
            let is_alike = |it: Rotation| match is_rotation {
                true => same_shape(&content.path, path),
                false => it.is_appended,
            };
            Rotation::of(home, path).is_some_and(is_alike) && !pattern.matches(path)
        };
        let is_there = is_rotation && content.is_ready && content.place == Place::Moved;
        let own_age = rotation::age(home, &content.path, &seen);
        let mut later = Vec::new();
        for found in self.folders.family(home, is_wanted).await? {
            let Found { path, stat } = &found;
            let is_archive = is_archive_name(path);
            let is_later = match is_there {
                true => rotation::age(home, path, stat) > own_age,
                false if is_archive => stat.modified >= seen.modified,
                false => rotation::born(path, stat) > seen.modified,
            };
            let is_new = is_later && stat.size > 0 && !self.is_owned(&found);
            if !is_new || self.folders.has_original(path) {
                continue;
            }
            if self.before.dismissed.contains(&stat.identity)
                || (!is_there && self.is_read(content, &found).await?)
            {
                self.found.dismissed.insert(stat.identity);
                self.archived.insert(content.name.clone());
                continue;
            }
            later.push(found);
        }
        later.sort_by_key(|found| rotation::age(home, &found.path, &found.stat));
        Ok(later)
    }

    /// Whether a rotated file is only the archive of this content, or of one before it.
    async fn is_read(&mut self, content: &Content, found: &Found) -> ReadResult<bool> {
        if !is_archive_name(&found.path) {
            return Ok(false);
        }
        let mut known = self.registry().departed.find(Clue::family(&content.name));
        let own = self.registry().topics[&content.name].contents.clone();
        let is_detached = |&it: &Serial| self.registry()[it].place == Place::Detached;
        known.extend(own.into_iter().filter(is_detached));
        for serial in known {
            let (other, _) = self.copy(serial);
            let home = self.try_copy(&other, found).await?;
            if home.is_some_and(|home| has_same_length(&other, &home)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn queue_rotations(&mut self, previous: &Content, later: &[Found]) -> ReadResult<()> {
        let name = &previous.name;
        for found in later {
            if self.is_fresh_copy(name, found).await? {
                self.wait(name);
                break;
            }
            let content = Content::rotated(name, &previous.home, found);
            self.begin(content, found).await;
        }
        Ok(())
    }

    async fn arrive(&mut self, name: &Rc<str>, found: &Found) -> ReadResult<()> {
        let mut content = Content::new(name, &found.path, found.stat);
        if self.registry().starts_at_latest {
            content.skip_to = Some(found.stat.size);
            self.begin(content, found).await;
            return Ok(());
        }
        if !self.is_settled(name, found) {
            self.sight(name, found.stat).is_owed = true;
            self.wait(name);
            return Ok(());
        }
        if self.is_being_rotated(name, found).await? {
            self.wait(name);
            return Ok(());
        }
        if let Some((serial, home)) = self.recognise(name, found).await? {
            self.registry().hand_over(serial, name);
            return self.settle(serial, home);
        }
        if let Some(previous) = self.predecessor(name) {
            let follows = self.shared.config.follow;
            let sighting = self.sight(name, found.stat);
            sighting.is_owed = follows
                && found.stat.size < previous.position.end
                && sighting.clock.quiet() < RETURN_PAUSE
                && sighting.first_seen.elapsed() < RETURN_WAIT;
            if sighting.is_owed {
                self.wait(name);
                return Ok(());
            }
            self.check_edit(&previous, found).await?;
        }
        self.begin(content, found).await;
        Ok(())
    }

    /// The content that had this name last, unless it is plain that the name has passed on.
    fn predecessor(&self, name: &str) -> Option<Content> {
        let registry = self.registry();
        let remembered = || registry.departed.find(Clue::name(name)).pop();
        let content = &registry[registry.newest(name).or_else(remembered)?];
        (!content.is_rotated() && !self.archived.contains(name)).then(|| content.clone())
    }

    /// The content that a file is, if no topic reads that now.
    async fn recognise(&mut self, name: &str, found: &Found) -> ReadResult<Option<(Serial, Home)>> {
        let stat = &found.stat;
        let (identity, stamp) = (Clue::Identity(stat.identity), Clue::stamp(name, stat));
        let family = is_archive_name(name).then(|| Clue::family(name));
        let clues = [identity, Clue::name(name), stamp];
        for clue in clues.into_iter().chain(family) {
            let serials = self.registry().departed.find(clue);
            for serial in serials {
                let (content, _) = self.copy(serial);
                let is_same = content.has_moved_to(stat);
                if content.position.end == 0 || (matches!(clue, Clue::Identity(_)) && !is_same) {
                    continue;
                }
                let Some(home) = self.try_home(&content, found).await? else {
                    continue;
                };
                if matches!(clue, Clue::Family(_)) && !has_same_length(&content, &home) {
                    continue;
                }
                if !is_same {
                    let (old, position) = (&content.name, content.position);
                    eprintln!(
                        "{name:?} starts with what was read from {old:?}, so it goes on after {position}"
                    );
                }
                return Ok(Some((serial, home)));
            }
        }
        Ok(None)
    }

    async fn begin(&mut self, mut content: Content, found: &Found) {
        let is_queued = self.registry().newest(&content.name).is_some();
        // It may be compressed or deleted before its turn comes. A failure is met again then.
        let mut handle = None;
        if is_queued
            && !is_archive_name(&found.path)
            && let Ok(opened) = self.open(&content, found).await
        {
            handle = (content.rest_on(&opened, &self.shared.config).ok()).map(|_| opened);
        }
        let mut registry = self.registry();
        let is_news = is_queued || content.skip_to.is_some();
        let serial = registry.add(content);
        if let Some(opened) = handle {
            registry.hold(serial, opened);
        }
        if is_news {
            registry.touch(serial);
        }
        self.owners.insert(found.stat.identity, (serial, true));
    }

    /// Whether a new file is, or may turn out to be, the rotation of another that is still there.
    async fn is_being_rotated(&mut self, path: &Rc<str>, found: &Found) -> ReadResult<bool> {
        if self.folders.has_original(path) {
            // An archive is given the time of its text, which says nothing of how new it is.
            let sighting = self.sight(path, found.stat);
            let quiet = disk::age(found.stat.created).min(sighting.clock.quiet());
            if quiet.max(sighting.clock.watched()) < ARCHIVE_WAIT {
                return Ok(true);
            }
        }
        let plain = plain_name(path);
        let extension = &plain[stem(plain).len()..];
        let cuts = plain.rmatch_indices(JOINTS).map(|(cut, _)| &plain[..cut]);
        let originals = cuts.flat_map(|start| [start.to_owned(), format!("{start}{extension}")]);
        for name in originals.chain([plain.to_owned()]).map(Rc::<str>::from) {
            if name == *path || (*name != *plain && Rotation::of(&name, path).is_none()) {
                continue;
            }
            let is_unsure = self.blocked.contains(&name) && self.is_awaited(&name);
            if is_unsure || self.is_fresh_copy(&name, found).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the topic of this name has a content that a later scan may yet find.
    fn is_awaited(&self, name: &str) -> bool {
        let registry = self.registry();
        let is_open = |serial| !registry[serial].is_ready && !self.found.lost.contains(&serial);
        registry.newest(name).is_some_and(is_open) && !self.found.stuck.contains_key(name)
    }

    async fn is_fresh_copy(&mut self, name: &Rc<str>, copy: &Found) -> ReadResult<bool> {
        Ok(self.shared.config.follow
            && self.listing.files.contains_key(name)
            && !is_archive_name(&copy.path)
            && self.sight(&copy.path, copy.stat).clock.quiet() < COPY_WAIT
            && self.is_copy_of(name, copy).await?)
    }
}

fn has_same_length(content: &Content, home: &Home) -> bool {
    let lengths = content.sample.as_ref().zip(home.checked.as_ref());
    lengths.is_none_or(|(sample, (opened, _))| sample.length == opened.stat.size)
}
