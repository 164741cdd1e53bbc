use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use super::Stream;
use super::deadline::Deadline;
use super::system::{self, Acceptor};
use crate::{Context, Error, Purpose, Result, code};

/// Takes TCP connections at an address that `allow.listen` grants. For HTTP, see `http::Server`.
///
/// Each connection takes four of a plugin's 1,024 handles, so keep to about 200 at once.
///
/// ```no_run
/// # use std::io::Read;
/// # use std::time::Duration;
/// # let context = penstock_sdk::testing::context(&[]);
/// use penstock_sdk::net::Listener;
///
/// let listener = Listener::open("127.0.0.1:5140".parse().unwrap(), &context)?;
/// let mut callers = Vec::new();
/// // In each turn:
/// let ready = listener.wait(&callers, true, Duration::from_millis(100));
/// for index in ready.streams {
///     let outcome = callers[index].read(&mut [0; 4096]);
/// }
/// callers.extend(listener.accept());
/// # Ok::<(), penstock_sdk::Error>(())
/// ```
pub struct Listener(Option<Acceptor>);

/// What [`Listener::wait`] found.
#[derive(Debug, Default)]
pub struct Ready {
    /// Whether a new caller may be there to accept.
    pub has_caller: bool,
    /// The indices of the streams that have something to read, or have ended.
    pub streams: Vec<usize>,
}

impl Listener {
    /// Checks the grant, and listens. A plugin that is opened for a check, to inspect or to replay
    /// leaves the address to the pipeline that may be running, and has no callers.
    pub fn open(address: SocketAddr, context: &Context) -> Result<Self> {
        context.require_listen(address)?;
        if let Purpose::Check | Purpose::Inspect | Purpose::Replay = context.purpose() {
            return Ok(Self(None));
        }
        let acceptor = Acceptor::bind(address).map_err(|error| {
            let message = format!("cannot listen on {address}: {error}");
            match error.kind() {
                ErrorKind::AddrInUse => Error::fatal(code::IN_USE, message)
                    .with_advice("stop the program that listens there, or choose another port"),
                ErrorKind::AddrNotAvailable => {
                    Error::invalid_config(message).with_advice("give an address of this machine")
                }
                ErrorKind::PermissionDenied => Error::invalid_config(message)
                    .with_advice("a port under 1024 needs a privilege, so choose a higher one"),
                _ => Error::transient(code::UNAVAILABLE, message),
            }
        })?;
        Ok(Self(Some(acceptor)))
    }

    /// A caller that is waiting, if any. Its timeouts are zero, so that it never holds up the others.
    pub fn accept(&self) -> Option<Stream> {
        Some(Stream::new(self.0.as_ref()?.accept()?, Duration::ZERO))
    }

    /// Waits at most `timeout`, which may be zero, until one of `streams` can be read or, with
    /// `wants_caller`, someone new calls.
    pub fn wait<'a>(
        &self,
        streams: impl IntoIterator<Item = &'a Stream>,
        wants_caller: bool,
        timeout: Duration,
    ) -> Ready {
        let (mut ready, mut indices, mut sockets) = (Ready::default(), Vec::new(), Vec::new());
        for (index, stream) in streams.into_iter().enumerate() {
            match stream.awaited_socket() {
                Some(socket) => {
                    indices.push(index);
                    sockets.push(socket);
                }
                None => ready.streams.push(index),
            }
        }
        let deadline = Deadline::after(match ready.streams.is_empty() {
            true => timeout,
            false => Duration::ZERO,
        });
        let acceptor = self.0.as_ref().filter(|_| wants_caller);
        for found in system::ready(&sockets, acceptor, deadline) {
            match indices.get(found) {
                Some(&index) => ready.streams.push(index),
                None => ready.has_caller = true,
            }
        }
        ready
    }
}
