//! Counts a guest's processor time, and interrupts it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use wasmtime::UpdateDeadline;

use crate::workers::relieve_waiting_threads;

/// How long a guest may hold a thread before other tasks get their turn.
const TICK: Duration = Duration::from_millis(10);

/// Counts the processor time of a call. A guest runs only while its call is polled, so time spent
/// waiting for I/O, or for a core on a busy machine, is not held against it.
#[derive(Clone, Default)]
pub struct Meter {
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
pub struct Ticker {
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
                relieve_waiting_threads();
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
