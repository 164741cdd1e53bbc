//! Decides who may call, and keeps their credentials out of records.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hmac::digest::CtOutput;
use hmac::{Hmac, KeyInit, Mac};
use penstock_sdk::http::{Call, Reply};
use penstock_sdk::{Error, Result};
use sha2::{Digest as _, Sha256};

use crate::settings::{Settings, Style};

/// How far a signed time may be from ours, as Stripe and Standard Webhooks advise.
const TOLERANCE_SECONDS: u64 = 300;

/// A header whose name holds one of these is taken to be a credential.
const CREDENTIAL_WORDS: [&str; 12] = [
    "access-key",
    "api-key",
    "api_key",
    "apikey",
    "auth",
    "cookie",
    "hmac",
    "jwt",
    "password",
    "secret",
    "signature",
    "token",
];

/// A shorter one may be part of any header by chance.
const SHORTEST_UNIQUE_TOKEN: usize = 8;

type Signer = Hmac<Sha256>;

pub struct Guard {
    token: Option<String>,
    signer: Option<Signer>,
    style: Style,
    header: String,
}

impl Guard {
    pub fn new(settings: &Settings, address: SocketAddr) -> Result<Self> {
        let token = credential("token", &settings.token)?;
        let secret = credential("secret", &settings.secret)?;
        if secret.is_none() && (settings.signature.is_some() || settings.signature_header.is_some())
        {
            return Err(Error::invalid_setting(
                "secret",
                "a signature needs it as its key",
            ));
        }
        if token.is_none() && secret.is_none() && !address.ip().to_canonical().is_loopback() {
            let why = format!(
                "anyone who can reach {address} could add records; set `token` or `secret`, or \
                 listen on 127.0.0.1"
            );
            return Err(Error::invalid_setting("address", why));
        }
        let style = settings.signature.unwrap_or_default();
        let header = settings.signature_header.as_deref().unwrap_or(match style {
            Style::Github => "x-hub-signature-256",
            Style::Stripe => "stripe-signature",
            Style::Standard => "webhook-signature",
        });
        let key = secret.map(|secret| match style {
            Style::Standard => (BASE64_STANDARD
                .decode(secret.trim_start_matches("whsec_"))
                .ok())
            .filter(|key| !key.is_empty())
            .ok_or_else(|| Error::invalid_setting("secret", "it must be base64 after `whsec_`")),
            _ => Ok(secret.into()),
        });
        Ok(Self {
            token: token.map(str::to_owned),
            signer: key.transpose()?.map(|key| signer(&key)),
            style,
            header: header.to_ascii_lowercase(),
        })
    }

    /// What can be told before the body is read.
    pub fn admit(&self, call: &Call) -> Result<(), Reply> {
        if let Some(token) = &self.token {
            let given = call
                .header("authorization")
                .and_then(|it| it.split_once(' '));
            let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            if !given.is_some_and(|(_, given)| is_same(given.trim(), token)) {
                let reply = Reply::new(401, "the Bearer token is missing or wrong");
                return Err(reply.with_header("WWW-Authenticate", "Bearer"));
            }
        }
        match (&self.token, &self.signer) {
            (_, Some(_)) if call.header(&self.header).is_none() => Err(Reply::new(
                401,
                &format!("the header {} is missing", self.header),
            )),
            // Any web page can have a browser post to loopback.
            (None, None) if call.header("origin").is_some() => Err(Reply::new(
                403,
                "with no token or secret set, web pages may not call",
            )),
            _ => Ok(()),
        }
    }

