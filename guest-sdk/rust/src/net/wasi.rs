//! Sockets straight from WASI. `std::net` cannot bound a lookup, wait for either direction at
//! once, or close a connection whose server has stopped reading.

use std::cell::{OnceCell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};
use wasip2::sockets::instance_network::instance_network;
use wasip2::sockets::ip_name_lookup::resolve_addresses;
use wasip2::sockets::network::{
    ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress, Ipv6SocketAddress,
};
use wasip2::sockets::tcp::{ShutdownType, TcpSocket};
use wasip2::sockets::tcp_create_socket::create_tcp_socket;

use super::deadline::Deadline;

/// Shorter than the time after which the usual NAT or load balancer forgets a connection.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Callers that the system holds until they are accepted. It may allow fewer.
const BACKLOG: u64 = 4096;

/// Keeps lingering sockets well within the host's limit on handles.
const MAX_LINGERING: usize = 64;

thread_local! {
    /// Closed sockets with a write under way. Dropping one would wait for its server to read.
    static LINGERING: RefCell<Vec<Handles>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn resolve(host: &str, deadline: Deadline) -> io::Result<Vec<IpAddr>> {
    let lookup = resolve_addresses(&instance_network(), host).map_err(socket_error)?;
    let mut addresses = Vec::new();
    let next = || lookup.resolve_next_address();
    while let Some(address) = finish(next, lookup.subscribe(), deadline)? {
        addresses.push(match address {
            IpAddress::Ipv4(octets) => IpAddr::from(<[u8; 4]>::from(octets)),
            IpAddress::Ipv6(segments) => IpAddr::from(<[u16; 8]>::from(segments)),
        });
    }
    Ok(addresses)
}

/// Holds its handles until it is dropped. Only `connect` and `wait` block.
pub(super) struct Socket(Option<Handles>);

/// Each must be dropped before those that follow it.
struct Handles {
    /// Kept, since a server waits for the same sockets again and again.
    readable: OnceCell<Pollable>,
    input: InputStream,
    output: OutputStream,
    socket: TcpSocket,
}

impl Socket {
    pub fn connect(address: SocketAddr, deadline: Deadline) -> io::Result<Self> {
        let (family, address) = wasi_address(address);
        let socket = create_tcp_socket(family).map_err(socket_error)?;
        let started = socket.start_connect(&instance_network(), address);
        started.map_err(socket_error)?;
        let (input, output) = finish(|| socket.finish_connect(), socket.subscribe(), deadline)?;
        Ok(Self::new(socket, input, output))
    }

    fn new(socket: TcpSocket, input: InputStream, output: OutputStream) -> Self {
        LINGERING.with_borrow_mut(|sockets| sockets.retain(Handles::is_writing));
        // The connection works without these.
        let _ = socket.set_keep_alive_idle_time(KEEP_ALIVE.as_nanos() as u64);
        let _ = socket.set_keep_alive_enabled(true);
        Self(Some(Handles {
            readable: OnceCell::new(),
            input,
            output,
            socket,
        }))
    }

    /// What has arrived, which may be nothing, or `None` at the end.
    pub fn read(&mut self, most: usize) -> io::Result<Option<Vec<u8>>> {
        match self.handles().input.read(most as u64) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(StreamError::Closed) => Ok(None),
            Err(error) => Err(stream_error(error)),
        }
    }

    pub fn has_room(&mut self) -> io::Result<bool> {
        Ok(self.room()? > 0)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.room()?.min(bytes.len());
        if count > 0 {
            let written = self.handles().output.write(&bytes[..count]);
            written.map_err(stream_error)?;
        }
        Ok(count)
    }

    pub fn wait(&mut self, read: bool, write: bool, deadline: Deadline) {
        let read = read.then(|| self.readable());
        let write = write.then(|| self.handles().output.subscribe());
        wait(read.into_iter().chain(&write), deadline);
    }

    pub fn end_writes(&mut self) {
        let _ = self.handles().socket.shutdown(ShutdownType::Send);
    }

    fn readable(&self) -> &Pollable {
        let handles = self.handles();
        handles.readable.get_or_init(|| handles.input.subscribe())
    }

    fn room(&self) -> io::Result<usize> {
        let room = self.handles().output.check_write().map_err(stream_error)?;
        Ok(room.try_into().unwrap_or(usize::MAX))
    }

    fn handles(&self) -> &Handles {
        self.0.as_ref().expect("only `drop` takes the handles")
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let Some(mut handles) = self.0.take() else {
            return;
        };
        handles.readable.take();
        let _ = handles.socket.shutdown(ShutdownType::Both);
        if handles.is_writing() {
            LINGERING.with_borrow_mut(|sockets| {
                if sockets.len() == MAX_LINGERING {
                    // This waits, at worst until `limits.call` ends the instance and frees them all.
                    sockets.remove(0);
                }
                sockets.push(handles);
            });
        }
    }
}

