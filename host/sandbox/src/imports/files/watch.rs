//! The `watching` import, on one inotify instance for the whole process, since a user has few.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::Queue;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use wasmtime::Result;

use crate::grants::Setup;
use crate::wire;

/// File systems that change only through this kernel: ext2 to ext4, XFS, Btrfs, F2FS, ZFS, tmpfs
/// and overlays.
const LOCAL: [u32; 7] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0x0102_1994,
    0x794c_7630,
];
/// Between two reads of the events. Meanwhile the kernel merges those of a file that is being written.
const GATHER: Duration = Duration::from_millis(10);
/// Past so many changed names, it is as cheap for a guest to look at everything.
const MAX_CHANGES: usize = 4096;
/// Watches are the kernel's memory, and all of a user's programs share a limit on them.
const MAX_FOLDERS: usize = 4096;

/// One instance's watches.
pub struct Watcher {
    setup: Setup,
    inbox: Arc<Mutex<Inbox>>,
    /// Each watch descriptor, and what the guest calls its folder.
    watches: BTreeSet<(i32, Arc<str>)>,
}

#[derive(Default)]
struct Inbox {
    queue: Option<Queue>,
    changes: BTreeSet<(Arc<str>, String)>,
    has_missed: bool,
}

type Subscriber = (Arc<Mutex<Inbox>>, Arc<str>);

struct Notifier {
    inotify: OwnedFd,
    subscribers: Mutex<HashMap<i32, Vec<Subscriber>>>,
}

static NOTIFIER: LazyLock<Option<Arc<Notifier>>> = LazyLock::new(|| {
    let inotify = inotify::init(CreateFlags::CLOEXEC).ok()?;
    let notifier = Arc::new(Notifier {
        inotify,
        subscribers: Mutex::default(),
    });
    let (thread, shared) = (
        thread::Builder::new().name("inotify".into()),
        notifier.clone(),
    );
    thread.spawn(move || shared.run()).ok().map(|_| notifier)
});

impl Watcher {
    pub fn new(setup: &Setup) -> Self {
        Self {
            setup: setup.folders_only(),
            inbox: Arc::default(),
            watches: BTreeSet::new(),
        }
    }

    pub fn wakes(&self, queue: Queue) {
        self.inbox.lock().queue = Some(queue);
    }

    fn add(&mut self, folder: &str) -> Option<()> {
        let real = self.setup.watchable(folder).filter(|it| is_local(it))?;
        let notifier = NOTIFIER
            .as_ref()
            .filter(|_| self.watches.len() < MAX_FOLDERS)?;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let content = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        let itself = WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        let mut subscribers = notifier.subscribers.lock();
        let id = inotify::add_watch(&notifier.inotify, real, names | content | itself).ok()?;
        if self.watches.insert((id, folder.into())) {
            subscribers
                .entry(id)
                .or_default()
                .push((self.inbox.clone(), folder.into()));
        }
        Some(())
    }

    fn remove_all(&mut self) {
        for (id, _) in std::mem::take(&mut self.watches) {
            let notifier = NOTIFIER.as_ref().expect("it made the watch");
            let mut subscribers = notifier.subscribers.lock();
            let others = subscribers.entry(id).or_default();
            others.retain(|(inbox, _)| !Arc::ptr_eq(inbox, &self.inbox));
            if others.is_empty() {
                subscribers.remove(&id);
                // It is gone already if its folder is.
                let _ = inotify::remove_watch(&notifier.inotify, id);
            }
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.remove_all();
    }
}

impl wire::watching::Host for Watcher {
    fn watch(&mut self, folder: String) -> Result<bool> {
        Ok(self.add(&folder).is_some())
    }

    fn changes(&mut self) -> Result<Option<Vec<(String, String)>>> {
        let mut inbox = self.inbox.lock();
        let (changes, has_missed) = (
            std::mem::take(&mut inbox.changes),
            std::mem::take(&mut inbox.has_missed),
        );
        drop(inbox);
        if has_missed {
            self.remove_all();
            return Ok(None);
        }
        Ok(Some(
            changes
                .into_iter()
                .map(|(folder, name)| (folder.to_string(), name))
                .collect(),
        ))
    }
}

impl Notifier {
    fn run(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    let name = event.file_name().and_then(|name| name.to_str().ok());
                    // A change of the folder's own mode or times says nothing of its files.
                    if name.is_some() || !event.events().contains(ReadFlags::ATTRIB) {
                        let subscribers = self.subscribers.lock();
                        subscribers
                            .get(&event.wd())
                            .into_iter()
                            .flatten()
                            .for_each(|it| tell(it, name));
                    }
                }
                Err(Errno::INTR) => {}
                _ => self
                    .subscribers
                    .lock()
                    .values()
                    .flatten()
                    .for_each(|it| tell(it, None)),
            }
            if events.is_buffer_empty() {
                thread::sleep(GATHER);
            }
        }
    }
}

/// With no name, anything may have changed.
fn tell((inbox, folder): &Subscriber, name: Option<&str>) {
    let inbox = &mut *inbox.lock();
    let was_quiet = inbox.changes.is_empty() && !inbox.has_missed;
    match name.filter(|_| inbox.changes.len() < MAX_CHANGES) {
        Some(name) => _ = inbox.changes.insert((folder.clone(), name.to_owned())),
        None => inbox.has_missed = true,
    }
    if let Some(queue) = inbox.queue.as_ref().filter(|_| was_quiet) {
        queue.wake();
    }
}

fn is_local(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| LOCAL.contains(&(it.f_type as u32)))
}
