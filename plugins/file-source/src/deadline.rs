//! Spreads long work over many calls. The work is an `async` function that pauses when the
//! call's time is spent, so it reads as a plain loop and needs no runtime.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// Work that is under way.
pub type Task<T> = Pin<Box<dyn Future<Output = T>>>;

/// When the present call should end. Its clones share it.
#[derive(Clone)]
pub struct Deadline(Rc<Cell<Instant>>);

impl Deadline {
    pub fn new(time: Duration) -> Deadline {
        Deadline(Rc::new(Cell::new(Instant::now() + time)))
    }

    pub fn renew(&self, time: Duration) {
        self.0.set(Instant::now() + time);
    }

    pub fn get(&self) -> Instant {
        self.0.get()
    }

    pub fn has_passed(&self) -> bool {
        Instant::now() >= self.get()
    }

    /// Waits for the next call if this one's time is spent.
    pub async fn pause(&self) {
        let mut waiting = self.has_passed();
        poll_fn(|_| match std::mem::take(&mut waiting) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await;
    }
}

/// Runs `work` until it ends or pauses.
pub fn run<F: Future>(work: F) -> Option<F::Output> {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
