//! Keeps credentials out of errors, where a server may put them by quoting the request.

use std::cmp::Reverse;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Hiding anything shorter would garble a response, and protect little.
const MIN_BYTES: usize = 4;

/// A webhook's key is a part of its path that is longer than words tend to be.
pub const MIN_SECRET_PATH_BYTES: usize = 16;

/// What a URL's encoder usually escapes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A response may have good reason to quote these.
const PUBLIC_HEADERS: [&str; 4] = ["accept", "content-type", "host", "user-agent"];

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_BYTES {
            self.0.push(secret.to_owned());
        }
    }

    pub fn add_target(&mut self, target: &str) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let keys = path
            .split('/')
            .filter(|it| it.len() >= MIN_SECRET_PATH_BYTES);
        let pairs = query.split('&');
        let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        for written in keys.chain(values) {
            self.add_encoded(written);
        }
    }

    pub fn add_encoded(&mut self, written: &str) {
        self.add(written);
        self.add(&percent_decode_str(written).decode_utf8_lossy());
    }

    pub fn add_header(&mut self, name: &str, value: &str) {
        if !PUBLIC_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
            self.add(value);
            // The token alone, without `Bearer`.
            self.add(value.rsplit(' ').next().unwrap_or_default());
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let mut forms: Vec<_> = self.0.iter().flat_map(|secret| forms(secret)).collect();
        // The longest come first, so that none is left half hidden by a part of itself.
        forms.sort_by_key(|form| Reverse(form.len()));
        (forms.iter()).fold(text.to_owned(), |text, form| text.replace(form, "***"))
    }
}

/// A response may quote a secret within JSON, where some escape slashes too, or within a URL.
fn forms(secret: &str) -> [String; 4] {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let slashed = json.replace('/', "\\/");
    [secret.into(), json.into(), slashed, escape(secret)]
}

/// As one segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_its_escaped_forms_too() {
        let mut secrets = Secrets::default();
        secrets.add_header("Authorization", r#"Bearer a/b+c"-d="#);
        let reply = r#"a/b+c\"-d= a\/b+c\"-d= a%2Fb%2Bc%22-d%3D"#;
        assert_eq!(secrets.hide(reply), "*** *** ***");
    }
}
