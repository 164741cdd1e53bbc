//! Moves a topic. What cannot be verified or passed over in the time of one call is left to later
//! turns.

use std::rc::Rc;

use penstock_sdk::codecs::decode::{Discard, Id, Input, Kind, ReadError, ReadResult, Status};
use penstock_sdk::{Error, Position, code};

use super::state::{FileSource, LONG_CALL};
use crate::deadline::{self, Deadline};
use crate::disk;
use crate::open_file::OpenFile;
use crate::pattern::Found;
use crate::registry::{Checked, Content, Fate, Place, Serial, parse_id};
use crate::rotation::Rotation;
use crate::scan::FolderCache;

impl FileSource {
    /// Gives the id before the new position.
    pub(super) fn sought(&self, label: &str, position: &Position) -> ReadResult<Vec<u8>> {
        let (name, pattern) = (self.name_of(label), &self.shared.config.pattern);
        let at_name = Found::at(&name, &self.shared.links)?.ok();
        let is_pattern = label == pattern.text && !pattern.is_literal();
        let topic = (!is_pattern).then_some(&*name);
        let lost = self.shared.registry().lost(topic);
        let serial = match (position, at_name) {
            (Position::Time(_), _) => {
                let message =
                    "lines have no time to seek by; use earliest, latest, at:ID or after:ID";
                return Err(Error::fatal(code::UNSUPPORTED, message).into());
            }
            (Position::At(id) | Position::After(id), at_name) => {
                let (id, _) = parse_id(id).ok_or(ReadError::Changed)?;
                self.seek_id(&name, at_name, id, matches!(position, Position::At(_)))?
            }
            // What is left of the topic is the oldest that there is.
            (Position::Earliest, _) | (_, None) if !lost.is_empty() => {
                let mut registry = self.shared.registry();
                registry.set_fate(&lost, Fate::WrittenOff);
                let topic = registry.topic(&name);
                if topic.sent.is_empty() {
                    let first = topic.contents.first().copied();
                    let id = first.map_or(Id::start_of(0), |serial| registry[serial].position);
                    registry.topic(&name).sent = id.to_bytes();
                }
                return Ok(registry.topics[&name].sent.clone());
            }
            (_, Some(found)) => self.seek_end(&name, &found, *position == Position::Latest)?,
            (_, None) => {
                let message = format!("there is no file {name:?} to seek in");
                return Err(Error::fatal(code::UNKNOWN_TOPIC, message).into());
            }
        };
        Ok(self.shared.registry.borrow()[serial].position.to_bytes())
    }

    /// To the start or the end of the file under the topic's name.
    fn seek_end(&self, name: &Rc<str>, found: &Found, is_latest: bool) -> ReadResult<Serial> {
        let (config, deadline) = (&self.shared.config, &self.shared.deadline);
        let mut registry = self.shared.registry();
        let is_current = |&serial: &Serial| {
            let content = &registry[serial];
            content.is_ready && content.place == Place::Named && content.seen == Some(found.stat)
        };
        let current = registry.newest(name).filter(is_current);
        let mut content = match current {
            Some(serial) if is_latest => registry[serial].clone(),
            _ => Content::new(name, &found.path, found.stat),
        };
        content.skip_to = is_latest.then_some(found.stat.size);
        if is_latest && let Some(opened) = deadline::run(content.open(found, config, deadline)) {
            let opened = opened?;
            content.rest_on(&opened, config)?;
            content.skip_to = Some(opened.stat.size);
            let is_whole = !config.follow || opened.is_archive();
            let mut status = Status::AtEnd;
            if let Some(mut reader) = content.reader(opened, config, is_whole)? {
                status = reader.read(&mut Discard, deadline.get())?;
                content.follow(&reader);
            }
            content.skip_to.take_if(|_| status == Status::AtEnd);
        }

        let generation = current.map(|serial| registry[serial].position.generation);
        for serial in registry.topic(name).contents.clone() {
            let other = &registry[serial];
            if other.place == Place::Named || !other.is_ready {
                registry.discard(serial);
            } else if is_latest || generation.is_some_and(|it| it < other.position.generation) {
                registry.leave(serial, false);
            }
        }
        let serial = registry.add(content);
        let (mut position, guard) = (registry[serial].position, registry[serial].guard);
        position.generation = generation.unwrap_or(position.generation);
        registry.seek(serial, position, guard);
        Ok(serial)
    }

