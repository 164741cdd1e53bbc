//! Messages over a socket.

use std::io::{self, BufRead, ErrorKind};

use bytes::BytesMut;
use penstock_sdk::net::Stream;
use postgres_protocol::message::backend::{Header, Message};

pub struct Wire {
    pub stream: Stream,
    /// What has arrived and is not yet parsed.
    pub inbox: BytesMut,
}

impl Wire {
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
        let foreign =
            || io::Error::other("its answer is not PostgreSQL's; check the port in `url`");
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
