//! Decides what it means that a content is nowhere to be found: a file that was done with, a
//! replacement, an edit or a loss.

use std::collections::HashSet;
use std::time::Instant;

use penstock_sdk::codecs::decode::{Id, Output, ReadResult, Status};
use penstock_sdk::{Error, code};

use super::state::{GRACE, Scan};
use crate::open_file::OpenFile;
use crate::pattern::Found;
use crate::registry::{Checked, Content, Fate, Place, Serial};
use crate::rotation::{self, Rotation};

/// A higher number with none below it is more likely the last of a row that counts upwards.
const FEW_ROTATIONS: u32 = 3;

impl Scan<'_> {
    pub async fn miss(&mut self, serial: Serial) -> ReadResult<()> {
        let config = &self.shared.config;
        let since = *(self.registry()[serial].away_since).get_or_insert_with(Instant::now);
        let (content, is_newest) = self.copy(serial);
        let (name, is_owed) = (&content.name, content.is_owed());
        let was_watched = content.checked != Checked::No;
        if config.follow && was_watched && (is_newest || is_owed) && since.elapsed() < GRACE {
            self.wait(name);
            return Ok(());
        }
        let is_free = |found: &&Found| {
            (self.owners.get(&found.stat.identity)).is_none_or(|(owner, _)| *owner == serial)
        };
        let successor = (self.listing.files.get(name)).filter(|found| is_newest && is_free(found));
        let later = match is_newest {
            true => self.later_rotations(&content).await?,
            false => Vec::new(),
        };
        let has_begun = content.position.end > 0;
        let is_lost = match successor {
            _ if content.fate == Fate::WrittenOff => false,
            // With nothing read, the first of them may be this very content.
            _ if !later.is_empty() => has_begun || (is_owed && content.sample.is_some()),
            None => is_owed,
            Some(_) if config.rereads => false,
            Some(found) => {
                let is_log = config.follow && config.settle.is_none();
                let is_alike = self.check_edit(&content, found).await?;
                (is_owed && !is_alike && (is_log || content.has_records()))
                    || (is_log && has_begun && !was_watched && content.fate != Fate::Refused)
                    || content.fate == Fate::Lost
            }
        };
        if is_lost {
            self.lose(serial);
            return Ok(());
        }
        if successor.is_some() && has_begun && content.fate != Fate::WrittenOff {
            eprintln!(
                "warning: {name:?} was replaced or truncated after {} had been read, so it is read from its start",
                content.position
            );
        }
        self.queue_rotations(&content, &later).await?;
        self.disown(serial, content.seen);
        let keeps_name = self.registry().is_newest(serial)
            && content.place != Place::Moved
            && !self.listing.files.contains_key(name);
        if successor.is_some_and(|found| content.is_in(&found.stat)) {
            self.registry()[serial].seen = None;
        }
        self.registry().leave(serial, keeps_name);
        Ok(())
    }

    pub fn lose(&mut self, serial: Serial) {
        let mut registry = self.registry();
        self.blocked.insert(registry[serial].name.clone());
        self.found.lost.push(serial);
        registry.set_fate(&[serial], Fate::Lost);
    }

    /// Whether a content has been rotated more often than there are files to show for it.
    pub async fn has_gap_behind(&mut self, content: &Content) -> ReadResult<bool> {
        let home = &*content.home;
        let count = |path: &str| Rotation::of(home, path)?.count();
        let (Some(own @ 2..), Some(seen), Place::Moved) =
            (count(&content.path), content.seen, content.place)
        else {
            return Ok(false);
        };
        let is_lower = |path: &str| count(path).is_some_and(|it| (1..own).contains(&it));
        let lower = self.folders.family(home, is_lower).await?;
        // Some loggers count upwards, and delete the lowest numbers.
        let own_age = rotation::age(home, &content.path, &seen);
        let counts_down = match lower.is_empty() {
            true => own <= FEW_ROTATIONS,
            false => (lower.iter()).all(|it| rotation::age(home, &it.path, &it.stat) > own_age),
        };
        let counts = HashSet::<_>::from_iter(lower.iter().map(|found| count(&found.path)));
        Ok(counts_down && counts.len() < own as usize - 1)
    }

    /// Fails if reading `found` as new would repeat records of `previous`, which had its name.
    /// Says whether the two are alike.
    pub async fn check_edit(&mut self, previous: &Content, found: &Found) -> ReadResult<bool> {
        if previous.sample.is_none() || self.shared.config.rereads {
            return Ok(false);
        }
        let opened = self.open(previous, found).await?;
        let is_alike = previous.resembles(&opened, &self.shared.deadline).await?;
        if !(is_alike && previous.has_records()) {
            return Ok(is_alike);
        }
        let (name, line) = (&previous.name, previous.position.line);
        let topic = (self.registry().topics.get(name)).map_or(name.clone(), |it| it.label.clone());
        let id = self.id_of_line(previous, opened).await;
        let go_on = id.map_or_else(String::new, |id| {
            let id: String = id.to_bytes().iter().map(|it| format!("{it:02x}")).collect();
            let after = format!("{topic}=after:{id}");
            format!("with {after:?} to go on after line {line}, ")
        });
        let [latest, earliest] = ["latest", "earliest"].map(|to| format!("{topic}={to}"));
        let message = format!(
            "{name:?} was edited at or before line {line}, up to which it has been read, so reading it again would repeat records. Undo the edit, or run `penstock seek` {go_on}with {latest:?} to pass over all that it has now, or with {earliest:?} to read it again. `penstock dead replay` sends a skipped line on its own, and on_change = \"reread\" reads changed files again without asking"
        );
        Err(Error::fatal(code::HISTORY_LOST, message).into())
    }

    /// The id, in the generation after `previous`, of the last row that starts on or before the
    /// line up to which that was read.
    async fn id_of_line(&self, previous: &Content, opened: OpenFile) -> Option<Id> {
        let (config, deadline) = (&self.shared.config, &self.shared.deadline);
        let mut content = Content::new(&previous.name, &previous.home, opened.on_disk);
        content.renumber(previous.position.generation + 1);
        let mut reader = content.reader(opened, config, !config.follow).ok()??;
        let mut search = Search {
            line: previous.position.line,
            found: None,
            is_over: false,
        };
        while matches!(reader.read(&mut search, deadline.get()), Ok(Status::Paused))
            && !search.is_over
        {
            deadline.pause().await;
        }
        search.found
    }

    /// A file that goes away while it is waited for becomes a content, to be looked for like any other.
    pub fn adopt_vanished(&mut self) {
        for (name, sighting) in &self.before.sightings {
            if sighting.is_owed
                // An upload may be begun again.
                && !(self.shared.config.settle.is_some() && self.listing.files.contains_key(name))
                && self.folders.name_of(sighting.stat.identity).is_none()
            {
                self.registry().add(Content::new(name, name, sighting.stat));
            }
        }
    }
}

struct Search {
    line: u64,
    found: Option<Id>,
    is_over: bool,
}

impl Output for Search {
    fn has_room(&self) -> bool {
        !self.is_over
    }

    fn record(&mut self, id: &Id, _: &[u8]) {
        self.is_over = id.line >= self.line;
        if id.line <= self.line {
            self.found = Some(*id);
        }
    }
}
