//! Keeps credentials out of errors, where a server may put them by quoting the request.

use std::cmp::Reverse;

use connection::Url;
use percent_encoding::percent_decode_str;

/// Hiding anything shorter would garble a reply, and protect little.
const MIN_BYTES: usize = 4;

/// A webhook's key is a part of its path that is longer than words tend to be.
const MIN_PATH_BYTES: usize = 16;

/// A reply may have good reason to quote these.
const PUBLIC_HEADERS: [&str; 4] = ["accept", "content-type", "host", "user-agent"];

/// The longest come first, so that none is left half hidden by a part of itself.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn in_url(url: &Url) -> Self {
        let mut secrets = Self(Vec::new());
        let keys = url.path.split('/').filter(|it| it.len() >= MIN_PATH_BYTES);
        let pairs = url.query.iter().flat_map(|query| query.split('&'));
        let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        for written in keys.chain(values) {
            secrets.add(written);
            secrets.add(&percent_decode_str(written).decode_utf8_lossy());
        }
        // A user with no password is an API key.
        let password = url.password.as_ref().filter(|it| !it.is_empty());
        if let Some(secret) = password.or(url.user.as_ref()) {
            secrets.add(secret);
        }
        secrets
    }

    pub fn add_header(&mut self, name: &str, value: &str) {
        if !PUBLIC_HEADERS
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
        {
            self.add(value);
            // The token alone, without `Bearer`.
            self.add(value.rsplit(' ').next().unwrap_or_default());
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let secrets = self.0.iter();
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_BYTES {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|secret| Reverse(secret.len()));
        }
    }
}
