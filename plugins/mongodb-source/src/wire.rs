//! A connection to one server, which carries one command at a time as an `OP_MSG`.

use std::io::{self, BufRead, Write};
use std::time::{Duration, Instant};

use bson::{RawDocumentBuf, cstr};
use penstock_sdk::connection::Server;
use penstock_sdk::net::Stream;
use penstock_sdk::{Error, Result, code};

use crate::refusal;

const OP_MSG: u32 = 2013;

/// The header, the flags, and the kind of the one section.
const PREAMBLE_BYTES: usize = 21;

/// The protocol's own limit.
const MAX_MESSAGE_BYTES: usize = 48_000_000;

pub struct Connection {
    pub server: Server,
    stream: Stream,
    request: u32,
    /// As much of the reply as has arrived.
    reply: Vec<u8>,
    heard: Instant,
}

impl Connection {
    pub fn open(server: Server) -> Result<Self> {
        let mut stream = server.connect()?;
        server.start_tls(&mut stream)?;
        Ok(Self {
            server,
            stream,
            request: 0,
            reply: Vec::new(),
            heard: Instant::now(),
        })
    }

    /// Sends a command and waits for its reply.
    pub fn run(&mut self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        self.send(database, command)?;
        let timeout = self.server.timeout();
        loop {
            if let Some(reply) = self.poll(timeout.saturating_sub(self.silence()))? {
                return Ok(reply);
            }
            self.require_sign_of_life(timeout)?;
        }
    }

    pub fn send(&mut self, database: &str, mut command: RawDocumentBuf) -> Result<()> {
        command.append(cstr!("$db"), database);
        self.request = self.request.wrapping_add(1);
        let length = (PREAMBLE_BYTES + command.as_bytes().len()) as u32;
        let preamble = [length, self.request, 0, OP_MSG, 0].map(u32::to_le_bytes);
        let message = [preamble.as_flattened(), &[0], command.as_bytes()].concat();
        let sent = self.stream.write_all(&message);
        sent.and_then(|()| self.stream.flush())
            .map_err(|error| self.server.error(error))?;
        self.note_sign_of_life();
        Ok(())
    }

    /// Takes in the reply for about `wait`, and gives it once it is whole. A refusal is an error.
    pub fn poll(&mut self, wait: Duration) -> Result<Option<RawDocumentBuf>> {
        let started = Instant::now();
        loop {
            let missing = self.expected_length()? - self.reply.len();
            if missing == 0 {
                return self.take_reply().map(Some);
            }
            let read = self.read(missing, wait.saturating_sub(started.elapsed()));
            if !read.map_err(|error| self.server.error(error))? {
                return Ok(None);
            }
        }
    }

    /// How long the server has said nothing since it was last asked.
    pub fn silence(&self) -> Duration {
        self.heard.elapsed()
    }

    pub fn note_sign_of_life(&mut self) {
        self.heard = Instant::now();
    }

    pub fn require_sign_of_life(&self, timeout: Duration) -> Result<()> {
        if self.silence() < timeout {
            return Ok(());
        }
        let why = format!("no answer within {}", penstock_sdk::Period(timeout));
        Err((self.server).error(io::Error::new(io::ErrorKind::TimedOut, why)))
    }

    fn read(&mut self, most: usize, wait: Duration) -> io::Result<bool> {
        if !self.stream.wait_readable(wait)? {
            return Ok(false);
        }
        let arrived = self.stream.fill_buf()?;
        let count = arrived.len().min(most);
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.reply.reserve_exact(most);
        self.reply.extend_from_slice(&arrived[..count]);
        self.stream.consume(count);
        self.note_sign_of_life();
        Ok(true)
    }

    fn expected_length(&self) -> Result<usize> {
        let Some(preamble) = self.reply.first_chunk::<PREAMBLE_BYTES>() else {
            return Ok(PREAMBLE_BYTES);
        };
        let field = |index: usize| u32::from_le_bytes(preamble.as_chunks().0[index]);
        let (length, answers, operation, flags) = (field(0) as usize, field(2), field(3), field(4));
        // The low flags would mean a checksum or further replies, and neither was asked for.
        let is_reply = (answers, operation, flags as u16) == (self.request, OP_MSG, 0);
        if is_reply && (PREAMBLE_BYTES..=MAX_MESSAGE_BYTES).contains(&length) {
            return Ok(length);
        }
        let message = format!(
            "{} does not answer as MongoDB does; check the host and port in `url`",
            self.server
        );
        Err(Error::fatal(code::UNSUPPORTED, message))
    }

    fn take_reply(&mut self) -> Result<RawDocumentBuf> {
        let mut bytes = std::mem::take(&mut self.reply);
        bytes.drain(..PREAMBLE_BYTES);
        let reply = RawDocumentBuf::from_bytes(bytes).map_err(refusal::garbled)?;
        refusal::check(&reply, &self.server)?;
        Ok(reply)
    }
}
