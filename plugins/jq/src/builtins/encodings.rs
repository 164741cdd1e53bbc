//! The `@` formats, and hashes. Each takes a string as it is, and anything else as JSON.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use jaq_core::ValT;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256, Sha512};

use super::table::builtins;
use super::text::join;
use crate::value::{Kind, Outcome, Val, describe, fail, to_json};

/// All but what RFC 3986 calls unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

const HTML: [(char, &str); 5] = [
    ('&', "&amp;"),
    ('<', "&lt;"),
    ('>', "&gt;"),
    ('\'', "&apos;"),
    ('"', "&quot;"),
];

const TSV: [(char, &str); 4] = [('\\', "\\\\"), ('\t', "\\t"), ('\n', "\\n"), ('\r', "\\r")];

builtins! {
    "@text" / 0 => |input, _| Ok(input.into_string()),
    "@json" / 0 => |input, _| Ok(to_json(&input)),
    "@html" / 0 => |input, _| encode(input, |text| escape(text, &HTML)),
    "@uri" / 0 => |input, _| encode(input, |text| utf8_percent_encode(text, RESERVED).collect()),
    "@urid" / 0 => |input, _| decode(input, "percent-encoded text", |text| Some(percent_decode_str(text).collect())),
    "@base64" / 0 => |input, _| encode(input, |text| STANDARD.encode(text)),
    "@base64d" / 0 => |input, _| decode(input, "base64 of UTF-8 text", from_base64),
    "@csv" / 0 => |input, _| join(row(input)?, ",", |text| format!("\"{}\"", text.replace('"', "\"\"")).into()),
    "@tsv" / 0 => |input, _| join(row(input)?, "\t", |text| escape(text, &TSV).into()),
    "@sh" / 0 => |input, _| shell_words(input),
    "md5" / 0 => |input, _| encode(input, hash::<md5::Md5>),
    "sha1" / 0 => |input, _| encode(input, hash::<sha1::Sha1>),
    "sha256" / 0 => |input, _| encode(input, hash::<Sha256>),
    "sha512" / 0 => |input, _| encode(input, hash::<Sha512>),
    "hmac_sha256" / 1 => |input, key| hmac::<Sha256>(input, &key[0]),
    "hmac_sha512" / 1 => |input, key| hmac::<Sha512>(input, &key[0]),
}

fn encode(value: Val, encode: impl FnOnce(&str) -> String) -> Outcome {
    Ok(encode(value.into_string().string()?).into())
}

/// Bytes that are not text would be altered by becoming a string, so they are an error.
fn decode(value: Val, what: &str, decode: fn(&str) -> Option<Vec<u8>>) -> Outcome {
    let bytes = decode(value.clone().into_string().string()?);
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let refuse = || fail([&value], format!("{} is not {what}", describe(&value)));
    text.map(Val::from).ok_or_else(refuse)
}

/// With padding or without, and in either alphabet.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    let text = text
        .trim_end_matches('=')
        .replace('-', "+")
        .replace('_', "/");
    STANDARD_NO_PAD.decode(text).ok()
}

fn escape(text: &str, escapes: &[(char, &str)]) -> String {
    let replace = |text: String, (from, to): &(char, &str)| text.replace(*from, to);
    escapes.iter().fold(text.to_owned(), replace)
}

fn row(value: Val) -> Outcome {
    value.array().map(Val::from)
}

fn shell_words(value: Val) -> Outcome {
    let word = |word: Val| match word.kind() {
        Kind::String => Ok(format!("'{}'", word.string()?.replace('\'', r"'\''")).into()),
        Kind::Null => Ok("null".into()),
        _ => Ok(word),
    };
    let words = value.into_array().unwrap_or_else(|word| vec![word]);
    join(
        words.into_iter().map(word).collect::<Outcome>()?,
        " ",
        |it| it.into(),
    )
}

fn hash<H: Digest>(text: &str) -> String {
    hex::encode(H::digest(text))
}

fn hmac<H: EagerHash>(value: Val, key: &Val) -> Outcome {
    // An unset variable gives no key, and the masked values could then be guessed.
    let key = key.as_str().filter(|key| !key.is_empty());
    let key =
        key.ok_or_else(|| fail([], "the key of an HMAC must be a string that is not empty"))?;
    let mac = Hmac::<H>::new_from_slice(key.as_bytes()).expect("a key may have any length");
    encode(value, |text| {
        hex::encode(mac.chain_update(text).finalize().into_bytes())
    })
}
