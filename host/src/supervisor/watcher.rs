//! Notices changes to plugins, pipeline files and the files that they include.
//!
//! What counts is a listing of the folders, which follows symbolic links. The system's events only
//! bring the next listing forward, so it is no harm if they are missing, as on a network mount.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Context as _;
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::watch;

use crate::host::Host;
use crate::include::WatchedFiles;

/// How long a change can go unnoticed where there are no events.
const POLL: Duration = Duration::from_secs(1);

/// A copy is taken to be over once nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(50);

/// So that one file that never stops changing cannot hide the others.
const MAX_QUIET_WAITS: usize = 20;

/// Tells when a `*.wasm`, `*.toml` or included file of the host may have changed. The folders need
/// not exist.
pub(crate) fn watch_files(host: &Host) -> anyhow::Result<watch::Receiver<()>> {
    let started = start(
        &[&host.registry.folder, &host.base],
        host.watched.clone(),
        true,
    );
    started.context("cannot watch for changes to plugins and pipelines")
}

fn start(
    folders: &[&Path],
    files: WatchedFiles,
    use_events: bool,
) -> io::Result<watch::Receiver<()>> {
    let folders: Vec<_> = folders.iter().map(|it| Path::new(".").join(it)).collect();
    let (waker, woken) = mpsc::sync_channel(1);
    let touched = Arc::new(AtomicBool::new(false));
    let events = use_events.then(|| events(waker.clone(), touched.clone(), files.clone()));
    let mut poller = Poller {
        events: events.flatten(),
        watched: BTreeMap::new(),
        seen: list(&folders, &files),
        folders,
        files,
        touched,
        woken,
        _waker: waker,
    };
    poller.renew_watches();
    let (changed, changes) = watch::channel(());
    let thread = thread::Builder::new().name("watcher".into());
    thread.spawn(move || poller.run(&changed))?;
    Ok(changes)
}

struct Poller {
    folders: Vec<PathBuf>,
    files: WatchedFiles,
    events: Option<RecommendedWatcher>,
    /// Which folder is being watched under each name.
    watched: BTreeMap<PathBuf, (u64, u64)>,
    seen: Listing,
    /// An event named a file of interest. Coarse timestamps can hide that from the listing.
    touched: Arc<AtomicBool>,
    woken: Receiver<()>,
    /// Keeps `woken` waiting where there are no events.
    _waker: SyncSender<()>,
}

impl Poller {
    fn run(mut self, changed: &watch::Sender<()>) {
        while !changed.is_closed() {
            let _ = self.woken.recv_timeout(POLL);
            self.renew_watches();
            if !self.poll() {
                // Bounds the listings that a busy folder can cause.
                thread::sleep(QUIET);
                continue;
            }
            for _ in 0..MAX_QUIET_WAITS {
                thread::sleep(QUIET);
                if !self.poll() {
                    break;
                }
            }
            changed.send_replace(());
        }
    }

    /// Whether anything has changed since the last poll.
    fn poll(&mut self) -> bool {
        let touched = self.touched.swap(false, SeqCst);
        let before = std::mem::replace(&mut self.seen, list(&self.folders, &self.files));
        touched || before != self.seen
    }

    /// A watch stays with the folder that it was set on, so one that is replaced needs a new one.
    fn renew_watches(&mut self) {
        let Some(events) = &mut self.events else {
            return;
        };
        let included = self.files.included();
        let parents = included.values().filter_map(|real| real.parent());
        let mut wanted = BTreeMap::new();
        for folder in self.folders.iter().map(PathBuf::as_path).chain(parents) {
            // The system has one watch for a folder, however many names it has.
            if let Some(stamp) = FileStamp::of(folder)
                && !wanted.values().any(|&other| other == stamp.file)
            {
                wanted.insert(folder.to_owned(), stamp.file);
            }
        }
        for (folder, id) in &self.watched {
            if wanted.get(folder) != Some(id) {
                let _ = events.unwatch(folder);
            }
        }
        for (folder, id) in &wanted {
            if self.watched.get(folder) != Some(id)
                && let Err(why) = events.watch(folder, RecursiveMode::NonRecursive)
            {
                tracing::debug!("polling {} for changes: {why}", folder.display());
            }
        }
        self.watched = wanted;
    }
}

