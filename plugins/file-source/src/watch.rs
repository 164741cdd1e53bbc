//! Lets a following source sleep until its files change, and tells it which have.
//!
//! Notifications only ever save scans. Wherever they might not show all, the source polls.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::Queue;

use crate::disk::{self, Entry};
use crate::registry::{Content, Place, Registry, Serial};
use crate::rotation::{folder, stem};
use crate::shared::Shared;

/// The wait between looks at idle files doubles from the first to the second, so that a busy log
/// has little delay and a quiet one costs little.
pub const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A folder that cannot be watched is likely to stay so, and asking takes time.
const RETRY: Duration = Duration::from_secs(60);

pub fn doubled(pause: Duration) -> Duration {
    (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[derive(Default)]
pub struct Watch {
    /// Each is empty or ends in a slash.
    folders: BTreeSet<String>,
    /// Whatever has happened since the last scan began is in `changed`, or is yet to be notified.
    pub is_trusted: bool,
    /// Names under `path` whose files have changed since they were looked at.
    pub changed: BTreeSet<Rc<str>>,
    /// Names whose files have changed with no notification, as through a memory map.
    unheard: BTreeSet<Rc<str>>,
    /// How the paths of rotated files begin.
    rotated: BTreeSet<String>,
    /// While only other programs' files change: the pause before listening again, and its end.
    hush: Option<(Duration, Instant)>,
    /// When a folder last could not be watched.
    refused: Option<Instant>,
}

impl Watch {
    /// The host wakes a source only for the first change that it has not taken. So leaving them
    /// there for a while keeps a busy neighbour from costing more than polling would.
    pub fn listen(&mut self, queue: &Queue, shared: &Shared) {
        if self.folders.is_empty() || self.hush_left().is_some_and(|left| !left.is_zero()) {
            return;
        }
        let pause = self.hush.take().map_or(Duration::ZERO, |(pause, _)| pause);
        let Some(changes) = queue.changes() else {
            self.folders.clear();
            self.is_trusted = false;
            return;
        };
        let mut is_noise = !changes.is_empty();
        for (folder, name) in changes {
            let path = match &*folder {
                "." => name,
                _ => format!("{}/{name}", folder.trim_end_matches('/')),
            };
            self.unheard.remove(&*path);
            let inside = format!("{path}/");
            if self.folders.contains(&inside) {
                // Its watch is of a folder that may no longer have this name.
                self.folders.retain(|it| !it.starts_with(&inside));
                self.is_trusted = false;
            } else if shared.config.pattern.matches(&path) {
                self.changed.insert(path.into());
            } else if self.concerns(&path, shared) {
                self.is_trusted = false;
            } else {
                continue;
            }
            is_noise = false;
        }
        self.hush = is_noise.then(|| (doubled(pause), Instant::now() + doubled(pause)));
    }

    /// How long it is until notifications end a wait again, if they do not now.
    pub fn hush_left(&self) -> Option<Duration> {
        (self.hush).map(|(_, end)| end.saturating_duration_since(Instant::now()))
    }

    /// For a path that `path` does not match.
    fn concerns(&self, path: &str, shared: &Shared) -> bool {
        self.rotated.iter().any(|start| path.starts_with(start))
            || (shared.config.pattern.may_lead_through(path)
                && !matches!(disk::look(path), Ok(Entry::File(_) | Entry::Missing)))
    }

    /// Gives the names whose changes were notified, if no others should have changed.
    pub fn begin_scan(&mut self) -> Option<BTreeSet<Rc<str>>> {
        let changed = take(&mut self.changed);
        std::mem::replace(&mut self.is_trusted, true).then_some(changed)
    }

    /// After a scan: these have changed, and no notification said so.
    pub fn suspect(&mut self, names: impl Iterator<Item = Rc<str>>) {
        (self.unheard).extend(names.filter(|name| !self.changed.contains(name)));
    }

    /// After a scan that went through `folders`, or with `None` one that has to be repeated anyway.
    pub fn cover(&mut self, folders: Option<BTreeSet<String>>, queue: &Queue, shared: &Shared) {
        let registry = shared.registry.borrow();
        (self.unheard).retain(|name| registry.topics.contains_key(name));
        let may_ask = self.refused.is_none_or(|it| it.elapsed() > RETRY);
        let Some(mut folders) = folders.filter(|_| may_ask) else {
            self.is_trusted = false;
            return;
        };
        // What a granted folder stands for cannot change, but any folder below it may be swapped.
        let root = &shared.config.pattern.root;
        let parents = root.match_indices('/').map(|(slash, _)| &root[..=slash]);
        let parents = parents.chain((!root.starts_with('/')).then_some(""));
        let granted = parents.filter(|it| shared.links.regrant(it).is_some());
        folders.extend(granted.map(str::to_owned));
        for folder in folders {
            if !self.folders.contains(&folder) && !self.add(folder, queue, shared) {
                (self.is_trusted, self.refused) = (false, Some(Instant::now()));
                return;
            }
        }
        self.rotated.clear();
        for serial in registry.tracked() {
            let content = &registry[serial];
            self.is_trusted &= self.shows(content, serial, &registry);
            if content.place != Place::Named {
                (self.rotated).extend([stem(&content.home), &content.path].map(str::to_owned));
            }
        }
        self.is_trusted &= self.unheard.is_empty();
    }

    /// Says whether changes there will be notified.
    fn add(&mut self, folder: String, queue: &Queue, shared: &Shared) -> bool {
        let path = disk::folder_path(&folder);
        let is_watched = match disk::look(path) {
            Ok(Entry::Folder) => queue.watch(path),
            // Its parent shows when that changes.
            Ok(Entry::Missing | Entry::File(_)) if !shared.links.is_grant(path) => return true,
            _ => false,
        };
        if is_watched {
            self.folders.insert(folder);
            // The scan came before the watch.
            self.is_trusted = false;
        }
        is_watched
    }

    /// Whether only a notification, or a day's wait, can bring news of a content.
    fn shows(&self, content: &Content, serial: Serial, registry: &Registry) -> bool {
        let is_kept = || match registry.is_newest(serial) {
            true => content.is_rotated(),
            false => !content.is_archive(),
        };
        content.is_ready
            && content.seen.is_some_and(|seen| !seen.has_other_names)
            && self.folders.contains(folder(&content.path))
            && (content.place == Place::Named || (content.place == Place::Moved && is_kept()))
    }
}
