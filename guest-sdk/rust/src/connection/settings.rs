use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{Server, Url};
use crate::net::{Tls, TlsErrorKind};
use crate::{Context, Error, Period, Result};

/// Half of the default `limits.call`, so that the plugin can say what it waited for.
const DEFAULT_TIMEOUT: Period = Period(Duration::from_secs(30));

/// The host takes no more.
const MAX_PEM_BYTES: u64 = 1 << 20;

/// TLS and the timeout, to be flattened into a connector's settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")] // Or it would become the description of the connector's settings.
pub struct Settings {
    /// Whether to use TLS. By default it is used unless the host is loopback and no other
    /// setting of TLS is given.
    pub tls: Option<bool>,
    /// The certificates to trust in place of the public authorities, as PEM text. The server's own
    /// will do.
    pub ca: Option<String>,
    /// A file that holds `ca`. It needs a `read` grant.
    pub ca_file: Option<String>,
    /// The certificate to show to a server that asks for one, and any intermediate ones, as PEM
    /// text. It may hold the key too.
    pub client_cert: Option<String>,
    /// A file that holds `client_cert`. It needs a `read` grant.
    pub client_cert_file: Option<String>,
    /// The private key of `client_cert`, as PEM text that is not encrypted.
    pub client_key: Option<String>,
    /// A file that holds `client_key`. It needs a `read` grant.
    pub client_key_file: Option<String>,
    /// The name that the server's certificate must have, if not the host in `url`.
    pub server_name: Option<String>,
    /// How long to wait for a connection, or for a server that has gone silent.
    #[serde(default = "default_timeout", deserialize_with = "timeout")]
    pub timeout: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tls: None,
            ca: None,
            ca_file: None,
            client_cert: None,
            client_cert_file: None,
            client_key: None,
            client_key_file: None,
            server_name: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

impl Settings {
    /// Has the scheme decide on TLS, unless `tls` turns it on. `secure` is the one that asks for it.
    pub fn follow_scheme(&mut self, url: &Url, secure: &str) -> Result<()> {
        let is_secure = url.scheme == secure;
        if !*self.tls.get_or_insert(is_secure) && is_secure {
            let why = format!("it contradicts {secure}:// in `url`; remove it");
            return Err(Error::invalid_setting("tls", why));
        }
        Ok(())
    }

    /// Checks the settings, the certificates and the grants, and connects to nothing.
    pub fn server(&self, host: &str, port: u16, context: &Context) -> Result<Server> {
        if self.timeout.0.is_zero() {
            let why = "it must be more than zero";
            return Err(Error::invalid_setting("timeout", why));
        }
        let for_tls = [
            ("ca", &self.ca),
            ("ca_file", &self.ca_file),
            ("client_cert", &self.client_cert),
            ("client_cert_file", &self.client_cert_file),
            ("client_key", &self.client_key),
            ("client_key_file", &self.client_key_file),
            ("server_name", &self.server_name),
        ];
        let for_tls = for_tls.iter().find(|(_, value)| value.is_some());
        let uses_tls = self.tls.unwrap_or(for_tls.is_some() || !is_loopback(host));
        if let (false, Some((name, _))) = (uses_tls, for_tls) {
            let why = "it has no use without TLS; remove it, or turn TLS on";
            return Err(Error::invalid_setting(name, why));
        }
        context.require_net(host, port)?;
        Ok(Server {
            host: host.to_owned(),
            port,
            tls: uses_tls.then(|| self.trust(host, context)).transpose()?,
            timeout: self.timeout.0,
        })
    }

    fn trust(&self, host: &str, context: &Context) -> Result<Tls> {
        let pem = |name, text, path| pem_setting(name, text, path, context);
        let ca = pem("ca", &self.ca, &self.ca_file)?;
        let cert = pem("client_cert", &self.client_cert, &self.client_cert_file)?;
        let key = pem("client_key", &self.client_key, &self.client_key_file)?;
        let key = key.or_else(|| cert.clone().filter(|(_, pem)| pem.contains("PRIVATE KEY-")));
        let mut tls = Tls::new(self.server_name.as_deref().unwrap_or(host));
        if let Some((_, ca)) = &ca {
            tls = tls.with_ca(ca);
        }
        match (&cert, &key) {
            (Some((_, cert)), Some((_, key))) => tls = tls.with_client_cert(cert, key),
            (Some((setting, _)), None) => {
                let why = "it needs its private key; set `client_key_file` or `client_key`";
                return Err(Error::invalid_setting(setting, why));
            }
            (None, Some((setting, _))) => {
                let why = "it needs its certificate; set `client_cert_file` or `client_cert`";
                return Err(Error::invalid_setting(setting, why));
            }
            (None, None) => {}
        }
        tls.check().map_err(|error| {
            let setting = match (error.kind, &ca, &cert, &key) {
                (TlsErrorKind::InvalidCa, Some((setting, _)), ..)
                | (TlsErrorKind::InvalidClientCert, _, Some((setting, _)), _)
                | (TlsErrorKind::InvalidClientKey, .., Some((setting, _))) => setting,
                _ if self.server_name.is_some() => "server_name",
                _ => "url",
            };
            Error::invalid_setting(setting, error)
        })?;
        Ok(tls)
    }
}

/// Reads a pair of settings such as `ca` and `ca_file`, where `name` is the first. Gives the name
/// of the one that is set, and the PEM text.
pub fn pem_setting(
    name: &str,
    text: &Option<String>,
    path: &Option<String>,
    context: &Context,
) -> Result<Option<(String, String)>> {
    let file = format!("{name}_file");
    let refuse = |why| Err(Error::invalid_setting(name, why));
    match (text, path) {
        (Some(_), Some(_)) => refuse(format!("set it or `{file}`, not both")),
        (Some(text), None) if !text.contains("-----BEGIN") => {
            refuse(format!("it is not PEM text; for a path, use `{file}`"))
        }
        (Some(text), None) => Ok(Some((name.to_owned(), text.clone()))),
        (None, Some(path)) => read_pem(&file, path, context).map(|pem| Some((file, pem))),
        (None, None) => Ok(None),
    }
}

fn read_pem(setting: &str, path: &str, context: &Context) -> Result<String> {
    context.require_read(path)?;
    let refuse = |why| Error::invalid_setting(setting, why);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("cannot read {path:?}: {error}")))?;
    if bytes.len() as u64 > MAX_PEM_BYTES {
        return Err(refuse(format!("{path:?} is larger than 1 MiB")));
    }
    // PEM is ASCII, so this undoes UTF-16 and drops byte order marks.
    bytes.retain(|&byte| byte != 0 && byte.is_ascii());
    Ok(bytes.into_iter().map(char::from).collect())
}

fn is_loopback(host: &str) -> bool {
    let address = host.parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

fn default_timeout() -> Period {
    DEFAULT_TIMEOUT
}

/// The error of a flattened field does not otherwise name it.
fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Period, D::Error> {
    Period::deserialize(deserializer).map_err(|why| de::Error::custom(format!("`timeout`: {why}")))
}
