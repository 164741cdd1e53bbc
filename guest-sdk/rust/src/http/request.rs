use std::collections::BTreeMap;
use std::fmt::Write as _;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Response;
use super::secrets::{Secrets, escape};
use crate::connection::Url;
use crate::context::authority;
use crate::{Error, Result};

/// These say where a request ends and what becomes of the connection.
const RESERVED: [&str; 7] = [
    "connection",
    "content-length",
    "expect",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// What cannot stand in a request line, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');

const USER_AGENT: &str = concat!("penstock/", env!("CARGO_PKG_VERSION"));

/// What a request to this URL has as `Host`, for a signature that covers it.
pub fn host_header(url: &Url) -> String {
    let host = authority(&url.host, url.port);
    let usual_port = if url.scheme == "https" { ":443" } else { ":80" };
    host.strip_suffix(usual_port).unwrap_or(&host).to_owned()
}

/// A request, from [`Client::request`](super::Client::request). Clone it for a series.
///
/// Errors hide the values of its headers and query, and the long segments of its path.
#[derive(Clone)]
#[must_use]
pub struct Request<'a> {
    pub(super) method: &'static str,
    target: String,
    headers: Vec<(String, String)>,
    host: String,
    /// `Authorization`, from the user in the URL or from OAuth.
    login: Option<String>,
    pub(super) has_oauth: bool,
    /// Behind its content type.
    body: Option<(&'static str, &'a [u8])>,
    pub(super) wants_body: fn(&Response) -> bool,
    pub(super) secrets: Secrets,
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &'static str, url: &Url, target: &str) -> Self {
        let mut secrets = Secrets::default();
        secrets.add_target(target);
        let login = (url.user.is_some() || url.password.is_some()).then(|| {
            let [user, password] = [&url.user, &url.password].map(|it| it.as_deref().unwrap_or(""));
            let token = BASE64_STANDARD.encode(format!("{user}:{password}"));
            // A user with no password is an API key.
            secrets.add(if password.is_empty() { user } else { password });
            secrets.add(&token);
            format!("Basic {token}")
        });
        let target = target.strip_prefix('/').unwrap_or(target);
        Self {
            method,
            target: format!("/{}", utf8_percent_encode(target, ESCAPED)),
            headers: Vec::new(),
            host: host_header(url),
            login,
            has_oauth: false,
            body: None,
            wants_body: Response::is_success,
            secrets,
        }
    }

    /// Adds a parameter to the query, and escapes it.
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        self.secrets.add(&value);
        let separator = if self.target.contains('?') { '&' } else { '?' };
        let _ = write!(
            self.target,
            "{separator}{}={}",
            escape(name),
            escape(&value)
        );
        self
    }

    /// Adds a header. It may replace `Content-Type`, `Host` or `User-Agent`. One that is malformed,
    /// is there twice or frames the request, as `Content-Length` does, gives `invalid-config`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        // A secret that was read from a file often ends in a newline.
        let value = value.trim_ascii();
        let is_token = |it: u8| it.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&it);
        // An error quotes no value, nor a bad name, which may be a whole header in the wrong place.
        let why = if name.is_empty() || !name.bytes().all(is_token) {
            "a name is empty, or holds a character such as a space or a colon".to_owned()
        } else if RESERVED.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            format!("{name} is up to the plugin; remove it")
        } else if value.contains(|it: char| it.is_control() && it != '\t') {
            format!("the value of {name} holds a line break or another control character")
        } else if self.has_header(name) {
            format!("{name} is there twice")
        } else if self.has_oauth && name.eq_ignore_ascii_case("authorization") {
            "Authorization clashes with `oauth`; keep one of them".to_owned()
        } else if self.login.is_some() && name.eq_ignore_ascii_case("authorization") {
            "Authorization clashes with the user in `url`; keep one of them".to_owned()
        } else {
            self.secrets.add_header(name, value);
            self.headers.push((name.to_owned(), value.to_owned()));
            return Ok(self);
        };
        Err(Error::invalid_setting("headers", why))
    }

    /// Adds each [`header`](Self::header) of the setting `headers`.
    pub fn headers(self, headers: &BTreeMap<String, String>) -> Result<Self> {
        (headers.iter()).try_fold(self, |request, (name, value)| request.header(name, value))
    }

    /// Has errors hide this text too, such as a key that is only a part of a header's value.
    pub fn hiding(mut self, secret: &str) -> Self {
        self.secrets.add_encoded(secret);
        self
    }

    /// Sets the body.
    pub fn body(mut self, content_type: &'static str, bytes: &'a [u8]) -> Self {
        self.body = Some((content_type, bytes));
        self
    }

    /// Says from a response's status and headers whether its body matters, as by default that of a
    /// 2xx does. Such a body may take `timeout` in all, and any other a few seconds.
    pub fn wanting_body_if(self, wants_body: fn(&Response) -> bool) -> Self {
        Self { wants_body, ..self }
    }

    pub(super) fn set_token(&mut self, token: &str) {
        self.secrets.add(token);
        self.login = Some(format!("Bearer {token}"));
    }

    /// All of it, to be sent in one piece.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.target);
        let (content_type, body) = self.body.unzip();
        // Servers refuse these with no length, even if there is no body.
        let is_upload = matches!(self.method, "POST" | "PUT" | "PATCH");
        let length = body.map(<[u8]>::len).or(is_upload.then_some(0));
        let length = length.map(|length| length.to_string());
        for (name, value) in &self.headers {
            let _ = write!(head, "{name}: {value}\r\n");
        }
        for (name, default) in [
            ("Host", Some(&*self.host)),
            ("User-Agent", Some(USER_AGENT)),
            ("Authorization", self.login.as_deref()),
            ("Content-Type", content_type),
            ("Content-Length", length.as_deref()),
        ] {
            if let Some(value) = default.filter(|_| !self.has_header(name)) {
                let _ = write!(head, "{name}: {value}\r\n");
            }
        }
        [head.as_bytes(), b"\r\n", body.unwrap_or_default()].concat()
    }

    fn has_header(&self, name: &str) -> bool {
        (self.headers.iter()).any(|(other, _)| other.eq_ignore_ascii_case(name))
    }
}
