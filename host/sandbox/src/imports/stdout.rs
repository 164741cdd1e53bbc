//! The process's real standard output, for a guest that was granted it.

use std::io::{self, Write as _};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

/// Large enough for a whole batch, so that the lines of two pipelines do not mix. An instance has
/// one write under way at a time.
const MAX_WRITE_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct Stdout(watch::Sender<Progress>);

#[derive(Default)]
struct Progress {
    writing_since: Option<Instant>,
    blocked: Duration,
    failed: Option<io::ErrorKind>,
}

impl Stdout {
    /// A guest sees only "I/O error".
    pub fn explain_failure(&self) -> Option<&'static str> {
        let closed = self.0.borrow().failed == Some(io::ErrorKind::BrokenPipe);
        closed.then_some("the reader of standard output has closed the pipe")
    }

    /// The time spent in writes since this was last asked.
    pub fn take_time_blocked(&self) -> Duration {
        let mut blocked = Duration::ZERO;
        self.0.send_if_modified(|progress| {
            blocked = std::mem::take(&mut progress.blocked);
            if let Some(since) = &mut progress.writing_since {
                blocked += std::mem::replace(since, Instant::now()).elapsed();
            }
            false
        });
        blocked
    }
}

impl OutputStream for Stdout {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let progress = self.0.clone();
        progress.send_modify(|progress| progress.writing_since = Some(Instant::now()));
        tokio::task::spawn_blocking(move || {
            let mut stdout = io::stdout().lock();
            let written = stdout.write_all(&bytes).and_then(|()| stdout.flush());
            progress.send_modify(|progress| {
                let since = progress.writing_since.take();
                progress.blocked += since.map_or(Duration::ZERO, |since| since.elapsed());
                progress.failed = written.err().map(|error| error.kind());
            });
        });
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.check_write().map(drop)
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        let progress = self.0.borrow();
        match (progress.failed.map(io::Error::from), progress.writing_since) {
            // Never `Closed`, which a blocking write takes for success.
            (Some(error), _) => Err(StreamError::LastOperationFailed(error.into())),
            (None, Some(_)) => Ok(0),
            (None, None) => Ok(MAX_WRITE_BYTES),
        }
    }
}

#[async_trait::async_trait]
impl Pollable for Stdout {
    async fn ready(&mut self) {
        let mut progress = self.0.subscribe();
        let _ = progress.wait_for(|now| now.writing_since.is_none()).await;
    }
}

/// Gives a guest a stream as its stdout or stderr.
pub struct Stdio<S>(pub S);

impl<S: OutputStream + Clone> StdoutStream for Stdio<S> {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.0.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        unreachable!("only WASI 0.3 asks for this, and it is not linked")
    }
}

impl<S> IsTerminal for Stdio<S> {
    fn is_terminal(&self) -> bool {
        false
    }
}
