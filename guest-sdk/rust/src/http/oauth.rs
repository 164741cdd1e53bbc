//! OAuth 2.0 client credentials (RFC 6749, section 4.4).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::secrets::escape;
use super::{Client, Response, parse_url};
use crate::connection::{Settings, Url};
use crate::{Cause, Context, Error, Result, code};

/// A token is renewed this long before it expires, or after three quarters of a short life.
const MARGIN: Duration = Duration::from_secs(60);

const ADVICE: &str = "check `token_url`, `client_id`, `client_secret` and `scope` in `oauth`";

/// The setting `oauth`, for [`Client::with_oauth`].
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, description = "")]
pub struct OAuth {
    /// Where to ask for a token. Its host needs a `net` grant.
    pub token_url: String,
    /// The client's name there.
    pub client_id: String,
    /// Its password.
    pub client_secret: String,
    /// The scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// More fields for the request, such as `audience` or `resource`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

pub(super) struct Tokens {
    oauth: OAuth,
    client: Client,
    target: String,
    /// Some servers take the credentials only in the form, and not by Basic authentication.
    is_in_form: bool,
    token: Option<Token>,
}

struct Token {
    text: String,
    asked_at: Instant,
    good_for: Duration,
}

impl Tokens {
    pub fn new(oauth: &OAuth, api: &Url, settings: &Settings, context: &Context) -> Result<Self> {
        let url = parse_url(&oauth.token_url).map_err(rename)?;
        if url.user.is_some() || url.password.is_some() {
            let why = "it takes no user; set `client_id` and `client_secret`";
            return Err(Error::invalid_setting("oauth.token_url", why));
        }
        let mut settings = match url.scheme {
            "https" => settings.clone(),
            _ => Settings {
                timeout: settings.timeout,
                ..Settings::default()
            },
        };
        settings.tls = None;
        settings.server_name.take_if(|_| url.host != api.host);
        Ok(Self {
            oauth: oauth.clone(),
            client: Client::new(&url, &settings, context).map_err(rename)?,
            target: url.target(),
            is_in_form: false,
            token: None,
        })
    }

    pub fn probe(&self) -> Result<()> {
        self.client.probe().map_err(rename)
    }

    pub fn current(&mut self) -> Result<&str> {
        let kept = (self.token.take()).filter(|it| it.asked_at.elapsed() < it.good_for);
        let token = kept.map_or_else(|| self.fetch(), Ok)?;
        Ok(&self.token.insert(token).text)
    }

    pub fn renewed(&mut self) -> Result<&str> {
        self.token = None;
        self.current()
    }

    fn fetch(&mut self) -> Result<Token> {
        let asked_at = Instant::now();
        let mut response = self.ask(self.is_in_form)?;
        if matches!(response.status(), 400 | 401 | 403) {
            let other = self.ask(!self.is_in_form)?;
            if !matches!(other.status(), 400 | 401 | 403) {
                self.is_in_form ^= other.is_success();
                response = other;
            }
        }
        // No part of a success is quoted, as any part may be a token.
        let body = response.body().map_err(|error| match error.cause {
            Cause::Transient => error,
            _ if response.is_success() => {
                refusal(&response, " with no token that can be read", b"")
            }
            _ => refusal(&response, " when asked for a token", response.raw_body().0),
        })?;
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = (answer["access_token"].as_str())
            .filter(|text| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic()))
            .ok_or_else(|| refusal(&response, " with no `access_token` that can be sent", b""))?;
        let seconds = &answer["expires_in"];
        let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
        let life = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        Ok(Token {
            text: text.to_owned(),
            asked_at,
            good_for: life.map_or(Duration::MAX, |life| life - MARGIN.min(life / 4)),
        })
    }

    fn ask(&mut self, is_in_form: bool) -> Result<Response> {
        let OAuth {
            client_id,
            client_secret,
            scope,
            params,
            ..
        } = &self.oauth;
        // A secret that was read from a file often ends in a newline.
        let (id, secret) = (client_id.trim_ascii(), client_secret.trim_ascii());
        let mut request = (self.client.request("POST", &self.target))
            .header("Accept", "application/json")?
            .hiding(secret);
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(params.iter().map(|(name, value)| (&**name, &**value)));
        if is_in_form {
            form.extend([("client_id", id), ("client_secret", secret)]);
        } else {
            let login = BASE64_STANDARD.encode(format!("{}:{}", escape(id), escape(secret)));
            request = request.header("Authorization", &format!("Basic {login}"))?;
        }
        let pair = |(name, value)| format!("{}={}", escape(name), escape(value));
        let form = Vec::from_iter(form.into_iter().map(pair)).join("&");
        let request = request.body("application/x-www-form-urlencoded", form.as_bytes());
        self.client.send(request).map_err(rename)
    }
}

/// Always `unauthorized`, since a code such as that of a 404 would be laid on the records.
fn refusal(response: &Response, finding: &str, quote: &[u8]) -> Error {
    (response.error(Cause::Fatal, code::UNAUTHORIZED, finding, quote)).with_advice(ADVICE)
}

fn rename(mut error: Error) -> Error {
    error.message = error.message.replace("`url`", "`oauth.token_url`");
    error
}
