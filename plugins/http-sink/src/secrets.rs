//! Keeps credentials out of errors, where a server may put them by quoting the request.

use std::cmp::Reverse;

use penstock_sdk::connection::Url;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Hiding anything shorter would garble a reply, and protect little.
const MIN_BYTES: usize = 4;

/// A webhook's key is a part of its path that is longer than words tend to be.
const MIN_PATH_BYTES: usize = 16;

/// What a URL's encoder usually escapes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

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
            // A reply may quote it within JSON, where some escape slashes too, or within a URL.
            let json = serde_json::Value::from(secret).to_string();
            let json = &json[1..json.len() - 1];
            let in_url = utf8_percent_encode(secret, RESERVED).to_string();
            self.0
                .extend([secret.into(), json.into(), json.replace('/', "\\/"), in_url]);
            self.0.sort_by_key(|secret| Reverse(secret.len()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_its_escaped_forms_too() {
        let mut secrets = Secrets(Vec::new());
        secrets.add_header("Authorization", r#"Bearer a/b+c"-d="#);
        let reply = r#"a/b+c\"-d= a\/b+c\"-d= a%2Fb%2Bc%22-d%3D"#;
        assert_eq!(secrets.hide(reply), "*** *** ***");
    }
}
