//! Memory, processor time and wall time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use penstock_core::{Error, Limits, code};
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{ResourceLimiter, UpdateDeadline};

/// How long a guest may hold a thread before other tasks get their turn.
const TICK: Duration = Duration::from_millis(10);

/// A component is a few core modules; one with Python's native extensions, a few dozen.
const MAX_CORE_INSTANCES: usize = 256;

/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 8;

/// Keeps every offset in a column within 32 bits, also when batches are joined.
const MAX_TRANSFER_BYTES: u64 = 1 << 30;

/// How much a guest may hand to the host at once. To pass its memory limit, it would have to
/// send the same bytes many times over.
pub(super) fn transfer_limit(limits: &Limits) -> usize {
    limits.memory.min(MAX_TRANSFER_BYTES) as usize
}

pub(super) fn size(bytes: u64) -> impl std::fmt::Display {
    ByteSize(bytes).display().iec()
}

pub(super) fn out_of_memory(limits: &Limits) -> Error {
    let limit = size(limits.memory);
    let message = format!("the plugin needs more than {limit} of memory; raise `limits.memory`");
    Error::fatal(code::PLUGIN_OUT_OF_MEMORY, message)
}

pub(super) fn out_of_cpu(limits: &Limits, call: &str) -> Error {
    let limit = humantime::format_duration(limits.cpu);
    let message = format!("`{call}` used more than {limit} of processor time; raise `limits.cpu`");
    Error::fatal(code::PLUGIN_OUT_OF_CPU, message)
}

pub(super) fn timed_out(limits: &Limits, call: &str) -> Error {
    let limit = humantime::format_duration(limits.call);
    let message = format!("`{call}` did not return within {limit}; raise `limits.call`");
    Error::transient(code::PLUGIN_TIMED_OUT, message)
}

/// One budget for all of an instance's memories and tables.
pub(super) struct Memory {
    left: u64,
    /// The guest was denied memory. It may cope; if it traps instead, this is why.
    pub refused: bool,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self {
            left: limit,
            refused: false,
        }
    }

    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.unwrap_or(self.left);
        self.refused |= left.is_none();
        left.is_some()
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.take(desired - current) && maximum.is_none_or(|maximum| desired <= maximum))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = (desired - current).saturating_mul(size_of::<usize>());
        Ok(maximum.is_none_or(|maximum| desired <= maximum) && self.take(bytes))
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

/// Counts the processor time of a call. A guest runs only while its call is polled, so time spent
/// waiting for I/O, or for a core on a busy machine, is not held against it.
#[derive(Clone, Default)]
pub(super) struct Meter {
    exhausted: Arc<AtomicBool>,
}

impl Meter {
    pub fn run<F: Future>(
        &self,
        ticker: &Ticker,
        limit: Duration,
        mut call: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> + Unpin {
        self.exhausted.store(false, SeqCst);
        let (began, mut spent) = (Instant::now(), None);
        poll_fn(move |context| {
            let _running = ticker.enter();
            // Reading this clock costs as much as a short call, which ends within its first poll.
            // That poll lasts until the next tick at most, and is charged by the wall clock.
            let start = spent.map(|_| thread_time());
            let poll = call.as_mut().poll(context);
            if poll.is_pending() {
                let spent = spent.get_or_insert(Duration::ZERO);
                *spent += match start {
                    Some(start) => thread_time().saturating_sub(start),
                    None => began.elapsed().min(TICK),
                };
                self.exhausted.store(*spent > limit, SeqCst);
            }
            poll
        })
    }

    /// Called from within the guest at each tick. Stopping it from here yields a backtrace.
    pub fn on_tick(&self) -> UpdateDeadline {
        if self.exhausted.load(SeqCst) {
            UpdateDeadline::Interrupt
        } else {
            // Unlike a plain wake-up, this lets timers and sockets be served first.
            UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))
        }
    }
}

fn thread_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

/// The thread that interrupts running guests. It sleeps while there are none.
pub(super) struct Ticker {
    running: Arc<AtomicUsize>,
    thread: Thread,
}

impl Ticker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let running = Arc::new(AtomicUsize::new(0));
        let count = running.clone();
        let tick = move || {
            loop {
                if count.load(SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        };
        let thread = thread::Builder::new().name("ticker".into()).spawn(tick)?;
        let thread = thread.thread().clone();
        Ok(Self { running, thread })
    }

    fn enter(&self) -> Running<'_> {
        if self.running.fetch_add(1, SeqCst) == 0 {
            self.thread.unpark();
        }
        Running(&self.running)
    }
}

struct Running<'a>(&'a AtomicUsize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
