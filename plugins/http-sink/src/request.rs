//! The part of a request that comes from the settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use penstock_sdk::Result;
use penstock_sdk::connection::Url;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::invalid;
use crate::secrets::Secrets;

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
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

pub struct Template {
    /// The request line and the headers that never change.
    head: String,
    has_content_type: bool,
}

impl Template {
    /// Also gives what in it must not be shown.
    pub fn new(url: &Url, headers: &BTreeMap<String, String>) -> Result<(Self, Secrets)> {
        let mut secrets = Secrets::in_url(url);
        let mut head = format!("POST {} HTTP/1.1\r\n", target(url));
        let mut add = |name: &str, value: &str| {
            secrets.add_header(name, value);
            let _ = write!(head, "{name}: {value}\r\n");
        };
        let mut names = BTreeSet::new();
        for (name, value) in headers {
            // A secret that was read from a file often ends in a newline.
            let value = value.trim_ascii();
            check(name, value)?;
            if !names.insert(name.to_ascii_lowercase()) {
                return Err(invalid("headers", format!("{name} is there twice")));
            }
            add(name, value);
        }
        if !names.contains("host") {
            add("Host", &authority(url));
        }
        if !names.contains("user-agent") {
            add(
                "User-Agent",
                concat!("penstock/", env!("CARGO_PKG_VERSION")),
            );
        }
        if url.user.is_some() || url.password.is_some() {
            if names.contains("authorization") {
                let why = "Authorization clashes with the user in `url`; keep one of them";
                return Err(invalid("headers", why));
            }
            let [user, password] = [&url.user, &url.password].map(|it| it.as_deref().unwrap_or(""));
            let login = STANDARD.encode(format!("{user}:{password}"));
            add("Authorization", &format!("Basic {login}"));
        }
        let template = Self {
            head,
            has_content_type: names.contains("content-type"),
        };
        Ok((template, secrets))
    }

    /// A whole request, to be sent in one piece.
    pub fn fill(&self, content_type: &str, body: &[u8]) -> Vec<u8> {
        let mut head = self.head.clone();
        if !self.has_content_type {
            let _ = write!(head, "Content-Type: {content_type}\r\n");
        }
        let _ = write!(head, "Content-Length: {}\r\n\r\n", body.len());
        [head.as_bytes(), body].concat()
    }
}

/// An error quotes no value, nor a bad name, which may be a whole header in the wrong place.
fn check(name: &str, value: &str) -> Result<()> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let why = if name.is_empty() || !name.bytes().all(is_token) {
        "a name is empty, or holds a character such as a space or a colon".to_owned()
    } else if RESERVED.iter().any(|it| it.eq_ignore_ascii_case(name)) {
        format!("{name} is up to the sink; remove it")
    } else if value.contains(|it: char| it.is_control() && it != '\t') {
        format!("the value of {name} holds a line break or another control character")
    } else {
        return Ok(());
    };
    Err(invalid("headers", why))
}

fn target(url: &Url) -> String {
    let path = if url.path.is_empty() { "/" } else { &url.path };
    let target = match &url.query {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    utf8_percent_encode(&target, ESCAPED).to_string()
}

fn authority(url: &Url) -> String {
    let host = if url.host.contains(':') {
        format!("[{}]", url.host)
    } else {
        url.host.clone()
    };
    match (url.scheme, url.port) {
        ("http", 80) | ("https", 443) => host,
        (_, port) => format!("{host}:{port}"),
    }
}
