//! Follows a topic's content to wherever rotation has put it.
//!
//! If `path` matches the new name, the topic of that name takes over the position. If not, the
//! old topic finishes the file there, and then any later ones, before it returns to its name.

use std::time::Duration;

use super::Survey;
use super::names::{Rotation, same_shape, stem};
use crate::disk::{self, Stat};
use crate::id::Id;
use crate::read::Opened;
use crate::topic::{Topic, sum};
use crate::trouble::Trouble;

/// A writer goes on with the renamed file until it is told to reopen. The file is left once it
/// has been quiet for this long.
const LATE_WRITES: Duration = Duration::from_secs(1);

/// A new copy of a followed file is left alone for this long, since the original is usually
/// truncated next.
const COPY_WAIT: Duration = Duration::from_secs(5);

/// Up to here a file may hold only what all its kind start with, such as a header.
const BOILERPLATE: u64 = 64 << 10;

/// A file that starts with what a topic has read.
pub struct Home {
    opened: Opened,
    guard: u64,
}

/// A position on its way to the topic whose name the content now has.
pub struct Handover {
    name: String,
    topic: Topic,
    stat: Stat,
    guard: u64,
}

impl Survey<'_> {
    /// Finds the content of a topic that is not under its name.
    pub(super) async fn pursue(
        &mut self,
        name: &str,
        topic: &Topic,
    ) -> Result<Option<Handover>, Trouble> {
        let mut topic = topic.clone();
        let home = match self.home(name, &topic).await? {
            Some(home) => Some(home),
            None => self.short_copy(name, &mut topic).await?,
        };
        if let Some(Home { opened, guard }) = home {
            let Opened { path, stat, .. } = opened;
            if path == name {
                self.stay(name, stat, guard);
            } else if self.config.pattern.matches(&path) {
                self.topic(name).release(name);
                return Ok(Some(Handover {
                    name: path,
                    topic,
                    stat,
                    guard,
                }));
            } else {
                self.topic(name).rest_on(&path, stat, guard);
                self.finish_off(name, &path, stat).await?;
            }
            return Ok(None);
        }
        if let Some(Home { opened, guard }) = self.detached(&topic).await? {
            let detached = self.topic(name);
            let missing_since = detached.missing_since;
            detached.rest_on(&topic.path, opened.stat, guard);
            (detached.is_detached, detached.missing_since) = (true, missing_since);
            self.finish_off(name, &topic.path, opened.stat).await?;
            return Ok(None);
        }
        let since = topic.seen.map_or(u64::MAX, |seen| seen.modified);
        let mut later = self.unmatched_rotations(name, None).await?;
        later.retain(|(_, stat)| stat.created > since);
        match later.first() {
            Some((path, stat)) => {
                self.state.warnings.push(format!(
                    "{name:?} was rotated and cannot be found; any lines that it had after {} are not read",
                    topic.position
                ));
                self.move_on(name, path, *stat);
            }
            None => self.lose(name, &topic),
        }
        Ok(None)
    }

    pub(super) fn hand_over(
        &mut self,
        Handover {
            name,
            topic,
            stat,
            guard,
        }: Handover,
    ) {
        // After a crash the heir may have been saved, and be further on, while the giver was not.
        if self.stayed.contains(&name) {
            return;
        }
        if self.topic(&name).is_claimed {
            self.abandon(&name);
        }
        let heir = self.topic(&name);
        let generation = heir.position.generation;
        let renumber = |id: Id| Id { generation, ..id };
        *heir = Topic {
            position: renumber(topic.position),
            last_record: None,
            preview: None,
            milestones: topic.milestones.iter().copied().map(renumber).collect(),
            sent: std::mem::take(&mut heir.sent),
            ..topic
        };
        self.state.gone.retain(|gone| *gone != name);
        self.stay(&name, stat, guard);
    }

    /// A topic cannot finish its old file when its name is needed for another's.
    fn abandon(&mut self, name: &str) {
        let topic = self.topic(name);
        let (position, is_unread) = (topic.position, topic.has_unread_rows());
        topic.release(name);
        if is_unread {
            self.state.warnings.push(format!(
                "{name:?} was rotated out of `path` before it was finished; its lines after {position} are not read"
            ));
        }
    }

    async fn home(&mut self, name: &str, topic: &Topic) -> Result<Option<Home>, Trouble> {
        if let Some(home) = self.diverged_copy(name, topic).await? {
            return Ok(Some(home));
        }
        let mut candidates = match topic.seen {
            Some(seen) => self.view.identified(name, seen.identity).await?,
            None => Vec::new(),
        };
        let at_name = self.listing.get(name).copied();
        // Anything starts with nothing, and a deleted file's twin is not that file.
        if topic.position.end > 0 && (at_name.is_some() || topic.seen.is_none()) {
            let is_tried =
                |stat: &Stat| topic.seen.is_none_or(|seen| seen.identity == stat.identity);
            let replacement = at_name.filter(|stat| topic.path == name && !is_tried(stat));
            candidates.extend(replacement.map(|stat| (name.to_owned(), stat)));
            let mut copies = self
                .view
                .beside(name, true, |path| could_be_copy(name, path, topic))
                .await?;
            copies.retain(|(path, _)| !self.stayed.contains(path));
            // An older file that happens to start the same cannot hold what was written since.
            let is_stale =
                |stat: &Stat| topic.seen.is_some_and(|seen| stat.modified < seen.modified);
            copies.sort_by_key(|(path, stat)| {
                (
                    is_stale(stat),
                    Rotation::age(Rotation::of(name, path).as_ref(), stat),
                )
            });
            candidates.extend(copies);
        }
        for (path, stat) in candidates {
            if let Some(home) = self.try_home(topic, &path, stat).await? {
                return Ok(Some(home));
            }
        }
        Ok(None)
    }

    async fn try_home(
        &self,
        topic: &Topic,
        path: &str,
        stat: Stat,
    ) -> Result<Option<Home>, Trouble> {
        if stat.size < topic.position.end {
            return Ok(None);
        }
        let opened = match topic.open(path, stat) {
            // Nobody asked for this file, so it need not be readable.
            Err(Trouble::Failed(_)) if !self.config.pattern.matches(path) => return Ok(None),
            opened => opened?,
        };
        let guard = topic.verify(&opened, self.budget).await?;
        Ok(guard.map(|guard| Home { opened, guard }))
    }

    /// A file that was copied, truncated and begun the same way again passes for one that grew,
    /// but for its new copy, which goes on differently.
    pub(super) async fn diverged_copy(
        &mut self,
        name: &str,
        topic: &Topic,
    ) -> Result<Option<Home>, Trouble> {
        let (Some(seen), Some(&stat)) = (topic.seen, self.listing.get(name)) else {
            return Ok(None);
        };
        if seen == stat || seen.identity != stat.identity || topic.position.end > BOILERPLATE {
            return Ok(None);
        }
        let is_appended =
            |path: &str| Rotation::of(name, path).is_some_and(|rotation| rotation.is_appended);
        let mut copies = self.view.beside(name, true, is_appended).await?;
        copies.retain(|(path, copy)| {
            let owner = self.before.topics.get(path).and_then(|topic| topic.seen);
            // Within one tick of the clock, only having shrunk shows that the copy came last.
            let was_cut = stat.size < seen.size && seen.size <= copy.size;
            let is_new = copy.created > seen.modified || (copy.created == seen.modified && was_cut);
            is_new && owner.is_none_or(|owner| owner.identity != copy.identity)
        });
        copies.sort_by_key(|(path, copy)| Rotation::age(Rotation::of(name, path).as_ref(), copy));
        for (path, copy) in copies {
            if let Some(home) = self.try_home(topic, &path, copy).await?
                && !starts_with(&topic.open(name, stat)?, &home.opened)?
            {
                return Ok(Some(home));
            }
        }
        Ok(None)
    }

    /// Lines that were written between the copy and the truncation may have been read. The copy
    /// then ends before the position, and all of it is passed over.
    async fn short_copy(&mut self, name: &str, topic: &mut Topic) -> Result<Option<Home>, Trouble> {
        let at_name = self.listing.get(name).map(|stat| stat.identity);
        if at_name.is_none() || at_name != topic.seen.map(|seen| seen.identity) {
            return Ok(None);
        }
        let pattern = &self.config.pattern;
        let is_copy = |path: &str| {
            Rotation::of(name, path).is_some()
                && pattern.matches(path)
                && !self.stayed.contains(path)
        };
        let mut copies = self.view.beside(name, true, is_copy).await?;
        copies.sort_by_key(|(_, stat)| std::cmp::Reverse(stat.modified));
        for (path, stat) in copies
            .into_iter()
            .filter(|(_, stat)| stat.size < topic.position.end)
        {
            let Some(&milestone) = topic
                .milestones
                .iter()
                .rfind(|milestone| milestone.end <= stat.size)
            else {
                continue;
            };
            let opened = Opened::new(&path, stat)?;
            if sum(&opened, 0, milestone.end, self.budget).await? == milestone.checksum {
                *topic = Topic::at(&path, milestone, Some(stat));
                topic.skip_to = Some(stat.size);
                let guard = opened.guard(milestone.end)?;
                return Ok(Some(Home { opened, guard }));
            }
        }
        Ok(None)
    }

    /// The file through the handle that was kept, if it was deleted or moved out of sight.
    async fn detached(&self, topic: &Topic) -> Result<Option<Home>, Trouble> {
        match topic.handle.as_deref().map(disk::stat) {
            Some(Ok(stat)) => self.try_home(topic, &topic.path, stat).await,
            _ => Ok(None),
        }
    }

    /// Keeps a topic on a file that has lost its name until that file is done with.
    async fn finish_off(&mut self, name: &str, path: &str, stat: Stat) -> Result<(), Trouble> {
        let rotation = Rotation::of(name, path);
        let age = Rotation::age(rotation.as_ref(), &stat);
        let mut later = self
            .unmatched_rotations(name, rotation.as_ref().map(|_| path))
            .await?;
        later.retain(|(other, its)| {
            its.identity != stat.identity
                && Rotation::age(Rotation::of(name, other).as_ref(), its) > age
        });
        let at_name = self.listing.get(name).copied();
        let waiting = later
            .iter()
            .map(|(_, stat)| stat.size)
            .chain(at_name.map(|stat| stat.size))
            .sum();

        // Until the new file has something in it, the writer has not moved over.
        let is_in_use = waiting == 0 && rotation.is_some() && !self.topic(name).is_detached;
        let quiet = self.config.settle.unwrap_or_default().max(LATE_WRITES);
        let is_whole = self.unchanged_for(path, stat) >= quiet && !is_in_use;
        let topic = self.topic(name);
        (topic.is_whole, topic.waiting) = (is_whole, waiting);
        if !is_whole || topic.has_work() {
            return Ok(());
        }
        match later.first() {
            Some((path, stat)) if self.is_fresh_copy(name, path, *stat)? => {}
            Some((path, stat)) => self.move_on(name, path, *stat),
            None if at_name.is_some() => self.topic(name).release(name),
            None => self.miss(name),
        }
        Ok(())
    }

    fn move_on(&mut self, name: &str, path: &str, stat: Stat) {
        let topic = self.topic(name);
        topic.release(name);
        topic.rest_on(path, stat, 0);
    }

    /// The rotations of `name` that are no topics and not empty, oldest first.
    async fn unmatched_rotations(
        &mut self,
        name: &str,
        like: Option<&str>,
    ) -> Result<Vec<(String, Stat)>, Trouble> {
        let pattern = &self.config.pattern;
        let is_wanted = |path: &str| {
            let is_alike = |rotation: Rotation| {
                like.map_or(rotation.is_appended, |like| same_shape(like, path))
            };
            Rotation::of(name, path).is_some_and(is_alike) && !pattern.matches(path)
        };
        let mut found = self.view.beside(name, true, is_wanted).await?;
        found.retain(|(_, stat)| stat.size > 0);
        found.sort_by_key(|(path, stat)| Rotation::age(Rotation::of(name, path).as_ref(), stat));
        Ok(found)
    }

    /// Whether a new file is, or may turn out to be, the rotation of another that is still there.
    pub(super) fn is_being_rotated(&mut self, path: &str, stat: Stat) -> Result<bool, Trouble> {
        let extension = &path[stem(path).len()..];
        let cuts = path
            .rmatch_indices(['.', '-', '_'])
            .map(|(cut, _)| &path[..cut]);
        for name in cuts.flat_map(|start| [start.to_owned(), format!("{start}{extension}")]) {
            let is_unsettled = self.stayed.contains(&name) && !self.topic(&name).is_ready;
            if Rotation::of(&name, path).is_some()
                && (is_unsettled || self.is_fresh_copy(&name, path, stat)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_fresh_copy(&mut self, name: &str, path: &str, stat: Stat) -> Result<bool, Trouble> {
        let Some(&original) = self.listing.get(name) else {
            return Ok(false);
        };
        Ok(self.unchanged_for(path, stat) < COPY_WAIT
            && starts_with(&Opened::new(name, original)?, &Opened::new(path, stat)?)?)
    }
}

/// Judged by the end of the shorter file.
fn starts_with(file: &Opened, start: &Opened) -> Result<bool, Trouble> {
    let end = start.stat.size;
    Ok(end <= file.stat.size && file.guard(end)? == start.guard(end)?)
}

/// With no identity to go by, `app.log.2` may be what `app.log.1` was.
fn could_be_copy(name: &str, path: &str, topic: &Topic) -> bool {
    Rotation::of(name, path).is_some()
        || path
            .strip_prefix(name)
            .is_some_and(|rest| rest.starts_with(['.', '-', '_']))
        || (topic.seen.is_none() && same_shape(name, path))
}
