//! Spreads long work over many calls. The work is an `async` function that pauses when the
//! call's time is spent, so it reads as a plain loop and needs no runtime.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Budget {
    deadline: Rc<Cell<Instant>>,
}

impl Budget {
    pub fn new(time: Duration) -> Budget {
        Budget {
            deadline: Rc::new(Cell::new(Instant::now() + time)),
        }
    }

    pub fn renew(&self, time: Duration) {
        self.deadline.set(Instant::now() + time);
    }

    pub fn is_spent(&self) -> bool {
        Instant::now() >= self.deadline.get()
    }

    /// Waits for the next call if this one's time is spent.
    pub async fn pause(&self) {
        let mut waiting = self.is_spent();
        poll_fn(|_| match std::mem::take(&mut waiting) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await;
    }
}

/// Runs `work` until it ends or pauses.
pub fn run<F: Future + ?Sized>(work: Pin<&mut F>) -> Option<F::Output> {
    match work.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
