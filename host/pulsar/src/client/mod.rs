//! Finds the broker that has a topic, and keeps one connection to each.

mod connection;
mod retries;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::tls::{self, BadClient};
use penstock_core::{Cause, Error, code};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsConnector, rustls};

pub(crate) use self::connection::command;
pub use self::connection::{Connection, Handle, Inbox, Key, PING, silence};
pub use self::retries::{HANDOVER, Retries};
use crate::errors::{failed_to, unavailable, unexpected};
use crate::protocol::proto::{self, LookupType};
use crate::settings::{Access, Address};
use crate::topic::Topic;

/// How often a topic is asked whether it has gained partitions.
pub const RECOUNT: Duration = Duration::from_secs(10);

/// As in the Java client.
const MAX_REDIRECTS: usize = 20;

/// Several times the size of a bundle of all public authorities.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Client {
    service: Vec<Address>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    tls: Option<TlsConnector>,
    pub timeout: Duration,
    connections: Mutex<HashMap<Route, Arc<Connection>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Route {
    /// To whichever host of `url` answers.
    Service,
    Direct(Address),
    /// To a broker behind the proxy that `url` names.
    Proxied(Address),
}

impl Client {
    /// Relative paths start at `folder`. This connects to nothing yet.
    pub async fn new(access: &Access, folder: &Path) -> Result<Self, Error> {
        let service = access.addresses();
        Ok(Self {
            tls: match service[0].tls {
                true => Some(connector(access, folder).await?),
                false => None,
            },
            service,
            token: access.token.clone(),
            token_file: access.token_file.as_ref().map(|path| folder.join(path)),
            timeout: access.timeout(),
            connections: Mutex::default(),
        })
    }

    /// With `create`, a broker that creates topics on demand may do so.
    pub async fn partitions(&self, topic: &Topic, create: bool) -> Result<Vec<Topic>, Error> {
        let asked = async {
            let connection = self.connection(Route::Service).await?;
            let question = |request_id| {
                command!(PartitionedMetadata, partition_metadata: proto::CommandPartitions {
                    topic: topic.in_full(),
                    request_id,
                    metadata_auto_creation_enabled: create,
                })
            };
            let answer = connection.ask(question).await?;
            answer.partition_metadata_response.ok_or_else(unexpected)
        };
        match asked.await {
            Ok(answer) => Ok(topic.partitions(answer.partitions())),
            Err(error) => Err(failed_to(&format!("find the topic {topic}"), error)),
        }
    }

    /// The connection to the broker that serves a partition.
    pub async fn broker_of(&self, partition: &Topic) -> Result<Arc<Connection>, Error> {
        let (mut connection, mut authoritative) = (self.connection(Route::Service).await?, false);
        for _ in 0..MAX_REDIRECTS {
            let question = |request_id| {
                command!(Lookup, lookup_topic: proto::CommandLookupTopic {
                    topic: partition.in_full(),
                    request_id,
                    authoritative: Some(authoritative),
                })
            };
            let answer = connection.ask(question).await?.lookup_topic_response;
            let answer = answer.ok_or_else(unexpected)?;
            connection = self.connection(self.route(&answer)?).await?;
            if answer.response() == LookupType::Connect {
                return Ok(connection);
            }
            authoritative = answer.authoritative();
        }
        Err(unavailable("the brokers keep pointing to each other"))
    }

    fn route(&self, answer: &proto::CommandLookupTopicResponse) -> Result<Route, Error> {
        let (url, kind) = match self.tls {
            Some(_) => (answer.broker_service_url_tls(), "with"),
            None => (answer.broker_service_url(), "without"),
        };
        let address = Address::parse_all(url).and_then(|mut all| all.pop());
        let address = address.ok_or_else(|| {
            let message = format!("the topic's broker has no address {kind} TLS; check `url`");
            Error::fatal(code::UNAVAILABLE, message)
        })?;
        Ok(match answer.proxy_through_service_url() {
            true => Route::Proxied(address),
            false => Route::Direct(address),
        })
    }

