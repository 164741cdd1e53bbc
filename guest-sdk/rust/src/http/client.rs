use std::io::{self, ErrorKind, Write as _};
use std::sync::Arc;
use std::time::Duration;

use super::oauth::{OAuth, Tokens};
use super::parse::{BodyEnd, Head, NotHttp};
use super::status::ErrorPolicy;
use super::{Request, Response};
use crate::connection::{Server, Settings, Url};
use crate::net::Stream;
use crate::{Context, Error, Result};

/// As long as the host goes on retrying by default.
pub const DEFAULT_MAX_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

/// A body that has no say in the outcome is not worth a long wait.
const UNWANTED_BODY_TIME: Duration = Duration::from_secs(5);

/// A bulk API may report on each record, at several times the length of the request.
const MAX_SUCCESS_BYTES: u64 = 32 << 20;

/// Beyond this, a new connection is cheaper than reading on to the end.
const MAX_FAILURE_BYTES: u64 = 1 << 20;

/// Parses the setting `url`, which starts with `http://` or `https://`.
pub fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text, &[("http", 80), ("https", 443)])
}

/// For `#[schemars(transform = …)]` on settings into which the connection's are flattened.
pub fn describe_tls(schema: &mut schemars::Schema) {
    if let Some(description) = schema.pointer_mut("/properties/tls/description") {
        *description = "Not needed, as the scheme in `url` decides.".into();
    }
}

/// One connection to one server, kept from request to request.
pub struct Client {
    url: Url,
    server: Server,
    policy: Arc<ErrorPolicy>,
    idle: Option<Stream>,
    resends: bool,
    tokens: Option<Box<Tokens>>,
}

impl Client {
    /// Checks the settings and the grants, and connects to nothing. A user and password in `url`
    /// are sent by Basic authentication.
    pub fn new(url: &Url, settings: &Settings, context: &Context) -> Result<Self> {
        let (mut settings, secure) = (settings.clone(), url.scheme == "https");
        if settings.tls.replace(secure) == Some(!secure) {
            let why = "it contradicts `url`; remove it, as http:// or https:// decides";
            return Err(Error::invalid_setting("tls", why));
        }
        let server = settings.server(&url.host, url.port, context)?;
        let policy = ErrorPolicy {
            server: server.to_string(),
            bad_record_statuses: None,
            max_retry_after: DEFAULT_MAX_RETRY_AFTER,
        };
        Ok(Self {
            url: url.clone(),
            server,
            policy: Arc::new(policy),
            idle: None,
            resends: true,
            tokens: None,
        })
    }

    /// Takes the setting `oauth`. Each request then has an access token, which is kept until it is
    /// about to expire. After a 401 it is renewed, and the request is sent once more.
    pub fn with_oauth(
        mut self,
        oauth: Option<&OAuth>,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let Some(oauth) = oauth else { return Ok(self) };
        if self.url.user.is_some() || self.url.password.is_some() {
            let why = "it clashes with the user in `url`; keep one of them";
            return Err(Error::invalid_setting("oauth", why));
        }
        self.tokens = Some(Box::new(Tokens::new(oauth, &self.url, settings, context)?));
        Ok(self)
    }

    /// Takes a sink's setting `bad_record_statuses`. Without it, no status blames a record.
    pub fn with_bad_record_statuses(mut self, statuses: &[u16]) -> Result<Self> {
        if let Some(odd) = statuses.iter().find(|&status| !(400..600).contains(status)) {
            let why = format!("{odd} is not a status from 400 to 599");
            return Err(Error::invalid_setting("bad_record_statuses", why));
        }
        Arc::make_mut(&mut self.policy).bad_record_statuses = Some(statuses.to_vec());
        Ok(self)
    }

