use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{
    ALL_VERSIONS, RootCertStore, ServerConfig, SupportedProtocolVersion, crypto,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// For `localhost` and `127.0.0.1`.
pub fn local() -> CertificateParams {
    CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap()
}

pub fn expired() -> CertificateParams {
    let mut params = local();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self::from_params(name, CertificateParams::default())
    }

    /// With a server's names, this is what `openssl req -x509` makes.
    pub fn from_params(name: &str, mut params: CertificateParams) -> Self {
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn server(&self, params: CertificateParams) -> Arc<ServerConfig> {
        self.server_of(params, ALL_VERSIONS)
    }

    pub fn server_of(
        &self,
        params: CertificateParams,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Arc<ServerConfig> {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        config(certificate.der(), &key, versions)
    }

    /// A server, and its own certificate as PEM.
    pub fn pinned(&self, params: CertificateParams) -> (Arc<ServerConfig>, String) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        (
            config(certificate.der(), &key, ALL_VERSIONS),
            certificate.pem(),
        )
    }

    /// A client's certificate and its key, as PEM.
    pub fn client(&self, params: CertificateParams) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        [certificate.pem(), key.serialize_pem()]
    }

    /// A server that insists on a client certificate from this authority.
    pub fn mutual(&self, versions: &[&'static SupportedProtocolVersion]) -> Arc<ServerConfig> {
        let (plain, mut roots) = (self.server(local()), RootCertStore::empty());
        roots.add(self.0.der().clone()).unwrap();
        let provider = plain.crypto_provider();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_cert_resolver(plain.cert_resolver.clone());
        Arc::new(config)
    }

    /// A server that shows the authority's own certificate.
    pub fn itself(&self) -> Arc<ServerConfig> {
        config(self.0.der(), self.0.key(), ALL_VERSIONS)
    }
}

fn config(
    certificate: &CertificateDer<'static>,
    key: &KeyPair,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ServerConfig> {
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[allow(deprecated, reason = "it is the provider that the host has")]
    let provider = crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key);
    Arc::new(config.unwrap())
}
