use std::time::Duration;
use std::{fmt, io};

use crate::context::authority;
use crate::net::{Stream, Tls, TlsError, TlsErrorKind};
use crate::{Error, Result, code};

/// Where and how to connect. It shows as `host:port`.
#[derive(Clone, Debug)]
pub struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls: Option<Tls>,
    pub(crate) timeout: Duration,
}

impl Server {
    /// Connects in the clear, with `timeout` set for reads and writes.
    pub fn connect(&self) -> Result<Stream> {
        Stream::connect(&self.host, self.port, self.timeout).map_err(|error| {
            let message = format!("cannot connect to {self}: {error}");
            match error.kind() {
                io::ErrorKind::InvalidInput => Error::invalid_config(message),
                _ => Error::transient(code::UNAVAILABLE, message),
            }
        })
    }

    /// Starts TLS if the settings call for it, and otherwise does nothing.
    pub fn start_tls(&self, stream: &mut Stream) -> Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        stream.start_tls(tls).map_err(|error| self.error(error))
    }

    /// Whether the settings call for TLS.
    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The setting `timeout`.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// For a server that declines the protocol's request for TLS.
    pub fn offers_no_tls(&self) -> Error {
        let message = format!(
            "{self} does not offer TLS; turn it on there, or set `tls = false` to connect in the clear"
        );
        Error::fatal(code::TLS_FAILED, message)
    }

    /// What a failed read or write means: transient, unless TLS failed in a way that will recur.
    pub fn error(&self, error: io::Error) -> Error {
        let advice = TlsError::of(&error).and_then(|error| advice(error.kind));
        if let Some(advice) = advice {
            let message = format!("TLS with {self} failed: {error}; {advice}");
            return Error::fatal(code::TLS_FAILED, message);
        }
        let message = match error.kind() {
            io::ErrorKind::TimedOut => {
                format!("{self} is silent: {error}; if it is only slow, raise `timeout`")
            }
            io::ErrorKind::UnexpectedEof => format!("{self} closed the connection"),
            _ => format!("lost the connection to {self}: {error}"),
        };
        Error::transient(code::UNAVAILABLE, message)
    }
}

fn advice(kind: TlsErrorKind) -> Option<&'static str> {
    Some(match kind {
        TlsErrorKind::UnknownIssuer | TlsErrorKind::InvalidCa => {
            "set `ca_file` or `ca` to the certificate of the authority that signed the server's, \
             or to the server's own"
        }
        TlsErrorKind::WrongName | TlsErrorKind::InvalidName => {
            "put a name that the certificate has in `url`, or in `server_name`; if it has none, \
             set `ca_file` to the server's own certificate"
        }
        TlsErrorKind::Expired => "renew the certificate, or correct this machine's clock",
        TlsErrorKind::BadCertificate => "give the server a new certificate",
        TlsErrorKind::NotTls => "check the port in `url`, and whether the server has TLS turned on",
        TlsErrorKind::Incompatible => {
            "the server must accept TLS 1.2 or 1.3 for this name; if it asks for a client \
             certificate, set `client_cert_file` and `client_key_file`"
        }
        TlsErrorKind::ClientCertRefused => {
            "set `client_cert_file` to a certificate that has not expired, from an authority that \
             the server trusts, followed by any intermediate ones"
        }
        _ => return None,
    })
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&authority(&self.host, self.port))
    }
}
