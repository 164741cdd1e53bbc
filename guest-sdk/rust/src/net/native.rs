//! Sockets for a plugin's unit tests.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::deadline::Deadline;

/// The standard library cannot wait for a socket without using it, so it is tried this often.
const PAUSE: Duration = Duration::from_millis(1);

pub(super) fn resolve(host: &str, _: Deadline) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0).to_socket_addrs()?.map(|to| to.ip()).collect())
}

pub(super) struct Socket(TcpStream);

impl Socket {
    pub fn connect(address: SocketAddr, deadline: Deadline) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, deadline.left().max(PAUSE))?;
        stream.set_nonblocking(true)?;
        Ok(Self(stream))
    }

    pub fn read(&mut self, most: usize) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; most];
        match self.0.read(&mut bytes) {
            Ok(0) => return Ok(None),
            outcome => bytes.truncate(or_nothing(outcome)?),
        }
        Ok(Some(bytes))
    }

    pub fn has_room(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        or_nothing(self.0.write(bytes))
    }

    pub fn end_writes(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    pub fn wait(&mut self, _read: bool, _write: bool, deadline: Deadline) {
        std::thread::sleep(deadline.left().min(PAUSE));
    }
}

pub(super) struct Acceptor(TcpListener);

impl Acceptor {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub fn accept(&self) -> Option<Socket> {
        let (stream, _) = self.0.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        Some(Socket(stream))
    }
}

/// An acceptor cannot be asked without taking the caller, so it always counts as ready.
pub(super) fn ready(
    sockets: &[&Socket],
    acceptor: Option<&Acceptor>,
    deadline: Deadline,
) -> Vec<usize> {
    std::thread::sleep(deadline.left().min(PAUSE));
    let is_silent = |it: &Socket| {
        (it.0.peek(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    let heard = (0..sockets.len()).filter(|&index| !is_silent(sockets[index]));
    heard.chain(acceptor.map(|_| sockets.len())).collect()
}

fn or_nothing(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        outcome => outcome,
    }
}
