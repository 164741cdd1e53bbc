//! Messages over a socket.

use std::io::{self, BufRead, ErrorKind};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use penstock_sdk::net::Stream;
use postgres_protocol::message::backend::{Header, Message};

/// A message's tag and length.
const HEADER_BYTES: usize = 5;

/// What is kept of a message that is too long. An inbox that has grown past it is given back.
const HEAD_BYTES: usize = 1 << 20;

/// The most that one read brings.
const READ_BYTES: usize = 64 << 10;

pub struct Wire {
    pub stream: Stream,
    /// What has arrived and is not yet parsed.
    pub inbox: BytesMut,
    /// The inbox begins with a message of this size that has been lent out.
    lent: usize,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            inbox: BytesMut::new(),
            lent: 0,
        }
    }

    /// Takes in answers meanwhile, since a server that cannot write stops reading.
    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.stream.write_until_readable(bytes)?..];
            if !bytes.is_empty() {
                self.fill()?;
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, max_bytes: usize) -> io::Result<Message> {
        self.take_back();
        loop {
            // Parsing makes room for the whole message.
            let header = Header::parse(&self.inbox).map_err(|_| foreign())?;
            if header.is_some_and(|header| header.len() as usize > max_bytes) {
                return Err(foreign());
            }
            match Message::parse(&mut self.inbox).map_err(|_| foreign())? {
                Some(message) => return Ok(message),
                None => self.fill()?,
            }
        }
    }

    /// The next message's header, unless `patience` runs out before it begins to arrive.
    pub fn peek(&mut self, patience: Option<Duration>) -> io::Result<Option<Header>> {
        self.take_back();
        loop {
            if let Some(header) = Header::parse(&self.inbox).map_err(|_| foreign())? {
                return Ok(Some(header));
            }
            match patience {
                Some(time) if !self.stream.wait_readable(time)? => return Ok(None),
                _ => self.fill()?,
            }
        }
    }

    /// Reads the message that was peeked at, for [`lent`](Self::lent). Says whether it was over
    /// `max_bytes`, in which case only its head is kept.
    pub fn lend(&mut self, header: Header, max_bytes: usize) -> io::Result<bool> {
        let size = header.len() as usize + 1;
        let kept = if size > max_bytes.max(HEAD_BYTES) {
            HEAD_BYTES
        } else {
            size
        };
        if self.inbox.len() < kept {
            // Growing by doubling would take up to three times the memory.
            self.inbox.reserve(kept - self.inbox.len() + READ_BYTES);
        }
        while self.inbox.len() < kept {
            self.fill()?;
        }
        let mut unwanted = size - kept;
        while unwanted > 0 {
            if self.inbox.len() == kept {
                self.fill()?;
            }
            let count = unwanted.min(self.inbox.len() - kept);
            self.inbox.copy_within(kept + count.., kept);
            self.inbox.truncate(self.inbox.len() - count);
            unwanted -= count;
        }
        self.lent = kept;
        Ok(kept < size)
    }

    /// The body of the message that was last lent.
    pub fn lent(&self) -> &[u8] {
        self.inbox.get(HEADER_BYTES..self.lent).unwrap_or_default()
    }

    fn take_back(&mut self) {
        let lent = std::mem::take(&mut self.lent);
        self.inbox.advance(lent);
        if lent > HEAD_BYTES {
            self.inbox = BytesMut::from(&self.inbox[..]);
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        let arrived = self.stream.fill_buf()?;
        let count = arrived.len();
        self.inbox.extend_from_slice(arrived);
        self.stream.consume(count);
        match count {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn foreign() -> io::Error {
    io::Error::other("its answer is not PostgreSQL's; check the port in `url`")
}
