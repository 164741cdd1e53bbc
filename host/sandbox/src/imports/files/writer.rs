use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::FileExt as _;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, ReadWriteFlags, pwritev2};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::runtime::{AbortOnDropJoinHandle, spawn_blocking};

use super::device::on_local_disk;
use super::write_behind::WriteBehind;
use crate::limits::STEP_BYTES;

/// Each of these streams can hold a whole step in the host, so further ones are WASI's own.
const WIDE_WRITERS: usize = 4;

/// What one instance's writers share.
pub struct Writers {
    left: Arc<Semaphore>,
    pub behind: Arc<WriteBehind>,
    /// Those to a local disk, by the numbers of their streams.
    local: Mutex<Vec<(u32, Weak<Target>)>>,
}

impl Default for Writers {
    fn default() -> Self {
        Self {
            left: Arc::new(Semaphore::new(WIDE_WRITERS)),
            behind: Arc::default(),
            local: Mutex::default(),
        }
    }
}

impl Writers {
    /// For the stream of this number. `None` once the instance has its [`WIDE_WRITERS`].
    pub fn open(&self, stream: u32, file: Arc<File>, offset: Option<u64>) -> Option<Writer> {
        let _share = self.left.clone().try_acquire_owned().ok()?;
        let (offset, behind) = (Mutex::new(offset), self.behind.clone());
        let target = Arc::new(Target {
            file,
            offset,
            behind,
        });
        if on_local_disk(&target.file).is_some() {
            let mut local = self.local.lock();
            local.retain(|(_, it)| it.strong_count() > 0);
            local.push((stream, Arc::downgrade(&target)));
        }
        let state = State::Ready;
        Some(Writer {
            target,
            state,
            _share,
        })
    }

    /// This stream's file, if that is on a local disk.
    pub fn local(&self, stream: u32) -> Option<Arc<Target>> {
        let local = self.local.lock();
        local.iter().find(|it| it.0 == stream)?.1.upgrade()
    }
}

pub struct Target {
    file: Arc<File>,
    /// `None` appends.
    offset: Mutex<Option<u64>>,
    behind: Arc<WriteBehind>,
}

impl Target {
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        // An empty write is permitted while another is under way, and must not wait for that.
        if bytes.is_empty() {
            return Ok(());
        }
        let mut next = self.offset.lock();
        let offset = *next;
        *next = offset.map(|offset| offset.saturating_add(bytes.len() as u64));
        match offset {
            Some(offset) => self.file.write_all_at(bytes, offset)?,
            None => append(&self.file, bytes)?,
        }
        self.behind.wrote(&self.file, bytes.len(), offset);
        Ok(())
    }
}

/// Takes large writes.
pub struct Writer {
    target: Arc<Target>,
    state: State,
    _share: OwnedSemaphorePermit,
}

enum State {
    Ready,
    Waiting(AbortOnDropJoinHandle<io::Result<()>>),
    Failed(io::Error),
    Closed,
}

#[async_trait]
impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > self.check_write()? {
            return Err(StreamError::trap("a write passed what check-write permits"));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let target = self.target.clone();
        self.state = State::Waiting(spawn_blocking(move || target.write(&bytes)));
        Ok(())
    }

    /// There is no buffer but the write under way, which `ready` waits for.
    fn flush(&mut self) -> StreamResult<()> {
        self.check_write().map(drop)
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        match self.state {
            State::Ready => Ok(STEP_BYTES),
            State::Waiting(_) => Ok(0),
            _ => Err(match std::mem::replace(&mut self.state, State::Closed) {
                State::Failed(error) => StreamError::LastOperationFailed(error.into()),
                _ => StreamError::Closed,
            }),
        }
    }

    /// Unlike the default, this never reports a write to a closed stream as done.
    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.ready().await;
        self.write(bytes)?;
        self.ready().await;
        self.flush()
    }

    /// Waits, or a guest could start any number of threads by dropping streams.
    async fn cancel(&mut self) {
        self.ready().await;
    }
}

#[async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        if let State::Waiting(task) = &mut self.state {
            self.state = task.await.map_or_else(State::Failed, |()| State::Ready);
        }
    }
}

fn append(file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match pwritev2(file, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::NOSYS | Errno::NOTSUP) => return append_by_flag(file, bytes),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// For a kernel or a file system that cannot append in a single call.
fn append_by_flag(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let flags = fcntl_getfl(file)?;
    fcntl_setfl(file, flags | OFlags::APPEND)?;
    let written = io::Write::write_all(&mut file, bytes);
    fcntl_setfl(file, flags)?;
    written
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn writer(file: &Arc<File>, offset: Option<u64>) -> Writer {
        Writers::default().open(0, file.clone(), offset).unwrap()
    }

    #[tokio::test]
    async fn appends_and_positioned_writes_land_where_they_should() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let file = Arc::new(file);
        let (mut appender, mut placer) = (writer(&file, None), writer(&file, Some(1)));
        appender.write(vec![b'a'; STEP_BYTES].into()).unwrap();
        assert_eq!(appender.check_write().unwrap(), 0);
        appender.ready().await;
        for part in ["b", "", "c"] {
            placer.blocking_write_and_flush(part.into()).await.unwrap();
        }
        append_by_flag(&file, b"d").unwrap();
        appender.blocking_write_and_flush("e".into()).await.unwrap();
        placer.blocking_write_and_flush("f".into()).await.unwrap();
        let expected = [&b"abcf"[..], &vec![b'a'; STEP_BYTES - 4], b"de"].concat();
        assert!(fs::read(path).unwrap() == expected);
    }

    #[tokio::test]
    async fn a_failed_write_is_reported_and_no_later_one_passes_for_done() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let read_only = Arc::new(File::open(&path).unwrap());
        for offset in [None, Some(0)] {
            let mut writer = writer(&read_only, offset);
            let first = writer.blocking_write_and_flush("a".into()).await;
            assert!(matches!(first, Err(StreamError::LastOperationFailed(_))));
            let second = writer.blocking_write_and_flush("a".into()).await;
            assert!(matches!(second, Err(StreamError::Closed)));
        }
    }
}
