//! The task that owns a source: it polls while there is room, and serves requests in between.

use std::time::Duration;

use futures::future::BoxFuture;
use penstock_core::Source;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::session::Session;
use crate::batch::BATCH_BYTES;
use crate::call::Swap;
use crate::memory;

/// How often a source under backpressure is polled, and how often the backlog is refreshed. It is
/// short enough for an error to reach `status` within a second.
const HEARTBEAT: Duration = Duration::from_millis(750);

/// The backlog of more topics is refreshed less often, so that it takes a fixed share of the time.
const TOPICS_PER_BEAT: usize = 10_000;

/// What a source may add in polls with no room, for errors. Past it, it gets no more such polls.
const OVERDRAFT: usize = 64 << 10;

/// How long a swap waits for the old source's records to be committed, in case they are stuck.
const SWAP_PATIENCE: Duration = Duration::from_secs(2);

type Call = Box<dyn FnOnce(&mut Session) -> BoxFuture<'_, ()> + Send>;

/// Requests are served in order, between polls.
pub enum Request {
    Call(Call),
    Swap(Swap<dyn Source>),
    Close,
}

struct WaitingSwap {
    swap: Swap<dyn Source>,
    committed: oneshot::Receiver<()>,
    deadline: Instant,
}

pub async fn run(mut source: Session, inbox: &mut mpsc::UnboundedReceiver<Request>) {
    let (queue, mut waiting) = (source.queue.clone(), None);
    let [mut last_poll, mut last_refresh, mut next_refresh] = [Instant::now(); 3];
    loop {
        let changed = queue.changed();
        if source.is_cut_off() {
            source.close().await;
        }
        if queue.take_wake() {
            source.next_poll = Instant::now();
        }
        let poll = if !source.open || waiting.is_some() || queue.level().finished {
            None
        } else if room(&source) > 0 {
            Some(source.next_poll.max(source.pace.not_before()))
        } else {
            (source.overdraft <= OVERDRAFT).then_some(last_poll + HEARTBEAT)
        };
        // A source that sleeps has nothing new to say of its backlog.
        let is_asleep = poll.is_some_and(|it| it > next_refresh)
            && source.pace.is_idle()
            && last_refresh > last_poll;
        let refresh = (source.open && !is_asleep).then_some(next_refresh);
        tokio::select! {
            biased;
            request = inbox.recv() => match request {
                Some(Request::Call(call)) => call(&mut source).await,
                Some(Request::Swap(swap)) => waiting = Some(WaitingSwap::new(swap, &source)),
                Some(Request::Close) | None => break,
            },
            Swap { plugin, reply } = ready(&mut waiting) => drop(reply.send(source.swap(plugin).await)),
            () = due(refresh) => {
                next_refresh = refresh_backlog(&mut source).await;
                last_refresh = Instant::now();
            }
            () = due(poll) => {
                source.poll(room(&source)).await;
                last_poll = Instant::now();
                // A poll may never wait, and the reader may share this thread.
                tokio::task::yield_now().await;
            }
            () = changed => {}
        }
    }
    refresh_backlog(&mut source).await;
    source.close().await;
    source.stats.set_source(None);
}

/// Less than half a batch is not worth a poll. Where memory is short, a poll adds one small batch.
fn room(source: &Session) -> usize {
    let batch = memory::batch_bytes();
    source.queue.set_capacity(memory::queue_bytes());
    match source.queue.level().room {
        room if room < batch / 2 => 0,
        room if batch < BATCH_BYTES => room.min(batch),
        room => room,
    }
}

/// Gives the time to do so again.
async fn refresh_backlog(source: &mut Session) -> Instant {
    let mut beats = 1;
    if let Ok(topics) = source.topics().await {
        beats += (topics.len() / TOPICS_PER_BEAT) as u32;
        source.stats.set_topics(topics);
    }
    Instant::now() + HEARTBEAT * beats
}

/// Ready at once if `time` has passed, where a timer would take up to a millisecond.
pub async fn due(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl WaitingSwap {
    fn new(swap: Swap<dyn Source>, source: &Session) -> Self {
        let stuck = !source.open || source.queue.level().undecided.is_some();
        Self {
            swap,
            committed: source.queue.barrier(),
            deadline: Instant::now() + if stuck { Duration::ZERO } else { SWAP_PATIENCE },
        }
    }
}

async fn ready(waiting: &mut Option<WaitingSwap>) -> Swap<dyn Source> {
    match waiting {
        Some(it) => drop(timeout_at(it.deadline, &mut it.committed).await),
        None => std::future::pending().await,
    }
    waiting.take().expect("it was matched above").swap
}
