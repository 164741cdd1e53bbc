//! The `tls` import. It turns bytes into bytes and touches no socket, so it needs no grant and
//! never waits, and its work counts towards the caller's `limits.cpu`.

use std::fmt::Display;
use std::io::{ErrorKind, Read as _, Write as _};
use std::sync::Arc;

use penstock_core::tls::{self as trust, BadClient};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{
    AlertDescription as Alert, CertificateError, ClientConfig, ClientConnection, Error,
};
use wasmtime::component::{Resource, ResourceTable};

pub use self::penstock::plugin::https;
use self::penstock::plugin::tls::{self, Phase, Received};
pub use self::penstock::plugin::tls::{Fault, add_to_linker};
use crate::limits::{MAX_BUFFER_BYTES, MAX_TEXT_BYTES, cut};

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "https-client",
    imports: { default: trappable },
    with: { "penstock:plugin/tls.session": Session },
});

/// What rustls can hold, in buffers: a message that is arriving, the server's certificates, the
/// handshake so far, and keys. A session takes a handle for each, and more for its PEM texts.
const SESSION_HANDLES: usize = 4;

/// The outer error is a trap.
type Answer<T> = wasmtime::Result<Result<T, Fault>>;

/// A client's certificate and its key.
type Client<'a> = Option<[&'a str; 2]>;

pub struct Session {
    /// A fault frees the connection, and is the answer to every later call.
    connection: Result<ClientConnection, Fault>,
    has_cert: bool,
    /// The handles that it takes besides its own.
    ballast: Vec<Resource<()>>,
}

impl tls::Host for ResourceTable {}

impl tls::HostSession for ResourceTable {
    fn start(&mut self, server_name: String, ca: Option<String>) -> Answer<Resource<Session>> {
        start(self, server_name, ca.as_deref(), None)
    }

    fn start_with_cert(
        &mut self,
        server_name: String,
        ca: Option<String>,
        cert: String,
        key: String,
    ) -> Answer<Resource<Session>> {
        start(self, server_name, ca.as_deref(), Some([&cert, &key]))
    }

    fn receive(&mut self, session: Resource<Session>, ciphertext: Vec<u8>) -> Answer<Received> {
        let session = self.get_mut(&session)?;
        let has_cert = session.has_cert;
        session.step(&ciphertext, |it, bytes| receive(it, bytes, has_cert))
    }

    fn send(&mut self, session: Resource<Session>, plaintext: Vec<u8>) -> Answer<Vec<u8>> {
        self.get_mut(&session)?.step(&plaintext, send)
    }

    fn close(&mut self, session: Resource<Session>) -> wasmtime::Result<Vec<u8>> {
        let Ok(connection) = &mut self.get_mut(&session)?.connection else {
            return Ok(Vec::new());
        };
        connection.send_close_notify();
        Ok(outgoing(connection))
    }

    fn drop(&mut self, session: Resource<Session>) -> wasmtime::Result<()> {
        for handle in self.delete(session)?.ballast {
            self.delete(handle)?;
        }
        Ok(())
    }
}

impl Session {
    fn step<T>(
        &mut self,
        bytes: &[u8],
        act: impl FnOnce(&mut ClientConnection, &[u8]) -> Result<T, Fault>,
    ) -> Answer<T> {
        if bytes.len() > MAX_BUFFER_BYTES {
            let why = format!("the plugin gave TLS more than {MAX_BUFFER_BYTES} bytes at once");
            return Err(penstock_core::Error::misbehaved(why).into());
        }
        let outcome = match &mut self.connection {
            Ok(connection) => act(connection, bytes),
            Err(fault) => Err(fault.clone()),
        };
        Ok(outcome.inspect_err(|fault| self.connection = Err(fault.clone())))
    }
}

fn start(
    table: &mut ResourceTable,
    server_name: String,
    ca: Option<&str>,
    client: Client,
) -> Answer<Resource<Session>> {
    let connection = match connect(server_name, ca, client) {
        Ok(connection) => Ok(connection),
        Err(fault) => return Ok(Err(fault)),
    };
    let texts = ca.into_iter().chain(client.into_iter().flatten());
    let handles = SESSION_HANDLES
        + texts
            .map(str::len)
            .sum::<usize>()
            .div_ceil(MAX_BUFFER_BYTES);
    let ballast = (1..handles).map(|_| table.push(()));
    let session = Session {
        connection,
        has_cert: client.is_some(),
        ballast: ballast.collect::<Result<_, _>>()?,
    };
    Ok(Ok(table.push(session)?))
}

