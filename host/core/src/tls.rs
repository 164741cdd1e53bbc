//! Decides which servers to believe.

use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// Several times a system's whole bundle.
const MAX_CA_BYTES: usize = 1 << 20;

type Certificates = Vec<CertificateDer<'static>>;

/// Trusts the certificates in `ca`, or else the public authorities. An error is about `ca`.
pub fn client_config(ca: Option<&str>) -> Result<Arc<ClientConfig>, String> {
    static PUBLIC: LazyLock<Result<Arc<ClientConfig>, String>> = LazyLock::new(|| {
        let roots = webpki_roots::TLS_SERVER_ROOTS.iter().cloned();
        trusting(roots.collect(), Vec::new())
    });
    let Some(ca) = ca else {
        return PUBLIC.clone();
    };
    let given = certificates(ca)?;
    let mut roots = RootCertStore::empty();
    for (certificate, number) in given.iter().zip(1..) {
        let added = roots.add(certificate.clone());
        added.map_err(|_| format!("certificate {number} in it is damaged"))?;
    }
    trusting(roots, given)
}

/// Its errors quote nothing, as the text may hold a private key too.
fn certificates(pem: &str) -> Result<Certificates, String> {
    if pem.len() > MAX_CA_BYTES {
        return Err(format!("it has more than {MAX_CA_BYTES} bytes"));
    }
    // Editors add byte order marks, and text in a pipeline file is often indented.
    let lines = pem.split(['\r', '\n', '\u{feff}']).map(str::trim);
    let pem = lines.collect::<Vec<_>>().join("\n");
    let mut found = Vec::new();
    for (certificate, number) in CertificateDer::pem_slice_iter(pem.as_bytes()).zip(1..) {
        found.push(certificate.map_err(|_| format!("certificate {number} in it is damaged"))?);
    }
    if found.is_empty() {
        return Err("it has no line `-----BEGIN CERTIFICATE-----`; \
                    `openssl x509 -in FILE` turns other forms into PEM"
            .to_owned());
    }
    Ok(found)
}

fn trusting(roots: RootCertStore, given: Certificates) -> Result<Arc<ClientConfig>, String> {
    // The other provider would add a C library to the build.
    #[allow(deprecated)]
    let provider = Arc::new(ring::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let usual = usual.build().map_err(|why| why.to_string())?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|why| why.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, given }))
        .with_no_client_auth();
    // Tickets would be shared between plugins.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// Whether the fault found is that the server's own certificate is marked as an authority's.
/// rustls has no case for that, and passes on the error of the library beneath it.
pub fn is_an_authority(error: &CertificateError) -> bool {
    matches!(error, CertificateError::Other(why) if format!("{:?}", why.0) == "CaUsedAsEndEntity")
}

pub fn has_no_names(error: &CertificateError) -> bool {
    matches!(error, CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty())
}

/// A certificate's dates are checked before any of these faults is found.
fn is_met_by_a_pin(error: &CertificateError) -> bool {
    use CertificateError::{BadSignature, UnknownIssuer};
    matches!(error, UnknownIssuer | BadSignature) || is_an_authority(error) || has_no_names(error)
}

/// The usual checks, unless the user has pinned the server's certificate by giving that very one as
/// trusted. Then it needs no issuer, and may be marked as an authority's, as by `openssl req -x509`.
/// If it has no names, as one that a server makes for itself, it stands for any.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    given: Certificates,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (self.usual).verify_server_cert(certificate, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(error))
                if is_met_by_a_pin(&error) && self.given.contains(certificate) =>
            {
                match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
                    Err(Error::InvalidCertificate(error)) if has_no_names(&error) => Ok(()),
                    verdict => verdict,
                }
                .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.usual).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.usual).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
