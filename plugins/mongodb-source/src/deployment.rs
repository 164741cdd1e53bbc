//! What `url` says, and finding the primary among its hosts.

use std::time::Duration;

use bson::{RawDocument, RawDocumentBuf, cstr, rawdoc};
use penstock_sdk::connection::{Server, Url};
use penstock_sdk::{Cause, Context, Error, Period, Result, code};

use crate::login::{EXTERNAL, Login, Mechanism, Scram, X509};
use crate::settings::Settings;
use crate::wire::Connection;

const SCHEMES: [(&str, u16); 1] = [("mongodb", 27017)];

/// Parameters that applications put in a URL, and that mean nothing to one connection that reads.
const IGNORED: &str =
    "journal maxidletimems maxpoolsize minpoolsize retryreads retrywrites w wtimeoutms";

/// The server takes no longer name of a client.
const MAX_APP_NAME_BYTES: usize = 128;

#[derive(Clone, PartialEq, Eq)]
pub struct Host(String, u16);

pub struct Deployment {
    /// The one in the path of `url`.
    pub database: Option<String>,
    hosts: Vec<Host>,
    login: Option<Login>,
    replica_set: Option<String>,
    app_name: String,
    connection: penstock_sdk::connection::Settings,
    context: Context,
}

impl Deployment {
    /// Checks the settings and the grants, and connects to nothing.
    pub fn new(settings: &Settings, context: &Context) -> Result<Self> {
        let urls = one_for_each_host(&settings.url)?;
        let url = &urls[0];
        let mut this = Self {
            database: url.database()?,
            hosts: (urls.iter().map(|url| Host(url.host.clone(), url.port))).collect(),
            login: login(url, settings)?,
            replica_set: None,
            app_name: "penstock".to_owned(),
            connection: settings.connection.clone(),
            context: context.clone(),
        };
        for (name, value) in url.parameters()? {
            this.take_parameter(&name, value)?;
        }
        for host in &this.hosts {
            this.server(host, this.timeout())?;
        }
        Ok(this)
    }

    pub fn timeout(&self) -> Duration {
        self.connection.timeout.0
    }

    /// Logs in to the primary, or to a router of a sharded cluster.
    ///
    /// The hosts share the timeout, so that silent ones cannot use up the time of the call.
    pub fn connect(&self) -> Result<(Connection, Host)> {
        let share = self.timeout() / self.hosts.len() as u32;
        let mut hosts = self.hosts.clone();
        let mut failures = Vec::new();
        while let Some(host) = hosts.get(failures.len()).cloned() {
            let failure = match self.greet(&host, share) {
                Ok((connection, hello)) if is_primary(&hello) => {
                    return Ok((self.log_in(connection, &hello)?, host));
                }
                Ok((connection, hello)) => {
                    let named = hello.get_str("primary").ok().and_then(Host::parse);
                    hosts.extend(named.filter(|named| !hosts.contains(named)));
                    not_primary(connection.server())
                }
                Err(error) => error,
            };
            failures.push(failure);
        }
        Err(sum_up(failures))
    }

    /// Logs in to a host again, beside the connection that it has.
    pub fn visit(&self, host: &Host, timeout: Duration) -> Result<Connection> {
        let (connection, hello) = self.greet(host, timeout)?;
        self.log_in(connection, &hello)
    }

    fn server(&self, Host(name, port): &Host, timeout: Duration) -> Result<Server> {
        let mut settings = self.connection.clone();
        settings.timeout = Period(timeout);
        settings.server(name, *port, &self.context)
    }

    fn greet(&self, host: &Host, timeout: Duration) -> Result<(Connection, RawDocumentBuf)> {
        let mut greeting = rawdoc! {
            "hello": 1,
            "client": {
                "application": { "name": self.app_name.as_str() },
                "driver": { "name": "penstock", "version": env!("CARGO_PKG_VERSION") },
                "os": { "type": "WASI" },
            },
        };
        if let Some(Login::Password(Scram { source, user, .. })) = &self.login {
            greeting.append(cstr!("saslSupportedMechs"), format!("{source}.{user}"));
        }
        let mut connection = Connection::open(self.server(host, timeout)?)?;
        let hello = connection.run("admin", greeting)?;
        connection.is_to_router = matches!(hello.get_str("msg"), Ok("isdbgrid"));
        self.check_set(&hello, &connection)?;
        Ok((connection, hello))
    }

    fn check_set(&self, hello: &RawDocument, connection: &Connection) -> Result<()> {
        let set = hello.get_str("setName").ok();
        let (server, is_router) = (connection.server(), connection.is_to_router);
        let why = match (&self.replica_set, set) {
            (Some(wanted), Some(set)) if wanted != set => {
                format!("is in the replica set {set:?}, but `url` has replicaSet={wanted:?}")
            }
            (_, None) if is_primary(hello) && !is_router => "stands alone, and so has no change \
                streams; start it with `--replSet NAME`, and run `rs.initiate()`"
                .to_owned(),
            _ => return Ok(()),
        };
        Err(Error::fatal(code::UNSUPPORTED, format!("{server} {why}")))
    }

