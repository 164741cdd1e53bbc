//! From the settings to a session that is ready for queries.

use std::io::{self, Read, Write};

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use penstock_sdk::connection::{Server, Settings, Url};
use penstock_sdk::{Context, Error, Location, Result, code};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;

use crate::ServerError;
use crate::wire::Wire;

/// Far more than any message of a login. Another protocol's greeting reads as a greater length.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

const SCHEMES: &[(&str, u16)] = &[("postgres", 5432), ("postgresql", 5432)];

const OTHER_PARAMETER: &str = "after `?` it takes only `sslmode`, `application_name` and `options`";
const OTHER_SSLMODE: &str = "`sslmode` must be `disable`, `require`, `verify-ca` or `verify-full`";

/// The database that the setting `url` names, whoever logs in.
pub fn location(url: &str) -> Option<Location> {
    let url = Url::parse(url, SCHEMES).ok()?;
    let database = url.database().ok()?.or(url.user)?;
    Some(Location {
        setting: "url",
        uri: format!(
            "postgres://{}:{}/{database}",
            url.host.to_lowercase(),
            url.port
        ),
    })
}

/// Where to connect, and as whom.
#[derive(Clone)]
pub struct Login {
    pub server: Server,
    user: String,
    password: Option<String>,
    /// The rest of the startup message.
    parameters: Vec<(String, String)>,
}

impl Login {
    /// Checks the settings and the grants, and connects to nothing.
    pub fn new(
        url: &str,
        password: Option<&str>,
        mut settings: Settings,
        context: &Context,
    ) -> Result<Self> {
        let url = Url::parse(url, SCHEMES)?;
        let application = format!("penstock {}", context.pipeline);
        let mut parameters = vec![
            ("client_encoding".to_owned(), "UTF8".to_owned()),
            ("application_name".to_owned(), application),
        ];
        parameters.extend(url.database()?.map(|name| ("database".to_owned(), name)));
        for (name, value) in url.parameters()? {
            match name.as_str() {
                "application_name" | "options" => parameters.push((name, value)),
                "sslmode" => settings.tls = Some(uses_tls(&value, settings.tls)?),
                _ => return Err(invalid_url(OTHER_PARAMETER)),
            }
        }
        if password.is_some() && url.password.is_some() {
            return Err(invalid_url("it holds a password, and `password` is set"));
        }
        let no_user = || invalid_url("it needs a user, as in postgres://user@host:5432/database");
        Ok(Self {
            user: url.user.ok_or_else(no_user)?,
            server: settings.server(&url.host, url.port, context)?,
            password: password.map(str::to_owned).or(url.password),
            parameters,
        })
    }

    /// For a session that takes the commands of logical replication, and only simple queries.
    pub fn for_replication(mut self) -> Self {
        (self.parameters).push(("replication".to_owned(), "database".to_owned()));
        self
    }

    pub fn connect(&self) -> Result<Wire> {
        let lost = |error| self.server.error(error);
        let mut stream = self.server.connect()?;
        let mut outbox = BytesMut::new();
        if self.server.uses_tls() {
            frontend::ssl_request(&mut outbox);
            stream.write_all(&outbox.split()).map_err(lost)?;
            let mut answer = [0];
            stream.read_exact(&mut answer).map_err(lost)?;
            match &answer {
                b"S" => self.server.start_tls(&mut stream)?,
                b"N" => return Err(self.server.offers_no_tls()),
                _ => return Err(lost(io::Error::other("it is not a working PostgreSQL"))),
            }
        }
        let parameters = self.parameters.iter();
        let parameters = parameters.map(|(name, value)| (name.as_str(), value.as_str()));
        frontend::startup_message(parameters.chain([("user", &*self.user)]), &mut outbox)
            .map_err(lost)?;

        let (mut wire, mut scram) = (Wire::new(stream), None);
        loop {
            wire.stream.write_all(&outbox.split()).map_err(lost)?;
            match wire.receive(MAX_MESSAGE_BYTES).map_err(lost)? {
                Message::ErrorResponse(body) => return Err(ServerError::new(&body).login_error()),
                Message::ReadyForQuery(_) if scram.is_some() => {
                    return Err(self.unauthorized("did not prove that it knows the password"));
                }
                Message::ReadyForQuery(_) => return Ok(wire),
                message => self.authenticate(message, &mut scram, &mut outbox)?,
            }
        }
    }