    /// Checks the signature, if one is due. `now` is the Unix time.
    pub fn verify(&self, call: &Call, now: Duration) -> Result<(), Reply> {
        let Some(mut signer) = self.signer.clone() else {
            return Ok(());
        };
        let given = call.header(&self.header).unwrap_or_default();
        let fields = |separator, name| {
            (given.split(separator)).filter_map(move |it: &str| it.trim().strip_prefix(name))
        };
        let (time, signatures): (_, Vec<_>) = match self.style {
            Style::Github => (None, vec![given.trim_start_matches("sha256=")]),
            Style::Stripe => {
                let time = fields(',', "t=").next().unwrap_or_default();
                signer.update(format!("{time}.").as_bytes());
                (Some(time), fields(',', "v1=").collect())
            }
            Style::Standard => {
                let prefix = self.header.trim_end_matches("signature");
                let [id, time] = ["id", "timestamp"]
                    .map(|name| call.header(&[prefix, name].concat()).unwrap_or_default());
                signer.update(format!("{id}.{time}.").as_bytes());
                (Some(time), fields(' ', "v1,").collect())
            }
        };
        signer.update(&call.body);
        let decode = |text| {
            hex::decode(text)
                .ok()
                .or_else(|| BASE64_STANDARD.decode(text).ok())
        };
        let mut signatures = signatures.into_iter().filter_map(decode);
        if !signatures.any(|it| signer.clone().verify_slice(&it).is_ok()) {
            return Err(Reply::new(401, "the signature is wrong"));
        }
        let is_fresh = |time: u64| time.abs_diff(now.as_secs()) <= TOLERANCE_SECONDS;
        match time.is_none_or(|time| time.parse().is_ok_and(is_fresh)) {
            true => Ok(()),
            false => Err(Reply::new(
                401,
                "the signed time is over five minutes from ours",
            )),
        }
    }

    /// `name` is in lower case.
    pub fn is_credential(&self, name: &str) -> bool {
        name == self.header || CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
    }

    /// A caller may repeat the token anywhere.
    pub fn holds_token(&self, value: &[u8]) -> bool {
        self.token
            .as_deref()
            .is_some_and(|token| match token.len() {
                ..SHORTEST_UNIQUE_TOKEN => value == token.as_bytes(),
                _ => String::from_utf8_lossy(value).contains(token),
            })
    }
}

fn credential<'a>(setting: &str, value: &'a Option<String>) -> Result<Option<&'a str>> {
    // A secret that was read from a file often ends in a newline.
    match value.as_deref().map(str::trim_ascii) {
        Some("") => Err(Error::invalid_setting(
            setting,
            "it is empty, which protects nothing",
        )),
        value => Ok(value),
    }
}

fn signer(key: &[u8]) -> Signer {
    Signer::new_from_slice(key).expect("a key may have any length")
}

/// Compares digests in constant time, which hides the token's length too.
fn is_same(given: &str, token: &str) -> bool {
    let [given, token] = [given, token].map(Sha256::digest);
    CtOutput::<Sha256>::new(given) == CtOutput::new(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples that GitHub and Standard Webhooks publish, and one made as Stripe describes.
    #[test]
    fn a_signature_holds_only_for_its_body_and_its_time() {
        let github = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let stripe = "t=1614265330,v1=00,v1=9313752f3b8e4cfe0b75d8fea9a913720b8702c81195ed6dabbe0f557a9a9b30,v0=00";
        let standard = "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        for (style, secret, body, given, expires) in [
            (
                "github",
                "It's a Secret to Everybody",
                "Hello, World!",
                github,
                false,
            ),
            ("stripe", "whsec_key", "{}", stripe, true),
            (
                "standard",
                "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
                r#"{"test": 2432232314}"#,
                standard,
                true,
            ),
        ] {
            let settings =
                serde_json::json!({ "address": "", "signature": style, "secret": secret });
            let settings = serde_json::from_value(settings).unwrap();
            let guard = Guard::new(&settings, "127.0.0.1:1".parse().unwrap()).unwrap();
            let passes = |body: &str, given: &str, late: u64| {
                let mut call = Call::default();
                call.body = body.into();
                call.headers = vec![
                    (guard.header.clone(), given.into()),
                    ("webhook-id".into(), "msg_p5jXN8AQM9LWM0D4loKWxJek".into()),
                    ("webhook-timestamp".into(), "1614265330".into()),
                ];
                guard
                    .verify(&call, Duration::from_secs(1_614_265_330 + late))
                    .is_ok()
            };
            assert!(passes(body, given, 300), "{style}");
            assert_eq!(passes(body, given, 301), !expires, "{style}");
            assert!(!passes(&format!("{body} "), given, 0), "{style}");
            for wrong in ["", "sha256=", "sha256=75", "t=1614265330,v1=", "v1,"] {
                assert!(!passes(body, wrong, 0), "{style} {wrong}");
            }
        }
    }
}