    fn log_in(&self, mut connection: Connection, hello: &RawDocument) -> Result<Connection> {
        if let Some(login) = &self.login {
            login.perform(&mut connection, hello)?;
        }
        Ok(connection)
    }

    fn take_parameter(&mut self, name: &str, value: String) -> Result<()> {
        let refuse = |why: &str| {
            let why = format!("the parameter {name:?} {why}");
            Err(Error::invalid_setting("url", why))
        };
        match (name.to_ascii_lowercase().as_str(), &mut self.login) {
            ("authsource", Some(Login::Password(login))) => login.source = value,
            ("authmechanism", Some(Login::Password(login))) => match Mechanism::named(&value) {
                None => return refuse("must be SCRAM-SHA-256, SCRAM-SHA-1 or MONGODB-X509"),
                mechanism => login.mechanism = mechanism,
            },
            ("authsource", Some(Login::Certificate(_))) if value != EXTERNAL => {
                return refuse("must be `$external` for MONGODB-X509");
            }
            ("authsource" | "authmechanism", Some(Login::Certificate(_))) => {}
            ("authsource" | "authmechanism", None) => return refuse("needs a user"),
            ("replicaset", _) => self.replica_set = Some(value),
            ("appname", _) if value.len() <= MAX_APP_NAME_BYTES => self.app_name = value,
            ("appname", _) => return refuse("is over 128 bytes long"),
            ("tls" | "ssl", _) => match value.parse::<bool>() {
                Ok(tls) if self.connection.tls != Some(!tls) => self.connection.tls = Some(tls),
                Ok(_) => return refuse("contradicts the setting `tls`"),
                Err(_) => return refuse("must be true or false"),
            },
            ("readpreference", _) if value == "primary" => {}
            ("readpreference", _) => return refuse("must be `primary`"),
            // The hosts in `url` are always tried as they are written.
            ("directconnection", _) => {}
            (name, _) if IGNORED.split(' ').any(|ignored| ignored == name) => {}
            _ => {
                return refuse(
                    "is not known; it takes authSource, authMechanism, replicaSet, appName and \
                     tls, and the settings `ca_file`, `client_cert_file` and `timeout` stand in for \
                     others",
                );
            }
        }
        Ok(())
    }
}

impl Host {
    fn parse(address: &str) -> Option<Self> {
        let url = Url::parse(&format!("mongodb://{address}"), &SCHEMES).ok()?;
        Some(Self(url.host, url.port))
    }
}

/// A router says so too.
pub fn is_primary(hello: &RawDocument) -> bool {
    hello.get_bool("isWritablePrimary").unwrap_or(false)
}

pub fn not_primary(server: &Server) -> Error {
    Error::transient(code::UNAVAILABLE, format!("{server} is not the primary"))
}

/// Takes `mongodb://user@a,b/path` apart as `mongodb://user@a/path` and `mongodb://user@b/path`.
fn one_for_each_host(text: &str) -> Result<Vec<Url>> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    if scheme.eq_ignore_ascii_case("mongodb+srv") {
        let why = "a plugin cannot look up SRV records; write mongodb:// with the hosts that \
                   `dig SRV _mongodb._tcp.HOST` gives, and the parameters that `dig TXT HOST` gives";
        return Err(Error::invalid_setting("url", why));
    }
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let parse = |host| Url::parse(&format!("{scheme}://{login}{host}{path}"), &SCHEMES);
    hosts.split(',').map(parse).collect()
}

fn login(url: &Url, settings: &Settings) -> Result<Option<Login>> {
    let refuse = |why| Err(Error::invalid_setting("password", why));
    let is_x509 = |(name, value): &(String, String)| {
        name.eq_ignore_ascii_case("authMechanism") && value.eq_ignore_ascii_case(X509)
    };
    let by_certificate = url.parameters()?.iter().any(is_x509);
    match (&url.user, &url.password, &settings.password) {
        (user, None, None) if by_certificate => Ok(Some(Login::Certificate(user.clone()))),
        _ if by_certificate => refuse("MONGODB-X509 takes none"),
        (None, None, None) => Ok(None),
        (None, ..) => refuse("it needs a user, as in `mongodb://USER@host`"),
        (Some(_), None, None) => refuse("the user in `url` needs one"),
        (Some(_), Some(_), Some(_)) => refuse("`url` has one too; keep only one of them"),
        (Some(user), Some(password), None) | (Some(user), None, Some(password)) => {
            Ok(Some(Login::Password(Scram {
                user: user.clone(),
                password: password.clone(),
                source: url.database()?.unwrap_or_else(|| "admin".to_owned()),
                mechanism: None,
            })))
        }
    }
}

/// Waiting may help if it could with any one host.
fn sum_up(mut failures: Vec<Error>) -> Error {
    let messages: Vec<_> = failures.iter().map(|error| &*error.message).collect();
    let message = format!("found no primary: {}", messages.join("; "));
    let passing = (failures.iter()).position(|error| error.cause == Cause::Transient);
    let mut error = failures.swap_remove(passing.unwrap_or(0));
    if !failures.is_empty() {
        error.message = message;
    }
    error
}
