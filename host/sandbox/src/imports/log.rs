//! Carries what a guest prints to the log, a line at a time and at a bounded rate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::limits::{MAX_TEXT_BYTES, cut};

/// Enough for a sentence and a sample of a record. The rest of a line is dropped.
const MAX_LINE_BYTES: usize = 2048;

/// Lets a long traceback through whole.
const BURST_LINES: f64 = 200.0;

/// Slow enough to read, and no threat to a disk.
const LINES_PER_SECOND: f64 = 10.0;

/// Kept to explain a crash: enough for an interpreter's traceback.
const RECENT_LINES: usize = 64;

/// Keeps the work done for one write short, as the guest cannot be interrupted during it.
const MAX_WRITE_BYTES: usize = 64 << 10;

/// One plugin's share of the log. It outlives instances, so crashing earns no new allowance.
pub struct Log {
    pipeline: Option<String>,
    plugin: String,
    allowance: Mutex<Allowance>,
    warned: Mutex<VecDeque<String>>,
}

struct Allowance {
    lines: f64,
    counted_at: Instant,
    dropped: u64,
}

impl Log {
    pub fn new(pipeline: Option<&str>, plugin: &str) -> Arc<Self> {
        Arc::new(Self {
            pipeline: pipeline.map(str::to_owned),
            plugin: plugin.to_owned(),
            allowance: Mutex::new(Allowance {
                lines: BURST_LINES,
                counted_at: Instant::now(),
                dropped: 0,
            }),
            warned: Mutex::default(),
        })
    }

    /// For what a guest is likely to bring about again and again.
    pub fn warn_once(&self, text: &str) {
        let mut warned = self.warned.lock();
        if !warned.iter().any(|earlier| earlier == text) {
            warned.push_front(text.to_owned());
            warned.truncate(RECENT_LINES);
            self.warn(text);
        }
    }

    fn warn(&self, text: &str) {
        let (pipeline, plugin) = (self.pipeline.as_deref(), self.plugin.as_str());
        if self.admit() {
            tracing::warn!(pipeline, plugin, "{text}");
        }
    }

    fn say(&self, line: &str) {
        let (pipeline, plugin) = (self.pipeline.as_deref(), self.plugin.as_str());
        if let Some(warning) = line.strip_prefix("warning:") {
            self.warn(warning.trim_start());
        } else if self.admit() {
            tracing::info!(pipeline, plugin, "{line}");
        }
    }

    fn admit(&self) -> bool {
        let mut allowance = self.allowance.lock();
        let now = Instant::now();
        let earned = (now - allowance.counted_at).as_secs_f64() * LINES_PER_SECOND;
        allowance.lines = (allowance.lines + earned).min(BURST_LINES);
        allowance.counted_at = now;
        // During a flood, wait for a second's worth, so that counts do not outnumber lines.
        let is_flood = allowance.dropped > 0;
        let needed = if is_flood { LINES_PER_SECOND } else { 1.0 };
        if allowance.lines < needed {
            allowance.dropped += 1;
            return false;
        }
        allowance.lines -= 1.0;
        self.report(std::mem::take(&mut allowance.dropped));
        true
    }

    fn report(&self, dropped: u64) {
        let (pipeline, plugin) = (self.pipeline.as_deref(), self.plugin.as_str());
        if dropped > 0 {
            let text = format!("dropped {dropped} lines of the plugin's output");
            tracing::warn!(pipeline, plugin, "{text}");
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let dropped = self.allowance.get_mut().dropped;
        self.report(dropped);
    }
}

/// An instance's stderr, or its stdout when that is not granted.
#[derive(Clone)]
pub struct LogStream(Arc<Mutex<Lines>>);

struct Lines {
    log: Arc<Log>,
    unfinished: Vec<u8>,
    recent: VecDeque<String>,
}

impl LogStream {
    pub fn new(log: Arc<Log>) -> Self {
        Self(Arc::new(Mutex::new(Lines {
            log,
            unfinished: Vec::new(),
            recent: VecDeque::new(),
        })))
    }

    /// The last lines since [`forget_recent`](Self::forget_recent), logged or not.
    pub fn recent(&self) -> Vec<String> {
        let mut lines = self.0.lock();
        lines.finish();
        lines.recent.iter().cloned().collect()
    }

    pub fn forget_recent(&self) {
        self.0.lock().recent.clear();
    }
}

impl Lines {
    fn finish(&mut self) {
        let line = String::from_utf8_lossy(self.unfinished.trim_ascii_end()).into_owned();
        self.unfinished.clear();
        if line.is_empty() {
            return;
        }
        let line = cut(line, MAX_LINE_BYTES);
        self.log.say(&line);
        if self.recent.len() == RECENT_LINES {
            self.recent.pop_front();
        }
        self.recent.push_back(line);
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.finish();
    }
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut lines = self.0.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            // More than is shown, so that `cut` can tell a secret that the limit falls within.
            let room = MAX_LINE_BYTES + MAX_TEXT_BYTES - lines.unfinished.len();
            lines.unfinished.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                lines.finish();
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

#[async_trait::async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}