fn events(
    waker: SyncSender<()>,
    touched: Arc<AtomicBool>,
    files: WatchedFiles,
) -> Option<RecommendedWatcher> {
    let on_event = move |event: notify::Result<Event>| {
        let Ok(mut event) = event else { return };
        (event.paths).retain(|path| is_of_interest(path) || files.may_be_included(path));
        let named = !event.paths.is_empty();
        // Any new name may be a link that others lead through, or a folder that was missing.
        let renamed = matches!(
            event.kind,
            EventKind::Create(_) | EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))
        );
        let written = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let closed = event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
        let mut is_news = false;
        // Only Linux tells when a file is closed.
        if cfg!(target_os = "linux") && (renamed || written || closed) {
            for real in event.paths.iter().filter_map(|path| real_entry(path)) {
                is_news |= files.set_unfinished(real, written);
            }
        }
        touched.fetch_or(named && (renamed || written || is_news), SeqCst);
        if named || renamed {
            let _ = waker.try_send(());
        }
    };
    let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
    let config = notify::Config::default().with_event_kinds(kinds);
    RecommendedWatcher::new(on_event, config)
        .inspect_err(|why| tracing::debug!("polling for changes: {why}"))
        .ok()
}

/// The file itself may be gone.
fn real_entry(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

fn is_of_interest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "wasm" || extension == "toml")
}

/// A link that leads nowhere has no stamp.
type Listing = BTreeMap<PathBuf, Option<FileStamp>>;

/// Differs whenever a file has been written or replaced, even with the same content.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileStamp {
    file: (u64, u64),
    size: u64,
    /// Unlike the time of modification, this one cannot be set back by `cp -p`.
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(path: &Path) -> Option<Self> {
        let found = fs::metadata(path).ok()?;
        Some(Self {
            file: (found.dev(), found.ino()),
            size: found.len(),
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}

fn list(folders: &[PathBuf], files: &WatchedFiles) -> Listing {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let paths = entries.map(|it| it.path()).filter(|it| is_of_interest(it));
    paths
        .chain(files.included().into_keys())
        .map(|path| (path.clone(), FileStamp::of(&path)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    async fn notices_every_way_to_change_a_file(use_events: bool) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("plugins");
        let at = |name: &str| folder.join(name);
        let publish = |version: &str| {
            fs::create_dir(at(version))?;
            fs::write(at(version).join("b.wasm"), "same")?;
            symlink(version, at("..new"))?;
            fs::rename(at("..new"), at("..data"))
        };
        let changes: [(&str, &dyn Fn() -> std::io::Result<()>); 5] = [
            ("a new folder", &|| {
                fs::create_dir(&folder)?;
                fs::write(at("a.wasm"), "1")
            }),
            ("a copy", &|| fs::write(at("a.wasm"), "2")),
            ("a new link", &|| {
                publish("..1")?;
                symlink("..data/b.wasm", at("b.wasm"))
            }),
            ("a flipped link", &|| publish("..2")),
            ("a deletion", &|| fs::remove_file(at("a.wasm"))),
        ];
        let mut watcher = start(&[&folder], WatchedFiles::default(), use_events).unwrap();
        for (what, change) in changes {
            change().unwrap();
            let noticed = tokio::time::timeout(Duration::from_secs(60), watcher.changed()).await;
            assert!(matches!(noticed, Ok(Ok(()))), "{what} went unnoticed");
        }
    }

    #[tokio::test]
    async fn notices_changes_with_events() {
        notices_every_way_to_change_a_file(true).await;
    }

    #[tokio::test]
    async fn notices_changes_by_polling_alone() {
        notices_every_way_to_change_a_file(false).await;
    }

    #[test]
    fn reads_and_other_files_are_no_change() {
        let folder = tempfile::tempdir().unwrap();
        let folders = [folder.path().to_owned()];
        fs::write(folder.path().join("a.toml"), "").unwrap();
        let files = WatchedFiles::default();
        let before = list(&folders, &files);
        fs::read(folder.path().join("a.toml")).unwrap();
        fs::write(folder.path().join("out.jsonl"), "1").unwrap();
        assert!(before.len() == 1 && before == list(&folders, &files));
    }
}
