use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

const BAD_ADDRESS: &str = "it needs one host, and a port from 1 to 65535 if any, as in \
    `db.example:7000` or `[::1]:7000`; in a password, write `/` as %2F and `?` as %3F";

/// The setting `url`: `scheme://user:password@host:port/path?query`.
///
/// It may hold secrets, so it has no `Debug` and its errors never quote it. The `url` crate would
/// add Unicode tables to every connector, for names that `allow.net` does not take.
#[derive(Clone)]
pub struct Url {
    /// In lower case.
    pub scheme: &'static str,
    /// Decoded.
    pub user: Option<String>,
    /// Decoded.
    pub password: Option<String>,
    /// An IPv6 address has no brackets.
    pub host: String,
    /// The usual one of the scheme, if none is written.
    pub port: u16,
    /// As written, with its leading `/`, or empty.
    pub path: String,
    /// As written, without its `?`.
    pub query: Option<String>,
}

impl Url {
    /// `schemes` are those allowed, each with its usual port.
    pub fn parse(text: &str, schemes: &[(&'static str, u16)]) -> Result<Self> {
        let text = text.trim();
        let (written, rest) = text.split_once("://").unwrap_or_default();
        let known = (schemes.iter()).find(|(name, _)| name.eq_ignore_ascii_case(written));
        let Some(&(scheme, usual_port)) = known else {
            let names: Vec<_> = schemes.iter().map(|(name, _)| *name).collect();
            let why = format!("it must start with {}://", names.join(":// or "));
            return Err(refuse(&why));
        };
        if rest.contains(char::is_control) || rest.contains('#') {
            let why = "it holds a `#` or a control character; write `#` as %23";
            return Err(refuse(why));
        }
        let (rest, query) = split(rest, '?');
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = split(login, ':');
        let (host, port) = host_and_port(address, usual_port).ok_or_else(|| refuse(BAD_ADDRESS))?;
        Ok(Self {
            scheme,
            user: (!user.is_empty()).then(|| decode(user)).transpose()?,
            password: password.map(decode).transpose()?,
            host: host.to_owned(),
            port,
            path: path.to_owned(),
            query: query.map(str::to_owned),
        })
    }

    /// Takes the setting `password`, unless the URL has one too.
    pub fn with_password(mut self, password: Option<&str>) -> Result<Self> {
        if password.is_some() && self.password.is_some() {
            let why = "`url` has one too; keep only one";
            return Err(Error::invalid_setting("password", why));
        }
        self.password = self.password.or(password.map(str::to_owned));
        Ok(self)
    }

    /// The same where a password is of no use without a user.
    pub fn with_users_password(self, password: Option<&str>) -> Result<Self> {
        match (password, &self.user) {
            (Some(_), None) => Err(Error::invalid_setting(
                "password",
                "it needs a user in `url`",
            )),
            _ => self.with_password(password),
        }
    }

    /// The path and the query as written, which HTTP calls the target of a request.
    pub fn target(&self) -> String {
        match &self.query {
            Some(query) => format!("{}?{query}", self.path),
            None => self.path.clone(),
        }
    }

    /// The path as the name of a database, if there is one.
    pub fn database(&self) -> Result<Option<String>> {
        let name = self.path.strip_prefix('/').filter(|name| !name.is_empty());
        name.map(decode).transpose()
    }

    /// The query's names and values, decoded.
    pub fn parameters(&self) -> Result<Vec<(String, String)>> {
        let pairs = self.query.iter().flat_map(|query| query.split('&'));
        let decode_pair = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decode(name)?, decode(value)?))
        };
        (pairs.filter(|pair| !pair.is_empty()).map(decode_pair)).collect()
    }
}

fn host_and_port(address: &str, usual_port: u16) -> Option<(&str, u16)> {
    let (host, port) = match address.strip_prefix('[') {
        Some(rest) => {
            let (host, rest) = rest.split_once(']')?;
            host.parse::<Ipv6Addr>().ok()?;
            match rest {
                "" => (host, None),
                _ => (host, Some(rest.strip_prefix(':')?)),
            }
        }
        None => {
            let (host, port) = split(address, ':');
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
            (!host.is_empty() && host.bytes().all(plain)).then_some((host, port))?
        }
    };
    let port = port.map_or(Some(usual_port), |port| port.parse().ok())?;
    (port != 0).then_some((host, port))
}

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    let parts = text.split_once(at);
    parts.map_or((text, None), |(before, after)| (before, Some(after)))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    let decoded = decoded.filter(|text| !text.contains('\0'));
    let why = "a `%` escape in it is not text; write `%` itself as %25";
    decoded.map(String::from).ok_or_else(|| refuse(why))
}

fn refuse(why: &str) -> Error {
    Error::invalid_setting("url", why)
}
