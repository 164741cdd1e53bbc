use std::io::{self, BufRead, ErrorKind, Write};
use std::time::{Duration, Instant};

use super::Server;
use crate::net::Stream;
use crate::{Period, Result};

/// A connection for a source that reads a stream in short turns, and so cannot block on it.
///
/// It takes bytes as they arrive, and keeps count of the server's silence from one turn to the
/// next. Its errors are those of [`Server::error`].
#[derive(Debug)]
pub struct Channel {
    server: Server,
    stream: Stream,
    heard_at: Instant,
}

impl Channel {
    /// Connects in the clear.
    pub fn connect(server: Server) -> Result<Self> {
        Ok(Self {
            stream: server.connect()?,
            server,
            heard_at: Instant::now(),
        })
    }

    /// The other end.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Starts TLS if the settings call for it.
    pub fn start_tls(&mut self) -> Result<()> {
        self.server.start_tls(&mut self.stream)
    }

    /// Sends a request. The server's silence counts from here.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let sent = (self.stream.write_all(bytes)).and_then(|()| self.stream.flush());
        self.note_sign_of_life();
        sent.map_err(|error| self.server.error(error))
    }

    /// Waits at most `wait` for bytes, and says whether any came. `take` is given them, and says how
    /// many it took. The end of the stream is an error.
    pub fn receive(
        &mut self,
        wait: Duration,
        take: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> Result<bool> {
        let read = |stream: &mut Stream| {
            if !stream.wait_readable(wait)? {
                return Ok(false);
            }
            let count = match stream.fill_buf()? {
                [] => return Err(ErrorKind::UnexpectedEof.into()),
                bytes => take(bytes)?,
            };
            stream.consume(count);
            Ok(true)
        };
        let has_come = read(&mut self.stream).map_err(|error| self.server.error(error))?;
        if has_come {
            self.note_sign_of_life();
        }
        Ok(has_come)
    }

    /// How long the server has sent nothing.
    pub fn silence(&self) -> Duration {
        self.heard_at.elapsed()
    }

    /// For a server that has shown in another way that it is at work.
    pub fn note_sign_of_life(&mut self) {
        self.heard_at = Instant::now();
    }

    /// Fails once the silence has lasted for `timeout`. Call it when [`receive`](Self::receive) has
    /// found nothing, so that the silence is the server's and not a pause of the reader.
    pub fn require_sign_of_life(&self, timeout: Duration) -> Result<()> {
        if self.silence() < timeout {
            return Ok(());
        }
        let why = format!("it has sent nothing for {}", Period(timeout));
        Err(self.server.error(io::Error::new(ErrorKind::TimedOut, why)))
    }
}