    async fn connection(&self, route: Route) -> Result<Arc<Connection>, Error> {
        // Those who wait here for a broker that is down should not each try it in turn.
        let patience = self.timeout * self.service.len() as u32;
        let connections = tokio::time::timeout(patience, self.connections.lock()).await;
        let mut connections = connections.map_err(|_| unavailable(silence(self.timeout)))?;
        connections.retain(|_, connection| !connection.has_failed());
        if let Some(connection) = connections.get(&route) {
            return Ok(connection.clone());
        }
        let (addresses, behind) = match &route {
            Route::Service => (&self.service[..], None),
            Route::Direct(broker) => (std::slice::from_ref(broker), None),
            Route::Proxied(broker) => (&self.service[..], Some(broker)),
        };
        let mut connected = Err(unexpected());
        for address in addresses {
            let attempt = tokio::time::timeout(self.timeout, self.connect(address, behind)).await;
            connected = attempt.unwrap_or_else(|_| {
                let why = silence(self.timeout);
                Err(unavailable(format!("{address} is out of reach: {why}")))
            });
            if !matches!(&connected, Err(error) if error.cause == Cause::Transient) {
                break;
            }
        }
        let connection = Arc::new(connected?);
        connections.insert(route, connection.clone());
        Ok(connection)
    }

    async fn connect(
        &self,
        address: &Address,
        behind: Option<&Address>,
    ) -> Result<Connection, Error> {
        let token = match &self.token_file {
            Some(path) => Some(read_text("token_file", path).await?),
            None => self.token.clone(),
        };
        let has_certificate =
            (self.tls.as_ref()).is_some_and(|it| it.config().client_auth_cert_resolver.has_certs());
        let method = (token.as_ref().map(|_| "token")).or(has_certificate.then_some("tls"));
        let hello = proto::CommandConnect {
            auth_method_name: method.map(str::to_owned),
            auth_data: token.map(|token| token.trim().into()),
            proxy_to_broker_url: behind.map(Address::to_string),
            ..Default::default()
        };
        let peer = address.to_string();
        let out_of_reach = |error| unavailable(format!("{address} is out of reach: {error}"));
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await;
        let stream = stream.map_err(out_of_reach)?;
        stream.set_nodelay(true).map_err(out_of_reach)?;
        let Some(tls) = &self.tls else {
            return Connection::open(stream, peer, hello, self.timeout).await;
        };
        let name = ServerName::try_from(address.host.clone())
            .map_err(|_| invalid(format!("no certificate can be for {address}")))?;
        let stream = tls.connect(name, stream).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(why)) => Error::fatal(
                    code::TLS_FAILED,
                    format!(
                        "the certificate of {address} is refused ({why}); it has to name that host, and `ca_file` its authority"
                    ),
                ),
                _ => unavailable(format!(
                    "TLS with {address} failed ({error}); check that the port takes TLS"
                )),
            }
        })?;
        Connection::open(stream, peer, hello, self.timeout).await
    }
}

async fn connector(access: &Access, folder: &Path) -> Result<TlsConnector, Error> {
    let pem = async |setting, text: &Option<String>, file: &Option<PathBuf>| match file {
        Some(path) => read_text(setting, &folder.join(path)).await.map(Some),
        None => Ok(text.clone()),
    };
    let ca = pem("ca_file", &access.ca, &access.ca_file).await?;
    let cert = pem(
        "client_cert_file",
        &access.client_cert,
        &access.client_cert_file,
    )
    .await?;
    let key = pem(
        "client_key_file",
        &access.client_key,
        &access.client_key_file,
    )
    .await?;
    let refuse = |name, why| invalid(format!("`{name}` or `{name}_file` cannot be used: {why}"));
    let config = tls::client_config(ca.as_deref()).map_err(|why| refuse("ca", why))?;
    let Some(cert) = &cert else {
        return Ok(config.into());
    };
    match tls::with_client_cert(&config, cert, key.as_ref().unwrap_or(cert)) {
        Ok(config) => Ok(config.into()),
        Err(BadClient::Cert(why)) => Err(refuse("client_cert", why)),
        Err(BadClient::Key(why)) => Err(refuse("client_key", why)),
    }
}

async fn read_text(setting: &str, path: &Path) -> Result<String, Error> {
    let path = path.to_owned();
    let read =
        tokio::task::spawn_blocking(move || penstock_core::text::read_text(&path, MAX_FILE_BYTES));
    let text = read.await.map_err(|_| Error::closed("runtime"))?;
    text.map_err(|why| invalid(format!("`{setting}`: {why}")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::fatal(code::INVALID_CONFIG, message)
}
