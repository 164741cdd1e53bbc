//! One connection, from request to request.

use std::io::{BufRead, Write};
use std::mem;
use std::time::{Duration, Instant};

use super::call::Arriving;
use super::{Call, Limits, Reply};
use crate::net::Stream;

/// Longer than load balancers keep an idle connection, so that it is they who close it.
const KEEP_ALIVE: Duration = Duration::from_secs(620);

pub(super) struct Caller {
    stream: Stream,
    /// What has arrived, and is not yet part of a call.
    unread: Vec<u8>,
    state: State,
    /// When the request began to arrive, or the last answer was sent.
    since: Instant,
}

enum State {
    /// Between requests.
    Idle,
    Head,
    Body(Box<Arriving>),
    Awaiting {
        keeps_alive: bool,
        has_body: bool,
    },
    /// What still comes is dropped. To close with input unread would reset the connection, and the
    /// caller might never see its answer.
    Closing,
    Left,
}

impl Caller {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            unread: Vec::new(),
            state: State::Head,
            since: Instant::now(),
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn awaits_answer(&self) -> bool {
        matches!(self.state, State::Awaiting { .. })
    }

    pub fn has_left(&self) -> bool {
        matches!(self.state, State::Left)
    }

    pub fn has_unread_bytes(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        match &self.state {
            State::Body(arriving) => arriving.call.body.capacity(),
            _ => 0,
        }
    }

    pub fn waited(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.since)
    }

    /// Takes in what has arrived, and gives the request if that completes it.
    pub fn read(
        &mut self,
        limits: Limits,
        admit: impl Fn(&Call) -> Result<(), Reply>,
    ) -> Option<Call> {
        if self.awaits_answer() || self.has_left() {
            return None;
        }
        // A request that was sent ahead is read first, or such requests could pile up.
        if !matches!(self.state, State::Idle) || self.unread.is_empty() {
            self.receive()?;
        }
        if let State::Idle = self.state {
            (self.state, self.since) = (State::Head, Instant::now());
        }
        let mut unread = mem::take(&mut self.unread);
        let mut input = &unread[..];
        let parsed = self.parse(&mut input, limits, admit);
        self.unread = unread.split_off(unread.len() - input.len());
        parsed.inspect_err(|reply| self.dismiss(reply)).ok()?
    }

    fn receive(&mut self) -> Option<()> {
        if let Ok(false) = self.stream.wait_readable(Duration::ZERO) {
            return None;
        }
        let Ok(bytes @ [_, ..]) = self.stream.fill_buf() else {
            self.state = State::Left;
            return None;
        };
        let (count, is_wanted) = (bytes.len(), !matches!(self.state, State::Closing));
        if is_wanted {
            self.unread.extend_from_slice(bytes);
        }
        self.stream.consume(count);
        is_wanted.then_some(())
    }

    fn parse(
        &mut self,
        input: &mut &[u8],
        limits: Limits,
        admit: impl Fn(&Call) -> Result<(), Reply>,
    ) -> Result<Option<Call>, Reply> {
        if let State::Head = self.state
            && let Some(arriving) = Arriving::begin(input, limits.body_bytes)?
        {
            let (admitted, is_asking) = (admit(&arriving.call), arriving.expects_continue);
            self.state = State::Body(Box::new(arriving));
            admitted?;
            if is_asking && input.is_empty() {
                self.send("HTTP/1.1 100 Continue\r\n\r\n");
            }
        }
        let State::Body(arriving) = &mut self.state else {
            return Ok(None);
        };
        if !arriving.take_body(input)? {
            return Ok(None);
        }
        let call = mem::take(&mut arriving.call);
        self.state = State::Awaiting {
            keeps_alive: arriving.keeps_alive,
            has_body: call.method != "HEAD",
        };
        Ok(Some(call))
    }

    pub fn answer(&mut self, reply: &Reply, is_last: bool) {
        if let State::Awaiting {
            keeps_alive,
            has_body,
        } = self.state
        {
            let keeps_alive = keeps_alive && !is_last && matches!(reply.status, ..400 | 429);
            self.finish(reply, keeps_alive, has_body);
        }
    }

    /// Ends the connection, with this answer if a request is under way.
    pub fn dismiss(&mut self, reply: &Reply) {
        match &self.state {
            State::Head => self.finish(reply, false, true),
            State::Body(arriving) => self.finish(reply, false, arriving.call.method != "HEAD"),
            &State::Awaiting { has_body, .. } => self.finish(reply, false, has_body),
            State::Idle | State::Closing | State::Left => self.state = State::Left,
        }
    }

    /// One who `has_sent` more is heard first, as the delay may have been the server's.
    pub fn check_time(&mut self, now: Instant, timeout: Duration, has_sent: bool) {
        let limit = match self.state {
            State::Closing => timeout,
            _ if has_sent => return,
            State::Idle => KEEP_ALIVE,
            _ => timeout,
        };
        if self.waited(now) > limit {
            self.dismiss(&Reply::new(408, "the request was too slow"));
        }
    }

    fn finish(&mut self, reply: &Reply, keeps_alive: bool, has_body: bool) {
        self.since = Instant::now();
        self.state = if keeps_alive {
            State::Idle
        } else {
            State::Closing
        };
        self.send(&reply.encode(keeps_alive, has_body));
        if !keeps_alive {
            self.unread = Vec::new();
            self.stream.end_writes();
        }
    }

    /// The system's buffer takes a short answer at once, unless the caller has stopped reading.
    fn send(&mut self, text: &str) {
        if self.stream.write_all(text.as_bytes()).is_err() {
            self.state = State::Left;
        }
    }
}
