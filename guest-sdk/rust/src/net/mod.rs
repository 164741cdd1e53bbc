//! TCP connections with timeouts, TLS done by the host, and a [`Listener`] for sources that are called.
//!
//! ```no_run
//! use std::io::{Read, Write};
//! use std::time::Duration;
//!
//! use penstock_sdk::net::{Stream, Tls};
//!
//! let mut stream = Stream::connect("db.internal", 7000, Duration::from_secs(10))?;
//! stream.write_all(b"STARTTLS\n")?;
//! stream.read_exact(&mut [0; 3])?;
//! stream.start_tls(&Tls::new("db.internal"))?;
//!
//! stream.write_all(b"SUBSCRIBE\n")?;
//! if stream.wait_readable(Duration::from_millis(50))? {
//!     let count = stream.read(&mut [0; 4096])?;
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A plugin reaches only what `allow.net` grants, and listens only where `allow.listen` does.
//! Natively, as in unit tests, plain connections work and
//! TLS gives [`Unsupported`](std::io::ErrorKind::Unsupported).

mod deadline;
mod listener;
mod stream;
#[cfg_attr(target_os = "wasi", path = "wasi.rs")]
#[cfg_attr(not(target_os = "wasi"), path = "native.rs")]
mod system;
mod tls;

pub use listener::{Listener, Ready};
pub use stream::Stream;
pub use tls::{Tls, TlsError, TlsErrorKind};
