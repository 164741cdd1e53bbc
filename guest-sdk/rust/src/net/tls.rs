//! What TLS trusts, and how it fails.

use std::{fmt, io};

use crate::bindings::tls::{Fault, Received, Session};

/// What a server must prove. There is no way to turn verification off.
#[derive(Clone)]
pub struct Tls {
    server_name: String,
    ca: Option<String>,
    /// A certificate and its key.
    client: Option<(String, String)>,
}

/// It leaves out the key.
impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Tls({})", self.server_name)
    }
}

impl Tls {
    /// Asks for a certificate for this host name or IP address, from a public authority. The name
    /// need not be the one that was connected to.
    pub fn new(server_name: impl Into<String>) -> Self {
        Self {
            server_name: server_name.into(),
            ca: None,
            client: None,
        }
    }

    /// Trusts these PEM certificates in place of the public authorities. A server's own
    /// self-signed certificate will do.
    #[must_use]
    pub fn with_ca(mut self, pem: impl Into<String>) -> Self {
        self.ca = Some(pem.into());
        self
    }

    /// Shows this certificate to a server that asks for one. `cert` may go on with intermediate
    /// certificates, and `key` is its private key, unencrypted. Both are PEM.
    #[must_use]
    pub fn with_client_cert(mut self, cert: impl Into<String>, key: impl Into<String>) -> Self {
        self.client = Some((cert.into(), key.into()));
        self
    }

    /// Finds a bad name, CA, certificate or key without a connection. Natively it finds nothing.
    pub fn check(&self) -> Result<(), TlsError> {
        match self.start() {
            Ok(_) => Ok(()),
            Err(error) => TlsError::of(&error).cloned().map_or(Ok(()), Err),
        }
    }

    pub(super) fn start(&self) -> io::Result<Box<dyn Cipher>> {
        if cfg!(not(target_os = "wasi")) {
            let why = "TLS is done by the host, so it works only in a plugin that Penstock runs";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let (name, ca) = (&self.server_name, self.ca.as_deref());
        let session = match &self.client {
            Some((cert, key)) => Session::start_with_cert(name, ca, cert, key),
            None => Session::start(name, ca),
        };
        Ok(Box::new(session.map_err(error)?))
    }
}

/// Why TLS failed. It comes inside an [`io::Error`] of the kind `InvalidData`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsError {
    /// What to branch on.
    pub kind: TlsErrorKind,
    /// What to tell a person.
    pub message: String,
}

/// The ways in which TLS fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsErrorKind {
    /// The CA is not a list of PEM certificates.
    InvalidCa,
    /// The server name is neither a host name nor an IP address.
    InvalidName,
    /// The client's certificate is not a list of PEM certificates.
    InvalidClientCert,
    /// The client's key cannot be read, or is not that of its certificate.
    InvalidClientKey,
    /// The server does not accept the client's certificate.
    ClientCertRefused,
    /// The certificate does not come from a trusted authority.
    UnknownIssuer,
    /// The certificate is for another name.
    WrongName,
    /// The certificate has expired, or is not valid yet.
    Expired,
    /// The certificate has some other flaw.
    BadCertificate,
    /// The server answered with something other than TLS.
    NotTls,
    /// The server insists on what it was not offered, such as a client certificate.
    Incompatible,
    /// Anything else, such as damaged data. Another connection may work.
    Broken,
}

impl TlsError {
    /// The TLS failure behind an error from a [`Stream`](super::Stream), if it is one.
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for TlsError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for TlsError {}

impl From<TlsError> for io::Error {
    fn from(error: TlsError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// A session in the host. It is behind a trait so that a plugin which never starts one does not
/// import the interface.
pub(super) trait Cipher: Send {
    fn receive(&mut self, ciphertext: &[u8]) -> io::Result<Received>;
    fn send(&mut self, plaintext: &[u8]) -> io::Result<Vec<u8>>;
    fn close(&mut self) -> Vec<u8>;
}

impl Cipher for Session {
    fn receive(&mut self, ciphertext: &[u8]) -> io::Result<Received> {
        Session::receive(self, ciphertext).map_err(error)
    }

    fn send(&mut self, plaintext: &[u8]) -> io::Result<Vec<u8>> {
        Session::send(self, plaintext).map_err(error)
    }

    fn close(&mut self) -> Vec<u8> {
        Session::close(self)
    }
}

fn error(Fault { code, message }: Fault) -> io::Error {
    let kind = match code.as_str() {
        "invalid-ca" => TlsErrorKind::InvalidCa,
        "invalid-name" => TlsErrorKind::InvalidName,
        "invalid-client-cert" => TlsErrorKind::InvalidClientCert,
        "invalid-client-key" => TlsErrorKind::InvalidClientKey,
        "client-cert-refused" => TlsErrorKind::ClientCertRefused,
        "unknown-issuer" => TlsErrorKind::UnknownIssuer,
        "wrong-name" => TlsErrorKind::WrongName,
        "expired" => TlsErrorKind::Expired,
        "bad-certificate" => TlsErrorKind::BadCertificate,
        "not-tls" => TlsErrorKind::NotTls,
        "incompatible" => TlsErrorKind::Incompatible,
        _ => TlsErrorKind::Broken,
    };
    TlsError { kind, message }.into()
}