impl Handles {
    fn is_writing(&self) -> bool {
        matches!(self.output.check_write(), Ok(0))
    }
}

pub(super) struct Acceptor {
    /// It must be dropped before the socket.
    has_caller: Pollable,
    socket: TcpSocket,
}

impl Acceptor {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let (family, address) = wasi_address(address);
        let socket = create_tcp_socket(family).map_err(socket_error)?;
        let never = Deadline::after(Duration::MAX);
        let started = socket.start_bind(&instance_network(), address);
        started.map_err(socket_error)?;
        finish(|| socket.finish_bind(), socket.subscribe(), never)?;
        let _ = socket.set_listen_backlog_size(BACKLOG);
        socket.start_listen().map_err(socket_error)?;
        finish(|| socket.finish_listen(), socket.subscribe(), never)?;
        Ok(Self {
            has_caller: socket.subscribe(),
            socket,
        })
    }

    /// An error is of one caller, who has left, or of a shortage that will pass.
    pub fn accept(&self) -> Option<Socket> {
        let (socket, input, output) = self.socket.accept().ok()?;
        Some(Socket::new(socket, input, output))
    }
}

/// Waits, and gives the indices of those that are ready. The acceptor's follows the sockets'.
pub(super) fn ready(
    sockets: &[&Socket],
    acceptor: Option<&Acceptor>,
    deadline: Deadline,
) -> Vec<usize> {
    let events = sockets.iter().map(|socket| socket.readable());
    wait(events.chain(acceptor.map(|it| &it.has_caller)), deadline)
}

/// Repeats the second half of one of WASI's operations until it is done.
fn finish<T>(
    attempt: impl Fn() -> Result<T, ErrorCode>,
    ready: Pollable,
    deadline: Deadline,
) -> io::Result<T> {
    loop {
        match attempt() {
            Err(ErrorCode::WouldBlock) if deadline.has_passed() => {
                return Err(socket_error(ErrorCode::Timeout));
            }
            Err(ErrorCode::WouldBlock) => drop(wait([&ready], deadline)),
            outcome => return outcome.map_err(socket_error),
        }
    }
}

fn wait<'a>(events: impl IntoIterator<Item = &'a Pollable>, deadline: Deadline) -> Vec<usize> {
    let timer = subscribe_duration(deadline.left().as_nanos() as u64);
    let mut events: Vec<&Pollable> = events.into_iter().collect();
    events.push(&timer);
    let ready = poll(&events).into_iter().map(|index| index as usize);
    ready.filter(|index| index + 1 < events.len()).collect()
}

fn wasi_address(address: SocketAddr) -> (IpAddressFamily, IpSocketAddress) {
    let port = address.port();
    match address.ip() {
        IpAddr::V4(ip) => {
            let address = ip.octets().into();
            let address = IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address });
            (IpAddressFamily::Ipv4, address)
        }
        IpAddr::V6(ip) => {
            let address = IpSocketAddress::Ipv6(Ipv6SocketAddress {
                port,
                address: ip.segments().into(),
                flow_info: 0,
                scope_id: 0,
            });
            (IpAddressFamily::Ipv6, address)
        }
    }
}

fn socket_error(code: ErrorCode) -> io::Error {
    match code {
        ErrorCode::AccessDenied => ErrorKind::PermissionDenied.into(),
        ErrorCode::AddressInUse => ErrorKind::AddrInUse.into(),
        ErrorCode::AddressNotBindable => ErrorKind::AddrNotAvailable.into(),
        ErrorCode::Timeout => ErrorKind::TimedOut.into(),
        ErrorCode::ConnectionRefused => ErrorKind::ConnectionRefused.into(),
        ErrorCode::ConnectionReset => ErrorKind::ConnectionReset.into(),
        ErrorCode::ConnectionAborted => ErrorKind::ConnectionAborted.into(),
        ErrorCode::RemoteUnreachable => ErrorKind::HostUnreachable.into(),
        ErrorCode::InvalidArgument => {
            io::Error::new(ErrorKind::InvalidInput, "not a valid host and port")
        }
        ErrorCode::NameUnresolvable
        | ErrorCode::TemporaryResolverFailure
        | ErrorCode::PermanentResolverFailure => {
            io::Error::new(ErrorKind::NotFound, "the name cannot be resolved")
        }
        other => io::Error::other(other.name()),
    }
}

fn stream_error(error: StreamError) -> io::Error {
    match error {
        StreamError::Closed => io::Error::new(ErrorKind::BrokenPipe, "the connection is closed"),
        StreamError::LastOperationFailed(_) => io::Error::new(
            ErrorKind::ConnectionReset,
            "the connection was reset or lost",
        ),
    }
}
