//! Gets bulk writes onto the disk while the guest makes the next, so that its own sync has little
//! left to wait for. That sync still covers every byte, and reports every failure.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Advice, fadvise};
use tokio::sync::Mutex;

use super::device::{Inode, on_local_disk};

/// A write this large is sent on to the disk at once. Smaller ones are better left to gather.
const BULK_BYTES: usize = 256 << 10;

/// A disk's own cache, or a hypervisor's, holds what it is sent until a sync. This much is worth one.
const SYNC_BYTES: usize = 2 << 20;

/// One for each instance.
#[derive(Default)]
pub struct WriteBehind {
    unsynced: AtomicUsize,
    /// Locked while a sync is under way. Linux reports a failed write only once, so one that such
    /// a sync meets is kept here for the guest.
    failure: Arc<Mutex<Option<(Inode, io::Error)>>>,
}

impl WriteBehind {
    /// Follows a write of `length` bytes, on its thread. With no `offset` they were appended.
    pub fn wrote(&self, file: &Arc<File>, length: usize, offset: Option<u64>) {
        if length < BULK_BYTES {
            return;
        }
        let appended_at = || Some(file.metadata().ok()?.len().saturating_sub(length as u64));
        if let Some(start) = offset.or_else(appended_at) {
            // Linux starts to write these pages, and drops only clean ones.
            let length = NonZeroU64::new(length as u64);
            let _ = fadvise(file, start, length, Advice::DontNeed);
        }
        // Elsewhere a sync may upload the whole file, or end it.
        if self.unsynced.fetch_add(length, Relaxed) + length >= SYNC_BYTES
            && let Some(inode) = on_local_disk(file)
        {
            let file = file.clone();
            self.start(inode, move || file.sync_data());
        }
    }

    /// Does nothing while one is under way, or a failure awaits the guest.
    fn start(&self, inode: Inode, sync: impl FnOnce() -> io::Result<()> + Send + 'static) {
        if let Ok(mut failure) = self.failure.clone().try_lock_owned()
            && failure.is_none()
        {
            self.unsynced.store(0, Relaxed);
            tokio::task::spawn_blocking(move || {
                if let Err(error) = sync() {
                    // The guest may end without asking.
                    tracing::warn!("what a plugin wrote to a file did not reach the disk: {error}");
                    *failure = Some((inode, error));
                }
            });
        }
    }

    /// Waits for the sync under way, and gives its failure if it was of that file.
    pub async fn outcome(&self, inode: Inode) -> io::Result<()> {
        let failure = self.failure.lock().await.take_if(|(of, _)| *of == inode);
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_in_the_background_reaches_the_next_sync_of_its_file_once() {
        let (behind, ours, other) = (WriteBehind::default(), ((8, 0), 1), ((8, 0), 2));
        let (release, held) = std::sync::mpsc::channel::<()>();
        behind.start(ours, move || {
            let _ = held.recv();
            Err(io::ErrorKind::StorageFull.into())
        });
        let mut early = std::pin::pin!(behind.outcome(other));
        assert!(futures::poll!(&mut early).is_pending());
        drop(release);
        early.await.unwrap();

        behind.start(ours, || Ok(()));
        let error = behind.outcome(ours).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        behind.outcome(ours).await.unwrap();
    }
}
