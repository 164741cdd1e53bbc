//! Holds the registry against the files as they are now.
//!
//! A scan may be spread over many turns, or be dropped, and files move while it goes on. So each
//! step leaves the registry valid, and a name that it cannot make sense of waits for the next one.

mod folder_cache;
mod glance;
mod locate;
mod missing;
mod new_files;
mod state;

use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::ReadResult;

pub use self::folder_cache::{FolderCache, KnownFolders};
pub use self::glance::glance;
pub use self::state::Findings;
use self::state::{GRACE, Scan};
use crate::registry::{Checked, Place, Serial, Work};
use crate::shared::Shared;
use crate::{disk, last_line};

/// A worker may go on with a rotated file until it is restarted.
const WATCH_ROTATED: Duration = Duration::from_secs(24 * 60 * 60);

/// The same once that file is deleted, when the handle keeps its disk space in use.
const WATCH_DELETED: Duration = Duration::from_secs(5 * 60);

pub async fn scan(shared: Rc<Shared>, before: Findings) -> Findings {
    let started = Instant::now();
    let (pattern, links) = (&shared.config.pattern, &shared.links);
    let listing = Rc::new(pattern.list(usize::MAX, links, &shared.deadline).await);
    shared.folders.take();
    let mut scan = Scan::new(&shared, &listing, before);
    scan.run().await;
    let is_plain = listing.faults.is_empty() && !listing.has_links && scan.blocked.is_empty();
    scan.found.folders = is_plain.then(|| listing.folders.clone());
    scan.found.cost = started.elapsed();
    scan.found
}

impl Scan<'_> {
    async fn run(&mut self) {
        let (shared, listing) = (self.shared, self.listing);
        for (path, error) in &listing.faults {
            if !self.before.faults.contains(path) {
                self.found.errors.push(error.clone());
            }
            self.found.faults.insert(path.clone());
        }
        for (name, stat) in std::mem::take(&mut self.before.stuck) {
            if (listing.files.get(&name)).is_some_and(|found| found.stat == stat) {
                self.blocked.insert(name.clone());
                self.found.stuck.insert(name, stat);
            }
        }
        self.adopt_vanished();

        let tracked: Vec<Serial> = self.registry().tracked().collect();
        for &serial in &tracked {
            let seen = self.registry()[serial].seen;
            (self.owners).extend(seen.map(|seen| (seen.identity, (serial, false))));
        }
        let mut missing = Vec::new();
        for &serial in &tracked {
            shared.deadline.pause().await;
            let name = self.registry()[serial].name.clone();
            match self.track(serial, &name).await {
                Ok(true) => {}
                Ok(false) => missing.push((serial, name)),
                Err(error) => self.on_error(&name, error),
            }
        }
        // A folder that is not mounted has lost nothing.
        if !missing.is_empty() && shared.config.pattern.root_exists(&shared.links) {
            for (serial, name) in missing {
                shared.deadline.pause().await;
                if let Err(error) = self.miss(serial).await {
                    self.on_error(&name, error);
                }
            }
        }
        self.add_new_files().await;
        for serial in tracked {
            shared.deadline.pause().await;
            self.retire(serial);
        }
        self.registry().tidy(shared.config.remember);
    }

    /// Says whether the content is accounted for.
    async fn track(&mut self, serial: Serial, name: &Rc<str>) -> ReadResult<bool> {
        let at_name = self.listing.files.get(name);
        let (is_named, is_skipped, is_as_it_was) = {
            let content = &mut self.registry()[serial];
            content.is_ready = false;
            let is_named = content.place == Place::Named && content.away_since.is_none();
            let is_as_it_was = at_name.is_some_and(|found| {
                content.seen == Some(found.stat)
                    && content.path == found.path
                    && content.checked != Checked::No
                    && content.surely_holds(&found.stat)
            });
            (is_named, content.skip_to.is_some(), is_as_it_was)
        };
        if self.listing.hides(name) || self.found.stuck.contains_key(name) {
            return Ok(true);
        }
        if let Some(found) = at_name {
            // Half an upload says nothing about the whole.
            if !is_skipped && self.registry().is_newest(serial) && !self.is_settled(name, found) {
                self.wait(name);
                return Ok(true);
            }
            if is_named && is_as_it_was {
                self.claim(serial, found.stat.identity);
                return Ok(true);
            }
        }
        let (mut content, is_newest) = self.copy(serial);
        let Some(home) = self.locate(&mut content, is_newest).await? else {
            return Ok(false);
        };
        self.registry()[serial] = content;
        self.settle(serial, home)?;
        Ok(true)
    }

    /// Lets go of a content that has lost its name, once nothing more is to be expected of it.
    fn retire(&mut self, serial: Serial) {
        let mut registry = self.registry();
        let Some(content) = (registry.get(serial))
            .filter(|it| it.is_ready && it.work == Work::Done && !it.is_owed())
        else {
            return;
        };
        let (Some(away_since), is_newest) = (content.away_since, registry.is_newest(serial)) else {
            return;
        };
        // Its successors are found and judged by it.
        if is_newest && self.listing.files.contains_key(&content.name) {
            return;
        }
        let watch = match content.place {
            Place::Moved if content.is_archive() && !is_newest => Duration::ZERO,
            Place::Moved if content.is_rotated() || !is_newest => WATCH_ROTATED,
            Place::Detached if !is_newest => WATCH_DELETED,
            _ => GRACE,
        };
        // Asking takes time, which a spool of small files does not have.
        let is_spooled = is_newest
            && content.place == Place::Detached
            && content.seen.as_ref().is_some_and(last_line::is_upload);
        let is_written = || (content.handle.iter()).any(|it| disk::has_writer(&it.opened.file));
        if away_since.elapsed().min(content.clock.quiet()) >= watch && (is_spooled || !is_written())
        {
            let keeps_name = is_newest && !content.is_rotated();
            registry.leave(serial, keeps_name);
        }
    }
}
