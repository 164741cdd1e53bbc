use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use rustix::io::{ReadWriteFlags, preadv2};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::runtime::{AbortOnDropJoinHandle, spawn_blocking};

use crate::limits::{MAX_BUFFER_BYTES, STEP_BYTES};

/// Takes what is in the page cache on the spot, and leaves only the disk to another thread.
pub struct Reader {
    file: Arc<File>,
    offset: u64,
    state: State,
}

enum State {
    Idle,
    Waiting(AbortOnDropJoinHandle<io::Result<Bytes>>),
    /// No bytes means the end of the file.
    Done(io::Result<Bytes>),
    Closed,
}

impl Reader {
    pub fn new(file: Arc<File>, offset: u64) -> Self {
        Self {
            file,
            offset,
            state: State::Idle,
        }
    }

    fn start(&mut self, size: usize) {
        if !matches!(self.state, State::Idle) || size == 0 {
            return;
        }
        let (offset, mut buffer) = (self.offset, vec![0; size]);
        let parts = &mut [IoSliceMut::new(&mut buffer)];
        // Some kernels give 0 in place of an error, so only a read that may wait finds the end.
        if offset <= i64::MAX as u64 // To this call, the largest offset means the file's cursor.
            && let Ok(count @ 1..) = preadv2(&self.file, parts, offset, ReadWriteFlags::NOWAIT)
        {
            buffer.truncate(count);
            self.state = State::Done(Ok(buffer.into()));
            return;
        }
        let file = self.file.clone();
        self.state = State::Waiting(spawn_blocking(move || {
            let count = loop {
                match file.read_at(&mut buffer, offset) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    count => break count?,
                }
            };
            buffer.truncate(count);
            Ok(buffer.into())
        }));
    }

    async fn finish(&mut self) {
        if let State::Waiting(task) = &mut self.state {
            self.state = State::Done(task.await);
        }
    }
}

#[async_trait]
impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        // The guest may never come back for this, so it is no more than any handle may hold.
        self.start(size.min(MAX_BUFFER_BYTES));
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Done(Ok(mut bytes)) if !bytes.is_empty() => {
                let rest = (size < bytes.len()).then(|| bytes.split_off(size));
                self.state = rest.map_or(State::Idle, |rest| State::Done(Ok(rest)));
                self.offset += bytes.len() as u64;
                Ok(bytes)
            }
            State::Done(Err(error)) => Err(StreamError::LastOperationFailed(error.into())),
            State::Done(Ok(_)) | State::Closed => Err(StreamError::Closed),
            state @ (State::Idle | State::Waiting(_)) => {
                self.state = state;
                Ok(Bytes::new())
            }
        }
    }

    async fn blocking_read(&mut self, size: usize) -> StreamResult<Bytes> {
        self.start(size.min(STEP_BYTES));
        self.finish().await;
        self.read(size)
    }

    /// Waits, or a guest could start any number of threads by dropping streams.
    async fn cancel(&mut self) {
        self.finish().await;
    }
}

#[async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {
        self.start(MAX_BUFFER_BYTES);
        self.finish().await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use rustix::fs::{Advice, fadvise};

    use super::*;

    #[tokio::test]
    async fn any_mix_of_calls_gives_the_bytes_once_whether_or_not_they_are_cached() {
        let mut random = fastrand::Rng::with_seed(1);
        let content: Vec<u8> = (0..3 * STEP_BYTES).map(|_| random.u8(..)).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        file.sync_all().unwrap();
        let file = Arc::new(file);
        for start in [0, 1, STEP_BYTES + 7, content.len()] {
            let (mut reader, mut got) = (Reader::new(file.clone(), start as u64), Vec::new());
            let end = loop {
                let size = [0, 1, 5000, 300_000, usize::MAX][random.usize(..5)];
                if random.bool() {
                    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
                }
                if random.bool() {
                    reader.ready().await;
                }
                let (read, most) = match random.bool() {
                    true => (reader.read(size), MAX_BUFFER_BYTES),
                    false => (reader.blocking_read(size).await, STEP_BYTES),
                };
                match read {
                    Ok(bytes) => {
                        assert!(bytes.len() <= size.min(most));
                        got.extend(bytes);
                    }
                    Err(end) => break end,
                }
            };
            assert!(matches!(end, StreamError::Closed));
            assert!(got == content[start..]);
        }
    }

    #[tokio::test]
    async fn a_failed_read_is_not_the_end_of_the_file() {
        let folder = Arc::new(File::open("/").unwrap());
        let read = Reader::new(folder, 0).blocking_read(1).await;
        assert!(matches!(read, Err(StreamError::LastOperationFailed(_))));
    }
}
