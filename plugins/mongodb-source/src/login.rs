//! Logging in with a client certificate, or with SCRAM (RFC 5802). The SCRAM client in
//! `postgres-protocol` cannot send a user's name.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::spec::BinarySubtype;
use bson::{RawBinaryRef, RawDocument, RawDocumentBuf, cstr, rawdoc};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use penstock_sdk::{Error, Result, code};

use crate::errors::garbled;
use crate::wire::Connection;

/// Fewer would make the password cheap to guess, and more would use up the call's processor time.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

/// The name of the login by client certificate, and the database that has its users.
pub const X509: &str = "MONGODB-X509";
pub const EXTERNAL: &str = "$external";

pub enum Login {
    Password(Scram),
    /// The user is the certificate's subject, so it need not be named.
    Certificate(Option<String>),
}

pub struct Scram {
    pub user: String,
    pub password: String,
    /// The database that has the user.
    pub source: String,
    /// If `url` names none, the better of those that the user has.
    pub mechanism: Option<Mechanism>,
}

/// From worse to better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Sha1,
    Sha256,
}

impl Mechanism {
    pub fn named(name: &str) -> Option<Self> {
        let is_named = |mechanism: &Self| mechanism.name().eq_ignore_ascii_case(name);
        [Self::Sha1, Self::Sha256].into_iter().find(is_named)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "SCRAM-SHA-1",
            Self::Sha256 => "SCRAM-SHA-256",
        }
    }

    fn best_in(hello: &RawDocument) -> Self {
        let offered = hello.get_array("saslSupportedMechs").into_iter().flatten();
        let known = offered.filter_map(|name| Self::named(name.ok()?.as_str()?));
        known.max().unwrap_or(Self::Sha256)
    }
}

impl Login {
    /// `hello` is the server's answer to a greeting that named the user.
    pub fn perform(&self, connection: &mut Connection, hello: &RawDocument) -> Result<()> {
        match self {
            Self::Password(scram) => scram.perform(connection, hello),
            Self::Certificate(user) => {
                let mut command = rawdoc! { "authenticate": 1, "mechanism": X509 };
                if let Some(user) = user {
                    command.append(cstr!("user"), user.as_str());
                }
                connection.run(EXTERNAL, command).map(drop)
            }
        }
    }
}

impl Scram {
    fn perform(&self, connection: &mut Connection, hello: &RawDocument) -> Result<()> {
        let mechanism = self.mechanism.unwrap_or_else(|| Mechanism::best_in(hello));
        let mut nonce = [0; 24];
        getrandom::fill(&mut nonce).expect("every plugin is given random numbers");
        let nonce = STANDARD.encode(nonce);
        let start = rawdoc! {
            "saslStart": 1,
            "mechanism": mechanism.name(),
            "payload": payload(&format!("n,,{}", self.opening(&nonce))).to_binary(),
            "options": { "skipEmptyExchange": true },
        };
        let challenge = connection.run(&self.source, start)?;
        let (answer, signature) = self.answer(mechanism, &nonce, text_in(&challenge)?)?;
        let mut outcome = connection.run(&self.source, continuation(&challenge, &answer)?)?;
        if text_in(&outcome)?.split(',').next() != Some(&signature) {
            return Err(impostor("it did not prove that it knows the password"));
        }
        if !outcome.get_bool("done").map_err(garbled)? {
            outcome = connection.run(&self.source, continuation(&outcome, "")?)?;
        }
        match outcome.get_bool("done") {
            Ok(true) => Ok(()),
            _ => Err(garbled("the login did not end")),
        }
    }

    fn opening(&self, nonce: &str) -> String {
        let user = self.user.replace('=', "=3D").replace(',', "=2C");
        format!("n={user},r={nonce}")
    }

    /// The answer to a challenge, and what the server has to say to that.
    pub fn answer(
        &self,
        mechanism: Mechanism,
        nonce: &str,
        challenge: &str,
    ) -> Result<(String, String)> {
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let both_nonces = field("r=").filter(|both| both.starts_with(nonce));
        let salt = field("s=").and_then(|salt| STANDARD.decode(salt).ok());
        let iterations = field("i=").and_then(|count| count.parse().ok());
        let (Some(both_nonces), Some(salt), Some(iterations)) = (both_nonces, salt, iterations)
        else {
            return Err(impostor("its challenge is not one for this login"));
        };
        if !ITERATIONS.contains(&iterations) {
            let why = format!("it asks for {iterations} iterations, outside {ITERATIONS:?}");
            return Err(impostor(&why));
        }
        let answer = format!("c=biws,r={both_nonces}");
        let transcript = format!("{},{challenge},{answer}", self.opening(nonce));
        let (proof, signature) = match mechanism {
            Mechanism::Sha1 => {
                let digest = Md5::digest(format!("{}:mongo:{}", self.user, self.password));
                prove::<sha1::Sha1>(&hex::encode(digest), &salt, iterations, &transcript)
            }
            Mechanism::Sha256 => {
                let why = "it has a character that MongoDB does not allow";
                let password = stringprep::saslprep(&self.password)
                    .map_err(|_| Error::invalid_setting("password", why))?;
                prove::<sha2::Sha256>(&password, &salt, iterations, &transcript)
            }
        };
        Ok((format!("{answer},p={proof}"), format!("v={signature}")))
    }
}

/// The client's proof and the server's signature, in base64.
fn prove<D: EagerHash>(
    password: &str,
    salt: &[u8],
    iterations: u32,
    transcript: &str,
) -> (String, String) {
    let sign = |key: &[u8], text: &str| {
        let mac = Hmac::<D>::new_from_slice(key).expect("a key may have any length");
        mac.chain_update(text).finalize().into_bytes().to_vec()
    };
    let mut salted = vec![0; <D as Digest>::output_size()];
    pbkdf2::pbkdf2_hmac::<D>(password.as_bytes(), salt, iterations, &mut salted);
    let client_key = sign(&salted, "Client Key");
    let mask = sign(&D::digest(&client_key), transcript);
    let proof: Vec<_> = (client_key.iter().zip(mask).map(|(key, mask)| key ^ mask)).collect();
    let signature = sign(&sign(&salted, "Server Key"), transcript);
    (STANDARD.encode(proof), STANDARD.encode(signature))
}

fn continuation(previous: &RawDocument, text: &str) -> Result<RawDocumentBuf> {
    Ok(rawdoc! {
        "saslContinue": 1,
        "conversationId": previous.get_i32("conversationId").map_err(garbled)?,
        "payload": payload(text).to_binary(),
    })
}

fn payload(text: &str) -> RawBinaryRef<'_> {
    RawBinaryRef {
        subtype: BinarySubtype::Generic,
        bytes: text.as_bytes(),
    }
}

fn text_in(reply: &RawDocument) -> Result<&str> {
    str::from_utf8(reply.get_binary("payload").map_err(garbled)?.bytes).map_err(garbled)
}

fn impostor(why: &str) -> Error {
    let message = format!("the server cannot be trusted with a login: {why}; check `url`");
    Error::fatal(code::UNAUTHORIZED, message)
}
