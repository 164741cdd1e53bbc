use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, mem};

use super::deadline::Deadline;
use super::system::{self, Socket};
use super::tls::{Cipher, Tls, TlsError};
use crate::bindings::tls::Phase;

/// The most that the host moves in one call.
const READ_BYTES: usize = 64 << 10;

/// Leaves room for what TLS adds, so that the socket takes the result in one piece.
const SEND_BYTES: usize = 63 << 10;

/// A connection to a server or from a caller, plain until [`start_tls`](Self::start_tls).
///
/// - Reads are buffered. One that waits too long gives [`ErrorKind::TimedOut`] and loses nothing,
///   so it can be repeated. `read_exact` does lose what it had read by then.
/// - Writes are not buffered, and small ones in a row are delayed by TCP, so send each request in
///   one piece. One that times out has taken nothing.
/// - Under TLS, a connection that ends without the server's goodbye gives
///   [`ErrorKind::UnexpectedEof`] after the last of its data.
/// - Dropping it closes it, and does not wait for the server.
pub struct Stream {
    socket: Socket,
    security: Security,
    /// Plaintext, of which the first `consumed` bytes have been read.
    inbox: Vec<u8>,
    consumed: usize,
    /// Ciphertext that the socket has yet to take.
    outbox: Vec<u8>,
    /// What follows the inbox, once that is known.
    end: Option<io::Result<()>>,
    read_timeout: Duration,
    read_deadline: Option<Deadline>,
    write_timeout: Duration,
}

enum Security {
    Plain,
    Tls(Box<dyn Cipher>, Phase),
    /// TLS did not come about, and nothing may be sent in the clear.
    Failed,
}

impl Stream {
    /// Connects to a host name or an IP address, which for IPv6 has no brackets. `timeout` covers
    /// the lookup and all the addresses, and becomes the timeout of reads and writes.
    ///
    /// A missing grant gives [`ErrorKind::PermissionDenied`].
    pub fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<Self> {
        let deadline = Deadline::after(timeout);
        let addresses = match host.parse() {
            Ok(address) => vec![address],
            Err(_) => system::resolve(host, deadline)?,
        };
        let mut outcome = Err(io::Error::new(
            ErrorKind::NotFound,
            "the name has no address",
        ));
        for (index, &address) in addresses.iter().enumerate() {
            // An address that is silent must leave time for the others.
            let share = deadline.left().div_f64((addresses.len() - index) as f64);
            let attempt = Socket::connect(SocketAddr::new(address, port), Deadline::after(share));
            // The first error says the most, since a resolver puts unusable addresses last.
            if index == 0 || attempt.is_ok() {
                outcome = attempt;
            }
            if outcome.is_ok() {
                break;
            }
        }
        Ok(Self::new(outcome?, timeout))
    }

    pub(super) fn new(socket: Socket, timeout: Duration) -> Self {
        Self {
            socket,
            security: Security::Plain,
            inbox: Vec::new(),
            consumed: 0,
            outbox: Vec::new(),
            end: None,
            read_timeout: timeout,
            read_deadline: None,
            write_timeout: timeout,
        }
    }

    /// The socket, unless a read has its outcome without it.
    pub(super) fn awaited_socket(&self) -> Option<&Socket> {
        (self.unread().is_empty() && self.end.is_none()).then_some(&self.socket)
    }

    /// Tells the other side that nothing more will be written. Reads go on.
    pub fn end_writes(&mut self) {
        self.socket.end_writes();
    }

    /// Makes the TLS handshake and verifies the server, within the read timeout. A refusal holds a
    /// [`TlsError`]. After any error the stream is of no more use: it never goes on in the clear.
    pub fn start_tls(&mut self, tls: &Tls) -> io::Result<()> {
        let outcome = self.shake_hands(tls);
        if let Err(error) = &outcome {
            self.inbox.clear();
            self.consumed = 0;
            self.end = Some(Err(copy(error)));
            self.security = Security::Failed;
        }
        outcome
    }

    /// Whether [`start_tls`](Self::start_tls) has succeeded.
    pub fn is_tls(&self) -> bool {
        matches!(self.security, Security::Tls(_, phase) if phase != Phase::Handshake)
    }

    /// How long one read may wait for its first byte. With zero, it takes only what has arrived.
    pub fn set_read_timeout(&mut self, timeout: Duration) {
        (self.read_timeout, self.read_deadline) = (timeout, None);
    }

    /// How long all reads from now on may take together, until `set_read_timeout`. A server that
    /// trickles its answer would never meet the timeout of one read.
    pub fn set_total_read_timeout(&mut self, timeout: Duration) {
        (self.read_timeout, self.read_deadline) = (timeout, Some(Deadline::after(timeout)));
    }

    /// How long one write may wait for the server to take anything.
    pub fn set_write_timeout(&mut self, timeout: Duration) {
        self.write_timeout = timeout;
    }

    /// Waits at most `timeout`, which may be zero, and says whether a read would now return at
    /// once with data or with the end of the stream. Half of a TLS record does not count. If the
    /// read would fail, this gives its error.
    pub fn wait_readable(&mut self, timeout: Duration) -> io::Result<bool> {
        let deadline = Deadline::after(timeout);
        while !self.poll_readable() {
            if deadline.has_passed() {
                return Ok(false);
            }
            self.socket.wait(true, !self.outbox.is_empty(), deadline);
        }
        match &self.end {
            Some(Err(error)) if self.unread().is_empty() => Err(copy(error)),
            _ => Ok(true),
        }
    }

