//! Puts rustls's errors into the contract's codes, and into plain words.

use std::fmt::Display;

use penstock_core::tls as trust;
use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError, ClientConnection, Error};

use crate::convert::{MAX_TEXT_BYTES, cut};
use crate::wire::tls::Fault;

pub(super) fn new(code: &str, message: impl Display) -> Fault {
    Fault {
        code: code.to_owned(),
        // It may quote the names in a certificate, which the server chooses.
        message: cut(message.to_string(), MAX_TEXT_BYTES / 4),
    }
}

pub(super) fn broken(why: impl Display) -> Fault {
    new("broken", why)
}

pub(super) fn explain(error: Error, connection: &ClientConnection) -> Fault {
    match error {
        Error::InvalidCertificate(error) => certificate(error),
        Error::InvalidMessage(_) if connection.protocol_version().is_none() => {
            new("not-tls", "the server's answer is not TLS")
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            new("incompatible", "the server wants a client certificate")
        }
        Error::PeerIncompatible(_)
        | Error::AlertReceived(
            Alert::HandshakeFailure
            | Alert::ProtocolVersion
            | Alert::InsufficientSecurity
            | Alert::UnrecognisedName
            | Alert::BadCertificate,
        ) => new("incompatible", error),
        _ => broken(error),
    }
}

fn certificate(error: CertificateError) -> Fault {
    use CertificateError::*;
    let unknown = |why| new("unknown-issuer", format!("the server's certificate {why}"));
    match &error {
        // An authority of the same name with another key gives a bad signature.
        UnknownIssuer | BadSignature => unknown("is not from a trusted authority"),
        _ if trust::is_an_authority(&error) => unknown("is self-signed, or that of an authority"),
        _ if trust::has_no_names(&error) => new(
            "wrong-name",
            "the server's certificate names no host, so only that certificate itself can be trusted, and not its authority",
        ),
        NotValidForName | NotValidForNameContext { .. } => new("wrong-name", error),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            new("expired", error)
        }
        _ => new(
            "bad-certificate",
            format!("the server's certificate is not valid: {error}"),
        ),
    }
}
