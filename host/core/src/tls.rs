//! Decides which servers to believe, and what to show to those that ask who we are.

use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// Several times a system's whole bundle.
const MAX_PEM_BYTES: usize = 1 << 20;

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

/// Why a client certificate cannot be used. The texts quote nothing.
pub enum BadClient {
    Cert(String),
    Key(String),
}

/// Like `config`, but shows `cert` to a server that asks. Both it and its `key` are PEM.
pub fn with_client_cert(
    config: &ClientConfig,
    cert: &str,
    key: &str,
) -> Result<Arc<ClientConfig>, BadClient> {
    let chain = certificates(cert).map_err(BadClient::Cert)?;
    let key = private_key(key).map_err(BadClient::Key)?;
    let refuse = |why: &str| BadClient::Key(why.to_owned());
    let key = (config.crypto_provider().key_provider.load_private_key(key)).map_err(|_| {
        refuse("it must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")
    })?;
    // The check that rustls has would refuse version 1 certificates, which servers take and
    // `openssl x509 -req` has long made.
    if let Some(public) = key.public_key()
        && !chain[0].windows(public.len()).any(|part| *part == *public)
    {
        return Err(refuse(
            "it is not the key of the client certificate, which has to be the first in its file",
        ));
    }
    let mut config = config.clone();
    let certified = SingleCertAndKey::from(CertifiedKey::new(chain, key));
    config.client_auth_cert_resolver = Arc::new(certified);
    Ok(Arc::new(config))
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    if pem.contains("BEGIN ENCRYPTED") || pem.contains("4,ENCRYPTED") {
        return Err(
            "it is encrypted; `openssl pkey -in FILE` gives it without a passphrase".into(),
        );
    }
    PrivateKeyDer::from_pem_slice(tidy(pem)?.as_bytes()).map_err(|_| {
        "it holds no whole private key; `openssl pkey -in FILE` turns other forms into PEM".into()
    })
}

/// Editors add byte order marks, and text in a pipeline file is often indented.
fn tidy(pem: &str) -> Result<String, String> {
    if pem.len() > MAX_PEM_BYTES {
        return Err(format!("it has more than {MAX_PEM_BYTES} bytes"));
    }
    let lines = pem.split(['\r', '\n', '\u{feff}']).map(str::trim);
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// Its errors quote nothing, as the text may hold a private key too.
fn certificates(pem: &str) -> Result<Certificates, String> {
    let pem = tidy(pem)?;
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
