//! Finds a content wherever renaming, copying or compressing has put it.

use std::rc::Rc;

use penstock_sdk::codecs::decode::{Input, ReadError, ReadResult, is_archive_name, plain_name};

use super::state::{Home, Scan};
use crate::disk::{self, Stat};
use crate::open_file::OpenFile;
use crate::pattern::Found;
use crate::registry::{Content, Place};
use crate::rotation::{self, JOINTS, Rotation, uncounted};

/// Up to here a file may hold only what all its kind start with, such as a header.
const BOILERPLATE: u64 = 64 << 10;

/// Some compressors keep a file's time only to the second or two. In nanoseconds.
const TIME_SLACK: u64 = 2_000_000_000;

/// Where a content was found, if anywhere.
type Located = ReadResult<Option<Home>>;

impl Scan<'_> {
    /// It may take the content back a little, to what a copy of it has.
    pub async fn locate(&mut self, content: &mut Content, is_newest: bool) -> Located {
        let at_name = self.listing.files.get(&content.name);
        if let Some(found) = at_name.filter(|found| content.is_in(&found.stat)) {
            if let Some(copy) = self.diverged_copy(content, found).await? {
                return Ok(Some(copy));
            }
            if !self.was_emptied(content, &found.stat)
                && let Some(home) = self.try_home(content, found).await?
            {
                return Ok(Some(home));
            }
            return match self.find_copy(content, false).await? {
                None => self.short_copy(content).await,
                home => Ok(home),
            };
        }
        if let Some(found) = self.renamed(content).await?
            && let Some(home) = self.try_elsewhere(content, &found).await?
        {
            return Ok(Some(home));
        }
        // It may have been saved by writing a new file, but anything starts with nothing.
        let has_begun = content.position.end > 0 || content.has_records();
        if let Some(found) = at_name
            && (content.seen.is_none() || (is_newest && has_begun && !self.is_owned(found)))
            && let Some(home) = self.try_home(content, found).await?
        {
            return Ok(self.diverged_copy(content, found).await?.or(Some(home)));
        }
        let detached = self.detached(content).await?;
        if content.place == Place::Detached && detached.is_some() {
            return Ok(detached);
        }
        // The handle shows all that a copy must have.
        let mut whole = content.clone();
        if let Some((opened, _)) = detached.as_ref().and_then(|home| home.checked.as_ref()) {
            whole.rest_on(opened, &self.shared.config)?;
        }
        let copy = self.find_copy(&whole, detached.is_some()).await?;
        Ok(copy.or(detached))
    }

    /// The file itself, under another name.
    async fn renamed(&mut self, content: &Content) -> ReadResult<Option<Found>> {
        let Some(identity) = content.seen.map(|seen| seen.identity) else {
            return Ok(None);
        };
        let path = content.path.clone();
        let found = if let Some(name) = self.folders.name_of(identity) {
            Some(self.listing.files[&name].clone())
        } else if let Some(stat) = self.folders.stat(&path).filter(|stat| content.is_in(stat)) {
            Some(Found { path, stat })
        } else if content.place == Place::Detached {
            None
        } else {
            // In a run that ends, a file that its user has put aside is not to be read.
            let follows = self.shared.config.follow;
            let found = self.folders.stranger(&content.home, identity).await?;
            found.filter(|Found { path, .. }| {
                Rotation::of(&content.home, path).is_some()
                    || self.shared.config.pattern.matches(path)
                    || (follows && !rotation::is_backup(path))
            })
        };
        Ok(found.filter(|found| content.has_moved_to(&found.stat)))
    }

    /// A copy or an archive under a name that rotation would give it. With `is_open`, the handle is
    /// better than any archive that no topic is going to read.
    async fn find_copy(&mut self, content: &Content, is_open: bool) -> Located {
        if content.position.end == 0 && content.sample.is_none() {
            return Ok(None);
        }
        let (home, pattern) = (plain_name(&content.home), &self.shared.config.pattern);
        let original = uncounted(home);
        // A deleted file's twin is not that file, so without a successor the name must say more.
        let is_replaced = self.listing.files.contains_key(&content.name);
        let is_wanted = |path: &str| {
            let rotation = Rotation::of(original, path);
            let is_extended = (path.strip_prefix(home)).is_some_and(|it| it.starts_with(JOINTS));
            let is_telling = rotation.as_ref().is_some_and(|it| it.is_appended) && original == home;
            let is_likely = match is_archive_name(path) {
                true if is_open && !pattern.matches(path) => false,
                true => plain_name(path) == home || rotation.is_some(),
                false if is_replaced => rotation.is_some() || is_extended,
                false => is_telling && (content.seen.is_none() || !pattern.matches(path)),
            };
            is_likely && path != &*content.home && !rotation::is_backup(path)
        };
        let mut copies = self.folders.family(original, is_wanted).await?;
        // An older file that happens to start the same cannot hold what was written since.
        let since = content.seen.map_or(0, |seen| seen.modified);
        let is_stale = |copy: &Found, slack| copy.stat.modified.saturating_add(slack) < since;
        copies.retain(|copy| {
            let is_old_archive = is_archive_name(&copy.path) && is_stale(copy, TIME_SLACK);
            !is_old_archive && !self.is_owned(copy)
        });
        copies.sort_by_key(|it| (is_stale(it, 0), rotation::age(original, &it.path, &it.stat)));
        for copy in copies {
            if let Some(home) = self.try_copy(content, &copy).await? {
                return Ok(Some(home));
            }
        }
        Ok(None)
    }

    /// A file that was rotated and begun the same way again passes for one that grew, but for its
    /// new copy, which goes on differently.
    pub async fn diverged_copy(&mut self, content: &Content, found: &Found) -> Located {
        let (Some(seen), stat) = (content.seen, found.stat) else {
            return Ok(None);
        };
        if seen == stat || content.position.end > BOILERPLATE {
            return Ok(None);
        }
        let name = &*found.path;
        let is_appended = |path: &str| Rotation::of(name, path).is_some_and(|it| it.is_appended);
        let mut copies = self.folders.family(name, is_appended).await?;
        copies.retain(|copy| {
            let born = rotation::born(&copy.path, &copy.stat);
            // Within one tick of the clock, only having shrunk shows that the copy came last.
            let was_cut = stat.size < seen.size && seen.size <= copy.stat.size;
            let was_cut = was_cut || !content.is_in(&stat);
            let is_new = born > seen.modified || (born == seen.modified && was_cut);
            is_new && !self.is_owned(copy)
        });
        copies.sort_by_key(|copy| rotation::age(name, &copy.path, &copy.stat));
        for copy in copies {
            if let Some(home) = self.try_elsewhere(content, &copy).await?
                && let Some((opened, _)) = &home.checked
                && ((opened.is_archive() && !content.is_in(&stat))
                    || !self
                        .starts_with(&self.open(content, found).await?, opened)
                        .await?)
            {
                return Ok(Some(home));
            }
        }
        Ok(None)
    }

    /// Lines that were written between the copy and the truncation may have been read. The copy
    /// then ends before the position, and all of it is passed over.
    async fn short_copy(&mut self, content: &mut Content) -> Located {
        let Some(milestones) = content.handle.as_ref().map(|it| it.milestones.clone()) else {
            return Ok(None);
        };
        let name = content.home.clone();
        let is_copy = |path: &str| Rotation::of(&name, path).is_some();
        let mut copies = self.folders.family(&name, is_copy).await?;
        copies.retain(|copy| copy.stat.size < content.position.end && !self.is_owned(copy));
        let Some(found) = copies.into_iter().max_by_key(|copy| copy.stat.modified) else {
            return Ok(None);
        };
        let Ok(opened) = self.open(content, &found).await else {
            return Ok(None);
        };
        let length = opened.stat.size;
        let Some(milestone) = milestones.into_iter().rfind(|it| it.end <= length) else {
            return Ok(None);
        };
        if opened.sum(0, milestone.end, &self.shared.deadline).await? != milestone.checksum {
            return Ok(None);
        }
        let guard = opened.guard(milestone.end)?;
        let mut position = milestone;
        position.generation = content.position.generation;
        content.skip_to = Some(length);
        content.move_to(position, Some(guard));
        Ok(Some(Home {
            found,
            checked: Some((opened, guard)),
            is_detached: false,
        }))
    }

    /// The file through the handle that was kept, if it was deleted or moved out of sight.
    async fn detached(&self, content: &Content) -> Located {
        let Some(Ok(stat)) = (content.handle.as_ref()).map(|it| disk::stat(&it.opened.file)) else {
            return Ok(None);
        };
        let path = content.path.clone();
        let home = self.try_elsewhere(content, &Found { path, stat }).await?;
        Ok(home.map(|home| Home {
            is_detached: true,
            ..home
        }))
    }

    /// Whether a followed file was truncated before any of it was read.
    fn was_emptied(&self, content: &Content, stat: &Stat) -> bool {
        let config = &self.shared.config;
        config.follow
            && config.settle.is_none()
            && content.position.end == 0
            && content.seen.is_some_and(|seen| stat.size < seen.size)
    }

    pub async fn try_home(&self, content: &Content, found: &Found) -> Located {
        let mut checked = None;
        if !content.surely_holds(&found.stat) {
            let opened = self.open(content, found).await?;
            let Some(guard) = content.verify(&opened, &self.shared.deadline).await? else {
                return Ok(None);
            };
            checked = Some((opened, guard));
        }
        Ok(Some(Home {
            found: found.clone(),
            checked,
            is_detached: false,
        }))
    }

    /// The same for a file that the content's topic did not ask for, and so need not be readable.
    async fn try_elsewhere(&self, content: &Content, found: &Found) -> Located {
        match self.try_home(content, found).await {
            Err(ReadError::Failed(_) | ReadError::Unfinished(_)) => Ok(None),
            outcome => outcome,
        }
    }

    /// The same for another file. Where nothing has been read, what was seen has to do.
    pub async fn try_copy(&self, content: &Content, copy: &Found) -> Located {
        let home = self.try_elsewhere(content, copy).await?;
        if let Some((opened, _)) = home.as_ref().and_then(|home| home.checked.as_ref())
            && content.position.end == 0
            && !content.resembles(opened, &self.shared.deadline).await?
        {
            return Ok(None);
        }
        Ok(home)
    }

    pub async fn open(&self, content: &Content, found: &Found) -> ReadResult<OpenFile> {
        (content.open(found, &self.shared.config, &self.shared.deadline)).await
    }

    /// Whether `copy` is a copy of the file under `name`, which is not truncated yet.
    pub async fn is_copy_of(&self, name: &Rc<str>, copy: &Found) -> ReadResult<bool> {
        let Some(found) = self.listing.files.get(name) else {
            return Ok(false);
        };
        let content = Content::new(name, &found.path, found.stat);
        let original = self.open(&content, found).await?;
        if original.stat_now()?.size < original.stat.size {
            return Err(ReadError::Changed);
        }
        self.starts_with(&original, &self.open(&content, copy).await?)
            .await
    }

    /// Judged by the end of the shorter file.
    async fn starts_with(&self, file: &OpenFile, start: &OpenFile) -> ReadResult<bool> {
        let end = start.stat.size;
        file.reach(end, &self.shared.deadline).await?;
        Ok(end <= file.stat.size && file.guard(end)? == start.guard(end)?)
    }
}
