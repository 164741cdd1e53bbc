//! How guests share the runtime's threads.

use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// The threads that are within [`in_place`], and their runtimes.
static IN_PLACE: Mutex<Vec<(ThreadId, Handle)>> = Mutex::new(Vec::new());

/// Tokio keeps the task that was woken last for the thread that woke it, and no other thread may
/// take it. Before a guest holds this thread for a whole batch, a task that does nothing takes
/// that place, which lets an idle thread run the next stage meanwhile.
pub fn release_woken_task() {
    tokio::spawn(async {});
}

/// Does work that seldom waits on this very thread, unless that could leave the runtime with none.
/// Tokio's `block_in_place` wakes a thread each time, which costs as much as copying a megabyte.
pub fn in_place<T>(work: impl FnOnce() -> T) -> Option<T> {
    let (this, runtime, mut all) = (thread::current().id(), Handle::current(), IN_PLACE.lock());
    if all.len() + 1 >= runtime.metrics().num_workers() {
        return None;
    }
    all.push((this, runtime));
    drop(all);
    release_woken_task();
    let done = work();
    IN_PLACE.lock().retain(|(thread, _)| *thread != this);
    Some(done)
}

/// For each tick. A thread that does wait may be the one that watched timers and sockets, and
/// another takes that over only once it is woken.
pub fn relieve_waiting_threads() {
    for (_, runtime) in &*IN_PLACE.lock() {
        runtime.spawn(async {});
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_go_on_while_work_in_place_waits_and_the_last_thread_takes_none() {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).enable_time().build().unwrap();
        let ((entered, has_entered), (release, held)) = (channel(), channel::<()>());
        let waiting = runtime.spawn(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            in_place(|| entered.send(()).map(|()| held.recv()))
        });
        has_entered.recv().unwrap();
        relieve_waiting_threads();
        runtime.block_on(async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert_eq!(in_place(|| ()), None);
            drop(release);
            assert!(waiting.await.unwrap().is_some());
            assert_eq!(in_place(|| ()), Some(()));
        });
    }
}