fn connect(
    server_name: String,
    ca: Option<&str>,
    client: Client,
) -> Result<ClientConnection, Fault> {
    let why = "it is neither a host name nor an IP address";
    let name = ServerName::try_from(server_name).map_err(|_| fault("invalid-name", why))?;
    let mut connection = ClientConnection::new(config(ca, client)?, name).map_err(broken)?;
    // Each call takes out all that it put in.
    connection.set_buffer_limit(None);
    Ok(connection)
}

pub fn config(ca: Option<&str>, client: Client) -> Result<Arc<ClientConfig>, Fault> {
    let config = trust::client_config(ca).map_err(|why| fault("invalid-ca", why))?;
    let Some([cert, key]) = client else {
        return Ok(config);
    };
    trust::with_client_cert(&config, cert, key).map_err(|bad| match bad {
        BadClient::Cert(why) => fault("invalid-client-cert", why),
        BadClient::Key(why) => fault("invalid-client-key", why),
    })
}

fn receive(
    connection: &mut ClientConnection,
    mut ciphertext: &[u8],
    has_cert: bool,
) -> Result<Received, Fault> {
    let mut plaintext = Vec::with_capacity(ciphertext.len());
    let phase = loop {
        // An empty read would tell rustls that the socket has closed.
        if !ciphertext.is_empty() {
            connection.read_tls(&mut ciphertext).map_err(broken)?;
        }
        let processed = connection.process_new_packets();
        let is_opening = connection.protocol_version().is_none();
        processed.map_err(|error| explain(error, is_opening, has_cert))?;
        match connection.reader().read_to_end(&mut plaintext) {
            Ok(_) if connection.is_handshaking() => {
                return Err(broken("the server gave up the handshake"));
            }
            Ok(_) => break Phase::Ended,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(broken(error)),
            Err(_) if !ciphertext.is_empty() => {}
            Err(_) if connection.is_handshaking() => break Phase::Handshake,
            Err(_) => break Phase::Open,
        }
    };
    Ok(Received {
        plaintext,
        reply: outgoing(connection),
        phase,
    })
}

fn send(connection: &mut ClientConnection, plaintext: &[u8]) -> Result<Vec<u8>, Fault> {
    // rustls would keep it all until then.
    if connection.is_handshaking() {
        return Err(broken("`send` was called during the handshake"));
    }
    let written = connection.writer().write_all(plaintext);
    written.map_err(broken)?;
    Ok(outgoing(connection))
}

fn outgoing(connection: &mut ClientConnection) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Ok(1..) = connection.write_tls(&mut bytes) {}
    bytes
}

pub fn fault(code: &str, message: impl Display) -> Fault {
    Fault {
        code: code.to_owned(),
        // It may quote the names in a certificate, which the server chooses.
        message: cut(message.to_string(), MAX_TEXT_BYTES / 4),
    }
}

fn broken(why: impl Display) -> Fault {
    fault("broken", why)
}

/// Puts rustls's errors into the contract's codes, and into plain words.
pub fn explain(error: Error, is_opening: bool, has_cert: bool) -> Fault {
    match error {
        Error::InvalidCertificate(error) => certificate(error),
        Error::InvalidMessage(_) if is_opening => {
            fault("not-tls", "the server's answer is not TLS")
        }
        Error::AlertReceived(
            alert @ (Alert::AccessDenied
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) if has_cert => fault(
            "client-cert-refused",
            format!("the server refused the client certificate ({alert:?})"),
        ),
        Error::AlertReceived(Alert::CertificateRequired) => {
            fault("incompatible", "the server wants a client certificate")
        }
        Error::PeerIncompatible(_)
        | Error::AlertReceived(
            Alert::HandshakeFailure
            | Alert::ProtocolVersion
            | Alert::InsufficientSecurity
            | Alert::UnrecognisedName
            | Alert::BadCertificate,
        ) => fault("incompatible", error),
        _ => broken(error),
    }
}

fn certificate(error: CertificateError) -> Fault {
    use CertificateError::*;
    let about = |code, why: &str| fault(code, format!("the server's certificate {why}"));
    let unknown = |why| about("unknown-issuer", why);
    match &error {
        // An authority of the same name with another key gives a bad signature.
        UnknownIssuer | BadSignature => unknown("is not from a trusted authority"),
        _ if trust::is_an_authority(&error) => unknown("is self-signed, or that of an authority"),
        _ if trust::has_no_names(&error) => about(
            "wrong-name",
            "names no host, so only that certificate itself can be trusted, and not its authority",
        ),
        NotValidForName | NotValidForNameContext { .. } => fault("wrong-name", error),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            fault("expired", error)
        }
        _ => about("bad-certificate", &format!("is not valid: {error}")),
    }
}