    /// Writes `bytes`, but stops as soon as there is something to read, and says how many it took.
    /// It is for a server that may answer, or hang up, before it has read a long request.
    pub fn write_until_readable(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut taken = 0;
        let mut deadline = Deadline::after(self.write_timeout);
        while taken < bytes.len() && !self.poll_readable() {
            match self.poll_write(&bytes[taken..]) {
                Ok(0) if deadline.has_passed() => return Err(stalled(self.write_timeout)),
                Ok(0) => self.socket.wait(true, true, deadline),
                Ok(count) => {
                    taken += count;
                    deadline = Deadline::after(self.write_timeout);
                }
                // The answer may have arrived just ahead of the reset.
                Err(_) if matches!(self.wait_readable(self.read_timeout), Ok(true)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(taken)
    }

    fn shake_hands(&mut self, tls: &Tls) -> io::Result<()> {
        if !self.is_plain() {
            let why = "TLS was already started";
            return Err(io::Error::new(ErrorKind::InvalidInput, why));
        }
        self.security = Security::Tls(tls.start()?, Phase::Handshake);
        // What came early goes to TLS, or it would later pass for the verified server's words.
        let early = self.inbox.split_off(mem::take(&mut self.consumed));
        self.accept(early)?;
        let deadline = Deadline::after(self.read_timeout);
        loop {
            self.poll_readable();
            if self.is_tls() {
                return self.flush();
            }
            match &self.end {
                Some(Err(error)) => return Err(copy(error)),
                Some(Ok(())) => return Err(cut_short()),
                None if deadline.has_passed() => {
                    return Err(timed_out("no TLS handshake", self.read_timeout));
                }
                None => self.socket.wait(true, !self.outbox.is_empty(), deadline),
            }
        }
    }

    fn is_plain(&self) -> bool {
        matches!(self.security, Security::Plain)
    }

    fn unread(&self) -> &[u8] {
        &self.inbox[self.consumed..]
    }

    /// Takes in what has arrived, and says whether a read has its outcome.
    fn poll_readable(&mut self) -> bool {
        if self.unread().is_empty() && self.end.is_none() {
            let outcome = match self.socket.read(READ_BYTES) {
                Ok(Some(bytes)) if bytes.is_empty() => Ok(()),
                Ok(Some(bytes)) => self.accept(bytes),
                Ok(None) if !self.is_plain() => Err(cut_short()),
                Ok(None) => {
                    self.end = Some(Ok(()));
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if outcome.is_err() {
                self.end = Some(outcome);
            }
        }
        // A server that takes no more may still have something to say.
        if self.poll_flush().is_err() {
            self.outbox.clear();
        }
        !self.unread().is_empty() || self.end.is_some()
    }

    fn accept(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        if let Security::Tls(cipher, phase) = &mut self.security {
            let received = cipher.receive(&bytes)?;
            self.outbox.extend(received.reply);
            *phase = received.phase;
            if received.phase == Phase::Ended {
                self.end = Some(Ok(()));
            }
            bytes = received.plaintext;
        }
        (self.inbox, self.consumed) = (bytes, 0);
        Ok(())
    }

    /// Says whether the outbox is now empty.
    fn poll_flush(&mut self) -> io::Result<bool> {
        if !self.outbox.is_empty() {
            let count = self.socket.write(&self.outbox)?;
            self.outbox.drain(..count);
        }
        Ok(self.outbox.is_empty())
    }

    /// Takes as much as can go without waiting.
    fn poll_write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.poll_flush()? || !self.socket.has_room()? {
            return Ok(0);
        }
        let cipher = match &mut self.security {
            Security::Plain => return self.socket.write(bytes),
            Security::Tls(cipher, _) => cipher,
            Security::Failed => {
                return Err(io::Error::new(ErrorKind::NotConnected, "TLS did not start"));
            }
        };
        let piece = &bytes[..bytes.len().min(SEND_BYTES)];
        self.outbox = cipher.send(piece)?;
        self.poll_flush()?;
        Ok(piece.len())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread().is_empty() {
            let timeout = self.read_deadline.map_or(self.read_timeout, Deadline::left);
            if !self.wait_readable(timeout)? {
                return Err(timed_out("no answer", self.read_timeout));
            }
        }
        Ok(self.unread())
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count.min(self.unread().len());
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let deadline = Deadline::after(self.write_timeout);
        loop {
            match self.poll_write(bytes)? {
                0 if bytes.is_empty() => return Ok(0),
                0 if deadline.has_passed() => return Err(stalled(self.write_timeout)),
                0 => self.socket.wait(false, true, deadline),
                count => return Ok(count),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let deadline = Deadline::after(self.write_timeout);
        while !self.poll_flush()? {
            if deadline.has_passed() {
                return Err(stalled(self.write_timeout));
            }
            self.socket.wait(false, true, deadline);
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Security::Tls(cipher, _) = &mut self.security {
            self.outbox.extend(cipher.close());
            let _ = self.poll_flush();
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Stream");
        fields.field("tls", &self.is_tls()).finish_non_exhaustive()
    }
}

fn timed_out(what: &str, timeout: Duration) -> io::Error {
    let timeout = humantime::format_duration(timeout);
    io::Error::new(ErrorKind::TimedOut, format!("{what} within {timeout}"))
}

fn stalled(timeout: Duration) -> io::Error {
    timed_out("the server took nothing", timeout)
}

fn cut_short() -> io::Error {
    let why = "the connection was closed in the midst of TLS";
    io::Error::new(ErrorKind::UnexpectedEof, why)
}

fn copy(error: &io::Error) -> io::Error {
    match TlsError::of(error) {
        Some(tls) => tls.clone().into(),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
