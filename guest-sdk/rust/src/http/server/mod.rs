//! An HTTP/1.1 server that never blocks on one caller, and answers each call when it is told to.

mod call;
mod caller;
mod reply;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub use call::Call;
use caller::Caller;
pub use reply::Reply;

use crate::net::Listener;
use crate::{Context, Result};

/// At four handles each, these and the sockets that linger stay within a plugin's 1,024.
const MAX_CALLERS: usize = 200;

/// Beyond this many, each is answered with `Connection: close`, so that others get their turn.
const CROWD: usize = 180;

/// When all places are taken, one who has been idle or unfinished for this long makes way.
const GRACE: Duration = Duration::from_secs(1);

/// The most memory for requests that have not wholly arrived, unless one alone needs more.
const MAX_UNFINISHED_BYTES: usize = 64 << 20;

/// How long `receive` goes on beyond its wait, while bytes keep coming.
const OVERTIME: Duration = Duration::from_millis(20);

/// What a caller may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest body. A longer one gets 413.
    pub body_bytes: usize,
    /// The time in which a request must arrive whole. A slower one gets 408.
    pub timeout: Duration,
}

/// Says whom to [`reply`](Server::reply) to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Serves HTTP within a source's turns, with keep-alive, chunked bodies and `Expect: 100-continue`.
///
/// A call can be answered in any later turn or acknowledgement. Those come only between turns, so
/// wait in [`receive`](Self::receive) only while no caller awaits one. When the server is dropped,
/// whoever has no answer gets 503. It has no TLS.
///
/// ```no_run
/// # use std::time::Duration;
/// # let context = penstock_sdk::testing::context(&[]);
/// use penstock_sdk::http::{Limits, Reply, Server};
///
/// let limits = Limits { body_bytes: 1 << 20, timeout: Duration::from_secs(10) };
/// let mut server = Server::open("127.0.0.1:8080".parse().unwrap(), limits, &context)?;
/// // In each turn:
/// if let Some((ticket, call)) = server.receive(Duration::from_millis(100), |_| Ok(())) {
///     server.reply(ticket, &Reply::new(200, &format!("{} bytes", call.body.len())));
/// }
/// # Ok::<(), penstock_sdk::Error>(())
/// ```
pub struct Server {
    listener: Listener,
    limits: Limits,
    callers: BTreeMap<Ticket, Caller>,
    accepted: u64,
    /// Those who may have sent something.
    due: VecDeque<Ticket>,
}

impl Server {
    /// Listens, as [`Listener::open`] does.
    pub fn open(address: SocketAddr, limits: Limits, context: &Context) -> Result<Self> {
        Ok(Self {
            listener: Listener::open(address, context)?,
            limits,
            callers: BTreeMap::new(),
            accepted: 0,
            due: VecDeque::new(),
        })
    }

    /// Gives the next whole request, and waits at most `wait` for one. `admit` sees each before its
    /// body is read, and can turn it away.
    pub fn receive(
        &mut self,
        wait: Duration,
        admit: impl Fn(&Call) -> Result<(), Reply>,
    ) -> Option<(Ticket, Call)> {
        let mut started = None;
        loop {
            while let Some(ticket) = self.due.pop_front() {
                let caller = self.callers.get_mut(&ticket);
                if let Some(call) = caller.and_then(|it| it.read(self.limits, &admit)) {
                    return Some((ticket, call));
                }
            }
            let spent = started.get_or_insert_with(Instant::now).elapsed();
            if spent > wait.saturating_add(OVERTIME) {
                return None;
            }
            self.poll(wait.saturating_sub(spent));
            if self.due.is_empty() && spent >= wait {
                return None;
            }
        }
    }

    /// Answers a call, once. It does not wait, and a caller who has left is no error.
    pub fn reply(&mut self, ticket: Ticket, reply: &Reply) {
        let is_crowded = self.is_crowded();
        if let Some(caller) = self.callers.get_mut(&ticket) {
            caller.answer(reply, is_crowded);
            if caller.has_unread_bytes() {
                self.due.push_back(ticket);
            }
        }
    }

    /// Whether there will soon be no place for a new caller, unless others are answered.
    pub fn is_crowded(&self) -> bool {
        self.callers.len() > CROWD
    }

    fn poll(&mut self, wait: Duration) {
        self.shed_bytes();
        self.callers.retain(|_, caller| !caller.has_left());
        let now = Instant::now();
        let has_place = self.callers.len() < MAX_CALLERS || self.slowest(now).is_some();
        let heard = self.callers.iter().filter(|(_, it)| !it.awaits_answer());
        let (tickets, streams): (Vec<Ticket>, Vec<_>) =
            heard.map(|(ticket, it)| (*ticket, it.stream())).unzip();
        let mut ready = self.listener.wait(streams, has_place, wait);
        ready.streams.sort_unstable();
        for (index, ticket) in tickets.into_iter().enumerate() {
            let has_sent = ready.streams.binary_search(&index).is_ok();
            self.due.extend(has_sent.then_some(ticket));
            if let Some(caller) = self.callers.get_mut(&ticket) {
                caller.check_time(now, self.limits.timeout, has_sent);
            }
        }
        if ready.has_caller {
            self.accept(now);
        }
    }

    fn accept(&mut self, now: Instant) {
        loop {
            let is_full = self.callers.len() >= MAX_CALLERS;
            let slowest = is_full.then(|| self.slowest(now));
            if slowest == Some(None) {
                return;
            }
            let Some(stream) = self.listener.accept() else {
                return;
            };
            if let Some(mut caller) = slowest.flatten().and_then(|it| self.callers.remove(&it)) {
                caller.dismiss(&Reply::new(408, "the request was too slow"));
            }
            self.accepted += 1;
            self.callers
                .insert(Ticket(self.accepted), Caller::new(stream));
            self.due.push_back(Ticket(self.accepted));
        }
    }

    /// The one to make way for a new caller, if any has had its time.
    fn slowest(&self, now: Instant) -> Option<Ticket> {
        let overdue = self.callers.iter().filter(|(ticket, caller)| {
            !caller.awaits_answer() && caller.waited(now) > GRACE && !self.due.contains(ticket)
        });
        overdue.max_by_key(|(_, it)| it.waited(now)).map(|it| *it.0)
    }

    /// The earlier callers go on, so that some finish.
    fn shed_bytes(&mut self) {
        let mut held = 0;
        for caller in self.callers.values_mut().filter(|it| !it.awaits_answer()) {
            let bytes = caller.held_bytes();
            if bytes > 0 && held > 0 && held + bytes > MAX_UNFINISHED_BYTES {
                caller.dismiss(&Reply::later(429, "too many large requests are arriving"));
            }
            held += caller.held_bytes();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let reply = Reply::later(503, "the server is stopping; send this again");
        (self.callers.values_mut()).for_each(|caller| caller.dismiss(&reply));
    }
}
