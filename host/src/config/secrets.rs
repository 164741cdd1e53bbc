//! Finds the secrets of a pipeline file, so that they are hidden if a plugin or a server quotes one.

use penstock_core::text::add_typed_secret;

/// The ends of names that hold credentials, with only their letters, as in `X-Api-Key`.
const NAMES: [&str; 14] = [
    "accesskey",
    "apikey",
    "auth",
    "authorization",
    "clientkey",
    "cookie",
    "credentials",
    "passphrase",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "signature",
    "token",
];

/// Shorter passwords are often words such as `postgres`, and hiding those would garble messages.
const SHORTEST: usize = 12;

/// `value` is as it was typed, before any `${NAME}` is put in.
pub(super) fn hide_typed(name: &str, value: &str) {
    (typed(name, value).into_iter())
        .filter(|secret| secret.len() >= SHORTEST && !secret.contains("${"))
        .for_each(add_typed_secret);
}

pub(super) fn is_credential(name: &str) -> bool {
    let letters = name.replace(|letter: char| !letter.is_ascii_alphabetic(), "");
    let letters = letters.to_ascii_lowercase();
    NAMES.iter().any(|name| letters.ends_with(name))
}

fn typed<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    if is_credential(name) {
        // A token may be quoted without its scheme, such as `Bearer`.
        return vec![value, value.rsplit(' ').next().unwrap_or_default()];
    }
    let Some((_, url)) = value.split_once("://") else {
        return Vec::new();
    };
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let login = address.rsplit_once('@').map(|(login, _)| login);
    let password = login.and_then(|login| Some(login.split_once(':')?.1));
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    let parameters = parameters.flat_map(|(name, value)| typed(name, value));
    password.into_iter().chain(parameters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_found_by_name_and_in_urls() {
        for (name, value, expected) in [
            ("sasl.password", "a", &["a"][..]),
            ("X-Api-Key", "Key a", &["Key a", "a"]),
            ("url", "db://u:p@/w@h:1/d?mode=x&api_key=k", &["p@/w", "k"]),
            ("url", "db://u@h:1", &[]),
            ("client_key", "a", &["a"]),
            ("key", "a", &[]),
            ("token_file", "a", &[]),
        ] {
            let mut found = typed(name, value);
            found.dedup();
            assert_eq!(found, expected, "{name}");
        }
    }
}