    /// To just after `id`, or with `is_before` to just before it.
    fn seek_id(
        &self,
        name: &Rc<str>,
        at_name: Option<Found>,
        id: Id,
        is_before: bool,
    ) -> ReadResult<Serial> {
        let found = deadline::run(self.find(name, at_name.clone(), id)).transpose()?;
        let deadline = Deadline::new(LONG_CALL);
        let too_long = || {
            let message = format!(
                "{id} is too far into {name:?} to seek back over; seek to after the line before it"
            );
            ReadError::from(Error::fatal(code::UNSUPPORTED, message))
        };
        let (known, mut content, opened) = match found {
            Some((known, content, opened)) => (known, content, Some(opened)),
            None => {
                let found = at_name.ok_or_else(|| not_in_file(name, id))?;
                let content = Content::at(name, &found.path, id, None);
                let opening = content.open(&found, &self.shared.config, &deadline);
                let opened = deadline::run(opening).transpose()?;
                if opened.as_ref().is_some_and(|it| it.stat.size < id.end) {
                    return Err(not_in_file(name, id).into());
                }
                (None, content, opened)
            }
        };
        let position = match &opened {
            _ if !is_before || id.kind != Kind::Record => id,
            Some(opened) => deadline::run(before(id, opened, &deadline)).ok_or_else(too_long)??,
            None => return Err(too_long()),
        };
        let mut guard = None;
        if let Some(opened) = opened.filter(|_| content.seen.is_some()) {
            guard = Some(opened.guard(position.end)?);
            content.rest_on(&opened, &self.shared.config)?;
        }
        (content.skip_to, content.fate) = (None, Fate::Usual);

        let mut registry = self.shared.registry();
        for serial in registry.topic(name).contents.clone() {
            let other = &mut registry[serial];
            if known.is_none()
                || (known != Some(serial) && other.position.generation == id.generation)
            {
                registry.discard(serial);
            } else if other.position.generation > id.generation {
                other.move_to(other.base, None);
                other.checked = Checked::Doubtful;
                registry.touch(serial);
            }
        }
        let serial = known.unwrap_or_else(|| registry.add(content.clone()));
        registry[serial] = Content {
            order: registry[serial].order,
            ..content
        };
        registry.seek(serial, position, guard);
        Ok(serial)
    }

    /// Whichever of the topic's files has this id, and the content that it is known as.
    async fn find(
        &self,
        name: &Rc<str>,
        at_name: Option<Found>,
        id: Id,
    ) -> ReadResult<(Option<Serial>, Content, OpenFile)> {
        let shared = &self.shared;
        let (config, deadline) = (&shared.config, &shared.deadline);
        let mut folders = FolderCache::new(shared, &Rc::default());
        let mut candidates = Vec::new();
        {
            let registry = shared.registry.borrow();
            for &serial in registry.topics.get(name).iter().flat_map(|it| &it.contents) {
                let content = &registry[serial];
                let through_handle = || disk::stat(&content.handle.as_ref()?.opened.file).ok();
                let stat = folders.stat(&content.path).filter(|it| content.is_in(it));
                if let Some(stat) = stat.or_else(through_handle) {
                    let path = content.path.clone();
                    candidates.push((Some(serial), content.clone(), Found { path, stat }));
                }
            }
        }
        candidates.sort_by_key(|(_, content, _)| content.position.generation != id.generation);
        let home = at_name.as_ref().map_or(name, |found| &found.path).clone();
        let unknown = |found| (None, Content::rotated(name, &home, &found), found);
        let is_rotation =
            |path: &str| Rotation::of(&home, path).is_some() && !config.pattern.matches(path);
        candidates.extend(at_name.map(unknown));
        // Rotated files are listed only once the others have been tried.
        for lists_rotations in [false, true] {
            if lists_rotations {
                let rotations = folders.family(&home, is_rotation).await?;
                candidates.extend(rotations.into_iter().map(unknown));
            }
            for (serial, content, found) in candidates.drain(..) {
                let opened = match content.open(&found, config, deadline).await {
                    Err(_) if content.place != Place::Named => continue,
                    opened => opened?,
                };
                if self.has_id(&content, &opened, id).await? {
                    return Ok((serial, content, opened));
                }
            }
        }
        Err(not_in_file(name, id).into())
    }

    async fn has_id(&self, content: &Content, opened: &OpenFile, id: Id) -> ReadResult<bool> {
        if opened.stat.size < id.end {
            return Ok(false);
        }
        // A retry goes back only a little, so the present position is the nearer start.
        let (near, deadline) = (content.position, &self.shared.deadline);
        let is_near = content.guard.is_some()
            && near.end.abs_diff(id.end) < id.end
            && content.verify(opened, deadline).await?.is_some();
        let checksum = match is_near {
            false => opened.sum(0, id.end, deadline).await?,
            true if near.end < id.end => {
                (near.checksum).wrapping_add(opened.sum(near.end, id.end, deadline).await?)
            }
            true => (near.checksum).wrapping_sub(opened.sum(id.end, near.end, deadline).await?),
        };
        Ok(checksum == id.checksum)
    }
}

/// The position just before a record.
async fn before(id: Id, opened: &OpenFile, deadline: &Deadline) -> ReadResult<Id> {
    let start = id.row_start();
    Ok(Id {
        end: start,
        line: id.line - 1,
        depth: id.depth,
        checksum: (id.checksum).wrapping_sub(opened.sum(start, id.end, deadline).await?),
        ..Id::start_of(id.generation)
    })
}

fn not_in_file(name: &str, id: Id) -> Error {
    let message = format!(
        "that id ({id}) is of another file, or {name:?} has changed up to there; seek to earliest to read it again"
    );
    Error::fatal(code::INVALID_ID, message)
}
