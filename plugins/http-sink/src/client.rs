//! One connection, kept from request to request.

use std::io::{self, ErrorKind, Write as _};
use std::time::Duration;

use penstock_sdk::connection::Server;
use penstock_sdk::net::Stream;
use penstock_sdk::{Error, Result};

use crate::reply::{NotHttp, Reply};

/// A body that has no say in the outcome is not worth a long wait.
const BODY_TIME: Duration = Duration::from_secs(5);

pub struct Client {
    server: Server,
    idle: Option<Stream>,
}

impl Client {
    pub fn new(server: Server) -> Self {
        Self { server, idle: None }
    }

    pub fn send(&mut self, request: &[u8]) -> Result<Reply> {
        self.drop_stale();
        if let Some(stream) = self.idle.take() {
            match self.exchange(stream, request) {
                // The server may have closed it as idle while the request was on its way.
                Err(error) if is_hang_up(&error) => {}
                outcome => return outcome.map_err(|error| self.error(error)),
            }
        }
        let mut stream = self.server.connect()?;
        self.server.start_tls(&mut stream)?;
        let outcome = self.exchange(stream, request);
        outcome.map_err(|error| self.error(error))
    }

    /// All that a server can say between requests is goodbye.
    pub fn drop_stale(&mut self) {
        self.idle
            .take_if(|stream| !matches!(stream.wait_readable(Duration::ZERO), Ok(false)));
    }

    fn exchange(&mut self, mut stream: Stream, mut unsent: &[u8]) -> io::Result<Reply> {
        stream.set_read_timeout(self.server.timeout());
        let mut reply = loop {
            // A server may refuse a request at its first lines, and never read the rest.
            unsent = &unsent[stream.write_until_readable(unsent)?..];
            let reply = Reply::read_head(&mut stream)?;
            if !reply.is_interim() {
                break reply;
            }
        };
        // Or it may accept it that early, but the records are not delivered until they are sent.
        if reply.is_success() {
            stream.write_all(std::mem::take(&mut unsent))?;
        }
        let patience = match reply.promises_report() {
            true => self.server.timeout(),
            false => self.server.timeout().min(BODY_TIME),
        };
        stream.set_read_timeout(patience);
        if reply.read_body(&mut stream, patience) && unsent.is_empty() {
            self.idle = Some(stream);
        }
        Ok(reply)
    }

    fn error(&self, error: io::Error) -> Error {
        if !error.get_ref().is_some_and(|why| why.is::<NotHttp>()) {
            return self.server.error(error);
        }
        let server = &self.server;
        let message = format!("{server} {error}; check the scheme and the port in `url`");
        Error::fatal("not-http", message)
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe
    )
}
