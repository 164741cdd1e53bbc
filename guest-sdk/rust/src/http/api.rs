use std::collections::BTreeMap;
use std::time::Duration;

use super::{Client, OAuth, Request, Response, link, parse_url};
use crate::connection::{Settings, Url};
use crate::context::authority;
use crate::{Cause, Context, Error, Result};

const MAX_REDIRECTS: usize = 5;

/// Quotas are often by the hour, and some by the day.
const MAX_RATE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// A parameter of `url` counts as a credential if its name holds one of these, or its value is long.
const CREDENTIAL_WORDS: [&str; 7] = ["auth", "code", "key", "pass", "secret", "sig", "token"];
const CREDENTIAL_BYTES: usize = 16;

/// A REST API that is read by GET, following its links and redirects.
///
/// Credentials go only to the scheme, host and port of `url`. Any other server needs a grant of its
/// own, and gets no header, login, token or client certificate.
pub struct Api {
    url: Url,
    client: Client,
    headers: BTreeMap<String, String>,
    /// The connection's settings, less what is for the API's own server.
    anonymous: Settings,
    context: Context,
    /// Where the last response came from.
    page: Url,
}

impl Api {
    /// Checks the settings of these names and the grants. It connects only for a check.
    pub fn new(
        url: &str,
        headers: &BTreeMap<String, String>,
        oauth: Option<&OAuth>,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let url = parse_url(url)?;
        let client = Client::new(&url, settings, context)?
            .with_oauth(oauth, settings, context)?
            .with_max_retry_after(MAX_RATE_LIMIT);
        let api = Self {
            page: url.clone(),
            url,
            client,
            headers: headers.clone(),
            anonymous: Settings {
                ca: settings.ca.clone(),
                ca_file: settings.ca_file.clone(),
                timeout: settings.timeout,
                ..Settings::default()
            },
            context: context.clone(),
        };
        drop(api.request("/")?);
        if context.is_check() {
            api.client.probe()?;
        }
        Ok(api)
    }

    /// The setting `url`.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Gets a path on the API's server, with its query, or what [`resolve`](Self::resolve) gave.
    /// It follows redirects, and gives any other response whatever its status.
    pub fn get(&mut self, link: &str) -> Result<Response> {
        let (mut link, mut redirects) = (link.to_owned(), 0);
        loop {
            let response = self.get_once(&link)?;
            let (301..=303 | 307 | 308, Some(to)) =
                (response.status(), response.header("location"))
            else {
                return Ok(response);
            };
            redirects += 1;
            if redirects > MAX_REDIRECTS {
                let finding = format!(" after {MAX_REDIRECTS} other redirects");
                return Err(response.error(Cause::Fatal, "redirected", &finding, b""));
            }
            link = self.resolve(to)?;
        }
    }

    /// Where a link in the last response leads, in a form to save and to [`get`](Self::get) later.
    /// What it repeats of the query of `url` is left as `{name}`, so that no key is saved with it.
    pub fn resolve(&self, reference: &str) -> Result<String> {
        let reference = reference.split('#').next().unwrap_or_default().trim();
        let start = reference.split(['/', '?']).next().unwrap_or_default();
        let absolute = match reference.starts_with("//") {
            true => format!("{}:{reference}", self.page.scheme),
            false if start.contains(':') => reference.to_owned(),
            false => origin(&self.page) + &link::join(&self.page.target(), reference),
        };
        let to = parse_url(&absolute).map_err(|_| self.refusal("something that is no HTTP URL"))?;
        let (own, target) = (self.url.target(), to.target());
        if origin(&to) == origin(&self.url) {
            let pairs = link::pairs(&target).map(|pair| match own_pair(&own, link::name(pair)) {
                Some(same) if link::decode(same) == link::decode(pair) => {
                    format!("{{{}}}", link::name(pair))
                }
                _ => pair.to_owned(),
            });
            let pairs = Vec::from_iter(pairs);
            return Ok(link::with_pairs(&target, pairs.iter().map(String::as_str)));
        }
        if self.url.scheme == "https" && to.scheme == "http" {
            return Err(self.refusal(&format!("{}, which has no TLS", origin(&to))));
        }
        let decoded = link::decode(&target);
        if link::pairs(&own)
            .filter_map(credential)
            .any(|it| decoded.contains(&it))
        {
            let with = "with a credential from the query of `url`";
            return Err(self.refusal(&format!("{}, {with}", origin(&to))));
        }
        Ok(origin(&to) + &target)
    }

    fn get_once(&mut self, link: &str) -> Result<Response> {
        if link.starts_with("http://") || link.starts_with("https://") {
            self.page = parse_url(link)?;
            let mut client = Client::new(&self.page, &self.anonymous, &self.context)?
                .with_max_retry_after(MAX_RATE_LIMIT);
            let request = client.request("GET", &self.page.target());
            return client.send(request.header("Accept", "application/json")?);
        }
        let own = self.url.target();
        let pairs = link::pairs(link).filter_map(|pair| {
            let name = pair.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
            name.map_or(Some(pair), |name| own_pair(&own, name))
        });
        let target = link::with_pairs(link, pairs);
        let (path, query) = target.split_once('?').unzip();
        self.page = Url {
            path: path.unwrap_or(&target).to_owned(),
            query: query.map(str::to_owned),
            ..self.url.clone()
        };
        self.client.send(self.request(&target)?)
    }

    fn request(&self, target: &str) -> Result<Request<'static>> {
        let request = self.client.request("GET", target).headers(&self.headers)?;
        match (self.headers.keys()).any(|name| name.eq_ignore_ascii_case("accept")) {
            true => Ok(request),
            false => request.header("Accept", "application/json"),
        }
    }

    fn refusal(&self, to: &str) -> Error {
        let from = authority(&self.page.host, self.page.port);
        Error::fatal(
            "redirected",
            format!("{from} gave a link to {to}; it was not followed"),
        )
    }
}

fn origin(url: &Url) -> String {
    let host = url.host.to_ascii_lowercase();
    format!("{}://{}", url.scheme, authority(&host, url.port))
}

fn own_pair<'a>(target: &'a str, name: &str) -> Option<&'a str> {
    link::pairs(target).find(|pair| link::name(pair) == name)
}

fn credential(pair: &str) -> Option<String> {
    let (name, value) = pair.split_once('=')?;
    let name = name.to_ascii_lowercase();
    let is_named = CREDENTIAL_WORDS.iter().any(|word| name.contains(word));
    (!value.is_empty() && (is_named || value.len() >= CREDENTIAL_BYTES))
        .then(|| link::decode(value))
}
