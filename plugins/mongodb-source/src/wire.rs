//! A connection to one server, which carries one command at a time as an `OP_MSG`.

use std::time::{Duration, Instant};

use bson::{RawDocumentBuf, cstr};
use penstock_sdk::connection::{Channel, Server};
use penstock_sdk::{Error, Result, code};

use crate::batch::Batch;
use crate::errors;

const OP_MSG: u32 = 2013;

/// The header, the flags, and the kind of the one section.
const PREAMBLE_BYTES: usize = 21;

/// The protocol's own limit.
const MAX_MESSAGE_BYTES: usize = 48_000_000;

pub struct Connection {
    pub channel: Channel,
    /// The server is a router of a sharded cluster.
    pub is_to_router: bool,
    request: u32,
    /// As much of the reply as has arrived.
    reply: Vec<u8>,
}

impl Connection {
    pub fn open(server: Server) -> Result<Self> {
        let mut channel = Channel::connect(server)?;
        channel.start_tls()?;
        Ok(Self {
            channel,
            is_to_router: false,
            request: 0,
            reply: Vec::new(),
        })
    }

    pub fn server(&self) -> &Server {
        self.channel.server()
    }

    /// Sends a command and waits for its reply.
    pub fn run(&mut self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        self.send(database, command)?;
        let timeout = self.server().timeout();
        loop {
            if let Some(reply) = self.poll(timeout.saturating_sub(self.channel.silence()))? {
                return Ok(reply);
            }
            self.channel.require_sign_of_life(timeout)?;
        }
    }

    /// Runs a command whose reply is a batch of documents.
    pub fn query(&mut self, database: &str, command: RawDocumentBuf) -> Result<Batch> {
        Batch::new(self.run(database, command)?)
    }

    pub fn send(&mut self, database: &str, mut command: RawDocumentBuf) -> Result<()> {
        command.append(cstr!("$db"), database);
        self.request = self.request.wrapping_add(1);
        let length = (PREAMBLE_BYTES + command.as_bytes().len()) as u32;
        let preamble = [length, self.request, 0, OP_MSG, 0].map(u32::to_le_bytes);
        let message = [preamble.as_flattened(), &[0], command.as_bytes()].concat();
        self.channel.send(&message)
    }

    /// Takes in the reply for about `wait`, and gives it once it is whole. A refusal is an error.
    pub fn poll(&mut self, wait: Duration) -> Result<Option<RawDocumentBuf>> {
        let started = Instant::now();
        loop {
            let missing = self.expected_length()? - self.reply.len();
            if missing == 0 {
                return self.take_reply().map(Some);
            }
            let take = |arrived: &[u8]| {
                let count = arrived.len().min(missing);
                self.reply.reserve_exact(missing);
                self.reply.extend_from_slice(&arrived[..count]);
                Ok(count)
            };
            if !(self.channel).receive(wait.saturating_sub(started.elapsed()), take)? {
                return Ok(None);
            }
        }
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
        let message = format!("{} does not answer as MongoDB does", self.server());
        let advice = "check the host and port in `url`";
        Err(Error::fatal(code::UNSUPPORTED, message).with_advice(advice))
    }

    fn take_reply(&mut self) -> Result<RawDocumentBuf> {
        let mut bytes = std::mem::take(&mut self.reply);
        bytes.drain(..PREAMBLE_BYTES);
        let reply = RawDocumentBuf::from_bytes(bytes).map_err(errors::garbled)?;
        errors::check(&reply, self.server())?;
        Ok(reply)
    }
}