    /// `scram` is set from the start of that exchange until the server has proved itself.
    fn authenticate(
        &self,
        message: Message,
        scram: &mut Option<ScramSha256>,
        outbox: &mut BytesMut,
    ) -> Result<()> {
        let password = || {
            let password = self.password.as_deref().map(str::as_bytes);
            password.ok_or_else(|| self.unauthorized("asks for a password; set `password`"))
        };
        let offers_scram = |body: &AuthenticationSaslBody| {
            (body.mechanisms().any(|name| Ok(name == SCRAM_SHA_256))).unwrap_or(false)
        };
        let answered = match (message, scram.as_mut()) {
            (Message::AuthenticationCleartextPassword, None) => {
                frontend::password_message(password()?, outbox)
            }
            (Message::AuthenticationMd5Password(body), None) => {
                let hash = md5_hash(self.user.as_bytes(), password()?, body.salt());
                frontend::password_message(hash.as_bytes(), outbox)
            }
            (Message::AuthenticationSasl(body), None) if offers_scram(&body) => {
                let first = ScramSha256::new(password()?, ChannelBinding::unsupported());
                let first = scram.insert(first).message();
                frontend::sasl_initial_response(SCRAM_SHA_256, first, outbox)
            }
            (Message::AuthenticationSaslContinue(body), Some(exchange)) => exchange
                .update(body.data())
                .and_then(|()| frontend::sasl_response(exchange.message(), outbox)),
            (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                exchange.finish(body.data()).map(|()| *scram = None)
            }
            (
                Message::AuthenticationOk
                | Message::BackendKeyData(_)
                | Message::ParameterStatus(_)
                | Message::NoticeResponse(_),
                _,
            ) => Ok(()),
            _ => {
                return Err(self.unauthorized(
                    "asks for a kind of login that is not supported; use `scram-sha-256` in its \
                     pg_hba.conf",
                ));
            }
        };
        answered.map_err(|why| self.unauthorized(&format!("could not be logged in to: {why}")))
    }

    fn unauthorized(&self, what: &str) -> Error {
        Error::fatal(code::UNAUTHORIZED, format!("{} {what}", self.server))
    }
}

/// Every mode with TLS verifies the server, and none falls back.
fn uses_tls(sslmode: &str, setting: Option<bool>) -> Result<bool> {
    let wanted = match sslmode {
        "disable" => false,
        "require" | "verify-ca" | "verify-full" => true,
        _ => return Err(invalid_url(OTHER_SSLMODE)),
    };
    if setting == Some(!wanted) {
        return Err(invalid_url("its `sslmode` contradicts the setting `tls`"));
    }
    Ok(wanted)
}

fn invalid_url(why: &str) -> Error {
    Error::invalid_setting("url", why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(url: &str, password: Option<&str>, tls: Option<bool>) -> Result<Login> {
        let settings = Settings {
            tls,
            ..Default::default()
        };
        let grants = [("allow.net", "db:5432"), ("allow.net", "localhost:5432")];
        let context = penstock_sdk::testing::context(&grants);
        Login::new(url, password, settings, &context)
    }

    #[test]
    fn sslmode_decides_on_tls() {
        for (url, expected) in [
            ("postgres://u@db/d", true),
            ("postgresql://u@db/d?sslmode=disable", false),
            ("postgres://u@localhost/d", false),
            ("postgres://u@localhost/d?sslmode=require", true),
        ] {
            let uses_tls = login(url, None, None).unwrap().server.uses_tls();
            assert_eq!(uses_tls, expected, "{url}");
        }
    }

    #[test]
    fn doubtful_urls_are_refused_without_their_secrets() {
        for (url, password, tls, expected) in [
            ("postgres://db/d", None, None, "needs a user"),
            ("postgres://u:hush@db", Some("x"), None, "holds a password"),
            ("postgres://u@db?password=hush", None, None, "takes only"),
            ("postgres://u@db?sslmode=prefer", None, None, "must be"),
            ("postgres://u@db?sslmode=disable", None, Some(true), "`tls`"),
        ] {
            let message = login(url, password, tls).err().unwrap().message;
            assert!(message.contains(expected), "{message}");
            assert!(!message.contains("hush"), "{message}");
        }
    }
}
