//! AWS Signature Version 4. It covers the body, so the store refuses one that was damaged.

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

pub struct Signer {
    pub credentials: Credentials,
    pub region: String,
    /// As in the header `Host`.
    pub host: String,
}

/// A request in its canonical form, in which it is both signed and sent.
pub struct Canonical {
    pub method: &'static str,
    path: String,
    query: String,
    body_hash: String,
}

impl Canonical {
    pub fn new(method: &'static str, path: &str, query: &[(&str, &str)], body: &[u8]) -> Self {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let pair = |(name, value): &(&str, &str)| format!("{name}={}", escape(value));
        let mut query = query.to_vec();
        query.sort_unstable();
        Self {
            method,
            path: Vec::from_iter(path.split('/').map(escape)).join("/"),
            query: Vec::from_iter(query.iter().map(pair)).join("&"),
            body_hash: hex(&Sha256::digest(body)),
        }
    }

    pub fn target(&self) -> String {
        let separator = if self.query.is_empty() { "" } else { "?" };
        format!("{}{separator}{}", self.path, self.query)
    }
}

impl Signer {
    /// All the headers that the request needs.
    pub fn sign(&self, request: &Canonical, now: Timestamp) -> Vec<(&'static str, String)> {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!("{}/{}/s3/aws4_request", now.strftime("%Y%m%d"), self.region);
        // In the order of their names.
        let mut headers = vec![
            ("host", self.host.clone()),
            ("x-amz-content-sha256", request.body_hash.clone()),
            ("x-amz-date", time.clone()),
        ];
        let token = self.credentials.session_token.clone();
        headers.extend(token.map(|token| ("x-amz-security-token", token)));
        let names = Vec::from_iter(headers.iter().map(|it| it.0)).join(";");
        let lines = String::from_iter(headers.iter().map(|it| format!("{}:{}\n", it.0, it.1)));

        let Canonical {
            method,
            path,
            query,
            body_hash,
        } = request;
        let canonical = [method, &**path, query, &lines, &names, body_hash].join("\n");
        let text = [ALGORITHM, &time, &scope, &hex(&Sha256::digest(canonical))].join("\n");
        let secret = format!("AWS4{}", self.credentials.secret).into_bytes();
        let signature = hex(&scope.split('/').chain([&*text]).fold(secret, hmac));
        let authorization = format!(
            "{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={signature}",
            self.credentials.key_id
        );
        headers.push(("authorization", authorization));
        headers
    }
}

fn hmac(key: Vec<u8>, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(&key).expect("a key may have any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