    /// The longest wait that an error passes on from `Retry-After`.
    #[must_use]
    pub fn with_max_retry_after(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.policy).max_retry_after = wait;
        self
    }

    /// For a caller that has to know of each time that the server may have seen a request.
    #[must_use]
    pub fn without_resends(mut self) -> Self {
        self.resends = false;
        self
    }

    /// Begins a request for a path on this server, with its query if any. `%` escapes are left as
    /// they are, and what cannot stand in a request line is escaped.
    pub fn request(&self, method: &'static str, target: &str) -> Request<'static> {
        let mut request = Request::new(method, &self.url, target);
        request.has_oauth = self.tokens.is_some();
        request
    }

    /// Gives the response, whatever its status. If a kept connection closes with no answer, the
    /// request is sent once more on a new one, so the server may see it twice.
    pub fn send(&mut self, mut request: Request<'_>) -> Result<Response> {
        if let Some(tokens) = &mut self.tokens {
            request.set_token(tokens.current()?);
        }
        let response = self.deliver(&request)?;
        let (401, Some(tokens)) = (response.status(), &mut self.tokens) else {
            return Ok(response);
        };
        request.set_token(tokens.renewed()?);
        self.deliver(&request)
    }

    fn deliver(&mut self, request: &Request<'_>) -> Result<Response> {
        self.close_if_stale();
        if let Some(stream) = self.idle.take() {
            match self.exchange(stream, request) {
                // The server may have closed it as idle while the request was on its way.
                Err(error) if self.resends && is_hang_up(&error) => {}
                outcome => return outcome.map_err(|error| self.error(error)),
            }
        }
        let outcome = self.exchange(self.connect()?, request);
        outcome.map_err(|error| self.error(error))
    }

    /// For a check: reaches the server and verifies its certificate, and sends no request.
    pub fn probe(&self) -> Result<()> {
        self.connect()?;
        self.tokens.as_deref().map_or(Ok(()), Tokens::probe)
    }

    fn connect(&self) -> Result<Stream> {
        let mut stream = self.server.connect()?;
        self.server.start_tls(&mut stream).map(|()| stream)
    }

    /// Lets go of a connection that the server has given up. An idle plugin should call it.
    pub fn close_if_stale(&mut self) {
        // All that a server can say between requests is goodbye.
        self.idle
            .take_if(|stream| !matches!(stream.wait_readable(Duration::ZERO), Ok(false)));
    }

    fn exchange(&mut self, mut stream: Stream, request: &Request<'_>) -> io::Result<Response> {
        let timeout = self.server.timeout();
        stream.set_read_timeout(timeout);
        let mut unsent = &request.encode()[..];
        let head = loop {
            // A server may refuse a request at its first lines, and never read the rest.
            unsent = &unsent[stream.write_until_readable(unsent)?..];
            let head = Head::read(&mut stream)?;
            if !head.is_interim() {
                break head;
            }
        };
        let mut response = Response {
            head,
            body: Vec::new(),
            end: BodyEnd::Whole,
            secrets: request.secrets.clone(),
            policy: self.policy.clone(),
        };
        let mut limit = MAX_FAILURE_BYTES;
        if response.is_success() {
            // Or it may accept it that early, but nothing is delivered until it is sent.
            stream.write_all(std::mem::take(&mut unsent))?;
            limit = MAX_SUCCESS_BYTES;
        }
        stream.set_total_read_timeout(match (request.wants_body)(&response) {
            true => timeout,
            false => timeout.min(UNWANTED_BODY_TIME),
        });
        if request.method != "HEAD" {
            (response.body, response.end) = response.head.read_body(&mut stream, limit);
        }
        if response.end == BodyEnd::Whole && response.head.keeps_alive() && unsent.is_empty() {
            self.idle = Some(stream);
        }
        Ok(response)
    }

    fn error(&self, error: io::Error) -> Error {
        if !error.get_ref().is_some_and(|why| why.is::<NotHttp>()) {
            return self.server.error(error);
        }
        Error::fatal("not-http", format!("{} {error}", self.server))
            .with_advice("check the scheme and the port in `url`")
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe
    )
}
